"""One image's boxes as they are drawn, and how far they have moved."""

import numpy as np

from pyiree_tf_support.engine.tasks.boxes import counting, geometry
from pyiree_tf_support.engine.tasks.boxes.collecting import DetectionLog
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.scorecard import Scorecard
from pyiree_tf_support.reports.samples.panels import BoxesPanel, DrawnBox, Panel, PanelRole

# More boxes than this would hide a thumbnail.
_MAX_DRAWN = 20


def movement(expected: Detections, actual: Detections, confidence: float) -> float:
  """Returns how much each confident box lacks of its best overlap on the other side, summed."""
  overlaps = geometry.overlaps(expected.above(confidence).boxes, actual.boxes)
  return float(np.sum(1 - overlaps.max(axis=1, initial=0)))


def _name_of(number: int, card: Scorecard) -> str:
  """A bare number could be taken for the box's own, or for its score."""
  name = card.name_of(number)
  return f"class {name}" if name.isdecimal() else name


def panels(log: DetectionLog, card: Scorecard, image: int, confidence: float) -> list[Panel]:
  """Shows each side's confident boxes and the labels, and marks those that the other side lacks."""
  size = log.labels[image].size if log.labels else log.unit_of(image)
  # Nothing may have told x from y. TensorFlow's detectors give shares of the image with y first,
  # and most others give pixels with x first.
  guess = None
  if card.layout is None:
    guess = "yxyx" if size == (1.0, 1.0) else "xyxy"

  def panel(role: PanelRole, found: Detections, is_matched: np.ndarray) -> Panel:
    boxes = found.boxes[:, [1, 0, 3, 2]] if guess == "yxyx" else found.boxes
    places = np.clip(boxes / np.tile(size, 2), -1, 2).round(4).tolist()
    drawn = [
      DrawnBox(
        places[row],
        name=_name_of(int(found.classes[row]), card),
        score=None if role == PanelRole.LABEL else f"{found.scores[row]:.2f}",
        is_unmatched=not is_matched[row],
      )
      for row in np.argsort(is_matched, kind="stable")[:_MAX_DRAWN]
    ]
    return BoxesPanel(role, drawn, count=len(found), guessed_layout=guess)

  true, actual = card.truth[image], card.actual[image]
  labels = Detections(true.boxes, np.zeros(len(true.boxes)), true.classes)
  sure = actual.above(confidence)
  if card.expected:
    expected = card.expected[image]
    right = expected.above(confidence)
    shown = [
      panel(PanelRole.REFERENCE, right, counting.are_kept(right, actual)),
      panel(PanelRole.FILE, sure, counting.are_kept(sure, expected)),
    ]
  else:
    certain = Detections(labels.boxes, np.ones(len(labels)), labels.classes)
    shown = [panel(PanelRole.FILE, sure, counting.are_kept(sure, certain))]
  if log.labels:
    shown.append(panel(PanelRole.LABEL, labels, counting.are_kept(labels, sure) | true.is_crowd))
  return shown
