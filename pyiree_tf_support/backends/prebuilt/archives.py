"""The archives that hold a `.vmfb`'s parameters: how users name them, and whether they fit."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.prebuilt.matching import FileError
from pyiree_tf_support.backends.workers.launchers import LOCAL, Launcher
from pyiree_tf_support.backends.workers.worker import Worker
from pyiree_tf_support.support.errors import BackendError, LinkFailure

SUFFIX = ".irpa"
_CHECK = "pyiree_tf_support.backends.iree.parameter_check:ParameterCheck"

_File = str | os.PathLike[str]
_Files = _File | Sequence[_File]
# One archive, several, or those of each scope.
Parameters = _Files | Mapping[str, _Files]


class Archive(NamedTuple):
  """A file of parameters. With no `scope`, it serves any that the module asks for."""

  path: Path
  scope: str | None = None

  @classmethod
  def parse(cls, word: str) -> "Archive":
    """Reads `FILE` or `SCOPE=FILE`. The path of a file that exists is never taken apart."""
    scoped = re.fullmatch(r"(?P<scope>[^/=]*)=(?P<path>.+)", word)
    if not scoped or os.path.exists(word):
      return cls(Path(word))
    return cls(Path(scoped["path"]), scoped["scope"] or None)


@dataclasses.dataclass(frozen=True)
class FittedArchives:
  """Archives that a module has been started on.

  Attributes:
    by_scope: The paths that IREE is to be given for each scope.
    unused: Those that the module took nothing from as it started, though it did from others.
  """

  by_scope: Mapping[str, Sequence[str]]
  unused: Sequence[Path] = ()


def is_archive(path: Path) -> bool:
  return path.suffix.lower() == SUFFIX


def listed(parameters: Parameters | None) -> tuple[Archive, ...]:
  """Returns each archive of `PrebuiltBackend`'s argument once, with an absolute path."""
  found = []
  if isinstance(parameters, Mapping):
    for scope, files in parameters.items():
      found += [Archive(Path(file), scope or None) for file in _as_list(files)]
  elif parameters is not None:
    for file in _as_list(parameters):
      found.append(Archive.parse(file) if isinstance(file, str) else Archive(Path(file)))
  absolute = [Archive(path.expanduser().absolute(), scope) for path, scope in found]
  return tuple(dict.fromkeys(absolute))


def _as_list(files: _Files) -> Sequence[_File]:
  return [files] if isinstance(files, (str, os.PathLike)) else files


def as_argument(archives: Sequence[Archive]) -> Parameters:
  """Returns the plainest argument that `listed` makes these archives of."""
  if not any(archive.scope for archive in archives):
    return [archive.path for archive in archives]
  by_scope: dict[str, list[Path]] = {}
  for archive in archives:
    by_scope.setdefault(archive.scope or "", []).append(archive.path)
  return by_scope


def beside(module: Path) -> Path | None:
  """Returns the archive that has a module's folder and stem, if there is one."""
  candidates = [module.with_suffix(SUFFIX), module.with_suffix(SUFFIX.upper())]
  return next((path for path in candidates if path.is_file()), None)


def fitted(
  module: Path, name: str, device: str, archives: Sequence[Archive], launcher: Launcher = LOCAL
) -> FittedArchives:
  """Starts a module on its archives, and raises `FileError` if they do not fit it.

  Args:
    name: What a message calls the module.
  """
  for archive in archives:
    if not archive.path.is_file():
      raise FileError(f"{archive.path} is not a file. Give the archive of {name}'s parameters.")
  stamps = toolchain.stamps([module, *(archive.path for archive in archives)])
  try:
    used, problem = _check(module, device, tuple(archives), launcher, stamps)
  except BackendError as error:
    if isinstance(error.failure, LinkFailure):
      raise
    used, problem = {}, None  # The module cannot start at all, which its own load will report.
  if problem:
    raise FileError(f"{name} cannot run on these parameters: {problem}")
  read = {path for paths in used.values() for path in paths}
  unused = [archive.path for archive in archives if read and str(archive.path) not in read]
  return FittedArchives(_by_scope(archives, asked_for=used), unused)


def _by_scope(archives: Sequence[Archive], asked_for: Iterable[str]) -> dict[str, list[str]]:
  """Returns each scope's own archives, and then those with none, as IREE takes the first of a key.

  No archive is left out, since the module may ask for more during a call.
  """
  for_any = [str(archive.path) for archive in archives if archive.scope is None]
  scopes = sorted({*asked_for, *(archive.scope or "" for archive in archives)})
  return {
    scope: [str(archive.path) for archive in archives if archive.scope == scope] + for_any
    for scope in scopes
  }


@functools.cache
def _check(
  module: Path, device: str, archives: tuple[Archive, ...], launcher: Launcher, stamps: object
) -> tuple[dict[str, list[str]], str | None]:
  """Runs the check in a worker. `stamps` makes it run again once any of the files has changed."""
  given = [(archive.scope, str(archive.path)) for archive in archives]
  worker = Worker(_CHECK, launcher=launcher)  # Of its own, since it may well crash.
  try:
    copies = {path: worker.path_for(path) for _, path in given}
    path = worker.path_for(module)
    return worker.ask("run", path=path, device=device, archives=given, copies=copies)
  finally:
    worker.stop()
