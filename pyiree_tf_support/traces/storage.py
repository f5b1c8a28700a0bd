"""The stored form of a trace. `docs/artifacts.md` describes the format."""

import os
import pickle
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeVar

from pyiree_tf_support.support import folders
from pyiree_tf_support.traces import pickles

FORMAT_VERSION = 3
_IN_FOLDERS = 2  # The version of a trace with a folder for each call, which more releases read.
_CALLS_IN_A_FILE = 10_000
_Call = TypeVar("_Call")
_METADATA = "metadata.pkl"
_CHECKSUM_BYTES, _CHUNK_BYTES = 4, 1 << 20
_CALL_FILES = r"(metadata|kwargs|(in|out)put_\d+)\.pkl|(argument|expected)_\d+\.(npy|bin)|flagfile"
_OWNED_BY_CALL = re.compile(_CALL_FILES)
_OWNED_BY_TRACE = re.compile(
  rf"metadata\.pkl|flagfile|graph_path|calls_\d+\.pkl|call_\d+(/({_CALL_FILES}))?"
)


class TraceFormatError(ValueError):
  """A stored trace is missing, damaged, or from a newer release."""


class StoredCall(NamedTuple):
  metadata: dict[str, Any]
  inputs: tuple[Any, ...]
  kwargs: dict[str, Any]
  outputs: tuple[Any, ...]


def save_trace(
  fields: Mapping[str, Any],
  calls: Sequence[StoredCall],
  folder: str,
  add_files: Callable[[Sequence[str], str], None],
  packed: bool = False,
) -> None:
  """`add_files` takes the names of the calls' folders, and the folder that is being filled.

  Args:
    packed: Puts the calls in a few files. `add_files` must then make the folders that it needs.
  """
  names = list(_series("call_", len(calls), ""))
  with folders.replacing(folder, _OWNED_BY_TRACE) as staging:
    checksums = {}
    starts = range(0, len(calls) if packed else 0, _CALLS_IN_A_FILE)
    for name, start in zip(_series("calls_", len(starts), ".pkl"), starts, strict=True):
      part = list(map(_packed, calls[start : start + _CALLS_IN_A_FILE]))
      checksums[name] = _write(f"{staging}/{name}", part)
    for name, call in () if packed else zip(names, calls, strict=True):
      os.mkdir(f"{staging}/{name}")
      checksums[f"{name}/{_METADATA}"] = _write_call(call, f"{staging}/{name}")
    add_files(names, staging)
    layout = {"format_version": FORMAT_VERSION, "calls_count": len(starts)}
    metadata = layout if packed else {"format_version": _IN_FOLDERS}
    _write(
      f"{staging}/{_METADATA}",
      {**fields, **metadata, "call_count": len(calls), "checksums": checksums},
    )


def _packed(call: StoredCall) -> tuple[Any, ...]:
  """Leaves out the many fields that are None or empty, which a reader takes for missing ones."""
  return {k: v for k, v in call.metadata.items() if v is not None and v != ()}, *call[1:]


def save_call(call: StoredCall, folder: str) -> None:
  with folders.replacing(folder, _OWNED_BY_CALL) as staging:
    _write_call(call, staging)


def _write_call(call: StoredCall, folder: str) -> bytes:
  """Returns the checksum of the call's metadata, which holds those of its other files."""
  files: dict[str, Any] = {"kwargs.pkl": call.kwargs} if call.kwargs else {}
  metadata = {"format_version": _IN_FOLDERS, **call.metadata, "has_kwargs": bool(call.kwargs)}
  for kind, values in (("input", call.inputs), ("output", call.outputs)):
    files.update(zip(_series(f"{kind}_", len(values), ".pkl"), values, strict=True))
    metadata[f"{kind}_count"] = len(values)
  metadata["checksums"] = {name: _write(f"{folder}/{name}", item) for name, item in files.items()}
  return _write(f"{folder}/{_METADATA}", metadata)


