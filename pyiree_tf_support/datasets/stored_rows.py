"""The arrays of a `.npy` or `.npz` file, read a few rows at a time, so that any size will do."""

import math
import weakref
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from pyiree_tf_support.datasets import input_files


class StoredRows:
  """One array of a file. Reading on from the last row that was read is quick, even if it is zipped.

  A memory map would keep each page that it has touched, and cannot look into an archive.

  Attributes:
    shape: The whole array's.
  """

  def __init__(self, path: Path, stream: IO[bytes]) -> None:
    self._path = path
    self._stream = stream
    weakref.finalize(self, stream.close)
    version = np.lib.format.read_magic(stream)
    if version == (1, 0):
      header = np.lib.format.read_array_header_1_0(stream)
    else:
      header = np.lib.format.read_array_header_2_0(stream)
    self.shape, is_by_columns, self._dtype = header
    if self._dtype.hasobject:
      raise ValueError("it holds Python objects")
    self._start = stream.tell()
    self._row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
    self._whole: np.ndarray | None = None
    if is_by_columns:  # Its rows do not lie one after the other.
      input_files.check_size(path, math.prod(self.shape) * self._dtype.itemsize)
      stream.seek(0)
      self._whole = np.lib.format.read_array(stream, allow_pickle=False)

  def __getitem__(self, indices: np.ndarray) -> np.ndarray:
    """Returns the rows at these indices."""
    if self._whole is not None:
      return self._whole[indices]
    content = bytearray()
    with input_files.reading(self._path):
      for index in indices.tolist():
        self._stream.seek(self._start + index * self._row_bytes)
        content += self._stream.read(self._row_bytes)
      return np.frombuffer(content, self._dtype).reshape(len(indices), *self.shape[1:])


def arrays_in(path: Path) -> dict[str | int, StoredRows]:
  """Returns a file's arrays by name, or by position where they were saved with no name."""
  with input_files.reading(path):
    if input_files.is_npy(path):
      return {0: StoredRows(path, path.open("rb"))}
    with zipfile.ZipFile(path) as archive:  # The file stays open for as long as its members do.
      found = {}
      for name in archive.namelist():
        key = input_files.name_or_position(name.removesuffix(".npy"))
        found[key] = StoredRows(path, archive.open(name))
      return found
