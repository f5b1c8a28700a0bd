"""Where artifacts go, such that no test or process overwrites those of another."""

import atexit
import contextlib
import hashlib
import itertools
import json
import os
import platform
import tempfile
from pathlib import Path

from pyiree_tf_support.backends.settings import Settings
from pyiree_tf_support.testing import flags
from pyiree_tf_support.traces import folders
from pyiree_tf_support.values import text

_MARKER = ".owner"

# Who in this process has each folder.
_holders: dict[Path, object] = {}


def root(settings: Settings) -> Path:
  chosen = (
    settings.artifacts_dir
    or os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    or os.environ.get("TEST_TMPDIR")
    or os.path.join(tempfile.gettempdir(), "iree", "modules")
  )
  return Path(chosen).expanduser().absolute()


def setup_artifacts_dir(name: str) -> str:
  """Creates and returns the folder `name` below the root of the artifacts."""
  folder = root(flags.current_settings()) / name
  folder.mkdir(parents=True, exist_ok=True)
  return str(folder)


def claim(parent: Path, name: str, owner: str, holder: object = None) -> Path:
  """Returns `parent/name`, or `name_2` and so on if that belongs to someone else.

  Args:
    owner: Says whose the folder is in a way that a rerun repeats, so that it gets the same folder.
    holder: Tells apart users in this process that have the same `owner`.
  """
  name = text.file_name(name)
  digest = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
  mine = {"owner": digest, "host": platform.node(), "pid": os.getpid()}
  try:
    parent.mkdir(parents=True, exist_ok=True)
    with folders.locked(parent):
      names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
      folder = next(parent / n for n in names if _is_free(parent / n, digest, holder))
      folder.mkdir(exist_ok=True)
      (folder / _MARKER).write_text(json.dumps(mine))
  except OSError as error:
    raise OSError(
      f"Cannot write artifacts in {parent}: {error.strerror}. Choose a folder with --artifacts_dir."
    ) from error
  if holder is not None:
    _holders[folder] = holder
  return folder


def _is_free(folder: Path, digest: str, holder: object) -> bool:
  try:
    marker = json.loads((folder / _MARKER).read_text())
    owner, host, pid = marker["owner"], marker["host"], marker["pid"]
  except (FileNotFoundError, ValueError, KeyError):
    return True
  except NotADirectoryError:
    return False
  if owner != digest or _holders.get(folder, holder) != holder:
    return False
  if holder is None or pid == os.getpid() and host == platform.node():
    return True  # A folder with no holder lies inside one that this process holds.
  return pid is None or host == platform.node() and not _is_running(pid)


@atexit.register
def _release_all() -> None:
  """Frees the folders for a rerun on another host, or in a new container."""
  for folder in _holders:
    with contextlib.suppress(OSError, ValueError, KeyError), folders.locked(folder.parent):
      marker = json.loads((folder / _MARKER).read_text())
      if marker["pid"] == os.getpid():
        (folder / _MARKER).write_text(json.dumps({**marker, "pid": None}))


def _is_running(pid: int) -> bool:
  try:
    os.kill(pid, 0)
  except ProcessLookupError:
    return False
  except PermissionError:
    return True
  return True
