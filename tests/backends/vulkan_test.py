"""16-bit types on Vulkan are right, or are refused by a device that lacks them."""

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.backends.iree import vmfb
from pyiree_tf_support.backends.iree.runtime import IreeRuntime
from tests.harness import compare, module_of, statuses

# With an odd length, the last element shares its 32 bits with no other.
X = np.array([1, 2, 3, -4, 5])


def square_plus_one(*dtypes):
  specs = [tf.TensorSpec([5], dtype) for dtype in dtypes]
  source = module_of(lambda *values: [x * x + 1 for x in values], *specs)
  inputs = [X.astype(dtype.as_numpy_dtype) for dtype in dtypes]
  return compare(source, lambda m: m.f(*inputs), "iree_vulkan")


def test_16_bit_types_match():
  assert statuses(square_plus_one(tf.float16, tf.bfloat16, tf.int16)) == {"iree_vulkan": "match"}


def test_a_device_that_lacks_float16_refuses_only_that(monkeypatch):
  monkeypatch.setattr(vmfb, "_missing_features", lambda device, launcher: ["shaderFloat16"])
  outcome = square_plus_one(tf.float16)["iree_vulkan"]
  assert outcome.status == "unsupported" and "needs shaderFloat16" in outcome.summary
  assert square_plus_one(tf.int16)


@pytest.mark.slow
def test_the_device_says_what_it_lacks():
  missing = IreeRuntime.missing_features("vulkan")
  assert "cooperativeMatrix" in missing and "shaderFloat16" not in missing
