"""The samples on which one output is furthest off."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.values.output_batch import SampleErrors

# How many of the worst samples are kept. If a class is lost, a diagnosis adds them to its random
# draw of the samples, which may have none of a rare class.
_KEPT = 8

# Whether a sample is out of tolerance, and then its error. A greater one is worse.
Badness = tuple[bool, float]


@dataclasses.dataclass(frozen=True)
class WorstSample:
  """One sample of a batch, with its largest `error` in one output, and the target's `answer`."""

  batch: Samples
  row: int
  output: str
  is_wrong: bool
  error: float
  answer: np.ndarray = dataclasses.field(compare=False)

  @property
  def name(self) -> str:
    return self.batch.name(self.row)

  @property
  def alone(self) -> Samples:
    return self.batch[self.row : self.row + 1]

  @property
  def badness(self) -> Badness:
    return self.is_wrong, self.error


class _RelativelyWorst(NamedTuple):
  """The worst sample by a relative error, which `badness` has."""

  badness: Badness
  sample: WorstSample


class WorstSamples:
  """Keeps a few samples by their error, and one each by two relative errors.

  The rounding of a few huge values, or of one large channel, could otherwise be all that is kept.

  Attributes:
    by_error: The worst first.
    values: What the reference and the target gave for the very worst.
  """

  def __init__(self, output: str) -> None:
    self._output = output
    self.by_error: list[WorstSample] = []
    self.values: tuple[np.ndarray, np.ndarray] | None = None
    self._relative: dict[str, _RelativelyWorst] = {}

  def add(
    self, batch: Samples, errors: SampleErrors, expected: np.ndarray, actual: np.ndarray
  ) -> None:
    """Updates the kept samples from one batch, given each row's errors and each side's output."""
    is_wrong = errors.is_wrong.tolist()
    largest = errors.largest.tolist()

    def sample_at(row: int) -> WorstSample:
      return WorstSample(
        batch, row, self._output, is_wrong=is_wrong[row], error=largest[row], answer=actual[row]
      )

    worst_of_batch = max(zip(is_wrong, largest, strict=True))
    if len(self.by_error) < _KEPT or worst_of_batch > self.by_error[-1].badness:
      candidates = self.by_error + [sample_at(row) for row in range(len(largest))]
      candidates.sort(key=lambda sample: sample.badness, reverse=True)
      self.by_error = candidates[:_KEPT]
      worst = self.by_error[0]
      if worst.batch is batch:
        self.values = np.array(expected[worst.row]), np.array(actual[worst.row])
    # Also keep the worst by its error relative to its own size, and relative to its channel's.
    for measure, shares in (("size", errors.for_its_size), ("channel", errors.for_its_channel)):
      by_row = list(zip(is_wrong, shares.tolist(), strict=True))
      badness = max(by_row)
      if measure not in self._relative or badness > self._relative[measure].badness:
        self._relative[measure] = _RelativelyWorst(badness, sample_at(by_row.index(badness)))

  def all(self) -> list[WorstSample]:
    return list(self.to_examine(_KEPT))

  def to_examine(self, count: int) -> Iterator[WorstSample]:
    """Yields the worst `count` by their error, and then the worst by each relative error."""
    yield from self.by_error[:count]
    for kept in self._relative.values():
      yield kept.sample
