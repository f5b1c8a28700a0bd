"""Segmentation: a class for each pixel, judged by how well each class's pixels overlap."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.datasets import masks
from pyiree_tf_support.diagnosis import mask_and_token_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection, OutputLostClasses
from pyiree_tf_support.engine.tasks.alignment import Alignment
from pyiree_tf_support.engine.tasks.mask_reading import WHITE, MaskReader, plane_of
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.reports.samples import thumbnails
from pyiree_tf_support.reports.samples.panels import Panel, PanelRole
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import accuracy, classes, text
from pyiree_tf_support.values.class_table import AddedConfusion, ClassRow, ClassTable
from pyiree_tf_support.values.intervals import GroupedSums, Interval
from pyiree_tf_support.values.origin import UNKNOWN

# The least mean IoU with the reference's masks. Below it, a class differs in over a quarter of its
# pixels on average, which is more than the edges that rounding moves.
_FLOOR = 0.75
# A wrong pixel counts against two classes, so a large drop is twice that of an accuracy.
_LARGE_DROP = 2 * accuracy.LARGE_DROP
# Fewer pixels of a class in one sample are a speck, which a near tie may make or remove.
_LEAST_REGION = 4
# A class with fewer pixels in all is left out of the floors, since one speck could halve its IoU.
_LEAST_CLASS = 64
# A class that keeps this share of its pixels is not lost.
_KEPT = 0.5
# An output is suggested as masks only if it has this many rows and columns.
_LEAST_SIDE = 16
# The row of `_Overlaps.sums` that has each class's pixels in the truth.
_TRUTH = 0
# The row with those in both the truth and the target's masks. The next has those in either.
_TARGET = 1
# The first of two such rows for the reference, which only labels have.
_REFERENCE = 3


def _ious(sums: np.ndarray, side: int) -> np.ndarray:
  """Returns each class's intersection over union, or NaN if it has no pixel."""
  with np.errstate(invalid="ignore"):
    return np.asarray(sums[side] / sums[side + 1])


def _miou(sums: np.ndarray, side: int, among: np.ndarray | None = None) -> float:
  ious = _ious(sums, side) if among is None else _ious(sums, side)[among]
  ious = ious[~np.isnan(ious)]
  return float(ious.mean()) if ious.size else math.nan


def _drop(sums: np.ndarray, among: np.ndarray | None = None) -> float:
  return _miou(sums, _REFERENCE, among) - _miou(sums, _TARGET, among)


class _Overlaps:
  """How each side's masks overlap one truth. Its size depends only on the classes."""

  def __init__(self, class_count: int) -> None:
    self._class_count = class_count
    self.sums = GroupedSums()
    self.added_confusions = collections.Counter[tuple[int, int]]()
    self.samples_with = np.zeros(class_count, int)
    self.samples_found = np.zeros(class_count, int)
    self.alignment = Alignment(is_text=False)

  def add(self, truth: np.ndarray, actual: np.ndarray, expected: np.ndarray | None) -> None:
    """Takes one sample's classes as vectors. A pixel with a negative truth is ignored."""
    counts = truth >= 0
    truth = truth[counts]
    in_truth = self._count(truth)
    terms = [in_truth]
    for side, sign in ((actual, 1), (expected, -1)):
      if side is None:
        continue
      chosen = side[counts]
      in_both = self._count(truth[chosen == truth])
      terms += [in_both, in_truth + self._count(chosen[chosen >= 0]) - in_both]
      is_confused = (chosen != truth) & (chosen >= 0)
      pairs = truth[is_confused] * self._class_count + chosen[is_confused]
      for pair, count in zip(*np.unique(pairs, return_counts=True), strict=True):
        self.added_confusions[divmod(int(pair), self._class_count)] += sign * int(count)
    self.sums.add(np.stack(terms)[None])
    has_region = in_truth >= _LEAST_REGION
    self.samples_with += has_region
    self.samples_found += has_region & (terms[_TARGET] > 0)

  def _count(self, pixels: np.ndarray) -> np.ndarray:
    return np.bincount(pixels, minlength=self._class_count)

  @property
  def sizeable(self) -> np.ndarray:
    """Marks the classes that are more than specks, or all if the masks are too small to tell."""
    pixels = self.sums.total[_TRUTH]
    return np.asarray(pixels >= min(_LEAST_CLASS, pixels.max()))


