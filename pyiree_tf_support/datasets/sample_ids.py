"""Matching labels to samples by id: a file's name, or a column or an array of the data set."""

import collections
import dataclasses
import os
import posixpath
import re
from collections.abc import Iterator, Sequence

import numpy as np

from pyiree_tf_support.datasets import notes
from pyiree_tf_support.datasets.class_numbers import texts_of
from pyiree_tf_support.datasets.dataset import Dataset, Part, peek, some_of
from pyiree_tf_support.datasets.label_files import LabelFile
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support.errors import UsageError


def matched(
  dataset: Dataset, file: LabelFile, labels: np.ndarray, reading: Reading
) -> tuple[Dataset, np.ndarray | None]:
  """Matches the labels of a file to the samples by id. Returns `(dataset, labels apart from it)`.

  A sample's id is in one of its arrays, or is its file's name. The data set's parts then carry
  their labels, and None is returned for the labels apart. If the samples have no ids, `labels` are
  returned as they are, to go by order.

  Args:
    labels: One for each id of `file`.
  """
  assert file.ids is not None
  first, dataset = peek(dataset)
  if first is None:
    return dataset, None
  key = reading.id_key(list(first.values))
  if key is None and first.name is None:
    _refuse_shuffled_row_numbers(file.ids, file, dataset)
    reading.note(notes.LabelsMatchedInOrder(file.path.name))
    return dataset, labels
  index = _Index(file.ids, str(file.path))
  reading.note(notes.LabelsMatchedById(file.path.name, key))

  def parts() -> Iterator[Part]:
    if key is None:
      return _labelled_by_file_name(dataset, index, labels)
    return _labelled_by_key(dataset, key, index, labels)

  return dataclasses.replace(dataset, parts=parts), None


def _labelled_by_file_name(dataset: Dataset, index: "_Index", labels: np.ndarray) -> Iterator[Part]:
  """Yields each part with the label in its file's row."""
  names_by_row: dict[int, str] = {}
  for part in dataset.parts():
    name = str(part.name)
    row = index.row_of(name)
    if row in names_by_row:
      raise UsageError(
        f"One row of {index.file} fits both {names_by_row[row]} and {name}. Give each file's "
        "path as its id."
      )
    names_by_row[row] = name
    yield dataclasses.replace(part, labels=np.asarray(labels[row]))


def _labelled_by_key(
  dataset: Dataset, key: str, index: "_Index", labels: np.ndarray
) -> Iterator[Part]:
  """Yields each part with labels in place of the ids that it has under `key`."""
  for part in dataset.parts():
    if key not in part.values:
      raise UsageError(f"A sample of {dataset.name} lacks {key}, which the first one has.")
    values = dict(part.values)
    ids = texts_of(values.pop(key))
    rows = [index.row_of(each) for each in ids]
    yield dataclasses.replace(part, values=values, labels=labels[rows])


def _refuse_shuffled_row_numbers(ids: Sequence[str], file: LabelFile, dataset: Dataset) -> None:
  """Raises `UsageError` if the ids are row numbers out of order, such as `2, 0, 1`.

  The first label might then be for sample 2, or the samples might have been shuffled along with the
  labels. With no ids on the samples, nothing tells which.
  """
  if not all(each.isdecimal() for each in ids):
    return
  numbers = [int(each) for each in ids]
  in_order = sorted(numbers)
  from_zero = list(range(len(ids)))
  from_one = list(range(1, len(ids) + 1))
  if in_order in (from_zero, from_one) and numbers != in_order:
    raise UsageError(
      f"The ids in {file.path} are row numbers out of order, and {dataset.name} has no ids to "
      f"match them by. Add them to it as `{file.id_names[0]}`, or give the labels alone, in the "
      "samples' order."
    )


class _Index:
  """The rows of a file of labels, by id."""

  def __init__(self, ids: Sequence[str], file: str) -> None:
    self.file = file
    self._ids = ids
    self._rows: dict[str, int] = {}
    self._rows_by_tail: dict[str, list[int]] = collections.defaultdict(list)
    for row, given in enumerate(ids):
      name = _normalize_id(given)
      if name in self._rows:
        raise UsageError(f"{file} has the id {given!r} twice. Give each sample one row.")
      self._rows[name] = row
      for tail in _tails(name):
        self._rows_by_tail[tail].append(row)

  def row_of(self, sample: str) -> int:
    """Returns the row of labels for a sample's id or path, or raises `UsageError`.

    For `cat/1.png`, the row's id may be that path, or a longer one such as `val/cat/1.png` if only
    one ends so, or else just `1.png`. Each may also lack the suffix.
    """
    path = _normalize_id(sample)
    spellings = [path, _without_suffix(path)]
    for name in spellings:
      if name in self._rows:
        return self._rows[name]
      with_more_folders = self._rows_by_tail.get(name, [])
      if len(with_more_folders) == 1:
        return with_more_folders[0]
    for name in spellings:
      without_folders = _normalize_id(posixpath.basename(name))
      if without_folders in self._rows:
        return self._rows[without_folders]
    if os.path.isdir(self.file):
      raise UsageError(
        f"{self.file} has no one file for the sample {sample!r}. It has {some_of(self._ids)}. Give "
        "each sample's labels the name of the sample."
      )
    raise UsageError(
      f"{self.file} has no one row for the sample {sample!r}. Its ids are {some_of(self._ids)}. "
      "Give each sample one row, or leave out the ids to go by order."
    )


def _tails(path: str) -> Iterator[str]:
  """Yields `cat/1.png` and `1.png` for `val/cat/1.png`."""
  _, _, tail = path.partition("/")
  while tail:
    yield tail
    _, _, tail = tail.partition("/")


def _normalize_id(name: str) -> str:
  """Makes `007`, `7` and `7.0` one id, and Windows's paths like any others."""
  name = name.strip().replace("\\", "/")
  number = re.fullmatch(r"0*(\d+)(\.0+)?", name)
  return number[1] if number else name


def _without_suffix(path: str) -> str:
  return re.sub(r"\.[A-Za-z]\w*$", "", path)
