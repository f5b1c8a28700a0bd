"""Putting a test that has no trace function through the engine, for its diagnosis and report.

Such a test calls the backends itself and asserts that some of the results agree. Those calls are
its trace. Its own assertion still decides whether it passes.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.report_builder import ReportBuilder
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.reports import text
from pyiree_tf_support.support import flags
from pyiree_tf_support.testing.compiled_module import CompiledModule
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import Tolerance

# Takes the tolerance of an assertion about one call, and the assertion's error if it failed.
AssertionListener = Callable[[Tolerance, AssertionError | None], None]
# The backends that were called together. The first stands as the reference.
_Group = tuple[Recording, ...]


class AssertedCalls:
  """The calls on one module whose results one test has compared by an assertion.

  The constructor gives each module a `_recording`, to which the module adds every call from then
  on. A module of a user's own `CompiledModule` class gets none, and so is never reported.
  """

  def __init__(
    self, modules: Iterable[object], test: Test, function: Callable[..., Any], folder: Path
  ) -> None:
    self._test = test
    self._folder = folder
    self._report_count = 0
    # For each group, its asserted calls by their order. Each has a `ModuleCall` for each backend.
    self._calls: dict[_Group, dict[int, Sequence[ModuleCall]]] = {}
    for module in modules:
      # Only our own classes make their calls through a runner, where they can be recorded.
      if (
        isinstance(module, CompiledModule)
        and not module.backend_info._backend.predecessor.module_class
      ):
        module._recording = Recording(module._runner, Trace(module, function))

  def last_call(self, modules: Iterable[object]) -> AssertionListener:
    """Returns what to tell of an assertion about the call that these modules have just made.

    The caller passes the listener the assertion's tolerance and error. The listener keeps the call
    for the report, and if there is an error, reports at once and adds the diagnosis to it.
    """
    group = _group_of(modules)
    latest_calls = [recording.steps[-1] for recording in group]
    # This grows with each call, so it sorts the calls even if they are asserted in another order.
    order = sum(len(recording.steps) for recording in group)

    def on_assertion(tolerance: Tolerance, error: AssertionError | None) -> None:
      if len(group) < 2:  # The engine needs a reference and a target.
        return
      for call in latest_calls:
        call.rtol = tolerance.rtol
        call.atol = tolerance.atol
      self._calls.setdefault(group, {})[order] = latest_calls
      if error:
        self._report(group, error)

    return on_assertion

  def close(self) -> None:
    """Reports the calls whose assertions have held."""
    for group in list(self._calls):
      self._report(group, None)

  @instrumentation.paused()
  def _report(self, group: _Group, error: AssertionError | None) -> None:
    """Publishes a comparison of the group's asserted calls, and adds its diagnosis to `error`."""
    reference, *targets = self._take_recordings(group)
    self._report_count += 1
    test = self._test
    if self._report_count > 1:
      test = dataclasses.replace(test, name=f"{test.name} #{self._report_count}")
    # The test's own assertion has decided, so the report may not excuse a mismatch as rounding.
    settings = flags.current_settings(accept_rounding=False, benchmark=False)
    runners = Runners(reference.runner, [target.runner for target in targets], self._folder)
    builder = ReportBuilder(test, runners, settings)
    with run_log.current().under_way(settings):
      builder.begin(reference)
      for target in targets:
        builder.add(target)
    report = builder.finish()
    if error:
      # The engine compares only with the reference, so it passes two targets that disagree only
      # with each other. The report must still fail.
      has_passed = bool(report)
      if has_passed:
        report.problems.append(str(error))
      explained = [text.explanation(outcome) for outcome in report.values() if outcome.diagnosis]
      error.args = ("\n\n".join([str(error), *explained, f"Traces and logs: {self._folder}"]),)
      vars(error)["report"] = report  # Tests read `error.report`, which its class does not declare.
    builder.publish()

  def _take_recordings(self, group: _Group) -> list[Recording]:
    """Returns copies of the recordings with only the asserted calls, which are then forgotten."""
    by_order = self._calls.pop(group)
    recordings = []
    for position, original in enumerate(group):
      recording = copy.copy(original)
      recording.trace = copy.copy(original.trace)
      recording.trace.calls = [by_order[order][position] for order in sorted(by_order)]
      recordings.append(recording)
    return recordings


def _group_of(modules: Iterable[object]) -> _Group:
  """Returns the recording of each module that has one, and has made a call."""
  group = []
  for module in modules:
    if isinstance(module, CompiledModule) and module._recording and module._recording.steps:
      group.append(module._recording)
  return tuple(group)
