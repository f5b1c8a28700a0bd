"""Samples, and joining or cutting them into batches."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from pyiree_tf_support.datasets import mapped_files

# The samples in one call by default, as in Keras.
_MAX_BATCH = 32
# The bytes of inputs in such a call. A model's activations are many times that.
_BATCH_BYTES = 4 << 20
# The samples that a diagnosis runs, about as many as a file is calibrated on.
_MAX_DRAW = 128
# Large samples make a smaller draw, since it is held in memory.
_DRAW_BYTES = 16 << 20
# However large they are, a draw has this many: fewer would say little of the data.
_MIN_DRAW = 32
# Integer samples mostly reach a model as float32, so each value is counted at that size.
_FLOAT32_BYTES = 4

_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True)
class Samples:
  """Samples of one shape, along the first axis of an array for each input.

  Attributes:
    indices: Their places in the data set, from 0.
    whole: Each sample holds all the arguments of one call, and so cannot share a call with others,
      as when the method has no batch axis. If false, each sample is one row of a batch.
    files: The file of each, if they have their own.
  """

  arrays: Sequence[np.ndarray]
  indices: np.ndarray
  whole: bool
  labels: np.ndarray | None = None
  files: np.ndarray | None = None

  def __len__(self) -> int:
    return len(self.indices)

  def __getitem__(self, rows: slice | list[int]) -> "Samples":
    return Samples(
      arrays=[array[rows] for array in self.arrays],
      indices=self.indices[rows],
      whole=self.whole,
      labels=None if self.labels is None else self.labels[rows],
      files=None if self.files is None else self.files[rows],
    )

  def name(self, row: int) -> str:
    return f"#{self.indices[row]}" if self.files is None else str(self.files[row])

  @property
  def layout(self) -> object:
    """A value that is equal for samples that can share a batch."""
    types = [(array.shape[1:], array.dtype) for array in self.arrays]
    label_shape = None if self.labels is None else self.labels.shape[1:]
    return self.whole, label_shape, types


def in_batches(stream: Iterable[Samples], size: int | None) -> Iterator[Samples]:
  """Regroups samples, in their order, into batches of `size`.

  A batch ends early where the shape or dtype changes. With no `size`, large samples make smaller
  batches. Samples that are each a `whole` call always go one at a time.
  """
  for _, group in itertools.groupby(stream, lambda samples: samples.layout):
    pieces: list[Samples] = []
    filled = 0
    for samples in group:
      limit = _batch_size(samples, size)
      start = 0
      while start < len(samples):
        piece = samples[start : start + limit - filled]
        pieces.append(piece)
        start += len(piece)
        filled += len(piece)
        if filled == limit:
          yield _joined(pieces)
          pieces = []
          filled = 0
    if pieces:
      yield _joined(pieces)


def _batch_size(samples: Samples, asked: int | None) -> int:
  if samples.whole:
    return 1
  if asked:
    return asked
  sample_bytes = _FLOAT32_BYTES * sum(array[:1].size for array in samples.arrays)
  room = _BATCH_BYTES // max(1, sample_bytes)
  return max(1, min(room, _MAX_BATCH))


def _joined(pieces: Sequence[Samples]) -> Samples:
  by_input = zip(*(piece.arrays for piece in pieces), strict=True)
  return Samples(
    arrays=[mapped_files.joined(arrays) for arrays in by_input],
    indices=np.concatenate([piece.indices for piece in pieces]),
    whole=pieces[0].whole,
    labels=_joined_if_given([piece.labels for piece in pieces]),
    files=_joined_if_given([piece.files for piece in pieces]),
  )


def _joined_if_given(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
  given = [array for array in arrays if array is not None]
  return np.concatenate(given) if len(given) == len(arrays) else None


class RandomDraw(Generic[_Item]):
  """A few items, drawn at random from all that pass. The draw does not depend on the batches."""

  def __init__(self, most: int | None = None) -> None:
    self._most = most or _MAX_DRAW
    self._random = np.random.default_rng(0)
    self._kept: list[tuple[float, _Item]] = []  # Those that drew the least numbers, in order.

  def offer(self, count: int, item_bytes: int, item_at: Callable[[int], _Item]) -> None:
    """Gives each of `count` items a random number, and keeps those with the least so far."""
    room = max(_MIN_DRAW, min(_DRAW_BYTES // max(1, item_bytes), self._most))
    numbers = self._random.random(count)
    to_beat = self._kept[-1][0] if len(self._kept) >= room else 1.0
    for place in np.argsort(numbers)[:room]:
      if numbers[place] < to_beat:
        self._kept.append((numbers[place], item_at(place)))
    self._kept.sort(key=lambda ticket: ticket[0])
    del self._kept[room:]

  def __iter__(self) -> Iterator[_Item]:
    return (item for _, item in self._kept)


class Reservoir(RandomDraw[Samples]):
  """A random draw of single samples."""

  def add(self, samples: Samples) -> None:
    sample_bytes = sum(array[:1].nbytes for array in samples.arrays)
    self.offer(len(samples), sample_bytes, lambda row: samples[[row]])  # A list makes a copy.
