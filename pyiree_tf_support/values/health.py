"""Spotting reference outputs that too many wrong answers would match."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes, elements, structure
from pyiree_tf_support.values.tolerance import Tolerance


def weaknesses(value: Any, tolerance: Tolerance, path: str) -> Iterator[tuple[str, str]]:
  """Yields the path of each weak leaf, and what is weak about it."""
  for leaf_path, leaf in structure.walk(value, path):
    array = structure.as_array(leaf)
    if not array.size or not dtypes.is_inexact(array.dtype):
      continue
    rtol, atol = tolerance.resolve(array.dtype)
    peaks = [float(np.abs(chunk).max()) for chunk in elements.chunks(array)]
    nans = int(np.count_nonzero(np.isnan(array))) if any(map(math.isnan, peaks)) else 0
    if nans * 2 > array.size:
      yield leaf_path, f"is mostly NaN ({nans} of {array.size} elements), so a match says little"
    elif not nans:
      largest = max(peaks)
      if 0 < largest < np.inf and largest <= atol + rtol * largest:
        yield (
          leaf_path,
          f"is so small (at most {largest:.2g}, with rtol={rtol:g}, atol={atol:g}) that zeros "
          "would have passed too. Scale the inputs or weights, or tighten the tolerance",
        )
