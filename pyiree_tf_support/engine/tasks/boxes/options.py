"""What a user may write after `detection:`."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence

from pyiree_tf_support.support.errors import UsageError

LAYOUTS = ("xyxy", "yxyx", "xywh", "cxcywh")
NUMBERINGS = ("position", "id", "id-1", "id+1")
ROLES = ("box_output", "score_output", "class_output", "count_output")
_CHOICES: Mapping[str, Sequence[str]] = {
  "boxes": LAYOUTS,
  "head": ("yolov5", "yolov8", "rows"),
  "classes": NUMBERINGS,
  "scores": ("probabilities", "logits"),
  "background": ("first", "last", "none"),
}
_SHARES = ("confidence", "nms")
# A detection with this score is one that an app would show. It is YOLO's default for that.
CONFIDENT = 0.25


@dataclasses.dataclass(frozen=True)
class DetectionOptions:
  """The options, each of which is None if it was not given.

  Attributes:
    outputs: The name of the output that was given for each of `ROLES`.
    nms: The overlap above which the weaker of two boxes is dropped. With 1, none is.
    size: The image's width and height, in the units of the model's boxes.
  """

  outputs: Mapping[str, str]
  boxes: str | None
  head: str | None
  classes: str | None
  background: str | None
  has_logits: bool
  confidence: float
  nms: float | None
  size: tuple[float, float] | None


def parsed(given: Mapping[str, str]) -> DetectionOptions:
  """Returns the options, or raises `UsageError` for one that is unknown or has a bad value."""
  known = [*_CHOICES, *_SHARES, "size", *ROLES]
  for name, value in given.items():
    if name not in known:
      raise UsageError(f"detection has no option {name!r:.40}. It has {', '.join(known)}.")
    if name in _CHOICES and value not in _CHOICES[name]:
      choices = ", ".join(_CHOICES[name])
      raise UsageError(f"detection:{name} must be one of {choices}, not {value!r:.40}.")
  return DetectionOptions(
    outputs={role: given[role] for role in ROLES if role in given},
    boxes=given.get("boxes"),
    head=given.get("head"),
    classes=given.get("classes"),
    background=given.get("background"),
    has_logits=given.get("scores") == "logits",
    confidence=_share(given, "confidence") or CONFIDENT,
    nms=_share(given, "nms"),
    size=_size(given["size"]) if "size" in given else None,
  )


def _share(given: Mapping[str, str], name: str) -> float | None:
  if name not in given:
    return None
  try:
    value = float(given[name])
  except ValueError:
    value = math.nan
  if not 0 < value <= 1:
    raise UsageError(f"detection:{name} must be above 0 and at most 1, not {given[name]!r:.40}.")
  return value


def _size(given: str) -> tuple[float, float]:
  match = re.fullmatch(r"([1-9]\d{0,5})x([1-9]\d{0,5})", given)
  if not match:
    raise UsageError(f"detection:size must be a width and a height, as 640x480, not {given!r:.40}.")
  return float(match[1]), float(match[2])
