"""Which labelled samples a retrained model gets right or wrong where the old one did not.

Both models answer the same samples, so they are compared by McNemar's exact test: if both were
equally good, a sample that only one of them gets right would go to either as a coin does.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from pyiree_tf_support.values import chance, classes

# A drop is significant if two equally good models would show it less often than this.
SIGNIFICANT = 0.01
# So many samples are named in each direction, so that memory does not grow with the data set.
MAX_NAMED = 10_000

# A class's number, or its name.
Label = int | str
# Takes a row of a batch, and returns what its sample is called.
SampleNamer = Callable[[int], str]


@dataclasses.dataclass(frozen=True)
class ChangedSample:
  """A sample with its label, and the classes that the old and the new model choose."""

  sample: str
  label: Label
  before: Label
  after: Label


@dataclasses.dataclass(frozen=True)
class AccuracyChange:
  """How the accuracy has changed on some samples: those with one `label`, or with None all.

  Attributes:
    now_wrong, now_right: How many only the old model gets right, and how many only the new.
    has_dropped: The first are too many for chance.
  """

  label: Label | None
  samples: int
  reference_accuracy: float
  accuracy: float
  now_wrong: int
  now_right: int
  has_dropped: bool


@dataclasses.dataclass(frozen=True)
class OutputChanges:
  """All that has changed in one output. `classes` has the one that fell most first."""

  overall: AccuracyChange
  classes: tuple[AccuracyChange, ...]
  now_wrong: tuple[ChangedSample, ...]
  now_right: tuple[ChangedSample, ...]


class ChangeLog:
  """Counts the samples that have changed, by label, and keeps the first of them."""

  def __init__(self) -> None:
    self._lost = collections.Counter[Hashable]()
    self._gained = collections.Counter[Hashable]()
    self._now_wrong: list[ChangedSample] = []
    self._now_right: list[ChangedSample] = []

  def add(
    self, before: np.ndarray, after: np.ndarray, labels: np.ndarray, name_of: SampleNamer
  ) -> None:
    """Takes the class that each model chose for each sample."""
    was_right = before == labels
    for row in np.flatnonzero(was_right != (after == labels)).tolist():
      counts = self._lost if was_right[row] else self._gained
      named = self._now_wrong if was_right[row] else self._now_right
      counts[labels.item(row)] += 1
      if len(named) < MAX_NAMED:
        label, old, new = (shown(each.item(row)) for each in (labels, before, after))
        named.append(ChangedSample(name_of(row), label, before=old, after=new))

  def summary(
    self, labelled: Mapping[Hashable, int], was_right: Mapping[Hashable, int]
  ) -> OutputChanges:
    """Takes, by label, the number of samples and of those that the old model gets right."""
    # Each class is one more try, so they share the chance of a false alarm.
    limit = classes.share_for_each(SIGNIFICANT, len(labelled))
    by_class = [
      _change(shown(label), count, was_right[label], self._lost[label], self._gained[label], limit)
      for label, count in labelled.items()
    ]
    by_class.sort(key=lambda each: (each.accuracy - each.reference_accuracy, str(each.label)))
    overall = _change(
      label=None,
      samples=sum(labelled.values()),
      was_right=sum(was_right.values()),
      lost=self._lost.total(),
      gained=self._gained.total(),
      limit=SIGNIFICANT,
    )
    return OutputChanges(overall, tuple(by_class), tuple(self._now_wrong), tuple(self._now_right))


def is_significant(lost: int, gained: int, limit: float = SIGNIFICANT) -> bool:
  """Whether two equally good models would lose so many samples less often than `limit`."""
  return chance.at_least(lost, lost + gained, rate=0.5) < limit


def _change(
  label: Label | None, samples: int, was_right: int, lost: int, gained: int, limit: float
) -> AccuracyChange:
  return AccuracyChange(
    label=label,
    samples=samples,
    reference_accuracy=was_right / samples,
    accuracy=(was_right - lost + gained) / samples,
    now_wrong=lost,
    now_right=gained,
    has_dropped=is_significant(lost, gained, limit),
  )


def shown(label: Hashable) -> Label:
  """Returns a class as a report shows it."""
  if isinstance(label, bytes):
    return label.decode(errors="replace")
  return int(label) if isinstance(label, int) else str(label)
