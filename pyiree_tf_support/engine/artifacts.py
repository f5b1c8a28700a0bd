"""Where artifacts go, such that no test or process overwrites those of another."""

import contextlib
import hashlib
import itertools
import json
import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pyiree_tf_support.support import folders
from pyiree_tf_support.support.run import RUN, Phase
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

_MARKER, _THEIRS = ".owner", ".not_ours"
_OUR_NAMES = re.compile(
  r"tfmodule\.saved_model|(tf_input|iree_input|reproducer__.*)\.mlir(bc)?|(im|ex)port\.log|tflite|methods"
)


class _Holders(dict[Path, object]):
  """Who in this process has each folder."""

  close_in = Phase.FILES

  def close(self) -> None:
    """Frees the folders for a rerun on another host, or in a new container."""
    for folder in self:
      with contextlib.suppress(OSError), folders.locked(folder.parent):
        if (marker := _marker(folder)) and marker["pid"] == os.getpid():
          (folder / _MARKER).write_text(json.dumps({**marker, "pid": None}))


class _Series:
  """What this process has seen of `name`, `name_2` and so on. A folder never changes its owner."""

  def __init__(self) -> None:
    self._by_owner: dict[str | None, list[int]] = {}
    self._count = 0

  def worth_a_look(self, owner: str, request: str | None) -> Iterator[int]:
    yield from sorted([*self._by_owner.get(owner, ()), *self._by_owner.get(None, ())])
    yield from itertools.count(self._count + 1)

  def note(self, number: int, marker: dict[str, Any] | None) -> None:
    if marker is not None and number == self._count + 1:
      self._count = number
      self._by_owner.setdefault(marker.get("owner"), []).append(number)


class _Seen(dict[Path, _Series]):
  close_in = Phase.FILES

  def close(self) -> None:
    self.clear()

  def of(self, first: Path) -> _Series:
    if first not in self or not first.exists():  # Someone has cleared the artifacts.
      self[first] = _Series()
    return self[first]


def root(settings: Settings) -> Path:
  chosen = (
    settings.artifacts_dir
    or os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    or os.environ.get("TEST_TMPDIR")
    or os.path.join(tempfile.gettempdir(), "iree", "modules")
  )
  return Path(chosen).expanduser().absolute()


def unclaimed(folder: Path) -> str:
  """Creates and returns a folder for a test's own files."""
  if not folder.exists():
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()  # It is ours, and free for the module of that name.
  return str(folder)


def given(folder: Path, name: str, backend_id: str) -> Path:
  """Returns a folder that the caller named, or one inside it if they have files of our names."""
  folder.mkdir(parents=True, exist_ok=True)
  if not (listing := folder / _THEIRS).exists():
    theirs = [] if _marker(folder) is not None else os.listdir(folder)
    folders.write_text(listing, json.dumps(theirs))
  theirs = [n for n in json.loads(listing.read_text()) if os.path.lexists(folder / n)]
  if any(n == text.file_name(backend_id) or _OUR_NAMES.fullmatch(n) for n in theirs):
    return claim(folder, name, name)
  return folder


def claim(
  parent: Path,
  name: str,
  owner: str,
  holder: object = None,
  request: str | None = None,
  is_kept: Callable[[str], bool] = lambda name: False,
) -> Path:
  """Returns `parent/name`, or `name_2` and so on if that belongs to someone else.

  Args:
    owner: Says whose the folder is in a way that a rerun repeats, so that it gets the same folder.
    holder: Tells apart users in this process that have the same `owner`.
    request: Of the owner's folders, the one that was last claimed with this is preferred.
    is_kept: Whether the owner's folder of this name holds something that must not be replaced.
  """
  name = text.file_name(name)
  digest = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
  mine = {"owner": digest, "host": platform.node(), "pid": os.getpid(), "request": request}
  try:
    parent.mkdir(parents=True, exist_ok=True)
    with folders.locked(parent):
      free, seen = [], RUN.part(_Seen).of(parent / name)
      for number in seen.worth_a_look(digest, request):
        folder = parent / (name if number == 1 else f"{name}_{number}")
        marker = _marker(folder)
        seen.note(number, marker)
        if _is_free(folder, marker, digest, holder) and not is_kept(folder.name):
          free.append(folder)
          if request is None or marker and marker.get("request") == request:
            break
        if free and not os.path.lexists(folder):
          folder = free[0]
          break
      folder.mkdir(exist_ok=True)
      (folder / _MARKER).write_text(json.dumps(mine))
  except OSError as error:
    raise OSError(
      f"Cannot write artifacts in {parent}: {error.strerror}. Choose a folder with --artifacts_dir."
    ) from error
  if holder is not None:
    RUN.part(_Holders)[folder] = holder
  return folder


def _marker(folder: Path) -> dict[str, Any] | None:
  """Returns None if the folder has no marker, and an empty one if it is ours but nobody's."""
  try:
    marker = json.loads((folder / _MARKER).read_text())
    return marker if {"owner", "host", "pid"} <= set(marker) else {}
  except (FileNotFoundError, NotADirectoryError):
    return None
  except (ValueError, TypeError):
    return {}


def _is_free(folder: Path, marker: dict[str, Any] | None, digest: str, holder: object) -> bool:
  if marker is None:  # Whatever is in it, this library did not make.
    return not os.path.lexists(folder) or folder.is_dir() and not any(folder.iterdir())
  if marker and (marker["owner"] != digest or RUN.part(_Holders).get(folder, holder) != holder):
    return False
  if holder is not None and (folder / "saved_model.pb").exists():
    return False  # An earlier release would put its marker in a model's own folder.
  if not marker or holder is None:
    return True  # A folder with no holder lies inside one that this process holds.
  host, pid = marker["host"], marker["pid"]
  is_here = host == platform.node()
  return pid is None or is_here and (pid == os.getpid() or not _is_running(pid))


def _is_running(pid: int) -> bool:
  try:
    os.kill(pid, 0)
  except ProcessLookupError:
    return False
  except PermissionError:
    return True
  return True
