"""Data sets from a CSV file as a spreadsheet saves it, with a row for each sample."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets.dataset import Dataset, Note, Part, Wanted, find_name
from pyiree_tf_support.support.errors import UsageError

SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # Of two that read as well, a comma is the decimal mark.
_FIRST_ROWS, _ROWS_AT_ONCE = 200, 256
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]  # With the number of its line.


class Table:
  """A file's layout, worked out from its first rows.

  Attributes:
    header: Each column's name. Without a header row, that is its number from 1.
    columns: The positions of those that hold data.
  """

  def __init__(self, path: Path, note: Note) -> None:
    self.path = path
    heads = {mark: list(itertools.islice(self._rows(mark), _FIRST_ROWS)) for mark in _SEPARATORS}
    if not all(_NUMBER.fullmatch(cell) for _, cells in heads[" "][-1:] for cell in cells):
      del heads[" "]  # Spaces part only numbers, as `numpy.savetxt` writes them.
    self._separator = max(heads, key=lambda mark: _readability(heads[mark]))
    if not (head := heads[self._separator]):
      raise UsageError(f"{path} is empty. Save it with a row for each sample.")
    body = [cells for _, cells in head[len(head) // 2 :]]
    width = collections.Counter(map(len, body)).most_common(1)[0][0]
    self.numeric = [i for i in range(width) if 2 * sum(_is_number(c, i) for c in body) > len(body)]
    first = next(i for i, (_, cells) in enumerate(head) if self._is_data(cells, width, body))
    has_header = bool(first) and 2 * len(head[first - 1][1]) > width
    if not self.numeric or first + 1 < len(head) and _is_pandas_header(head[first][1]):
      note(f"Line {head[first][0]} of {path.name} was taken as the header.")
      first, has_header = first + 1, True
    elif not has_header and _may_be_header(head[first][1], body):
      raise UsageError(
        f"{path}:{head[first][0]} may be a header or a sample, since it alone has only whole "
        "numbers. Remove it, or put a row of names above it."
      )
    if first > has_header:
      note(f"The text above line {head[first - has_header][0]} of {path.name} was passed over.")
    self._first_line = head[first - 1][0] + 1 if first else 0
    names = head[first - 1][1] if has_header else [str(i + 1) for i in range(width)]
    self.header = [*names, *[""] * (width - len(names))]
    # A first column with no name is a spreadsheet's margin, or the row numbers of pandas.
    self.columns = [
      i
      for i, name in enumerate(self.header)
      if (name or i)
      and any(cells[i:][:1] not in ([], [""]) for _, cells in head[first - has_header :])
      if has_header or any(cells[i:][:1] != [""] for cells in body)
    ]
    commas = [c for _, cells in head[first:] for c in cells if "," in c and _NUMBER.fullmatch(c)]
    self._has_decimal_comma = not all(map(_MAY_BE_THOUSANDS.fullmatch, commas))

  def _is_data(self, cells: list[str], width: int, body: list[list[str]]) -> bool:
    if cells is body[-1]:
      return True
    if not self.numeric:
      return len(cells) == width
    return 2 * len(cells) > width and any(_is_number(cells, i) for i in self.numeric)

  def _rows(self, separator: str) -> Iterator[Row]:
    try:
      with open(self.path, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
          cells = [cell.strip() for cell in row]
          while cells and not cells[-1]:
            cells.pop()
          if cells:
            yield reader.line_num, cells
    except UnicodeDecodeError:
      raise UsageError(f'{self.path} is not UTF-8. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
      raise UsageError(f"Cannot read {self.path}: {error}. Save it again as CSV.") from None

  def batches(self) -> Iterator[list[Row]]:
    rows = (row for row in self._rows(self._separator) if row[0] >= self._first_line)
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
      if long := next((row for row in batch if len(row[1]) > len(self.header)), None):
        raise UsageError(
          f"{self.path}:{long[0]} has {len(long[1])} cells, and the other rows {len(self.header)}. "
          "Mend that row."
        )
      yield [(line, cells + [""] * (len(self.header) - len(cells))) for line, cells in batch]

  def read(self, rows: Sequence[Row], columns: Sequence[int], dtype: str | None) -> np.ndarray:
    if dtype == "string":
      return np.array([[cells[i] for i in columns] for _, cells in rows], object)
    is_whole = bool(dtype) and str(dtype).startswith(("int", "uint", "bool"))
    found = [[self._number(line, cells[i], i, is_whole) for i in columns] for line, cells in rows]
    return np.array(found, bool if dtype == "bool" else None)

  def _number(self, line: int, cell: str, column: int, is_whole: bool) -> float:
    cause = "is no number. Mend it, or name that column as the labels"
    if _MAY_BE_THOUSANDS.fullmatch(cell) and not self._has_decimal_comma:
      cause = "may have a decimal comma or a thousands separator. Save numbers with a decimal point"
    elif "." in cell and self._has_decimal_comma:
      cause = "has a point, though others have a decimal comma. Save them all in one way"
    elif _NUMBER.fullmatch(cell):
      value = float(cell.replace(",", "."))
      if not is_whole or value.is_integer():
        return value if not is_whole else int(cell if cell.lstrip("+-").isdecimal() else value)
      cause = "is no whole number, which it must be here. Mend it"
    raise UsageError(f"{self.path}:{line}: {cell!r:.40} in column {self.header[column]} {cause}.")

  def read_labels(self, rows: Sequence[Row], column: int) -> np.ndarray:
    return self.read(rows, [column], "int64" if column in self.numeric else "string")[:, 0]


def dataset_of(path: Path, wanted: Sequence[Wanted], label_key: str | None, note: Note) -> Dataset:
  table, label = Table(path, note), None
  if label_key is not None:
    if (name := find_name(label_key, table.header)) is None:
      raise UsageError(
        f"The labels {label_key!r} are neither a file nor a column of {path}, which has: "
        f"{_some(table.header)}."
      )
    label = table.header.index(name)
  free = [column for column in table.columns if column != label]
  groups = [free] if len(wanted) < 2 else [_columns_of(item, table, free) for item in wanted]
  if len(wanted) > 1 and (unused := set(free).difference(*groups)):
    note(f"These columns were not used: {_some([table.header[i] for i in sorted(unused)])}.")
  dtypes = [item.dtype for item in wanted] or [None]
  for item, group in zip(wanted, groups, strict=False):
    _require_width(item, group, table)

  def parts() -> Iterator[Part]:
    for rows in table.batches():
      values = [table.read(rows, *each) for each in zip(groups, dtypes, strict=True)]
      yield Part(
        dict(enumerate(values)), True, None if label is None else table.read_labels(rows, label)
      )

  return Dataset(path.name, parts, sum(map(len, table.batches())))


def labels_in(path: Path, note: Note) -> np.ndarray:
  table = Table(path, note)
  if len(table.columns) != 1:
    raise UsageError(
      f"{path} has {len(table.columns)} columns. Give one, with a label for each sample."
    )
  found = [table.read_labels(rows, table.columns[0]) for rows in table.batches()]
  return np.concatenate(found) if found else np.zeros(0, int)


def _columns_of(item: Wanted, table: Table, free: Sequence[int]) -> list[int]:
  for name in item.names:
    own = re.compile(rf"{re.escape(name)}([_ .\[]?\d+\]?)?", re.IGNORECASE)
    if found := [column for column in free if own.fullmatch(table.header[column])]:
      return [column for column in found if find_name(name, [table.header[column]])] or found
  raise UsageError(
    f"{table.path} has no column {item.names[0]}, or {item.names[0]}_0 and so on, for that input. "
    f"It has: {_some(table.header)}."
  )


def _require_width(item: Wanted, columns: Sequence[int], table: Table) -> None:
  if item.shape is None or None in item.shape[1:]:
    return
  sizes = [size or 1 for size in item.shape]
  if len(columns) not in (np.prod(sizes[1:]), np.prod(sizes)):
    raise UsageError(
      f"{table.path} has {len(columns)} columns for {item.names[0]}, which takes "
      f"{int(np.prod(sizes[1:] or sizes))} values: {_some([table.header[i] for i in columns])}. "
      "If one holds the labels, name it with --labels. Remove any others."
    )


def _readability(rows: Sequence[Row]) -> tuple[float, int]:
  """The right separator leaves no other between two numbers, and gives the most cells."""
  body = [cells for _, cells in rows[len(rows) // 2 :]]
  cells = [cell for row in body for cell in row]
  is_steady = len(set(map(len, body))) == 1 and len(body[0]) > 1
  joined = [c for c in cells if re.search(r"\d\"?\s*[\t;|,]", c) and not _NUMBER.fullmatch(c)]
  return -len(joined) / max(len(cells), 1), is_steady


def _is_number(cells: Sequence[str], column: int) -> bool:
  return column < len(cells) and bool(_NUMBER.fullmatch(cells[column]))


def _is_pandas_header(cells: Sequence[str]) -> bool:
  """pandas calls the columns of a bare array 0, 1, 2 and so on."""
  numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
  counts_up = numbers == [str(number) for number in range(len(numbers))]
  return counts_up and (len(numbers) > 3 or len(numbers) > 1 and len(numbers) < len(cells))


def _may_be_header(cells: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
  """As with columns that are named after years or wavelengths."""
  if len(cells) < 3 or len(body) < 3 or not all(cell.isdecimal() for cell in cells):
    return False
  rises = all(int(a) < int(b) for a, b in itertools.pairwise(cells))
  return rises and not any(cell.isdecimal() for row in body for cell in row)


def _some(names: Sequence[str]) -> str:
  return ", ".join(names if len(names) < 9 else [*names[:4], "...", *names[-3:]])
