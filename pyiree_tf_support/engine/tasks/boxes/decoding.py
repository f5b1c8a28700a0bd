"""From a detector's outputs to the boxes in each image."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from pyiree_tf_support.engine.tasks.boxes import geometry
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.options import CONFIDENT, DetectionOptions
from pyiree_tf_support.engine.tasks.boxes.roles import OutputRoles
from pyiree_tf_support.support.errors import UsageError

# COCO counts 100 boxes of a class in an image, and YOLO keeps this many of all classes.
_MAX_DETECTIONS = 300
# A candidate with a lower score is dropped before suppression, as in YOLO's own validation.
_MIN_SCORE = 0.001
# Only so many of the best candidates are suppressed, which bounds the time for an image.
_MAX_CANDIDATES = 3000
# The default of `tf.image.non_max_suppression`.
_NMS_OVERLAP = 0.5
# Rounding may take a probability this far past 0 or 1, or a class this far from a whole number.
_ROUNDING = 0.05
# A score below this is plainly off.
_IDLE = 0.1
# A sign is taken as telling if this share of the boxes show it.
_MOST = 0.9
# The columns of a head that has done its own suppression: a box, a score and a class.
_ROW_WIDTH = 6

# Among fewer boxes than this, most may be real objects of one class, and no background.
_LEAST_CANDIDATES = 50

Arrays = Mapping[str, np.ndarray]


class UnsettledOutputs(UsageError):
  """These values do not show how to read the outputs. Those of a later batch may."""


@dataclasses.dataclass(frozen=True)
class BoxDecoder:
  """How a detector's outputs are read.

  Attributes:
    head: `yolov5`, `yolov8` or `rows`, if one output holds everything.
    layout: That of the boxes, if it is known before they have all been seen.
    background: Which of the class scores is for no object: `first`, `last` or `none`.
    nms: The overlap at which we suppress boxes, or None if the model has done that.
  """

  roles: OutputRoles
  head: str | None
  layout: str | None
  background: str
  has_logits: bool
  nms: float | None

  def detections(self, outputs: Arrays, row: int) -> Detections:
    """Returns one sample's boxes, in the model's own layout and units."""
    boxes, scores, classes = self._candidates(outputs, row)
    is_kept = (scores > 0) & np.isfinite(scores + classes + boxes.sum(axis=1))
    is_kept &= _is_counted(self.roles, outputs, row, len(scores))
    if self.nms is not None:
      is_kept &= scores >= _MIN_SCORE
    rows = np.flatnonzero(is_kept)
    rows = rows[np.argsort(-scores[rows], kind="stable")][:_MAX_CANDIDATES]
    found = Detections(boxes[rows], scores[rows], np.rint(classes[rows]).astype(np.int64))
    if self.nms is None:
      return found
    return geometry.suppressed(found, self.layout or "xyxy", self.nms, _MAX_DETECTIONS)

  def _candidates(self, outputs: Arrays, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a box, a score and a class for each place in the outputs."""
    boxes, scores, table = _columns(self.roles, self.head, outputs, row)
    if self.has_logits:
      scores = None if scores is None else _sigmoid(scores)
      table = None if table is None else _from_logits(table, self.background)
    if table is not None:
      table = {"first": table[:, 1:], "last": table[:, :-1]}.get(self.background, table)
      best = table.max(axis=1)
      return boxes, best if scores is None else best * scores, table.argmax(axis=1)
    assert scores is not None
    if self.head == "rows":
      return boxes, scores, head_rows(outputs[self.roles.boxes][row])[:, 5]
    if self.roles.classes:
      return boxes, scores, _flat(outputs[self.roles.classes][row])
    return boxes, scores, np.zeros(len(scores))


def decoder_for(roles: OutputRoles, outputs: Arrays, options: DetectionOptions) -> BoxDecoder:
  """Returns how to read outputs like these. Raises `UnsettledOutputs` if they do not show it."""
  if roles.unsorted:
    roles = _sorted_by_values(roles, outputs)
  head = _head_of(roles, outputs, options) if roles.is_head else None
  boxes, _, table = _columns(roles, head, outputs, 0)
  if table is not None and options.has_logits and not options.background:
    table = _sigmoid(table)
  is_raw = not roles.count and (table is not None or len(boxes) > _MAX_DETECTIONS)
  nms = options.nms or (_NMS_OVERLAP if is_raw else None)
  decoder = BoxDecoder(
    roles=roles,
    head=head,
    layout=options.boxes or ("cxcywh" if head in ("yolov5", "yolov8") else None),
    background=options.background or _background(roles, table),
    has_logits=options.has_logits,
    nms=None if nms == 1 else nms,
  )
  _require_probabilities(decoder, outputs)
  return decoder


