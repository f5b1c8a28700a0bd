"""Explaining a failure of a file as a whole: one that was built elsewhere, or that is quantised.

A file that can show its tensors is examined op by op (`file_ops`). What that leaves open is settled
by compiling the source afresh (`fresh_builds`): if that is wrong in the same way, it is examined
in the file's place. Otherwise the file's answers are held against float64 (`file_answers`).
"""

import dataclasses

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.prebuilt.backend import on_default_runtime
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.inquiries import (
  compiled_models,
  file_answers,
  file_ops,
  fresh_builds,
)
from pyiree_tf_support.diagnosis.inquiries.file_facts import (
  ExaminedWithoutDelegate,
  FailsWithDelegate,
  FreshBuildResult,
  MatchedWrongly,
  SwappedByRuntime,
)
from pyiree_tf_support.diagnosis.inquiries.file_ops import InsideView
from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.result import Because, Diagnosis, Verdict, undetermined
from pyiree_tf_support.diagnosis.search import swapped_outputs
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.compare import FindingKind


def diagnose(case: Case, fresh_build: Backend, budget: Budget) -> Diagnosis:
  """Explains a file's failure. `fresh_build` is the backend that compiles its source in float."""
  if case.is_about_outputs:
    return _diagnose_values(case, fresh_build, budget)
  if found := _diagnose_without_delegate(case, fresh_build, budget):
    return found
  if case.target.runner.backend.compiles_fragments:
    return compiled_models.diagnose(case, budget)
  if case.target_failure and case.target_failure.status == Status.UNSUPPORTED:
    return Diagnosis(Verdict.UNSUPPORTED)  # The runtime's refusal has said what it lacks.
  return undetermined(Hindered(Obstacle.FILE_HAS_NO_PARTS))


def _diagnose_values(case: Case, fresh_build: Backend, budget: Budget) -> Diagnosis:
  """Explains why a file that has run gives other outputs than the reference."""
  backend = case.target.runner.backend
  if swap := diagnose_swap(case, budget):
    return swap
  try:
    inside = file_ops.look_inside(case, fresh_build, budget)
  except Undecided as error:
    inside = InsideView(undetermined(error), differences=[], is_quantized=backend.quantizes)
  # A reproduced fault, or weights that are not the source's, need no follow-up.
  if inside.diagnosis.reproducer or any(each.is_in_weights for each in inside.differences):
    return inside.diagnosis
  diagnosis = _follow_up(case, fresh_build, budget, inside)
  if abilities.is_on_users_runtime(backend) and not inside.is_quantized:
    diagnosis = _fault_if_beyond_rounding(diagnosis, case, budget)
  # An examination that was cut short matters only if nothing else has reached a verdict.
  is_still_open = inside.diagnosis.unfinished and diagnosis.verdict == Verdict.UNDETERMINED
  return dataclasses.replace(
    diagnosis, layers=inside.diagnosis.layers, unfinished=diagnosis.unfinished or is_still_open
  )


def diagnose_swap(case: Case, budget: Budget) -> Diagnosis | None:
  """Blames a user's runtime for swapped outputs if the file has them right on the default one.

  Otherwise the file's outputs were matched with the wrong ones of the source. Returns None if no
  outputs of a prebuilt file are swapped.
  """
  if not case.target.runner.backend.is_prebuilt:
    return None
  # A swap needs a verdict that fails. Left undetermined, a file with its logits and probabilities
  # swapped could meet a requirement on accuracy, since both choose the same class.
  swapped = swapped_outputs.find(case.reference.trace, case.target.trace)
  if not swapped:
    return None
  default_backend = on_default_runtime(case.target.runner.backend)
  if default_backend:
    on_cpu = fresh_builds.repeated_on(default_backend, case, budget, like=case.target)
    has_run = not any(call.failure for call in on_cpu.trace.calls)
    if has_run and not swapped_outputs.find(case.reference.trace, on_cpu.trace):
      fact = SwappedByRuntime(swapped)
      return Diagnosis(Verdict.FAULT, facts=(fact, Because(fact)))
  return Diagnosis(Verdict.DIFFERENT_MODEL, facts=(MatchedWrongly(swapped), Because(swapped)))


def _fault_if_beyond_rounding(diagnosis: Diagnosis, case: Case, budget: Budget) -> Diagnosis:
  """Turns an undetermined diagnosis into a fault if the answers are too far from float64.

  This is for a float file on a user's runtime, which may refuse the search's small programs, or
  be wrong only in a large one. If it stayed undetermined, the file could pass on the pass rule's
  default limits, which are meant for quantised files.
  """
  if diagnosis.verdict != Verdict.UNDETERMINED or diagnosis.unfinished:
    return diagnosis
  # No fresh build is made here. This only fills the argument, and is taken out again below.
  placeholder = FreshBuildResult(is_right=False)
  try:
    by_answers = file_answers.diagnose(case, budget, placeholder)
  except Undecided as error:
    return undetermined(error)
  if by_answers.verdict != Verdict.FAULT:
    return diagnosis
  facts = tuple(fact for fact in by_answers.facts if not isinstance(fact, FreshBuildResult))
  return dataclasses.replace(by_answers, facts=facts)


def _follow_up(case: Case, fresh_build: Backend, budget: Budget, inside: InsideView) -> Diagnosis:
  """Returns a diagnosis for what examining the file's ops (`inside`) could not decide.

  A fresh build of the source is tried if the file differs from the source somewhere, or is an
  undetermined float file. An undetermined quantised file gets the ordinary search for a faulty
  op, which counts only if it finds one.
  """
  is_undetermined = inside.diagnosis.verdict == Verdict.UNDETERMINED
  if inside.differences or (is_undetermined and not inside.is_quantized):
    try:
      return fresh_builds.diagnose(case, fresh_build, budget, inside)
    except Undecided as error:
      return inside.diagnosis if inside.differences else undetermined(error)
  if is_undetermined and case.target.runner.backend.compiles_fragments:
    found = compiled_models.diagnose(case, budget)
    if found.verdict == Verdict.FAULT:
      return found
  return inside.diagnosis


def _diagnose_without_delegate(
  case: Case, fresh_build: Backend, budget: Budget
) -> Diagnosis | None:
  """Diagnoses a file that fails with its delegate and runs without it. None for any other.

  A delegate turns down files that the runtime takes, such as one with a layer that is always zero.
  """
  undelegated = abilities.without_delegate(case.target.runner.backend)
  if not undelegated or case.kind != FindingKind.TARGET_FAILED:
    return None
  # The reference's calls are the ones repeated, since the target's may end at its failure.
  again = fresh_builds.repeated_on(undelegated, case, budget, like=case.reference)
  differences = list(compare.findings(case.reference.trace, again.trace))
  # Any other kind means that the calls do not all run without the delegate either.
  if any(finding.kind != FindingKind.OUTPUTS for finding in differences):
    return None
  if not differences:  # Without the delegate, it matches the reference.
    return undetermined(FailsWithDelegate(matches=True))
  undelegated_case = dataclasses.replace(case, target=again, findings=differences)
  found = _diagnose_values(undelegated_case, fresh_build, budget).opening_with(
    ExaminedWithoutDelegate()
  )
  if found.verdict not in (Verdict.ROUNDING, Verdict.QUANTIZATION):
    return found
  # Neither of those explains a failure, so the delegate is the only reason that is left.
  facts = [fact for fact in found.facts if not isinstance(fact, Because)]
  reason = Because(FailsWithDelegate(matches=False))
  return Diagnosis(Verdict.UNDETERMINED, facts=(*facts, reason), layers=found.layers)
