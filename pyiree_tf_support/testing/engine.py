"""One comparison: run the trace function on each backend, compare, diagnose and report."""

import contextlib
import dataclasses
import sys
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.compiled_module import CompiledModule
from pyiree_tf_support.backends.seeds import set_random_seed
from pyiree_tf_support.backends.session import RouteError
from pyiree_tf_support.backends.settings import Settings
from pyiree_tf_support.backends.tensorflow import instrumentation
from pyiree_tf_support.diagnosis.case import Case, Side
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.reports import judge, results
from pyiree_tf_support.reports.outcome import Outcome, Report
from pyiree_tf_support.testing import artifacts, benchmark, op_dumping
from pyiree_tf_support.testing.modules import Modules, resolve
from pyiree_tf_support.traces import compare, timeline
from pyiree_tf_support.traces.failure import BackendError, Status, summarize_exception
from pyiree_tf_support.traces.recording import Recorder, TracedModule
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import text

TraceFunction = Callable[[Any], Any]
# Returns the declared reason if an outcome, on the backend of this name, is a known failure.
Excuser = Callable[[str, Outcome], str | None]

_DIAGNOSED = (Status.MISMATCH, Status.ERROR, Status.CRASH, Status.TIMEOUT)


@dataclasses.dataclass(frozen=True)
class _Recording:
  run: judge.Run
  recorder: Recorder

  @property
  def side(self) -> Side:
    return Side(self.recorder.module, self.run.trace, self.recorder.steps)


