"""Finding the labels in a CSV file, and the column that says which sample each is for."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.datasets import notes
from pyiree_tf_support.datasets.csv_layout import ID_HEADING, LABEL_HEADING, Row
from pyiree_tf_support.datasets.csv_table import Table
from pyiree_tf_support.datasets.dataset import Note
from pyiree_tf_support.datasets.label_files import LabelFile, are_one_hot
from pyiree_tf_support.support.errors import UsageError

_USUAL_ID_NAMES = ("id", "sample_id", "image_id", "filename", "file_name")
# The header that pandas writes for a Series with no name, without its index and with it.
_SERIES_HEADER = ["0"]
_INDEXED_SERIES_HEADER = ["", "0"]


def read(path: Path, note: Note, are_numbers: bool) -> LabelFile:
  """Reads a table's labels and any column of ids, and marks a first line that may be a header.

  Whether that line is one is settled later, when the number of samples is known.

  Args:
    are_numbers: The labels are quantities, so every column of numbers but the ids holds some.
  """
  table = Table(path, note)
  rows = list(table.rows())
  has_header = table.has_header
  if not has_header and len(rows) > 1 and rows[0].cells == _INDEXED_SERIES_HEADER:
    # The row `,0` has no id, so it is no sample. It is how pandas heads a Series with its index.
    note(notes.LineTakenAsHeader(table.path.name, rows[0].line))
    rows = rows[1:]
    has_header = True
  id_column = _id_column(table, rows, are_numbers)
  other_columns = [column for column in table.columns if column != id_column]
  columns = _label_columns(table, rows, other_columns, are_numbers)
  labels = table.read_labels(rows, columns, are_numbers)
  starts_with_lone_name = labels.dtype == object and labels[0] not in labels[1:]
  first_may_be_header = starts_with_lone_name and not has_header
  found = LabelFile(table.path, labels, first_may_be_header=first_may_be_header)
  if id_column is None:
    may_be_series = not has_header and rows[0].cells == _SERIES_HEADER
    return dataclasses.replace(found, may_be_series=may_be_series)
  ids = table.read_texts(rows, id_column).tolist()
  id_names = list(_USUAL_ID_NAMES)
  if table.has_header:
    id_names.insert(0, table.header[id_column])
  elif first_may_be_header:
    id_names.insert(0, ids[0])  # If the line is a header, this cell is the name of the ids.
  return dataclasses.replace(found, ids=ids, id_names=id_names)


def _id_column(table: Table, rows: Sequence[Row], are_numbers: bool) -> int | None:
  """Returns the column that holds the samples' ids, or None if the table has only labels.

  It is one with a heading such as `id`, or else the first in which no value occurs twice.
  """
  if len(table.columns) < 2:
    return None
  candidates = [column for column in table.columns if not _is_headed_as_labels(table, column)]
  named = [column for column in candidates if ID_HEADING.fullmatch(table.header[column])]
  if named:
    return _choose_id_column(table, rows, named)
  if are_numbers:
    candidates = [column for column in candidates if not _holds_quantities(table, column)]
  elif _columns_are_one_hot(table, rows, table.columns):
    return None  # A column of probabilities may have no value twice, and is still no id.
  for column in candidates:
    if _is_unique(rows, column):
      return column
  return None


def _holds_quantities(table: Table, column: int) -> bool:
  """Whether a column has numbers, and is not the index that pandas writes with no heading."""
  return column in table.numeric and bool(table.header[column])


def _choose_id_column(table: Table, rows: Sequence[Row], named: Sequence[int]) -> int:
  """Returns the column that identifies a sample, among those that are headed as ids.

  Several samples may share an id such as `patient_id`, so a column with no value twice is
  preferred, and among those one with a usual name.
  """
  unique = [column for column in named if _is_unique(rows, column)]
  for column in unique:
    if table.header[column].lower() in _USUAL_ID_NAMES:
      return column
  return unique[0] if unique else named[0]


def _is_unique(rows: Sequence[Row], column: int) -> bool:
  return len({row.cell(column) for row in rows}) == len(rows)


def _is_headed_as_labels(table: Table, column: int) -> bool:
  return bool(LABEL_HEADING.fullmatch(table.header[column]))


def _label_columns(
  table: Table, rows: Sequence[Row], columns: list[int], are_numbers: bool
) -> list[int]:
  """Returns the one column that holds the labels, or all of them if they are one-hot or numbers."""
  if are_numbers:
    return _numeric_among(table, columns)
  if len(columns) == 1 or _columns_are_one_hot(table, rows, columns):
    return columns
  named = [column for column in columns if _is_headed_as_labels(table, column)]
  if len(named) == 1:
    return named
  # A column such as `label_name` only spells out the one beside it.
  deciding = [column for column in named if not table.header[column].lower().endswith("name")]
  if len(deciding) == 1:
    return deciding
  if named:
    raise UsageError(
      f"Cannot tell the labels in {table.path}: each of the columns {table.listed(named)} may hold "
      "them. Keep one of those, and remove or rename the rest."
    )
  raise UsageError(
    f"Cannot tell the labels in {table.path}, among the columns {table.listed(columns)}. Give one "
    "column or one-hot rows, with or without an id that differs in each row. Or head them `label`."
  )


def _numeric_among(table: Table, columns: list[int]) -> list[int]:
  """Returns the columns of numbers. With none it returns all, so that reading them says why."""
  return [column for column in columns if column in table.numeric] or columns


def _columns_are_one_hot(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> bool:
  if not all(column in table.numeric for column in columns):
    return False
  return are_one_hot(table.read(rows, columns, "float64"))
