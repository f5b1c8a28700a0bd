"""A private folder for whatever a process needs only while it runs."""

import contextlib
import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

from pyiree_tf_support.support.run import RUN, Phase

_PREFIX, _LOCK = "pyiree_tf_", ".in_use"


class _Scratch:
  close_in = Phase.FILES

  def __init__(self) -> None:
    self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    for other in self.folder.parent.glob(f"{_PREFIX}*"):  # Left by processes that were killed.
      with contextlib.suppress(OSError), open(other / _LOCK, "r+b") as lock:
        if os.fstat(lock.fileno()).st_uid == os.getuid():
          fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
          shutil.rmtree(other)
    # The kernel drops this lock when the process dies, however it dies.
    with contextlib.suppress(OSError):  # Some network file systems have no locks.
      fcntl.flock(os.open(self.folder / "lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
      os.rename(self.folder / "lock", self.folder / _LOCK)

  def close(self) -> None:
    shutil.rmtree(self.folder, ignore_errors=True)
    # Tracing made these, and TensorFlow removes them only at a normal exit.
    for name, module in list(sys.modules.items()) if RUN.signal else ():
      if name.startswith("__autograph_generated_file"):
        Path(str(module.__file__)).unlink(missing_ok=True)


def root() -> Path:
  return RUN.part(_Scratch).folder


def new_folder() -> Path:
  """Returns an empty folder that lasts until the process ends."""
  return Path(tempfile.mkdtemp(dir=root()))
