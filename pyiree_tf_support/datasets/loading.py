"""Opening whatever a user gives as a data set, and as its labels."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import (
  class_numbers,
  folders,
  in_memory,
  input_files,
  label_files,
  masks,
  pixel_scaling,
  sample_ids,
)
from pyiree_tf_support.datasets.dataset import Dataset, Note, Part, Wanted
from pyiree_tf_support.datasets.folders import ImageFolder
from pyiree_tf_support.datasets.label_files import LabelFile
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support import corrections, python_files
from pyiree_tf_support.support.errors import UsageError, summarize_exception
from pyiree_tf_support.values import structure

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (".npy", ".npz", *_TABLE_SUFFIXES)
_FORMS = "Give a .npy, .npz or .csv file, a folder of arrays, images or sounds, or file.py:name."


def locate(given: str | os.PathLike[str]) -> tuple[Path, str]:
  """Returns the path of a data set, and the `name` of `file.py:name` or else an empty string."""
  path, name = path_and_name(given)
  if not str(given):
    raise UsageError(f"The data set does not exist. {_FORMS}")
  if not path.exists():
    raise UsageError(f"{path} does not exist. {_FORMS}").fixed_by(corrections.for_path(path))
  if not name and not path.is_dir() and path.suffix.lower() not in SUFFIXES:
    raise UsageError(f"{path} is not a data set. {_FORMS}")
  return path, name


def path_and_name(given: str | os.PathLike[str]) -> tuple[Path, str]:
  """Splits `file.py:name`. Any other path gets an empty name."""
  path = Path(given).expanduser()
  if path.exists() or ".py:" not in str(given):
    return path, ""
  file, _, name = str(given).rpartition(":")
  return Path(file).expanduser(), name


def labels_file(labels: Any) -> Path | None:
  """Returns the file that `labels` names, or None if they are anything else."""
  if not isinstance(labels, (str, os.PathLike)):
    return None
  path = Path(labels).expanduser()
  return path if path.is_file() else None


def labels_folder(labels: Any) -> Path | None:
  """Returns the folder of boxes or masks that `labels` names. A column may have another's name."""
  if not isinstance(labels, (str, os.PathLike)) or not os.fspath(labels):
    return None
  path = Path(labels).expanduser()
  if not path.is_dir():
    return None
  from pyiree_tf_support.datasets import yolo_files

  return path if yolo_files.files_in(path) or masks.in_folder(path, dataset=None) else None


def open_dataset(
  data: Any, labels: Any, wanted: Sequence[Wanted], note: Note, **options: Any
) -> tuple[Dataset, np.ndarray | None]:
  """Returns the data set, and an array of labels in the samples' order.

  That array is None if there are no labels, or if the data set's parts carry them.

  Args:
    labels: An array, an iterable, a file, or the name of a column or an array in the data set.
    options: The other fields of a `Reading`.
  """
  reading = Reading(wanted, note, **options)
  if _is_key_despite_folder(data, labels):
    reading = dataclasses.replace(reading, label_key=labels)
    return class_numbers.for_names(_open(data, reading), None, reading)
  with_boxes = _open_with_boxes(data, labels, reading)
  if with_boxes is not None:
    return with_boxes
  path = labels_file(labels)
  if path is not None:
    return _open_with_file(data, _labels_in(path, reading), reading)
  mask_files = masks.in_folder(labels, data.path if isinstance(data, ImageFolder) else data)
  if mask_files is not None:
    reading = dataclasses.replace(reading, wants_labels=False)
    dataset = _open(data, reading, mask_files.path)
    return sample_ids.matched(dataset, mask_files, mask_files.labels, reading)
  apart = None
  if isinstance(labels, (str, os.PathLike)):  # It is no file, so it names a column or an array.
    reading = dataclasses.replace(reading, label_key=os.fspath(labels))
  elif labels is not None:
    apart = _as_labels(labels)
    reading = dataclasses.replace(reading, wants_labels=False, has_labels_in_order=True)
  return class_numbers.for_names(_open(data, reading), apart, reading)


def _is_key_despite_folder(data: Any, labels: Any) -> bool:
  """Whether `labels` names one of the data set's arrays or columns, and by chance a folder too."""
  if not isinstance(labels, str) or Path(labels).name != labels or not Path(labels).is_dir():
    return False
  if isinstance(data, Mapping):
    return labels in data
  if not isinstance(data, (str, os.PathLike)):
    first = data[0] if isinstance(data, (list, tuple)) and data else None
    return isinstance(first, Mapping) and labels in first
  path, _ = locate(data)
  if is_table(path):
    return True  # A row of a table has no mask and no boxes.
  files = folders.visible_files(path) if path.is_dir() else [path]
  archives = [file for file in files if file.suffix.lower() == ".npz"]
  return bool(archives) and labels in input_files.arrays_in(archives[0])


