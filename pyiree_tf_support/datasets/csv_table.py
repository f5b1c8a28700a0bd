"""A CSV file as a spreadsheet saves it: its columns by name, and its cells as arrays."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from pyiree_tf_support.datasets import csv_layout, notes
from pyiree_tf_support.datasets.csv_layout import Layout, Row, is_number
from pyiree_tf_support.datasets.dataset import Note, find_name, some_of
from pyiree_tf_support.support.errors import UsageError

_FIRST_ROWS = 200  # The layout is judged by these. Titles and a header fill far less than half.
_ROWS_AT_ONCE = 256  # No more rows than this are in memory.
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Table:
  """A file's rows of samples. Columns are given by their positions, from 0.

  Attributes:
    header: Each column's name. Without a header row, that is its number from 1.
    columns: Those that hold data.
    numeric: Those that hold numbers.
    unfit_header: A row with more or fewer names than there are columns. It is not used.
  """

  def __init__(self, path: Path, note: Note) -> None:
    self.path = path
    heads = {separator: self._head(separator) for separator in csv_layout.SEPARATORS}
    self._separator = csv_layout.best_separator(heads)
    head = heads[self._separator]
    if not head:
      raise UsageError(f"{path} is empty. Save it with a row for each sample.")
    layout = Layout(head, str(path), self._separator)
    if not layout.samples:
      raise UsageError(f"{path} has only a header. Give it a row for each sample.")

    top = layout.header or layout.samples[0]
    if layout.is_header_guessed:
      note(notes.LineTakenAsHeader(path.name, top.line))
    if top.line > head[0].line:
      note(notes.PreamblePassedOver(path.name, top.line))

    self.has_header = layout.header is not None
    self.unfit_header = layout.unfit_header
    self.header = _names(layout)
    self.numeric = layout.numeric
    self.columns = [i for i in range(len(self.header)) if self._holds_data(i, layout)]
    self._first_line = top.line + 1 if self.has_header else top.line
    self._has_decimal_comma = _has_decimal_comma(layout.samples)

  def _holds_data(self, column: int, layout: Layout) -> bool:
    """Whether a column has a name, or else a value in any of the first samples."""
    if self.has_header and self.header[column]:
      return True
    if self.has_header and column == 0:  # A spreadsheet's margin, or the row numbers of pandas.
      return False
    return any(row.cell(column) for row in layout.samples)

  def _head(self, separator: str) -> list[Row]:
    return list(itertools.islice(self._rows(separator), _FIRST_ROWS))

  def _rows(self, separator: str) -> Iterator[Row]:
    """Yields every row that is not empty, titles and header included."""
    try:
      with open(self.path, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
          cells = [cell.strip() for cell in row]
          while cells and not cells[-1]:
            cells.pop()
          if cells:
            yield Row(reader.line_num, cells, width=len(row))
    except UnicodeDecodeError:
      raise UsageError(f'{self.path} is not UTF-8. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
      raise UsageError(f"Cannot read {self.path}: {error}. Save it again as CSV.") from None

  def rows(self) -> Iterator[Row]:
    """Yields the rows of samples."""
    for row in self._rows(self._separator):
      if row.line < self._first_line:
        continue
      if len(row.cells) > len(self.header):
        raise UsageError(
          f"{self.path}:{row.line} has {len(row.cells)} cells, and the other rows "
          f"{len(self.header)}. Mend that row."
        )
      yield row

  def batches(self) -> Iterator[list[Row]]:
    rows = self.rows()
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
      yield batch

  def listed(self, columns: Sequence[int]) -> str:
    return some_of([self.header[column] for column in columns])

  def find(self, word: str) -> list[int] | None:
    """Returns the columns that a word means: a name, a number from 1, or a range such as `2-33`.

    Returns None if the word means no column.
    """
    # The header has lost any `# ` before its first name, which the user may still have typed.
    name = find_name(word, self.header) or find_name(csv_layout.uncommented(word), self.header)
    if name is None:
      return self._find_by_number(word)
    if self.header.count(name) > 1:
      raise UsageError(f"{self.path} has several columns named {name}. Rename all but one.")
    return [self.header.index(name)]

  def _find_by_number(self, word: str) -> list[int] | None:
    """Returns the columns for a word such as `3` or `2-33`, or None unless all of them exist."""
    ends = re.fullmatch(r"(?P<first>\d+)(?: *- *(?P<last>\d+))?", word.strip())
    if not ends:
      return None
    first = int(ends["first"])
    last = int(ends["last"] or first)
    numbers = range(first, last + 1)
    # If any column is named by a number, such as `2020`, numbers mean names and never positions.
    by_number = {int(name): column for column, name in enumerate(self.header) if name.isdecimal()}
    if not by_number:
      by_number = {column + 1: column for column in range(len(self.header))}
    if not numbers or not all(number in by_number for number in numbers):
      return None
    return [by_number[number] for number in numbers]

  def family(self, name: str, among: Sequence[int]) -> list[int]:
    """Returns the column of this name, or else those with names such as `name_0` and `name_1`."""
    pattern = re.compile(rf"{re.escape(name)}([_ .\[]?\d+\]?)?", re.IGNORECASE)
    found = [column for column in among if pattern.fullmatch(self.header[column])]
    without_number = [column for column in found if find_name(name, [self.header[column]])]
    return without_number if without_number else found

  def read(self, rows: Sequence[Row], columns: Sequence[int], dtype: str | None) -> np.ndarray:
    """Returns cells as a matrix of the kind of value that `dtype` holds. None means floats."""
    read_cell: Callable[[Row, int], str | float]
    array_dtype: type | None = None  # numpy takes int64 or float64.
    if dtype == "string":
      read_cell, array_dtype = Row.cell, object
    elif dtype == "bool":
      read_cell, array_dtype = self._whole_number, bool
    elif dtype is not None and dtype.startswith(("int", "uint")):
      read_cell = self._whole_number
    else:
      read_cell = self._number
    matrix = []
    for row in rows:
      matrix.append([read_cell(row, column) for column in columns])
    return np.array(matrix, array_dtype)

  def read_labels(
    self, rows: Sequence[Row], columns: Sequence[int], are_numbers: bool
  ) -> np.ndarray:
    """Returns one-hot rows from several columns, or the numbers or names of classes from one.

    Labels that `are_numbers`, as a regression's are, come as a row of floats for each sample.
    """
    if are_numbers or len(columns) > 1:
      return self.read(rows, columns, "float64")
    if columns[0] in self.numeric:
      return self.read(rows, columns, "int64")[:, 0]
    return self.read_texts(rows, columns[0])

  def read_texts(self, rows: Sequence[Row], column: int) -> np.ndarray:
    """Returns one column's cells, none of which may be empty."""
    for row in rows:
      if not row.cell(column):
        self._refuse(row, column, "is empty. Fill it in")
    return self.read(rows, [column], "string")[:, 0]

  def _number(self, row: Row, column: int) -> float:
    """Returns a cell as a float. `true` is 1, `1,5` is 1.5, and a doubtful cell is refused."""
    cell = row.cell(column)
    if cell.lower() in csv_layout.TRUTH_VALUES:
      return csv_layout.TRUTH_VALUES[cell.lower()]
    if not is_number(cell):
      self._refuse(row, column, "is no number. Mend it, or leave that column out with --columns")
    if _MAY_BE_THOUSANDS.fullmatch(cell) and not self._has_decimal_comma:
      cause = "may have a decimal comma or a thousands separator. Save numbers with a decimal point"
      self._refuse(row, column, cause)
    if "." in cell and self._has_decimal_comma:
      cause = "has a point, though others have a decimal comma. Save them all in one way"
      self._refuse(row, column, cause)
    return float(cell.replace(",", "."))

  def _whole_number(self, row: Row, column: int) -> float:
    """Returns a cell such as `3` or `3.0` as an int, and refuses a fraction."""
    value = self._number(row, column)
    if not value.is_integer():
      self._refuse(row, column, "is no whole number, which it must be here. Mend it")
    cell = row.cell(column)
    if cell.lstrip("+-").isdecimal():
      return int(cell)  # From the text, since the float has lost the last digits of a long number.
    return int(value)

  def _refuse(self, row: Row, column: int, cause: str) -> NoReturn:
    cell = row.cell(column)
    raise UsageError(
      f"{self.path}:{row.line}: {cell!r:.40} in column {self.header[column]} {cause}."
    )


def _has_decimal_comma(rows: Sequence[Row]) -> bool:
  """Whether some number has a comma that cannot be a thousands separator."""
  with_comma = [cell for cell in csv_layout.cells_of(rows) if "," in cell and is_number(cell)]
  return any(not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in with_comma)


def _names(layout: Layout) -> list[str]:
  """Returns each column's name, or its number from 1 if there is no header."""
  if layout.header is not None:
    width = max(layout.width, len(layout.header.cells))
    return [layout.header.cell(column) for column in range(width)]
  # A last column that is mostly empty still shows in the separators.
  width = max(layout.width, min(row.width for row in layout.samples))
  return [str(column + 1) for column in range(width)]
