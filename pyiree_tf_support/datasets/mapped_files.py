"""Reading arrays that are mapped from a file, without keeping the file's pages in this process."""

import mmap
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

# When one page is read, Linux maps others around it too, within one huge page of this size.
_NEIGHBOURHOOD_BYTES = 2 << 20


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
  """Returns a copy of the arrays, joined along their first axis."""
  result = np.concatenate(arrays)
  for array in arrays:
    _let_go_of_pages(array)
  return result


def _let_go_of_pages(array: np.ndarray) -> None:
  """Unmaps the pages that reading an array has mapped. They come back if they are read again."""
  mapping: object = array
  while isinstance(mapping, np.ndarray):
    mapping = mapping.base
  if not isinstance(mapping, mmap.mmap):
    return
  whole = np.frombuffer(mapping, np.uint8)
  if whole.flags.writeable:  # Its pages may hold changes that are not in the file.
    return
  origin, _ = byte_bounds(whole)
  first, end = (address - origin for address in byte_bounds(array))
  start = max(0, first - _NEIGHBOURHOOD_BYTES)
  start -= start % mmap.PAGESIZE
  mapping.madvise(mmap.MADV_DONTNEED, start, end - start)
