"""Deciding how many lanes share each side's calls, and which copies can be trusted with them."""

import concurrent.futures
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.datasets.dataset import Note
from pyiree_tf_support.diagnosis.lane_facts import CopyNotUsed
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.lanes import Lanes, TriedCopy
from pyiree_tf_support.engine.validation.sides import Side
from pyiree_tf_support.support import machine
from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.values import dtypes

# After this many seconds of waiting for answers, it is asked again whether more lanes would pay.
_WAIT_BETWEEN_CHOICES = 0.2
# They pay if this many seconds of waiting lie ahead. A worker takes a fifth of that to start.
_WAIT_WORTH_A_LANE = 1.0
# A side gets no lane that would have less than this share of a core to work with. A judgement.
_LEAST_SHARE_OF_A_CORE = 0.05
# Added lanes take at most this share of the memory that is left, since the diagnosis needs some.
_SHARE_OF_MEMORY = 0.5


def new_lanes(sides: Sequence[Side], jobs: int | None) -> Lanes:
  """Returns a lane for each side, for this many jobs, or with None for all the cores."""
  return Lanes(sides, at_once=jobs or machine.cores(), may_overlap_devices=jobs is not None)


class _CopyOnTrial(NamedTuple):
  """A copy that is repeating a call, and what its side gave for that."""

  tried: TriedCopy
  expected: Outputs


class Sharer:
  """Adds lanes while the samples run: as many as `jobs` asks for, or with None as many as pay.

  A new copy first repeats a call from the middle of the stream, and is used only if it gives the
  very same answer. So neither hidden state nor randomness makes the figures depend on the lanes,
  and a file is not blamed if its device cannot be opened twice.

  Args:
    expected_count: How many samples there seem to be.
  """

  def __init__(
    self, lanes: Lanes, jobs: int | None, expected_count: int | None, note: Note
  ) -> None:
    self._lanes = lanes
    self._jobs = jobs
    self._expected_count = expected_count
    self._note = note
    self._on_trial: list[_CopyOnTrial] = []
    self._settled: set[Side] = set()  # Those that get no further lanes.
    self._next_choice = _WAIT_BETWEEN_CHOICES

  def share(self, call: Call, answers: Mapping[Side, Outputs]) -> None:
    """Takes the call that has just been scored, with the outputs of each side that is still in."""
    if not self._on_trial:
      for side, count in self._lanes_to_add(call, answers).items():
        self._try_copies(side, count, call, answers[side])
    if (
      self._jobs and self._on_trial
    ):  # They were asked for, so they get their share of a short run.
      concurrent.futures.wait(trial.tried.answer for trial in self._on_trial)
    for trial in [trial for trial in self._on_trial if trial.tried.answer.done()]:
      self._on_trial = [other for other in self._on_trial if other is not trial]
      self._judge(trial)

  def _lanes_to_add(self, call: Call, answers: Mapping[Side, Outputs]) -> dict[Side, int]:
    apart = [side for side in answers if side in self._lanes.of]
    if self._jobs:
      count = self._jobs - 1
      left = self._samples_after(call)
      if left is not None:  # More lanes than calls would have nothing to do.
        count = min(count, math.ceil(left / len(call.samples)))
      wanted = {side: count for side in apart if side not in self._settled}
      self._settled.update(wanted)
      return wanted
    if self._lanes.seconds_waited < self._next_choice:
      return {}
    self._next_choice = self._lanes.seconds_waited + _WAIT_BETWEEN_CHOICES
    if self._seconds_of_waiting_ahead(call) < _WAIT_WORTH_A_LANE:
      return {}
    return self._within_the_memory(self._to_fill_the_cores(apart))

  def _samples_after(self, call: Call) -> int | None:
    """Returns how many samples seem to follow this call, or None if that is not known."""
    left = (self._expected_count or 0) - _samples_up_to(call)
    return left if left >= 0 else None

  def _seconds_of_waiting_ahead(self, call: Call) -> float:
    """Returns an estimate. A stream of unknown length is taken to be half way through."""
    left = self._samples_after(call)
    if left is None:
      return self._lanes.seconds_waited
    return self._lanes.seconds_waited * left / _samples_up_to(call)

  def _to_fill_the_cores(self, sides: Sequence[Side]) -> dict[Side, int]:
    """Returns how many lanes each side lacks, if the cores are shared out by the sides' times."""
    total = sum(self._lanes.of[side].seconds for side in sides)
    lacking = {}
    for side in sides:
      lanes = self._lanes.of[side]
      share = self._lanes.at_once * lanes.seconds / total
      # Lanes at most double, since reading and scoring the samples may soon be the slowest part.
      wanted = min(math.ceil(share - _LEAST_SHARE_OF_A_CORE), 2 * lanes.count)
      if wanted > lanes.count and side.takes_one_core and side not in self._settled:
        lacking[side] = wanted - lanes.count
    return lacking

  def _within_the_memory(self, lacking: Mapping[Side, int]) -> dict[Side, int]:
    if not lacking:
      return {}
    room = int(_SHARE_OF_MEMORY * machine.room_for_workers())
    granted = {}
    for side, count in lacking.items():
      granted[side] = min(count, room)
      room -= granted[side]
    return granted

  def _try_copies(self, side: Side, count: int, call: Call, expected: Outputs) -> None:
    for _ in range(count):
      tried = self._lanes.try_copy(side, call)
      if tried is None:
        self._settled.add(side)
        return
      self._on_trial.append(_CopyOnTrial(tried, expected))

  def _judge(self, trial: _CopyOnTrial) -> None:
    """Makes a lane of a copy that has given the same answer."""
    tried = trial.tried
    error = tried.answer.exception()
    if error is None and _are_the_same(tried.answer.result().outputs, trial.expected):
      self._lanes.add(tried)
      return
    self._settled.add(tried.side)
    if self._jobs:
      self._note(CopyNotUsed(tried.side.id, Failure.of(error) if error else None))


def _samples_up_to(call: Call) -> int:
  return int(call.samples.indices[-1]) + 1


def _are_the_same(first: Outputs, second: Outputs) -> bool:
  """Whether two answers are equal bit for bit, as a NaN is with itself."""
  return _contents(first) == _contents(second)


def _contents(outputs: Outputs) -> dict[str, object]:
  def content(array: np.ndarray) -> object:
    return array.tolist() if dtypes.is_string(array.dtype) else array.tobytes()

  return {name: (array.dtype, array.shape, content(array)) for name, array in outputs.items()}
