"""Detection: boxes are matched by their overlap, in any order, and scored by COCO's mAP."""

import contextlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.datasets import box_labels
from pyiree_tf_support.diagnosis import detection_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks.boxes import (
  counting,
  decoding,
  geometry,
  limits,
  options,
  precision,
  roles,
  showing,
)
from pyiree_tf_support.engine.tasks.boxes.collecting import DetectionLog
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.scorecard import Scorecard
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.reports.samples.panels import Panel
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import intervals, task_metrics, text
from pyiree_tf_support.values.class_table import AddedConfusion, ClassRow, ClassTable

# A head is suggested only if it has this many boxes, as a grid of 8 by 8 has.
_LEAST_HEAD_BOXES = 64


class DetectionTask(Task):
  """One target's detections. It keeps the boxes of every image, and none of the inputs."""

  name = "detection"
  metrics = (*precision.OVERLAPS, "worst_class_agreement")
  replaces_elements = True

  def __init__(self, setup: TaskSetup) -> None:
    geometry.require_pycocotools()
    self._options = options.parsed(setup.options)
    self._class_names = setup.class_names
    found = roles.roles_of(setup.first, self._options)
    self.outputs = [*found.names, *roles.by_products(setup.first, found)]
    self._roles = found
    self._log = DetectionLog(found, self._options)
    self._latest_card: Scorecard | None = None

  @classmethod
  def looks_like(cls, setup: TaskSetup) -> bool:
    defaults = options.parsed({})
    try:
      found = roles.roles_of(setup.first, defaults)
      if found.unsorted and found.count:
        return True
      decoder = decoding.decoder_for(found, setup.first, defaults)
    except UsageError:
      return False
    shape = setup.first[found.boxes].shape[1:]
    if not found.is_head:
      return len(shape) > 1
    # Class scores for each step of a sequence have that shape too, but they sum to 1.
    boxes = decoding.head_rows(setup.first[found.boxes][0])
    is_long = decoder.head == "rows" or len(boxes) >= _LEAST_HEAD_BOXES
    has_size = boxes[boxes[:, 4:].max(axis=1).argmax(), 2:4].min() > 0
    return bool(is_long and has_size and not np.allclose(boxes.sum(axis=1), 1, atol=0.1))

  @classmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    if not box_labels.are_boxes(given):
      raise UsageError(
        f"The labels are {text.describe(given)}, and --task detection needs boxes. Give a COCO "
        "JSON file, or a folder of YOLO text files."
      )
    if given.size != count:
      raise UsageError(
        f"One image's boxes were matched to {text.count(count, 'sample')}. Give each sample a "
        "file of its own, or give all as one array."
      )
    return given.reshape(count)

  def add(self, batch: TaskBatch) -> np.ndarray:
    """Keeps a batch's boxes. A sample is as bad as the scores of the boxes that one side lacks."""
    log = self._log
    log.add(batch.expected, batch.actual, batch.labels, batch.inputs)
    badness = np.zeros(len(batch.actual[self.outputs[0]]))
    if not log.is_settled or not log.expected:
      return badness
    for row in range(-len(badness), 0):
      badness[row] = counting.difference(*self._placed_by_guess(row), self._options.confidence)
    return badness

  def without_undefined(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return decoding.without_uncounted(self._roles, outputs)

  def _placed_by_guess(self, row: int) -> tuple[Detections, Detections]:
    """The layout may not be known yet, and a guess only changes which samples are shown."""
    log = self._log
    expected = log.expected[row]
    layout = log.decoder.layout or ("xyxy" if decoding.are_corners(expected.boxes) else "cxcywh")
    return expected.placed(layout), log.actual[row].placed(layout)

  def finer_badness(self, count: int) -> np.ndarray:
    """Returns how far the boxes have moved.

    With labels alone, it is how far off their number is. How the labels line up with the boxes
    shows only at the end, and no input is kept until then.
    """
    log, confidence = self._log, self._options.confidence
    badness = np.zeros(count)
    if not log.is_settled:
      return badness
    for row in range(-count, 0):
      if log.expected:
        badness[row] = showing.movement(*self._placed_by_guess(row), confidence)
      elif log.labels:
        # One more, since boxes of the right number may still be wrong.
        badness[row] = 1 + abs(len(log.actual[row].above(confidence)) - len(log.labels[row].ids))
    return badness

  def panels(self, sample: TaskBatch, place: int) -> Sequence[Panel]:
    return showing.panels(self._log, self._card, place, self._options.confidence)

  @property
  def _card(self) -> Scorecard:
    if self._latest_card is None or self._latest_card.samples != self._log.samples:
      self._latest_card = Scorecard(self._log, self._options, self._class_names)
    return self._latest_card

  def results(self) -> dict[str, float]:
    """Returns the figures. They are NaN while the images have nothing to find, or to go by."""
    names = list(precision.OVERLAPS)
    if self._log.has_reference and self._log.labels:
      names = [form for name in names for form in task_metrics.forms_of(name)]
    if self._log.has_reference:
      names.append("worst_class_agreement")
    figures = dict.fromkeys(names, math.nan)
    # Later images may settle it. If none does, judging raises the same error.
    with contextlib.suppress(UsageError):
      figures |= self._card.figures()
    return figures

  def intervals(self) -> dict[str, intervals.Interval]:
    card = self._card
    if not card.has_drops:
      return {}
    return {f"{metric}_drop": card.interval_of_drop(metric) for metric in precision.OVERLAPS}

  def require_sound_labels(self) -> None:
    card = self._card
    if card.fit and card.fit.mistake:
      raise UsageError(card.fit.mistake)
    if card.fit and card.fit.is_near_chance and card.expected:
      raise UsageError(
        "The reference's boxes or their classes fit the labels no better than chance. Check that "
        "the labels are for these images, in their order, with the model's classes, and that the "
        "pixels are scaled as the model needs. If its boxes are in pixels of another size than "
        "its input's, say so, as in --task detection:size=640x480."
      )

  def lost_parts(self) -> Sequence[Objection]:
    if not self._card.expected:
      return limits.classes_never_found(self.outputs[0], self._card)
    return limits.classes_lost(self.outputs[0], self._card, self._options.confidence)

  def missed_floors(self) -> Sequence[Objection]:
    card = self._card
    if not card.expected:
      return []
    return limits.drop_in_map(self.outputs[0], card) + limits.floors_missed(self.outputs[0], card)

  def missed_float32_floors(self) -> Sequence[Objection]:
    return limits.float32_floor_missed(self.outputs[0], self._card)

  def class_table(self) -> ClassTable:
    card = self._card
    counts = card.missed(card.actual).boxes
    rows = [
      ClassRow(
        name=card.name_of(number),
        count=counts[number],
        score=float(values.mean()),
        reference=float(card.reference.by_class[number].mean()) if card.has_drops else None,
      )
      for number, values in card.target.by_class.items()
    ]
    rows.sort(key=lambda row: (row.score - (row.reference or 0), row.score))
    confusions = counting.confusions(card.truth, card.actual, self._options.confidence)
    if card.has_drops:
      confusions -= counting.confusions(card.truth, card.expected, self._options.confidence)
    added = [
      AddedConfusion(truth=card.name_of(truth), taken_for=card.name_of(chosen), count=count)
      for (truth, chosen), count in confusions.most_common()
    ]
    return ClassTable(metric="map", rows=rows, confusions=added)

  def notes(self) -> Sequence[Fact]:
    card = self._card
    decoder = self._log.decoder
    notes: list[Fact] = [
      facts.DetectionsRead(
        outputs=decoder.roles.by_content,
        head=decoder.head,
        layout=card.layout,
        background=decoder.background,
        nms=decoder.nms,
      )
    ]
    if card.fit and not self._log.labels[0].categories.are_class_numbers:
      notes.append(facts.CategoriesNumbered(card.fit.numbering))
    if not card.fit and card.lost.boxes:
      boxes = card.lost.boxes.total()
      kept = boxes - card.lost.missing.total()
      notes.append(facts.ConfidentBoxesAreTruth(self._options.confidence, boxes=boxes, kept=kept))
    return notes
