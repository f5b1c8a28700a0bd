"""Data sets from a CSV file with a row for each sample: which columns are which input."""

import collections
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets import class_numbers, notes
from pyiree_tf_support.datasets.csv_table import Table
from pyiree_tf_support.datasets.dataset import (
  Dataset,
  Part,
  Wanted,
  labels_meant,
  likely_labels,
  some_of,
)
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError


def dataset_of(path: Path, reading: Reading) -> Dataset:
  """Returns the rows of a CSV file as samples."""
  table = Table(path, reading.note)
  label_columns = _label_columns(table, reading.label_key)
  id_key = reading.id_key(table.header)
  id_column = None if id_key is None else table.header.index(id_key)
  if reading.columns is None:
    input_columns = _remaining_columns(table, reading, taken=[*label_columns, id_column])
  else:
    input_columns = _listed_columns(table, reading.columns, label_columns)
  groups = _columns_by_input(table, input_columns, reading)
  dtypes = _dtypes_by_input(reading)

  def parts() -> Iterator[Part]:
    for rows in table.batches():
      values: dict[int | str | None, np.ndarray] = {}
      for position, columns in enumerate(groups):
        values[position] = table.read(rows, columns, dtypes[position])
      if id_column is not None:
        values[id_key] = table.read_texts(rows, id_column)
      labels = None
      if label_columns:
        labels = table.read_labels(rows, label_columns, reading.labels_are_numbers)
      yield Part(values, many=True, labels=labels)

  return Dataset(path.name, parts, size=sum(1 for _ in table.rows()))


def _dtypes_by_input(reading: Reading) -> list[str | None]:
  """Returns the dtype in which each input's cells are read."""
  if reading.scaling and len(reading.wanted) <= 1:
    return ["int64"]  # The cells are pixels.
  if not reading.wanted:
    return [None]  # Nothing is known of the inputs, so there is one, and it is read as floats.
  return [item.dtype for item in reading.wanted]


def _label_columns(table: Table, key: str | None) -> list[int]:
  """Returns the columns that `--labels` names."""
  if key is None:
    return []
  columns: list[int] = []
  for word in _split_column_list(key, table):
    found = table.find(word)
    if not found:
      found = _one_hot_family(table, word)
    if not found:
      raise UsageError(
        f"The labels {word!r} are neither a file nor a column of {table.path}, "
        f"{_describe_columns(table)}"
      ).fixed_by(labels_meant(word, table.header))
    columns += found
  return columns


def _one_hot_family(table: Table, name: str) -> list[int]:
  """Returns the columns `y_0`, `y_1` and so on for the name `y`, or `[]` if there are none.

  Columns that are out of order, as `y_1, y_10, y_2` are, are refused: the model may have learnt its
  classes in either the file's order or the numbers'.
  """
  columns = table.family(name, table.columns)
  names = [table.header[column].casefold() for column in columns]
  if names != sorted(names, key=class_numbers.by_number):
    raise UsageError(
      f"The columns {table.listed(columns)} of {table.path} are not in the order of their numbers. "
      "List them with --labels, in the order of the model's classes."
    )
  return columns


def _remaining_columns(table: Table, reading: Reading, taken: Sequence[int | None]) -> list[int]:
  """Returns the columns that are not taken, less those that are named for another method."""
  free = [column for column in table.columns if column not in taken]
  for_other_methods: set[int] = set()
  for name in reading.foreign:
    for_other_methods.update(table.family(name, free))
  for_this_method = [column for column in free if column not in for_other_methods]
  if not for_this_method:
    return free  # The other method may only have another name for our input.
  return for_this_method


def _listed_columns(
  table: Table, given: str | Sequence[str | int], label_columns: Sequence[int]
) -> list[int]:
  """Returns the columns that `--columns` names, in its order."""
  columns: list[int] = []
  for word in _split_column_list(given, table):
    found = table.find(word)
    if not found:
      meant = corrections.misspelt(word, table.header)
      raise UsageError(
        f"There is no column {word!r} in {table.path}, {_describe_columns(table)}"
      ).fixed_by(corrections.respelt(word, meant, "columns"))
    columns += found
  both = [column for column in columns if column in label_columns]
  if both:
    raise UsageError(f"Column {table.listed(both)} holds the labels. Take it out of --columns.")
  for column, times in collections.Counter(columns).items():
    if times > 1:
      raise UsageError(f"--columns names column {table.header[column]} twice. Name each one once.")
  return columns


