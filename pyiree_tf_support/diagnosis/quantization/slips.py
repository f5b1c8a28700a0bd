"""Whether a range suits the data, and which slip in calibrating usually leads to one that fails."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from pyiree_tf_support.backends.core.opened_file import Span
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  CalibratedOnOtherScaling,
  CalibratedOnOtherSizes,
  CalibratedOnSwappedInputs,
  CalibrationSlip,
  LikelySlip,
  UsualScaling,
)
from pyiree_tf_support.support.facts import Fact

# A range that is this many times too wide, or too narrow, costs about 4 dB.
_OFF_FACTOR = 1.6
# Two draws of the same data are not this many times apart.
_FAR_OFF_FACTOR = 2.5
# Of an end's size. The ends of a range that is meant to be symmetric differ by less.
_SYMMETRIC = 1e-3
# Of a scaling's width. Samples seldom reach its very ends, and the scalings are further apart.
_NEAR_A_SCALING = 0.1
# The brightest value of a pixel, by which images are often divided.
_WHITE = 255
# The logarithm of a ratio that is taken for 1: about a fifth more or less.
_SAME_LOG_RATIO = 0.2
# Of a tensor's values. A calibration on data like the samples clips only the rare extremes.
_MANY_CLIPPED = 0.05
# The converter widens a range of only zeros to about a millionth, which is well within this.
_ONLY_ZEROS = 1e-5


class RangePair(NamedTuple):
  """The range that the file gives a tensor, and the one that the samples need."""

  stored: Span
  needed: Span


def is_off(stored: Span, needed: Span, factor: float = _OFF_FACTOR) -> bool:
  """Whether a stored range is far too wide for the data, or misses much of it.

  That is so if either range is over `factor` times as wide as the part that they share. The needed
  range is first widened as a converter would: to include zero, and to be symmetric if the stored
  one is.
  """
  stored_low, stored_high = stored
  low, high = needed
  low, high = min(low, 0), max(high, 0)
  if math.isclose(stored_low, -stored_high, rel_tol=_SYMMETRIC):  # As that of an int16 must be.
    low, high = min(low, -high), max(high, -low)
  overlap = min(high, stored_high) - max(low, stored_low)
  return max(high - low, stored_high - stored_low) > factor * overlap


def clips_much(clipped: float) -> bool:
  """Whether so large a share of a tensor's values lies outside its range that the range is off.

  That can be so where the widths are much alike, as a tanh's values crowd at its ends.
  """
  return clipped >= _MANY_CLIPPED


def is_of_zeros(stored: Span) -> bool:
  """Whether a range is what a calibration on nothing but zeros gives."""
  return _largest_size(stored) < _ONLY_ZEROS


def at_inputs(inputs: Mapping[str, RangePair]) -> Fact:
  """Returns the likely slip, given the inputs whose ranges are off, by their names."""
  for first, second in itertools.combinations(inputs, 2):
    one, other = inputs[first], inputs[second]
    if _could_be_for(one, other) and _could_be_for(other, one):
      return CalibratedOnSwappedInputs(first, second)
  return _likely_slip(list(inputs.values())[0])


def _could_be_for(one: RangePair, other: RangePair) -> bool:
  """Whether the stored range of `one` input roughly suits the samples of the `other`."""
  return not is_off(one.stored, other.needed, _FAR_OFF_FACTOR)


def _likely_slip(ranges: RangePair) -> Fact:
  """Guesses from an input's stored and needed ranges what was wrong with the calibration data."""
  in_calibration = _scaling_of(ranges.stored)
  in_samples = _scaling_of(ranges.needed)
  if in_calibration and in_samples:
    return CalibratedOnOtherScaling(in_calibration, in_samples)
  ratio = _largest_size(ranges.stored) / (_largest_size(ranges.needed) or 1)
  if is_of_zeros(ranges.stored):
    return LikelySlip(CalibrationSlip.ALL_ZERO)
  if abs(math.log(ratio * _WHITE)) < _SAME_LOG_RATIO:
    return LikelySlip(CalibrationSlip.DIVIDED_TWICE)
  if abs(math.log(ratio / _WHITE)) < _SAME_LOG_RATIO:
    return LikelySlip(CalibrationSlip.NOT_DIVIDED)
  if ratio > _OFF_FACTOR or ratio < 1 / _OFF_FACTOR:
    return CalibratedOnOtherSizes(ratio)
  if not is_off(ranges.stored, ranges.needed):  # It is about right, and only clips much.
    return LikelySlip(CalibrationSlip.TOO_LITTLE_OR_UNLIKE)
  return LikelySlip(CalibrationSlip.OTHER_CENTRE)


def _largest_size(span: Span) -> float:
  return max(abs(end) for end in span)


def _scaling_of(span: Span) -> UsualScaling | None:
  """Returns the usual scaling of images whose range is near this one, if there is one."""
  low, high = span
  for scaling in UsualScaling:
    usual_low, usual_high = scaling.value
    distance = max(abs(low - usual_low), abs(high - usual_high))
    if distance < _NEAR_A_SCALING * (usual_high - usual_low):
      return scaling
  return None
