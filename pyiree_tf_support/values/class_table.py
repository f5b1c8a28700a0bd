"""How each class has fared on the two sides."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class ClassRow:
  """One class.

  Attributes:
    count: How many samples, boxes or pixels it has in the truth.
    reference: The reference's score. None without labels, or with no reference.
  """

  name: str
  count: int
  score: float
  reference: float | None = None


@dataclasses.dataclass(frozen=True)
class AddedConfusion:
  """A class that the target takes for another, `count` times more than the reference does."""

  truth: str
  taken_for: str
  count: int


@dataclasses.dataclass(frozen=True)
class ClassTable:
  """The classes by one metric, worst first, and the confusions that are added, most first."""

  metric: str
  rows: Sequence[ClassRow]
  confusions: Sequence[AddedConfusion] = ()
