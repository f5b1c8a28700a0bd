"""What to say to a user whose file misses a default limit.

A `--require` that can be pasted is offered only for a loss that has been explained. For any other,
it could let a stale file pass.
"""

import math
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Verdict
from pyiree_tf_support.support import terminal

Figures = Mapping[str, Mapping[str, float]]  # By output, and then by metric.

_EXPLAINED = (Verdict.QUANTIZATION, Verdict.ROUNDING, Verdict.CALIBRATION)
# No limit is offered to accept an error of over half the signal, or answers that mostly differ.
_RUINED_DB = 6.0
_RUINED_SHARE = 0.5  # Of the answers, that are still right.
# In columns. The options must stay on one line, or they could not be pasted.
_LONGEST_OPTIONS = 92
# The metrics of which more is better, and for which a limit is offered.
_OFFERED = ("snr_db", "top1_agreement", "agreement", "accuracy")


class _Figure(NamedTuple):
  """A figure of the file, which a requirement would have to allow."""

  output: str
  metric: str
  value: float

  @property
  def is_ruined(self) -> bool:
    least = _RUINED_DB if self.metric == "snr_db" else _RUINED_SHARE
    return math.isnan(self.value) or self.value < least

  def requirement(self, names_its_output: bool) -> str:
    steps = 1 if self.metric == "snr_db" else 100
    limit = f"{self.metric}={math.floor(steps * self.value) / steps:g}"
    return f"{self.output}.{limit}" if names_its_output else limit


def advice_on(rejection: facts.Rejection, figures: Figures) -> str | None:
  """Returns one piece of advice for all the default limits that are missed, if any is."""
  floors = [each for each in rejection.causes if isinstance(each, facts.BelowAFloor)]
  if not floors:
    return None
  if not all(each.may_be_replaced for each in floors):
    return "Convert it again: no --require lifts these limits while its weights are not confirmed."
  by_floor = [_figures_of(each, figures) for each in floors]
  missed = list(dict.fromkeys(figure for of_one in by_floor for figure in of_one))
  if any(each.is_ruined for each in missed):
    return "Check that the samples are scaled as in training, and that the file is of this model."
  if rejection.verdict not in _EXPLAINED:
    return (
      "Nothing explains this loss, so check that the file is up to date before you allow it with "
      "--require."
    )
  would_pass = len(floors) == len(rejection.causes) and all(by_floor)
  if would_pass and (options := _options(missed, names_outputs=len(figures) > 1)):
    return f"Add {options} if this loss is acceptable."
  return "If this loss is acceptable, set limits of your own with --require."


def _options(missed: list[_Figure], names_outputs: bool) -> str | None:
  """Returns the options that allow these figures, or None if they could not be pasted."""
  options = " ".join(f"--require {shlex.quote(each.requirement(names_outputs))}" for each in missed)
  fits = terminal.width(options) <= _LONGEST_OPTIONS and terminal.harmless(options) == options
  return options if fits else None


def _figures_of(floor: facts.BelowAFloor, figures: Figures) -> list[_Figure]:
  """Returns the figures that miss a default limit. A task's own limit has none."""
  if isinstance(floor, facts.BelowMetricFloors):
    missed = [each for each in floor.missed if each.metric in _OFFERED]
    return [_Figure(each.output, each.metric, each.value) for each in missed]
  if isinstance(floor, facts.AccuracyDropped):
    return [_Figure(floor.output, "accuracy", floor.accuracy)]
  if isinstance(floor, facts.BelowCentredFloor):
    return [_Figure(floor.output, "snr_db", figures[floor.output]["snr_db"])]
  return []
