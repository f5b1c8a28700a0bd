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
from pyiree_tf_support.engine.report_builder import CompileFor, ReportBuilder
from pyiree_tf_support.engine.report_store import LONG_TRACE, OP_DUMP, Test
from pyiree_tf_support.models import changes
from pyiree_tf_support.models.model import Binder
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.op_dumps.dumping import dump_ops
from pyiree_tf_support.op_dumps.reader import read_op_dump
from pyiree_tf_support.reports.comparison_facts import (
  EffectNotRead,
  FunctionChangedModel,
  Hindrance,
)
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support import timeline
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall
from pyiree_tf_support.traces.recording import CallRecord, Recording, TracedModule
from pyiree_tf_support.traces.trace import Trace

TraceFunction = Callable[[TracedModule], object]


class _ModelChanged(BaseException):
  """The model is no longer what was compiled. The trace function must not catch this."""


def _compiler_of(runner: Runner) -> CompileFor:
  """Returns a function that compiles the runner's program for a call, without running it."""
  binder = Binder(runner.executable.model)

  def compile_for(call: ModuleCall) -> CallRecord:
    bound = binder.bind(call.method, call.inputs, call.kwargs)
    return CallRecord(route=runner.executable.compile(bound.graph, bound.inputs))

  return compile_for


@dataclasses.dataclass
class Comparison:
  """A trace function, and the backends to compare on it.

  Attributes:
    wrap: Returns the object whose attributes the trace function's module has, besides methods.
    compiler_of: Under `--compile_only`, returns what compiles each call for a target.
    reseed: Whether to seed the random generators before each run of the trace function.
    is_rejected: The reference is expected to fail. If it does, nothing is compiled.
    builder: After `run`, it can publish the report.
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
    """Returns the report. It starts over once if the model turns out to have changed."""
    if not callable(self.function):
      raise TypeError(f"The trace function must be callable, not {self.function!r:.80}.")
    subject = self.subject
    with run_log.current().under_way(self.settings):
      if isinstance(subject, Runners):
        return self._run_on(subject, retrace=None)
      retrace = subject.retrace()
      with contextlib.suppress(_ModelChanged):
        return self._run_on(subject.runners(self.settings), retrace)
      subject.start_over()
      return self._run_on(subject.runners(self.settings), retrace=None)

  def _run_on(self, runners: Runners, retrace: changes.Retrace | None) -> Report:
    """Records the reference and each target, and returns the finished report.

    With a `retrace`, each of the reference's calls is checked against a newly built model, and
    `_ModelChanged` is raised if its graph is no longer the one that was compiled.
    """
    ids = [runner.id for runner in runners]
    if len(set(ids)) < len(ids):
      raise ValueError(f"Two modules have one id in {ids}. Give each BackendInfo a backend_id.")
    self.builder = ReportBuilder(self.test, runners, self.settings)
    self.builder.dumped = _backend_to_dump(runners, self.settings)
    if not self.is_rejected:
      # All the workers start first, so that they load their tools while the model is exported.
      for runner in runners:
        runner.executable.start()
      for runner in runners:
        runner.executable.start_compiling()
    recorder = _TraceRecorder(self, retrace)
    report = self.builder.begin(recorder.record_reference(runners.reference))
    report.model = recorder.reference_binder.digest()
    # These methods changed a variable that no later call used, so their effect was not compared.
    for method in dict.fromkeys(recorder.reference_binder.unread.values()):
      report.warnings.append(sentence(EffectNotRead(method)))
    for runner in runners.targets:
      self._add_target(runner, recorder)
    if recorder.changed_part:
      report.problems.append(sentence(FunctionChangedModel(recorder.changed_part)))
    return self.builder.finish()

  def _add_target(self, runner: Runner, recorder: "_TraceRecorder") -> None:
    """Adds one target's outcome to the report, recording its trace unless that is pointless."""
    report = self.builder.report
    reference_has_failed = not report.reference
    if self.is_rejected and reference_has_failed:
      report.outcomes[runner.id] = judge.prevented_outcome(runner.id, Hindrance.REFERENCE_FAILED)
    elif self.settings.compile_only:
      self.builder.add_compiled(runner, self.compiler_of(runner))
    elif not recorder.changed_part:
      self.builder.add(recorder.record_target(runner, self.builder.reference))
    # No compiled program sees a change to the model, so this replaces any outcome from above.
    if recorder.changed_part:
      report.outcomes[runner.id] = judge.prevented_outcome(runner.id, Hindrance.MODEL_CHANGED)


