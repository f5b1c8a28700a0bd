"""A stand-in for a runtime's class, for code that expects it here when it is in another Python."""

import dataclasses
import functools
import os
import uuid
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from pyiree_tf_support.backends.workers.launchers import LOCAL, CommandLauncher, Launcher
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import worker_for
from pyiree_tf_support.support.errors import Stage

# In seconds. It is only a backstop, since the worker that holds a stand-in has its own deadline.
_TIMEOUT = 24 * 3600.0
_OWN_OPTIONS = ("far_class", "far_launcher")


class FarObject:
  """Loads a file as `far_class(path, **options)` in a launcher's worker, and passes calls there."""

  def __init__(self, path: str, far_class: str, far_launcher: Launcher, **options: object) -> None:
    self._worker = worker_for(far_class, __name__, launcher=far_launcher)
    self._key = uuid.uuid4().int
    weakref.finalize(self, self._worker.released.append, self._key)
    self._request("load", self._worker.path_for(path), options)

  def __getattr__(self, name: str) -> Callable[..., Any]:
    return functools.partial(self._call, name)

  def _call(self, name: str, *arguments: object) -> Any:
    return self._request("method", name, arguments)

  def _request(self, action: str, *arguments: object) -> Any:
    return self._worker.request(action, self._key, *arguments, timeout=_TIMEOUT, stage=Stage.RUN)


def class_and_options(program: WorkerProgram) -> tuple[str, Mapping[str, Any]]:
  """Returns what to make in any local process, to run files on the program's very kernels."""
  launcher = program.launcher
  if launcher == LOCAL:
    return program.runtime, program.options
  if isinstance(launcher, CommandLauncher):
    # A worker's own PYTHONPATH would give the command our packages, in place of its own.
    launcher = dataclasses.replace(launcher, variables=dict(os.environ), folder=os.getcwd())
  own = {"far_class": program.runtime, "far_launcher": launcher}
  return f"{__name__}:{FarObject.__name__}", {**program.options, **own}


def runtimes_own(options: Mapping[str, Any]) -> dict[str, Any]:
  """Returns options without those that `class_and_options` may have added."""
  return {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