class Comparison:
  """Compares the backends on one trace function.

  Args:
    test: The name of the test, for the report.
    owner: Says which comparison this is, in words that a rerun repeats. It keeps the artifacts of
      different comparisons apart.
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
    excuse: Excuser = lambda name, outcome: None,
    reseed: bool = True,
  ) -> None:
    if not callable(trace_function):
      raise TypeError(f"The trace function must be callable, not {trace_function!r:.80}.")
    self._function, self._settings, self._excuse = trace_function, settings, excuse
    self._test, self._owner, self._reseed = test, owner or test, reseed
    self._modules, self._skipped = resolve(modules, settings)
    self._folder = Path(self._modules.artifacts_dir)
    self.reference_error: BaseException | None = None
    ids = [module.backend for module in (self._modules.ref_module, *self._modules.tar_modules)]
    if len(set(ids)) < len(ids):
      raise ValueError(f"Two modules have one id in {ids}. Give each BackendInfo a backend_id.")
    self._dumped = op_dumping.backend_to_dump(
      (self._modules.ref_module, *self._modules.tar_modules), settings
    )

  @instrumentation.paused()
  def run(self) -> Report:
    ref_module, targets = self._modules.ref_module, self._modules.tar_modules
    for module in (ref_module, *targets):
      module._executable.start()
    reference = self._record(ref_module, None)
    trace = reference.run.trace
    self.reference_error = reference.run.error
    report = Report(
      self._test,
      ref_module.module_name,
      trace.function_name,
      self._finish(judge.judge_reference(reference.run), reference),
      seed=self._settings.seed,
      artifacts_dir=str(self._folder),
      function_source=trace.function_source,
    )
    if trace.function_sourcefile and trace.function_line_numbers:
      report.function_location = f"{trace.function_sourcefile}:{trace.function_line_numbers[0]}"
    for module in targets:
      check = self._compile if self._settings.compile_only else self._check
      report.outcomes[module.backend] = check(module, reference)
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
    return report

  def save(self, report: Report) -> None:
    """Saves the report beside the traces."""
    name = Path(report.reference.trace_dir or report.function).name
    results.save(report, self._folder / "results" / f"{name}{results.SUFFIX}")

  def _record(self, module: CompiledModule, reference: _Recording | None) -> _Recording:
    module = module.create_reinitialized()
    trace = Trace(module, self._function)
    recorder = Recorder(module, trace, reference.recorder.errors if reference else None)
    _ = module._session().model.declared_graphs  # A model that cannot be built is no finding.
    if self._reseed:
      set_random_seed(self._settings.seed)
    with contextlib.ExitStack() as stack:
      if module.backend == self._dumped:
        stack.enter_context(op_dumping.dumping(self._trace_dir(trace), self._settings))
      return self._run_function(recorder, reference)

  def _run_function(self, recorder: Recorder, reference: _Recording | None) -> _Recording:
    module, trace = recorder.module, recorder.trace
    try:
      with timeline.span(f"{trace.function_name} on {module.backend}", "trace"):
        self._function(TracedModule(module, trace, _recorder=recorder))
    except (KeyboardInterrupt, SystemExit):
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
    outcome.known_failure = self._excuse(module.backend_info.backend_name, outcome)
    if outcome.known_failure and outcome.status == Status.MISMATCH:
      _withdraw_excuse_after_failure(outcome, reference.run.trace, target.run.trace)
    settings = self._settings
    if outcome.status in _DIAGNOSED and not outcome and settings.diagnose:
      folder = Path(outcome.trace_dir or self._folder, "reproducer")
      case = Case(reference.side, target.side, findings, outcome.route, folder, settings)
      outcome.diagnosis = _diagnose(case)
      rounding = outcome.diagnosis.verdict == "rounding" and not target.run.error
      outcome.accepted = settings.accept_rounding and rounding
    return outcome

  def _compile(self, module: CompiledModule, reference: _Recording) -> Outcome:
    """Compiles for the calls that the reference made."""
    outcome = Outcome(module.backend, Status.SKIPPED, summary="not run, under --compile_only")
    executable = module._executable
    for call in reference.recorder.steps:
      if call.failure:
        continue
      bound = executable.model.bind(call.method, call.inputs, call.kwargs)
      try:
        route = executable.compile(bound.graph, bound.inputs)
      except BackendError as error:
        failure = error.failure
        outcome.status, outcome.stage = failure.status, failure.stage
        outcome.summary = failure.details
        outcome.details = [f"{module.backend} failed on {call.method}", str(failure)]
        if isinstance(error, RouteError):
          outcome.route, outcome.detour = error.route, error.detour
        break
      outcome.route = route if outcome.route != "xla" else outcome.route
    outcome.known_failure = self._excuse(module.backend_info.backend_name, outcome)
    return outcome

  def _finish(self, outcome: Outcome, recording: _Recording) -> Outcome:
    """Adds how the module was compiled and how long it takes, and saves the trace."""
    trace, module = recording.run.trace, recording.recorder.module
    routes, methods = module._session().routes, module._session().model.methods
    failed = trace.calls[outcome.call : outcome.call + 1] if outcome.call is not None else []
    taken = [
      routes.get(methods[c.method].name) for c in failed or trace.calls if c.method in methods
    ]
    if any(taken):
      outcome.route, outcome.detour = max(filter(None, taken), key=lambda route: route[0] == "xla")
    outcome.notes += module._executable.notes
    module.reinitialize()  # Lets the worker free its copy of the state.
    if self._settings.benchmark:
      benchmark.measure(module, trace, recording.recorder.steps, outcome)
    trace_dir = self._trace_dir(trace)
    with timeline.span(f"save {trace.backend_id}", "save"):
      trace.serialize(trace_dir)
      trace.save_plaintext(trace_dir, self._settings.summarize)
    if self._settings.log_all_traces:
      print(trace._format(self._settings.summarize), file=sys.stderr)
    outcome.trace_dir = str(trace_dir)
    return outcome

  def _trace_dir(self, trace: Trace) -> Path:
    parent = self._folder / text.file_name(trace.backend_id) / "traces"
    return artifacts.claim(parent, trace.function_name, self._owner)


def _withdraw_excuse_after_failure(outcome: Outcome, reference: Trace, target: Trace) -> None:
  """Looks at every call, since the findings stop where a wrong result made the inputs part."""
  rejected = {index for index, call in enumerate(reference.calls) if call.failure}
  for index, call in enumerate(target.calls):
    if call.failure and not (call.failure.is_rejection and index in rejected):
      outcome.known_failure = None
      outcome.notes.append(
        f"a known mismatch does not excuse the {call.failure.status} on call {index + 1}. "
        "Give each a test of its own"
      )
      return


def _diagnose(case: Case) -> Diagnosis:
  try:
    from pyiree_tf_support.diagnosis.diagnose import diagnose

    with timeline.span(f"diagnose {case.target.trace.backend_id}", "diagnosis"):
      return diagnose(case)
  except Exception as error:  # The test's result stands, whatever became of its explanation.
    reason = f"the diagnosis itself failed: {summarize_exception(error)}"
    return Diagnosis(reason=reason, lines=(f"Not diagnosed: {reason}",))
