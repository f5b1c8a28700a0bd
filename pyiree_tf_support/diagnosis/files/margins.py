"""The size of an error, and the margin that rounding leaves for one.

The "energy" of an array is the sum of its squares. A "step" is the distance between two
neighbouring values of a quantised tensor. The "effect" of a rounding is how far each element of an
op's result moves when the op's inputs or constants are rounded in that way.
"""

import enum
import itertools
import math
from collections.abc import Iterable

import numpy as np

from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.channels import MAX_SNR_DB

# How many random roundings show their usual effect. Each costs a run of the op.
DRAWS = 8
# A choice, such as an argmax, is seldom tipped, so it takes more draws to see that it can be.
_DRAWS_FOR_A_CHOICE = 4 * DRAWS
# Of a value's size. How far floats are moved, to see how much float32's own rounding can matter.
_SHAKE = 1e-5
# Of a value's size. Two float32 kernels that sum in different orders stay this near each other.
_FLOAT32_MARGIN = 3e-5
# Keeps a margin above zero, so that an error can be divided by it.
_TINY = 1e-30
# The RMS error, as a multiple of the usual one. More would hide faults, and less blame luck.
_MAX_RMS_RATIO = 1.25
# That limit grows by this, over the root of the number of channels, since a few may be unlucky.
_ALLOWANCE_FOR_LUCK = 6.0
# The error of any one element, as a multiple of its usual one. Sound ones have a long tail.
_MAX_ELEMENT_RATIO = 16.0
# The largest error, as a multiple of the largest that one real rounding causes.
_MAX_PEAK_RATIO = 2
# About how many elements a glance takes. That tells arrays apart, and costs next to nothing.
_GLANCED_ELEMENTS = 512


class Reach(enum.Enum):
  """Where an error lies, for how far rounding can go."""

  WITHIN = enum.auto()
  BEYOND = enum.auto()
  FAR_BEYOND = enum.auto()


def glance(array: np.ndarray) -> np.ndarray:
  """Returns a few elements from all over an array."""
  flat = array.reshape(-1)
  stride = flat.size // _GLANCED_ELEMENTS
  if stride % 2 == 0:  # Most widths are even, and such a stride could stay in one channel.
    stride += 1
  return flat[::stride]


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
  """Returns the absolute difference of two arrays, element by element.

  Two NaNs, or two equal infinities, are 0 apart. A NaN and anything else are infinitely far apart.
  Strings are 0 apart if they are equal, and otherwise 1.
  """
  if dtypes.is_string(first.dtype) or dtypes.is_string(second.dtype):
    return np.asarray(dtypes.as_bytes(first) != dtypes.as_bytes(second), np.float32)
  dtype = np.result_type(first.dtype, second.dtype, np.float32)
  distance = np.atleast_1d(np.abs(np.subtract(first, second, dtype=dtype)))
  if np.isnan(distance.max(initial=0)):
    both_nan = (first != first) & (second != second)
    distance = np.where(np.isnan(distance), np.inf, distance)
    distance = np.where((first == second) | both_nan, 0, distance)
  return distance.reshape(first.shape)


def energy(array: np.ndarray) -> float:
  """Returns the sum of the squares of the finite elements."""
  flat = np.asarray(array, np.result_type(array.dtype, np.float32)).reshape(-1)
  total = float(np.vdot(flat, flat).real)
  if math.isfinite(total):
    return total
  finite = dtypes.widen(flat[np.isfinite(flat)])
  return float(np.vdot(finite, finite).real)


def decibels(signal: float, error: float) -> float:
  """Returns the signal-to-noise ratio of two energies, within plus or minus `MAX_SNR_DB`."""
  limit = MAX_SNR_DB
  if not error:
    return limit
  if not signal:
    return -limit
  ratio = 10 * (math.log10(signal) - math.log10(error))
  return round(min(max(ratio, -limit), limit), 2)


