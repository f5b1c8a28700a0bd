"""Runtimes that a bundle or a reproducer can hold: the name of a class, and options in JSON."""

import dataclasses
import importlib.util
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.runtimes import far_survey
from pyiree_tf_support.backends.runtimes.runtime import Runtime, RuntimeProgram, RuntimeWorker
from pyiree_tf_support.backends.workers.launchers import (
  LOCAL,
  CommandLauncher,
  Launcher,
  PythonCommand,
)
from pyiree_tf_support.backends.workers.program import WorkerProgram


class NoProgramError(ValueError):
  """There is no file that could run without this library."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class StorableRuntime(Runtime):
  """A runtime whose worker makes `Class(file, **options)`, and calls that by position.

  IREE and LiteRT are of this kind. A backend that returns a `WorkerProgram` has one without
  declaring it.

  Attributes:
    name: What a bundle calls it. For a user's class, that is its `worker_class`.
    worker_class: `"module:Class"`, as `WorkerProgram` takes it.
    package: What to install to run it, if it is one of the library's own.
    options: Those of the class that do not depend on the file, such as its device.
    compiles_on_call: As `WorkerProgram` takes it.
    python: The command that starts its worker's Python, if that is not ours. It is never stored.
    older_packages: What will do in place of `package` in such a Python.
  """

  program_class: ClassVar[type[RuntimeProgram]] = RuntimeProgram
  older_packages: ClassVar[tuple[str, ...]] = ()

  name: str
  worker_class: str
  suffix: str
  package: str | None = None
  options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
  compiles_on_call: bool = False
  python: tuple[str, ...] | None = dataclasses.field(default=None, repr=False)

  @staticmethod
  def of_users_class(worker_class: str, suffix: str, compiles_on_call: bool) -> "StorableRuntime":
    return StorableRuntime(
      name=worker_class, worker_class=worker_class, suffix=suffix, compiles_on_call=compiles_on_call
    )

  @staticmethod
  def of(program: Program) -> "StorableRuntime":
    """Returns the runtime of a program, or raises `NoProgramError` if it cannot be stored."""
    if not isinstance(program, WorkerProgram) or not program.path:
      raise NoProgramError("the backend compiles to no file")
    # A user's backend has returned a bare `WorkerProgram`, whose worker class is the runtime.
    if not isinstance(program, RuntimeProgram):
      suffix = Path(program.file).suffix
      return StorableRuntime.of_users_class(program.runtime, suffix, program.compiles_on_call)
    if not isinstance(program.made_by, StorableRuntime):
      raise NoProgramError(f"{type(program.made_by).__name__} cannot be run outside this library")
    return program.made_by

  @property
  def is_users_class(self) -> bool:
    return self.name == self.worker_class

  @property
  def requirements(self) -> list[str]:
    """What a reproducer must install for it. A bare name stands for the version that is here."""
    return [self.package] if self.package else []

  @property
  def packages_folder(self) -> Path | None:
    """The folder that has its requirements, if they are not installed in this environment."""
    return None

  def stored(self) -> dict[str, Any]:
    """Returns JSON values from which `registry.stored_runtime` can make this runtime again."""
    if self.package:
      return {"name": self.name, **self.options}
    return {"name": self.name, "suffix": self.suffix, "compiles_on_call": self.compiles_on_call}

  def options_of_file(self, program: WorkerProgram) -> dict[str, Any]:
    """Returns the options that go with a program's file, as JSON would give them back."""
    options = {name: value for name, value in program.options.items() if name not in self.options}
    try:
      return json.loads(json.dumps(options))
    except TypeError as error:
      message = f"the options of {self.worker_class} cannot be stored: {error}"
      raise NoProgramError(message) from None

  def on(self, device: str | None) -> Self:
    """Returns the runtime on another device, if it has devices and one is given."""
    if not device or "device" not in self.options:
      return self
    return dataclasses.replace(self, options={**self.options, "device": device})

  def in_python(self, python: PythonCommand | None) -> Self:
    """Returns the runtime in the Python that a command starts, if one is given."""
    if python is None:
      return self
    return dataclasses.replace(self, python=tuple(CommandLauncher.of(python).command))

  @property
  def launcher(self) -> Launcher:
    if not self.python:
      return LOCAL
    users_module = self.worker_class.partition(":")[0] if self.is_users_class else None
    return CommandLauncher(self.python, users_module)

  def survey(self) -> far_survey.FarSurvey:
    """Returns what the Python that `python` starts says of itself."""
    packages = [self.package, *self.older_packages] if self.package else []
    return far_survey.of(self.choose_worker(), packages)

  def machine(self) -> str:
    return self.survey().machine if self.python else super().machine()

  def far_side(self) -> str | None:
    """Names its version and its machine, if it is in another Python."""
    return f"{self.version()} on {self.machine()}" if self.python else None

  def script(self) -> str | None:
    """Returns Python that sets `got` to what the file `content` gives for `inputs`, if it can."""
    return None

  def version(self) -> str:
    if self.python and self.package:
      return self.survey().version or f"{self.package} of an unknown version"
    return toolchain.versions(self.package) if self.package else self.worker_class

  def unavailable_reason(self) -> str | None:
    if self.python:
      lack = self.survey().lack  # A link that fails is no reason to skip. The files fail to load.
      if lack and self.package:  # The release that is there may be too old.
        return f"{lack}. Run there: pip install {self.package} --upgrade"
      return lack
    if self.package and (reason := toolchain.lack_of(self.package)):
      return reason
    module = re.split("[.:]", self.worker_class)[0]
    if not importlib.util.find_spec(module):
      return f"Python cannot import {module}. Install it, or add its folder to PYTHONPATH"
    return None

  def choose_worker(self) -> RuntimeWorker:
    return RuntimeWorker(self.worker_class, key=repr(self.options), launcher=self.launcher)

  def make_program(self, file: Path, options: Mapping[str, Any], **placement: Any) -> WorkerProgram:
    return self.choose_worker().program(
      self.program_class,
      self,
      file,
      {**self.options, **options},
      device=self.options.get("device"),
      compiles_on_call=self.compiles_on_call,
      **placement,
    )