def _head_of(roles: OutputRoles, outputs: Arrays, options: DetectionOptions) -> str:
  rows = np.concatenate([head_rows(sample) for sample in outputs[roles.boxes]])
  head = options.head or _kind_of_head(roles.boxes, rows, options.has_logits)
  if rows.shape[1] < (5 if head == "yolov8" else _ROW_WIDTH):
    raise UsageError(f"{roles.boxes} has too few values for each box to be a {head} head.")
  return head


def are_corners(boxes: np.ndarray) -> bool:
  """Whether nearly all of these boxes end after they start, as corners do and sizes need not."""
  is_in_order = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1)
  return bool(is_in_order.sum() >= _MOST * len(boxes))


def _flat(array: np.ndarray) -> np.ndarray:
  return np.asarray(array, np.float32).reshape(-1)


def _sigmoid(values: np.ndarray) -> np.ndarray:
  return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def _from_logits(table: np.ndarray, background: str) -> np.ndarray:
  """Returns a softmax if one class is the background, and otherwise each class's own sigmoid."""
  if background == "none":
    return _sigmoid(table)
  powers = np.exp(table - table.max(axis=1, keepdims=True))
  return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def head_rows(sample: np.ndarray) -> np.ndarray:
  """Returns a head with a row for each box, whichever of its axes the boxes lie along."""
  table = np.asarray(sample, np.float32).squeeze()
  fewer, more = sorted(table.shape)
  # A head has more boxes than classes, unless its shorter axis cannot hold a box and a score.
  width = fewer if fewer > 4 else more
  return table if table.shape[1] == width else table.T


def _with_rows(sample: np.ndarray, length: int) -> np.ndarray:
  """Returns a table with `length` rows, turned if they lie along its last axis."""
  table = np.atleast_2d(np.asarray(sample, np.float32).squeeze())
  return table if len(table) == length else table.T