class _TraceRecorder:
  """Runs a comparison's trace function on the reference, and then on each target.

  Attributes:
    reference_binder: It knows the graphs that the reference's calls ran.
    changed_part: What the trace function changed in the model itself, if anything.
  """

  reference_binder: Binder

  def __init__(self, comparison: Comparison, retrace: changes.Retrace | None) -> None:
    self._comparison = comparison
    self._settings = comparison.settings
    self._retrace = retrace
    self._is_stale = False  # A method now traces to another graph than the one that was compiled.
    self._reads_state = False  # Each trace ends by reading the variables.
    self.changed_part: Fact | None = None

  def record_reference(self, runner: Runner) -> Recording:
    """Runs the trace function on the reference, watching the model for changes.

    Sets `reference_binder` and `changed_part`. Raises `_ModelChanged` if the model's compiled
    programs are out of date.
    """
    recording = self._new_recording(runner, reference_errors={})
    runner = recording.runner
    watch = changes.ChangesWhileRunning(runner.session.model)
    recording.around_call = functools.partial(self._watching_call, watch)
    self._seed()
    with self._dumping_if_due(recording):
      self._call_function(recording, is_reference=True)
    if self._is_stale:
      raise _ModelChanged
    subject = self._comparison.subject
    if isinstance(subject, ModelUnderTest) and subject.may_change:
      watch.after_calls()
    self.changed_part = watch.found
    self.reference_binder = runner.binder
    runner.reinitialize()  # Lets the worker free its copy of the state.
    return recording

  def record_target(self, runner: Runner, reference: Recording) -> Recording:
    """Runs the trace function on a target, from the model's initial state."""
    recording = self._new_recording(runner, reference.errors)
    runner = recording.runner
    self._seed()
    with contextlib.ExitStack() as stack:
      stack.enter_context(self._dumping_if_due(recording))
      # In a long trace, the worker is sent the calls that are expected next, to save time.
      if len(reference.steps) > LONG_TRACE:
        stack.enter_context(runner.expecting(reference))
      self._call_function(recording, is_reference=False)
    runner.reinitialize()  # Lets the worker free its copy of the state.
    return recording

  def _new_recording(self, runner: Runner, reference_errors: dict[int, Exception]) -> Recording:
    """Returns an empty recording, on a copy of the runner that is in the initial state."""
    runner = runner.fresh()
    recording = Recording(runner, Trace(runner, self._comparison.function), reference_errors)
    # Build the model now. Inside a call, an error in that would be recorded as the backend's.
    _ = runner.session.model.declared_graphs
    return recording

  def _seed(self) -> None:
    if self._comparison.reseed:
      set_random_seed(self._settings.seed)

  @contextlib.contextmanager
  def _watching_call(self, watch: changes.ChangesWhileRunning, call: ModuleCall) -> Iterator[None]:
    """Looks for changes to the model before and after one of the reference's calls."""
    if call._follows_reset:
      watch.before_reset()
    with instrumentation.paused():
      graph = watch.before_call(call.method, call.inputs, call.kwargs)
      if self._retrace and not watch.found:
        is_same = self._retrace.same_call(call.method, call.inputs, call.kwargs)
        if not is_same:
          self._is_stale = True
    if self._is_stale:
      raise _ModelChanged
    try:
      yield
    finally:
      with instrumentation.paused():
        watch.after_call(graph)

  def _call_function(self, recording: Recording, is_reference: bool) -> None:
    """Runs the trace function. What it raises goes into the recording.

    The run on the reference also decides `_reads_state`, which the targets' runs then follow.
    """
    runner, trace = recording.runner, recording.trace
    try:
      with timeline.span(f"{trace.function_name} on {runner.id}", "trace"):
        module = TracedModule(self._comparison.wrap(runner), trace, _recording=recording)
        self._comparison.function(module)
        if is_reference and trace.calls and not judge.value_count(trace):
          # With nothing else to compare, what the calls did to the state is the result.
          self._reads_state = bool(runner.binder.written)
        if self._reads_state:
          recording.call(READ_VARIABLES, (), {})
    except (KeyboardInterrupt, SystemExit, _ModelChanged):
      raise
    except BaseException as error:  # pytest's failures and skips are not `Exception`s.
      if is_reference and _is_skip(error):
        raise
      _record_error(recording, error)

  @contextlib.contextmanager
  def _dumping_if_due(self, recording: Recording) -> Iterator[None]:
    """Dumps the block's ops: to the caller's own dump if there is one, else beside the trace."""
    settings, builder = self._settings, self._comparison.builder
    if recording.runner.id != builder.dumped:
      yield
      return
    with instrumentation.paused(False):
      if instrumentation.is_attached() or not settings.dump_ops:
        yield
        return
      folder = builder.trace_dir(recording.trace) / OP_DUMP
      filters = (settings.dump_op_regex, settings.dump_tensor_dtypes)
      with dump_ops(folder, settings.dump_ops, *filters, settings.dump_circular_buffer_size):
        yield
    print(f"Dumped {read_op_dump(folder).summary()}\n  in {folder}", file=sys.stderr)


def _is_skip(error: BaseException) -> bool:
  """Whether unittest or pytest was told to skip the test. pytest need not be installed."""
  return isinstance(error, unittest.SkipTest) or type(error).__name__ in ("Skipped", "XFailed")


def _record_error(recording: Recording, error: BaseException) -> None:
  """Notes what ended the trace function, and whether that came from its last call."""
  recording.error = error
  last = len(recording.trace.calls) - 1
  raised_by_call = recording.errors.get(last)
  # The trace function may have caught the call's error, and raised one of its own from it.
  if raised_by_call is not None and raised_by_call in (error, error.__cause__):
    recording.fatal_call = last


def _backend_to_dump(runners: Runners, settings: Settings) -> str | None:
  """Returns the id of the first backend that can have its ops dumped, if a dump is due."""
  if not settings.dump_ops and not instrumentation.is_attached():
    return None
  for runner in runners:
    if runner.backend.is_tensorflow_itself:
      return runner.id
  raise ValueError(
    "Op dumps need tf or tf_eager. Name one in --reference_backend or --target_backends."
  )
