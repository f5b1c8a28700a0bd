"""What the user asks of the metrics, and the rule by which a validation passes."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pyiree_tf_support.reports.metrics_table import formatted
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import metrics, text
from pyiree_tf_support.values.metrics import OutputMetrics

_UPPER_LIMITS = ("max_error", "accuracy_drop", "samples_out_of_tolerance")
_NOT_ABOUT_THE_TARGET = ("samples", "reference_accuracy")
FLOORS = {"snr_db": 20.0, "top1_agreement": 0.95, "agreement": 0.99}


@dataclasses.dataclass(frozen=True)
class Requirement:
  """With no `output`, it is for each that has the metric."""

  metric: str
  limit: float
  is_upper: bool
  output: str | None = None

  def outputs(self, found: Mapping[str, Mapping[str, float]]) -> list[str]:
    return [name for name in found if self.output in (None, name) and self.metric in found[name]]

  def holds(self, value: float) -> bool:
    return value <= self.limit if self.is_upper else value >= self.limit


def parse(given: Mapping[str, Any] | None, own_metrics: Collection[str]) -> list[Requirement]:
  """Reads `{metric: limit}`, `{"output.metric": limit}` and `{output: {metric: limit}}`."""
  if not isinstance(given or {}, Mapping):
    raise UsageError(f"require must be a dict, such as {{'snr_db': 30}}, not {given!r:.80}.")
  if taken := set(own_metrics) & set(metrics.NAMES):
    raise UsageError(f"There is a metric named {taken.pop()} already. Give yours another name.")
  found = []
  for key, value in (given or {}).items():
    pairs = [(f"{key}.{k}", v) for k, v in value.items()] if isinstance(value, Mapping) else None
    found += [_requirement(*pair, own_metrics) for pair in pairs or [(key, value)]]
  return found


def _requirement(key: str, value: Any, own_metrics: Collection[str]) -> Requirement:
  output, _, metric = ("", "", key) if key in own_metrics else key.strip().rpartition(".")
  metric = metric if metric in own_metrics else metric.lower().replace("-", "_")
  if metric not in (known := [*metrics.NAMES, *own_metrics]):
    raise UsageError(f"There is no metric {metric!r}. Choose from: {', '.join(known)}.")
  parts = re.fullmatch(r"\s*([<>]=)?(.*?)(%?)\s*", str(value), re.DOTALL)
  assert parts
  try:
    limit = float(parts[2] + "e-2" * bool(parts[3]))
  except ValueError:
    limit = math.nan
  if not math.isfinite(limit):
    raise UsageError(f"The limit of {key} must be a number, not {value!r:.40}.")
  if metric in (*metrics.SHARES, "cosine") and abs(limit) > 1:
    raise UsageError(f"{metric} is at most 1, so {value} is no limit. Write 0.99, or 99%.")
  is_upper = parts[1] == "<=" if parts[1] else metric in _UPPER_LIMITS
  return Requirement(metric, limit, is_upper, output or None)


def require_computable(stated: Sequence[Requirement], found: Mapping[str, Any]) -> None:
  for each in stated:
    if each.output is not None and each.output not in found:
      raise UsageError(f"There is no output {each.output!r}. There are: {', '.join(found)}.")
    if not each.outputs(found):
      have = "; ".join(f"{name} has {', '.join(values)}" for name, values in found.items())
      fix = (
        "Give labels that fit an output" if "accuracy" in each.metric else "Require one of those"
      )
      raise UsageError(f"{each.metric} cannot be computed: {have}. {fix}.")


@dataclasses.dataclass(frozen=True)
class Decision:
  passed: bool
  reason: str
  warning: str | None = None
  advice: str | None = None


def decide(
  outputs: Mapping[str, OutputMetrics],
  found: Mapping[str, Any],
  stated: Sequence[Requirement],
  exact: bool,
  verdict: Any,
) -> Decision:
  """The first rule that applies decides. A target that failed outright does not get this far.

  Args:
    found: The values of their metrics.
    exact: Every element is within the default tolerance.
    verdict: That of the diagnosis, if there is one.
  """
  for name, output in outputs.items():
    if output.non_finite:
      samples = text.count(output.non_finite, "sample")
      return Decision(False, f"{name} has NaN or an infinity on one side alone, in {samples}")
  if unmet := list(_unmet(stated, found)):
    return Decision(False, f"a requirement does not hold: {'; '.join(unmet)}")
  if exact:
    return Decision(True, "every element is within the default tolerance")
  if verdict in ("fault", "different_model"):
    return Decision(False, f"the diagnosis is {verdict}, which fails whatever the metrics are")
  binding = [each for each in stated if each.metric not in _NOT_ABOUT_THE_TARGET]
  # Among several outputs, a box or an embedding has a largest element too, which means nothing.
  scores = [n for n in outputs if len(outputs) == 1 or _chooses_a_class(outputs[n], found[n])]
  covered = {
    name
    for each in binding
    for name in each.outputs(found)
    if each.output or each.metric != "top1_agreement" or name in scores
  }
  for name in (name for name in outputs if outputs[name].inexact and name not in covered):
    if low := next(_unmet(_floors(name, outputs[name], found[name]), found), None):
      cause = "it is badly calibrated, and " * (verdict == "calibration")
      advice = "That floor is for an output with no requirement. Set your own with --require."
      return Decision(False, f"{cause}it is below the floor: {low}", advice=advice)
  if verdict in ("rounding", "quantization"):
    return Decision(True, f"{verdict} explains the differences")
  unexplained, risk = "nothing explains the differences", "a fault is not ruled out"
  if verdict == "calibration":
    unexplained, risk = "it is badly calibrated", "it loses more than it need"
  if binding:
    warning = f"passes on its requirements alone: {unexplained}, so {risk}."
    return Decision(True, "the stated requirements hold", warning)
  name = next((name for name in outputs if outputs[name].inexact), next(iter(outputs)))
  metric = next((m for m in ("top1_agreement", "snr_db") if m in found[name]), "agreement")
  limit = 30 if metric == "snr_db" else 0.99
  return Decision(
    False,
    f"{unexplained}, and no requirement says what is good enough",
    advice=f"State one, as in --require {metric}={limit} or require={{{metric!r}: {limit}}}",
  )


def _chooses_a_class(output: OutputMetrics, found: Mapping[str, float]) -> bool:
  return output.are_probabilities or "accuracy" in found


def _floors(name: str, output: OutputMetrics, found: Mapping[str, float]) -> list[Requirement]:
  chooses = _chooses_a_class(output, found)
  kept = (metric for metric in FLOORS if chooses or metric != "top1_agreement")
  return [Requirement(metric, FLOORS[metric], False, name) for metric in kept]


def _unmet(stated: Sequence[Requirement], found: Mapping[str, Any]) -> Iterator[str]:
  for each in stated:
    for name in each.outputs(found):
      if not each.holds(value := found[name][each.metric]):
        is_near = formatted(each.metric, value) == formatted(each.metric, each.limit)
        shown = formatted(each.metric, value, precise=is_near)
        limit = formatted(each.metric, each.limit, precise=True)
        side = "most" if each.is_upper else "least"
        yield f"{each.metric} of {name} is {shown}, and must be at {side} {limit}"
