"""What there is to tell of a validation by a user's loop."""

import math
from typing import NamedTuple

from pyiree_tf_support.support.facts import Fact


class StepFigure(NamedTuple):
  """An output's SNR in dB, or else its share of equal values, at a call's number from 1."""

  step: int
  value: float
  is_snr: bool

  @property
  def is_off(self) -> bool:
    return self.value < (math.inf if self.is_snr else 1)


class ErrorByStep(Fact):
  """How near a target's output is to the reference's at a few of a sample's calls."""

  target: str
  output: str
  steps: tuple[StepFigure, ...]


class LoopsParted(Fact):
  """On how many samples the loop made another number of calls, or returned another length."""

  target: str
  samples: int
  other_counts: int
  other_lengths: int


class StepsSaved(Fact):
  """The calls in the saved traces, each as its sample's name and its number there."""

  places: tuple[tuple[str, int], ...]


class LoopNotShared(Fact):
  """Several jobs were asked for, and a loop runs in one."""


class LoopDoesNotEnd(Fact):
  """A loop was stopped on a target after `calls`."""

  calls: int
  reference_calls: int


class LoopFailsOnTheseAnswers(Fact):
  """A loop has raised an error of its own on a target, and not on the reference."""

  error: str