def _columns(
  roles: OutputRoles, head: str | None, outputs: Arrays, row: int
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
  """Returns a sample's boxes, its one score for each, and its table of class scores."""
  sample = outputs[roles.boxes][row]
  if head:
    rows = head_rows(sample)
    if head == "yolov8":
      return rows[:, :4], None, rows[:, 4:]
    return rows[:, :4], rows[:, 4], rows[:, 5:] if head == "yolov5" else None
  boxes = _with_rows(sample, sample.size // 4)
  scores = _flat(outputs[roles.scores][row]) if roles.scores else None
  table = _with_rows(outputs[roles.class_scores][row], len(boxes)) if roles.class_scores else None
  return boxes, scores, table


def _is_counted(roles: OutputRoles, outputs: Arrays, row: int, length: int) -> np.ndarray:
  """Says which places hold a detection. Those past the count may hold anything."""
  count = _flat(outputs[roles.count][row])[0] if roles.count else length
  return np.asarray(np.arange(length) < np.rint(count))


def without_uncounted(roles: OutputRoles, outputs: Arrays) -> dict[str, np.ndarray]:
  """Returns the outputs with zeros past each count. LiteRT leaves that memory as it found it."""
  found = dict(outputs)
  boxes = outputs[roles.boxes]
  if not roles.count or boxes.shape[-1] != 4 or not boxes.size:
    return found
  length = boxes[0].size // 4
  is_counted = np.stack([_is_counted(roles, outputs, row, length) for row in range(len(boxes))])
  for name in roles.names:
    if name != roles.count and outputs[name][0].size % length == 0:
      by_place = outputs[name].reshape(len(boxes), length, -1).copy()
      by_place[~is_counted] = 0
      found[name] = by_place.reshape(outputs[name].shape)
  return found


def _counted_values(roles: OutputRoles, outputs: Arrays, name: str) -> np.ndarray:
  rows = [_flat(sample) for sample in outputs[name]]
  return np.concatenate([r[_is_counted(roles, outputs, i, len(r))] for i, r in enumerate(rows)])


def _are_whole(values: np.ndarray) -> bool:
  return bool(np.all(values == np.rint(values)))


def _are_probabilities(values: np.ndarray) -> bool:
  return not np.any((values < -_ROUNDING) | (values > 1 + _ROUNDING))


def _sorted_by_values(roles: OutputRoles, outputs: Arrays) -> OutputRoles:
  """Tells the scores from the classes, which are integers, whole numbers, or above 1."""
  first, second = roles.unsorted
  values = {name: _counted_values(roles, outputs, name) for name in roles.unsorted}
  signs = [
    [name for name in values if outputs[name].dtype.kind in "iu"],
    [name for name in values if _are_whole(values[name])],
    [name for name in values if not _are_probabilities(values[name])],
  ]
  for classes in signs:
    if len(classes) == 1:
      scores = second if classes == [first] else first
      return dataclasses.replace(roles, scores=scores, classes=classes[0], unsorted=())
  raise UnsettledOutputs(
    f"Nothing shows which of {first} and {second} holds the scores, and which the classes. Say "
    f"so, as in --task detection:score_output={first}."
  )


def _kind_of_head(name: str, rows: np.ndarray, has_logits: bool) -> str:
  """Tells from its values whether a head's fifth column is objectness, a class, or the score."""
  if rows.shape[1] == 5:
    return "yolov8"
  scores = _sigmoid(rows[:, 4:]) if has_logits else rows[:, 4:]
  fifth = scores[:, 0]
  rest = scores[:, 1:].max(axis=1)
  used = rows[fifth > 0]
  may_be_rows = rows.shape[1] == _ROW_WIDTH and _are_whole(rows[:, 5]) and are_corners(used[:, :4])
  if may_be_rows and fifth.max() >= CONFIDENT:
    return "rows"
  if _shows_objectness(fifth, rest):
    return "yolov5"
  # Without it, the classes are mostly off, and seldom on together.
  is_active = np.maximum(fifth, rest) >= CONFIDENT
  is_sparse = is_active.any() and np.median(rest) < _IDLE and not may_be_rows
  if is_sparse and np.mean(np.minimum(fifth, rest)[is_active] < CONFIDENT) >= _MOST:
    return "yolov8"
  raise UnsettledOutputs(
    f"Nothing shows what follows each box in {name}. Say so: --task detection:head=yolov5 for "
    "objectness and class scores, head=yolov8 for class scores alone, or head=rows for a score "
    "and a class."
  )


def _shows_objectness(fifth: np.ndarray, best_class: np.ndarray) -> bool:
  """Objectness is mostly off, and where it is on, so is a class.

  Elsewhere the classes are either off too, or untrained and so on nearly everywhere.
  """
  is_sure = fifth >= CONFIDENT
  if not is_sure.any() or np.median(fifth) >= CONFIDENT:
    return False
  if np.mean(best_class[is_sure] >= CONFIDENT) < _MOST:
    return False
  return bool(np.median(best_class) >= _IDLE or is_sure[best_class >= CONFIDENT].mean() >= _MOST)


def _background(roles: OutputRoles, table: np.ndarray | None) -> str:
  """Returns which class is no object: the one that most boxes have, if nothing else says so."""
  if table is None or roles.is_head or roles.scores or roles.count or table.shape[1] < 2:
    return "none"
  sure = np.median(table, axis=0) > 0.5
  if sure.sum() != 1 or sure[1:-1].any():
    return "none"
  if len(table) < _LEAST_CANDIDATES:
    raise UnsettledOutputs(
      f"Most boxes have one class of {roles.class_scores}, which may be the background. Say which "
      "is: --task detection:background=first, last or none."
    )
  return "first" if sure[0] else "last"


def _require_probabilities(decoder: BoxDecoder, outputs: Arrays) -> None:
  if decoder.has_logits:
    return
  for row in range(len(outputs[decoder.roles.boxes])):
    boxes, scores, table = _columns(decoder.roles, decoder.head, outputs, row)
    is_counted = _is_counted(decoder.roles, outputs, row, len(boxes))
    for values in (scores, table):
      # Some models pad their scores with -1.
      if values is not None and not _are_probabilities(
        np.where(values == -1, 0, values)[is_counted]
      ):
        raise UsageError(
          "The detector's scores are not between 0 and 1. If they are logits, say so with "
          "--task detection:scores=logits."
        )