class SegmentationTask(Task):
  """Mean intersection over union, from the pixels of all samples together."""

  name = "segmentation"
  metrics = ("miou",)

  def __init__(self, setup: TaskSetup) -> None:
    self._output = _the_output(setup)
    self.outputs = [self._output]
    self._class_names = setup.class_names
    side, threshold = _options(setup)
    origin = setup.origins.get(self._output, UNKNOWN)
    self._reader = MaskReader(self._output, setup.first[self._output], origin, side, threshold)
    self._agreement = _Overlaps(self._reader.class_count)
    self._regions = classes.Decisions(self._named)
    self._white_ignored = _Overlaps(self._reader.class_count)
    # Whether 255 is the object shows only at the end, so both ways are counted until then.
    self._white_as_object: _Overlaps | None = _Overlaps(self._reader.class_count)
    self._resized_to: facts.MasksResized | None = None

  @classmethod
  def looks_like(cls, setup: TaskSetup) -> bool:
    for name, first in setup.first.items():
      sample = plane_of(first[0, ...])  # An array, even if it is one text.
      if sum(size >= _LEAST_SIDE for size in sample.shape) < 2 or sample.ndim > 3:
        continue
      origin = setup.origins.get(name, UNKNOWN)
      if first.dtype.kind in "biu":
        return origin.may_be_classes and not origin.is_like_an_input
      if sample.ndim == 3 and origin.is_from_softmax:
        return True
    return False

  @classmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    if given.size == count and masks.are_files(given):
      return given.reshape(count)
    rows = given[None] if count == 1 and given.shape[:1] != (1,) else given
    is_numeric = rows.dtype.kind in "biuf"
    if is_numeric and rows.ndim >= 3 and len(rows) == count and plane_of(rows[0]).ndim <= 3:
      return rows
    raise UsageError(
      f"The labels are {text.describe(given)} for {text.count(count, 'sample')}, and segmentation "
      "needs a mask for each. Give an array with each pixel's class, or a folder of PNG files."
    )

  def add(self, batch: TaskBatch) -> np.ndarray:
    """Returns the share of each sample's pixels that are not the reference's, or the label's."""
    wrong = []
    for row, output in enumerate(batch.actual[self._output]):
      actual = self._reader.chosen(output, is_reference=batch.expected is None)
      expected = None
      if batch.expected is not None:
        expected = self._reader.chosen(batch.expected[self._output][row], is_reference=True).ravel()
        self._add_agreement(expected, actual.ravel())
      truth = expected
      if batch.labels is not None:
        mask = self._fitted(batch.labels[row], batch.name_of(row), actual.shape)
        self._add_labelled(mask, actual.ravel(), expected)
        truth = mask if expected is None else expected
      wrong.append(np.mean(actual.ravel() != truth))
    return np.array(wrong)

  def panels(self, sample: TaskBatch, place: int) -> Sequence[Panel]:
    actual = sample.actual[self._output][0]
    found = {}
    if sample.expected is not None:
      expected = sample.expected[self._output][0]
      if expected.shape != actual.shape:  # As a loop's results may be.
        return ()
      found[PanelRole.REFERENCE] = self._reader.chosen(expected, is_reference=False)
    chosen = found[PanelRole.FILE] = self._reader.chosen(actual, is_reference=False)
    if sample.labels is not None:
      mask = self._fitted(sample.labels[0], sample.name_of(0), chosen.shape).reshape(chosen.shape)
      white = 1 if self._white_as_object else self._white_unless_the_object
      found[PanelRole.LABEL] = np.where(mask == WHITE, white, mask)
    return thumbnails.mask_panels(found, self._name if self._class_names else self._named)

  def _add_agreement(self, expected: np.ndarray, actual: np.ndarray) -> None:
    self._agreement.add(expected, actual, None)
    sizes = np.bincount(expected + 1)
    regions = np.where(sizes[expected + 1] >= _LEAST_REGION, expected, -1)[None]
    self._regions.add(regions, (actual != expected)[None], clearness=np.ones(regions.shape))

  def _fitted(self, label: np.ndarray, sample: str, shape: tuple[int, ...]) -> np.ndarray:
    mask = self._reader.labelled(label, sample)
    if mask.shape != shape:
      self._resized_to = facts.MasksResized(*shape)
      mask = masks.resized(mask, *shape)
    return mask.ravel()

  def _add_labelled(
    self, mask: np.ndarray, actual: np.ndarray, expected: np.ndarray | None
  ) -> None:
    if np.any((mask > 0) & (mask != WHITE)):
      self._white_as_object = None
    ways = ((self._white_ignored, self._white_unless_the_object), (self._white_as_object, 1))
    for overlaps, white in ways:
      if overlaps is not None:
        truth = np.where(mask == WHITE, white, mask)
        overlaps.add(truth, actual, expected)
        overlaps.alignment.add(actual if expected is None else expected, truth)

  @property
  def _white_unless_the_object(self) -> int:
    """The class of a label's 255, which is none unless the model has so many."""
    return WHITE if self._reader.has_scores and self._reader.class_count > WHITE else -1

  @property
  def _labelled(self) -> _Overlaps | None:
    if not self._white_ignored.sums.samples:
      return None
    return self._white_as_object or self._white_ignored

  @property
  def _has_reference(self) -> bool:
    return self._agreement.sums.samples > 0

  def _named(self, number: int) -> str:
    return f"class {self._name(number)}"

  def _name(self, number: int) -> str:
    return self._class_names[number] if number < len(self._class_names) else str(number)

  def results(self) -> dict[str, float]:
    overlaps = self._labelled or self._agreement
    if not overlaps.sums.samples:
      return {}
    sums = overlaps.sums.total
    figures = {"miou": _miou(sums, _TARGET)}
    if self._labelled and self._has_reference:
      figures |= {"reference_miou": _miou(sums, _REFERENCE), "miou_drop": _drop(sums)}
    return figures

  def intervals(self) -> dict[str, Interval]:
    if self._labelled and self._has_reference:
      return {"miou_drop": self._labelled.sums.interval(_drop)}
    return {}

  def require_sound_labels(self) -> None:
    labelled = self._labelled
    if labelled is None:
      return
    sums = labelled.sums.total
    if np.count_nonzero(sums[_TRUTH]) < 2:
      raise UsageError("The masks hold fewer than two classes. Give masks that show the objects.")
    if self._white_as_object and not self._reader.may_be_binary:
      raise UsageError(
        f"The masks hold only 0 and {WHITE}, and {self._output} has {self._reader.class_count} "
        "classes. Give each pixel the number of its class."
      )
    labelled.alignment.require_sound(self._has_reference)
    if self._has_reference and _is_no_better_than_chance(sums):
      raise UsageError(
        "The reference's masks fit the labels no better than chance. Check that the labels number "
        "the classes as the model does, and that the samples are prepared as in training."
      )

  def lost_parts(self) -> Sequence[Objection]:
    if self._has_reference:
      regions = self._regions
      faded = [number for number in regions.chosen if regions.agreement(number) < _KEPT]
      lost = regions.lost(faded, near_tie=0, idle_tie=classes.NO_TIE)
    elif self._labelled and self._labelled.samples_with.any():
      present = np.flatnonzero(self._labelled.samples_with).tolist()
      lost = classes.never_right(
        names=[self._name(number) for number in present],
        samples=self._labelled.samples_with[present].tolist(),
        right=self._labelled.samples_found[present].tolist(),
      )
    else:
      lost = []
    return [OutputLostClasses(self._output, tuple(lost))] if lost else []

  def missed_floors(self) -> Sequence[Objection]:
    if not self._has_reference:
      return []
    missed: list[Objection] = []
    overlap = _miou(self._agreement.sums.total, _TARGET, self._agreement.sizeable)
    if overlap < _FLOOR:
      missed.append(facts.MasksFarOff(self._output, overlap, _FLOOR, may_be_replaced=True))
    if self._labelled:
      sums, among = self._labelled.sums, self._labelled.sizeable
      before, after = _miou(sums.total, _REFERENCE, among), _miou(sums.total, _TARGET, among)
      interval = sums.interval(lambda some: _drop(some, among))
      if before - after > _LARGE_DROP and interval.is_significant:
        worse = facts.MasksOrTextWorse(
          self._output, "mean IoU", before, after, may_be_replaced=True
        )
        missed.append(worse)
    return missed

  def class_table(self) -> ClassTable | None:
    overlaps = self._labelled or self._agreement
    if not overlaps.sums.samples:
      return None
    sums = overlaps.sums.total
    scores = _ious(sums, _TARGET)
    references = _ious(sums, _REFERENCE) if len(sums) > _REFERENCE else None
    rows = [
      ClassRow(
        name=self._name(number),
        count=int(sums[_TRUTH, number]),
        score=float(scores[number]),
        reference=None if references is None else float(references[number]),
      )
      for number in np.flatnonzero(sums[_TRUTH]).tolist()
    ]
    rows.sort(key=lambda row: (row.score - (row.reference or 0), row.score))
    confusions = [
      AddedConfusion(self._name(truth), self._name(taken_for), count)
      for (truth, taken_for), count in overlaps.added_confusions.most_common()
      if count > 0
    ]
    return ClassTable("iou", rows, confusions)

  def notes(self) -> Sequence[Fact]:
    found: list[Fact] = [self._resized_to] if self._resized_to else []
    if self._reader.is_guessed:
      reader = self._reader
      found.append(facts.ChannelsAssumed(self._output, reader.class_count, reader.are_first))
    return found


