"""How often the reference and a target choose the class that a sample is labelled with."""

import collections
from collections.abc import Hashable, Sequence

import numpy as np

from pyiree_tf_support.values import chance, changes, classes, dtypes, intervals
from pyiree_tf_support.values.accumulators import OutputTotals
from pyiree_tf_support.values.changes import ChangeLog, OutputChanges, SampleNamer
from pyiree_tf_support.values.class_table import AddedConfusion, ClassRow, ClassTable
from pyiree_tf_support.values.classes import LostClass
from pyiree_tf_support.values.output_batch import OutputBatch

# Shuffled labels score this many standard deviations above their mean once in 200 times.
_BETTER_THAN_CHANCE = 2.58
# A sound int8 classifier loses about one point of accuracy. Twice that is large.
LARGE_DROP = 0.02


class Accuracy:
  """Counts of right answers by class, so its size does not grow with the samples.

  `expected` is always the reference's answer, and `actual` the target's.

  Attributes:
    latest_misses: For each sample of the latest batch, whether the target got it wrong.
  """

  def __init__(self) -> None:
    self.latest_misses = np.zeros(0, bool)
    self._log = ChangeLog()
    self._labelled = collections.Counter[Hashable]()
    self._reference_chose = collections.Counter[Hashable]()
    self._target_chose = collections.Counter[Hashable]()
    self._reference_right = collections.Counter[Hashable]()
    self._target_right = collections.Counter[Hashable]()
    self._only_reference_right = 0
    self._only_target_right = 0
    # By label and chosen class, how many more samples the target has there than the reference.
    self._added = collections.Counter[tuple[Hashable, Hashable]]()
    self._one_below = 0  # Samples in which the reference chose the class before the label.

  def add(
    self,
    expected: np.ndarray,
    actual: np.ndarray,
    labels: np.ndarray,
    name_of: SampleNamer | None = None,
  ) -> None:
    """Takes the class that each side chose for each sample. `changes` needs `name_of`."""
    reference_is_right = expected == labels
    target_is_right = actual == labels
    self.latest_misses = ~target_is_right
    if name_of:
      self._log.add(expected, actual, labels, name_of)
    self._labelled.update(labels.tolist())
    self._target_chose.update(actual.tolist())
    self._reference_chose.update(expected.tolist())
    self._reference_right.update(labels[reference_is_right].tolist())
    self._target_right.update(labels[target_is_right].tolist())
    self._only_reference_right += int(np.sum(reference_is_right & ~target_is_right))
    self._only_target_right += int(np.sum(target_is_right & ~reference_is_right))
    differs = expected != actual
    truths = labels[differs].tolist()
    self._added.update(zip(truths, actual[differs].tolist(), strict=True))
    self._added.subtract(zip(truths, expected[differs].tolist(), strict=True))
    if labels.dtype.kind in "iu":
      self._one_below += int(np.sum(expected == labels - 1))

  def results(self) -> dict[str, float]:
    count = self._labelled.total()
    reference_right = self._reference_right.total()
    target_right = self._target_right.total()
    return {
      "accuracy": target_right / count,
      "reference_accuracy": reference_right / count,
      "accuracy_drop": (reference_right - target_right) / count,
      "worst_class_accuracy_drop": max(self._drop_in(label) for label in self._labelled),
    }

  def interval(self) -> intervals.Interval:
    """Returns the interval of the target's accuracy: its lead over a side that is never right."""
    right = self._target_right.total()
    return intervals.paired_proportions(lost=right, gained=0, samples=self._labelled.total())

  def drop_interval(self) -> intervals.Interval:
    return intervals.paired_proportions(
      lost=self._only_reference_right,
      gained=self._only_target_right,
      samples=self._labelled.total(),
    )

  def class_table(self, metric: str, names: Sequence[str], has_reference: bool) -> ClassTable:
    """Returns each class's share of right answers, with the largest drop or the least share first.

    Args:
      metric: What to call that share.
      names: By each class's number, as far as they are known.
    """

    def name_of(label: Hashable) -> str:
      if isinstance(label, int) and 0 <= label < len(names):
        return names[label]
      return str(changes.shown(label))

    rows = []
    for label in sorted(self._labelled, key=changes.shown):
      count = self._labelled[label]
      reference = self._reference_right[label] / count if has_reference else None
      rows.append(ClassRow(name_of(label), count, self._target_right[label] / count, reference))
    rows.sort(key=lambda row: (row.score - (row.reference or 0), row.score))
    confusions = [
      AddedConfusion(name_of(label), taken_for=name_of(chosen), count=count)
      for (label, chosen), count in self._added.items()
      if count > 0 and label != chosen
    ]
    confusions.sort(key=lambda each: (-each.count, each.truth, each.taken_for))
    return ClassTable(metric, rows, confusions)

  def _drop_in(self, label: Hashable) -> float:
    """Returns the reference's accuracy less the target's, on the samples with this label."""
    return (self._reference_right[label] - self._target_right[label]) / self._labelled[label]

  @property
  def worst_class_accuracy(self) -> float:
    return min(self._target_right[label] / count for label, count in self._labelled.items())

  def never_right(self) -> list[LostClass]:
    """Returns the classes that the target gets wrong in every sample, too often for chance."""
    labels = sorted(self._labelled, key=changes.shown)
    return classes.never_right(
      names=[str(changes.shown(label)) for label in labels],
      samples=[self._labelled[label] for label in labels],
      right=[self._target_right[label] for label in labels],
    )

  def changes(self) -> OutputChanges:
    return self._log.summary(self._labelled, self._reference_right)

  @property
  def reference_is_near_chance(self) -> bool:
    """Whether the reference does no better than it might with the labels shuffled."""
    return self._is_near_chance(self._reference_right.total(), self._reference_chose)

  @property
  def target_is_near_chance(self) -> bool:
    return self._is_near_chance(self._target_right.total(), self._target_chose)

  def _is_near_chance(self, right: int, choices: collections.Counter[Hashable]) -> bool:
    if right == self._labelled.total():
      # A perfect score never counts as chance. With very few samples, or with only one label, a
      # shuffle scores about as well, so the test below would wrongly say that it is.
      return False
    chosen = np.array([choices[label] for label in self._labelled])
    labelled = np.array(list(self._labelled.values()))
    return chance.deviations_above_shuffling(right, chosen, labelled) < _BETTER_THAN_CHANCE

  @property
  def has_one_label(self) -> bool:
    return len(self._labelled) == 1

  @property
  def labels_seem_to_count_from_1(self) -> bool:
    """Whether no label is 0, and the reference would score better if 1 were taken off each."""
    return self._labelled[0] == 0 and self._one_below > self._reference_right.total()

  @property
  def has_dropped(self) -> bool:
    """Whether the target's accuracy is below the reference's by much, and by more than chance."""
    lost, gained = self._only_reference_right, self._only_target_right
    is_large = lost - gained > LARGE_DROP * self._labelled.total()
    return is_large and changes.is_significant(lost, gained)


