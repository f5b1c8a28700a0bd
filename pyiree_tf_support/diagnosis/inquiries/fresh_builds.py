"""Telling another model from a converter's bug, by compiling the source afresh.

A converter's bug changes a model too, but then it changes a fresh build in the same way.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.graph import history
from pyiree_tf_support.diagnosis.graph.dataflow import outputs_of
from pyiree_tf_support.diagnosis.inquiries import compiled_models, file_answers
from pyiree_tf_support.diagnosis.inquiries.file_facts import (
  DemotedFloat64,
  FreshBuildExamined,
  FreshBuildFaulty,
  FreshBuildResult,
  UnfollowedRewrite,
)
from pyiree_tf_support.diagnosis.inquiries.file_ops import InsideView
from pyiree_tf_support.diagnosis.quantization import source_original
from pyiree_tf_support.diagnosis.quantization.original import OpDifference
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict, Weights, undetermined
from pyiree_tf_support.support.errors import BackendError
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.compare import Finding, FindingKind
from pyiree_tf_support.traces.recording import Recording, unrecorded
from pyiree_tf_support.traces.trace import Trace


def diagnose(case: Case, backend: Backend, budget: Budget, inside: InsideView) -> Diagnosis:
  """Diagnoses a file by comparing it with a fresh build of the source, which `backend` makes.

  `inside` is what the examination of the file's ops has shown, which did not settle the verdict.
  """
  budget.begin("compiling the source afresh")
  fresh = repeated_on(backend, case, budget, like=case.target)
  # Where the fresh build's trace parts from the reference's. It is empty if the build is right.
  findings = list(compare.findings(case.reference.trace, fresh.trace))
  is_like_the_file = _gives_the_files_answers(fresh, case)
  layer = inside.diagnosis.layer

  # The build is wrong just as the file is. So the file is of this source, and the build, which can
  # be taken apart, is diagnosed in its place.
  if findings and is_like_the_file:
    diagnosis = _diagnose_build(fresh, findings, case, budget).opening_with(FreshBuildExamined())
    return dataclasses.replace(diagnosis, weights=Weights.CONFIRMED)

  # No op of the file was seen to depart from the source, so only its answers can be judged.
  if not inside.differences:
    demoted = _diagnose_demoted_float64(case, backend, budget)
    return demoted or file_answers.diagnose(case, budget, _result_of(findings))

  # Some op of the file departs from the source. If the build has a fault, that may be the cause.
  if findings:
    diagnosis = _diagnose_build(fresh, findings, case, budget)
    if diagnosis.verdict == Verdict.FAULT:
      diagnosis = diagnosis.opening_with(FreshBuildFaulty(layer))
      return dataclasses.replace(diagnosis, layer=diagnosis.layer or layer)
  # If the build seems to depart in the same ops, the converter has only rewritten them in a way
  # that the examination cannot follow.
  is_fault = inside.diagnosis.verdict == Verdict.FAULT
  if not is_fault and _seems_to_differ_too(fresh, inside.differences, case, budget):
    return undetermined(UnfollowedRewrite(layer))
  return inside.diagnosis.ending_with(_result_of(findings))


def repeated_on(backend: Backend, case: Case, budget: Budget, like: Recording) -> Recording:
  """Makes the calls of `like` on another backend, up to the first that fails.

  Returns their recording, with the same resets and the same calls left out of the trace.
  """
  timeout = min(case.settings.compile_timeout, budget.remaining)
  settings = dataclasses.replace(case.settings, compile_timeout=timeout)
  return repeated_in_place_of(case.target, backend, settings, like)


def repeated_in_place_of(
  target: Recording, backend: Backend, settings: Settings, like: Recording
) -> Recording:
  """Does what `repeated_on` does, outside a diagnosis."""
  job = Job(settings, target.runner.id)
  named = NamedBackend(job.backend_id, job.backend_id, backend)
  runner = Runner(target.runner.executable.model, named, job)
  fresh = Recording(runner, Trace(runner, None))
  fresh.trace.backend_tolerance = target.trace.backend_tolerance
  with contextlib.suppress(Exception):  # It is recorded, and found by comparing.
    for step in like.steps:
      if step._follows_reset:
        runner.reinitialize()
        fresh.note_reset()
      is_in_the_trace = step in like.trace.calls
      with contextlib.nullcontext() if is_in_the_trace else unrecorded():
        fresh.call(step.method, step.inputs, step.kwargs, rtol=step.rtol, atol=step.atol)
  return fresh


def _gives_the_files_answers(build: Recording, case: Case) -> bool:
  return not any(compare.findings(build.trace, case.target.trace))


def _diagnose_build(
  build: Recording, findings: Sequence[Finding], case: Case, budget: Budget
) -> Diagnosis:
  """Diagnoses a fresh build in the file's place."""
  routes = [record.route for record in build.records.values() if record.route]
  route = routes[0] if routes else None
  its_case = dataclasses.replace(case, target=build, findings=findings, route=route)
  return compiled_models.diagnose(its_case, budget)


def _result_of(findings: Sequence[Finding]) -> FreshBuildResult:
  """Returns how a fresh build did, given where its trace parts from the reference's."""
  if findings and findings[0].kind != FindingKind.OUTPUTS:
    return FreshBuildResult(is_right=False, failure=findings[0].message)
  return FreshBuildResult(is_right=not findings)


def _diagnose_demoted_float64(case: Case, backend: Backend, budget: Budget) -> Diagnosis | None:
  """Returns a diagnosis if the file gives the answers of a build with float64 as float32.

  That is the default of `iree-compile`, which our own builds turn off. Such a file is the source at
  a lower precision, so its weights count as confirmed and its verdict is `quantization`.
  """
  if not isinstance(backend, abilities.DemotesFloat64) or not _has_float64(case):
    return None
  demoting_backend, flag = backend.demoting_float64()
  budget.begin("compiling the source with float64 as float32")
  demoted = repeated_on(demoting_backend, case, budget, like=case.target)
  if not _gives_the_files_answers(demoted, case):
    return None
  return Diagnosis(
    Verdict.QUANTIZATION,
    facts=(DemotedFloat64(flag),),
    causes=(Verdict.QUANTIZATION,),
    weights=Weights.CONFIRMED,
  )


def _has_float64(case: Case) -> bool:
  for call in history.calls_in(case):
    if any(value.tensor.dtype.name == "float64" for value in outputs_of(call.program.walk())):
      return True
  return False


def _seems_to_differ_too(
  fresh: Recording, differences: Sequence[OpDifference], case: Case, budget: Budget
) -> bool:
  """Whether the fresh build also seems to depart from the source at each of the file's ops.

  This examines the build op by op, on the first method that differs. The build is known to be of
  the source, so a departure that it shares is no sign of another model.
  """
  differing = [call for call in history.calls_in(case) if call.differing]
  calls = [call for call in differing if call.graph is differing[0].graph]
  try:
    examination = source_original.examination_of(fresh.runner.executable, calls, budget)
    examination.check_worst_calls()
  except (BackendError, Undecided):
    return False
  return _op_names(differences) <= _op_names(examination.original.differences.values())


def _op_names(differences: Iterable[OpDifference]) -> set[str | None]:
  return {each.place.op.name if each.place else None for each in differences}
