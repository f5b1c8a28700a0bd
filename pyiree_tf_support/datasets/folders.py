"""Data sets from a folder with a file for each sample, and perhaps a subfolder for each label."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets import class_numbers, images, in_memory, input_files, notes
from pyiree_tf_support.datasets.class_numbers import Numbering
from pyiree_tf_support.datasets.dataset import Dataset, Part, Wanted
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support.corrections import Addition, OtherPath
from pyiree_tf_support.support.errors import UsageError

_ARRAYS = (".npy", ".npz")
_SOUNDS = (".flac", ".wav")
_VIDEOS = (".avi", ".mkv", ".mov", ".mp4", ".webm")
_SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")
_IMAGE_FOLDERS = ("image", "images", "img", "imgs", "jpegimages")
_MASK_FOLDERS = ("mask", "masks", "labels", "annotations", "segmentationclass", "trimaps")


@dataclasses.dataclass(frozen=True)
class ImageFolder:
  """A folder of images, as a data set. Its subfolders, if it has any, are the labels.

  Args:
    pixel_range: What black and white become, such as `(0, 1)`. A model of floats needs it.
    mean, std: Taken from the result and then divided into it, one for all or one for each channel.
  """

  path: str | os.PathLike[str]
  pixel_range: Sequence[float] | None = None
  mean: float | Sequence[float] | None = None
  std: float | Sequence[float] | None = None


def dataset_of(root: Path, reading: Reading, labels_file: Path | None) -> Dataset:
  """Returns a folder's files as samples. `labels_file` may lie among them, and is left out."""
  files = _sample_files(root, labels_file, reading)
  holds_images = files[0].suffix.lower() in images.SUFFIXES
  holds_sounds = files[0].suffix.lower() in _SOUNDS
  if (holds_images or holds_sounds) and reading.label_key:
    raise UsageError(
      f"The labels {reading.label_key!r} are no file. Leave them out to use the subfolders."
    )
  subfolders = Numbering({})
  if reading.wants_labels and not reading.label_key:
    subfolders = _subfolder_numbers(root, files, reading)
  if reading.has_labels_in_order:
    _note_order(root, files, reading)
  image_reader = images.ImageReader(reading) if holds_images else None
  read_one: Callable[[Path], np.ndarray] | None = image_reader.read if image_reader else None
  if holds_sounds:
    from pyiree_tf_support.datasets import sounds  # Few runs need it.

    read_one = sounds.SoundReader(root, files, reading).read

  def parts() -> Iterator[Part]:
    for path in files:
      if read_one is not None:
        part = Part({0: read_one(path)}, many=False)
      else:
        part = in_memory.part_of(input_files.arrays_in(path), reading, many=None)
      name = path.relative_to(root)
      # The label is the top subfolder's class number, or else whatever the file itself holds.
      labels = subfolders.numbers.get(name.parts[0], part.labels)
      yield dataclasses.replace(part, name=str(name), labels=labels)

  return Dataset(
    root.name or str(root),
    parts,
    size=len(files),
    classes=subfolders.classes,
    part_count=None if holds_sounds else len(files),  # A clip is never a batch.
    holds_images=holds_images,
    scaling=image_reader.scaling if image_reader else None,
  )


def _note_order(root: Path, files: Sequence[Path], reading: Reading) -> None:
  """Tells the user if our order of the files differs from text order, which Keras uses.

  We read `2.png` before `10.png`, so a list of labels that was made for Keras would not line up.
  """
  names = [str(path.relative_to(root)) for path in files]
  for first, second in itertools.pairwise(names):
    if second < first:
      reading.note(notes.FilesNotInTextOrder(first, second))
      return


def visible_files(root: Path) -> list[Path]:
  """Returns the files that are not hidden, with `2.png` before `10.png`."""

  def refuse(error: OSError) -> None:
    raise error

  found = []
  visited = set()
  # `os.walk` enters only the subfolders that are left in its list.
  for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
    real_path = os.path.realpath(folder)
    if real_path in visited:  # A link can lead back up.
      subfolders.clear()
      continue
    visited.add(real_path)
    subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
    found += [Path(folder, name) for name in names if not _is_hidden(name)]
  return sorted(found, key=lambda path: class_numbers.by_number(str(path)))


def _is_hidden(name: str) -> bool:
  return name.startswith((".", "__MACOSX"))


