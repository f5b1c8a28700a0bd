"""One comparison: run the trace function on each backend, compare, diagnose and report."""

import contextlib
import dataclasses
import functools
import shutil
import sys
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.session import RouteError
from pyiree_tf_support.backends.tensorflow.backend import uses_onednn
from pyiree_tf_support.compat.compiled_module import CompiledModule
from pyiree_tf_support.diagnosis.case import Case, Side
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.engine import artifacts, benchmark, call_results, judge, reruns, run_page
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.engine.model_under_test import Modules, recipe_of, resolve
from pyiree_tf_support.models import changes
from pyiree_tf_support.models.model import Binder
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.outcome import Outcome, Report
from pyiree_tf_support.support import timeline
from pyiree_tf_support.support.errors import BackendError, Status, summarize_exception
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing import op_dumping
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall
from pyiree_tf_support.traces.recording import Recorder, TracedModule
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import text

TraceFunction = Callable[[Any], Any]
# Marks an outcome, on the backend of this name, if it is a known failure. Returns warnings.
Excuser = Callable[[str, Outcome, Sequence[CallResult]], list[str]]
_REPRODUCER = "reproducer"
_DIAGNOSED = (Status.MISMATCH, Status.ERROR, Status.CRASH, Status.TIMEOUT)


@dataclasses.dataclass(frozen=True)
class _Recording:
  run: judge.Run
  recorder: Recorder
  reads_state: bool = False

  @property
  def side(self) -> Side:
    return Side(self.recorder.module, self.run.trace, self.recorder.steps)


class _ModelChanged(BaseException):
  """Ends the reference's run of the trace function, which must not catch it."""


