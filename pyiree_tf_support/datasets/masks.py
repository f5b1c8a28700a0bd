"""Masks as labels, from a folder with a PNG file for each sample."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets import folders
from pyiree_tf_support.datasets.label_files import LabelFile
from pyiree_tf_support.support.errors import UsageError

# What a mask's name often adds to its image's, as in `7_mask.png`.
_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt)$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class MaskFile:
  """One sample's label, which is read only when the sample is scored."""

  path: Path

  def read(self) -> np.ndarray:
    """Returns each pixel's class: its index in a palette, or its level of grey."""
    from PIL import Image

    try:
      with Image.open(self.path) as image:
        pixels = np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
      raise UsageError(f"Cannot read {self.path} ({error}). Save it again.") from None
    is_coloured = pixels.shape[2] >= 3 and np.any(pixels[..., :3] != pixels[..., :1])
    if is_coloured:
      raise UsageError(
        f"{self.path} has RGB colours, and nothing says which class each stands for. Save the "
        "masks as grey or palette PNG files whose pixels are the classes' numbers."
      )
    return pixels[..., 0]


def are_files(labels: np.ndarray) -> bool:
  return labels.dtype == object and labels.size > 0 and isinstance(labels.flat[0], MaskFile)


def in_folder(labels: object, dataset: object) -> LabelFile | None:
  """Returns the masks, each with its image's name, if `labels` is a folder with PNG files."""
  if not isinstance(labels, (str, Path)) or not str(labels):
    return None
  root = Path(labels).expanduser()
  if not root.is_dir():
    return None
  found = folders.visible_files(root)
  paths = [path for path in found if path.suffix.lower() == ".png"]
  if not paths or any(path.with_suffix(".txt").exists() for path in paths):
    return None  # Images with text files beside them are a detector's.
  samples = Path(dataset).expanduser() if isinstance(dataset, (str, Path)) else None
  if samples and samples.is_dir() and samples.resolve().is_relative_to(root.resolve()):
    raise UsageError(f"{root} holds the samples too. Give the masks a folder of their own.")
  return LabelFile(root, np.array([MaskFile(path) for path in paths]), ids=_names(root, paths))


def _names(root: Path, paths: list[Path]) -> list[str]:
  """Returns the name of each mask's image, less its suffix."""
  names = [str(path.relative_to(root).with_suffix("")) for path in paths]
  if all(_ENDING.search(name) for name in names):
    return [_ENDING.sub("", name) for name in names]
  return names


def resized(mask: np.ndarray, height: int, width: int) -> np.ndarray:
  """Returns the pixel that is nearest to each new centre, as `tf.image.resize` finds it."""
  rows = (2 * np.arange(height) + 1) * mask.shape[0] // (2 * height)
  columns = (2 * np.arange(width) + 1) * mask.shape[1] // (2 * width)
  return mask[np.ix_(rows, columns)]
