"""A private folder for whatever a process needs only while it runs."""

import contextlib
import fcntl
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from pyiree_tf_support.support import run

_PREFIX, _LOCK = "pyiree_tf_", ".in_use"


def new_folder() -> Path:
  """Returns an empty folder that lasts until the process ends."""
  return Path(tempfile.mkdtemp(dir=root()))


@functools.cache
def root() -> Path:
  folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
  run.on_exit(run.Phase.FILES, functools.partial(_remove, folder))
  _remove_abandoned(folder.parent)
  # The kernel drops the lock when the process dies, however it dies.
  lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR)
  with contextlib.suppress(OSError):  # Some network file systems have no locks.
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.rename(folder / "lock", folder / _LOCK)
  return folder


def _remove(folder: Path) -> None:
  shutil.rmtree(folder, ignore_errors=True)
  if run.stopped_by():  # Tracing made these, and TensorFlow removes them only at an exit.
    for name, module in list(sys.modules.items()):
      if name.startswith("__autograph_generated_file"):
        Path(str(module.__file__)).unlink(missing_ok=True)


def _remove_abandoned(parent: Path) -> None:
  """Removes what processes that were killed outright have left."""
  for path in parent.glob(f"{_PREFIX}*"):
    with contextlib.suppress(OSError), open(path / _LOCK, "r+b") as lock:
      if os.fstat(lock.fileno()).st_uid == os.getuid():
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path)


os.register_at_fork(after_in_child=root.cache_clear)