def _of_kind(files: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
  return [path for path in files if path.suffix.lower() in suffixes]


def _without_labels(files: list[Path], labels: Path) -> list[Path]:
  """Leaves out the file of labels, or each file in the folder of them."""
  if not labels.is_dir():
    return [path for path in files if not path.samefile(labels)]
  inside = {path.resolve() for path in visible_files(labels)}
  return [path for path in files if path.resolve() not in inside]


def _may_be_input(path: Path, wanted: Sequence[Wanted]) -> bool:
  """Whether an image or a file of arrays may be a sample, and is no mere plot or list of labels."""
  shape = wanted[0].shape if len(wanted) == 1 else None
  if shape is None:
    return True
  if path.suffix.lower() in images.SUFFIXES:
    return sum(size != 1 for size in shape[1:]) > 1  # A mono waveform has one long axis.
  values = math.prod(size or 1 for size in shape[1:] or shape)
  return any(array.size % values == 0 for array in input_files.arrays_in(path).values())


def _sample_files(root: Path, labels_file: Path | None, reading: Reading) -> list[Path]:
  """Returns a folder's arrays, its images or its sounds.

  Sounds give way to arrays or images that the model may take, such as features made of them.
  """
  found = visible_files(root)
  if labels_file is not None:
    found = _without_labels(found, labels_file)
  arrays = _of_kind(found, _ARRAYS)
  pictures = _of_kind(found, images.SUFFIXES)
  advice = "Give a folder with samples of one kind."
  if arrays and pictures:
    raise UsageError(f"{root} holds both arrays and images. {advice}")
  files = arrays or pictures
  clips = _of_kind(found, _SOUNDS)
  if len(clips) > len(files) and not (files and _may_be_input(files[0], reading.wanted)):
    files = clips
  if not files:
    if _of_kind(found, _VIDEOS):
      advice = "Save each video's frames as a .npy file, and give your loop over them with --run."
    raise UsageError(f"{root} holds no .npy, .npz, image, .wav or .flac file. {advice}")
  others = sorted(set(found) - set(files))
  if others:
    example = (_of_kind(others, _SOUNDS) or others)[0]
    reading.note(notes.FilesHeldNoSample(str(root), len(others), example=example.name))
  return files


def _subfolder_numbers(root: Path, files: Sequence[Path], reading: Reading) -> Numbering:
  """Returns each subfolder's class number, or an empty numbering if the subfolders are no labels.

  As in Keras, an empty subfolder is a class too, and a class has the files at any depth.
  """
  places = [path.relative_to(root).parts for path in files]
  in_root = [place[0] for place in places if len(place) == 1]
  if len(in_root) == len(files):
    return Numbering({})  # No file is in a subfolder.
  if in_root:
    unlabelled = root / in_root[0]
    raise UsageError(f"{unlabelled} has no label, unlike the rest. Move it into a subfolder.")
  names = [path.name for path in root.iterdir() if path.is_dir() and not _is_hidden(path.name)]
  if reading.class_order is None:  # By giving an order, the user says that they are classes.
    _refuse_masks(root, names)
    _refuse_splits(root, names, places)
  if len(names) == 1 and not names[0].isdecimal() and not class_numbers.are_listed(names, reading):
    return Numbering({})  # A lone subfolder such as `images` is only where the files are kept.
  return class_numbers.number(names, reading, "subfolders")


def _refuse_masks(root: Path, names: Sequence[str]) -> None:
  """Refuses subfolders such as `images` and `masks`, which are samples and their labels."""
  pictures = [name for name in names if name.lower() in _IMAGE_FOLDERS]
  masks = [name for name in names if name.lower() in _MASK_FOLDERS]
  if pictures and masks:
    raise UsageError(
      f"{root / masks[0]} seems to hold labels, and not samples. Give --dataset "
      f"{root / pictures[0]} and --labels {root / masks[0]}. If they are classes, say so with "
      "--class_order text."
    ).fixed_by(OtherPath(root, root / pictures[0]), Addition("labels", str(root / masks[0])))


def _refuse_splits(root: Path, names: Sequence[str], places: Sequence[Sequence[str]]) -> None:
  """Refuses subfolders such as `train/cat` and `val/cat`, where the classes lie one level down.

  A subfolder is suspect if it is the only one, or is named like a split of a data set. It is
  refused if it has files in several subfolders of its own.

  Args:
    places: Each file's path below `root`, as in `("train", "cat", "1.png")`.
  """
  for name in sorted(names):
    if len(names) > 1 and name.lower() not in _SPLITS:
      continue
    below = {place[1] for place in places if place[0] == name and len(place) > 2}
    if len(below) > 1:
      raise UsageError(
        f"{root / name} has subfolders of its own, so it is no label. Give it, or one beside it. "
        "If it is a class, say so with --class_order text."
      )
