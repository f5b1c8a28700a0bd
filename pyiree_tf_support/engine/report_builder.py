"""From each backend's recording to a report: judge it, diagnose it, and keep its artifacts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.diagnosis.budget import Undecided, Unfinished
from pyiree_tf_support.diagnosis.result import OUT_OF_RANGE, Diagnosis, Verdict
from pyiree_tf_support.diagnosis.validation_facts import OutOfRangeOnGeneratedInputs
from pyiree_tf_support.engine import (
  benchmark,
  call_results,
  judge,
  runner_notes,
  runtime_remarks,
)
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.engine.report_store import REPRODUCER, ReportStore, Test
from pyiree_tf_support.models.notes import ExportWarning
from pyiree_tf_support.reports import comparison_facts as facts
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support import tf_internals, timeline
from pyiree_tf_support.support.errors import BackendError, Status, summarize_exception
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.recording import CallRecord, Recording

if TYPE_CHECKING:  # These load TensorFlow.
  from pyiree_tf_support.backends.runner import Runner
  from pyiree_tf_support.engine.model_under_test import Runners

_DIAGNOSED = (Status.MISMATCH, Status.ERROR, Status.CRASH, Status.TIMEOUT, Status.UNSUPPORTED)

# Compiles a target's program for one of the reference's calls, and does not run it.
CompileFor = Callable[[ModuleCall], CallRecord]


class ReportBuilder(ReportStore):
  """The report of one comparison, in the making: `begin`, `add` each target, `finish`, `publish`.

  Attributes:
    calls: What became of each call, by the id of the target.
  """

  def __init__(self, test: Test, runners: "Runners", settings: Settings) -> None:
    super().__init__(test, runners.folder, [runner.id for runner in runners.targets], settings)
    self._runners = runners
    self.calls: dict[str, Sequence[CallResult]] = {}

  def begin(self, reference: Recording) -> Report:
    """Starts the report with the reference's own outcome, and saves its trace."""
    self.start_report(reference)
    self.report.onednn = _uses_onednn()
    self._complete_and_save(self.report.reference, reference, wrong_calls=[])
    return self.report

  def add(self, target: Recording) -> None:
    """Judges a target, saves its trace, and diagnoses it if it fails the test."""
    reference, runner = self.reference, target.runner
    with timeline.span(f"compare {runner.id}", "compare"):
      differences = list(compare.findings(reference.trace, target.trace))
    may_quote = not self._test.is_validation
    outcome = judge.judge_target(reference, target, differences, may_quote)
    calls = call_results.of_trace(reference.trace, target.trace, differences)
    wrong_calls = [call.index for call in calls if call.status != Status.MATCH]
    self._complete_and_save(outcome, target, wrong_calls)
    if (
      outcome.status == Status.MATCH
      and _has_a_wide_tolerance(runner)
      and not self._test.is_validation
    ):
      self._apply_pass_rule(outcome, target, calls)
    if not self._test.is_validation:
      runtime_remarks.apply(outcome, runner_notes.programs_of(target.records.values()))
    self._enter(runner, outcome, calls)
    fails_test = not outcome  # A known failure has been excused by now.
    if self._settings.diagnose and fails_test and differences and outcome.status in _DIAGNOSED:
      outcome.diagnosis = self._diagnose(target, differences, outcome)
      is_rounding = outcome.diagnosis.verdict == Verdict.ROUNDING and not target.error
      outcome.accepted = self._settings.accept_rounding and is_rounding
      if self._test.is_made_up and not self._test.is_validation:
        _doubt_if_out_of_range(outcome, outcome.diagnosis)

  def add_compiled(self, runner: "Runner", compile_for: CompileFor) -> None:
    """Adds a target that only compiles for the calls that the reference made."""
    calls: list[CallResult] = []
    records: list[CallRecord] = []
    for index, call in enumerate(self.reference.steps):
      if call.failure:
        continue
      try:
        records.append(compile_for(call))
      except BackendError as error:
        calls.append(CallResult.of(index, call.method, error.failure))
        self._enter(runner, _not_compiled(runner.id, index, call, error), calls)
        return
      calls.append(CallResult(index, call.method, Status.SKIPPED))
    not_run = facts.ComparisonPrevented(facts.Hindrance.COMPILE_ONLY)
    outcome = Outcome(runner.id, Status.SKIPPED, summary=sentence(not_run))
    runner_notes.add_route_and_notes(outcome, records)
    self._add_warnings(outcome, records)
    self._enter(runner, outcome, calls)

  def finish(self) -> Report:
    """Adds what concerns the comparison as a whole, and returns the report."""
    report, targets = self.report, self._runners.targets
    for name, reason in self._runners.skipped.items():
      report.outcomes[name] = Outcome(name, Status.SKIPPED, summary=reason)
    _suggest_one_tolerance(report)
    if not targets and not self._test.only_records:
      report.problems.append(sentence(facts.NoTargetRan()))
    from_compiling = [sentence(each) for runner in targets for each in runner.executable.warnings]
    report.warnings = list(dict.fromkeys(from_compiling + report.warnings))
    judge.add_remarks(
      report,
      self.reference.trace,
      [abilities.trace_tolerance(runner.backend) for runner in targets],
      tolerance_decides=not self._test.is_validation,
      requires_values=self._test.requires_values,
    )
    return report

  def _enter(self, runner: "Runner", outcome: Outcome, calls: Sequence[CallResult]) -> None:
    """Puts a target's outcome into the report, and lets the test excuse it."""
    self.report.outcomes[runner.id] = outcome
    self.calls[runner.id] = calls
    self.report.warnings += self._test.excuse(runner.named.name, outcome, calls)

  def _apply_pass_rule(self, outcome: Outcome, target: Recording, calls: list[CallResult]) -> None:
    """Fails a file that matched, if it has other weights or has lost a part."""
    from pyiree_tf_support.engine.pass_rule import matched_traces  # That module loads TensorFlow.

    matched_traces.judge(outcome, self.reference, target, self._settings, self._test.is_made_up)
    if not outcome:  # No one call is to blame, so a known failure is matched against the first.
      calls[0] = CallResult(0, calls[0].method, outcome.status, outcome.stage, outcome.summary)

  def _complete_and_save(
    self, outcome: Outcome, recording: Recording, wrong_calls: Sequence[int]
  ) -> None:
    """Saves a backend's trace, and adds its route, notes, timings and folder to its outcome.

    Its warnings go into the report.
    """
    trace, runner = recording.trace, recording.runner
    outcome.notes += [sentence(note) for note in runner.executable.notes]
    runner_notes.add_route_and_notes(outcome, _records_to_show(recording, outcome.call))
    self._add_warnings(outcome, list(recording.records.values()))
    if self._settings.benchmark:
      benchmark.measure(runner, trace, recording.steps, outcome)
    self.save_trace(trace, outcome, wrong_calls)

  def _add_warnings(self, outcome: Outcome, records: Sequence[CallRecord]) -> None:
    """Adds each warning of a backend's calls to the report once, under the backend's name."""
    warnings = runner_notes.warnings_of(records)
    clipping = runner_notes.clipping_of(records)
    # A validation counts them on all of its samples, and made-up inputs say nothing of a range.
    if clipping and not self._test.is_validation and not self._test.is_made_up:
      outcome.clipped_inputs = clipping.clipped
      warnings.append(clipping)
    is_reference = outcome is self.report.reference
    name = self.reference.trace.backend_name if is_reference else outcome.backend_id
    for warning in warnings:
      is_of_the_model = isinstance(warning, ExportWarning)
      line = sentence(warning if is_of_the_model else facts.WarningAboutBackend(name, warning))
      if line not in self.report.warnings:
        self.report.warnings.append(line)

  def _diagnose(
    self, target: Recording, findings: list[compare.Finding], outcome: Outcome
  ) -> Diagnosis:
    """Returns the diagnosis of a target's failure, or one that says why there is none."""
    try:
      from pyiree_tf_support.diagnosis.case import Case
      from pyiree_tf_support.diagnosis.inquiries.explain import explain

      folder = Path(str(outcome.trace_dir), REPRODUCER)
      case = Case(
        self.reference,
        target,
        findings,
        outcome.route,
        folder,
        self._settings,
        in_words=sentences.lines_of,
        draw=self._test.draw,
        is_made_up=self._test.is_made_up,
      )
      with timeline.span(f"diagnose {outcome.backend_id}", "diagnosis"):
        return sentences.explained(explain(case))
    # The test's result stands, whatever became of its explanation.
    except Undecided as error:
      return _not_diagnosed(str(error), unfinished=isinstance(error, Unfinished))
    except Exception as error:
      return _not_diagnosed(facts.DiagnosisCrashed(summarize_exception(error)), unfinished=True)


