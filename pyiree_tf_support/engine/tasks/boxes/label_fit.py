"""How a detector's boxes and classes line up with the labels, and whether they do at all."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.datasets.box_labels import Categories, ImageBoxes
from pyiree_tf_support.engine.tasks.boxes import geometry
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.options import LAYOUTS, NUMBERINGS, DetectionOptions
from pyiree_tf_support.values import changes

# So many images, spread over the data set, are plenty to tell one layout from another.
_MAX_IMAGES = 300
# One reading of the boxes rules out another if its mean overlap is this many times as large.
_FAR_BETTER = 2.0
# It does with this many times too, if it is closer on more boxes than chance would have it.
_BETTER = 1.1
# With a lower mean overlap, the boxes are not near the labels, whatever chance would give.
_LEAST_FIT = 0.1
# A detector that finds an object mostly gets its class, so less agreement means other classes.
_LEAST_AGREEMENT = 0.5


@dataclasses.dataclass(frozen=True)
class LabelFit:
  """The reading that fits the labels.

  Attributes:
    class_of: The model's class for each id in the labels.
    mistake: What is wrong with the labels or the options, if a cause has shown itself.
    is_near_chance: The boxes or classes do not go with the labels, for no cause that we know.
  """

  layout: str
  numbering: str
  class_of: Mapping[int, int]
  mistake: str | None
  is_near_chance: bool


class LabelFitter:
  """Tries each layout of boxes and numbering of classes on one side's detections.

  Args:
    units: For each image, its width and height in the units of the detections.
  """

  def __init__(
    self,
    found: Sequence[Detections],
    labels: Sequence[ImageBoxes],
    units: Sequence[tuple[float, float]],
    options: DetectionOptions,
  ) -> None:
    self._labels = labels
    self._units = units
    self._options = options
    # Where a model is never confident, its best boxes still show the layout.
    self._found = [
      each[: max(len(each.above(options.confidence)), len(truth.ids))]
      for each, truth in zip(found, labels, strict=True)
    ]
    with_boxes = [index for index, truth in enumerate(labels) if len(truth.ids)]
    self._tried = with_boxes[:: 1 + len(with_boxes) // _MAX_IMAGES]

  def fit(self, stated: str | None, class_names: Sequence[str]) -> LabelFit:
    """Returns the best reading. `stated` is the layout, if the user or the head has settled it."""
    fits = {layout: self._closeness(layout) for layout in LAYOUTS}
    best = max(fits, key=lambda layout: fits[layout].sum())
    layout = stated or best
    has_fit = self._is_above_chance(layout, fits[layout])
    mistake = self._shift_mistake(fits[best])
    if fits[best].mean() >= _LEAST_FIT and (has_fit or stated):
      mistake = mistake or _layout_mistake(fits, best, stated)

    mappings = _numberings(self._labels[0].categories, class_names)
    agreements = self._agreements(layout, mappings)
    likeliest = max(agreements, key=lambda name: agreements[name])
    is_fixed = self._labels[0].categories.are_class_numbers
    numbering = self._options.classes or ("id" if is_fixed else likeliest)
    if has_fit and agreements[likeliest] > max(agreements[numbering] * _BETTER, _LEAST_AGREEMENT):
      mistake = mistake or _numbering_mistake(likeliest)
    return LabelFit(
      layout=layout,
      numbering=numbering,
      class_of=mappings[numbering],
      mistake=mistake,
      is_near_chance=not has_fit or agreements[numbering] < _LEAST_AGREEMENT,
    )

  def _is_above_chance(self, layout: str, closeness: np.ndarray) -> bool:
    chance = self._closeness(layout, shift=len(self._labels) // 2)
    is_near = closeness.mean() >= geometry.SAME_OBJECT or len(self._labels) == 1
    return bool(closeness.mean() >= _LEAST_FIT and (is_near or _beats(closeness, chance)))

  def _overlaps(self, index: int, layout: str, shift: int = 0) -> np.ndarray:
    """Returns how the labels of one image overlap the boxes found `shift` images later."""
    truth = self._labels[index]
    other = (index + shift) % len(self._labels)
    found = self._found[other].placed(layout, scale_for(truth, self._units[other]))
    return geometry.overlaps(truth.boxes, found.boxes)

  def _closeness(self, layout: str, shift: int = 0) -> np.ndarray:
    """Returns each labelled box's best overlap with a detection of any class."""
    best = [self._overlaps(index, layout, shift).max(axis=1, initial=0) for index in self._tried]
    return np.concatenate(best)

  def _shift_mistake(self, unshifted: np.ndarray) -> str | None:
    for shift, neighbour in ((1, "next"), (-1, "previous")):
      for layout in LAYOUTS:
        shifted = self._closeness(layout, shift)
        if shifted.mean() >= geometry.SAME_OBJECT / 2 and _beats(shifted, unshifted):
          return (
            f"The labels are shifted by one sample: each image's boxes fit the {neighbour} "
            "image better. Give them in the samples' order."
          )
    return None

  def _agreements(self, layout: str, mappings: Mapping[str, Mapping[int, int]]) -> dict[str, float]:
    """Returns, for each numbering, the share of found objects that have the right class."""
    pairs = []
    for index, truth in enumerate(self._labels):
      is_on = self._overlaps(index, layout) >= geometry.SAME_OBJECT
      for row in np.flatnonzero(is_on.any(axis=1)):
        pairs.append((int(truth.ids[row]), int(self._found[index].classes[is_on[row].argmax()])))
    return {
      name: sum(class_of[label] == chosen for label, chosen in pairs) / max(len(pairs), 1)
      for name, class_of in mappings.items()
    }


