"""Samples of small integers, such as pixels, for inputs that take floats.

What they mean is never taken from a file's own scale. That scale is under test, and a wrong one
would then be applied to both sides alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.datasets.pixel_scaling import PixelScaling
from pyiree_tf_support.diagnosis.validation_facts import IntegersWereScaled
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.support.errors import UsageError

# How far from 1 a scale may be for raw values to suit it. Calibration on photographs that miss the
# last level or two gives 253/255, while a scaling that was left out is off by a factor of 100.
_SCALE_SLACK = 0.01
_USUAL_CHANNELS = (1, 3, 4)  # Grey, RGB and RGBA.
# Images have at least this many axes: samples, channels, rows and columns.
_IMAGE_RANK = 4
_SIGNED = (np.dtype(np.int8), np.dtype(np.int16))


class InputScale(NamedTuple):
  """How a file reads a quantised input: its integer stands for `scale * (integer - zero_point)`."""

  dtype: str
  scale: float
  zero_point: int


def has_plain_meaning(dtype: np.dtype, taken: InputScale) -> bool:
  """Whether integer samples for a float input can be read in only one way.

  Say a file takes uint8 with a scale of 1/255. A sample of 255 could then be the real value 255,
  or the file's own integer, which stands for 1.0. A scale of about 1 leaves no such doubt.
  """
  keeps_size = abs(taken.scale - 1) <= _SCALE_SLACK
  if dtype == np.uint8:
    return keeps_size
  if dtype in _SIGNED and dtype.name == taken.dtype:
    return keeps_size and taken.zero_point == 0
  return True


def require_plain_meaning(name: str, dtype: np.dtype, taken: InputScale) -> None:
  """Raises if integer samples for a float input could be read in two ways."""
  if has_plain_meaning(dtype, taken):
    return
  limits = np.iinfo(dtype)
  raise UsageError(
    f"{name} is given as {dtype.name} for floats, and a file has a scale of {taken.scale:.6g}. "
    f"Give the source's range in training: --pixel_range {limits.min},{limits.max} if it took them "
    "as they are, or one such as 0,1."
  )


def pixel_positions(arrays: Sequence[np.ndarray], takes_floats: Sequence[bool]) -> list[int]:
  """Returns which arrays a pixel range is for: the uint8 ones, or else other integers."""
  float_inputs = [position for position in range(len(arrays)) if takes_floats[position]]
  unsigned = [position for position in float_inputs if arrays[position].dtype == np.uint8]
  if unsigned:
    return unsigned
  signed = [position for position in float_inputs if arrays[position].dtype in _SIGNED]
  if signed:
    return signed
  # Lists and CSV files have no type of their own. Beside another input, these may well be counts.
  if len(arrays) == 1 and arrays[0].dtype.kind in "iu":
    return float_inputs
  return []


def scaled(name: str, array: np.ndarray, scaling: PixelScaling, notes: NoteList) -> np.ndarray:
  """Returns integer samples as the floats that they stand for. Channels may be last or first."""
  stored_as = array.dtype if array.dtype in _SIGNED else np.dtype(np.uint8)
  limits = np.iinfo(stored_as)
  if array.size and (array.min() < limits.min or array.max() > limits.max):
    raise UsageError(
      f"{name} has values from {array.min()} to {array.max()}, but --pixel_range is for pixels "
      "from 0 to 255. Scale them yourself, and give floats."
    )
  notes.add(
    IntegersWereScaled(
      name, least=limits.min, greatest=limits.max, low=scaling.low, high=scaling.high
    )
  )
  axis = _channel_axis(array.shape, scaling.channels)
  channels_last = np.moveaxis(array, axis, -1)
  return np.moveaxis(scaling.apply(channels_last, stored_as), -1, axis)


def _channel_axis(shape: Sequence[int], channels: int) -> int:
  """Returns the axis of the channels: -1 as a rule, or -3 for images with their channels first."""
  if len(shape) < _IMAGE_RANK or shape[-1] in (channels, *_USUAL_CHANNELS):
    return -1
  return -3 if shape[-3] == channels else -1
