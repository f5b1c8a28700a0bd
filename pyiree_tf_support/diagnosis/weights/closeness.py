"""How near a file's constant is to the source's: as a known quantiser leaves it, or further.

`stored` is always the file's constant, and `expected` the source's values in the same shape. A
"step" is the distance between two neighbouring values that the file can hold.
"""

import dataclasses
import enum
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Constant, Limits
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.differences import (
  ConstantsDiffer,
  ScalarDiffers,
  WeightsDiffer,
)

Key = TypeVar("Key")

# Of a value's size. Folding in float32, in another order than ours, stays within this.
FLOAT = 1e-5
# Of a scale. The converter takes it from a learnt range, in another precision.
SAME_SCALE = 1e-4
# Keeps a margin or a step above zero.
_TINY = 1e-30
# In steps. Rounding to the nearest integer, with a margin for a tie that float32 tips.
_HALF_STEP = 0.502
# In steps. A zero point is rounded too, which can take a value half a step further.
_WHOLE_STEP = 1.01
# In steps. A quantiser that makes up for one weight's error with others leaves an RMS error of 0.3
# to 0.5, where rounding leaves 0.29.
_MAX_RMS_ERROR = 1.0
# In steps. No one weight is moved this far by such a quantiser.
_MAX_ERROR = 8.0
# In steps. A scale that was taken from the largest weight puts that weight this near an integer.
_ON_THE_GRID = 0.002
# Under one scale, fewer clipped weights than this may as well be weights that have grown.
_MIN_CLIPPED = 3
# Times the squared error of not clipping. A quantiser clips in order to lose less, not more.
_MAX_COST_OF_CLIPPING = 2.0
# A quantiser treats all channels alike, so it leaves more than this share of them off, or none.
_FEW_CHANNELS = 0.1
# A layer with fewer weights is no proof of plain rounding: any quantiser may happen to round them.
_MIN_WITNESS = 32
# The converter stores an infinity as this.
_LARGEST = float(np.finfo(np.float32).max)


class Closeness(enum.Enum):
  """How near the weights of a layer are to the source's."""

  ROUNDED = enum.auto()  # Each is the nearest value that the file can hold.
  CLIPPED = enum.auto()  # So is each that lies within a range that the quantiser chose.
  NEAR = enum.auto()  # They are within what another quantiser might do.
  FAR = enum.auto()  # They are other values.


@dataclasses.dataclass(frozen=True)
class WeightFit:
  """How the weights of one layer compare.

  Attributes:
    bits: The width of the integers that they are stored as, if they are.
    wrong: How many are off by more than rounding.
    change: The size of the error, as a share of that of the weights.
    is_isolated: Only one weight is off, or all that are off lie in a few channels.
  """

  closeness: Closeness
  size: int
  bits: int | None
  wrong: int = 0
  change: float = 0.0
  is_isolated: bool = False

  @property
  def is_explained(self) -> bool:
    """Whether plain rounding, perhaps with clipping, turns the source's weights into these."""
    return self.closeness in (Closeness.ROUNDED, Closeness.CLIPPED)

  @property
  def difference(self) -> WeightsDiffer:
    return WeightsDiffer(wrong=self.wrong, size=self.size, change=self.change)


def allowance(stored: Constant) -> np.ndarray:
  """Returns how far rounding may have moved each value."""
  allowed = np.abs(stored.values)  # The rest is done in place, since weights are large.
  allowed *= np.float32(FLOAT)
  allowed += np.float32(_HALF_STEP) * stored.step + np.float32(_TINY)
  return allowed


def _error(stored: Constant, expected: np.ndarray, limits: Limits) -> np.ndarray:
  """Returns each value's distance from the expected one, once that is clipped to the limits."""
  low, high = limits
  # Without limits there is nothing to clip, which saves a copy of the weights.
  if np.size(low) > 1 or np.isfinite(low).any():
    expected = expected.clip(low, high)
  return margins.difference(expected, stored.values)


def is_rounded(stored: Constant, expected: np.ndarray) -> bool:
  """Whether each stored value is the nearest to the expected one that the file can hold."""
  return bool(np.all(_error(stored, expected, stored.limits) <= allowance(stored)))


def error_within_range(stored: Constant, expected: np.ndarray) -> np.ndarray:
  """Returns each weight's error, less what clipping to the integers' range accounts for."""
  low, high = stored.ends()
  if stored.bits is not None:  # A symmetric quantiser may leave out the least integer.
    low = np.where(stored.values < low + 0.5 * stored.step, low, low + stored.step)
  error = _error(stored, expected, (low, high))
  return np.minimum(error, margins.difference(expected, stored.values))


def weight_fit(stored: Constant, expected: np.ndarray) -> WeightFit:
  """Compares weights that have a row for each channel."""
  allowed = allowance(stored)
  is_off = ~(_error(stored, expected, stored.limits) <= allowed)  # A NaN is off too.
  if not is_off.any():
    return WeightFit(Closeness.ROUNDED, expected.size, stored.bits)
  wrong = int(np.count_nonzero(is_off))
  change = np.sqrt(margins.energy(expected - stored.values) / (margins.energy(expected) or 1))
  return WeightFit(
    _closeness(stored, expected, allowed, wrong),
    expected.size,
    stored.bits,
    wrong=wrong,
    change=float(change),
    is_isolated=wrong == 1 or bool(is_off.any(axis=1).mean() <= _FEW_CHANNELS),
  )