class OutputAccuracy:
  """The accuracy metrics of one output: it turns the output into classes, and counts those.

  A sample's output may be the class itself, a vector with a score for each class, or a lone score
  that decides between the classes 0 and 1.

  Attributes:
    labels_fit: Every batch has had labels that can be this output's classes.
  """

  def __init__(self, totals: OutputTotals) -> None:
    self._totals = totals
    self.labels_fit = True
    # For a vector of scores, or the class itself. It stays None for a lone score.
    self._without_threshold: Accuracy | None = None
    # Whether a lone score is a logit or a probability shows only at the end, so both are counted.
    self._as_logit = Accuracy()
    self._as_probability = Accuracy()

  def add(self, batch: OutputBatch) -> None:
    """Counts a batch's right answers. One batch whose labels do not fit ends the count for good."""
    expected, actual, labels = batch.expected, batch.actual, batch.labels
    if not self.labels_fit or labels is None or not self._can_be_classes_of(batch, labels):
      self.labels_fit = False
      return
    if expected.dtype.kind != "f":
      # The output is the class itself. Each sample's row has one element, as was checked above.
      self._classes().add(expected[:, 0], actual[:, 0], labels, batch.name_of)
    elif batch.sample_size > 1:
      self._classes().add(classes.top1(expected), classes.top1(actual), labels, batch.name_of)
    else:
      _add_lone_score(self._as_logit, batch, labels, classes.LOGIT_THRESHOLD)
      _add_lone_score(self._as_probability, batch, labels, classes.PROBABILITY_THRESHOLD)

  def _can_be_classes_of(self, batch: OutputBatch, labels: np.ndarray) -> bool:
    """Whether the labels can be the classes that this output chooses among.

    `batch.sample_size` is the number of elements in one sample's output.
    """
    if dtypes.is_string(labels.dtype) != dtypes.is_string(batch.dtype):
      return False  # Text never equals a number.
    if not self._totals.is_vector and batch.sample_size != 1:
      return False  # Only a vector of scores or a single value chooses one class.
    if batch.expected.dtype.kind != "f":
      return True  # The output is the class itself, so nothing limits what a label may be.
    class_count = max(batch.sample_size, 2)  # A lone score decides between two.
    return bool(labels.max() < class_count)

  def _classes(self) -> Accuracy:
    if self._without_threshold is None:
      self._without_threshold = Accuracy()
    return self._without_threshold

  @property
  def counts(self) -> Accuracy | None:
    """The counts that suit the output, or None if it has no labels that fit."""
    if not self.labels_fit or not self._totals.samples:
      return None
    if self._without_threshold is not None:
      return self._without_threshold
    return self._as_probability if self._totals.is_within_unit else self._as_logit

  def results(self) -> dict[str, float]:
    return {} if self.counts is None else self.counts.results()


def _add_lone_score(
  accuracy: Accuracy, batch: OutputBatch, labels: np.ndarray, threshold: float
) -> None:
  """Counts an output with one score for each sample, which means class 1 above `threshold`."""
  expected = np.where(batch.expected[:, 0] > threshold, 1, 0)
  actual = np.where(batch.actual[:, 0] > threshold, 1, 0)
  accuracy.add(expected, actual, labels, batch.name_of)
