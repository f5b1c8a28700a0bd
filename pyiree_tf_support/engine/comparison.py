"""One comparison: run the trace function on each backend, and have the recordings judged."""

import contextlib
import dataclasses
import functools
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.engine import judge, run_log
from pyiree_tf_support.engine.model_under_test import ModelUnderTest, Runners
from pyiree_tf_support.engine.report_builder import LONG_TRACE, OP_DUMP, ReportBuilder, Test
from pyiree_tf_support.models import changes
from pyiree_tf_support.models.model import Binder
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.op_dumps.dumping import dump_ops
from pyiree_tf_support.op_dumps.reader import read_op_dump
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support import timeline
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall
from pyiree_tf_support.traces.recording import CallRecord, Recording, TracedModule
from pyiree_tf_support.traces.trace import Trace

TraceFunction = Callable[[Any], Any]
CompileFor = Callable[[ModuleCall], CallRecord]


class _ModelChanged(BaseException):
  """Ends the reference's run of the trace function, which must not catch it."""


def _compiler_of(runner: Runner) -> CompileFor:
  binder = Binder(runner.executable.model)

  def compile_for(call: ModuleCall) -> CallRecord:
    bound = binder.bind(call.method, call.inputs, call.kwargs)
    return CallRecord(route=runner.executable.compile(bound.graph, bound.inputs))

  return compile_for