def _series(stem: str, count: int, suffix: str) -> Iterator[str]:
  """Yields numbered names, padded so that they sort in order."""
  width = len(str(count - 1))
  return (f"{stem}{index:0{width}}{suffix}" for index in range(count))


class _Summing:
  """Passes bytes on to a file, and keeps their CRC-32."""

  def __init__(self, file: IO[bytes]) -> None:
    self._file, self.crc = file, 0

  def write(self, data: Any) -> int:
    data = data.raw() if isinstance(data, pickle.PickleBuffer) else data
    self.crc = zlib.crc32(data, self.crc)
    return self._file.write(data)


def _write(path: str, value: Any) -> bytes:
  """Writes a pickle and then its checksum, which `pickle.load` passes over. Returns that."""
  with folders.creating(path) as file:
    summing: Any = _Summing(file)
    pickles.dump(value, summing)
    checksum = summing.crc.to_bytes(_CHECKSUM_BYTES)
    file.write(checksum)
  return checksum


def load_trace(folder: str, make_call: Callable[[StoredCall], Any]) -> dict[str, Any]:
  _require_folder(folder)
  with folders.locked(folder, shared=True):
    fields = _read_metadata(folder, _METADATA, "module_name", {})
    if "calls_count" in fields:
      fields["calls"] = _read_packed(folder, fields, make_call)
    else:
      names = _numbered(folder, "", "call", "", fields)
      fields["calls"] = [_read_call(folder, name + "/", fields, make_call) for name in names]
  # The predecessor's first layout had one name for a backend, and one compiled file.
  fields.setdefault("backend_id", fields.get("backend_name", ""))
  fields.setdefault("iree_serializable", fields.get("supports_cxx_serialization", False))
  if fields.get("compiled_path"):
    fields.setdefault("compiled_paths", {"": fields["compiled_path"]})
  return fields


def _read_packed(
  folder: str, trace: Mapping[str, Any], make_call: Callable[[StoredCall], _Call]
) -> list[_Call]:
  calls = []
  for name in _numbered(folder, "", "calls", ".pkl", trace):
    part, checksum = _read(folder, name)
    _require_checksum(path := os.path.join(folder, name), checksum, trace, name)
    try:
      for metadata, *values in part:
        calls.append(make_call(StoredCall({"format_version": FORMAT_VERSION, **metadata}, *values)))
    except (KeyError, TypeError, ValueError) as error:
      raise TraceFormatError(f"{path} is damaged: {error}. Record the trace again.") from error
  if len(calls) != trace.get("call_count"):
    raise _changed(os.path.join(folder, _METADATA))
  return calls


def load_call(folder: str, make_call: Callable[[StoredCall], _Call]) -> _Call:
  _require_folder(folder)
  with folders.locked(folder, shared=True):
    return _read_call(folder, "", {}, make_call)


def _require_folder(folder: str) -> None:
  if not os.path.isdir(folder):
    raise TraceFormatError(f"{folder} is not a folder. Give the folder that holds {_METADATA}.")


def _read_call(
  folder: str, prefix: str, trace: Mapping[str, Any], make_call: Callable[[StoredCall], _Call]
) -> _Call:
  metadata = _read_metadata(folder, prefix + _METADATA, "method", trace)

  def read(name: str) -> Any:
    value, checksum = _read(folder, prefix + name)
    _require_checksum(os.path.join(folder, prefix + name), checksum, metadata, name)
    return value

  inputs, outputs = (
    tuple(map(read, _numbered(folder, prefix, kind, ".pkl", metadata)))
    for kind in ("input", "output")
  )
  kwargs = read("kwargs.pkl") if metadata.get("has_kwargs") else {}
  try:
    return make_call(StoredCall(metadata, inputs, kwargs, outputs))
  except (KeyError, TypeError, ValueError) as error:
    path = os.path.join(folder, prefix + _METADATA)
    raise TraceFormatError(f"{path} is damaged: {error}. Record the trace again.") from error


