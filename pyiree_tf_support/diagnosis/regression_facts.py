"""What is found of an output that is judged as a regression.

A *column* is one of the quantities that the output predicts, by its place on the last axis.
"""

from typing import NamedTuple

from pyiree_tf_support.diagnosis.validation_facts import BelowAFloor, Objection


class ColumnFit(NamedTuple):
  """One column's R² against the truth. `column` is None if the output has no other."""

  column: int | None
  r2: float


class LostColumns(Objection):
  """These columns, worst first, have an R² against the reference's of less than `least`."""

  output: str
  lost: tuple[ColumnFit, ...]
  least: float


class ColumnsNoBetterThanMean(Objection):
  """With labels alone: always answering the labels' mean would do as well in these columns."""

  output: str
  lost: tuple[ColumnFit, ...]


class ColumnsBelowFloor(BelowAFloor):
  """These columns, worst first, have an R² against the reference's of less than `floor`."""

  output: str
  missed: tuple[ColumnFit, ...]
  floor: float


class ColumnErrorGrew(BelowAFloor):
  """A column's error against the labels has grown by much, and significantly."""

  output: str
  column: int | None
  reference_rmse: float
  rmse: float
  reference_r2: float
  r2: float
