"""Spotting reference outputs that too many wrong answers would match."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes, elements, structure
from pyiree_tf_support.values.tolerance import Tolerance

TOO_SMALL = "is so small"


def weaknesses(value: Any, tolerance: Tolerance, path: str) -> Iterator[tuple[str, str]]:
  """Yields the path of each weak leaf, and what is weak about it."""
  for leaf_path, leaf in structure.walk(value, path):
    array = structure.as_array(leaf)
    if not array.size or not dtypes.is_inexact(array.dtype):
      continue
    rtol, atol = tolerance.resolve(array.dtype)
    peaks = [float(np.abs(chunk).max()) for chunk in elements.chunks(array)]
    finite = all(map(math.isfinite, peaks))
    nans = 0 if finite else int(np.count_nonzero(np.isnan(array)))
    others = 0 if finite else int(np.count_nonzero(~np.isfinite(array))) - nans
    if (nans + others) * 2 > array.size and (nans or array.size > 1):
      what = " or ".join(["NaN"] * bool(nans) + ["infinite"] * bool(others))
      count = f"{nans + others} of {array.size} elements"
      yield leaf_path, f"is mostly {what} ({count}), so a match says little"
    elif finite:
      largest = max(peaks)
      if 0 < largest <= atol + rtol * largest:
        yield (
          leaf_path,
          f"{TOO_SMALL} (at most {largest:.2g}, with rtol={rtol:g}, atol={atol:g}) that zeros "
          "would have passed too. Scale the inputs or weights, or tighten the tolerance",
        )
