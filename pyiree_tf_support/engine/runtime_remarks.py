"""Putting what a runtime has to say of its programs into an outcome."""

from collections.abc import Iterable, Sequence

from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.runtimes.remarks import RuntimeRemarks
from pyiree_tf_support.backends.runtimes.runtime import RuntimeProgram
from pyiree_tf_support.diagnosis.runtime_facts import RemarksFailed, RuntimeInDoubt
from pyiree_tf_support.diagnosis.validation_facts import Doubt, Rejection, Ruling
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import BackendError, Status


def remarks_on(program: Program) -> RuntimeRemarks:
  """Returns its runtime's remarks on a program. If that cannot give them, there is a doubt."""
  if not isinstance(program, RuntimeProgram):
    return RuntimeRemarks()
  try:
    return program.made_by.remarks_on(program)
  except BackendError as error:
    return RuntimeRemarks(doubt=RemarksFailed(error.failure))


def apply(outcome: Outcome, programs: Iterable[Program]) -> None:
  """Adds the remarks to a comparison. A doubt takes a match away, and excuses no mismatch."""
  if outcome.status not in (Status.MATCH, Status.MISMATCH):
    return
  doubts = add(outcome, programs)
  if outcome.status == Status.MISMATCH:
    outcome.notes += sentences.lines_of(doubts)
  elif doubts:
    put_in_doubt(outcome, doubts)


def put_in_doubt(outcome: Outcome, doubts: Sequence[Doubt]) -> None:
  """Makes a comparison that has matched `inconclusive`, for these reasons."""
  why = Rejection(verdict=None, causes=tuple(doubts))
  outcome.status = Status.INCONCLUSIVE
  outcome.values_compared = None
  outcome.summary = sentences.sentence(why)
  outcome.details = sentences.lines_of([Ruling(outcome.backend_id, outcome.status, why)])


def add(outcome: Outcome, programs: Iterable[Program]) -> list[RuntimeInDoubt]:
  """Adds the notes and figures on programs that have run, and returns the doubts about them."""
  doubts = []
  for program in programs:
    remarks = remarks_on(program)
    for note in remarks.notes:
      line = "\n  ".join(sentences.lines_of([note]))  # It may have lines of code.
      if line not in outcome.notes:
        outcome.notes.append(line)
        outcome.facts.append(note)
    if remarks.figures:
      outcome.runtime_figures.append(dict(remarks.figures))
    if remarks.doubt:
      doubts.append(RuntimeInDoubt(remarks.doubt))
  return list(dict.fromkeys(doubts))
