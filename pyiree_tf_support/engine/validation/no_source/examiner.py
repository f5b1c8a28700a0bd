"""Running a validation's worst samples again with no TensorFlow, to save and to diagnose them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.core.notes import NoteOnReference, WeightsCannotBeRead
from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis.files import file_worker
from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.validation_facts import Basis, Doubt
from pyiree_tf_support.engine import benchmark, judge
from pyiree_tf_support.engine.report_store import REPRODUCER, ReportStore
from pyiree_tf_support.engine.validation import metadata_use, recorder
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.no_source import file_diagnosis, file_ends
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile, FileLoopStep
from pyiree_tf_support.engine.validation.no_source.file_diagnosis import FileCase
from pyiree_tf_support.engine.validation.reference import CallsToExamine, Reference
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.reports.comparison_facts import ComparisonPrevented, Hindrance, TimingStopped
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import Status, summarize_exception
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.recording import CallRecord, Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import BY_DTYPE


class NoSourceExaminer:
  """The `ReferenceExaminer` of each reference that is no TensorFlow model.

  Args:
    reference_file: The file behind the reference, if it is one.
  """

  def __init__(
    self,
    reference: Reference,
    reference_file: BoundFile | None,
    targets: Sequence[BoundFile],
    store: ReportStore,
    settings: Settings,
    request: Request,
  ) -> None:
    self._reference = reference
    self._reference_file = reference_file
    self._targets = {target.file.id: target for target in targets}
    self._store = store
    self._settings = settings
    self._request = request
    self.has_weights = file_diagnosis.has_weights(reference_file, targets)
    if any(map(file_diagnosis.can_be_read, targets)):
      file_worker.start()  # It gets ready while the samples run.

  def examine(self, calls: CallsToExamine) -> Report:
    """Makes the worst calls on each side, saves their traces, and diagnoses each target."""
    reference = self._reference
    side = _TracedSide(reference, reference.id, reference.answer, self._reference_file)
    expected = side.recorded(calls, reference.reset)
    report = self._store.start_report(expected)
    self._save(expected.trace, report.reference, self._reference_file, wrong_calls=[])
    for target_id, target in self._targets.items():
      if self._settings.compile_only:
        not_run = sentences.sentence(ComparisonPrevented(Hindrance.COMPILE_ONLY))
        report.outcomes[target_id] = Outcome(target_id, Status.SKIPPED, summary=not_run)
      else:
        report.outcomes[target_id] = self._outcome_of(target, calls, expected)
    if reference.kind != ReferenceKind.LABELS:
      judge.add_remarks(report, expected.trace, [BY_DTYPE], tolerance_decides=False)
    return report

  def _outcome_of(self, target: BoundFile, calls: CallsToExamine, expected: Recording) -> Outcome:
    def answer(call: Call) -> Outputs:
      return target.for_call(call).run(call.inputs, CallRecord())

    side = _TracedSide(self._reference, target.file.id, answer, target)
    actual = side.recorded(calls, target.reset)
    findings = list(compare.findings(expected.trace, actual.trace))
    outcome = judge.judge_target(expected, actual, findings, may_quote=False)
    outcome.notes += sentences.lines_of(target.file.ready.notes)
    self._save(actual.trace, outcome, target, [finding.index for finding in findings])
    if outcome.status == Status.MISMATCH:
      case = FileCase(
        reference=self._reference_file,
        basis=self._basis(),
        target=target,
        calls=calls,
        expected=expected.trace,
        actual=actual.trace,
        folder=Path(str(outcome.trace_dir), REPRODUCER),
        settings=self._settings,
        is_made_up=self._request.is_made_up,
      )
      diagnosis = file_diagnosis.diagnose(case)
      outcome.diagnosis = sentences.explained(diagnosis) if diagnosis else None
    return outcome

  def _basis(self) -> Basis:
    if self._reference.kind == ReferenceKind.LABELS:
      return Basis.LABELS
    return Basis.RETRAINED if self._request.retrained else Basis.SAME_MODEL

  def _save(
    self, trace: Trace, outcome: Outcome, file: BoundFile | None, wrong_calls: Sequence[int]
  ) -> None:
    if file and self._settings.benchmark:
      _time(file, trace, outcome)
    self._store.save_trace(trace, outcome, wrong_calls)

  def compares_weights_of(self, target_id: str) -> bool:
    return file_diagnosis.has_weights(self._reference_file, [self._targets[target_id]])

  def compare_weights(self, target_id: str) -> Diagnosis | None:
    assert self._reference_file
    target = self._targets[target_id]
    return file_diagnosis.compare_weights(self._reference_file, target, self._settings)

  def doubts_about(self, target_id: str) -> Sequence[Doubt]:
    """Holds a target's metadata to the reference's, where the user has not overruled that."""
    if not self._reference_file or self._basis() != Basis.SAME_MODEL:
      return ()
    files = [self._reference_file, self._targets[target_id]]
    found = abilities.metadata_of([each.file.backend for each in files])
    described = [each for each in found if each.describes(self._reference.specs.name)]
    if len(described) < len(files):
      return ()
    # A file that takes integers may state the scaling of those, and not of the floats inside it.
    take_floats = not any(each.input_scales() for each in files)
    has_own_scaling = "pixel_range" in recorder.options_of(self._request)
    doubts = metadata_use.contradictions(
      *described,
      of_names=self._request.class_order is None,
      of_scaling=take_floats and not has_own_scaling,
    )
    return list(doubts)

  def notes_on(self, report: Report, judged_ids: Sequence[str]) -> list[Statement]:
    """Returns the reference's notes, and one on each target with functions that were not run.

    A target whose weights cannot be read, beside others whose can, gets a note of its own.
    """
    notes: list[Statement] = []
    if self._reference_file:
      own = self._reference_file.file
      notes += [NoteOnReference(own.name, note) for note in own.ready.notes]
    for target_id in judged_ids:
      target = self._targets[target_id]
      is_left_out = self.has_weights and not self.compares_weights_of(target_id)
      if is_left_out and self._basis() == Basis.SAME_MODEL:
        report[target_id].notes.append(sentences.sentence(WeightsCannotBeRead()))
      file = target.file.compiled
      run = [file.names.functions.get(method, method) for method in self._request.methods]
      run += [each.binding.function for each in target.by_method.values()]
      others = file_ends.other_functions(file, run)
      if others:
        notes.append(reference_facts.FunctionsNotValidated(target_id, tuple(others)))
    return notes


@dataclasses.dataclass
class _TracedSide:
  """The reference or a target, as a `Recording` calls it."""

  reference: Reference
  id: str
  answer: Callable[[Call], Outputs]
  file: BoundFile | None
  _call: Call | None = None

  def recorded(self, calls: CallsToExamine, reset: Callable[[], None]) -> Recording:
    """Makes the worst calls from the initial state, up to the first that fails."""
    recording = Recording(self, Trace(self, self.worst_samples))
    try:
      self.worst_samples(recording, calls, reset)
    except Exception as error:
      recording.error = error
      recording.fatal_call = len(recording.trace.calls) - 1
    return recording

  def worst_samples(
    self, recording: Recording, calls: CallsToExamine, reset: Callable[[], None]
  ) -> None:
    reset()
    for number, call in enumerate(calls.worst):
      if number > 0 and calls.resets_between:
        reset()
        recording.note_reset()
      self._call = call
      method = call.ends.specs.name if isinstance(call, FileLoopStep) else self.reference.specs.name
      recording.call(method, call.inputs, {})

  def has_method(self, name: str) -> bool:
    return name == self.reference.specs.name

  def invoke(
    self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], record: CallRecord
  ) -> Any:
    """Answers the call that `args` are from. A reference may need to know its samples too."""
    assert self._call
    outputs = self.answer(self._call)
    if self.reference.kind != ReferenceKind.LABELS:
      # By these names, `replay` matches the trace to a file.
      if isinstance(self._call, FileLoopStep):
        specs, interface = self._call.ends
      else:
        specs, interface = self.reference.specs, self.reference.interface()
      places = [[position, wanted.names[0]] for position, wanted in enumerate(specs.inputs)]
      record.interface = {**interface, "places": places}
    return outputs if len(outputs) != 1 else next(iter(outputs.values()))

  def compile_facts(self) -> tuple[dict[str, str] | None, dict[str, float]]:
    paths = {self.reference.specs.name: str(self.file.file.compiled.path)} if self.file else None
    return paths, {}

  def trace_fields(self) -> dict[str, Any]:
    return {
      "module_name": self.reference.name,
      "backend_name": self.file.file.name if self.file else self.reference.name,
      "backend_id": self.id,
      "backend_driver": self.file.file.backend.driver if self.file else None,
    }


def _time(file: BoundFile, trace: Trace, outcome: Outcome) -> None:
  """Times each call of a trace, up to the first that failed, on a copy of the file."""
  threads = benchmark.thread_count()
  timed = {method: each.on_threads(threads) for method, each in file.by_method.items()}
  outcome.timing_setup = file.file.backend.timing_setup(file.job.settings, threads)
  try:
    for index, call in enumerate(trace.calls):
      if not call.failure:
        time_once = functools.partial(_seconds_of, timed[call.method], call.inputs)
        benchmark.add_timing(trace, outcome, index, benchmark.repeated(time_once))
  except Exception as error:
    outcome.notes.append(sentences.sentence(TimingStopped(summarize_exception(error))))


def _seconds_of(file: BoundFile, inputs: Sequence[Any]) -> float:
  record = CallRecord()
  file.run(inputs, record)
  return record.seconds or 0.0
