"""Gathering the evidence on each target of a validation, for the rule to decide on."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from pyiree_tf_support.diagnosis import reference_facts, runtime_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Diagnosis, PassingTolerance, Verdict, Weights
from pyiree_tf_support.diagnosis.validation_facts import Basis
from pyiree_tf_support.engine import runtime_remarks
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.engine.pass_rule import decision, identity, requirements, rule
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.validation import examining, half_samples, outcomes, runtime_check
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.notes import worded_for
from pyiree_tf_support.engine.validation.runtime_check import RuntimeFinding
from pyiree_tf_support.engine.validation.scoring import Score, Stop
from pyiree_tf_support.engine.validation.stream import Stream
from pyiree_tf_support.engine.validation.worst import WorstSample
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Fact, Statement

# Marks a target's outcome if it is a known failure, and returns any warnings.
Excuse = Callable[[Outcome, CallResult], Sequence[Statement]]
# The verdicts on a quantised file that an examination gives only if each of its kernels is right.
_OF_RIGHT_KERNELS = (Verdict.QUANTIZATION, Verdict.CALIBRATION)


class Judge:
  """Decides on each target of a stream that has ended."""

  def __init__(self, stream: Stream, is_made_up: bool, excuse: Excuse | None) -> None:
    self._stream = stream
    self._reference = stream.reference
    self._is_made_up = is_made_up
    self._excuse = excuse

  def settle(self, report: Report, where_saved: Mapping[str, Fact]) -> None:
    """Turns the report on the worst samples into the report of the validation.

    Args:
      where_saved: By each target's id, where its worst samples are, if they were saved.
    """
    for outcome in report.values():
      outcome.diagnosis = self._less_samples(outcome.diagnosis)
    stop = self._stream.reference_stop
    if stop:
      report.problems.append(sentences.sentence(facts.ReferenceFailedOnSamples(stop.call.span)))
      _leave_unjudged(report, stop)
      if self._reference.is_the_targets_file:
        self._say_whether_each_ran(report, stop)
    if stop or not report.reference:
      return
    judged_ids = []
    for score in self._stream.scores:
      target_id = score.target.id
      outcome = report[target_id]
      saved = [where_saved[target_id]] if target_id in where_saved else []
      if score.stop:
        outcomes.record_failure(outcome, score.stop)
      elif score.delegate_failure:
        outcomes.record_delegate_failure(outcome, score.delegate_failure)
      elif outcome.status in (Status.MATCH, Status.MISMATCH):
        report.warnings += worded_for(report, self._decide(outcome, score, saved))
        judged_ids.append(target_id)
      else:  # It failed only when its worst samples were run again.
        outcome.details += sentences.lines_of(saved)
      report.warnings += self._excuse_if_known(outcome, score, report.methods[0])
    report.notes += worded_for(report, self._notes(report, judged_ids))
    if any(each.status == Status.MATCH and not each.values_compared for each in report.values()):
      report.problems.append(sentences.sentence(facts.EveryOutputEmpty()))

  def _less_samples(self, diagnosis: Diagnosis | None) -> Diagnosis | None:
    """Returns a diagnosis that quotes none of the user's data, since a result gets passed on."""
    if diagnosis is None or self._is_made_up:
      return diagnosis
    return sentences.explained(diagnosis.without_input_values())

  def _say_whether_each_ran(self, report: Report, stop: Stop) -> None:
    """Tries the call that `cpu` failed on, to tell what became of the same file on each runtime."""
    for score in self._stream.scores:
      score.answer(stop.call)
      report.outcomes[score.target.id] = _without_a_reference(score, stop.call)

  def _decide(self, outcome: Outcome, score: Score, saved: Sequence[Fact]) -> list[Fact]:
    """Writes the pass rule's decision into `outcome`, and returns any warnings about a pass."""
    remarks: list[Fact] = []
    if score.basis == Basis.RETRAINED:
      outcome.diagnosis = _unless_about_the_weights(outcome.diagnosis)
      remarks += outcomes.add_changes(outcome, score)
    elif score.basis == Basis.SAME_MODEL:
      remarks += _furthest_off(score)
    doubts = runtime_remarks.add(outcome, score.target.programs())
    of_runtime = self._check_the_runtime(score, outcome.diagnosis)
    examined = self._less_samples(of_runtime.fault) or outcome.diagnosis
    grounds = self._grounds(score, score.overflows.graver_than(examined) or examined, doubts)
    may_round_apart = (
      self._reference.is_the_targets_file and score.target.traits.has_quantized_activations
    )
    if may_round_apart and not grounds.is_wrong and rule.objections(grounds):
      are_right = of_runtime.kernels_are_right and self._right_kernels_give_the_worst(score)
      grounds = dataclasses.replace(grounds, own_kernels_are_right=are_right)
    decision.record(outcome, _without_idle_tolerance(grounds), [*remarks, *saved])
    if outcome.status != Status.MATCH:
      return []
    caveats = [*outcomes.caveats(outcome.backend_id, grounds), *score.overflows.caveats]
    if of_runtime.kernels_are_right and grounds.weights == Weights.CONFIRMED:
      return [each for each in caveats if not isinstance(each, facts.PassedUnexamined)]
    return caveats

  def _check_the_runtime(self, score: Score, examined: Diagnosis | None) -> RuntimeFinding:
    """Holds a file to itself on `cpu`, unless its kernels were examined or it is exact."""
    if examined and examined.verdict != Verdict.UNDETERMINED:
      return RuntimeFinding(kernels_are_right=examined.verdict in _OF_RIGHT_KERNELS)
    differs = any(output.inexact or output.hidden_error for output in score.outputs.values())
    if score.basis == Basis.SAME_MODEL and not differs:
      return RuntimeFinding()
    calls = examining.as_calls(self._stream, self._stream.drawn)
    worst = list({sample.name: call for call, sample in self._worst_calls(score)}.values())
    return runtime_check.check(score.target, calls, worst, self._stream.samples_stand_alone)

  def _right_kernels_give_the_worst(self, score: Score) -> bool:
    worst = self._worst_calls(score)
    if not worst or self._stream.carries_state:  # With state, no sample can be run again alone.
      return False
    return runtime_check.right_kernels_give(score.target, worst, list(score.outputs))

  def _worst_calls(self, score: Score) -> list[tuple[Call, WorstSample]]:
    """Returns each of a target's worst samples, with a call for it alone."""
    samples = [sample for kept in score.worst.values() for sample in kept.all()]
    return [(self._stream.feeder.call_of(sample.alone), sample) for sample in samples]

  def _grounds(
    self, score: Score, examined: Diagnosis | None, doubts: Sequence[facts.Objection]
  ) -> Grounds:
    """Gathers what the pass rule needs to know of one target, comparing its weights if it can.

    `examined` is the diagnosis of its worst samples, if there is one, and `doubts` its runtime's.
    """
    traits = score.target.traits
    outputs = list(score.outputs.values())
    of_the_run = [*doubts, *score.overflows.doubts, *self._stream.inputs.doubts(score.outputs)]
    tests_the_runtime = self._reference.is_the_targets_file
    outputs_vary = any(output.shows_the_weights for output in outputs)
    if tests_the_runtime and self._is_made_up and not outputs_vary:
      of_the_run.append(runtime_facts.OutputsShowNoKernel())
    if _may_hide_an_overflow(score, examined):
      of_the_run += half_samples.far_off(score.worst)
    if score.wrong_state:
      of_the_run.append(score.wrong_state)
    of_the_run += _guesses(score)
    compared = None
    weights = None
    examiner = self._reference.examiner
    of_the_run += examiner.doubts_about(score.target.id) if examiner else ()
    if (
      examiner and examiner.compares_weights_of(score.target.id) and score.basis == Basis.SAME_MODEL
    ):
      compared = examiner.compare_weights(score.target.id)
      weights = identity.weights_of(traits, outputs, compared, examined)
      if identity.answers_say_nothing(traits, outputs):
        of_the_run.append(facts.OutputsConfirmNothing())
    grounds = Grounds(
      outputs=score.outputs,
      metrics=score.results(),
      requirements=score.requirements,
      has_source=self._reference.kind == reference_facts.ReferenceKind.MODEL,
      weights=weights,
      diagnosis=identity.joined(compared, examined),
      of_the_run=of_the_run,
      is_made_up=self._is_made_up,
      basis=score.basis,
      reference_has_low_precision=self._reference.has_low_precision,
      reference_gives_float16=self._reference.gives_float16,
      reference_was_run_in_float32=self._reference.was_run_in_float32,
      target_is_float32=traits.computes_in_float32,
      carries_state=self._stream.carries_state,
      is_against_file=self._reference.kind == reference_facts.ReferenceKind.FILE,
      is_against_itself=self._reference.is_the_targets_file,
      has_other_pixels=self._reference.has_other_pixels,
      tasks=score.findings(),
    )
    if self._is_made_up and traits.has_quantized_activations and not tests_the_runtime:
      # Such a file is accurate only on data like that which it was calibrated on.
      of_the_run = [*of_the_run, facts.NeedsRealSamples()]
      return dataclasses.replace(
        grounds, outputs={}, tasks=(), requirements=(), of_the_run=of_the_run
      )
    return grounds

  def _excuse_if_known(self, outcome: Outcome, score: Score, method: str) -> list[str]:
    """Marks a failure that was declared as known, and returns warnings."""
    if self._excuse is None:
      return []
    failure = score.stop.failure if score.stop else score.delegate_failure
    result = CallResult(
      index=0,
      method=method,
      status=outcome.status,
      stage=outcome.stage,
      summary=outcome.summary,
      setup_error=failure is not None and failure.setup_error,
    )
    return [sentences.sentence(warning) for warning in self._excuse(outcome, result)]

  def _notes(self, report: Report, judged_ids: Sequence[str]) -> list[Statement]:
    reference = self._reference
    notes: list[Statement] = []
    is_same_model = any(score.basis == Basis.SAME_MODEL for score in self._stream.scores)
    if is_same_model and not reference.has_weights:
      is_a_file = reference.kind == reference_facts.ReferenceKind.FILE
      notes.append(facts.NoWeightsToCompare(reference.name, is_a_file))
    if self._stream.is_stateful and not reference.shows_state:
      notes.append(reference_facts.StateOfTheFileAlone())
    if reference.examiner:
      notes += reference.examiner.notes_on(report, judged_ids)
    return notes


