"""Putting a target's score into its outcome, which so far tells only of the worst samples."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from pyiree_tf_support.diagnosis import reference_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.quantization.examination_facts import TwinIsNotReference
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict, Weights, undetermined
from pyiree_tf_support.engine.pass_rule import by_labels
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.validation import labels
from pyiree_tf_support.engine.validation.scoring import Score, Stop
from pyiree_tf_support.reports import comparison_facts, error_map
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import Failure, LinkFailure
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import undecided
from pyiree_tf_support.values.compare import first_difference

# The share of input values that may be clipped with no warning. New samples always reach a little
# further than those that a file was calibrated on.
_USUAL_CLIPPING = 0.01
# The SNR of a quantised input whose samples are spread evenly over just its first two steps.
_BLURRED_SNR_DB = 12.0


def add_figures(outcome: Outcome, score: Score) -> None:
  """Adds the metrics, and what there is to show of the worst samples."""
  outcome.metrics = score.results()
  outcome.vouches_for = score.target.provenance()
  outcome.file_bytes = score.target.file_bytes()
  outcome.worst_samples = {name: sample.name for name, sample in score.worst_of_each().items()}
  for each in score.tasks:
    outcome.tasks[each.lead] = {
      "task": each.task.name,
      "outputs": list(each.task.outputs),
      "metrics": list(each.task.metrics),
      "replaces_elements": each.task.replaces_elements,
      "ranks_samples": bool(each.worst.by_error),
    }
  for name, intervals in score.intervals().items():
    outcome.intervals[name] = {
      figure: _finite([("low", each.low), ("high", each.high), ("samples", each.samples)])
      for figure, each in intervals.items()
    }
  for name, table in score.class_tables().items():
    outcome.classes[name] = {
      "metric": table.metric,
      "rows": [dataclasses.asdict(row, dict_factory=_finite) for row in table.rows],
      "confusions": [dataclasses.asdict(each) for each in table.confusions],
    }
  outcome.clipped_inputs = score.clipped_values if score.quantized_values else None
  # All targets share one saved trace, which begins with the first target's worst sample. So the map
  # that came from it may show a sample that is not this target's worst.
  outcome.error_map = _error_map_of_the_worst(score)


def _finite(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
  """Returns fields as a dict, with None for an infinity or a NaN, since JSON has neither."""
  return {
    name: None if isinstance(value, float) and not math.isfinite(value) else value
    for name, value in fields
  }


def notes_on_tasks(score: Score) -> list[Fact]:
  """Returns what each task has assumed, or with no task the one that the outputs look like."""
  found = [note for each in score.tasks for note in each.task.notes()]
  classifies = any(
    output.accuracy and not output.accuracy.reference_is_near_chance
    for output in score.outputs.values()
  )
  if score.suggested_task and not classifies:
    found.append(task_facts.LooksLikeATask(score.suggested_task))
  return found


def undecided_requirements(score: Score) -> list[Fact]:
  """Returns a note on each requirement whose limit lies within its figure's interval."""
  if score.stop:
    return []
  figures, intervals = score.results(), score.intervals()
  found: list[Fact] = []
  for stated in score.requirements:
    for name in stated.outputs(figures):
      interval = intervals.get(name, {}).get(stated.metric)
      note = interval and undecided.too_few_to_decide(
        target=score.target.id,
        output=name,
        metric=stated.metric,
        value=figures[name][stated.metric],
        limit=stated.limit,
        interval=interval,
      )
      if note:
        found.append(note)
  return found


def add_changes(outcome: Outcome, score: Score) -> list[Fact]:
  """Adds which samples a retrained target now gets right or wrong, and returns that as facts."""
  found: list[Fact] = []
  for name, output in score.outputs.items():
    if output.accuracy:
      changes = output.accuracy.changes()
      outcome.changes[name] = dataclasses.asdict(changes)
      found.append(reference_facts.WhatChanged(name, changes))
  return found


def _error_map_of_the_worst(score: Score) -> dict | None:
  """Returns the picture of the errors in the worst sample of any output, if it has any."""
  if not score.worst:
    return None
  least_first = sorted(score.worst.values(), key=lambda kept: kept.by_error[0].badness)
  kept = least_first[-1]
  assert kept.values
  expected, actual = kept.values
  sample = kept.by_error[0]
  path = f"{sample.output} of sample {sample.name}"
  difference = first_difference(expected, actual, score.tolerance, path)
  return error_map.measure(difference, score.tolerance) if difference else None