class Comparison:
  """Compares the backends on one trace function.

  Args:
    test: The name of the test, for the report.
    owner: Says which comparison this is, in words that a rerun repeats. It keeps the artifacts of
      different comparisons apart.
    origin: The file of the test or of the model, which tells apart tests of one name.
    reseed: Whether to seed the random generators before each run of the trace function.

  Attributes:
    reference_error: What ended the trace function on the reference, if anything did.
  """

  def __init__(
    self,
    trace_function: TraceFunction,
    modules: Modules,
    settings: Settings,
    test: str,
    owner: str | None = None,
    excuse: Excuser = lambda name, outcome, calls: [],
    reseed: bool = True,
    origin: Path | None = None,
  ) -> None:
    if not callable(trace_function):
      raise TypeError(f"The trace function must be callable, not {trace_function!r:.80}.")
    self._function, self._settings, self._excuse = trace_function, settings, excuse
    self._test, self._owner, self._reseed = test, owner or test, reseed
    self._origin, self._unresolved = origin, modules
    self._recipe = recipe_of(modules)
    self._retrace = self._recipe.retrace() if self._recipe else None
    self.reference_error: BaseException | None = None
    self._resolve()

  def _resolve(self) -> None:
    settings = self._settings
    self._modules, self._skipped = resolve(self._unresolved, settings)
    self._folder = Path(self._modules.artifacts_dir)
    self._request: str | None = None
    self._name: str | None = None
    self._warnings: list[str] = []
    self._meddled: str | None = None
    self._has_changed = False
    ids = [module.backend for module in (self._modules.ref_module, *self._modules.tar_modules)]
    if len(set(ids)) < len(ids):
      raise ValueError(f"Two modules have one id in {ids}. Give each BackendInfo a backend_id.")
    self._dumped = op_dumping.backend_to_dump(
      (self._modules.ref_module, *self._modules.tar_modules), settings
    )

  @instrumentation.paused()
  def run(self) -> Report:
    with run_page.under_way(self._settings):
      try:
        return self._run()
      except _ModelChanged:
        assert self._recipe
        self._recipe.start_over()
        self._retrace = None
        self._resolve()
      return self._run()

  def _run(self) -> Report:
    ref_module, targets = self._modules.ref_module, self._modules.tar_modules
    for module in (ref_module, *targets):
      module._executable.start()
    for module in (ref_module, *targets):
      module._executable.start_compiling()
    reference = self._record(ref_module, None)
    trace = self.reference_trace = reference.run.trace
    self._request = reruns.request_of(self._test, trace, self._settings)
    self.reference_error = reference.run.error
    report = Report(
      self._test,
      ref_module.module_name,
      trace.function_name,
      self._finish(judge.judge_reference(reference.run), reference),
      seed=self._settings.seed,
      artifacts_dir=str(self._folder),
      function_source=trace.function_source,
      origin=str(self._origin) if self._origin else None,
      request=self._request,
      onednn=uses_onednn(),
    )
    if trace.function_sourcefile and trace.function_line_numbers:
      report.function_location = f"{trace.function_sourcefile}:{trace.function_line_numbers[0]}"
    for module in targets:
      check = self._compile if self._settings.compile_only else self._check
      outcome = None if self._meddled else check(module, reference)
      if outcome is None or self._meddled:
        summary = "the trace function changed the model"
        outcome = Outcome(module.backend, Status.INCONCLUSIVE, summary=summary)
      report.outcomes[module.backend] = outcome
    if self._meddled:
      report.problems.append(
        f"The trace function changed {self._meddled}, which reaches no backend. Change the model, "
        "or restore its checkpoint, before compare_backends. To go back to the initial state, call "
        "module.reinitialize()."
      )
    for name, reason in self._skipped.items():
      report.outcomes[name] = Outcome(name, Status.SKIPPED, summary=reason)
    if not targets:
      report.problems.append("No target ran. Name one that can run here in --target_backends.")
    if report.reference and (empty := judge.emptiness(trace)):
      report.problems.append(empty)
    elif report.reference:
      tolerances = [(m.backend_info.rtol, m.backend_info.atol) for m in targets]
      report.warnings = judge.warnings(trace, tolerances)
    report.warnings += [line for module in targets for line in module._executable.warnings]
    report.warnings += dict.fromkeys(self._warnings)
    return report

  def save(self, report: Report) -> None:
    """Saves the report beside the traces."""
    results.save(report, self._result(Path(report.reference.trace_dir or report.function).name))

  def _result(self, name: str) -> Path:
    return self._folder / "results" / f"{name}{results.SUFFIX}"

  def _record(self, module: CompiledModule, reference: _Recording | None) -> _Recording:
    module = module.create_reinitialized()
    trace = Trace(module, self._function)
    recorder = Recorder(module, trace, reference.recorder.errors if reference else None)
    model = module._session().model
    _ = model.declared_graphs  # A model that cannot be built is no finding.
    meddling = changes.Meddling(model)
    if reference is None:
      recorder.before_call = functools.partial(self._before_reference_call, meddling)
    if self._reseed:
      set_random_seed(self._settings.seed)
    with contextlib.ExitStack() as stack:
      if module.backend == self._dumped:
        stack.enter_context(op_dumping.dumping(self._trace_dir(trace), self._settings))
      recording = self._run_function(recorder, reference)
    if self._has_changed:
      raise _ModelChanged
    meddling.after_calls(
      retrace=reference is None and bool(self._recipe and self._recipe.may_change)
    )
    self._meddled = self._meddled or meddling.found
    return recording

  def _before_reference_call(self, meddling: changes.Meddling, call: ModuleCall) -> None:
    with instrumentation.paused():
      if call._follows_reset:
        meddling.before_reset()
      meddling.before_call(call.method, call.inputs, call.kwargs)
      retrace = None if meddling.found else self._retrace
      if retrace and not retrace.same_call(call.method, call.inputs, call.kwargs):
        self._has_changed = True
        raise _ModelChanged

  def _run_function(self, recorder: Recorder, reference: _Recording | None) -> _Recording:
    module, trace = recorder.module, recorder.trace
    try:
      with timeline.span(f"{trace.function_name} on {module.backend}", "trace"):
        self._function(TracedModule(module, trace, _recorder=recorder))
        # With nothing else to compare, what the calls did to the state is the result.
        if reference.reads_state if reference else _shows_only_in_state(recorder):
          recorder.call(READ_VARIABLES, (), {})
          return _Recording(judge.Run(trace), recorder, reads_state=True)
    except (KeyboardInterrupt, SystemExit, _ModelChanged):
      raise
    except BaseException as error:  # pytest's failures and skips are not `Exception`s.
      skips = isinstance(error, unittest.SkipTest) or type(error).__name__ in ("Skipped", "XFailed")
      if skips and reference is None:
        raise
      last = len(trace.calls) - 1
      # The trace function may have caught the error and raised another of its own.
      fatal = last if recorder.errors.get(last) in (error, error.__cause__ or error) else None
      return _Recording(judge.Run(trace, error, fatal), recorder)
    return _Recording(judge.Run(trace), recorder)

  def _check(self, module: CompiledModule, reference: _Recording) -> Outcome:
    target = self._record(module, reference)
    with timeline.span(f"compare {module.backend}", "compare"):
      findings = list(compare.findings(reference.run.trace, target.run.trace))
    outcome = self._finish(judge.judge_target(reference.run, target.run, findings), target)
    calls = list(call_results.of_trace(reference.run.trace, target.run.trace, findings))
    self._warnings += self._excuse(module.backend_info.backend_name, outcome, calls)
    settings = self._settings
    is_setup = any(call.setup_error and call.index == outcome.call for call in calls)
    if outcome.status in _DIAGNOSED and not outcome and settings.diagnose and not is_setup:
      folder = Path(outcome.trace_dir or self._folder, _REPRODUCER)
      case = Case(reference.side, target.side, findings, outcome.route, folder, settings)
      outcome.diagnosis = _diagnose(case)
      rounding = outcome.diagnosis.verdict == "rounding" and not target.run.error
      outcome.accepted = settings.accept_rounding and rounding
    return outcome

  def _compile(self, module: CompiledModule, reference: _Recording) -> Outcome:
    """Compiles for the calls that the reference made."""
    outcome = Outcome(module.backend, Status.SKIPPED, summary="not run, under --compile_only")
    executable, calls = module._executable, []
    binder = Binder(executable.model)
    for index, call in enumerate(reference.recorder.steps):
      if call.failure:
        continue
      bound = binder.bind(call.method, call.inputs, call.kwargs)
      try:
        route = executable.compile(bound.graph, bound.inputs)
      except BackendError as error:
        failure = error.failure
        outcome.status, outcome.stage = failure.status, failure.stage
        outcome.summary = failure.details
        outcome.details = [f"{module.backend} failed on {call.method}", str(failure)]
        if isinstance(error, RouteError):
          outcome.route, outcome.detour = error.route, error.detour
        calls.append(CallResult.of(index, call.method, failure))
        break
      calls.append(CallResult(index, call.method, Status.SKIPPED))
      outcome.route = outcome.route if outcome.route == "xla" or not route else route
    self._warnings += self._excuse(module.backend_info.backend_name, outcome, calls)
    return outcome

  def _finish(self, outcome: Outcome, recording: _Recording) -> Outcome:
    """Adds how the module was compiled and how long it takes, and saves the trace."""
    trace, module = recording.run.trace, recording.recorder.module
    records = recording.recorder.records
    failed = trace.calls[outcome.call : outcome.call + 1] if outcome.call is not None else []
    if taken := [records[id(call)] for call in failed or trace.calls if records[id(call)].route]:
      shown = max(taken, key=lambda record: record.route == "xla")
      outcome.route, outcome.detour = shown.route, shown.detour
    outcome.notes += module._executable.notes
    outcome.notes += dict.fromkeys(note for record in records.values() for note in record.notes)
    self._warnings += [f"{module.backend} {line}" for r in records.values() for line in r.warnings]
    module.reinitialize()  # Lets the worker free its copy of the state.
    if self._settings.benchmark:
      benchmark.measure(module, trace, recording.recorder.steps, outcome)
    trace_dir = self._trace_dir(trace)
    with timeline.span(f"save {trace.backend_id}", "save"):
      self._remove_what_went_with_the_last_trace(trace_dir, module)
      trace.serialize(trace_dir)
      trace.save_plaintext(trace_dir, self._settings.summarize)
    if self._settings.log_all_traces:
      print(trace._format(self._settings.summarize), file=sys.stderr)
    outcome.trace_dir = str(trace_dir)
    return outcome

  def _remove_what_went_with_the_last_trace(self, trace_dir: Path, module: CompiledModule) -> None:
    shutil.rmtree(trace_dir / _REPRODUCER, ignore_errors=True)
    if module.backend != self._dumped:
      shutil.rmtree(trace_dir / op_dumping.FOLDER, ignore_errors=True)

  def _trace_dir(self, trace: Trace) -> Path:
    """The reference chooses the name. It passes over a failure that this run does not repeat."""
    parent = self._folder / text.file_name(trace.backend_id) / "traces"
    if self._name:
      return artifacts.claim(parent, self._name, self._owner)
    ran = [module.backend for module in self._modules.tar_modules]

    def is_kept(name: str) -> bool:
      return reruns.holds_other_failure(self._result(name), self._request, ran)

    folder = artifacts.claim(parent, trace.function_name, self._owner, None, self._request, is_kept)
    self._name = folder.name
    return folder


def _shows_only_in_state(recorder: Recorder) -> bool:
  module = recorder.module
  has_state = not module._is_hand_written() and module._session() and module._binder.written
  return bool(has_state and recorder.trace.calls) and not judge.value_count(recorder.trace)


def _diagnose(case: Case) -> Diagnosis:
  try:
    from pyiree_tf_support.diagnosis.diagnose import diagnose

    with timeline.span(f"diagnose {case.target.trace.backend_id}", "diagnosis"):
      return diagnose(case)
  except Exception as error:  # The test's result stands, whatever became of its explanation.
    reason = f"the diagnosis itself failed: {summarize_exception(error)}"
    return Diagnosis(reason=reason, lines=(f"Not diagnosed: {reason}",))
