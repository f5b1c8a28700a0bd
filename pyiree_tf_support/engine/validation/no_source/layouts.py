"""Noticing channels first against channels last where the shapes do not show it.

They do not for an image whose sides are as long as its channels, or for values that were reshaped
where they should have been transposed.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.channel_order import ChannelsAt
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.support.errors import BackendError
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import dtypes

# The first calls are kept until they hold so many samples. With fewer, chance may explain an error.
_KEPT_SAMPLES = 16
# The other order explains the error if it leaves at most this share of it: 13 dB less.
_LEFT_BY_THE_OTHER = 0.05
# An error below this share of the outputs, which is 60 dB, is rounding and needs no explanation.
_ROUNDING = 1e-6


class _Answered(NamedTuple):
  call: Call
  expected: Outputs
  actual: Outputs


class FirstAnswers:
  """A target's first few answers, beside the expected ones."""

  def __init__(self, bound: BoundFile) -> None:
    self._bound = bound
    self._kept: list[_Answered] = []
    self._samples = 0

  def add(self, call: Call, expected: Outputs, actual: Outputs) -> None:
    if self._samples < _KEPT_SAMPLES:
      self._kept.append(_Answered(call, expected, actual))
      self._samples += len(call.samples)

  def of_output(self, name: str) -> ChannelsAt | None:
    """Returns where an expected output has its channels, if the file has them at the other end."""
    pairs = [(each.expected[name], each.actual[name]) for each in self._kept]
    for at in ChannelsAt:
      if _explains(pairs, [(at.reread(expected), actual) for expected, actual in pairs]):
        return at
    return None

  def of_samples(self) -> ChannelsAt | None:
    """Returns where the reference took the samples to have their channels, if the file differs."""
    pairs = _pairs(self._kept)
    has_channels = any(array.ndim > 2 for each in self._kept for array in each.call.inputs)
    if not has_channels or not _is_beyond_rounding(pairs):
      return None
    for at in ChannelsAt:
      try:
        again = self._run_again(at.reread)
      except BackendError:
        return None
      if _explains(pairs, _pairs(again)):
        return at
    return None

  def _run_again(self, change: Callable[[np.ndarray], np.ndarray]) -> list[_Answered]:
    self._bound.reset()
    answered = []
    for each in self._kept:
      inputs = [change(array) if array.ndim > 2 else array for array in each.call.inputs]
      answered.append(each._replace(actual=self._bound.run(inputs, CallRecord())))
    self._bound.reset()
    return answered


_Pair = tuple[np.ndarray, np.ndarray]


def _pairs(answered: Iterable[_Answered]) -> list[_Pair]:
  return [(each.expected[name], each.actual[name]) for each in answered for name in each.expected]


def _explains(before: list[_Pair], after: list[_Pair]) -> bool:
  has_enough_values = sum(expected.size for expected, _ in before) >= _KEPT_SAMPLES
  is_much_less = _error(after) < _LEFT_BY_THE_OTHER * _error(before)
  return has_enough_values and is_much_less and _is_beyond_rounding(before)


def _is_beyond_rounding(pairs: list[_Pair]) -> bool:
  from_zero = [(expected, np.zeros_like(expected)) for expected, _ in pairs]
  return _error(pairs) > _ROUNDING * _error(from_zero)


@np.errstate(all="ignore")
def _error(pairs: list[_Pair]) -> float:
  total = 0.0
  for expected, actual in pairs:
    if expected.shape != actual.shape:
      return np.inf
    if not dtypes.is_string(expected.dtype):
      total += float(np.nansum(np.abs(dtypes.widen(actual) - dtypes.widen(expected)) ** 2))
  return total
