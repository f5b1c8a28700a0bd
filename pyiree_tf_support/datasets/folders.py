"""Data sets from a folder with a file for each sample, and perhaps a subfolder for each label."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import in_memory, input_files
from pyiree_tf_support.datasets.dataset import Dataset, Note, Part, Wanted
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import text

_ARRAYS = (".npy", ".npz")
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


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

  @property
  def is_scaled(self) -> bool:
    return any(each is not None for each in (self.pixel_range, self.mean, self.std))


def dataset_of(
  folder: ImageFolder, wanted: Sequence[Wanted], label_key: str | None, skip: Any, note: Note
) -> Dataset:
  """`skip` is the file of the labels, which may lie among the samples."""
  root = Path(folder.path).expanduser()
  found = [path for path in _files(root) if not (skip and path.samefile(skip))]
  arrays, images = ([p for p in found if p.suffix.lower() in kind] for kind in (_ARRAYS, _IMAGES))
  if bool(arrays) == bool(images):
    holds = "both arrays and images" if arrays else "no .npy, .npz or image file"
    raise UsageError(f"{root} holds {holds}. Give a folder with samples of one kind.")
  files = arrays or images
  if others := sorted(set(found) - set(files)):
    note(f"{text.count(len(others), 'file')} in {root}, such as {others[0].name}, held no sample.")
  if arrays and folder.is_scaled:
    raise UsageError(f"{root} holds arrays, which are never scaled. Leave out the pixel options.")
  if images and label_key:
    raise UsageError(f"The labels {label_key!r} are no file. Leave them out to use the subfolders.")
  numbers, classes = ({}, []) if skip or label_key else _labels(root, files, note)
  read_image = _image_reader(folder, wanted, note) if images else None

  def parts() -> Iterator[Part]:
    for path in files:
      if read_image:
        part = Part({0: read_image(path)}, many=False)
      else:
        part = in_memory.part_of(arrays_in(path), wanted, label_key, many=None)
      name = path.relative_to(root)
      yield dataclasses.replace(
        part, name=str(name), labels=numbers.get(name.parts[0], part.labels)
      )

  return Dataset(root.name or str(root), parts, len(files), classes, len(files))


def arrays_in(path: Path) -> dict[Any, np.ndarray]:
  """`numpy.savez` calls the arrays that it was given by position `arr_0` and so on."""
  return {
    int(key[4:]) if key and re.fullmatch(r"arr_\d+", key) else key or 0: array
    for key, array in input_files.load(path, mapped=True).items()
  }


def _files(root: Path) -> list[Path]:
  """Returns the files that are not hidden, with `2.png` before `10.png`."""

  def refuse(error: OSError) -> None:
    raise error

  found, seen = [], set()
  for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
    is_new = (real := os.path.realpath(folder)) not in seen  # A link can lead back up.
    seen.add(real)
    below[:] = [name for name in below if is_new and not name.startswith((".", "__MACOSX"))]
    found += [Path(folder, name) for name in names if is_new and not name.startswith(".")]
  return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _labels(root: Path, files: Sequence[Path], note: Note) -> tuple[dict[str, int], list[str]]:
  places = [path.relative_to(root).parts for path in files]
  names = sorted({place[0] for place in places if len(place) > 1})
  if names and (loose := next((place[0] for place in places if len(place) == 1), None)):
    raise UsageError(f"{root / loose} has no label, unlike the rest. Move it into a subfolder.")
  nested = collections.Counter(top for top, _ in {place[:2] for place in places if len(place) > 2})
  if split := next((name for name in names if nested[name] > 1), None):
    raise UsageError(
      f"{root / split} has subfolders of its own, so it is no label. Give it, or one beside it."
    )
  if names and all(name.isdecimal() for name in names):
    note("Each subfolder's number is its label.")
    return {name: int(name) for name in names}, []
  if len(names) < 2:
    return {}, []
  note(f"The subfolders are the labels, in alphabetical order: {names[0]} is 0, {names[1]} is 1.")
  return {name: number for number, name in enumerate(names)}, names


def _image_reader(
  folder: ImageFolder, wanted: Sequence[Wanted], note: Note
) -> Callable[[Path], np.ndarray]:
  from PIL import Image

  if len(wanted) > 1:
    raise UsageError(f"An image is one input, but the model takes {len(wanted)}. Give a .npz file.")
  height, width, channels, layout = _image_shape(wanted[0].shape if wanted else None)
  scale = _scaling(folder, wanted[0].dtype if wanted else None, channels)

  def read(path: Path) -> np.ndarray:
    try:
      with Image.open(path) as opened:
        if opened.mode.startswith(("I", "F")):
          raise ValueError("it has more than 8 bits to a pixel")
        image = opened.convert(_MODES[channels])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
      raise UsageError(f"Cannot read {path} ({error}). Save it again, or remove it.") from None
    if (size := (width or image.width, height or image.height)) != image.size:
      note("Images were resized to the model's size, bilinearly.")
      image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = scale(np.atleast_3d(np.asarray(image)))
    return np.einsum(f"hwc->{layout}", pixels)

  return read


def _image_shape(shape: Sequence[int | None] | None) -> tuple[Any, Any, int, str]:
  """Returns the height, width and channels that an input takes, and the order of its axes."""
  sizes = list(shape or (None, None, 3))[-3:]
  if len(sizes) == 3 and sizes[2] in _MODES:
    return sizes[0], sizes[1], sizes[2] or 3, "hwc"
  if len(sizes) == 3 and len(shape or ()) == 3:  # A batch of grey images.
    return sizes[1], sizes[2], 1, "hw"
  if len(sizes) == 3 and sizes[0] in _MODES:
    return sizes[1], sizes[2], sizes[0] or 3, "chw"
  raise UsageError(f"The model takes {shape}, which has no 1, 3 or 4 channels. Give arrays.")


def _scaling(folder: ImageFolder, dtype: str | None, channels: int) -> Callable[..., np.ndarray]:
  if dtype == "uint8" and not folder.is_scaled:
    return lambda pixels: pixels
  if folder.pixel_range is None or len(folder.pixel_range) != 2:
    raise UsageError(
      "Say what black and white are to the model, as in --pixel_range 0,1 or 0,255 or -1,1. In a "
      "test, give ImageFolder(path, pixel_range=(0, 1))."
    )
  low, high = folder.pixel_range
  mean = np.array(0 if folder.mean is None else folder.mean, np.float32, ndmin=1)
  std = np.array(1 if folder.std is None else folder.std, np.float32, ndmin=1)
  if {mean.size, std.size} - {1, channels} or not std.all() or low == high:
    raise UsageError(
      f"The mean and std need one number, or one for each of {channels} channels. Neither std nor "
      "the width of the pixel range may be zero."
    )
  step = np.float32(255 / (high - low))
  return lambda pixels: (pixels / step + np.float32(low) - mean) / std
