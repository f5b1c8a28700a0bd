"""Running one call of a traced graph on its backend, alone or against a reference."""

import dataclasses
from pathlib import Path

from pyiree_tf_support.backends.base import Arrays
from pyiree_tf_support.compat.compiled_module import BackendInfo, CompiledModule
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.comparison import Comparison
from pyiree_tf_support.engine.model_under_test import Modules
from pyiree_tf_support.reports.outcome import ComparisonError, Report
from pyiree_tf_support.support.errors import BackendError, Failure, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing.function_tracing.specialization import (
  Answer,
  OneCall,
  Specialization,
)
from pyiree_tf_support.traces.recording import TracedModule
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import Tolerance


@dataclasses.dataclass(frozen=True)
class Runner:
  """One call, with the settings and the artifacts folder that it is made under."""

  traced: Specialization
  inputs: Arrays
  tolerance: Tolerance
  settings: Settings
  folder: Path

  def module(self, info: BackendInfo) -> CompiledModule:
    return self.traced.module(info, self.settings, self.folder)

  def _call(self) -> OneCall:
    return OneCall(self.traced, self.inputs, dataclasses.asdict(self.tolerance))

  def refusal(self, info: BackendInfo) -> Failure | None:
    """Compiles, and returns why the backend declines to. Any worse failure is left for the call."""
    executable = self.module(info)._executable
    try:
      with self.traced.as_compiled():
        bound = executable.model.bind(self.traced.name, self.inputs, {})
        executable.compile(bound.graph, bound.inputs)
    except BackendError as error:
      return error.failure if error.failure.status == Status.UNSUPPORTED else None
    return None

  def run(self, info: BackendInfo) -> Answer:
    call, module = self._call(), self.module(info)
    with self.traced.as_compiled():
      try:
        call(TracedModule(module, Trace(module, call)))
      except BaseException:
        module.reinitialize()  # Its worker may have died.
        raise
    return call.answers[info.backend_id]

  def check(self, info: BackendInfo, reference: BackendInfo, name: str) -> tuple[Report, Answer]:
    """Raises `ComparisonError` unless the two agree."""
    call = self._call()
    modules = Modules(self.module(reference), [self.module(info)], str(self.folder))
    run_log.begin(self.settings)
    # The caller's next random input must not be the same as its last.
    comparison = Comparison(call, modules, self.settings, name, reseed=False)
    with self.traced.as_compiled():
      report = comparison.run()
    comparison.save(report)
    run_log.add(report, self.settings)
    if not report:
      raise ComparisonError(report) from comparison.reference_error
    return report, call.answers[info.backend_id]
