"""How large the errors of one output are and where they lie, small enough to store and draw."""

import math
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes, elements, text
from pyiree_tf_support.values.compare import Difference
from pyiree_tf_support.values.tolerance import Tolerance

# An element's grade is one digit. 0 is equal, 1 to 3 are within the limit, 4 to 8 are past it.
_BOUNDS = (0, 0.01, 0.1, 1, 10, 100, 1e3, 1e4)
_LAST_WITHIN, _NOT_FINITE = 3, 9
_MAX_ROWS, _MAX_COLUMNS = 32, 64


def measure(difference: Difference, tolerance: Tolerance) -> dict[str, Any] | None:
  """Returns the `error_map` of an outcome, or None when the shape or the dtype is what differs."""
  expected, actual = difference.expected, difference.actual
  if expected is None or actual is None:
    return None
  inexact = dtypes.is_inexact(expected.dtype)
  rtol, atol = tolerance.resolve(expected.dtype) if inexact else (0.0, 0.0)
  sizes = [size for size in expected.shape if size > 1]
  width = sizes[-1] if len(sizes) > 1 else min(expected.size, _MAX_COLUMNS)
  height = math.ceil(expected.size / width)
  block = (math.ceil(height / _MAX_ROWS), math.ceil(width / _MAX_COLUMNS))
  cells = np.zeros((math.ceil(height / block[0]), math.ceil(width / block[1])), np.int64)
  counts, start = np.zeros(_NOT_FINITE + 1, np.int64), 0
  for wanted, got in zip(elements.chunks(expected), elements.chunks(actual), strict=True):
    grades = _grades(wanted, got, rtol, atol)
    counts += np.bincount(grades, minlength=len(counts))
    differing = np.flatnonzero(grades)
    rows, columns = np.divmod(start + differing, width)
    np.maximum.at(cells, (rows // block[0], columns // block[1]), grades[differing])
    start += wanted.size
  return {
    "output": f"{difference.path}, {text.describe(expected)}",
    "exact": not inexact,
    "counts": counts.tolist(),
    "layout": [height, width],
    "block": list(block),
    "rows": ["".join(map(str, row)) for row in cells],
  }


def _grades(expected: np.ndarray, actual: np.ndarray, rtol: float, atol: float) -> np.ndarray:
  # The comparison itself says what fails, so that the picture can never disagree with it.
  excess = elements.excess(expected, actual, rtol, atol)
  if not dtypes.is_inexact(expected.dtype):
    return np.where(excess > 0, np.maximum(np.searchsorted(_BOUNDS, excess), _LAST_WITHIN + 1), 0)
  expected, actual = dtypes.widen(expected), dtypes.widen(actual)
  finite = np.isfinite(expected) & np.isfinite(actual)
  with np.errstate(all="ignore"):
    ratio = np.abs(actual - expected) / (atol + rtol * np.abs(expected))
  grades = np.searchsorted(_BOUNDS, np.where(finite & (expected != actual), ratio, 0.0))
  failing = np.where(finite, np.maximum(grades, _LAST_WITHIN + 1), _NOT_FINITE)
  return np.where(excess > 0, failing, np.minimum(grades, _LAST_WITHIN))
