"""The labels of a detector: the boxes in each image."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Categories:
  """The classes of one set of labels.

  Attributes:
    names: By each class's id. A name is empty if the labels give none.
    are_class_numbers: The ids are meant to be the model's own numbers, as YOLO's are. COCO's may
      start anywhere, and have gaps.
  """

  names: Mapping[int, str]
  are_class_numbers: bool


@dataclasses.dataclass(frozen=True, eq=False)
class ImageBoxes:
  """The objects in one image.

  Attributes:
    boxes: A row of left, top, width and height for each.
    is_crowd: Whether each box is around many objects, so that it is neither found nor missed.
    size: The image's width and height, in the units of `boxes`.
  """

  boxes: np.ndarray
  ids: np.ndarray
  is_crowd: np.ndarray
  size: tuple[float, float]
  categories: Categories


def as_labels(images: Sequence[ImageBoxes]) -> np.ndarray:
  """Returns an array with an element for each image, which is batched as any labels are."""
  return np.array(images, dtype=object)


def are_boxes(labels: np.ndarray) -> bool:
  return labels.dtype == object and labels.size > 0 and isinstance(labels.flat[0], ImageBoxes)
