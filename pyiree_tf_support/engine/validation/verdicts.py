"""Putting a target's score into its outcome, which so far tells only of the worst samples."""

import os
from collections.abc import Sequence
from typing import Any

from pyiree_tf_support.datasets.dataset import Dataset
from pyiree_tf_support.diagnosis.result import undetermined
from pyiree_tf_support.engine.validation import requirements
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.requirements import Decision, Requirement
from pyiree_tf_support.engine.validation.scoring import Call, Score
from pyiree_tf_support.reports import text
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.errors import Stage, Status, UsageError
from pyiree_tf_support.values.tolerance import BY_DTYPE

_SLACK_ON_REPEAT = {"snr_db": 10.0, "agreement": 0.1}
_USUAL_CLIPPING = 0.01
CLIPPED = "lay outside the range of its integers"


def named(call: Call) -> str:
  first, last = call.samples.name(0), call.samples.name(-1)
  return f"sample {first}" if first == last else f"the batch of samples {first} to {last}"


def require_labels_used(score: Score, first: Samples, dataset: Dataset, asked: Any) -> None:
  """Labels that came unasked with the samples, as in `(x, y)`, may be for no classifier."""
  scored = [output for output in score.outputs.values() if "accuracy" in output.results()]
  if (
    dataset.classes
    and scored
    and {o.classes or 2 for o in scored}.isdisjoint([len(dataset.classes)])
  ):
    raise UsageError(
      f"{dataset.name} has {len(dataset.classes)} subfolders, and the model {scored[0].classes} "
      "classes, so their order cannot number them. Name each after its class's number."
    )
  if asked is not None and first.labels is not None and not scored:
    widths = ", ".join(
      f"{name} has " + (f"classes 0 to {o.classes - 1}" if o.classes else "no classes")
      for name, o in score.outputs.items()
    )
    raise UsageError(
      f"The labels fit no output: {widths}. Give each sample the number of its class, from 0."
    )


def measure(outcome: Outcome, score: Score) -> list[str]:
  """Adds the figures, and returns warnings."""
  outcome.metrics = score.results()
  outcome.worst_samples = {
    name: kept[0].name for name, kept in score.worst.items() if kept[0].rank[1]
  }
  files = set(score.runner.executable.paths.values())
  outcome.file_bytes = sum(map(os.path.getsize, filter(os.path.isfile, files))) or None
  outcome.clipped_inputs = score.clipped if score.quantized else None
  warnings = []
  # New samples always reach a little further than those that a file was calibrated on.
  is_sound = bool(outcome.diagnosis and outcome.diagnosis.verdict == "quantization")
  if score.clipped > _USUAL_CLIPPING * score.quantized * is_sound:
    warnings.append(f"{outcome.backend_id} {text.clipping(score.clipped, score.quantized)}")
  for name, output in score.outputs.items():
    accuracy = outcome.metrics[name].get("reference_accuracy", 1)
    if output.classes and accuracy < min(2 / output.classes, 0.55):
      warnings.append(
        f"The reference's own {name} is right on {accuracy:.1%} of the samples, which is near "
        "chance. Check the labels and the scaling of the inputs."
      )
  return warnings


def _decide(score: Score, stated: Sequence[Requirement], exact: bool, verdict: Any) -> Decision:
  if score.tolerance != BY_DTYPE:
    stated = [*stated, Requirement("samples_out_of_tolerance", 0, is_upper=True)]
  return requirements.decide(score.outputs, score.results(), stated, exact, verdict)


def tolerance_decides(score: Score) -> bool:
  """Whether an output may pass by being within a tolerance, and not by its metrics."""
  return score.tolerance != BY_DTYPE or not all(each.inexact for each in score.outputs.values())


def is_too_lossy(score: Score, stated: Sequence[Requirement]) -> bool:
  return not _decide(score, stated, False, "quantization").passed


def settle(
  outcome: Outcome, score: Score, stated: Sequence[Requirement], calls: Sequence[Call]
) -> list[str]:
  """Decides whether a target passes, and returns warnings. `calls` are those of its trace."""
  saved = ", ".join(f"call {number} is {named(call)}" for number, call in enumerate(calls, 1))
  where = f"The worst samples were run again and saved: {saved}."
  if failure := score.failure:
    assert score.failed_call
    outcome.status, outcome.stage, outcome.summary = failure.status, failure.stage, failure.details
    outcome.details = [f"{outcome.backend_id} failed on {named(score.failed_call)}", str(failure)]
    outcome.values_compared = None
    if outcome.diagnosis and outcome.diagnosis.verdict in ("rounding", "quantization"):
      outcome.diagnosis = undetermined("it did not fail again when that call was made on its own")
    return []
  if outcome.status not in (Status.MATCH, Status.MISMATCH):
    outcome.details.append(where)
    return []
  exact = outcome.status == Status.MATCH and not any(o.inexact for o in score.outputs.values())
  verdict = outcome.diagnosis and outcome.diagnosis.verdict
  decision = _decide(score, stated, exact, verdict)
  if wrong_state := score.remembers or _wrong_on_repeat(score):
    decision = Decision(False, wrong_state)
  worst = [
    f"The worst sample for {name} is {kept[0].name}, off by {kept[0].rank[1]:.3g}."
    for name, kept in score.worst.items()
    if kept[0].rank[1]
  ]
  heading = f"{outcome.backend_id} {'passes' if decision.passed else 'fails'}: {decision.reason}"
  outcome.summary, outcome.details = decision.reason, [heading, *worst, where]
  outcome.details += filter(None, [decision.advice])
  outcome.status, outcome.stage = (
    (Status.MATCH, None) if decision.passed else (Status.MISMATCH, Stage.RUN)
  )
  compared = sum(output.values for output in score.outputs.values())
  outcome.values_compared = compared if decision.passed else None
  outcome.call = None if decision.passed else outcome.call
  return [f"{outcome.backend_id} {decision.warning}"] if decision.warning else []


def _wrong_on_repeat(score: Score) -> str | None:
  """No metric sees what a call leaves in the state, so the call after it must not be far worse."""
  for name, output in score.repeated.items():
    again, usual = output.results(), score.results().get(name, {})
    is_beyond = score.tolerance != BY_DTYPE and again["samples_out_of_tolerance"]
    is_wrong = bool(output.non_finite or is_beyond)
    for metric, slack in _SLACK_ON_REPEAT.items():
      if output.inexact and metric in again and metric in usual:
        is_wrong |= again[metric] < min(requirements.FLOORS[metric], usual[metric] - slack)
    if is_wrong:
      return f"on a repeated call, which uses the state of the first, {name} is far off"
  return None