def _open_with_boxes(
  data: Any, labels: Any, reading: Reading
) -> tuple[Dataset, np.ndarray | None] | None:
  """Does what `open_dataset` does if the labels are COCO's or YOLO's, and else returns None."""
  if not isinstance(labels, (str, os.PathLike)) or not os.fspath(labels):
    return None
  path = Path(labels).expanduser()
  reading = dataclasses.replace(reading, wants_labels=False)
  if path.is_file() and path.suffix.lower() == ".json":
    from pyiree_tf_support.datasets import coco_files

    names, boxes = coco_files.read(path)
    file = LabelFile(path, boxes, ids=names, id_names=("file_name",))
    reading = dataclasses.replace(reading, id_names=file.id_names)
    return sample_ids.matched(_open(data, reading, path), file, boxes, reading)
  if path.is_dir():
    from pyiree_tf_support.datasets import yolo_files

    files = yolo_files.files_in(path)
    if files:
      return yolo_files.labelled(_open(data, reading), path, files, reading.note)
  return None


def _open_with_file(
  data: Any, file: LabelFile, reading: Reading
) -> tuple[Dataset, np.ndarray | None]:
  """Does what `open_dataset` does, for labels that are in a file of their own."""
  reading = dataclasses.replace(
    reading, wants_labels=False, id_names=file.id_names, has_labels_in_order=file.ids is None
  )
  dataset = _open(data, reading, file.path)
  file = file.without_header(dataset.size, reading.note)
  file.refuse_series_header(dataset.sample_count)
  dataset, labels = class_numbers.for_names(dataset, file.labels, reading)
  if file.ids is None or labels is None:
    return dataset, labels  # With no ids, the labels go by the samples' order.
  return sample_ids.matched(dataset, file, labels, reading)


def _labels_in(path: Path, reading: Reading) -> LabelFile:
  if path.suffix.lower() not in _TABLE_SUFFIXES:
    return label_files.read(path)
  from pyiree_tf_support.datasets import label_tables  # It is slow to import.

  return label_tables.read(path, reading.note, reading.labels_are_numbers)


def is_table(data: Any) -> bool:
  """Whether `data` is the path of a CSV file or the like."""
  if not isinstance(data, (str, os.PathLike)):
    return False
  return Path(data).suffix.lower() in _TABLE_SUFFIXES


def _open(data: Any, reading: Reading, labels_path: Path | None = None) -> Dataset:
  """Hands a data set to the reader for its form."""
  if isinstance(data, ImageFolder):
    return _open_images(data, reading, labels_path)
  if not isinstance(data, (str, os.PathLike)):
    return in_memory.dataset_of(_call_if_function(data), reading, "the data set")
  path, attribute = locate(data)
  if path.is_dir():
    return folders.dataset_of(path, reading, labels_path)
  if is_table(path):
    from pyiree_tf_support.datasets import csv_files  # It is slow to import.

    return csv_files.dataset_of(path, reading)
  if attribute:
    return _from_python(path, attribute, reading)
  return in_memory.dataset_of(input_files.arrays_in(path), reading, path.name)


def _open_images(folder: ImageFolder, reading: Reading, labels_path: Path | None) -> Dataset:
  """Opens an `ImageFolder`. It or the `reading` may state a scaling, or both the same one."""
  folder_scaling = pixel_scaling.stated(folder.pixel_range, folder.mean, folder.std)
  if folder_scaling is not None:
    if reading.scaling is not None and folder_scaling != reading.scaling:
      raise UsageError("The ImageFolder and pixel_range state different scalings. Give only one.")
    reading = dataclasses.replace(reading, scaling=folder_scaling)
  dataset = _open(folder.path, reading, labels_path)
  if folder_scaling is not None and not dataset.holds_images:
    raise UsageError(
      f"{folder.path} is no folder of images. Give its path, and pixel_range as an argument."
    )
  return dataset


def _call_if_function(data: Any) -> Any:
  """Returns what a function that makes a data set gives, and any other data set as it is."""
  if callable(data) and not isinstance(data, Iterable):
    return data()
  return data


def _from_python(path: Path, name: str, reading: Reading) -> Dataset:
  """Opens `file.py:name`. The user's code runs now, and again as the samples are read."""
  with running_users_code(path, name):
    data = _call_if_function(python_files.take(path.absolute(), name))
    dataset = in_memory.dataset_of(data, reading, f"{path.name}:{name}")

  def parts() -> Iterator[Part]:
    with running_users_code(path, name):
      yield from dataset.parts()

  return dataclasses.replace(dataset, parts=parts)


@contextlib.contextmanager
def running_users_code(path: Path, name: str) -> Iterator[None]:
  """Turns whatever the block raises into a `UsageError` that names `file.py:name`."""
  try:
    yield
  except UsageError:
    raise
  except (Exception, SystemExit) as error:  # A script's own exit code must not become ours.
    raise UsageError(f"Cannot read {path}:{name}: {summarize_exception(error)}") from error


def _as_labels(labels: Any) -> np.ndarray:
  if not isinstance(labels, Iterable) or isinstance(labels, dict):
    raise UsageError(
      f"Cannot use {labels!r:.80} as labels. Give one for each sample, or their name."
    )
  if not structure.is_array_like(labels):
    labels = list(labels)
  return np.array(labels, ndmin=1)
