"""Telling from an array's shape and values what it is to a reader, and making its panels."""

import dataclasses

import numpy as np

from pyiree_tf_support.datasets.pixel_scaling import UNCHANGED, PixelScaling
from pyiree_tf_support.reports.samples import listings, thumbnails
from pyiree_tf_support.reports.samples.listings import Sides, number
from pyiree_tf_support.reports.samples.panels import (
  HeatPanel,
  Panel,
  PanelRole,
  PicturePanel,
  WavePanel,
)
from pyiree_tf_support.values import dtypes

# So few values are read as numbers, whatever their shape, unless they are known to be pixels.
_FEW = 48
# A vector is a line from this length on. A shorter one is a table's row, or some scores.
_LEAST_WAVE = 256
# An axis of up to this size beside a long one has channels, as surround sound or a sensor has.
_MAX_CHANNELS = 8
# Such channels are lines from this length on.
_LEAST_STEPS = 32
# The blocks of a long line. Each is drawn from its least value to its greatest.
_WAVE_BLOCKS = 200
# One channel with sides more unequal than this is taken for a spectrogram, and no grey picture.
_MAX_ASPECT = 2
# What black and white mostly are. The first that holds a picture's values is taken.
_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
# A model's picture may overshoot its range by this share of it.
_OVERSHOOT = 0.1
# Pixels up to 255 reach beyond this. Lesser values have been normalised in some other way.
_LEAST_WHITE = 16


@dataclasses.dataclass(frozen=True)
class ArrayHints:
  """What is known of an array beyond its values.

  Attributes:
    is_picture: It was read from an image file, or scaled as pixels.
    scaling: What has made its floats of pixels.
    is_signal: As a long vector, it is a line. The scores of a dense layer are not.
  """

  is_picture: bool = False
  scaling: PixelScaling | None = None
  is_signal: bool = True


def panels_of(given: Sides, hints: ArrayHints) -> list[Panel]:
  """Shows one input, or each side's answer. The answers share one scale."""
  sides = {role: array.squeeze() for role, array in given.items()}
  largest = max(sides.values(), key=np.size)
  if dtypes.is_string(largest.dtype):
    return listings.text_panels(sides)
  if _are_ids(largest) or not all(array.size for array in sides.values()):
    return listings.item_panels(sides)
  if len({array.shape for array in sides.values()}) > 1:  # A loop's results may differ in length.
    if _are_numbers(largest, hints):
      return listings.item_panels(sides)
    return [panel for role in sides for panel in _drawn({role: sides[role]}, hints)]
  if not _are_numbers(largest, hints):
    return _drawn(sides, hints)
  return listings.number_panels(sides) if PanelRole.FILE in sides else listings.item_panels(sides)


def _are_ids(array: np.ndarray) -> bool:
  """Whether it is a row of wide integers. A long one that goes below zero is rather a sound."""
  if array.ndim != 1 or array.dtype.kind not in "iu" or array.dtype.itemsize < 4:
    return False
  return len(array) < _LEAST_WAVE or bool(array.min() >= -1)


def _are_numbers(array: np.ndarray, hints: ArrayHints) -> bool:
  if array.ndim < 2:
    return array.size < _LEAST_WAVE or not hints.is_signal
  return array.size <= _FEW and not hints.is_picture


@np.errstate(all="ignore")
def _drawn(sides: Sides, hints: ArrayHints) -> list[Panel]:
  """Returns lines, pictures or heat maps, and then the file's error in a like form."""
  values = {role: _real(array) for role, array in sides.items()}
  first = next(iter(sides.values()))
  truth, actual = listings.truth_of(values), values.get(PanelRole.FILE)
  errors = {} if truth is None or actual is None else {PanelRole.DIFFERENCE: actual - truth}
  is_few_lines = first.ndim == 2 and min(first.shape) <= _MAX_CHANNELS and not hints.is_picture
  if first.ndim < 2 or (is_few_lines and max(first.shape) >= _LEAST_STEPS):
    return [*_waves(values), *_waves(errors)]
  errors = {role: np.abs(each) for role, each in errors.items()}
  if not _is_picture(first, hints):
    return [*_heat_maps(values), *_heat_maps(errors)]
  errors = {role: _channels_last(each).max(axis=-1) for role, each in errors.items()}
  return [*_pictures(values, first.dtype, hints.scaling), *_heat_maps(errors)]