def _is_no_better_than_chance(sums: np.ndarray) -> bool:
  """Whether the reference has no more right pixels than with the labels' pixels shuffled."""
  in_truth, in_both, in_either = sums[_TRUTH], sums[_REFERENCE], sums[_REFERENCE + 1]
  chosen = in_either + in_both - in_truth
  return bool(in_both.sum() <= chosen @ in_truth / in_truth.sum())


def _the_output(setup: TaskSetup) -> str:
  fitting = [
    name
    for name, first in setup.first.items()
    if first.dtype.kind in "biuf" and first.size and plane_of(first[0]).ndim in (2, 3)
  ]
  if len(fitting) > 1:
    raise UsageError(
      f"Each of {', '.join(fitting)} could be the masks. Name one, as in --task "
      f"{fitting[0]}=segmentation."
    )
  if not fitting:
    found = ", ".join(f"{name} is {text.describe(first[0])}" for name, first in setup.first.items())
    raise UsageError(f"Segmentation needs an output with rows and columns. For a sample, {found}.")
  return fitting[0]


def _options(setup: TaskSetup) -> tuple[str | None, float | None]:
  """Returns the side of the channels and the threshold, where the user has stated them."""
  side, threshold = setup.options.get("channels"), setup.options.get("threshold")
  error = UsageError("segmentation takes channels=first or channels=last, and threshold=NUMBER.")
  if set(setup.options) - {"channels", "threshold"} or side not in (None, "first", "last"):
    raise error
  try:
    number = None if threshold is None else float(threshold)
  except ValueError:
    raise error from None
  if number is not None and not math.isfinite(number):
    raise error
  return side, number