def typical_size(array: np.ndarray, quantile: float) -> float:
  """Returns a quantile of the sizes of the elements that are finite and not zero."""
  sizes = np.abs(glance(array))
  sizes = sizes[(sizes > 0) & (sizes < np.inf)]
  if not sizes.size:  # In a sparse array, the glance may have met only zeros.
    sizes = np.abs(array[(array != 0) & np.isfinite(array)]).reshape(-1)
  if not sizes.size:
    return 0.0
  return float(np.sort(sizes)[int(quantile * sizes.size)])


def float_rounding(expected: np.ndarray) -> np.ndarray:
  """Returns how far two float32 kernels may be apart, in each element."""
  if not dtypes.is_inexact(expected.dtype):
    return np.zeros(expected.shape, np.float32)
  sizes = np.abs(expected)
  if not np.isfinite(sizes.max(initial=0)):
    sizes = np.where(np.isfinite(sizes), sizes, 0)
  floor = typical_size(expected, quantile=0.25)  # So low that a mask's huge values leave it be.
  return np.asarray(_FLOAT32_MARGIN * (sizes + floor) + _TINY)


def is_tight(actual: np.ndarray, expected: np.ndarray) -> bool:
  """Whether two arrays are as near as the results of two float32 kernels."""
  return bool(np.all(difference(actual, expected) <= float_rounding(expected)))


def is_as_small(error: np.ndarray, effect: np.ndarray) -> bool:
  """Whether an error is about as small as the effect of one rounding that a kernel really does.

  Both its largest element and its RMS value are compared. An infinite effect excuses nothing.
  """
  if not error.max(initial=0) <= _MAX_PEAK_RATIO * effect.max(initial=0) < np.inf:
    return False
  return energy(error) <= _MAX_RMS_RATIO**2 * energy(effect)


def usual_error(effects: Iterable[np.ndarray], expected: np.ndarray) -> np.ndarray:
  """Returns how far rounding usually moves each element of the result `expected`.

  `effects` has the effect of one random rounding after another, and may be endless. A float gets
  the RMS of a few of them, but at least the median element's, and at least float32's own rounding.
  Any other result is a choice, such as an argmax. It gets infinity where some rounding has changed
  ("tipped") it, so that any value passes there, and 0 elsewhere.
  """
  if not dtypes.is_inexact(expected.dtype):  # A choice is either close to being tipped, or not.
    is_ever_tipped = np.any(list(itertools.islice(effects, _DRAWS_FOR_A_CHOICE)), axis=0)
    return np.where(is_ever_tipped, np.inf, 0)
  squares = [np.square(effect, dtype=np.float64) for effect in itertools.islice(effects, DRAWS)]
  usual = np.sqrt(np.mean(squares, axis=0))
  usual = np.maximum(usual, typical_size(usual, quantile=0.5))
  return np.maximum(usual, float_rounding(expected))


def is_within(error: np.ndarray, usual: np.ndarray) -> bool:
  """Whether an error is no larger than `usual_error` allows, in RMS and in its worst element."""
  is_off = error > 0
  if not is_off.any():
    return True
  ratios = np.where(np.isinf(usual), 0, error / usual)[is_off]
  # The errors within a channel share their causes, so each channel counts as one draw.
  channels = error.shape[-1] if error.shape else 1
  limit = _MAX_RMS_RATIO + _ALLOWANCE_FOR_LUCK / math.sqrt(min(channels, ratios.size))
  return bool(ratios.max() <= _MAX_ELEMENT_RATIO and np.sqrt(np.mean(np.square(ratios))) <= limit)


def shaken(
  array: np.ndarray, random: np.random.Generator, step: np.ndarray | float = 0
) -> np.ndarray:
  """Returns floats that are each moved at random, as rounding might have moved them.

  Each is changed by a tiny share of its size, and then goes up or down by half of `step`. An array
  of another type is returned as it is.
  """
  if not dtypes.is_inexact(array.dtype):
    return array
  signs = random.integers(0, 2, array.shape, np.int8) * np.int8(2) - np.int8(1)
  trifles = np.float32(_SHAKE) * random.uniform(-1, 1, array.shape).astype(np.float32)
  moved = array * (1 + trifles)
  return np.asarray(moved + signs * np.float32(0.5) * step, array.dtype)
