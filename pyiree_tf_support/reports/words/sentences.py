"""Putting facts into words. The engine calls this as it builds a report."""

import dataclasses

from pyiree_tf_support.diagnosis.result import Because, Diagnosis
from pyiree_tf_support.reports.words import (  # noqa: F401  Importing each fills the table.
  backends,
  comparisons,
  datasets,
  files,
  models,
  references,
  searches,
  validations,
  weights,
)
from pyiree_tf_support.reports.words.clauses import clause_for
from pyiree_tf_support.reports.words.table import lines_of, sentence

__all__ = ["explained", "lines_of", "sentence"]


def explained(diagnosis: Diagnosis) -> Diagnosis:
  """Returns a diagnosis whose `lines` say its facts, as does its `reason` if it had none."""
  reasons = [clause_for(fact.why) for fact in diagnosis.facts if isinstance(fact, Because)]
  return dataclasses.replace(
    diagnosis,
    lines=tuple(lines_of(diagnosis.facts)),
    reason=diagnosis.reason or "; ".join(reasons) or None,
  )