def _without_idle_tolerance(grounds: Grounds) -> Grounds:
  """Drops the advice to raise the tolerance, unless the user's own tolerance is what was missed."""
  missed = [each.metric for each in requirements.unmet(grounds.requirements, grounds.metrics)]
  if not grounds.diagnosis or "samples_out_of_tolerance" in missed:
    return grounds
  kept = tuple(each for each in grounds.diagnosis.facts if not isinstance(each, PassingTolerance))
  return dataclasses.replace(grounds, diagnosis=dataclasses.replace(grounds.diagnosis, facts=kept))


def _without_a_reference(score: Score, call: Call) -> Outcome:
  """Returns the outcome of a file that `cpu` cannot run, once it was given the same call."""
  target = score.target
  outcome = Outcome(target.id, Status.INCONCLUSIVE)
  outcome.vouches_for = target.provenance()
  if score.stop and score.stop.failure.status == Status.UNSUPPORTED:  # That needs no reference.
    outcomes.record_failure(outcome, score.stop)
    return outcome
  why = runtime_facts.CpuCannotRunIt(call.span, score.stop.failure if score.stop else None)
  outcome.summary = sentences.sentence(why)
  outcome.facts.append(runtime_facts.LeftWithoutAReference(target.id, why))
  outcome.details = sentences.lines_of(outcome.facts)
  if not score.stop:
    doubts = runtime_remarks.add(outcome, target.programs())
    outcome.notes += sentences.lines_of(doubts)
  return outcome


