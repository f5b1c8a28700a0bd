"""Reading `.npy` and `.npz` files."""

import contextlib
import dataclasses
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError

# The most that is read into memory from one file: 2 GiB. A small archive may unpack to far more.
MAX_INPUT_BYTES = 2 << 30

_NPY_MAGIC = np.lib.format.MAGIC_PREFIX
_ZIP_MAGIC = b"PK"
_SAVE_AGAIN = "Save it with numpy.save or numpy.savez."


@dataclasses.dataclass(frozen=True)
class StoredArray:
  """An array from a file that `--input` names.

  Attributes:
    key: Its name in a `.npz` file.
    name: The input that it is for, or None to go by position.
  """

  path: Path
  key: str | None
  name: str | None
  array: np.ndarray

  def __str__(self) -> str:
    return str(self.path) if self.key is None else f"{self.key} in {self.path}"


def read(options: Sequence[str]) -> list[StoredArray]:
  """Returns the arrays that the `--input` options name. Each is `FILE` or `NAME=FILE`."""
  found = []
  for option in options:
    if "=" in option and not Path(option).exists():  # A file's own name may have a `=` in it.
      name, _, file = option.partition("=")
      found.append(_read_for_input(name, Path(file).expanduser()))
    else:
      found += _read_all(Path(option).expanduser())
  return found


def _read_for_input(name: str, path: Path) -> StoredArray:
  arrays = load(path)
  if len(arrays) > 1:
    raise UsageError(f"{path} holds {len(arrays)} arrays, not one for {name}. Leave out {name}=.")
  key, array = arrays.popitem()
  return StoredArray(path, key=key, name=name, array=array)


def _read_all(path: Path) -> list[StoredArray]:
  """Returns the arrays that were saved by position, in their order, and then the named ones."""
  arrays = load(path)
  found = []
  for position in range(len(arrays)):
    numbered = f"arr_{position}"  # As `numpy.savez` calls it.
    if numbered in arrays:
      found.append(StoredArray(path, key=numbered, name=None, array=arrays.pop(numbered)))
  for key, array in arrays.items():
    found.append(StoredArray(path, key=key, name=key, array=array))
  return found


def arrays_in(path: Path) -> dict[str | int, np.ndarray]:
  """Returns a data set's arrays by name, or by position where they were saved with no name."""
  return {name_or_position(key): array for key, array in load(path, mapped=True).items()}


def name_or_position(key: str | None) -> str | int:
  """Returns an array's position if it was saved with no name, and otherwise its name."""
  if not key:  # The one array of a `.npy` file.
    return 0
  return int(key.removeprefix("arr_")) if re.fullmatch(r"arr_\d+", key) else key


def load(path: Path, mapped: bool = False) -> dict[str | None, np.ndarray]:
  """Returns the arrays of a `.npz` file by name, or the one of a `.npy` file under the key None.

  Args:
    mapped: Maps a `.npy` file into memory. It is then read only as it is used, and may have any
      size.
  """
  if not (_first_bytes(path) == _NPY_MAGIC and mapped):
    check_size(path, path.stat().st_size)
  with reading(path):
    if is_npy(path):
      return {None: np.load(path, mmap_mode="r" if mapped else None, allow_pickle=False)}
    return _load_archive(path)


def is_npy(path: Path) -> bool:
  """Whether a file is a `.npy` file and no `.npz` file. Raises if it is neither."""
  magic = _first_bytes(path)
  if not magic:
    raise UsageError(f"{path} is empty. {_SAVE_AGAIN}")
  if magic != _NPY_MAGIC and not magic.startswith(_ZIP_MAGIC):
    raise UsageError(f"{path} is not a .npy or .npz file. {_SAVE_AGAIN}")
  return magic == _NPY_MAGIC


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
  """Turns whatever a block raises into the error for a file that cannot be read."""
  try:
    yield
  except UsageError:
    raise
  except Exception as error:  # A damaged header or stream can raise nearly anything.
    raise _cannot_read(path, error) from None


def _first_bytes(path: Path) -> bytes:
  if path.is_dir() or not path.exists():
    problem = "is a folder" if path.is_dir() else "does not exist"
    raise UsageError(f"{path} {problem}. Give --input a .npy or a .npz file.").fixed_by(
      corrections.for_path(path)
    )
  with open(path, "rb") as file:
    return file.read(len(_NPY_MAGIC))


def _load_archive(path: Path) -> dict[str | None, np.ndarray]:
  with zipfile.ZipFile(path) as archive:
    check_size(path, sum(member.file_size for member in archive.infolist()))
  with np.load(path, allow_pickle=False) as stored:
    arrays = dict(stored)
  if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
    raise UsageError(f"{path} is not an archive of arrays. {_SAVE_AGAIN}")
  return arrays


def _cannot_read(path: Path, error: Exception) -> UsageError:
  if "allow_pickle" in str(error) or "Python objects" in str(error):
    return UsageError(
      f"{path} holds Python objects, and loading those can run code. Save arrays of numbers."
    )
  return UsageError(f"{path} is damaged ({error!s:.150}). {_SAVE_AGAIN}")


def check_size(path: Path, size: int) -> None:
  if size > MAX_INPUT_BYTES:
    raise UsageError(
      f"{path} holds over {MAX_INPUT_BYTES >> 30} GiB. Use a smaller batch, or several files."
    )
