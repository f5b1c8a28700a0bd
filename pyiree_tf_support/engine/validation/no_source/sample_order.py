"""Noticing that expected outputs are right, but belong to other samples.

A file's outputs can differ from them for many reasons, so each test here asks for much more than
a difference: that putting the samples in another order takes nearly all of it away. An *error* is a
squared distance between two sketches, and the *spread* is the mean error from the mean sketch.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.reference import BadReferenceError
from pyiree_tf_support.values import dtypes, sketch

# The first so many samples are kept, which takes 16 MB for each output.
_MAX_SAMPLES = 1 << 16
# A known order explains the errors if it leaves at most this share of them: 10 dB less.
_LEFT_BY_AN_ORDER = 0.1
# What it leaves must also be at most this share of the spread: 13 dB, as sound files have.
_SOUND_SHARE = 0.05
# And it must help so many samples, since one event that comes a step late is no shift of them all.
_FEWEST_HELPED = 4
# Sorted, the two sides have the same values if their error is at most this share of the spread.
# That is 23 dB. Two unrelated draws from one distribution need about 1,000 samples to get there.
_SAME_VALUES = 0.005
# If a linear map explains this share of the outputs, they depend on the sample that they are at.
_RELATED = 0.5
# So many of the worst samples are looked for among the others.
_MAX_PROBES = 32
# Those with less than this share of the largest error are not: a fifth of its distance.
_PROBED_SHARE = 0.04
# A sample is found if the nearest row has at most this share of the next one's error. By chance,
# one in five is.
_DISTINCT = 0.04
# It must also leave at most this share of the sample's own error: a twentieth of the distance.
_FOUND = 0.0025
# This share of the probes must be found.
_MOST = 0.75
# With fewer probes chance may do that, so each must then be found at another of them.
_MANY_PROBES = 12


@dataclasses.dataclass
class OutputSketches:
  """One output of one target beside the expected one, as a sketch for each sample."""

  expected: list[np.ndarray] = dataclasses.field(default_factory=list)
  actual: list[np.ndarray] = dataclasses.field(default_factory=list)
  files: list[str] = dataclasses.field(default_factory=list)
  samples: int = 0
  are_floats: bool = True

  def add(self, call: Call, expected: np.ndarray, actual: np.ndarray) -> None:
    """Takes one row for each of a call's samples."""
    if self.samples >= _MAX_SAMPLES:
      return
    self.expected.append(sketch.of_rows(expected))
    self.actual.append(sketch.of_rows(actual))
    self.samples += len(expected)
    self.are_floats = dtypes.is_inexact(expected.dtype)
    if call.samples.files is not None:
      self.files += call.samples.files.tolist()

  def require_the_order(self, expected_name: str, output: str, target_id: str) -> None:
    """Raises if the expected outputs are in another order than the samples."""
    order = self.other_order()
    if order:
      raise BadReferenceError(
        f"The samples are in another order in {expected_name} than in the data set. By the "
        f"{output} of {target_id}, they are {order}. Save them in the data set's order, or use "
        "--save_expected."
      )

  def other_order(self) -> str | None:
    """Returns, for an error's message, the other order that the expected outputs are in, if any."""
    if self.samples < 2:
      return None
    expected, actual = np.concatenate(self.expected), np.concatenate(self.actual)
    errors = _errors(actual, expected)
    spread = float(_errors(expected, expected.mean(axis=0)).mean())
    if not errors.any() or not spread:
      return None
    for order, rows in _known_orders(len(expected), self.files):
      if _is_explained(actual, expected, errors, rows, spread):
        return order
    found = _found_elsewhere(actual, expected, errors) if self.are_floats else None
    if found:
      return f"shuffled: the answer for sample #{found[0]} is in row {found[1]}"
    if errors.mean() >= spread and _is_a_shuffle(actual, expected, spread):
      return "shuffled: the values are the same, and their order is not"
    return None


def _errors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
  return np.square(first - second).sum(axis=-1)


def _known_orders(count: int, files: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
  """Yields each common slip, with the row in which it puts each sample."""
  indices = np.arange(count)
  yield "reversed", indices[::-1]
  for shift, word in ((1, "one"), (2, "two")):
    yield f"shifted by {word}: each sample's answer is in a later row", indices + shift
    yield f"shifted by {word}: each sample's answer is in an earlier row", indices - shift
  if len(files) == count:
    by_text = "sorted by name as text, with 10 before 2, where the files are read with 2 first"
    yield by_text, np.argsort(np.argsort(files))


def _is_explained(
  actual: np.ndarray, expected: np.ndarray, errors: np.ndarray, rows: np.ndarray, spread: float
) -> bool:
  """Whether the outputs agree once each sample is held against its row among `rows`."""
  has_a_row = (rows >= 0) & (rows < len(rows))
  if has_a_row.sum() < 2:
    return False
  before = errors[has_a_row]
  after = _errors(actual[has_a_row], expected[rows[has_a_row]])
  helps_enough = np.count_nonzero(after < before) >= min(_FEWEST_HELPED, len(after) // 2)
  limit = min(_LEFT_BY_AN_ORDER * before.mean(), _SOUND_SHARE * spread)
  return bool(helps_enough and after.mean() < limit)


def _found_elsewhere(
  actual: np.ndarray, expected: np.ndarray, errors: np.ndarray
) -> tuple[int, int] | None:
  """Returns a sample and the row of its answer, if most of the worst have theirs in another row.

  This also finds a few samples that were swapped, or an order that differs only within a class.
  """
  worst = np.argsort(-errors)[:_MAX_PROBES].tolist()
  probes = [index for index in worst if errors[index] >= _PROBED_SHARE * errors[worst[0]]]
  found = []
  for index in probes:
    from_each = _errors(expected, actual[index])
    row, next_row = np.argpartition(from_each, 1)[:2].tolist()
    is_near = from_each[row] < min(_DISTINCT * from_each[next_row], _FOUND * errors[index])
    is_vacant = _DISTINCT * errors[row] > from_each[row]  # Its own sample has no use for it.
    if is_near and is_vacant and (len(probes) >= _MANY_PROBES or row in probes):
      found.append((index, row))
  has_distinct_rows = len({row for _, row in found}) >= _MOST * len(probes)
  return min(found) if len(found) > 1 and has_distinct_rows else None


def _is_a_shuffle(actual: np.ndarray, expected: np.ndarray, spread: float) -> bool:
  """Whether two sides have the same values, in orders that have nothing to do with each other.

  That still shows where many samples have nearly one answer, as a sure classifier's do. A file
  whose classes are in another order has the same values too, but each follows from its sample.
  """
  if _errors(np.sort(actual, axis=0), np.sort(expected, axis=0)).mean() > _SAME_VALUES * spread:
    return False
  nearest = [_errors(expected, probe).min() for probe in actual[:_MAX_PROBES]]
  if np.median(nearest) > _SOUND_SHARE * spread:  # The values are the same, and the rows are not.
    return False
  known = np.column_stack([expected, np.ones(len(expected))])
  weights, _, rank, _ = np.linalg.lstsq(known, actual, rcond=1e-6)
  if len(expected) < 2 * rank:  # A linear map would explain anything.
    return True
  unexplained = _errors(actual, known @ weights).sum() / (len(expected) - rank)
  return bool(unexplained > (1 - _RELATED) * spread)
