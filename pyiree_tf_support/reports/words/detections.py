"""The words for what the detection task finds."""

from collections.abc import Iterator, Sequence

from pyiree_tf_support.datasets.dataset import some_of
from pyiree_tf_support.diagnosis import detection_facts as facts
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text

_HEADS = {
  "yolov5": "a YOLO head with objectness (head=yolov5)",
  "yolov8": "a YOLO head with no objectness (head=yolov8)",
  "rows": "rows of a box, a score and a class (head=rows)",
}
_NUMBERINGS = {
  "name": "by their names",
  "position": "in the order of their ids, from 0 (classes=position)",
  "id": "by their ids (classes=id)",
  "id-1": "by their ids less 1 (classes=id-1)",
  "id+1": "by their ids plus 1 (classes=id+1)",
}


def _listed(classes: Sequence[facts.ClassBoxes]) -> str:
  return some_of([f"{each.name} ({each.missing:,} of {each.boxes:,})" for each in classes])


@words_for.register
def _lost_classes(fact: facts.DetectorLostClasses) -> Iterator[str]:
  whose = "the labelled" if fact.is_by_labels else "the reference's"
  kind = "class" if len(fact.classes) == 1 else "classes"
  yield f"{fact.output} misses {whose} boxes of {kind} {_listed(fact.classes)}"


@words_for.register
def _invents_classes(fact: facts.DetectorInventsClasses) -> Iterator[str]:
  kind = "class" if len(fact.classes) == 1 else "classes"
  yield f"{fact.output} has boxes that the reference lacks, of {kind} {_listed(fact.classes)}"


@words_for.register
def _too_many_differ(fact: facts.TooManyBoxesDiffer) -> Iterator[str]:
  if fact.are_added:
    yield f"{fact.differing:,} of the {fact.boxes:,} boxes of {fact.output} are not the reference's"
  else:
    yield f"{fact.output} misses {fact.differing:,} of the reference's {fact.boxes:,} boxes"


@words_for.register
def _out_of_place(fact: facts.BoxesOutOfPlace) -> Iterator[str]:
  yield (
    f"{fact.output} has an average precision of {fact.precision:.2f} on the reference's boxes, "
    f"below the floor of {fact.floor:g}"
  )


@words_for.register
def _map_dropped(fact: facts.MapDropped) -> Iterator[str]:
  yield (
    f"the mAP of {fact.output} falls from {fact.reference:.3f} to {fact.map:.3f}, by more than "
    "chance"
  )


@words_for.register
def _nothing_detected(fact: facts.NothingDetected) -> Iterator[str]:
  yield (
    f"the reference's {fact.output} has no box with a score of {fact.confidence:g} or more, so "
    "give images with objects in them, or a lower --task detection:confidence"
  )


@words_for.register
def _miss_the_labels(fact: facts.BoxesMissTheLabels) -> Iterator[str]:
  yield (
    f"the boxes of {fact.output} fit the labels no better than chance, so either the file is "
    "broken or the labels are for other images"
  )


@words_for.register
def _detections_read(fact: facts.DetectionsRead) -> Iterator[str]:
  if fact.head:
    yield f"{fact.outputs['boxes']} was read as {_HEADS[fact.head]}."
  else:
    roles = ", ".join(f"{role} from {name}" for role, name in fact.outputs.items())
    yield f"Detections were read with {roles}."
  yield f"Boxes were taken as {fact.layout or 'corners'}."
  if fact.background != "none":
    yield f"The {fact.background} class score was taken for the background."
  if fact.nms is not None:
    yield f"Non-max suppression was applied at an overlap of {fact.nms:g}."


@words_for.register
def _categories_numbered(fact: facts.CategoriesNumbered) -> Iterator[str]:
  yield f"The labels' categories were matched to the model's classes {_NUMBERINGS[fact.numbering]}."


@words_for.register
def _confident_boxes(fact: facts.ConfidentBoxesAreTruth) -> Iterator[str]:
  yield (
    f"With no labels, the truth is the reference's {text.count(fact.boxes, 'detection')} with a "
    f"score of {fact.confidence:g} or more. The file finds {fact.kept:,} of them."
  )
