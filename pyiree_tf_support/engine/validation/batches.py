"""Samples, and joining or cutting them into batches."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

_BATCH_BYTES, _MAX_BATCH = 4 << 20, 32
_DRAW_BYTES, _MAX_DRAW = 16 << 20, 128


@dataclasses.dataclass(frozen=True)
class Samples:
  """Samples of one shape, along the first axis of an array for each input.

  Attributes:
    indices: Their places in the data set, from 0.
    whole: Each is a whole call's arguments, since the method has no batch axis to share.
    files: The file of each, if they have their own.
  """

  arrays: Sequence[np.ndarray]
  indices: np.ndarray
  whole: bool
  labels: np.ndarray | None = None
  files: np.ndarray | None = None

  def __len__(self) -> int:
    return len(self.indices)

  def __getitem__(self, rows: Any) -> "Samples":
    labels, files = (None if each is None else each[rows] for each in (self.labels, self.files))
    return Samples([a[rows] for a in self.arrays], self.indices[rows], self.whole, labels, files)

  def name(self, row: int) -> str:
    return f"#{self.indices[row]}" if self.files is None else str(self.files[row])

  @property
  def layout(self) -> object:
    return self.whole, self.labels is None, [(a.shape[1:], a.dtype) for a in self.arrays]


def _joined(pieces: Sequence[Samples]) -> Samples:
  def join(arrays: Sequence[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)

  arrays = [join(each) for each in zip(*(piece.arrays for piece in pieces), strict=True)]
  indices, labels, files = (
    join([getattr(p, n) for p in pieces]) for n in ("indices", "labels", "files")
  )
  return Samples(arrays, indices, pieces[0].whole, labels, files)


def in_batches(stream: Iterable[Samples], size: int | None) -> Iterator[Samples]:
  """Joins and cuts neighbours of one shape. With no `size`, large samples make smaller batches."""
  for _, group in itertools.groupby(stream, lambda samples: samples.layout):
    pieces: list[Samples] = []
    for samples in group:
      by_bytes = _BATCH_BYTES // max(1, sum(4 * array[:1].size for array in samples.arrays))
      limit, start = 1 if samples.whole else size or max(1, min(by_bytes, _MAX_BATCH)), 0
      while start < len(samples):
        pieces.append(samples[start : start + limit - sum(map(len, pieces))])
        start += len(pieces[-1])
        if sum(map(len, pieces)) == limit:
          yield _joined(pieces)
          pieces = []
    if pieces:
      yield _joined(pieces)


class Reservoir:
  """A few samples, drawn at random from all that pass. The draw does not depend on the batches."""

  def __init__(self) -> None:
    self._random = np.random.default_rng(0)
    self._kept: list[tuple[float, Samples]] = []

  def add(self, samples: Samples) -> None:
    by_bytes = _DRAW_BYTES // max(1, sum(array[:1].nbytes for array in samples.arrays))
    room, keys = max(_MAX_BATCH, min(by_bytes, _MAX_DRAW)), self._random.random(len(samples))
    limit = self._kept[-1][0] if len(self._kept) >= room else 1.0
    self._kept += [(keys[row], samples[[row]]) for row in np.flatnonzero(keys < limit)]
    self._kept = sorted(self._kept, key=lambda each: each[0])[:room]

  def __iter__(self) -> Iterator[Samples]:
    return (samples for _, samples in self._kept)