def _closeness(
  stored: Constant, expected: np.ndarray, allowed: np.ndarray, wrong: int
) -> Closeness:
  """Returns how near some weights are, of which `wrong` are further off than is `allowed`."""
  if stored.bits is None:  # For weights that are stored as floats, only rounding is innocent.
    return Closeness.FAR
  error = error_within_range(stored, expected)
  if np.all(error <= allowed):  # Clipping accounts for every weight that is off.
    return Closeness.CLIPPED if _clips_by_design(stored, expected, wrong) else Closeness.NEAR
  steps = error / np.maximum(stored.step, np.float32(_TINY))
  is_near = steps.max() <= _MAX_ERROR and np.sqrt(np.mean(np.square(steps))) <= _MAX_RMS_ERROR
  return Closeness.NEAR if is_near else Closeness.FAR


def _clips_by_design(stored: Constant, expected: np.ndarray, clipped: int) -> bool:
  """Whether the quantiser chose to clip the `clipped` weights that lie beyond the file's range.

  The other explanation is that the file is old, and the source's largest weights have grown since.
  """
  error = margins.difference(expected, stored.values)
  _, high = stored.ends()
  if stored.scales > 1:
    # A quantiser that does not clip takes each channel's scale from its largest weight, which then
    # lies right on the last integer. So it clips if that holds in under half of the channels.
    is_largest = np.abs(stored.values) >= high - 0.5 * stored.step
    scales_from_largest = np.count_nonzero(is_largest & (error <= _ON_THE_GRID * stored.step))
    return bool(scales_from_largest < stored.scales / 2)
  # With one scale, the error is held against that of a range that is wide enough for all weights.
  wider_step = np.max(stored.step) * np.abs(expected).max() / np.abs(stored.values).max()
  without_clipping = expected.size * wider_step**2 / 12  # The variance of rounding is 1/12 step².
  is_worth_it = bool(margins.energy(error) <= _MAX_COST_OF_CLIPPING * without_clipping)
  return is_worth_it or clipped >= _MIN_CLIPPED


def stale_among(fits: Mapping[Key, WeightFit]) -> list[Key]:
  """Returns the keys of the `NEAR` layers that are stale: made from other weights than today's.

  On its own, a `NEAR` layer may be the work of a quantiser that we do not know. But a quantiser
  treats all layers of one bit width alike, and all channels too. So the `NEAR` layers of a width
  are stale if plain rounding explains at least as many layers of that width (the witnesses), or if
  each of them is off in only a few channels.
  """
  near = [key for key, fit in fits.items() if fit.closeness == Closeness.NEAR]
  stale = []
  for bits in {fits[key].bits for key in near}:
    suspects = [key for key in near if fits[key].bits == bits]
    alike = [fit for fit in fits.values() if fit.bits == bits and fit.size >= _MIN_WITNESS]
    witnesses = sum(fit.is_explained for fit in alike)
    if witnesses >= len(suspects) or all(fits[key].is_isolated for key in suspects):
      stale += suspects
  return stale


def bias_fits(stored: Constant | None, expected: np.ndarray, terms: np.ndarray) -> bool:
  """Whether a layer has the expected bias. One that has none has zeros.

  Args:
    terms: For each channel, the size of what was added up in float32 to give its bias.
  """
  bias = stored or Constant(np.zeros(len(expected)))
  if bias.values.size not in (1, expected.size):
    return False
  # It may be a whole step off, since the converter rounds it with a scale of less precision.
  allowed = np.ravel(bias.step) + FLOAT * _finite(terms) + _TINY
  low, high = bias.limits
  expected = _finite(expected.clip(np.ravel(low), np.ravel(high)))
  return bool(np.all(np.abs(expected - _finite(bias.values.ravel())) <= allowed))


def unknown_terms(offset: np.ndarray) -> np.ndarray:
  """Returns a guess at the `terms` of `bias_fits`, for an offset of which only the value is known.

  Each channel's value may be what is left of terms as large as the largest channel's value.
  """
  return np.abs(offset) + np.abs(offset).max(initial=0, where=np.isfinite(offset))


def _finite(array: np.ndarray) -> np.ndarray:
  """Returns an array with each infinity as the converter stores it."""
  return np.clip(array, -_LARGEST, _LARGEST)


def constant_difference(
  stored: Constant, expected: np.ndarray
) -> ScalarDiffers | ConstantsDiffer | None:
  """Returns how a constant that is no layer's weights differs from one of the same shape."""
  if stored.values.dtype.kind in "fc":
    error = _error(stored, expected, stored.limits)
    if stored.values.dtype == expected.dtype == np.float32:
      error = np.where(stored.values == _finite(expected), 0, error)
    sizes = np.abs(np.where(np.isfinite(stored.values), stored.values, 0))
    wrong = np.count_nonzero(error > _WHOLE_STEP * stored.step + FLOAT * sizes)
    largest_error = float(error.max(initial=0))
  else:
    wrong = np.count_nonzero(stored.values != expected)
    largest_error = None
  if not wrong:
    return None
  if expected.size == 1:
    return ScalarDiffers(in_file=stored.values.item(), in_source=expected.item())
  return ConstantsDiffer(wrong=int(wrong), size=expected.size, largest_error=largest_error)
