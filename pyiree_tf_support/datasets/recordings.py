"""The `.npz` file of `--save_expected`. `docs/artifacts.md` describes the format.

Each method's samples are stored in *blocks*, so that neither writing nor reading needs memory in
proportion. A block has the sketches of some samples' inputs, and each of their outputs.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import input_files
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.run import RUN
from pyiree_tf_support.values import dtypes

FORMAT_VERSION = 1
_HEADER = "pyiree_tf_recording"
# A block ends once it has this many bytes. Smaller ones would make a long list in the header.
_BLOCK_BYTES = 4 << 20

# What the header says of one method, as JSON values.
MethodFields = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class RecordedRows:
  """Some samples, along the first axis of each array.

  Attributes:
    has_rows: For each output, whether it came with a batch axis.
  """

  sketches: np.ndarray
  outputs: Sequence[np.ndarray]
  has_rows: Sequence[bool]

  @property
  def layout(self) -> object:
    """A value that is equal for rows that can share a block."""
    return [output.shape[1:] for output in self.outputs], list(self.has_rows)


def is_recording(path: Path) -> bool:
  """Whether a file was written by `--save_expected`, in any release."""
  try:
    with zipfile.ZipFile(path) as archive:
      return f"{_HEADER}.npy" in archive.namelist()
  except (zipfile.BadZipFile, OSError):
    return False


def check_destination(given: str | os.PathLike[str]) -> Path:
  """Returns the path to record to, or raises if that would replace anything but a recording."""
  path = Path(given).expanduser()
  if path.suffix.lower() != ".npz":
    raise UsageError(f"--save_expected writes a .npz file, and {path} is none. Name one.")
  if path.exists() and not is_recording(path):
    raise UsageError(
      f"{path} exists, and --save_expected did not write it. Name a new file, or remove it."
    )
  return path


class RecordingWriter:
  """Writes a recording to a file with no name, so that a run that is cut short leaves nothing."""

  def __init__(self, path: str | os.PathLike[str]) -> None:
    self.path = check_destination(path)
    self._destination = self.path.resolve()
    with self._naming_the_path():
      self._destination.parent.mkdir(parents=True, exist_ok=True)
      self._file = tempfile.TemporaryFile(dir=self._destination.parent)  # noqa: SIM115
    self._archive = zipfile.ZipFile(self._file, "w")
    self._methods: list[MethodFields] = []
    self._blocks: list[dict[str, Any]] = []  # Those of the method that is being written.
    self._pending: list[RecordedRows] = []
    self._pending_bytes = 0

  def add(self, rows: RecordedRows) -> None:
    """Takes the next samples of a method."""
    is_full = self._pending_bytes >= _BLOCK_BYTES
    if is_full or (self._pending and rows.layout != self._pending[0].layout):
      self._write_block()
    outputs = [_storable(output) for output in rows.outputs]
    self._pending.append(dataclasses.replace(rows, outputs=outputs))
    self._pending_bytes += sum(array.nbytes for array in (rows.sketches, *outputs))

  def end_method(self, fields: MethodFields) -> None:
    self._write_block()
    self._methods.append({**fields, "blocks": self._blocks})
    self._blocks = []

  def save(self) -> None:
    """Puts the recording in its place. A reader sees the old file or the new, and never a part."""
    header = json.dumps({"format_version": FORMAT_VERSION, "methods": self._methods})
    self._write(_HEADER, np.array(header.encode()))
    check_destination(self.path)  # The run may have been long.
    with self._naming_the_path():
      self._archive.close()
      self._file.seek(0)
      folder = self._destination.parent
      with RUN.uninterrupted(), tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
        with open(Path(staging, "file"), "wb") as staged:
          shutil.copyfileobj(self._file, staged)
        os.replace(staged.name, self._destination)

  def close(self) -> None:
    for opened in (self._archive, self._file):
      with contextlib.suppress(OSError):  # On a full disk. What is left unwritten is not wanted.
        opened.close()

  def _write_block(self) -> None:
    pending, self._pending = self._pending, []
    self._pending_bytes = 0
    method, block = len(self._methods), len(self._blocks)
    sketches = np.concatenate([rows.sketches for rows in pending])
    self._write(_member(method, block, "sketches"), sketches)
    for number, parts in enumerate(zip(*(rows.outputs for rows in pending), strict=True)):
      self._write(_member(method, block, f"output_{number}"), np.concatenate(parts))
    self._blocks.append(
      {
        "samples": len(sketches),
        "shapes": [output.shape[1:] for output in pending[0].outputs],
        "has_rows": list(pending[0].has_rows),
      }
    )

  def _write(self, name: str, array: np.ndarray) -> None:
    with self._naming_the_path(), self._archive.open(f"{name}.npy", "w", force_zip64=True) as file:
      np.lib.format.write_array(file, array, allow_pickle=False)

  @contextlib.contextmanager
  def _naming_the_path(self) -> Iterator[None]:
    try:
      yield
    except OSError as error:
      raise OSError(error.errno, error.strerror, str(self.path)) from None


class RecordingReader:
  """A recording that is open.

  Attributes:
    methods: What its header says of each.
  """

  def __init__(self, path: Path) -> None:
    self.path = path
    with self.reading():
      self._archive = zipfile.ZipFile(path)
      header = json.loads(self._read(_HEADER).item())
      if header["format_version"] > FORMAT_VERSION:
        raise UsageError(
          f"{path} has format version {header['format_version']}, which is newer than the "
          f"{FORMAT_VERSION} that this release reads. Upgrade pyiree_tf_support."
        )
      self.methods: Sequence[Mapping[str, Any]] = header["methods"]

  def sketches(self, method: int, block: int) -> np.ndarray:
    with self.reading():
      return self._read(_member(method, block, "sketches"))

  def block(self, method: int, block: int) -> RecordedRows:
    with self.reading():
      has_rows = self.methods[method]["blocks"][block]["has_rows"]
      names = [_member(method, block, f"output_{number}") for number in range(len(has_rows))]
      outputs = [self._read(name) for name in names]
    return RecordedRows(self.sketches(method, block), outputs, has_rows)

  @contextlib.contextmanager
  def reading(self) -> Iterator[None]:
    """Turns whatever a block of code raises into the error for a damaged recording."""
    try:
      yield
    except UsageError:
      raise
    except Exception as error:  # A damaged header or stream can raise nearly anything.
      raise UsageError(f"{self.path} is damaged ({error!r:.150}). Record it again.") from None

  def _read(self, name: str) -> np.ndarray:
    input_files.check_size(self.path, self._archive.getinfo(f"{name}.npy").file_size)
    with self._archive.open(f"{name}.npy") as file:
      return np.lib.format.read_array(file, allow_pickle=False)


def _member(method: int, block: int, name: str) -> str:
  return f"method_{method}/block_{block}/{name}"


def _storable(output: np.ndarray) -> np.ndarray:
  """Returns an output in a dtype that numpy saves with no pickle and no other package."""
  if dtypes.is_string(output.dtype):
    return dtypes.as_bytes(output).astype(bytes)
  if output.dtype.name.startswith(dtypes.EXTENDED_PREFIXES):
    return output.astype(np.float32)
  return output
