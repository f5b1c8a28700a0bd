"""Each embedding's nearest neighbours by cosine, on two sides. Ties never go by the samples' order."""

import dataclasses
from collections.abc import Iterator

import numpy as np

# Cosines that are nearer than this differ only by float64's rounding.
_TIE = 1e-12
# So many queries are searched at once, which keeps a table of cosines to 256 bytes for each sample.
_QUERIES_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Nearest:
  """What one side's nearest neighbours say. Each field has a row for each query.

  Attributes:
    sample: The number of the nearest, or of the first among several that tie.
    hits: The share of those that have the query's label. It is zero without labels.
    has_a_copy: Whether the nearest has the query's very direction.
  """

  sample: np.ndarray
  hits: np.ndarray
  has_a_copy: np.ndarray


@dataclasses.dataclass(frozen=True)
class Neighborhoods:
  """A search's result. With no reference, `reference` is the target's own, and `overlap` is empty.

  Attributes:
    overlap: For each query, the share of the target's neighbours that are the reference's too.
  """

  queries: np.ndarray
  target: Nearest
  reference: Nearest
  overlap: np.ndarray


def directions(rows: np.ndarray) -> np.ndarray:
  """Returns each row at a length of 1. One that is zero, or not finite, becomes zeros."""
  rows = rows.astype(np.float64)
  rows[~np.isfinite(rows).all(axis=1)] = 0
  lengths = np.linalg.norm(rows, axis=1, keepdims=True)
  return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def has_different(rows: np.ndarray, count: int) -> bool:
  """Whether at least `count` of these directions differ from each other."""
  is_new = np.ones(len(rows), bool)
  for _ in range(count):
    if not is_new.any():
      return False
    row = int(is_new.argmax())
    is_new &= (rows != rows[row]).any(axis=1) & (rows @ rows[row] < 1 - _TIE)
  return True


def search(
  *,
  expected: np.ndarray | None,
  actual: np.ndarray,
  labels: np.ndarray | None,
  queries: np.ndarray,
  neighbors: int,
) -> Neighborhoods:
  """Finds the neighbours of each query among all the other samples, of which there must be one.

  Args:
    expected, actual: Each side's `directions`.
    queries: The numbers of the samples to search for.
    neighbors: How many of the nearest the overlap is over.
  """
  target, reference, overlaps = [], [], []
  for block in _blocks(queries):
    actual_cosines = _cosines(actual, block)
    target.append(_nearest(actual_cosines, block, labels))
    if expected is not None:
      expected_cosines = _cosines(expected, block)
      reference.append(_nearest(expected_cosines, block, labels))
      overlaps.append(_overlap(expected_cosines, actual_cosines, neighbors))
  return Neighborhoods(
    queries=queries,
    target=_joined(target),
    reference=_joined(reference or target),
    overlap=np.concatenate(overlaps) if overlaps else np.zeros(0),
  )


def _blocks(queries: np.ndarray) -> Iterator[np.ndarray]:
  for start in range(0, len(queries), _QUERIES_AT_ONCE):
    yield queries[start : start + _QUERIES_AT_ONCE]


def _cosines(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
  cosines = rows[queries] @ rows.T
  cosines[np.arange(len(queries)), queries] = -np.inf  # No sample is its own neighbour.
  return np.asarray(cosines)


def _nearest(cosines: np.ndarray, queries: np.ndarray, labels: np.ndarray | None) -> Nearest:
  best = cosines.max(axis=1)
  is_nearest = cosines >= best[:, None] - _TIE
  hits = np.zeros(len(queries))
  if labels is not None:
    hits = _count(is_nearest & (labels == labels[queries, None])) / _count(is_nearest)
  return Nearest(sample=is_nearest.argmax(axis=1), hits=hits, has_a_copy=best >= 1 - _TIE)


def _overlap(expected: np.ndarray, actual: np.ndarray, neighbors: int) -> np.ndarray:
  """Returns each query's share of common neighbours, from the cosines, which it changes.

  Any that tie for the reference's last place are right. The target's ties count as they would on
  average if they were drawn by lot, so a file that gives one answer to everything scores as chance.
  """
  # Even a ruined file keeps the copies of a sample together, so they would only hide its loss.
  is_copy = expected >= 1 - _TIE
  expected[is_copy] = -np.inf
  actual[is_copy] = -np.inf
  is_right = expected >= _last_place(expected, neighbors) - _TIE
  last = _last_place(actual, neighbors)
  is_sure = actual > last + _TIE
  is_tied = (actual >= last - _TIE) & ~is_sure
  by_lot = (neighbors - _count(is_sure)) * _count(is_tied & is_right) / _count(is_tied)
  return np.asarray((_count(is_sure & is_right) + by_lot) / neighbors)


def _last_place(cosines: np.ndarray, neighbors: int) -> np.ndarray:
  return np.partition(cosines, -neighbors, axis=1)[:, -neighbors, None]


def _count(flags: np.ndarray) -> np.ndarray:
  return np.asarray(np.count_nonzero(flags, axis=1))


def _joined(blocks: list[Nearest]) -> Nearest:
  return Nearest(
    sample=np.concatenate([block.sample for block in blocks]),
    hits=np.concatenate([block.hits for block in blocks]),
    has_a_copy=np.concatenate([block.has_a_copy for block in blocks]),
  )
