"""The notes that a validation gathers as it goes."""

from collections.abc import Iterator

from pyiree_tf_support.support.facts import Statement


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