def scale_for(truth: ImageBoxes, units: tuple[float, float]) -> tuple[float, float]:
  """Returns what takes x and y from the model's units to those of the labels."""
  return truth.size[0] / units[0], truth.size[1] / units[1]


def _beats(first: np.ndarray, second: np.ndarray) -> bool:
  """Whether the first overlaps are plainly the better ones."""
  if first.sum() > _FAR_BETTER * second.sum():
    return True
  is_steady = changes.is_significant(int(np.sum(first > second)), int(np.sum(second > first)))
  return is_steady and bool(first.sum() > _BETTER * second.sum())


def _layout_mistake(fits: Mapping[str, np.ndarray], best: str, stated: str | None) -> str | None:
  if stated:
    if not _beats(fits[best], fits[stated]):
      return None
    return (
      f"The boxes were read as {stated}, but they fit the labels far better as {best}. Use "
      f"--task detection:boxes={best}, or correct the labels."
    )
  for other, fit in fits.items():
    if not _beats(fits[best], fit) and not np.allclose(fits[best], fit):
      return (
        f"The boxes fit the labels about as well as {other} as they do as {best}. Say which they "
        f"are, as in --task detection:boxes={best}."
      )
  return None


def _numberings(categories: Categories, class_names: Sequence[str]) -> dict[str, dict[int, int]]:
  """Returns each way to turn the labels' ids into the model's classes, the likeliest first."""
  ids = sorted(categories.names)
  found = {}
  if not categories.are_class_numbers and set(categories.names.values()) <= set(class_names):
    found["name"] = {each: class_names.index(categories.names[each]) for each in ids}
  for name, offset in zip(NUMBERINGS[1:], (0, -1, 1), strict=True):
    found[name] = {each: each + offset for each in ids}
  found["position"] = {each: position for position, each in enumerate(ids)}
  return found


def _numbering_mistake(likeliest: str) -> str:
  causes = {
    "id-1": "The labels' classes seem to count from 1, and the model's from 0.",
    "id+1": "The model's classes seem to count from 1, and the labels' from 0.",
  }
  cause = causes.get(likeliest, "The labels' classes are not numbered as the model's are.")
  if likeliest == "name":
    return f"{cause} Leave out the option `classes`, to match them by name."
  return f"{cause} Renumber the labels, or use --task detection:classes={likeliest}."
