"""Running one call of a traced graph on its backend, alone or against a reference.

A function under `@trace` gets one graph, a `Specialization`, for each set of argument shapes. The
engine runs only trace functions, so each call of that graph is wrapped as one, a `OneCall`.
"""

import dataclasses
from pathlib import Path

from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.engine.comparison import Comparison
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.reports.report import ComparisonError, Report
from pyiree_tf_support.support.errors import BackendError, Failure, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing.function_tracing.specialization import (
  BackendAnswer,
  OneCall,
  Specialization,
)
from pyiree_tf_support.traces.recording import TracedModule
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import Tolerance


@dataclasses.dataclass(frozen=True)
class CompiledCall:
  """One call, with the settings and the artifacts folder that it is made under.

  The user's variables may have changed since the graph was traced. So each method works inside
  `as_compiled`, which puts back the values that the programs start from. `OneCall` reads the
  present values when it is made, and so must be made outside that block.
  """

  traced: Specialization
  inputs: Arrays
  tolerance: Tolerance
  settings: Settings
  folder: Path

  def runner(self, named: NamedBackend) -> Runner:
    return self.traced.runner(named, self.settings, self.folder)

  def _trace_function(self) -> OneCall:
    return OneCall(self.traced, self.inputs, self.tolerance)

  def refusal(self, named: NamedBackend) -> Failure | None:
    """Compiles the call, and returns the failure if the backend says that it is unsupported.

    Returns None if it compiles, and also for any other failure, which the call itself then raises.
    """
    executable = self.runner(named).executable
    try:
      with self.traced.as_compiled():
        bound = executable.model.bind(self.traced.name, self.inputs, {})
        executable.compile(bound.graph, bound.inputs)
    except BackendError as error:
      return error.failure if error.failure.status == Status.UNSUPPORTED else None
    return None

  def run(self, named: NamedBackend) -> BackendAnswer:
    """Makes the call on one backend, and compares nothing."""
    call = self._trace_function()
    runner = self.runner(named)
    with self.traced.as_compiled():
      try:
        call(TracedModule(runner, Trace(runner, call)))
      except BaseException:
        runner.reinitialize()  # Its worker may have died, so the next call must load afresh.
        raise
    return call.answers[named.id]  # A trace function returns nothing, so `OneCall` keeps it there.

  def check(
    self, named: NamedBackend, reference: NamedBackend, name: str
  ) -> tuple[Report, BackendAnswer]:
    """Makes the call on both backends, and raises `ComparisonError` unless they agree."""
    call = self._trace_function()
    runners = Runners(self.runner(reference), [self.runner(named)], self.folder)
    # A comparison normally seeds the global random generators. Here that would happen on every
    # call, and a caller that draws its inputs from them would get the same ones each time.
    comparison = Comparison(call, runners, self.settings, Test(name), reseed=False)
    with self.traced.as_compiled():
      report = comparison.run()
    comparison.builder.publish()
    if not report:
      raise ComparisonError(report) from comparison.builder.reference.error
    return report, call.answers[named.id]
