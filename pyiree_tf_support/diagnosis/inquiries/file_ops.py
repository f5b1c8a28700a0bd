"""Examining each function of a file op by op, against its TensorFlow source.

A file here is a compiled model that can show its inner tensors, such as a `.tflite` file.
"""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.files import file_worker
from pyiree_tf_support.diagnosis.graph import history
from pyiree_tf_support.diagnosis.graph.history import TracedCall
from pyiree_tf_support.diagnosis.inquiries import function_findings
from pyiree_tf_support.diagnosis.inquiries.function_findings import FunctionFinding, ReproducerOrder
from pyiree_tf_support.diagnosis.quantization import source_original
from pyiree_tf_support.diagnosis.quantization.file_verdict import FileVerdict
from pyiree_tf_support.diagnosis.quantization.original import OpDifference
from pyiree_tf_support.diagnosis.quantization.source_conversion import FreshConversion
from pyiree_tf_support.diagnosis.result import Diagnosis, gravest_first
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.method import BoundCall


@dataclasses.dataclass(frozen=True)
class InsideView:
  """What the ops of a file have shown.

  Attributes:
    differences: Where the function with the gravest finding departs from the source.
    of_runtime: In half precision, the diagnosis if the file is taken to be the source.
  """

  diagnosis: Diagnosis
  differences: Sequence[OpDifference]
  is_quantized: bool
  of_runtime: Diagnosis | None = None


def with_layer_table(diagnosis: Diagnosis, case: Case, budget: Budget) -> Diagnosis:
  """Returns a diagnosis with a row for each op, if the target's file can show its tensors."""
  try:
    inside = look_inside(case, fresh_build=None, budget=budget)
  except Undecided:
    return diagnosis
  return dataclasses.replace(diagnosis, layers=inside.diagnosis.layers)


def look_inside(case: Case, fresh_build: Backend | None, budget: Budget) -> InsideView:
  """Returns the gravest finding on any of the file's functions, with what the others add.

  Args:
    fresh_build: Compiles the source in float. None is for a caller that wants only the table of
      layers, so no reproducer is written either.
  """
  if not case.target.runner.backend.shows_tensors:
    raise Undecided("the file cannot show its tensors")
  file_worker.start()
  findings = _examine_functions(case, fresh_build, budget)
  if not findings:
    raise Undecided("the two sides return different structures")
  job = case.target.runner.executable.job
  order = ReproducerOrder(job, case.folder, case.in_words) if fresh_build else None
  diagnosis, examination = function_findings.joined(findings, order)
  differences = list(examination.original.differences.values())
  of_runtime = [each.of_runtime for each in findings if each.of_runtime]
  gravest = None
  if len(of_runtime) == len(findings):
    gravest = min(of_runtime, key=lambda each: gravest_first(each.verdict))
  return InsideView(diagnosis, differences, examination.graph.is_quantized, gravest)


def _examine_functions(
  case: Case, fresh_build: Backend | None, budget: Budget
) -> list[FunctionFinding]:
  """Examines each method that has a call that differs."""
  runner = case.target.runner
  drawn = []
  if case.draw:
    drawn = [runner.executable.model.bind(*call) for call in case.draw.calls_for(runner.id)]
  calls = history.calls_in(case)
  findings = []
  for graph in dict.fromkeys(call.graph for call in calls if call.differing):
    its_draw = [call for call in drawn if call.graph is graph]
    findings.append(_examine(case, graph, calls, its_draw, fresh_build, budget))
  return findings


def _examine(
  case: Case,
  graph: Graph,
  traced: Sequence[TracedCall],
  drawn: Sequence[BoundCall],
  fresh_build: Backend | None,
  budget: Budget,
) -> FunctionFinding:
  """Examines one function, on the trace's calls and on those of a validation's fair draw."""
  runner = case.target.runner
  calls = [call for call in traced if call.graph is graph]
  examination = source_original.examination_of(runner.executable, calls, budget, among=traced)
  examination.doubts += [finding.message for finding in case.findings_beyond_outputs]
  examination.has_lost_samples = bool(case.draw and case.draw.lost.get(runner.id))
  # None outside a validation, where nothing is required of the file's figures.
  is_too_lossy = runner.id in case.draw.too_lossy if case.draw else None
  converter = None
  if fresh_build and not examination.graph.variables:  # Advice is measured on single calls.
    # The target's own folder, above those of its traces.
    step, folder = calls[0].step, case.folder.parents[2]
    converter = FreshConversion(fresh_build, runner.executable, step, budget, folder)
  verdict = FileVerdict(examination, converter, runner.backend.is_prebuilt, case.is_made_up)
  diagnosis = verdict.reach([call.inputs for call in drawn], is_too_lossy)
  if diagnosis.op_name:
    diagnosis = dataclasses.replace(diagnosis, call=history.first_differing(calls).number)
  return FunctionFinding(
    calls[0].graph.name, diagnosis, examination, verdict.wrong, verdict.of_runtime()
  )
