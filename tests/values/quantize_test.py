"""Quantising in pieces gives what the plain formula does."""

import numpy as np
import pytest

from pyiree_tf_support.values import dtypes


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 50_000)])
@pytest.mark.parametrize(("dtype", "zero"), [("int8", -3), ("uint8", 128), ("int16", 0)])
def test_values_are_rounded_and_clipped(shape, dtype, zero):
  values = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
  if values.size > 4:  # Only the last piece has any to clip.
    values.reshape(-1)[-4:] = [np.nan, np.inf, -3e38, 1e4]
  before = values.copy()
  with np.errstate(over="ignore"):
    steps = np.round(values.T / np.float32(0.01)) + zero
  expected = np.clip(np.nan_to_num(steps, nan=zero), np.iinfo(dtype).min, np.iinfo(dtype).max)
  integers, is_clipped = dtypes.quantize(values.T, dtype, 0.01, zero)
  np.testing.assert_array_equal(integers, expected.astype(dtype), strict=True)
  np.testing.assert_array_equal(is_clipped, expected != steps, strict=True)
  np.testing.assert_array_equal(values, before)
