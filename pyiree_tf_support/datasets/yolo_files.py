"""Boxes from a folder of YOLO text files, one for each image."""

import codecs
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets import box_labels, folders, images, notes
from pyiree_tf_support.datasets.box_labels import Categories, ImageBoxes
from pyiree_tf_support.datasets.dataset import Dataset, Note, Part, peek, some_of
from pyiree_tf_support.support.errors import UsageError

_NAME_FILES = ("classes.txt", "labels.txt")
# Labelling tools let a box reach a little past the image. A value beyond this is in pixels.
_MAX_COORDINATE = 1.5
# Far more classes than any detector has.
_MAX_CLASS = 1_000_000
# Room for tens of thousands of boxes in one image.
_MAX_BYTES = 16 << 20


def files_in(folder: Path) -> list[Path]:
  """Returns a folder's files of boxes. A text file among images that are no samples is none."""
  found = folders.visible_files(folder)
  texts = [path for path in found if path.suffix.lower() == ".txt"]
  texts = [path for path in texts if path.name.lower() not in (*_NAME_FILES, "readme.txt")]
  pictures = {path.stem for path in found if path.suffix.lower() in images.SUFFIXES}
  if pictures and not any(path.stem in pictures for path in texts):
    return []
  return texts


def labelled(
  dataset: Dataset, folder: Path, files: Sequence[Path], note: Note
) -> tuple[Dataset, np.ndarray | None]:
  """Gives each sample the boxes in the text file of its name. Samples with no name go by order."""
  tables = {_key(path.relative_to(folder)): _rows_in(path) for path in files}
  names = {int(number): "" for rows in tables.values() for number in rows[:, 0]}
  for name in _NAME_FILES:
    if (folder / name).is_file():
      names.update(enumerate(line.strip() for line in _text_of(folder / name).strip().splitlines()))
  categories = Categories(names, are_class_numbers=True)
  boxes = {key: _boxes_of(rows, categories) for key, rows in tables.items()}
  first, dataset = peek(dataset)
  if first is None or first.name is None:
    note(notes.LabelsMatchedInOrder(folder.name))
    return dataset, box_labels.as_labels(list(boxes.values()))
  no_boxes = _boxes_of(np.zeros((0, 5)), categories)

  def parts() -> Iterator[Part]:
    unused = set(boxes)
    unlabelled = []
    for part in dataset.parts():
      path = Path(str(part.name))
      key = _key(path) if _key(path) in boxes else path.stem
      unused.discard(key)
      if key not in boxes:
        unlabelled.append(str(path))
      yield dataclasses.replace(part, labels=box_labels.as_labels([boxes.get(key, no_boxes)]))
    if unlabelled and len(unused) > len(boxes) / 2:
      raise UsageError(
        f"{folder} has no file for {some_of(unlabelled)}, and most of its files are for no "
        f"sample: {some_of(sorted(unused))}. Name each text file as its image is named."
      )
    if unlabelled:
      note(notes.ImagesHadNoBoxFile(len(unlabelled), example=unlabelled[0]))

  return dataclasses.replace(dataset, parts=parts), None


def _key(path: Path) -> str:
  return str(path.with_suffix(""))


def _text_of(path: Path) -> str:
  if path.stat().st_size > _MAX_BYTES:
    raise UsageError(f"{path} is larger than 16 MiB, so it is no image's boxes. Move it away.")
  data = path.read_bytes()
  is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
  return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _rows_in(path: Path) -> np.ndarray:
  """Returns a row for each box: its class, its centre and its size."""
  rows = []
  for number, line in enumerate(_text_of(path).splitlines(), start=1):
    words = line.partition("#")[0].split()
    if not words:
      continue
    try:
      rows.append(_row_of(words))
    except ValueError as error:
      raise UsageError(
        f"Cannot use line {number} of {path}: {error}. A YOLO line is a class's number and then "
        "a box's centre x, centre y, width and height, each from 0 to 1."
      ) from None
  return np.array(rows, np.float64).reshape(-1, 5)


def _row_of(words: Sequence[str]) -> list[float]:
  if len(words) != 5:
    raise ValueError(f"it has {len(words)} values")
  row = [float(word) for word in words]
  if not (row[0].is_integer() and 0 <= row[0] < _MAX_CLASS):
    raise ValueError(f"{words[0]:.20} is no class's number")
  if not all(0 <= value <= _MAX_COORDINATE for value in row[1:]):
    raise ValueError("the box is not in shares of the image's size")
  return row


def _boxes_of(rows: np.ndarray, categories: Categories) -> ImageBoxes:
  centres = rows[:, 1:3]
  sizes = rows[:, 3:]
  return ImageBoxes(
    boxes=np.hstack([centres - sizes / 2, sizes]),
    ids=rows[:, 0].astype(np.int64),
    is_crowd=np.zeros(len(rows), bool),
    size=(1.0, 1.0),
    categories=categories,
  )
