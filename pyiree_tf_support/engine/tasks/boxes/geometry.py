"""The boxes found in one image, their layouts, and how they overlap."""

import dataclasses
import importlib.util

import numpy as np

from pyiree_tf_support.support import installs

# Two boxes are of one object if they share this much of their union, as in PASCAL VOC.
SAME_OBJECT = 0.5


@dataclasses.dataclass(frozen=True)
class Detections:
  """The boxes of one image, with the highest score first."""

  boxes: np.ndarray
  scores: np.ndarray
  classes: np.ndarray

  def __len__(self) -> int:
    return len(self.scores)

  def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
    return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

  def above(self, score: float) -> "Detections":
    return self[self.scores >= score]

  def placed(self, layout: str, scale: tuple[float, float] = (1.0, 1.0)) -> "Detections":
    """Returns them as left, top, width and height, with x and y multiplied by `scale`."""
    boxes = as_xywh(self.boxes, layout) * np.tile(scale, 2)
    return dataclasses.replace(self, boxes=boxes)


def require_pycocotools() -> None:
  """Raises unless it is installed. It is imported late, as suggesting the task does not need it."""
  if importlib.util.find_spec("pycocotools") is None:
    raise installs.MissingPackageError(
      "--task detection needs pycocotools, which is not installed. Run: pip install pycocotools",
      name="pycocotools",
    )


def as_xywh(boxes: np.ndarray, layout: str) -> np.ndarray:
  """Returns boxes as left, top, width and height. One that is inside out has no area."""
  boxes = boxes.astype(np.float64)
  if layout == "yxyx":
    boxes = boxes[:, [1, 0, 3, 2]]
  start = boxes[:, :2]
  size = boxes[:, 2:]
  if layout in ("xyxy", "yxyx"):
    size = size - start
  elif layout == "cxcywh":
    start = start - size / 2
  return np.hstack([start, np.maximum(size, 0)])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
  """Returns intersection over union, with a row for each of `first`. Both are as `as_xywh` gives."""
  from pycocotools import mask

  if not len(first) or not len(second):
    return np.zeros((len(first), len(second)))
  return np.asarray(mask.iou(first, second, [0] * len(second)))


def suppressed(found: Detections, layout: str, max_overlap: float, limit: int) -> Detections:
  """Non-max suppression: keeps up to `limit` boxes that no better one of their class overlaps."""
  boxes = as_xywh(found.boxes, layout)
  left = np.arange(len(found))
  kept: list[int] = []
  while len(left) and len(kept) < limit:
    best = left[0]
    kept.append(best)
    left = left[1:]
    is_near = overlaps(boxes[[best]], boxes[left])[0] > max_overlap
    left = left[~(is_near & (found.classes[left] == found.classes[best]))]
  return found[np.array(kept, np.int64)]
