"""The way into diagnosis: which inquiry suits which failure."""

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.inquiries import (
  compiled_models,
  file_ops,
  in_half_precision,
  refusal,
  whole_files,
)
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.undisturbed import undisturbed
from pyiree_tf_support.support.errors import Status


def explain(case: Case) -> Diagnosis:
  """Diagnoses any failure, within the time and memory that the case's settings allow."""
  budget = case.new_budget()
  with undisturbed(budget):
    return _explain(case, budget)


def _explain(case: Case, budget: Budget) -> Diagnosis:
  backend = case.target.runner.backend
  failure = case.target_failure
  # The backend does not take the model.
  if failure and failure.status == Status.UNSUPPORTED and backend.compiles_fragments:
    return refusal.diagnose(case, budget)

  if case.is_about_outputs and abilities.is_in_half_precision(backend):
    return in_half_precision.diagnose(case, budget, _explain)

  # A file that was built elsewhere, or that is quantised.
  if fresh_build := abilities.fresh_build(backend):
    return whole_files.diagnose(case, fresh_build, budget)

  # A model that was compiled here gives wrong values, or crashes, hangs or raises.
  diagnosis = compiled_models.diagnose(case, budget)
  if case.draw and case.is_about_outputs:  # A validation also shows a table of the file's ops.
    return file_ops.with_layer_table(diagnosis, case, budget)
  return diagnosis
