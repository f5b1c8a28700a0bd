"""Where artifacts go, such that no test or process overwrites those of another.

Each folder of ours has a marker file. It says who owns the folder, in a way that a rerun repeats,
and which process holds it now.

An *owner* is the test or model that a folder is for, and is the same in every run. A *holder* is
the object in a running process that is writing to the folder.
"""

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

# `owner`, `host`, `pid` and `request`. It is empty in a folder of ours that nobody has claimed.
_Marker = dict[str, Any]

_MARKER_FILE = ".owner"
_THEIR_FILES = ".not_ours"  # Lists what a caller's own folder held before we wrote to it.
# Artifacts hold samples and weights, and the temporary folder is open to every user.
_PRIVATE = 0o700
_OF_ANOTHER_USER: _Marker = {"owner": "another user", "host": None, "pid": None}
_OUR_NAMES = re.compile(
  r"tfmodule\.saved_model|(tf_input|iree_input|reproducer__.*)\.mlir(bc)?"
  r"|(im|ex)port\.log|tflite|methods"
)


class _Holders(dict[Path, object]):
  """Who in this process holds each folder."""

  close_in = Phase.FILES

  def close(self) -> None:
    """Frees the folders for a rerun on another host, or in a new container."""
    for folder in self:
      with contextlib.suppress(OSError), folders.locked(folder.parent):
        marker = _marker(folder)
        if marker and marker["pid"] == os.getpid():
          (folder / _MARKER_FILE).write_text(json.dumps({**marker, "pid": None}))


class _Series:
  """What this process has seen of the folders `name`, `name_2` and so on, which count from 1.

  A folder never changes its owner, so the marker of another's need not be read twice.
  """

  def __init__(self) -> None:
    self._numbers_by_owner: dict[str | None, list[int]] = {}
    self._count = 0

  def candidate_numbers(self, owner: str) -> Iterator[int]:
    """Yields the numbers of the folders that might be free for this owner.

    First come those known to be this owner's or nobody's, and then, endlessly, all the unseen
    ones.
    """
    own = self._numbers_by_owner.get(owner, [])
    unclaimed = self._numbers_by_owner.get(None, [])
    yield from sorted(own + unclaimed)
    yield from itertools.count(self._count + 1)

  def note(self, number: int, marker: _Marker | None) -> None:
    """Remembers the owner of a folder, if it is the next unseen one and has a marker."""
    if marker is not None and number == self._count + 1:
      self._count = number
      self._numbers_by_owner.setdefault(marker.get("owner"), []).append(number)


class _Seen(dict[Path, _Series]):
  """Each series of folders, by the path of its first."""

  close_in = Phase.FILES

  def close(self) -> None:
    self.clear()

  def of(self, first: Path) -> _Series:
    if first not in self or not first.exists():  # Someone has cleared the artifacts.
      self[first] = _Series()
    return self[first]


def root(settings: Settings) -> Path:
  """Returns the folder that all the artifacts of a run go below."""
  chosen = (
    settings.artifacts_dir
    or os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    or os.environ.get("TEST_TMPDIR")
    or _default_root()
  )
  return Path(chosen).expanduser().absolute()


def _default_root() -> Path:
  return Path(tempfile.gettempdir(), "iree", "modules")


def _create(folder: Path) -> None:
  """Creates a folder if need be. Below the default root, it is closed to other users."""
  folder.mkdir(parents=True, exist_ok=True)
  if folder.is_relative_to(_default_root()):
    folder.chmod(_PRIVATE)


def unclaimed(folder: Path) -> str:
  """Creates and returns a folder for a test's own files."""
  if not folder.exists():
    _create(folder)
    (folder / _MARKER_FILE).touch()  # It is ours, and free for the module of that name.
  return str(folder)


def given(folder: Path, name: str, backend_id: str) -> Path:
  """Returns where to write, given a folder that the caller has named.

  That is the folder itself, unless writing there could overwrite one of the caller's own files.
  Then it is a subfolder called `name`.
  """
  folder.mkdir(parents=True, exist_ok=True)
  for theirs in _files_of_the_caller(folder):
    if theirs == text.file_name(backend_id) or _OUR_NAMES.fullmatch(theirs):
      return claim(folder, name, owner=name)
  return folder


