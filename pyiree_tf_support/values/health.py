"""Spotting reference outputs that too many wrong answers would match.

Such an output is called weak: all but zero, or mostly NaN, so that matching it proves little.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import dtypes, elements, structure
from pyiree_tf_support.values.tolerance import Tolerance


class WithinToleranceOfZero(Fact):
  """An output is so small that zeros would match it. `largest` is its greatest magnitude."""

  largest: float
  rtol: float
  atol: float


class MostlyNotFinite(Fact):
  """Most of an output's `size` elements are NaN or infinite. `not_finite` counts both."""

  nans: int
  not_finite: int
  size: int


def weaknesses(value: Any, tolerance: Tolerance, path: str) -> Iterator[tuple[str, Fact]]:
  """Yields the path of each weak leaf, and what is weak about it."""
  for leaf_path, leaf in structure.walk(value, path):
    weakness = _weakness_of(structure.as_array(leaf), tolerance)
    if weakness is not None:
      yield leaf_path, weakness


def _weakness_of(array: np.ndarray, tolerance: Tolerance) -> Fact | None:
  if not array.size or not dtypes.is_inexact(array.dtype):
    return None
  peaks = [float(np.abs(chunk).max()) for chunk in elements.chunks(array)]
  if all(math.isfinite(peak) for peak in peaks):
    return _too_small(max(peaks), *tolerance.resolve(array.dtype))
  return _mostly_not_finite(array)


def _too_small(largest: float, rtol: float, atol: float) -> Fact | None:
  """Returns a fact if zeros would match an output whose greatest magnitude is `largest`.

  An output that is exactly zero is not reported.
  """
  if not 0 < largest <= atol + rtol * largest:
    return None
  return WithinToleranceOfZero(largest, rtol, atol)


def _mostly_not_finite(array: np.ndarray) -> Fact | None:
  not_finite = int(np.count_nonzero(~np.isfinite(array)))
  nans = int(np.count_nonzero(np.isnan(array)))
  is_lone_infinity = array.size == 1 and not nans  # That is an exact answer.
  if 2 * not_finite <= array.size or is_lone_infinity:
    return None
  return MostlyNotFinite(nans, not_finite, array.size)
