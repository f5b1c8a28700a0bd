"""A sample as a few numbers, which are near for samples that are near, and else far apart."""

import functools
import hashlib
import zlib

import numpy as np

from pyiree_tf_support.values import dtypes

# The numbers in a sketch. With so many, distances between sketches are those between samples,
# within about a fifth. Recordings hold sketches, so neither this nor the weights may change.
WIDTH = 16
# What an infinity counts as. It is beyond ordinary values, and float32 can still square it.
_HUGE = 1e15
# What a NaN counts as: any number will do that is no common value.
_NAN = -7.7


def of_rows(rows: np.ndarray) -> np.ndarray:
  """Returns a sketch for each sample along the first axis. Each number is a weighted sum."""
  return _weighted(rows).sum(axis=1)


def magnitudes(rows: np.ndarray) -> np.ndarray:
  """Returns how large each number of the sketches would be if its terms did not cancel."""
  return np.linalg.norm(_weighted(rows), axis=1)


def _weighted(rows: np.ndarray) -> np.ndarray:
  """Returns each sample's elements times their weights, dealt out among `WIDTH` columns."""
  values = _as_numbers(rows.reshape(len(rows), rows[:1].size))
  size = values.shape[1]
  terms = np.zeros((len(rows), size + -size % WIDTH))
  terms[:, :size] = values
  if not np.isfinite(terms).all():
    np.nan_to_num(terms, copy=False, nan=_NAN, posinf=_HUGE, neginf=-_HUGE)
  terms *= _weights(terms.shape[1])
  return terms.reshape(len(rows), terms.shape[1] // WIDTH, WIDTH)


def _as_numbers(rows: np.ndarray) -> np.ndarray:
  if dtypes.is_string(rows.dtype):
    checksums = [zlib.crc32(item) for item in dtypes.as_bytes(rows).flat]
    return np.reshape(checksums, rows.shape)
  if rows.dtype.kind == "c":
    return np.hstack([rows.real, rows.imag])
  return rows


@functools.lru_cache(maxsize=8)
def _weights(count: int) -> np.ndarray:
  """Returns weights of either sign, from 1 to 1.5 in size. A hash keeps them the same for ever."""
  drawn = np.frombuffer(hashlib.shake_128().digest(count), np.uint8)
  return np.where(drawn % 2, -1, 1) * (1 + drawn / 512)