def _doubt_if_out_of_range(outcome: Outcome, diagnosis: Diagnosis) -> None:
  """Makes an overflow on generated inputs `inconclusive`, since real ones may never cause it."""
  if outcome.status == Status.MISMATCH and diagnosis.verdict in OUT_OF_RANGE:
    doubt = OutOfRangeOnGeneratedInputs(Verdict(diagnosis.verdict), diagnosis.op_type)
    outcome.status, outcome.stage, outcome.summary = Status.INCONCLUSIVE, None, sentence(doubt)


def _not_diagnosed(why: Statement, unfinished: bool) -> Diagnosis:
  """Returns a diagnosis that only says why the search for a cause was given up."""
  abandoned = facts.DiagnosisAbandoned(why)
  diagnosis = Diagnosis(reason=sentence(why), facts=(abandoned,), unfinished=unfinished)
  return sentences.explained(diagnosis)


def _uses_onednn() -> bool | None:
  try:
    return bool(tf_internals.uses_onednn())
  except ImportError:  # It is only a remark, so no comparison need go without it.
    return None


def _has_a_wide_tolerance(runner: "Runner") -> bool:
  """Whether a target is prebuilt, quantised or in half precision.

  Such a file can match within its tolerance, and still be another model or have lost a channel.
  """
  backend = runner.backend
  return backend.is_prebuilt or backend.quantizes or abilities.is_in_half_precision(backend)