def _split_column_list(given: str | Sequence[str | int], table: Table) -> list[str]:
  """Returns the items of `--columns` or `--labels`: `["age", "2-5"]` for `"age, 2-5"`."""
  if not isinstance(given, str):
    return [str(word) for word in given]
  if given in table.header:  # A name may have a comma in it.
    return [given]
  return [word.strip() for word in given.split(",")]


def _describe_columns(table: Table) -> str:
  """Returns the end of a message that says which columns there are to choose from."""
  if table.has_header:
    return f"which has: {some_of(table.header)}."
  row = table.unfit_header
  if row is not None:
    return (
      f"whose line {row.line} has {len(row.cells)} names for {len(table.header)} columns. Give "
      "each column a name, or use their numbers from 1."
    )
  return f"which has no header. Its columns are numbered 1 to {len(table.header)}."


def _columns_by_input(table: Table, columns: list[int], reading: Reading) -> list[list[int]]:
  """Returns a list of columns for each input, and checks that each list has the right length."""
  if len(reading.wanted) > 1:
    groups = _share_among_several(table, columns, reading)
    used = set().union(*groups)
    unused = [column for column in columns if column not in used]
    if unused:
      reading.note(notes.ColumnsNotUsed(tuple(table.header[column] for column in unused)))
  else:
    groups = [columns]
  for item, group in zip(reading.wanted, groups, strict=False):
    _require_width(item, group, table)
  return groups


def _share_among_several(table: Table, columns: list[int], reading: Reading) -> list[list[int]]:
  """Returns a list of columns for each input of a model that has more than one.

  Each input gets the columns that are named after it. If no input has any, the user listed the
  columns, and each input has a fixed width, then the columns are dealt out in their order.
  """
  groups = [_columns_named_after(item, table, columns) for item in reading.wanted]
  if all(groups):
    return groups
  widths = [_fixed_width(item) for item in reading.wanted]
  if reading.columns is not None and not any(groups) and all(widths):
    return _share_in_order(columns, widths)
  name = reading.wanted[groups.index([])].names[0]
  raise UsageError(
    f"There is no column {name}, or {name}_0 and so on, for that input in {table.path}, "
    f"{_describe_columns(table)} Name the columns after the inputs, or list them in order with "
    "--columns."
  )


def _columns_named_after(item: Wanted, table: Table, columns: Sequence[int]) -> list[int]:
  """Returns an input's columns, such as `x` or `x_0, x_1`, trying each of its names in turn."""
  for name in item.names:
    family = table.family(name, columns)
    if family:
      return family
  return []


def _share_in_order(columns: list[int], widths: Sequence[int]) -> list[list[int]]:
  """Cuts `columns` into consecutive runs of these widths."""
  if sum(widths) != len(columns):
    raise UsageError(
      f"--columns names {len(columns)} columns, and the inputs take {sum(widths)} values. List "
      "each input's columns, in the order of the inputs."
    )
  groups = []
  start = 0
  for width in widths:
    groups.append(columns[start : start + width])
    start += width
  return groups


def _fixed_width(item: Wanted) -> int:
  """Returns how many values a sample has for an input, or 0 if that varies or is unknown.

  The first axis is taken for the batch, so the shape `[None, 4, 2]` gives 8.
  """
  if item.shape is None:
    return 0
  return math.prod(0 if size is None else size for size in item.shape[1:])


def _require_width(item: Wanted, columns: Sequence[int], table: Table) -> None:
  """Raises `UsageError` unless there is a column for each value that the input takes."""
  width = _fixed_width(item)
  if item.shape is None or width == 0:
    return  # Any number of columns may be right.
  # The first axis may be no batch axis: an input of shape [3, 2] may take 6 columns as well as 2.
  with_first_axis = math.prod(size or 1 for size in item.shape)
  if len(columns) not in (width, with_first_axis):
    takes = width if len(item.shape) > 1 else with_first_axis
    error = UsageError(
      f"{table.path} has {len(columns)} columns for {item.names[0]}, which takes {takes} values: "
      f"{table.listed(columns)}. If one holds the labels, name it with --labels. Choose the "
      "inputs with --columns."
    )
    if len(columns) == takes + 1:
      error.fixed_by(likely_labels(table.header[column] for column in columns))
    raise error
