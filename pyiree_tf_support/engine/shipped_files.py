"""Compiled files that a command is given, as its targets."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.backends.prebuilt.matching import NameMap
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.support.errors import UsageError


@dataclasses.dataclass(frozen=True)
class FileOptions:
  """How to run the files. A device is for those that are `.vmfb`, and a delegate for the others."""

  names: NameMap = dataclasses.field(default_factory=NameMap)
  device: str | None = None
  delegate: str | None = None

  def arguments(self, path: Path) -> dict[str, Any]:
    """Returns the keyword arguments of the file's `PrebuiltBackend`."""
    own = "device" if path.suffix.lower() == ".vmfb" else "delegate"
    given = dataclasses.asdict(self.names) | {own: getattr(self, own)}
    return {name: value for name, value in given.items() if value}

  def backend(self, path: Path) -> PrebuiltBackend:
    if self.delegate and path.suffix.lower() == ".vmfb":
      raise UsageError(f"--delegate is for .tflite files. Leave it out for {path}.")
    return PrebuiltBackend(path, **self.arguments(path))


def targets(paths: Sequence[Path], options: FileOptions) -> list[NamedBackend]:
  """A file's id is its name, or its path if another has the same name."""
  paths, found = list(dict.fromkeys(paths)), []
  used = {name for path in paths for name in options.arguments(path)}
  for name, kind in (("device", ".vmfb"), ("delegate", ".tflite")):
    if getattr(options, name) and name not in used:
      raise UsageError(f"--{name} is for {kind} files, and none is given. Leave it out.")
  for path in paths:
    backend = PrebuiltBackend(path, **options.arguments(path))
    if not backend.path.is_file():
      raise UsageError(f"{path} does not exist. Give a .tflite or a .vmfb file.")
    if reason := backend.unavailable_reason():
      raise UsageError(f"Cannot run {path}: {reason}.")
    backend.kind.start_worker()  # It loads while TensorFlow does.
    name = path.name if [each.name for each in paths].count(path.name) == 1 else str(path)
    found.append(NamedBackend(name, name, backend))
  return found


def identity(paths: Sequence[Path], options: FileOptions) -> str:
  """Returns what the files' ids leave out. With other folders or options, a run is no rerun."""
  folders = sorted({str(path.expanduser().absolute().parent.resolve()) for path in paths})
  return repr((folders, options)) if paths else ""
