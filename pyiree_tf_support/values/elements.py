"""Comparing two arrays of one shape and dtype, element by element."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes

# Arrays are compared in pieces, so that the float64 temporaries stay small.
_CHUNK = 1 << 18


@dataclasses.dataclass(frozen=True)
class Mismatches:
  """How many elements differ, and the worst of them."""

  count: int
  size: int
  index: tuple[int, ...]
  actual: Any
  expected: Any


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
  flat = array.reshape(-1)
  return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))


def find_mismatches(
  reference: np.ndarray, target: np.ndarray, rtol: float = 0.0, atol: float = 0.0
) -> Mismatches | None:
  count, start, worst, worst_excess = 0, 0, 0, -1.0
  for expected, actual in zip(chunks(reference), chunks(target), strict=True):
    if not np.array_equal(expected, actual):
      over = excess(expected, actual, rtol, atol)
      count += int(np.count_nonzero(over))
      position = int(over.argmax())
      if over[position] > worst_excess:
        worst, worst_excess = start + position, over[position]
    start += expected.size
  if not count:
    return None
  index = tuple(int(i) for i in np.unravel_index(worst, reference.shape))
  return Mismatches(count, reference.size, index, target[index], reference[index])


def excess(expected: np.ndarray, actual: np.ndarray, rtol: float, atol: float) -> np.ndarray:
  """Returns 0 where an element matches, and elsewhere how far past its limit it lies."""
  if dtypes.is_inexact(expected.dtype):
    return _inexact_excess(dtypes.widen(expected), dtypes.widen(actual), rtol, atol)
  differs = np.asarray(expected != actual)
  if expected.dtype.kind not in "iu":
    return differs.astype(np.float64)
  # Large neighbouring integers are equal as floats, hence the floor of 1.
  distance = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
  return np.where(differs, np.maximum(distance, 1.0), 0.0)


def _inexact_excess(
  expected: np.ndarray, actual: np.ndarray, rtol: float, atol: float
) -> np.ndarray:
  with np.errstate(all="ignore"):
    if expected.dtype.kind == "c":
      # The magnitude of a finite complex number can overflow; half of it cannot.
      scale = np.where(np.isinf(np.abs(expected)), 0.5, 1.0)
      over = np.abs(actual * scale - expected * scale) - (
        atol * scale + rtol * np.abs(expected * scale)
      )
      special = np.maximum(
        _inexact_excess(expected.real, actual.real, rtol, atol),
        _inexact_excess(expected.imag, actual.imag, rtol, atol),
      )
    else:
      over = np.abs(actual - expected) - (atol + rtol * np.abs(expected))
      same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
      special = np.where(same, 0.0, np.inf)
    over = np.where(np.isnan(over), np.inf, np.maximum(over, 0.0))
    return np.where(np.isfinite(expected) & np.isfinite(actual), over, special)