def _real(array: np.ndarray) -> np.ndarray:
  return np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)


def _extent(*arrays: np.ndarray) -> tuple[float, float]:
  """Returns the least and the greatest finite value."""
  finite = np.concatenate([np.zeros(0), *(array[np.isfinite(array)] for array in arrays)])
  return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _waves(sides: Sides) -> list[Panel]:
  low, high = _extent(*sides.values())
  panels: list[Panel] = []
  for role, array in sides.items():
    channels = np.atleast_2d(array)
    if len(channels) > channels.shape[1]:
      channels = channels.T
    length = channels.shape[1]
    if length > 2 * _WAVE_BLOCKS:
      starts = thumbnails.block_starts(length, _WAVE_BLOCKS)
      ends = [each.reduceat(channels, starts, axis=1) for each in (np.minimum, np.maximum)]
      channels = np.stack(ends, axis=-1).reshape(len(channels), -1)
    heights = 100 * (channels - low) / ((high - low) or 1)
    lines = [[round(each) if np.isfinite(each) else None for each in line] for line in heights]
    panels.append(WavePanel(role, lines, length, low=number(low), high=number(high)))
  return panels


def _heat_maps(sides: Sides) -> list[Panel]:
  """The last axis runs across, and all the others down."""
  low, high = _extent(*sides.values())
  panels: list[Panel] = []
  for role, array in sides.items():
    image = thumbnails.heat_map(array.reshape(-1, array.shape[-1]), low, high)
    panels.append(HeatPanel(role, image, array.shape, low=number(low), high=number(high)))
  return panels


def _is_picture(array: np.ndarray, hints: ArrayHints) -> bool:
  if array.ndim != 2:
    return array.ndim == 3 and bool({array.shape[0], array.shape[-1]} & {3, 4})
  if hints.is_picture:
    return True
  may_be_pixels = array.dtype == np.uint8 or dtypes.is_float(array.dtype)
  is_squarish = max(array.shape) <= _MAX_ASPECT * min(array.shape)
  return may_be_pixels and is_squarish and _usual_range(_real(array)) is not None


def _channels_last(array: np.ndarray) -> np.ndarray:
  if array.ndim == 2:
    return array[..., None]
  return array if array.shape[-1] in (3, 4) else np.moveaxis(array, 0, -1)


def _usual_range(values: np.ndarray) -> tuple[float, float] | None:
  low, high = _extent(values)
  for black, white in _USUAL_RANGES:
    slack = _OVERSHOOT * (white - black)
    is_too_dark = white > _LEAST_WHITE > high
    if black - slack <= low and high <= white + slack and not is_too_dark:
      return black, white
  return None


def _pictures(sides: Sides, dtype: np.dtype, scaling: PixelScaling | None) -> list[Panel]:
  """Undoes what was done to the pixels. If that is not known, the first side's values show it."""
  pictures = {role: _channels_last(array) for role, array in sides.items()}
  first = next(iter(pictures.values()))
  guessed = None
  if dtype in (np.uint8, np.int8):
    limits = np.iinfo(dtype)
    scaling = dataclasses.replace(UNCHANGED, low=limits.min, high=limits.max)
  elif scaling is None or scaling.channels not in (1, first.shape[-1]):
    black, white = _usual_range(first) or _extent(first)
    scaling = dataclasses.replace(UNCHANGED, low=black, high=white if white > black else black + 1)
    guessed = number(scaling.low), number(scaling.high)
  return [
    PicturePanel(role, thumbnails.picture(scaling.undo(array)[..., :3]), guessed)
    for role, array in pictures.items()
  ]
