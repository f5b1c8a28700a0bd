"""Whether two results differ by more than the rounding that went into one of them can explain."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from pyiree_tf_support.values import dtypes, metrics

SHAKE = 1e-5  # How far floats are moved, to see how much float32's own rounding can matter.
DRAWS = 8
_TIGHT = 3e-5
_LIMIT, _LUCK, _WORST_ELEMENT = 1.25, 6.0, 16.0
_GLANCE = 512


def glance(array: np.ndarray) -> np.ndarray:
  """Returns a few elements from all over an array. The stride is odd, unlike most widths."""
  flat = array.reshape(-1)
  return flat[:: max(1, flat.size // _GLANCE) | 1]


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
  """Equal infinities and NaNs differ by zero, and unequal ones by infinity."""
  if dtypes.is_string(first.dtype) or dtypes.is_string(second.dtype):
    return np.asarray(dtypes.as_bytes(first) != dtypes.as_bytes(second), np.float32)
  kind = np.result_type(first.dtype, second.dtype, np.float32)
  found = np.atleast_1d(np.abs(np.subtract(first, second, dtype=kind)))
  if np.isnan(found.max(initial=0)):
    same = (first == second) | (first != first) & (second != second)
    found = np.where(same, 0, np.where(np.isnan(found), np.inf, found))
  return found.reshape(first.shape)


def energy(array: np.ndarray) -> float:
  flat = np.asarray(array, np.result_type(array.dtype, np.float32)).reshape(-1)
  if math.isfinite(total := float(np.vdot(flat, flat).real)):
    return total
  flat = dtypes.widen(flat[np.isfinite(flat)])
  return float(np.vdot(flat, flat).real)


def decibels(signal: float, error: float) -> float:
  limit = metrics.MAX_SNR_DB
  if not error or not signal:
    return -limit if error else limit
  return round(min(max(10 * (math.log10(signal) - math.log10(error)), -limit), limit), 2)


def _typical(array: np.ndarray, share: float) -> float:
  sizes = np.abs(glance(array))
  if not (sizes := sizes[(sizes > 0) & (sizes < np.inf)]).size:
    sizes = np.abs(array[(array != 0) & np.isfinite(array)]).reshape(-1)
  return float(np.sort(sizes)[int(share * sizes.size)]) if sizes.size else 0.0


def float_rounding(expected: np.ndarray) -> np.ndarray:
  """Returns how far two float32 kernels may be apart. A mask's huge values do not widen that."""
  if not dtypes.is_inexact(expected.dtype):
    return np.zeros(expected.shape, np.float32)
  sizes = np.abs(expected)
  sizes = sizes if np.isfinite(sizes.max(initial=0)) else np.where(np.isfinite(sizes), sizes, 0)
  return np.asarray(_TIGHT * (sizes + _typical(expected, 0.25)) + 1e-30)


def is_tight(actual: np.ndarray, expected: np.ndarray) -> bool:
  return bool(np.all(difference(actual, expected) <= float_rounding(expected)))


def is_as_small(error: np.ndarray, effect: np.ndarray) -> bool:
  """Whether an error is no larger than the effect of one real rounding."""
  largest = error.max(initial=0) <= 2 * effect.max(initial=0) < np.inf
  return bool(largest and energy(error) <= _LIMIT**2 * energy(effect))


def spread(effects: Iterable[np.ndarray], expected: np.ndarray) -> np.ndarray:
  """Returns each element's usual error, from the effects of rounding at random."""
  if not dtypes.is_inexact(expected.dtype):  # A choice is either close to being tipped, or not.
    return np.where(np.any(list(itertools.islice(effects, 4 * DRAWS)), axis=0), np.inf, 0)
  squares = [np.square(effect, dtype=np.float64) for effect in itertools.islice(effects, DRAWS)]
  usual = np.sqrt(np.mean(squares, axis=0))
  return np.maximum(np.maximum(usual, _typical(usual, 0.5)), float_rounding(expected))


def is_within(error: np.ndarray, usual: np.ndarray) -> bool:
  """An output's errors share their causes within a channel, so few channels may be unlucky."""
  if not (touched := error > 0).any():
    return True
  ratios = np.where(np.isinf(usual), 0, error / usual)[touched]
  limit = _LIMIT + _LUCK / math.sqrt(min((error.shape or (1,))[-1], ratios.size))
  return bool(ratios.max() <= _WORST_ELEMENT and np.sqrt(np.mean(np.square(ratios))) <= limit)


def shaken(
  array: np.ndarray, random: np.random.Generator, step: np.ndarray | float = 0
) -> np.ndarray:
  """Moves each float up or down, by a trifle and by half a step."""
  if not dtypes.is_inexact(array.dtype):
    return array
  signs = random.integers(0, 2, array.shape, np.int8) * np.int8(2) - np.int8(1)
  moved = array * (1 + np.float32(SHAKE) * random.uniform(-1, 1, array.shape).astype(np.float32))
  return np.asarray(moved + signs * np.float32(0.5) * step, array.dtype)
