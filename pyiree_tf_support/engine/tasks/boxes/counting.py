"""Counting the boxes that one side lacks. mAP only ranks scores, and is blind to their size."""

import collections
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.engine.tasks.boxes import geometry
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.precision import TrueBoxes

# A box is still there if it keeps this share of its score, so a near tie at a threshold is no loss.
_LEAST_SHARE_OF_SCORE = 0.5


def are_kept(sure: Detections, other: Detections) -> np.ndarray:
  """Says for each of `sure` whether `other` has its place and class, and much of its score."""
  is_match = geometry.overlaps(sure.boxes, other.boxes) >= geometry.SAME_OBJECT
  is_match &= sure.classes[:, None] == other.classes
  is_match &= other.scores >= _LEAST_SHARE_OF_SCORE * sure.scores[:, None]
  return np.asarray(is_match.any(axis=1))


def difference(first: Detections, second: Detections, confidence: float) -> float:
  """Returns the sum of the scores of the confident boxes that only one side has."""
  total = 0.0
  for own, other in ((first, second), (second, first)):
    sure = own.above(confidence)
    total += float(sure.scores[~are_kept(sure, other)].sum())
  return total


def are_found(truth: TrueBoxes, found: Detections) -> np.ndarray:
  """Says for each true box, crowds aside, whether a detection has its place and class."""
  objects = ~truth.is_crowd
  unscored = Detections(truth.boxes[objects], np.zeros(objects.sum()), truth.classes[objects])
  return are_kept(unscored, found)


class BoxCounts:
  """By class, how many boxes there were, and how many of them are missing elsewhere."""

  def __init__(self) -> None:
    self.boxes = collections.Counter[int]()
    self.missing = collections.Counter[int]()

  def add(self, classes: np.ndarray, is_there: np.ndarray) -> None:
    self.boxes.update(classes.tolist())
    self.missing.update(classes[~is_there].tolist())


def kept_counts(
  first: Sequence[Detections], second: Sequence[Detections], confidence: float
) -> BoxCounts:
  """Counts the first side's confident boxes, and those of them that the second lacks."""
  counts = BoxCounts()
  for own, other in zip(first, second, strict=True):
    sure = own.above(confidence)
    counts.add(sure.classes, are_kept(sure, other))
  return counts


def confusions(
  truth: Sequence[TrueBoxes], found: Sequence[Detections], confidence: float
) -> collections.Counter[tuple[int, int]]:
  """Counts, by true class and chosen class, the objects whose best detection has another class."""
  counts = collections.Counter[tuple[int, int]]()
  for true, every in zip(truth, found, strict=True):
    sure = every.above(confidence)
    is_on = geometry.overlaps(true.boxes, sure.boxes) >= geometry.SAME_OBJECT
    for row in np.flatnonzero(is_on.any(axis=1) & ~true.is_crowd):
      chosen = sure.classes[is_on[row]]
      if true.classes[row] not in chosen:
        counts[int(true.classes[row]), int(chosen[0])] += 1
  return counts
