"""The notes that a validation gathers as it goes, and putting them into its report."""

from collections.abc import Iterable, Iterator

from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.facts import Fact, Statement


class NoteList:
  """Keeps each note once, in the order in which they were first made."""

  def __init__(self) -> None:
    self._notes: list[Statement] = []

  def add(self, note: Statement) -> None:
    if note not in self._notes:
      self._notes.append(note)

  def withdraw(self, note: Statement) -> None:
    if note in self._notes:
      self._notes.remove(note)

  def __iter__(self) -> Iterator[Statement]:
    return iter(self._notes)


def worded_for(report: Report, statements: Iterable[Statement]) -> list[str]:
  """Returns a line for each warning or note, and leaves its fact in the report, for answers."""
  lines = []
  for statement in statements:
    lines.append(sentence(statement))
    if isinstance(statement, Fact):
      report.facts[lines[-1]] = statement
  return lines
