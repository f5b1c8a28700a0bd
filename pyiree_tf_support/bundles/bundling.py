"""Running the reference, and compiling each of its calls for backends that do not run here."""

from pyiree_tf_support.backends import file_format
from pyiree_tf_support.backends.base import State
from pyiree_tf_support.bundles.script import Script
from pyiree_tf_support.bundles.script_writer import ScriptWriter
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.compat.compiled_module import CompiledModule
from pyiree_tf_support.engine import judge, saved_traces
from pyiree_tf_support.engine.check import Subject
from pyiree_tf_support.engine.model_under_test import resolve
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.reports import text
from pyiree_tf_support.reports.outcome import Outcome, Report
from pyiree_tf_support.support.errors import BackendError, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import describe_call
from pyiree_tf_support.traces.recording import TracedModule
from pyiree_tf_support.traces.trace import Trace


def compile_calls(
  subject: Subject, settings: Settings, console: Console
) -> tuple[Report, Trace, list[Script]]:
  """Returns how compiling went, the reference's trace, and a script for each backend."""
  modules, _ = resolve(subject.recipe.modules, settings)
  console.progress(f"Running on {modules.ref_module.backend}")
  trace, states = _record(subject, modules.ref_module, settings)
  report = saved_traces.judged(f"bundle {subject.file}", trace, [])
  report.seed, report.artifacts_dir = settings.seed, modules.artifacts_dir
  scripts = []
  if report:
    tolerances = [(m.backend_info.rtol, m.backend_info.atol) for m in modules.tar_modules]
    report.warnings = judge.warnings(trace, tolerances)
    for module in modules.tar_modules:
      console.progress(f"Compiling for {module.backend}")
      report.outcomes[module.backend], script = _compile(module, trace, states, report.warnings)
      scripts += [script] if script else []
  return report, trace, scripts


def _record(
  subject: Subject, module: CompiledModule, settings: Settings
) -> tuple[Trace, list[State]]:
  """Returns the trace, which ends at a call that fails, and the state after each call."""
  trace = Trace(module, None)
  states: list[State] = []
  trace.function_name = "bundle"
  traced = TracedModule(module, trace)
  set_random_seed(settings.seed)
  for call in subject.calls.in_order():
    try:
      call.make(traced)
    except Exception:
      if not (trace.calls and trace.calls[-1].failure):
        raise
      break
    states.append(module._session().read_state())
  return trace, states


def _compile(
  module: CompiledModule, trace: Trace, states: list[State], warnings: list[str]
) -> tuple[Outcome, Script | None]:
  runtime = file_format.of_backend(module.backend_info._backend)
  assert runtime
  writer = ScriptWriter(module, runtime)
  for index, (call, state) in enumerate(zip(trace, states, strict=True)):
    try:
      warnings += [f"{module.backend} {line}" for line in writer.add(call, state)]
    except BackendError as error:
      failure = error.failure
      outcome = Outcome(module.backend, failure.status, failure.stage, summary=failure.details)
      outcome.route, outcome.detour = getattr(error, "route", None), getattr(error, "detour", None)
      outcome.call = index
      outcome.details = [f"{module.backend} failed on {describe_call(call)}", str(failure)]
      return outcome, None
  script = writer.script()
  summary = "compiled" + (f" {text.XLA_ROUTE}" if script.route == "xla" else "")
  return Outcome(module.backend, Status.SKIPPED, route=script.route, summary=summary), script