def _numbered(
  folder: str, prefix: str, kind: str, suffix: str, metadata: Mapping[str, Any]
) -> Iterable[str]:
  """Returns the names of the calls, inputs or outputs that `metadata` says are there."""
  where = os.path.join(folder, prefix)
  if "format_version" not in metadata:
    return _listed(where, kind, suffix)
  count = metadata.get(f"{kind}_count")
  if not isinstance(count, int) or count < 0:
    raise TraceFormatError(
      f"{where}{_METADATA} is damaged: its {kind}_count is {count!r}. Record the trace again."
    )
  return _series(f"{kind}_", count, suffix)


def _listed(where: str, kind: str, suffix: str) -> list[str]:
  """Finds a series by its names, since the predecessor did not store how long it is."""
  pattern = re.compile(rf"{kind}_(\d+){re.escape(suffix)}")
  found: dict[int, str] = {}
  for match in filter(None, map(pattern.fullmatch, sorted(os.listdir(where)))):
    if (other := found.setdefault(int(match[1]), match[0])) != match[0]:
      raise TraceFormatError(
        f"{where}{other} and {match[0]} are from two traces. Record again, to an empty folder."
      )
  for index in range(len(found)):
    if index not in found:
      raise TraceFormatError(f"{where}{kind}_{index}{suffix} is missing. Record the trace again.")
  return [found[index] for index in range(len(found))]


def _read_metadata(
  folder: str, relative: str, required: str, parent: Mapping[str, Any]
) -> dict[str, Any]:
  metadata, checksum = _read(folder, relative)
  path = os.path.join(folder, relative)
  version = metadata.get("format_version", 0) if isinstance(metadata, dict) else 0
  if not isinstance(version, int) or version > FORMAT_VERSION:
    raise TraceFormatError(
      f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that this "
      "release reads. Upgrade pyiree_tf_support."
    )
  if not isinstance(metadata, dict) or required not in metadata:
    kind = "call" if required == "method" else "trace"
    raise TraceFormatError(f"{path} does not describe a {kind}. Give the {kind}'s own folder.")
  _require_checksum(path, checksum, parent, relative)
  if "checksums" in metadata and checksum is None:
    raise _changed(path)
  return metadata


def _require_checksum(
  path: str, found: bytes | None, metadata: Mapping[str, Any], name: str
) -> None:
  """Traces of format 1, and the predecessor's, have no checksums."""
  listed = metadata.get("checksums")
  if listed is not None and not (isinstance(listed, dict) and found and listed.get(name) == found):
    raise _changed(path)


def _changed(path: str) -> TraceFormatError:
  return TraceFormatError(
    f"{path} is damaged: it has changed since it was written, as its checksum shows. "
    "Copy or record the trace again."
  )


def _checksum(file: IO[bytes]) -> bytes | None:
  """Returns the checksum after the pickle that was just read, or None if the file ends there."""
  remaining, stored, crc = file.tell(), file.read(_CHECKSUM_BYTES + 1), 0
  if not stored:
    return None
  if len(stored) < _CHECKSUM_BYTES:
    raise EOFError
  file.seek(0)
  while chunk := file.read(min(remaining, _CHUNK_BYTES)):
    remaining, crc = remaining - len(chunk), zlib.crc32(chunk, crc)
  if stored != crc.to_bytes(_CHECKSUM_BYTES):
    raise ValueError("it is damaged, as its checksum shows")
  return stored


def _read(folder: str, relative: str) -> tuple[Any, bytes | None]:
  """Returns a file's value, and its checksum."""
  path = os.path.join(folder, relative)
  try:
    with open(folders.resolve(folder, relative), "rb") as file:
      return pickles.load(file), _checksum(file)
  except FileNotFoundError:
    raise TraceFormatError(
      f"{path} is missing. Give the folder of a whole trace, or record it again."
    ) from None
  except Exception as error:  # A damaged pickle can raise nearly anything.
    cause = "it is truncated" if isinstance(error, EOFError) else str(error) or type(error).__name__
    raise TraceFormatError(f"Cannot read {path}: {cause}. Record the trace again.") from error
