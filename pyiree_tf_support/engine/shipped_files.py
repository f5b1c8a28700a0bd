"""Compiled files that a command is given, as its targets."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.prebuilt import archives
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.backends.prebuilt.matching import NameMap
from pyiree_tf_support.backends.prebuilt.runtime_registry import DEFAULT as DEFAULT_RUNTIME
from pyiree_tf_support.backends.prebuilt.shipped import FORMS, ShippedFile
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runtimes import elsewhere
from pyiree_tf_support.engine.given_parameters import GivenArchive
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import BackendError, UsageError


@dataclasses.dataclass(frozen=True)
class FileOptions:
  """How to run the files. A device is for those that are `.vmfb`, and a delegate for the others.

  Attributes:
    runtimes: The names of those that each file is run on. A target's id tells them apart, so they
      are no part of `identity`.
    parameters: The archives of the `.vmfb` files, from `given_parameters.assign`.
    python: The command that starts the Python in which each runtime runs, if that is not ours.
  """

  names: NameMap = dataclasses.field(default_factory=NameMap)
  device: str | None = None
  delegate: str | None = None
  runtimes: tuple[str, ...] = dataclasses.field(default=(DEFAULT_RUNTIME,), repr=False)
  parameters: tuple[GivenArchive, ...] = dataclasses.field(default=(), repr=False)
  python: str | None = dataclasses.field(default=None, repr=False)

  def arguments(self, path: Path, runtime: str = DEFAULT_RUNTIME) -> dict[str, Any]:
    """Returns the keyword arguments of the file's `PrebuiltBackend` on one runtime.

    The value of `parameters` is a list of `Path`s, or a dict of such lists.
    """
    given = dataclasses.asdict(self.names)
    if runtime != DEFAULT_RUNTIME:
      given["runtime"] = runtime
    elif _is_vmfb(path):
      given["device"] = self.device
    else:
      given["delegate"] = self.delegate
    if runtime == DEFAULT_RUNTIME:
      given["parameters"] = self.parameters_of(path)
    given = {name: value for name, value in given.items() if value}
    if self.python is not None:  # An empty one is refused, and never taken for this machine.
      given["python"] = self.python
    return given

  def parameters_of(self, path: Path) -> archives.Parameters:
    own = [given.archive for given in self.parameters if given.module in (None, path)]
    return archives.as_argument(own)

  def for_reference(self) -> "FileOptions":
    """Returns those that hold for a reference too. The rest say how to run what is under test."""
    return FileOptions(parameters=self.parameters)

  def backend(self, path: Path) -> PrebuiltBackend:
    if self.delegate and _is_vmfb(path):
      raise UsageError(f"--delegate is for .tflite files. Leave it out for {path}.")
    return PrebuiltBackend(path, **self.arguments(path))


def _is_vmfb(path: Path) -> bool:
  return ShippedFile.at(path).is_vmfb()


def programs(paths: Sequence[Path]) -> list[Path]:
  """Returns each of a command's files once, less the archives of parameters among them."""
  return [path for path in dict.fromkeys(paths) if not archives.is_archive(path)]


def id_on(runtime: str, file_name: str) -> str:
  """Returns the id of a file's outcome on a runtime."""
  return file_name if runtime == DEFAULT_RUNTIME else f"{file_name}@{runtime}"


def targets(paths: Sequence[Path], options: FileOptions) -> list[NamedBackend]:
  """Returns a target for each file and runtime. Two files of one name go by their paths."""
  paths = programs(paths)
  _refuse_unused_options(paths, options)
  _refuse_unused_parameters(paths, options)
  file_names = [path.name for path in paths]
  found = []
  for path in paths:
    file_name = path.name if file_names.count(path.name) == 1 else str(path)
    for runtime in options.runtimes:
      name = id_on(runtime, file_name)
      found.append(NamedBackend(name, name, _started_backend(path, runtime, options)))
  return found


def _refuse_unused_options(paths: Sequence[Path], options: FileOptions) -> None:
  if options.device and not any(_is_vmfb(path) for path in paths):
    raise UsageError("--device is for .vmfb files, and none is given. Leave it out.")
  if options.delegate and all(_is_vmfb(path) for path in paths):
    raise UsageError("--delegate is for .tflite files, and none is given. Leave it out.")
  if not paths and options.runtimes != (DEFAULT_RUNTIME,):
    raise UsageError("--runtime is for compiled files, and none is given. Leave it out.")
  if not paths and options.python is not None:
    raise UsageError(
      "--python is for compiled files, and none is given. Give one, or register a backend such as "
      "LiteRtBackend(python=...)."
    )
  if (options.device or options.delegate) and DEFAULT_RUNTIME not in options.runtimes:
    flag = "--device" if options.device else "--delegate"
    raise UsageError(
      f"{flag} is an option of the runtime {DEFAULT_RUNTIME}. Leave it out, or add "
      f"--runtime {DEFAULT_RUNTIME}."
    )


def _refuse_unused_parameters(paths: Sequence[Path], options: FileOptions) -> None:
  if not paths and any(given.module is None for given in options.parameters):
    raise UsageError("--parameters is for .vmfb files, and none is given. Leave it out.")
  if any(map(options.parameters_of, paths)) and DEFAULT_RUNTIME not in options.runtimes:
    raise UsageError(
      f"Only the runtime {DEFAULT_RUNTIME} is given parameters. Leave them out, or add "
      f"--runtime {DEFAULT_RUNTIME}."
    )


def _started_backend(path: Path, runtime: str, options: FileOptions) -> PrebuiltBackend:
  """Returns a file's backend on a runtime, with its worker started. Raises if it cannot run."""
  backend = PrebuiltBackend(path, **options.arguments(path, runtime))
  if not backend.path.is_file():
    raise UsageError(f"{path} does not exist. Give {FORMS}.").fixed_by(corrections.for_path(path))
  link_failure = elsewhere.link_failure(backend.runtime)
  reason = link_failure.summary if link_failure else backend.unavailable_reason()
  if reason:
    raise UsageError(f"Cannot run {id_on(runtime, str(path))}: {reason}.")
  try:
    backend.start_worker()  # It loads while TensorFlow does.
    backend.ready()  # A damaged array or the wrong parameters are told before any time is spent.
  except BackendError as error:
    raise UsageError(f"Cannot run {id_on(runtime, str(path))}: {error.failure.summary}.") from None
  return backend


def identity(paths: Sequence[Path], options: FileOptions) -> str:
  """Returns the files' folders and options as text, which tells a rerun from another run.

  The files' names and runtimes are left out, since the targets' ids have those. Other archives of
  parameters make another run. New content in the same ones makes a rerun, as in a mended file.
  """
  if not paths:
    return ""
  folders = {str(path.expanduser().absolute().parent.resolve()) for path in paths}
  parameters = [
    (str(given.module), given.archive.scope, str(given.archive.path.expanduser().resolve()))
    for given in options.parameters
  ]
  # Another machine makes another run. Its command may hold a password, so only a hash is kept.
  where = [hashlib.sha256(ascii(options.python).encode()).hexdigest()] if options.python else []
  return repr((sorted(folders), options, *parameters, *where))
