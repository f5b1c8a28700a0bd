"""Spare workers: local ones that are started early, before their runtime is known."""

import contextlib
import os
import threading
from collections.abc import Mapping
from typing import NamedTuple

from pyiree_tf_support.backends.workers.links import WorkerLink
from pyiree_tf_support.support.run import Phase


class _Spare(NamedTuple):
  """A worker that waits for its runtime, with the environment and working folder that it got."""

  link: WorkerLink
  variables: Mapping[str, str]
  folder: str


class SpareWorkers:
  """The run's spare workers.

  A spare is an ordinary child with a lifeline. It is handed out only if it has what a new worker
  would get now, so using one changes nothing but the wait.
  """

  close_in = Phase.PROCESSES

  def __init__(self) -> None:
    self._spares: list[_Spare] = []
    self._lock = threading.Lock()

  def add(self, link: WorkerLink, variables: Mapping[str, str]) -> None:
    """Keeps a worker that has just been started with this environment."""
    with self._lock:
      self._spares.append(_Spare(link, variables, os.getcwd()))

  def take(self, runtime: str, variables: Mapping[str, str]) -> WorkerLink | None:
    """Returns a spare that now serves the runtime, or None. Those that will not do are ended."""
    while spare := self._pop():
      with contextlib.suppress(OSError):  # It has died while it waited, or our folder is gone.
        if spare.variables == variables and spare.folder == os.getcwd():
          spare.link.assign(runtime)
          return spare.link
      spare.link.close()
    return None

  def close(self) -> None:
    while spare := self._pop():
      spare.link.close()

  def _pop(self) -> _Spare | None:
    """Removes and returns the oldest, which is the nearest to being ready."""
    with self._lock:
      return self._spares.pop(0) if self._spares else None