def _not_compiled(backend_id: str, index: int, call: ModuleCall, error: BackendError) -> Outcome:
  # That module loads TensorFlow.
  from pyiree_tf_support.backends.compiling.program_session import RouteError

  details = facts.TargetDidNotCompile(backend_id, describe_call(call), error.failure)
  outcome = judge.failed_outcome(backend_id, index, error.failure, details)
  if isinstance(error, RouteError):
    outcome.route = error.route
    runner_notes.add_detour(outcome, error.detour)
  return outcome


def _records_to_show(recording: Recording, call_at_fault: int | None) -> list[CallRecord]:
  """Returns the record of the call at fault if the backend got that call, or else of every call."""
  calls = recording.trace.calls
  if call_at_fault is not None and call_at_fault < len(calls):
    calls = [calls[call_at_fault]]
  return [recording.records[id(call)] for call in calls]


def _suggest_one_tolerance(report: Report) -> None:
  """Makes each diagnosis that suggests a tolerance suggest the largest of them.

  A test has only one tolerance for all of its backends.
  """
  diagnoses = [outcome.diagnosis for outcome in report.values() if outcome.diagnosis]
  largest = max((each.tolerance for each in diagnoses if each.tolerance), default=0.0)
  for outcome in report.values():
    if outcome.diagnosis and outcome.diagnosis.tolerance:
      outcome.diagnosis = sentences.explained(outcome.diagnosis.with_tolerance(largest))
