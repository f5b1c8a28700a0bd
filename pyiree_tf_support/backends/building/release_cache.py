"""The folder in which other releases of a tool are installed, apart from the user's packages."""

import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pyiree_tf_support.backends.building import cache
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import UsageError

_ROOT_USER = 0  # It is trusted too, since it may have filled the cache of an image.
_STAGING = ".installing-"
# An installation this old was killed. A younger one may be at work, where there are no locks.
_SECONDS_TO_INSTALL = 24 * 3600


def default_folder() -> Path:
  """Returns where releases lie unless the user chooses: `~/.cache/pyiree_tf_support_releases`."""
  return cache.default_folder().with_name("pyiree_tf_support_releases")


def filled(root: Path, name: str, fill: Callable[[Path], None]) -> Path:
  """Returns the folder of this name for this Python, after `fill` has made it if it is not there.

  It appears whole or not at all, whatever stops `fill`. Of several processes that want it at once,
  one makes it and the others wait.
  """
  folder = root / f"python{sys.version_info.major}.{sys.version_info.minor}" / name
  try:
    folder.parent.mkdir(0o755, parents=True, exist_ok=True)
    _require_trust(folder.parent)
    if not folder.exists():  # One that is there need not wait for another's installation.
      with folders.locked(folder.parent):
        if not folder.exists():
          _make(folder, fill)
  except OSError as error:
    raise UsageError(
      f"Cannot install into {root} ({error.strerror}). Set XDG_CACHE_HOME to a folder that you can "
      "write to."
    ) from None
  return folder


def _require_trust(folder: Path) -> None:
  status = folder.stat()
  if status.st_uid not in (os.getuid(), _ROOT_USER) or status.st_mode & stat.S_IWOTH:
    raise UsageError(
      f"Other users can write to {folder}, and it holds code that is run. Set XDG_CACHE_HOME to a "
      "folder of your own."
    )


def _make(folder: Path, fill: Callable[[Path], None]) -> None:
  for left in folder.parent.glob(f"{_STAGING}*"):
    if time.time() - left.stat().st_mtime > _SECONDS_TO_INSTALL:
      shutil.rmtree(left, ignore_errors=True)
  with tempfile.TemporaryDirectory(dir=folder.parent, prefix=_STAGING) as staging:
    staged = Path(staging, "packages")
    fill(staged)
    if not folder.exists():  # On a file system with no locks, another process may have won.
      os.rename(staged, folder)
