"""Putting a runtime in the Python that a command starts, such as one on another machine."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.runtimes import far_survey
from pyiree_tf_support.backends.runtimes.runtime import (
  Runtime,
  RuntimeProgram,
  RuntimeWorker,
  pickled,
)
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.launchers import CommandLauncher, PythonCommand
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.support.errors import BackendError, LinkFailure


class UsersRuntimeElsewhere(Runtime):
  """A user's runtime in another Python, to which its module is sent. All of it runs there."""

  def __init__(self, runtime: Runtime, launcher: CommandLauncher) -> None:
    self.suffix = runtime.suffix
    self.precision = runtime.precision
    self._runtime = runtime
    self._name = type(runtime).__name__
    self.launcher = dataclasses.replace(launcher, users_module=type(runtime).__module__)

  def choose_worker(self) -> RuntimeWorker:
    return dataclasses.replace(self._runtime.choose_worker(), launcher=self.launcher)

  def make_program(self, file: Path, options: Mapping[str, Any], **placement: Any) -> WorkerProgram:
    options = {**options, "pickled_runtime": pickled(self._runtime)}
    return self.choose_worker().program(RuntimeProgram, self, file, options, **placement)

  def machine(self) -> str:
    return far_survey.of(self.choose_worker()).machine

  def version(self) -> str:
    try:
      return str(self._ask("version"))
    except BackendError:
      return self._name

  def unavailable_reason(self) -> str | None:
    if far_survey.of(self.choose_worker()).link_failure:
      return None  # No reason to skip. Its files fail to load.
    try:
      reason = self._ask("unavailable_reason")
    except BackendError as error:
      if isinstance(error.failure, LinkFailure):
        return None
      return (
        f"the other Python cannot load {self._name} ({error.failure.summary}). Install there what "
        "its module imports, or import that only in the methods that need it"
      )
    if not reason:
      self.version()  # So that it is known after a cut.
    return reason

  def _ask(self, method: str) -> str | None:
    return _answer(self.choose_worker(), pickled(self._runtime), method)


@functools.cache
def _answer(worker: RuntimeWorker, pickled_runtime: bytes, method: str) -> str | None:
  return worker.ask("ask_runtime", pickled_runtime=pickled_runtime, name=method)


def placed(runtime: Runtime, python: PythonCommand | None) -> Runtime:
  """Returns the runtime in the Python that a command starts, or as it is if there is no command."""
  if python is None:
    return runtime
  if isinstance(runtime, StorableRuntime):
    return runtime.in_python(python)
  return UsersRuntimeElsewhere(runtime, CommandLauncher.of(python))


def link_failure(runtime: Runtime) -> LinkFailure | None:
  """Returns why a runtime's other Python cannot be reached, if it has one and that is so."""
  if isinstance(runtime, UsersRuntimeElsewhere):
    return far_survey.of(runtime.choose_worker()).link_failure
  if isinstance(runtime, StorableRuntime) and runtime.python:
    return runtime.survey().link_failure
  return None
