"""What a runtime must provide, and the worker that it gets."""

import dataclasses
import hashlib
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pyiree_tf_support.backends.runtimes.remarks import RuntimeRemarks
from pyiree_tf_support.backends.workers import machine
from pyiree_tf_support.backends.workers.launchers import LOCAL, Launcher
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, Worker, worker_for
from pyiree_tf_support.support.errors import Stage, UsageError, summarize_exception

_HOST = "pyiree_tf_support.backends.runtimes.host:RuntimeHost"


class Runtime:
  """Loads a compiled file and calls it. A subclass implements `load` and `call`.

  Those two run in a worker process, on a pickled copy of the runtime, so a crash or a hang fails
  only that file. Define the subclass at the top of a module that Python can import, and import
  your own libraries inside `load`.

  Attributes:
    suffix: The kind of file that it takes: `.tflite` or `.vmfb`.
    precision: The type that it computes a file's float32 ops in: `float32` or `float16`.
    resizes_inputs: Whether a size that a file leaves open can be chosen by the call.
  """

  suffix: str = ".tflite"
  precision: str = "float32"
  resizes_inputs: bool = True

  def load(self, path: str) -> Any:
    """Returns the loaded file, in any form that `call` takes. Each load has its own state."""
    raise NotImplementedError(f"{type(self).__name__} must implement load(path).")

  def call(
    self, loaded: Any, function: str, inputs: dict[str, np.ndarray]
  ) -> Mapping[str, np.ndarray]:
    """Runs one function of a file, and returns its outputs by the file's names for them.

    All values are as the file has them: an int8 tensor comes and goes as int8, and a batch has been
    cut to the size that the file takes.

    Args:
      loaded: What `load` returned.
      function: A signature's key, or a function of a `.vmfb`. A `.tflite` with no signatures has
        the one function `main`, whose values have the names of their tensors.
      inputs: By the file's names. A `.vmfb` has none, so its values are `input_0`, `output_0` and
        so on, in the file's order.
    """
    raise NotImplementedError(
      f"{type(self).__name__} must implement call(loaded, function, inputs)."
    )

  def version(self) -> str:
    """Names the runtime, with its version.

    This runs in the test's own process, or under `python=` in that Python.
    """
    return type(self).__name__

  def unavailable_reason(self) -> str | None:
    """Returns why this machine cannot run it and what to install, or None if it can.

    This runs where `version` does.
    """
    return None

  # The library's own runtimes override the rest, in place of `load` and `call`.

  def machine(self) -> str:
    """Describes the machine that it runs on: its system, architecture, processor and host."""
    return machine.describe()

  def remarks_on(self, program: WorkerProgram) -> RuntimeRemarks:
    """Returns what it has to say of one of its programs, which has run without failing."""
    return RuntimeRemarks()

  def timing_setup(self, threads: int) -> str:
    """Says how `--benchmark` runs a file, given that it asks for this many threads."""
    return "as its runtime chooses"

  @property
  def takes_one_core(self) -> bool:
    """Whether a call is known to use one core and no device, so that several can run at once."""
    return False

  def choose_worker(self) -> "RuntimeWorker":
    """Returns where its files run. Each class has a process for each set of options.

    A device's library may be set up once in a process, and would keep the first options it got.
    """
    return RuntimeWorker(_HOST, key=hashlib.sha256(pickled(self)).hexdigest())

  def make_program(self, file: Path, options: Mapping[str, Any], **placement: Any) -> WorkerProgram:
    """Returns a file as a program on this runtime.

    Args:
      options: The `output_dtypes` and `layouts` of the file's functions. See `RuntimeHost`.
      placement: For `WorkerProgram`: the file's `path` among the artifacts, and its `route`.
    """
    options = {**options, "pickled_runtime": pickled(self)}
    return self.choose_worker().program(RuntimeProgram, self, file, options, **placement)


class RuntimeProgram(WorkerProgram):
  """A program that a `Runtime` has made of a file.

  Attributes:
    opener: `"module:Class"` of an `OpenedFile`, if each op can be run alone on this very runtime.
      What another runtime's kernels give would say nothing of this one's.
  """

  made_by: Runtime
  opener: str | None = None


_Program = TypeVar("_Program", bound=RuntimeProgram)
_Answer = TypeVar("_Answer")


@dataclasses.dataclass(frozen=True)
class RuntimeWorker:
  """The process that a runtime's files run in.

  Attributes:
    worker_class: `"module:Class"`, as `WorkerProgram` takes it.
    key: Runtimes with the same class and key share a process.
    launcher: What starts it.
  """

  worker_class: str
  key: str
  launcher: Launcher = LOCAL

  def start(self) -> Worker:
    """Starts the process without waiting, so that it loads while this one goes on."""
    return worker_for(self.worker_class, self.key, launcher=self.launcher)

  def ask(self, method: str, **arguments: Any) -> Any:
    """Returns what a static method of the class gives there."""
    return self.start().ask(method, **arguments)

  def ask_about(self, method: str, file: str | Path) -> Any:
    """Returns what a static method of the class gives for the `path` of one of our files."""
    worker = self.start()
    return worker.ask(method, path=worker.path_for(file))

  def run(self, function: Callable[..., _Answer], **arguments: Any) -> _Answer:
    """Returns what a function of this package gives there."""
    name = f"{function.__module__}:{function.__name__}"
    return self.start().request("run", name, arguments, timeout=START_TIMEOUT, stage=Stage.RUN)

  def program(
    self,
    program_class: type[_Program],
    runtime: Runtime,
    file: Path,
    options: Mapping[str, Any],
    **placement: Any,
  ) -> _Program:
    """Returns a file as a program that runs there."""
    program = program_class(
      self.worker_class,
      file.absolute(),
      options,
      worker=self.key,
      launcher=self.launcher,
      **placement,
    )
    program.made_by = runtime
    return program


def pickled(runtime: Runtime) -> bytes:
  """Returns a runtime as a worker gets it. Raises `UsageError` if no worker could unpickle it."""
  name = type(runtime).__name__
  if type(runtime).__module__ == "__main__" or "<locals>" in type(runtime).__qualname__:
    raise UsageError(
      f"A worker cannot import the runtime {name}. Define it at the top of a module of its own."
    )
  try:
    return pickle.dumps(runtime)
  except Exception as error:  # An object's own pickling can raise anything.
    raise UsageError(
      f"The runtime {name} cannot be sent to a worker ({summarize_exception(error)}). Keep only "
      "plain options in it, and open devices in its load."
    ) from None
