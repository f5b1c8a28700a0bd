"""Deciding whether a `Miss`, a program that went wrong in the quick screen, shows a bug.

The engine compares and diagnoses the program, as it would a user's test.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.programs import Arrays, Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.graph import history
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict
from pyiree_tf_support.engine import selection
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.engine.comparison import Comparison, TraceFunction
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.report_builder import ReportBuilder
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.hunting import bug_test_file, deviation
from pyiree_tf_support.hunting.findings import FoundBug
from pyiree_tf_support.hunting.miss import Miss
from pyiree_tf_support.hunting.program import RandomProgram
from pyiree_tf_support.hunting.screening import calibrated_on, call_count
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import TracedModule

# Ops that nearly every graph has, and that so tell no bug from another.
_PLUMBING = ("Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp", "Shape")
_OPS_IN_NAME = 8  # So many of a program's ops name its test, which keeps that to one line.


@dataclasses.dataclass(frozen=True)
class Examined:
  """The result of comparing and diagnosing a miss.

  Attributes:
    builder: It holds the comparison's report, which is not yet saved.
    bug: The bug that the miss shows, or None.
    is_explained: There is no bug, and rounding or a refusal accounts for the miss.
    passes: There is no bug, and the program did not go wrong this time.
  """

  builder: ReportBuilder
  bug: FoundBug | None = None
  is_explained: bool = False
  passes: bool = False


def confirm(
  named: NamedBackend,
  miss: Miss,
  settings: Settings,
  folder: Path,
  backend_files: Sequence[Path] = (),
) -> Examined:
  """Writes the program as a test in `folder`, and compares and diagnoses what was written."""
  program = miss.program
  settings = abilities.on_route(named.backend, settings, miss.route)
  folder.mkdir(parents=True)
  path = folder / "found_test.py"
  bug_test_file.write(path, program, named, settings, backend_files)

  written = python_files.run(path, may_import_neighbours=False)
  model = Model(written.Program)
  graph = model.methods["f"].declared_graph()
  backend = calibrated_on(named.backend, model, graph, written.INPUTS)
  settings = dataclasses.replace(settings, diagnose=True)
  runners = _runners(model, dataclasses.replace(named, backend=backend), settings, folder)
  test = Test(_test_name(program), origin=path)
  comparison = Comparison(_calls_of(program, written.INPUTS), runners, settings, test)
  outcome = comparison.run()[named.id]

  diagnosis = outcome.diagnosis
  passes = bool(outcome)
  if passes or not diagnosis or not _is_bug(outcome.status, diagnosis, miss, graph, backend):
    return Examined(comparison.builder, is_explained=_is_explained(outcome), passes=passes)
  op_types = _blamed_op_types(diagnosis, graph)
  symptom = miss.deviation.symptom if outcome.status == Status.MISMATCH else outcome.status
  # A refusal that gets here is a fault even if the diagnosis could not show one: the backend takes
  # each of these ops alone (see `_is_bug`).
  verdict = Verdict.FAULT if outcome.status == Status.UNSUPPORTED else diagnosis.verdict
  bug = FoundBug(
    backend=named.id,
    status=str(outcome.status),
    verdict=str(verdict),
    op_types=op_types,
    seed=program.seed,
    summary=_summary(outcome, comparison.builder.calls[named.id]),
    reproducer=diagnosis.reproducer,
    test=str(path),
    variants=[f"{symptom} in {' + '.join(sorted(op_types))}"],
  )
  return Examined(comparison.builder, bug)


def _runners(model: Model, target: NamedBackend, settings: Settings, folder: Path) -> Runners:
  def runner(named: NamedBackend) -> Runner:
    return Runner(model, named, Job(settings, named.id, folder))

  return Runners(runner(selection.reference(settings)), [runner(target)], folder)


def _test_name(program: RandomProgram) -> str:
  ops = ", ".join(line.op for line in program.lines[:_OPS_IN_NAME])
  return f"hunt, seed {program.seed}: {ops}"


def _calls_of(program: RandomProgram, inputs: Arrays) -> TraceFunction:
  """Returns the trace function, which calls the program as often as the screen has."""

  def calls(module: TracedModule) -> None:
    for _ in range(call_count([program])):
      module.f(*inputs)

  return calls


def _is_bug(
  status: Status, diagnosis: Diagnosis, miss: Miss, graph: Graph, backend: Backend
) -> bool:
  """Whether a failed comparison counts as a bug of the backend.

  A diagnosed fault always does. Short of that, a bug is a refusal to combine ops that the backend
  takes one by one, or an undiagnosed failure that rounding cannot account for.
  """
  if diagnosis.verdict == Verdict.FAULT:
    return True
  if status == Status.UNSUPPORTED:
    # The backend took each line alone, so it should take them together. With unknown dimensions
    # that does not follow: a line that was compiled alone may have had more of its shapes known.
    return len(miss.program.lines) > 1 and not graph.has_open_shapes
  if diagnosis.verdict != Verdict.UNDETERMINED:
    return False  # The diagnosis has found a cause that is no fault, such as rounding.
  if status != Status.MISMATCH:
    return True  # No rounding explains a crash.
  if backend.quantizes:
    return False
  in_half = abilities.is_in_half_precision(backend)
  return deviation.is_beyond_rounding(miss.program, miss.deviation, in_half)


def _is_explained(outcome: Outcome) -> bool:
  """Whether the backend refused the program, or the diagnosis reached a verdict."""
  if outcome.status == Status.UNSUPPORTED:
    return True
  return outcome.diagnosis is not None and outcome.diagnosis.verdict != Verdict.UNDETERMINED


def _blamed_op_types(diagnosis: Diagnosis, graph: Graph) -> list[str]:
  """Returns the ops that the diagnosis has found at fault, or else all of the program's."""
  is_fault = diagnosis.verdict == Verdict.FAULT
  if is_fault and diagnosis.op_types:
    blamed = list(diagnosis.op_types)
  elif is_fault and diagnosis.op_type:
    blamed = [diagnosis.op_type]
  else:
    blamed = [node.type for node in history.program_of(graph, set(graph.written)).nodes]
  # If only plumbing ops are blamed, they are kept, so that the bug has some op.
  op_types = [name for name in blamed if name not in _PLUMBING] or blamed
  if len(op_types) <= 2:
    return op_types  # A repeat is kept: `Pad + Pad` is another bug than one `Pad`.
  return list(dict.fromkeys(op_types))


def _summary(outcome: Outcome, calls: Sequence[CallResult]) -> str:
  """Returns what went wrong in the call that decided the outcome, with no path of a log."""
  for call in calls:
    if call.status == outcome.status:
      return call.summary
  return outcome.summary
