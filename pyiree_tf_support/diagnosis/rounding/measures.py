"""Measuring arrays and their errors, where they may hold NaN or an infinity."""

import math
from collections.abc import Iterable

import numpy as np

from pyiree_tf_support.values import dtypes

# A number for each element, or one for all of them.
PerElement = np.ndarray | float

# The largest relative error of one rounding in float32.
FLOAT32_ROUNDOFF = 2.0**-24
# Only the roundoff of float64, which is 2**-53, lies below this.
_FLOAT64_ROUNDOFF_BELOW = 2.0**-50
# Ten to a lower power than this is too near zero for a float64.
_LEAST_EXPONENT = -320


def roundoff(dtype: np.dtype) -> float:
  """Returns the unit roundoff: the largest relative error of one rounding."""
  unit = float(dtypes.float_info(dtype).eps) / 2
  # A float64 replay rounds as much as a float64 program, so the distance between them is doubled.
  return unit * 2 if unit < _FLOAT64_ROUNDOFF_BELOW else unit


def smallest_normal(dtype: np.dtype) -> float:
  return float(dtypes.float_info(dtype).tiny)


def magnitude(array: np.ndarray) -> np.ndarray:
  """Returns absolute values, with 0 for NaN and the infinities, which get no allowance."""
  size = np.abs(array)
  if np.isfinite(size.max(initial=0)):
    return size
  return np.where(np.isfinite(size), size, 0.0)


def typical(array: np.ndarray) -> float:
  """Returns the root mean square of the finite elements."""
  size = magnitude(array)
  largest = float(size.max(initial=0))
  if not largest:
    return 0.0
  return largest * math.sqrt(np.mean(np.square(size / largest)))  # Scaled, lest a square overflow.


def distance(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
  """Returns each element's error. Where NaN, an infinity or the shape is wrong, it is infinite."""
  if actual.shape != exact.shape:
    return np.full(exact.shape, np.inf)
  if dtypes.is_inexact(exact.dtype):
    return _float_distance(dtypes.widen(actual), dtypes.widen(exact))
  if exact.dtype.kind in "iu":
    # Two large integers that differ can be the same float64.
    apart = np.abs(actual.astype(np.float64) - exact.astype(np.float64))
    return np.where(actual == exact, 0.0, np.maximum(apart, 1.0))
  return np.where(actual == exact, 0.0, 1.0)


def _float_distance(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
  """Returns each element's error. It is 0 where both are NaN, or are the same infinity."""
  error = np.asarray(np.abs(actual - exact))
  if np.isfinite(error.max(initial=0)):
    return error
  same = (actual == exact) | (np.isnan(actual) & np.isnan(exact))
  return np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))


def is_identical(first: np.ndarray, second: np.ndarray) -> bool:
  """Whether no element differs. NaN is the same as NaN."""
  return not distance(first, second).any()


def least_tolerance(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
  """Returns the least rtol and atol, of two digits, that each actual and expected float passes."""
  least = 0.0
  for actual, expected in pairs:
    if dtypes.is_inexact(expected.dtype):
      needed = distance(actual, expected) / (1 + magnitude(dtypes.widen(expected)))
      least = max(least, float(needed.max(initial=0)))
  return _next_with_two_digits(least) if 0 < least < math.inf else least


def _next_with_two_digits(number: float) -> float:
  """Returns the next number above that has two significant digits: 0.0013 for 0.00123."""
  second_digit = 10.0 ** max(math.floor(math.log10(number)) - 1, _LEAST_EXPONENT)
  rounded_up = (math.floor(number / second_digit) + 1) * second_digit
  return float(f"{rounded_up:.2g}")
