"""Average precision, as pycocotools computes it."""

import collections
import contextlib
import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyiree_tf_support.engine.tasks.boxes.geometry import Detections

if TYPE_CHECKING:
  from pycocotools.coco import COCO
  from pycocotools.cocoeval import COCOeval

# Which of COCO's ten overlaps, from 0.5 to 0.95, each metric is the mean of.
OVERLAPS = {"map": slice(None), "map50": slice(0, 1), "map75": slice(5, 6)}
# COCO counts so many detections of one class in an image.
_MAX_PER_CLASS = 100

Annotation = dict[str, object]


@dataclasses.dataclass(frozen=True)
class TrueBoxes:
  """What there is to find in one image. Boxes are left, top, width and height."""

  boxes: np.ndarray
  classes: np.ndarray
  is_crowd: np.ndarray


@dataclasses.dataclass(frozen=True)
class Precisions:
  """One side's average precision, for each class that has a true box.

  Attributes:
    by_class: A value for each of COCO's overlaps.
    without_group: For each group of images, the same without it. A class is missing from it if
      all its true boxes are in that group.
  """

  by_class: Mapping[int, np.ndarray]
  without_group: Sequence[Mapping[int, np.ndarray]]

  def mean(self, metric: str) -> float:
    return _mean(self.by_class, metric)

  def means_without_groups(self, metric: str) -> np.ndarray:
    return np.array([_mean(each, metric) for each in self.without_group if each])


def _mean(by_class: Mapping[int, np.ndarray], metric: str) -> float:
  return float(np.mean([values[OVERLAPS[metric]] for values in by_class.values()]))


def precisions(truth: Sequence[TrueBoxes], found: Sequence[Detections], groups: int) -> Precisions:
  """Scores each class by itself, so that pycocotools holds only that class's boxes at a time."""
  true_images = _images_by_class([each.classes[~each.is_crowd] for each in truth])
  found_images = _images_by_class([each.classes for each in found])
  by_class = {}
  without_group: list[dict[int, np.ndarray]] = [{} for _ in range(groups)]
  with contextlib.redirect_stdout(io.StringIO()):  # It prints its progress.
    for number in sorted(true_images):
      images = sorted({*true_images[number], *found_images[number]})
      evaluation = _evaluated(number, images, truth, found)
      by_image = evaluation.evalImgs
      by_class[number] = _accumulated(evaluation)
      for group, results in enumerate(without_group):
        if any(image % groups != group for image in true_images[number]):
          pairs = zip(images, by_image, strict=True)
          evaluation.evalImgs = [None if image % groups == group else e for image, e in pairs]
          results[number] = _accumulated(evaluation)
  return Precisions(by_class, without_group)


def _images_by_class(classes: Sequence[np.ndarray]) -> dict[int, list[int]]:
  images = collections.defaultdict(list)
  for image, numbers in enumerate(classes):
    for number in set(numbers.tolist()):
      images[number].append(image)
  return images


def _evaluated(
  number: int, images: Sequence[int], truth: Sequence[TrueBoxes], found: Sequence[Detections]
) -> "COCOeval":
  """Matches the boxes of one class in these images."""
  from pycocotools.cocoeval import COCOeval

  true_boxes: list[Annotation] = []
  detections: list[Annotation] = []
  for image in images:
    for row in np.flatnonzero(truth[image].classes == number):
      box = truth[image].boxes[row].tolist()
      true_boxes.append({"image_id": image, "bbox": box, "iscrowd": truth[image].is_crowd[row]})
    of_class = found[image][found[image].classes == number]
    for box, score in zip(of_class.boxes.tolist(), of_class.scores.tolist(), strict=True):
      detections.append({"image_id": image, "bbox": box, "score": score})
  evaluation = COCOeval(_as_coco(images, true_boxes), _as_coco(images, detections), "bbox")
  evaluation.params.areaRng = evaluation.params.areaRng[:1]  # Boxes of all sizes.
  evaluation.params.maxDets = [_MAX_PER_CLASS]
  evaluation.evaluate()
  return evaluation


def _as_coco(images: Sequence[int], annotations: Sequence[Annotation]) -> "COCO":
  from pycocotools.coco import COCO

  # An id of 0 would mean "not matched". No figure here goes by area.
  for number, annotation in enumerate(annotations, start=1):
    annotation.update(id=number, category_id=1, area=1)
  coco = COCO()
  coco.dataset = {
    "images": [{"id": image} for image in images],
    "categories": [{"id": 1}],
    "annotations": annotations,
  }
  coco.createIndex()
  return coco


def _accumulated(evaluation: "COCOeval") -> np.ndarray:
  evaluation.accumulate()
  return np.asarray(evaluation.eval["precision"][:, :, 0, 0, 0].mean(axis=1))