def _files_of_the_caller(folder: Path) -> list[str]:
  """Returns the names that the folder had when we first saw it, and still has.

  The first look saves those names in the folder, so that later runs can tell them from ours.
  """
  listing = folder / _THEIR_FILES
  if not listing.exists():
    is_ours = _marker(folder) is not None
    folders.write_text(listing, json.dumps([] if is_ours else os.listdir(folder)))
  return [name for name in json.loads(listing.read_text()) if os.path.lexists(folder / name)]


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
  digest = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
  marker = {"owner": digest, "host": platform.node(), "pid": os.getpid(), "request": request}
  try:
    parent.mkdir(parents=True, exist_ok=True)
    with folders.locked(parent):
      folder = _choose(parent, text.file_name(name), marker, holder, is_kept)
      _create(folder)
      (folder / _MARKER_FILE).write_text(json.dumps(marker))
  except OSError as error:
    raise OSError(
      f"Cannot write artifacts in {parent}: {error.strerror}. Choose a folder with --artifacts_dir."
    ) from error
  if holder is not None:
    RUN.part(_Holders)[folder] = holder
  return folder


def _choose(
  parent: Path, name: str, wanted: _Marker, holder: object, is_kept: Callable[[str], bool]
) -> Path:
  """Returns the free folder that was last claimed for the same request, or else the first free."""
  owner, request = wanted["owner"], wanted["request"]
  series = RUN.part(_Seen).of(parent / name)
  first_free = None
  for number in series.candidate_numbers(owner):
    folder = parent / (name if number == 1 else f"{name}_{number}")
    marker = _marker(folder)
    series.note(number, marker)
    if _is_free(folder, marker, owner, holder) and not is_kept(folder.name):
      if request is None or (marker and marker.get("request") == request):
        return folder
      first_free = first_free or folder
    if first_free and not os.path.lexists(folder):  # There are no more to look at.
      return first_free
  raise AssertionError("A series of folders has no end.")


def _marker(folder: Path) -> _Marker | None:
  """Returns None if the folder has no marker, and an empty one if it is ours but nobody's."""
  try:
    marker = json.loads((folder / _MARKER_FILE).read_text())
    return marker if {"owner", "host", "pid"} <= set(marker) else {}
  except (FileNotFoundError, NotADirectoryError):
    return None
  except PermissionError:
    return _OF_ANOTHER_USER if os.path.lexists(folder) else None
  except (ValueError, TypeError):
    return {}


def _is_free(folder: Path, marker: _Marker | None, owner: str, holder: object) -> bool:
  """Whether this owner and holder may write to the folder."""
  if marker is None:  # Whatever is in it, this library did not make.
    return _is_absent_or_empty(folder)
  if holder is not None and (folder / "saved_model.pb").exists():
    return False  # It is the user's SavedModel, even if an earlier release has marked it as ours.
  # An empty marker says that the folder is ours, and that nobody has claimed it.
  if not marker:
    return True
  if marker["owner"] != owner or RUN.part(_Holders).get(folder, holder) != holder:
    return False
  if holder is None:
    return True  # A folder with no holder lies inside one that this process holds.
  return not _is_held_by_other_process(marker)


def _is_absent_or_empty(folder: Path) -> bool:
  if not os.path.lexists(folder):
    return True
  return folder.is_dir() and not any(folder.iterdir())


def _is_held_by_other_process(marker: _Marker) -> bool:
  pid = marker["pid"]
  if pid is None:  # Its process has let go of it.
    return False
  if marker["host"] != platform.node():  # There is no asking whether that one still runs.
    return True
  return pid != os.getpid() and _is_running(pid)


def _is_running(pid: int) -> bool:
  try:
    os.kill(pid, 0)
  except ProcessLookupError:
    return False
  except PermissionError:
    return True
  return True
