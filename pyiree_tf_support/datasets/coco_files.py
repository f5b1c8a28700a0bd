"""Boxes from a COCO JSON file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import box_labels
from pyiree_tf_support.datasets.box_labels import Categories, ImageBoxes
from pyiree_tf_support.support.errors import UsageError

# The file is parsed whole. COCO's own training set has under half of this.
_MAX_BYTES = 1 << 30
_FORM = (
  "COCO labels have `images`, each with id, width and height, and `annotations`, each with "
  "image_id, category_id and bbox."
)

JsonObject = Mapping[str, Any]


def read(path: Path) -> tuple[list[str], np.ndarray]:
  """Returns each image's file name, or else its id, and its boxes, in the order of `images`."""
  if path.stat().st_size > _MAX_BYTES:
    raise UsageError(f"{path} is larger than 1 GiB. Keep only the images that you validate on.")
  try:
    content = json.loads(path.read_bytes())
  except (ValueError, RecursionError) as error:
    raise UsageError(f"{path} is not JSON ({error}). {_FORM}") from None
  if not isinstance(content, dict):
    raise UsageError(f"{path} holds no COCO labels. {_FORM}")
  try:
    return _images_in(content)
  except KeyError as error:
    raise UsageError(f"{path} lacks {error}. {_FORM}") from None
  except (TypeError, ValueError, AttributeError, OverflowError) as error:
    raise UsageError(f"Cannot use {path}: {error}. {_FORM}") from None


def _images_in(content: JsonObject) -> tuple[list[str], np.ndarray]:
  images = content["images"]
  by_image: dict[str, list[JsonObject]] = {str(image["id"]): [] for image in images}
  if not images or len(by_image) < len(images):
    raise ValueError("two images have the same id" if images else "it has no images")
  names = {int(each["id"]): str(each.get("name", "")) for each in content.get("categories", ())}
  for annotation in content["annotations"]:
    names.setdefault(int(annotation["category_id"]), "")
    # Users make a subset by cutting `images` alone, which leaves boxes with no image.
    by_image.get(str(annotation["image_id"]), []).append(annotation)
  categories = Categories(names, are_class_numbers=False)
  labels = [_boxes_of(image, by_image[str(image["id"])], categories) for image in images]
  file_names = [str(image.get("file_name", image["id"])) for image in images]
  return file_names, box_labels.as_labels(labels)


def _boxes_of(
  image: JsonObject, annotations: Sequence[JsonObject], categories: Categories
) -> ImageBoxes:
  size = (float(image["width"]), float(image["height"]))
  if not all(0 < side < np.inf for side in size):
    raise ValueError(f"image {image['id']} has no size")
  if any(len(each["bbox"]) != 4 for each in annotations):
    raise ValueError(f"a bbox of image {image['id']} is not four numbers")
  boxes = np.array([each["bbox"] for each in annotations], np.float64).reshape(-1, 4)
  if not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
    raise ValueError(f"a bbox of image {image['id']} is not left, top, width and height")
  return ImageBoxes(
    boxes=boxes,
    ids=np.array([int(each["category_id"]) for each in annotations], np.int64),
    is_crowd=np.array([int(each.get("iscrowd") or 0) for each in annotations], bool),
    size=size,
    categories=categories,
  )
