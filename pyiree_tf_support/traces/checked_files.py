"""The files of a stored trace: each is a pickle, and then the CRC-32 of that pickle."""

import os
import pickle
import zlib
from typing import IO, Any, NamedTuple

from pyiree_tf_support.support import folders
from pyiree_tf_support.traces import pickles

# A CRC-32 has 32 bits.
_CHECKSUM_BYTES = 4
# A file is summed this many bytes at a time, so that a large one is not in memory twice.
_CHUNK_BYTES = 1 << 20


class TraceFormatError(ValueError):
  """A stored trace is missing, damaged, or from a newer release."""


class CheckedFile(NamedTuple):
  """A file that has been read. Those of format 1, and the predecessor's, have no checksum."""

  path: str
  value: Any
  checksum: bytes | None


class _SummingWriter:
  """Passes bytes on to a file, and keeps their CRC-32."""

  def __init__(self, file: IO[bytes]) -> None:
    self._file = file
    self.crc = 0

  def write(self, data: Any) -> int:
    if isinstance(data, pickle.PickleBuffer):
      data = data.raw()
    self.crc = zlib.crc32(data, self.crc)
    return self._file.write(data)


def write(path: str, value: Any) -> bytes:
  """Writes a pickle and then its checksum, which `pickle.load` ignores. Returns the checksum."""
  with folders.creating(path) as file:
    summing: Any = _SummingWriter(file)
    pickles.dump(value, summing)
    checksum = summing.crc.to_bytes(_CHECKSUM_BYTES)
    file.write(checksum)
  return checksum


def read(folder: str, relative: str) -> CheckedFile:
  """Reads the committed version of a file in a trace's folder, or raises `TraceFormatError`."""
  path = os.path.join(folder, relative)
  try:
    with open(folders.resolve(folder, relative), "rb") as file:
      checksum = _matching_checksum(file)
      if checksum is None:
        _require_pickle_alone(file)
      file.seek(0)
      return CheckedFile(path, pickles.load(file), checksum)
  except FileNotFoundError:
    raise TraceFormatError(
      f"{path} is missing. Give the folder of a whole trace, or record it again."
    ) from None
  except Exception as error:  # A damaged pickle can raise nearly anything.
    cause = str(error) or type(error).__name__
    raise TraceFormatError(f"Cannot read {path}: {cause}. Record the trace again.") from error


def _matching_checksum(file: IO[bytes]) -> bytes | None:
  """Returns the file's last bytes if they are the checksum of the rest."""
  pickle_size = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
  crc = 0
  for start in range(0, pickle_size, _CHUNK_BYTES):
    crc = zlib.crc32(file.read(min(_CHUNK_BYTES, pickle_size - start)), crc)
  stored = file.read()
  return stored if stored == crc.to_bytes(_CHECKSUM_BYTES) else None


def _require_pickle_alone(file: IO[bytes]) -> None:
  """Raises unless the file is a whole pickle and no more, as one with no checksum is."""
  pickles.require_well_formed(file)
  if file.read(1):
    raise ValueError("it is damaged or truncated, as its checksum shows")