def _leave_unjudged(report: Report, stop: Stop) -> None:
  """Records the reference's failure if it did not recur. No target has had all the samples."""
  if not report.reference:
    return
  outcomes.record_failure(report.reference, stop)
  unjudged = sentences.sentence(facts.TargetLeftUnjudged(was_interrupted=False))
  for target_id, outcome in report.items():
    if outcome.status != Status.SKIPPED:
      report.outcomes[target_id] = Outcome(target_id, Status.INCONCLUSIVE, summary=unjudged)


def _may_hide_an_overflow(score: Score, examined: Diagnosis | None) -> bool:
  """Whether a float file ran in half precision, and no diagnosis explains its worst sample."""
  traits = score.target.traits
  is_open = not examined or (examined.verdict == Verdict.UNDETERMINED and not examined.unfinished)
  is_float_copy = score.basis == Basis.SAME_MODEL and not traits.has_quantized_activations
  return traits.is_in_half_precision and is_float_copy and is_open


def _guesses(score: Score) -> list[facts.Objection]:
  """With labels alone, objects to each output that is said to classify and does so by chance."""
  if score.basis != Basis.LABELS:
    return []
  return [
    task_facts.ClassifiesAtChance(name, output.accuracy.results()["accuracy"])
    for name, output in score.outputs.items()
    if score.task_of(name) and output.accuracy and output.accuracy.target_is_near_chance
  ]


def _furthest_off(score: Score) -> list[Fact]:
  found: list[Fact] = []
  for name, sample in score.worst_of_each().items():
    task = score.task_of(name)
    if task and task.worst.by_error:
      found.append(task_facts.WorstAtTheTask(task.task.name, sample.name))
    else:
      found.append(facts.FurthestOff(output=name, sample=sample.name, error=sample.error))
  return found


def _unless_about_the_weights(examined: Diagnosis | None) -> Diagnosis | None:
  """Returns a retrained target's diagnosis if it found a fault, or could not look for one.

  Any other would explain differences that are expected.
  """
  of_the_run = (Verdict.FAULT, Verdict.OVERFLOW, Verdict.UNDERFLOW)
  if examined and (examined.verdict in of_the_run or examined.unfinished):
    return examined
  return None
