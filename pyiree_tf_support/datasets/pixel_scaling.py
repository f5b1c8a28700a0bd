"""Turning pixels into the floats that a model takes, in the way that the user states."""

import dataclasses
from typing import Any

import numpy as np

from pyiree_tf_support.support.errors import UsageError

ASK_FOR_RANGE = (
  "Say what black and white are to the model, as in --pixel_range 0,1 or 0,255 or -1,1. In a "
  "test, give pixel_range=(0, 1)."
)
# Two scalings are alike within this many of a pixel's 255 levels, so 127.5 and 128 are, as means.
_LEVELS_OF_SLACK = 1.01


@dataclasses.dataclass(frozen=True)
class PixelScaling:
  """What pixels become: black is `low` and white `high`, then less `mean` and divided by `std`."""

  low: float
  high: float
  mean: tuple[float, ...]
  std: tuple[float, ...]

  def apply(self, pixels: np.ndarray, stored_as: Any = np.uint8) -> np.ndarray:
    """Scales pixels whose last axis is the channels. Black and white are `stored_as`'s limits."""
    channels = pixels.shape[-1] if pixels.ndim else 1
    if self.channels not in (1, channels):
      raise UsageError(
        f"The mean and std need one number, or one for each of {channels} channels, and have "
        f"{self.channels}."
      )
    limits = np.iinfo(stored_as)
    step = np.float32((limits.max - limits.min) / (self.high - self.low))
    scaled = (pixels.astype(np.float32) - np.float32(limits.min)) / step + np.float32(self.low)
    return (scaled - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

  def undo(self, scaled: np.ndarray) -> np.ndarray:
    """Returns the pixels, from 0 to 255, of which `apply` makes these values."""
    in_range = scaled * np.array(self.std) + np.array(self.mean)
    return np.asarray(255 * (in_range - self.low) / (self.high - self.low))

  @property
  def channels(self) -> int:
    return max(len(self.mean), len(self.std))

  def is_like(self, other: "PixelScaling") -> bool:
    """Whether both make nearly the same of black and of white, in each channel."""
    channels = max(self.channels, other.channels)
    if {self.channels, other.channels} - {1, channels}:
      return False
    black_and_white = np.array([[0] * channels, [255] * channels])
    ours = self.apply(black_and_white)
    level = np.abs(ours[1] - ours[0]) / 255
    return bool(np.all(np.abs(ours - other.apply(black_and_white)) <= _LEVELS_OF_SLACK * level))


UNCHANGED = PixelScaling(low=0, high=255, mean=(0.0,), std=(1.0,))


def stated(pixel_range: Any, mean: Any, std: Any) -> PixelScaling | None:
  """Returns the scaling that the three options state, or None if none of them is given."""
  if pixel_range is None and mean is None and std is None:
    return None
  ends = () if pixel_range is None else _numbers(pixel_range, "pixel_range")
  if len(ends) != 2:
    raise UsageError(ASK_FOR_RANGE)
  low, high = ends
  means = (0.0,) if mean is None else _numbers(mean, "mean")
  stds = (1.0,) if std is None else _numbers(std, "std")
  if low == high or 0 in stds:
    raise UsageError("Neither std nor the width of the pixel range may be zero.")
  if len(means) != len(stds) and min(len(means), len(stds)) > 1:
    raise UsageError(
      f"The mean has {len(means)} numbers, and std {len(stds)}. Give each one number, or one for "
      "each channel."
    )
  return PixelScaling(low=low, high=high, mean=means, std=stds)


def _numbers(given: Any, option: str) -> tuple[float, ...]:
  message = f"{option} must be one or more finite numbers, not {given!r:.60}."
  try:
    numbers = np.array(given, float).ravel()
  except (TypeError, ValueError):
    raise UsageError(message) from None
  if not numbers.size or not np.isfinite(numbers).all():
    raise UsageError(message)
  return tuple(numbers.tolist())
