"""Opening whatever a user gives as a data set, and as its labels."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import csv_files, folders, in_memory
from pyiree_tf_support.datasets.dataset import Dataset, Note, Part, Wanted
from pyiree_tf_support.datasets.folders import ImageFolder
from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.errors import UsageError, summarize_exception
from pyiree_tf_support.values import structure

_FORMS = "Give a .npy, .npz or .csv file, a folder of arrays or images, or file.py:name."


def locate(given: str | os.PathLike[str]) -> tuple[Path, str]:
  """Returns the path of a data set, and its name within a Python file."""
  path, name = Path(given).expanduser(), ""
  if not path.exists() and ".py:" in str(given):
    file, _, name = str(given).rpartition(":")
    path = Path(file).expanduser()
  if not str(given) or not path.exists():
    raise UsageError(f"{path if str(given) else 'The data set'} does not exist. {_FORMS}")
  if not (name or path.is_dir() or path.suffix.lower() in (".npy", ".npz", *csv_files.SUFFIXES)):
    raise UsageError(f"{path} is not a data set. {_FORMS}")
  return path, name


def labels_file(labels: Any) -> Path | None:
  is_path = isinstance(labels, (str, os.PathLike))
  return path if is_path and (path := Path(labels).expanduser()).is_file() else None


def open_dataset(
  data: Any, labels: Any, wanted: Sequence[Wanted], note: Note
) -> tuple[Dataset, np.ndarray | None]:
  """Returns the data set, and the labels if they come apart from it, in the samples' order.

  Args:
    labels: An array, an iterable, a file, or the name of a column or an array in the data set.
  """
  file = labels_file(labels)
  key = os.fspath(labels) if isinstance(labels, (str, os.PathLike)) and not file else None
  apart = _read_labels(file, note) if file else None if key is not None else _as_labels(labels)
  name = "the data set"
  if isinstance(data, (str, os.PathLike, ImageFolder)):
    folder = data if isinstance(data, ImageFolder) else ImageFolder(data)
    path, attribute = locate(folder.path)
    if path.is_dir():
      return folders.dataset_of(folder, wanted, key, file, note), apart
    if folder.is_scaled:
      raise UsageError(f"{path} is no folder of images, so it is never scaled. Leave that out.")
    if path.suffix.lower() in csv_files.SUFFIXES:
      return csv_files.dataset_of(path, wanted, key, note), apart
    if attribute:
      return _from_python(path, attribute, wanted, key), apart
    name, data = path.name, folders.arrays_in(path)
  elif callable(data) and not isinstance(data, Iterable):
    data = data()
  return in_memory.dataset_of(data, wanted, key, name), apart


def _from_python(path: Path, name: str, wanted: Sequence[Wanted], key: str | None) -> Dataset:
  @contextlib.contextmanager
  def users_code() -> Iterator[None]:
    try:
      yield
    except UsageError:
      raise
    except (Exception, SystemExit) as error:  # A script's own exit code must not become ours.
      raise UsageError(f"Cannot read {path}:{name}: {summarize_exception(error)}") from error

  def parts() -> Iterator[Part]:
    with users_code():
      yield from dataset.parts()

  with users_code():
    data = python_files.take(path.absolute(), name)
    data = data() if callable(data) and not isinstance(data, Iterable) else data
    dataset = in_memory.dataset_of(data, wanted, key, f"{path.name}:{name}")
  return dataclasses.replace(dataset, parts=parts)


def _read_labels(file: Path, note: Note) -> np.ndarray:
  if file.suffix.lower() in csv_files.SUFFIXES:
    return csv_files.labels_in(file, note)
  if len(arrays := folders.arrays_in(file)) != 1:
    raise UsageError(f"{file} holds {len(arrays)} arrays. Give a file with the labels alone.")
  return np.atleast_1d(*arrays.values())


def _as_labels(labels: Any) -> np.ndarray | None:
  if labels is None:
    return None
  if not isinstance(labels, Iterable) or isinstance(labels, dict):
    raise UsageError(
      f"Cannot use {labels!r:.80} as labels. Give one for each sample, or their name."
    )
  return np.array(labels if structure.is_array_like(labels) else list(labels), ndmin=1)
