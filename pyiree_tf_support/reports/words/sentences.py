"""Putting facts into words. The engine calls this as it builds a report."""

import dataclasses
from collections.abc import Iterable

from pyiree_tf_support.diagnosis.result import Because, Diagnosis
from pyiree_tf_support.reports.words import (  # noqa: F401  Importing each fills the table.
  backends,
  datasets,
  file_metadata,
  file_pairs,
  files,
  gpu,
  half_precision,
  lanes,
  microcontrollers,
  references,
  runtimes,
  tasks,
  undecided,
  validations,
  weights,
)
from pyiree_tf_support.reports.words.clauses import clause_for
from pyiree_tf_support.reports.words.table import lines_of, sentence, words_for
from pyiree_tf_support.support.facts import Fact

__all__ = ["explained", "lines_of", "sentence"]


def load_other_words() -> None:
  """Adds the words that a file which passes does not need. Their facts are slow to import."""
  from pyiree_tf_support.reports.words import (  # noqa: F401
    comparisons,
    detections,
    embeddings,
    loops,
    masks_and_tokens,
    models,
    overflows,
    regressions,
    searches,
  )


@words_for.register
def _not_yet_in_the_table(fact: Fact) -> Iterable[str]:
  """The table's choice for a kind that it has no words for."""
  # Any quantised file has a fact of a comparison, and few have one of the rest.
  from pyiree_tf_support.reports.words import comparisons  # noqa: F401

  if words_for.dispatch(type(fact)) is _not_yet_in_the_table:
    load_other_words()
  words = words_for.dispatch(type(fact))
  if words is _not_yet_in_the_table:
    raise TypeError(f"{type(fact).__name__} has no words in reports/words.")
  return words(fact)


def explained(diagnosis: Diagnosis) -> Diagnosis:
  """Returns a diagnosis whose `lines` say its facts, as does its `reason` if it had none."""
  causes = [fact.why for fact in diagnosis.facts if isinstance(fact, Because)]
  if causes:
    load_other_words()  # They fill the table of clauses too.
  reasons = [clause_for(cause) for cause in causes]
  return dataclasses.replace(
    diagnosis,
    lines=tuple(lines_of(diagnosis.facts)),
    reason=diagnosis.reason or "; ".join(reasons) or None,
  )
