"""Explaining the values of a file whose runtime computes in half precision.

The search for a faulty op holds a backend to float32's rounding, so it is never run on such a
runtime. What the file's own ops leave open is settled on the same file in float32.
"""

import copy
import dataclasses
from collections.abc import Callable

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.prebuilt import readers
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.graph import history
from pyiree_tf_support.diagnosis.inquiries import file_ops, fresh_builds, whole_files
from pyiree_tf_support.diagnosis.quantization import half_verdict
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict, gravest_first
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.compare import FindingKind

Explain = Callable[[Case, Budget], Diagnosis]


def diagnose(case: Case, budget: Budget, explain: Explain) -> Diagnosis:
  """Explains why the outputs differ. `explain` diagnoses a case in float32."""
  backend = case.target.runner.backend
  if swap := whole_files.diagnose_swap(case, budget):
    return swap
  try:
    inside = file_ops.look_inside(case, abilities.fresh_build(backend) or backend, budget)
  except Undecided as error:
    return _diagnose_unexamined(error, case, budget, explain)
  is_open = inside.differences or inside.diagnosis.verdict == Verdict.UNDETERMINED
  is_settled = inside.diagnosis.reproducer or any(each.is_in_weights for each in inside.differences)
  if is_settled or not is_open:
    return inside.diagnosis
  in_float32 = _diagnose_in_float32(case, budget, explain)
  if not in_float32 or in_float32.verdict == Verdict.ROUNDING:  # So the file is the source.
    return inside.of_runtime or inside.diagnosis
  found = [in_float32]
  if inside.of_runtime and inside.of_runtime.verdict != Verdict.ROUNDING:
    found.append(inside.of_runtime)
  return min(found, key=lambda each: gravest_first(each.verdict))


def _diagnose_unexamined(
  error: Undecided, case: Case, budget: Budget, explain: Explain
) -> Diagnosis:
  """Judges a file that cannot be run op by op, by its answers here and in float32."""
  in_float32 = _diagnose_in_float32(case, budget, explain)
  if in_float32 and in_float32.verdict in (Verdict.FAULT, Verdict.DIFFERENT_MODEL):
    return in_float32
  outputs = [output for call in history.calls_in(case) for output in call.differing]
  pairs = [(output.actual, output.expected) for output in outputs]
  return half_verdict.unexamined(error, [] if case.target.runner.backend.quantizes else pairs)


def _diagnose_in_float32(case: Case, budget: Budget, explain: Explain) -> Diagnosis | None:
  """Diagnoses the same file on `cpu`. Returns None if it is right there, or cannot run there."""
  backend = copy.copy(case.target.runner.backend)
  if not backend.shows_tensors or not backend.runtime:
    return None
  budget.begin("running the file in float32")
  backend.runtime = readers.BY_SUFFIX[backend.runtime.suffix].parser
  again = fresh_builds.repeated_on(backend, case, budget, like=case.target)
  again.trace.backend_tolerance = (None, None)
  findings = list(compare.findings(case.reference.trace, again.trace))
  if not findings or findings[0].kind != FindingKind.OUTPUTS:
    return None
  return explain(dataclasses.replace(case, target=again, findings=findings), budget)
