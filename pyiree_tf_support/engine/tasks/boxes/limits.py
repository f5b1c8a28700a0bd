"""Lines 4 and 5 of the pass rule, for a detector."""

from collections.abc import Iterable

from pyiree_tf_support.diagnosis import detection_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks.boxes.counting import BoxCounts
from pyiree_tf_support.engine.tasks.boxes.scorecard import Scorecard
from pyiree_tf_support.values import chance, changes, classes

# A class is lost if this share of its boxes are missing: it then fails as often as it works.
_LOST_SHARE = 0.5
# A sound file may lose this share of a class whose scores lie at the model's own threshold.
_USUAL_CLASS_LOSS = 0.2
# Of all the boxes, more than this share missing or added is plain to see in an app.
_MAX_DIFFERING_SHARE = 0.2
# Near ties in suppression, and at the model's own threshold, may change this share of all boxes.
_USUAL_LOSS = 0.1
# Boxes that all overlap the reference's by 0.75 get this, by passing six of COCO's ten overlaps.
_LEAST_AGREEMENT = 0.6
# Rounding in float32 moves no box, and tips a near tie only rarely. This allows one box in 50.
_LEAST_FLOAT32_AGREEMENT = 0.98
# A drop in mAP is large if it is this share of the reference's.
_LARGE_DROP = 0.1
# A class that is never found is lost if a detector that finds this share would not have done that.
_WEAK_RECALL = 0.5


def classes_lost(output: str, card: Scorecard, confidence: float) -> list[Objection]:
  """Objects to each class whose boxes are mostly on one side alone."""
  found: list[Objection] = []
  if not card.lost.boxes:
    found.append(facts.NothingDetected(output, confidence))
  lost = _mostly_missing(card, card.lost)
  if lost:
    found.append(facts.DetectorLostClasses(output, lost, is_by_labels=False))
  invented = _mostly_missing(card, card.added)
  if invented:
    found.append(facts.DetectorInventsClasses(output, invented))
  return found


def classes_never_found(output: str, card: Scorecard) -> list[Objection]:
  """With labels alone, objects to each class that is never found."""
  if card.fit and card.fit.is_near_chance:
    return [facts.BoxesMissTheLabels(output)]
  counts = card.missed(card.actual)
  limit = classes.share_for_each(changes.SIGNIFICANT, len(counts.boxes))
  never = [n for n, count in counts.boxes.items() if counts.missing[n] == count]
  lost = [n for n in never if (1 - _WEAK_RECALL) ** counts.boxes[n] < limit]
  if not lost:
    return []
  return [facts.DetectorLostClasses(output, _named(card, counts, lost), is_by_labels=True)]


def floors_missed(output: str, card: Scorecard) -> list[Objection]:
  """Objects if many boxes are on one side alone, or if they are out of place."""
  found: list[Objection] = []
  for counts in (card.lost, card.added):
    differing = counts.missing.total()
    boxes = counts.boxes.total()
    is_chance = chance.at_least(differing, boxes, _USUAL_LOSS) >= changes.SIGNIFICANT
    if differing > _MAX_DIFFERING_SHARE * boxes and not is_chance:
      are_added = counts is card.added
      found.append(
        facts.TooManyBoxesDiffer(
          output, differing, boxes, are_added=are_added, may_be_replaced=True
        )
      )
  if card.lost.boxes and card.agreement < _LEAST_AGREEMENT:
    found.append(
      facts.BoxesOutOfPlace(output, card.agreement, floor=_LEAST_AGREEMENT, may_be_replaced=True)
    )
  return found


def float32_floor_missed(output: str, card: Scorecard) -> list[Objection]:
  """Objects if the boxes differ as only a loss of precision, or other weights, would make them."""
  floor = _LEAST_FLOAT32_AGREEMENT
  if card.lost.boxes and card.agreement < floor:
    return [facts.BoxesOutOfPlace(output, card.agreement, floor=floor, may_be_replaced=True)]
  return []


def drop_in_map(output: str, card: Scorecard) -> list[Objection]:
  """Objects to a significant drop on the labels that is also large."""
  if not card.has_drops:
    return []
  reference = card.reference.mean("map")
  own = card.target.mean("map")
  is_large = reference - own >= _LARGE_DROP * reference
  if is_large and card.interval_of_drop("map").is_significant:
    return [facts.MapDropped(output, map=own, reference=reference, may_be_replaced=True)]
  return []


def _mostly_missing(card: Scorecard, counts: BoxCounts) -> list[facts.ClassBoxes]:
  limit = classes.share_for_each(changes.SIGNIFICANT, max(len(counts.boxes), 1))
  lost = [
    number
    for number, missing in counts.missing.items()
    if missing >= _LOST_SHARE * counts.boxes[number]
    and chance.at_least(missing, counts.boxes[number], _USUAL_CLASS_LOSS) < limit
  ]
  return _named(card, counts, lost)


def _named(card: Scorecard, counts: BoxCounts, numbers: Iterable[int]) -> list[facts.ClassBoxes]:
  return [
    facts.ClassBoxes(card.name_of(n), missing=counts.missing[n], boxes=counts.boxes[n])
    for n in sorted(numbers, key=lambda number: -counts.missing[number])
  ]
