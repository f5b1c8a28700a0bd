"""The channels that a file has lost of an output, which the whole output's error may not show.

A detector's scores beside its boxes are such a part. They are found as a validation finds them
(`values/channels.py`). The blame for the loss, and the trial of any advice, then follow them.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.values.channel_sums import FLOAT_ROUNDING
from pyiree_tf_support.values.channels import Channels, LostChannels
from pyiree_tf_support.values.origin import Origin

# An error of a third of the signal. A validation calls no channel lost that has less.
REGAINED_DB = 10.0


class OutputPair(NamedTuple):
  """One output of one call, as a file gives it and as it should be."""

  actual: np.ndarray
  expected: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class LostPart:
  """Some channels of one output.

  Attributes:
    position: The output's place among the function's outputs.
    lost: Its `axis` counts all the axes of a call's output, of which the batch may be the first.
    centres: What is taken out of each channel's signal, so that an offset cannot hide the loss.
    snr_db: That of these channels together, in the file.
  """

  position: int
  origin: Origin
  lost: LostChannels
  centres: np.ndarray | float = 0.0
  snr_db: float = 0.0

  def columns(self, output: np.ndarray) -> np.ndarray:
    """Returns the part of a call's output, with a column for each channel."""
    axis, channels = self.lost.axis, list(self.lost.channels)
    if not channels:
      return output.reshape(-1, 1)
    if axis is None:
      return output.reshape(1, -1)[:, channels]
    return np.moveaxis(output, axis, -1)[..., channels].reshape(-1, len(channels))

  def signal(self, expected: np.ndarray) -> float:
    """Returns the part's energy in a call's output."""
    return margins.energy(self.columns(expected) - self.centres)

  def error(self, actual: np.ndarray, expected: np.ndarray) -> float:
    """Returns the energy of the part's error. An output of another shape is all error."""
    if actual.shape != expected.shape:
      return self.signal(expected)
    return margins.energy(self.columns(actual) - self.columns(expected))

  def snr_db_in(self, pairs: Sequence[OutputPair]) -> float:
    signal = sum(self.signal(pair.expected) for pair in pairs)
    return margins.decibels(signal, sum(self.error(*pair) for pair in pairs))

  def lost_again(self, pairs: Sequence[OutputPair]) -> "LostPart | None":
    """Returns what another file has lost of this part: some of its channels, or all together."""
    again = _lost_channels(self.origin, pairs)
    if again and _overlap(again, self.lost):
      return LostPart(self.position, self.origin, again)
    # These calls may be too few to judge each channel by.
    return self if self.snr_db_in(pairs) < REGAINED_DB else None


def _overlap(one: LostChannels, other: LostChannels) -> bool:
  """Whether they share an element, as those of different axes or of the whole output do."""
  if one.axis != other.axis or not one.channels or not other.channels:
    return True
  return not set(one.channels).isdisjoint(other.channels)


def find(position: int, origin: Origin, pairs: Sequence[OutputPair]) -> LostPart | None:
  """Returns what these calls show to be lost of one output, if anything."""
  pairs = [pair for pair in pairs if pair.expected.size]
  if len({pair.expected.ndim for pair in pairs}) != 1:  # Its axes are not the same in each call.
    return None
  lost = _lost_channels(origin, pairs)
  if not lost:
    return None
  part = LostPart(position, origin, lost)
  values = np.concatenate([part.columns(pair.expected) for pair in pairs], dtype=np.float64)
  finite = np.ma.masked_invalid(values)
  means = finite.mean(axis=0).filled(0)
  varies = finite.std(axis=0).filled(0) > FLOAT_ROUNDING * np.abs(means)
  part = dataclasses.replace(part, centres=np.where(varies, means, 0))
  return dataclasses.replace(part, snr_db=part.snr_db_in(pairs))


def _lost_channels(origin: Origin, pairs: Sequence[OutputPair]) -> LostChannels | None:
  channels = Channels(origin)
  for actual, expected in pairs:
    if actual.shape == expected.shape and expected.size:
      channels.add(expected[None].astype(np.float64), actual[None].astype(np.float64))
  return channels.lost(are_logits=False)
