"""From a model's output, and from a label, to a class for each pixel."""

import numpy as np

from pyiree_tf_support.datasets import masks
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import classes, text
from pyiree_tf_support.values.origin import Origin

# Marks a pixel with no label, or else the object in a mask of black and white.
WHITE = 255
# An output of class numbers may have so many classes. ADE20K's full list has 847.
_MAX_CLASSES = 4096


def plane_of(sample: np.ndarray) -> np.ndarray:
  """Returns one sample's output less the batch axes of size 1 that it may still have."""
  while sample.ndim > 3 and len(sample) == 1:
    sample = sample[0]
  return sample


class MaskReader:
  """Reads one output, in the way that its first batch shows.

  Attributes:
    class_count: How many classes there are, or for class numbers, may be.
    has_scores: It has a channel for each class.
    is_guessed: Only its sizes have shown on which side the channels are.
  """

  def __init__(
    self, name: str, first: np.ndarray, origin: Origin, side: str | None, threshold: float | None
  ) -> None:
    self._name = name
    shape = plane_of(first[0]).shape
    self.are_first = side == "first" if side else _are_channels_first(shape, origin)
    channels = self._channels_last(first[0]).shape[-1]
    self.has_scores = channels > 1
    self.is_guessed = self.has_scores and side is None and (self.are_first or shape[1] != shape[0])
    is_whole = first.dtype.kind != "f" or (first.max() > 1 and np.all(first == np.rint(first)))
    self._has_numbers = bool(is_whole and first.min() >= 0 and threshold is None)
    self._is_black_and_white = bool(np.isin(first, (0, WHITE)).all())
    self._must_be_within_unit = threshold is None and _is_within_unit(first)
    if threshold is None:
      within = self._must_be_within_unit
      threshold = classes.PROBABILITY_THRESHOLD if within else classes.LOGIT_THRESHOLD
    self._threshold = threshold
    self.class_count = max(channels, 2)
    if self._has_numbers and not self.has_scores:
      self.class_count = _MAX_CLASSES

  @property
  def may_be_binary(self) -> bool:
    return self.class_count in (2, _MAX_CLASSES)

  def _channels_last(self, sample: np.ndarray) -> np.ndarray:
    sample = plane_of(sample)
    if sample.ndim == 2:
      return sample[..., None]
    return np.moveaxis(sample, 0, -1) if self.are_first else sample

  def chosen(self, sample: np.ndarray, is_reference: bool) -> np.ndarray:
    """Returns each pixel's class. A NaN, or a number that is no class, gives -1."""
    scores = self._channels_last(sample)
    if self.has_scores:
      return classes.top1(scores)
    values = scores[..., 0]
    if self._has_numbers:
      if self._is_black_and_white:
        values = np.where(values == WHITE, 1, values)
      is_class = (values >= 0) & (values.astype(float) < _MAX_CLASSES - 1)
      return np.where(is_class, np.rint(values.astype(float)), -1).astype(np.int64)
    if is_reference and self._must_be_within_unit and not _is_within_unit(values):
      raise UsageError(
        f"{self._name} began like probabilities, and has left the range from 0 to 1. Say above "
        "what a pixel is the object, as in --task segmentation:threshold=0."
      )
    return np.where(np.isnan(values), -1, values > self._threshold)

  def labelled(self, label: np.ndarray | masks.MaskFile, sample: str) -> np.ndarray:
    """Returns a label's classes at its own size, or raises if they cannot be this output's."""
    mask = label.read() if isinstance(label, masks.MaskFile) else _one_channel(plane_of(label))
    known = mask[(mask != WHITE) & (mask >= 0)]
    if mask.dtype.kind == "f" and np.any(mask != np.floor(mask)):
      raise UsageError(
        f"The mask of sample {sample} has fractions. Give each pixel the number of its class, and "
        "resize masks by the nearest pixel."
      )
    if int(known.max(initial=0)) >= self.class_count:
      raise UsageError(
        f"The mask of sample {sample} has the class {int(known.max())}, and {self._name} has "
        f"classes 0 to {self.class_count - 1}. If yours count from 1, subtract 1. Give {WHITE} to "
        "pixels that are to be ignored, and do not smooth a mask's edges."
      )
    return mask.astype(np.int64)


def _is_within_unit(values: np.ndarray) -> bool:
  # An int8 scale may put the ends of a probability's range a step outside it.
  return not np.any((values < -0.01) | (values > 1.01))


def _are_channels_first(shape: tuple[int, ...], origin: Origin) -> bool:
  if len(shape) < 3 or shape[2] == 1:
    return False
  first, middle, last = shape
  if first == 1:
    return True
  if first != last and middle in (first, last):  # Masks are often square.
    return middle == last
  if len(origin.position_axes) == 2:
    return -1 in origin.position_axes
  return first < last


def _one_channel(label: np.ndarray) -> np.ndarray:
  """Returns class numbers by row and column, from those or from one-hot channels."""
  if label.ndim == 2:
    return label
  for axis in (-1, 0):
    if label.shape[axis] == 1:
      return label.squeeze(axis)
  for axis in (-1, 0):
    if np.all(label.sum(axis) == 1) and np.all(label.max(axis) == 1):
      return np.asarray(label.argmax(axis))
  raise UsageError(
    f"A mask is {text.describe(label)}, with channels that are not one-hot, as RGB colours are "
    "not. Give each pixel the number of its class."
  )
