"""Reading `.npy` and `.npz` files."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.support.errors import UsageError

MAX_INPUT_BYTES = 2 << 30

_SAVE_AGAIN = "Save it with numpy.save or numpy.savez."


@dataclasses.dataclass(frozen=True)
class StoredArray:
  """`name` is the input that it is for, or None to go by position. `key` is its name in a .npz."""

  path: Path
  key: str | None
  name: str | None
  array: np.ndarray

  def __str__(self) -> str:
    return str(self.path) if self.key is None else f"{self.key} in {self.path}"


def read(options: Sequence[str]) -> list[StoredArray]:
  """Returns the arrays that the `--input` options name."""
  return [stored for option in options for stored in _read_option(option)]


def _read_option(option: str) -> list[StoredArray]:
  name, equals, file = option.partition("=")
  named = bool(equals) and not Path(option).exists()
  path = Path(file if named else option).expanduser()
  arrays = load(path)
  if named:
    if len(arrays) > 1:
      raise UsageError(f"{path} holds {len(arrays)} arrays, not one for {name}. Leave out {name}=.")
    return [StoredArray(path, key, name, array) for key, array in arrays.items()]
  # `numpy.savez` gives these names to arrays that it is passed by position.
  numbered = [key for key in (f"arr_{index}" for index in range(len(arrays))) if key in arrays]
  stored = [StoredArray(path, key, None, arrays[key]) for key in numbered]
  return stored + [StoredArray(path, k, k, a) for k, a in arrays.items() if k not in numbered]


def load(path: Path, mapped: bool = False) -> dict[str | None, np.ndarray]:
  """With `mapped`, a `.npy` is read only as it is used, and so may have any size."""
  if not path.exists() or path.is_dir():
    problem = "is a folder" if path.is_dir() else "does not exist"
    raise UsageError(f"{path} {problem}. Give --input a .npy or a .npz file.")
  with open(path, "rb") as file:
    magic = file.read(len(np.lib.format.MAGIC_PREFIX))
  if not (mapped and magic == np.lib.format.MAGIC_PREFIX):
    _check_size(path, path.stat().st_size)
  if not magic.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
    raise UsageError(f"{path} is {'not a .npy or .npz file' if magic else 'empty'}. {_SAVE_AGAIN}")
  try:
    if magic == np.lib.format.MAGIC_PREFIX:
      return {None: np.load(path, "r" if mapped else None, allow_pickle=False)}
    with zipfile.ZipFile(path) as archive:
      _check_size(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as stored:
      arrays = dict(stored)
  except UsageError:
    raise
  except Exception as error:  # A damaged header or stream can raise nearly anything.
    if "allow_pickle" in str(error) or "Python objects" in str(error):
      raise UsageError(
        f"{path} holds Python objects, and loading those can run code. Save arrays of numbers."
      ) from None
    raise UsageError(f"{path} is damaged ({error!s:.150}). {_SAVE_AGAIN}") from None
  if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
    raise UsageError(f"{path} is not an archive of arrays. {_SAVE_AGAIN}")
  return arrays


def _check_size(path: Path, size: int) -> None:
  if size > MAX_INPUT_BYTES:
    raise UsageError(
      f"{path} holds over {MAX_INPUT_BYTES >> 30} GiB. Use a smaller batch, or several files."
    )
