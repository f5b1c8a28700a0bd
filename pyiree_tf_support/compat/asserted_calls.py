"""Putting a test that has no trace function through the engine, for its diagnosis and report.

Such a test calls the backends itself and asserts that some of the results agree. Those calls are
its trace. Its own assertion still decides whether it passes.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.compat.compiled_module import CompiledModule
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.report_builder import ReportBuilder, Test
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.reports import text
from pyiree_tf_support.support import flags
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import Tolerance

# Takes the tolerance of an assertion about one call, and the assertion's error if it failed.
Judge = Callable[[Tolerance, AssertionError | None], None]


class AssertedCalls:
  """One test's calls on one module. A user's own `CompiledModule` class has no part in them."""

  def __init__(self, modules: Iterable[Any], test: Test, function: Any, folder: Path) -> None:
    self._test, self._folder, self._reports = test, folder, 0
    # The calls that have been asserted, for each set of backends that was called together.
    self._calls: dict[tuple[Recording, ...], dict[int, Sequence[ModuleCall]]] = {}
    for module in modules:
      if isinstance(module, CompiledModule) and not module.backend_info._backend.module_class:
        module._recording = Recording(module._runner, Trace(module, function))

  def last_call(self, modules: Iterable[Any]) -> Judge:
    """Returns what judges the call that these modules have just made."""
    found = (
      vars(module).get("_recording") for module in modules if isinstance(module, CompiledModule)
    )
    group = tuple(recording for recording in found if recording and recording.steps)
    made, order = [each.steps[-1] for each in group], sum(len(each.steps) for each in group)

    def judge(tolerance: Tolerance, error: AssertionError | None) -> None:
      if len(group) > 1:
        for call in made:
          call.rtol, call.atol = tolerance.rtol, tolerance.atol
        self._calls.setdefault(group, {})[order] = made
        if error:
          self._report(group, error)

    return judge

  def close(self) -> None:
    for group in list(self._calls):
      self._report(group, None)

  @instrumentation.paused()
  def _report(self, group: Sequence[Recording], error: AssertionError | None) -> None:
    calls = [made for _, made in sorted(self._calls.pop(tuple(group)).items())]
    reference, *targets = recordings = [copy.copy(recording) for recording in group]
    for position, recording in enumerate(recordings):
      recording.trace = copy.copy(recording.trace)
      recording.trace.calls = [made[position] for made in calls]
    self._reports += 1
    name = self._test.name + (f" #{self._reports}" if self._reports > 1 else "")
    settings = flags.current_settings(accept_rounding=False, benchmark=False)
    runners = Runners(reference.runner, [each.runner for each in targets], self._folder)
    builder = ReportBuilder(dataclasses.replace(self._test, name=name), runners, settings)
    with run_log.current().under_way(settings):
      builder.begin(reference)
      for target in targets:
        builder.add(target)
    report = builder.finish()
    if error:
      if report:  # Two targets may disagree only with each other.
        report.problems.append(str(error))
      explained = [text.explanation(outcome) for outcome in report.values() if outcome.diagnosis]
      error.args = ("\n\n".join([str(error), *explained, f"Traces and logs: {self._folder}"]),)
      vars(error)["report"] = report
    builder.publish()