@dataclasses.dataclass
class Comparison:
  """Compares the backends on one trace function. After `run`, `builder` can publish the report.

  Attributes:
    wrap: Returns the object whose attributes the trace function's module has, besides methods.
    compiler_of: Under `--compile_only`, returns what compiles each call for a target.
    reseed: Whether to seed the random generators before each run of the trace function.
    is_rejected: The reference is expected to fail. If it does, nothing is compiled.
  """

  function: TraceFunction
  subject: ModelUnderTest | Runners
  settings: Settings
  test: Test
  wrap: Callable[[Runner], Any] = lambda runner: runner
  compiler_of: Callable[[Runner], CompileFor] = _compiler_of
  reseed: bool = True
  is_rejected: bool = False

  @instrumentation.paused()
  def run(self) -> Report:
    if not callable(self.function):
      raise TypeError(f"The trace function must be callable, not {self.function!r:.80}.")
    subject = self.subject
    with run_log.current().under_way(self.settings):
      if isinstance(subject, Runners):
        return self._run(subject, None)
      retrace = subject.retrace()
      with contextlib.suppress(_ModelChanged):
        return self._run(subject.runners(self.settings), retrace)
      subject.start_over()
      return self._run(subject.runners(self.settings), None)

  def _run(self, runners: Runners, retrace: changes.Retrace | None) -> Report:
    if len(set(ids := [runner.id for runner in runners])) < len(ids):
      raise ValueError(f"Two modules have one id in {ids}. Give each BackendInfo a backend_id.")
    builder = self.builder = ReportBuilder(self.test, runners, self.settings)
    builder.dumped = self._backend_to_dump(runners)
    self._retrace, self._is_stale, self._reads_state = retrace, False, False
    self._changed: str | None = None
    for runner in () if self.is_rejected else runners:
      runner.executable.start()
    for runner in () if self.is_rejected else runners:
      runner.executable.start_compiling()
    report = builder.begin(self._record(runners.reference, None))
    report.model = self._bound.digest()
    report.warnings += [
      f"{method} returns nothing, and no later call reads the variables that it changed, so its "
      "effect was not compared. End the trace with module.read_variables()."
      for method in dict.fromkeys(self._bound.unread.values())
    ]
    for runner in runners.targets:
      if self.is_rejected and not report.reference:
        report.outcomes[runner.id] = Outcome(
          runner.id, Status.INCONCLUSIVE, summary="the reference failed"
        )
      elif self.settings.compile_only:
        builder.add_compiled(runner, self.compiler_of(runner))
      elif not self._changed:
        builder.add(self._record(runner, builder.reference))
      if self._changed:
        summary = "the trace function changed the model"
        report.outcomes[runner.id] = Outcome(runner.id, Status.INCONCLUSIVE, summary=summary)
    if self._changed:
      report.problems.append(
        f"The trace function changed {self._changed}, which reaches no backend. Change the model, "
        "or restore its checkpoint, before compare_backends. To go back to the initial state, call "
        "module.reinitialize()."
      )
    return builder.finish()

  def _record(self, runner: Runner, reference: Recording | None) -> Recording:
    runner = runner.fresh()
    recording = Recording(
      runner, Trace(runner, self.function), reference.errors if reference else {}
    )
    _ = runner.session.model.declared_graphs  # A model that cannot be built is no finding.
    watch = changes.ChangesWhileRunning(runner.session.model)
    if reference is None:
      recording.around_call = functools.partial(self._reference_call, watch)
    if self.reseed:
      set_random_seed(self.settings.seed)
    with contextlib.ExitStack() as stack:
      if runner.id == self.builder.dumped:
        stack.enter_context(self._dumping(recording))
      if reference and len(reference.steps) > LONG_TRACE:
        stack.enter_context(runner.expecting(reference))
      self._call_function(recording, is_reference=reference is None)
    if self._is_stale:
      raise _ModelChanged
    if reference is None:
      if isinstance(self.subject, ModelUnderTest) and self.subject.may_change:
        watch.after_calls()
      self._changed = watch.found
      self._bound = runner.binder
    runner.reinitialize()  # Lets the worker free its copy of the state.
    return recording

  @contextlib.contextmanager
  def _reference_call(self, watch: changes.ChangesWhileRunning, call: ModuleCall) -> Iterator[None]:
    if call._follows_reset:
      watch.before_reset()
    described = (call.method, call.inputs, call.kwargs)
    with instrumentation.paused():
      graph = watch.before_call(*described)
      if self._retrace and not watch.found:
        self._is_stale |= not self._retrace.same_call(*described)
    if self._is_stale:
      raise _ModelChanged
    try:
      yield
    finally:
      with instrumentation.paused():
        watch.after_call(graph)

  def _call_function(self, recording: Recording, is_reference: bool) -> None:
    runner, trace = recording.runner, recording.trace
    try:
      with timeline.span(f"{trace.function_name} on {runner.id}", "trace"):
        self.function(TracedModule(self.wrap(runner), trace, _recording=recording))
        if is_reference and trace.calls and not judge.value_count(trace):
          # With nothing else to compare, what the calls did to the state is the result.
          self._reads_state = bool(runner.binder.written)
        if self._reads_state:
          recording.call(READ_VARIABLES, (), {})
    except (KeyboardInterrupt, SystemExit, _ModelChanged):
      raise
    except BaseException as error:  # pytest's failures and skips are not `Exception`s.
      skips = isinstance(error, unittest.SkipTest) or type(error).__name__ in ("Skipped", "XFailed")
      if skips and is_reference:
        raise
      recording.error, last = error, len(trace.calls) - 1
      # The trace function may have caught the error and raised another of its own.
      if recording.errors.get(last) in (error, error.__cause__ or error):
        recording.fatal_call = last

  def _backend_to_dump(self, runners: Runners) -> str | None:
    """Returns the first backend that can have its ops dumped, if a dump is due."""
    if not self.settings.dump_ops and not instrumentation.is_attached():
      return None
    for runner in runners:
      if runner.backend.is_tensorflow_itself:
        return runner.id
    raise ValueError(
      "Op dumps need tf or tf_eager. Name one in --reference_backend or --target_backends."
    )

  @contextlib.contextmanager
  def _dumping(self, recording: Recording) -> Iterator[None]:
    """Dumps the block's ops: to the caller's own dump if there is one, else beside the trace."""
    settings = self.settings
    with instrumentation.paused(False):
      if instrumentation.is_attached() or not settings.dump_ops:
        yield
        return
      folder = self.builder.trace_dir(recording.trace) / OP_DUMP
      filters = (settings.dump_op_regex, settings.dump_tensor_dtypes)
      with dump_ops(folder, settings.dump_ops, *filters, settings.dump_circular_buffer_size):
        yield
    print(f"Dumped {read_op_dump(folder).summary()}\n  in {folder}", file=sys.stderr)