def warnings(outcome: Outcome, score: Score) -> list[Fact]:
  """Returns the warnings about a target that hold whether or not it passes."""
  found: list[Fact] = []
  is_badly_calibrated = outcome.diagnosis and outcome.diagnosis.verdict == Verdict.CALIBRATION
  may_be_clipped = 0 if is_badly_calibrated else _USUAL_CLIPPING * score.quantized_values
  if score.clipped_values > may_be_clipped:
    found.append(
      facts.SamplesWereClipped(outcome.backend_id, score.clipped_values, score.quantized_values)
    )
  if score.batch_failure:
    found.append(facts.GivenSingleSamples(outcome.backend_id, score.batch_failure))
  if score.outputs and all(output.is_always_zero for output in score.outputs.values()):
    found.append(comparison_facts.AllOutputsAreZero())
  for name, output in score.outputs.items():
    guessing = labels.near_chance(name, output)
    if guessing and score.basis == facts.Basis.LABELS:
      found.append(dataclasses.replace(guessing, target=outcome.backend_id))
    elif guessing:
      found.append(guessing)
  return found


def record_failure(outcome: Outcome, stop: Stop) -> None:
  """Records that a target has crashed, raised or returned another shape."""
  _fail(outcome, stop.failure)
  failed = facts.FailedOnSamples(outcome.backend_id, stop.call.span, stop.failure)
  outcome.details = sentences.lines_of([failed])
  outcome.facts.append(failed)
  if isinstance(stop.failure, LinkFailure):  # Nothing in the file explains that.
    outcome.diagnosis = None
  # Such a verdict means that the call ran when it was repeated, so it does not explain the
  # failure.
  if outcome.diagnosis and outcome.diagnosis.verdict in (Verdict.ROUNDING, Verdict.QUANTIZATION):
    reason = sentences.sentence(facts.FailedOnlyOnce())
    outcome.diagnosis = sentences.explained(undetermined(reason))


def record_delegate_failure(outcome: Outcome, failure: Failure) -> None:
  """Records that a target ran only without its delegate."""
  _fail(outcome, failure)
  failed = facts.FailedWithDelegate(outcome.backend_id, failure)
  outcome.details = sentences.lines_of([failed])
  outcome.facts.append(failed)


def _fail(outcome: Outcome, failure: Failure) -> None:
  outcome.status = failure.status
  outcome.stage = failure.stage
  outcome.summary = failure.details
  outcome.values_compared = None


def _blurs_every_input(diagnosis: Diagnosis | None) -> bool:
  """Whether the samples use so few steps of each input that a sound file blurs them."""
  if diagnosis is None or diagnosis.verdict != Verdict.QUANTIZATION:
    return False
  inputs = [row for row in diagnosis.layers if row["is_input"]]
  blurred = [row for row in inputs if not row["clipped"] and row["own_snr_db"] < _BLURRED_SNR_DB]
  return bool(inputs) and blurred == inputs


def caveats(target_id: str, grounds: Grounds) -> list[Fact]:
  """Returns what the owner of a file that passes should still know."""
  if grounds.basis != facts.Basis.SAME_MODEL:
    return _caveats_on_labels(target_id, grounds)
  diagnosis = grounds.diagnosis
  if grounds.verdict == Verdict.CALIBRATION:
    return [facts.PassedBadlyCalibrated(target_id)]
  if grounds.weights_are_in_doubt and grounds.verdict != Verdict.ROUNDING:
    return [facts.PassedUnconfirmed(target_id, diagnosis.reason if diagnosis else None)]
  if _blurs_every_input(diagnosis):
    return [facts.PassedOnBlurredSamples(target_id)]
  if diagnosis and grounds.verdict == Verdict.UNDETERMINED:
    if any(isinstance(why, TwinIsNotReference) for why in diagnosis.reasons):
      return [facts.PassedUnexplained(target_id, diagnosis.reason)]
    return [facts.PassedUnexamined(target_id, diagnosis.reason)]
  if not diagnosis and not grounds.is_exact and grounds.weights == Weights.CONFIRMED:
    return [facts.PassedUndiagnosed(target_id)]
  return []


def _caveats_on_labels(target_id: str, grounds: Grounds) -> list[Fact]:
  """Returns what the labels have left unjudged, and the drops that a requirement has let pass."""
  found: list[Fact] = []
  labelled = [*grounds.labelled]
  labelled += [name for task in grounds.tasks if task.is_labelled for name in task.outputs]
  unjudged = [
    name for name in grounds.outputs if name not in labelled and not grounds.requirements_on(name)
  ]
  if unjudged:
    found.append(reference_facts.OutputsWithoutLabels(target_id, tuple(unjudged)))
  if grounds.basis == facts.Basis.RETRAINED:
    drops: list[facts.Objection] = [*by_labels.significant_drops(grounds)]
    for task in grounds.tasks:
      drops += by_labels.drops_of_task(grounds, task)
    found += [reference_facts.PassedThoughWorse(target_id, drop) for drop in drops]
  return found
