"""How often an embedding's nearest neighbour has its label: overall, and by class."""

import collections
import math

import numpy as np

from pyiree_tf_support.diagnosis import embedding_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks.number_labels import SHIFTS, shift_words
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import chance, changes, classes, intervals
from pyiree_tf_support.values.accuracy import LARGE_DROP
from pyiree_tf_support.values.class_table import AddedConfusion, ClassRow, ClassTable
from pyiree_tf_support.values.neighbors import Neighborhoods

# Labels are taken to fit if shuffled ones would score as well less often than this.
_BY_CHANCE = 0.005
# They are taken to be shifted if chance would favour the shifted ones so much less often than this.
_SHIFT_BY_CHANCE = 1e-4
# How often a sound file may lose a class by chance. It is shared among the classes.
_FALSE_ALARMS = 0.002
# A class is lost if it keeps less than this share of the reference's recall, beyond chance.
_LEAST_KEPT = 0.5
# Two samples are often each other's nearest, so hits may come in pairs, and count half as evidence.
_HITS_TOGETHER = 2


class Recall:
  """The queries' hits on each side. With no reference, the target stands for it.

  Args:
    labels: For every sample, its class's place in `names`.
  """

  def __init__(
    self,
    found: Neighborhoods,
    *,
    output: str,
    labels: np.ndarray,
    names: list[str],
    has_reference: bool,
  ) -> None:
    self._found = found
    self._output = output
    self._labels = labels
    self._names = names
    self._has_reference = has_reference
    self._queried = labels[found.queries]
    self._sizes = np.bincount(labels)
    self._drops = found.reference.hits - found.target.hits

  def shares(self) -> tuple[float, float]:
    """Returns the target's recall, and the reference's."""
    return float(self._found.target.hits.mean()), float(self._found.reference.hits.mean())

  def interval(self) -> intervals.Interval:
    return intervals.paired_proportions(
      lost=float(np.maximum(self._drops, 0).sum()),
      gained=float(np.maximum(-self._drops, 0).sum()),
      samples=len(self._drops),
      dependence=self._dependence(),
    )

  def _dependence(self) -> float:
    """Returns by how many times the drop's variance grows as neighbours change together."""
    found = self._found
    centred = np.zeros(len(self._labels))  # It stays zero for a sample that is no query.
    centred[found.queries] = self._drops - self._drops.mean()
    alone = float(centred @ centred)
    if alone == 0:
      return 1.0
    nearest = np.concatenate([found.reference.sample, found.target.sample])
    links = np.stack([np.tile(found.queries, 2), nearest], axis=1)
    one, other = np.unique(np.sort(links, axis=1), axis=0).T
    return max(1.0, 1 + 2 * float(centred[one] @ centred[other]) / alone)

  def require_sound_labels(self) -> None:
    if len(self._names) == 1 or self._sizes.max() == 1:
      has = "the same label" if len(self._names) == 1 else "a label of its own"
      raise UsageError(
        f"Every sample has {has}, so recall_at_1 would say nothing. Give each sample its class, "
        "with several samples in a class, or leave the labels out."
      )
    hits = self._hits_with(self._labels)
    for shift in SHIFTS:
      shifted = self._hits_with(np.roll(self._labels, shift))
      if changes.is_significant(
        lost=int(np.sum(shifted & ~hits)) // _HITS_TOGETHER,
        gained=int(np.sum(hits & ~shifted)) // _HITS_TOGETHER,
        limit=_SHIFT_BY_CHANCE,
      ):
        raise UsageError(f"The labels do not go with {self._output}: {shift_words(shift)}")
    if self._has_reference and self._is_near_chance():
      raise UsageError(
        f"The labels do not go with {self._output}: the reference's recall_at_1 is "
        f"{self.shares()[1]:.1%}, which shuffled labels might give too. They may be in another "
        "order than the samples, or for another task. Mend them, give more samples, or leave the "
        "labels out."
      )

  def _hits_with(self, labels: np.ndarray) -> np.ndarray:
    return np.asarray(labels[self._found.reference.sample] == labels[self._found.queries])

  def _is_near_chance(self) -> bool:
    hits = self._found.reference.hits
    if hits.min() == 1:
      return False  # As for accuracy, a perfect score never counts as chance.
    rate = float(np.mean(self._sizes[self._queried] - 1)) / (len(self._labels) - 1)
    if rate == 0:
      return True  # No query has another sample of its class.
    count = math.ceil(hits.sum() / _HITS_TOGETHER)
    return chance.at_least(count, math.ceil(len(hits) / _HITS_TOGETHER), rate) > _BY_CHANCE

  def _by_class(self, values: np.ndarray | None = None) -> np.ndarray:
    """Returns each class's sum of a value of its queries, or else its number of them."""
    return np.bincount(self._queried, values, minlength=len(self._names))

  def lost_classes(self) -> list[Objection]:
    if not self._has_reference and self._is_near_chance():
      return [facts.NeighborsAtChance(self._output, self.shares()[0])]
    lost = self._lost_to_reference() if self._has_reference else self._never_right()
    return [facts.ClassesScattered(self._output, tuple(lost))] if lost else []

  def _lost_to_reference(self) -> list[classes.LostClass]:
    counts = self._by_class()
    now = self._by_class(self._found.target.hits)
    before = self._by_class(self._found.reference.hits)
    lost = self._by_class(np.maximum(self._drops, 0))
    gained = self._by_class(np.maximum(-self._drops, 0))
    limit = classes.share_for_each(_FALSE_ALARMS, len(self._names))
    return [
      classes.LostClass(self._names[each], kept=round(now[each]), samples=int(counts[each]))
      for each in np.flatnonzero(now < _LEAST_KEPT * before)
      if changes.is_significant(round(lost[each]), round(gained[each]), limit)
    ]

  def _never_right(self) -> list[classes.LostClass]:
    counts = self._by_class()
    right = np.ceil(self._by_class(self._found.target.hits)).astype(int)
    can_be_right = np.flatnonzero((self._sizes > 1) & (counts > 0))
    return classes.never_right(
      names=[self._names[each].removeprefix("class ") for each in can_be_right],
      samples=counts[can_be_right].tolist(),
      right=right[can_be_right].tolist(),
    )

  def large_drop(self) -> list[Objection]:
    now, before = self.shares()
    if before - now <= LARGE_DROP or not self.interval().is_significant:
      return []
    return [facts.RecallDropped(self._output, before, now, may_be_replaced=True)]

  def table(self) -> ClassTable:
    counts = self._by_class()
    now = self._by_class(self._found.target.hits) / np.maximum(counts, 1)
    before = self._by_class(self._found.reference.hits) / np.maximum(counts, 1)
    worst_first = np.lexsort((now, now - before))
    rows = [
      ClassRow(
        name=self._names[each],
        count=int(counts[each]),
        score=float(now[each]),
        reference=float(before[each]) if self._has_reference else None,
      )
      for each in worst_first
      if counts[each]
    ]
    added = self._confusions(self._found.target.sample)
    added -= self._confusions(self._found.reference.sample)
    confusions = [
      AddedConfusion(truth=self._names[truth], taken_for=self._names[taken], count=count)
      for (truth, taken), count in added.most_common()
    ]
    return ClassTable(metric="recall_at_1", rows=rows, confusions=confusions)

  def _confusions(self, nearest: np.ndarray) -> collections.Counter[tuple[int, int]]:
    pairs = zip(self._queried.tolist(), self._labels[nearest].tolist(), strict=True)
    return collections.Counter((truth, taken) for truth, taken in pairs if truth != taken)
