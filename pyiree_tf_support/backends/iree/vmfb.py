"""IREE's files: how they are read, and the devices that run them."""

import dataclasses
import functools
import mmap
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.core.programs import Instance, Job
from pyiree_tf_support.backends.iree import flagfiles, vulkan_features
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader, DeclaredFunction
from pyiree_tf_support.backends.runtimes.runtime import Runtime, RuntimeProgram
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.launchers import Launcher
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import Worker, ask_once
from pyiree_tf_support.support.errors import (
  BackendError,
  Failure,
  LinkFailure,
  Stage,
  Status,
  shorten,
)
from pyiree_tf_support.traces.call import Invocation
from pyiree_tf_support.values import text

SUFFIX = ".vmfb"
DEFAULT_DEVICE = "local-task"
WORKER_CLASS = "pyiree_tf_support.backends.iree.runtime:IreeRuntime"
BYTECODE = "iree_input.mlirbc"
IREE_INPUT = "iree_input.mlir"
_THREADED = "local-task"  # The one driver that takes a number of threads.
_READS_PARAMETERS = re.compile(rb"io_parameters\.(?:load|gather)\0")
_INSTALL = {
  "vulkan": "Install a Vulkan driver: on Debian, mesa-vulkan-drivers and libvulkan1 need no GPU",
  "cuda": "It needs an NVIDIA GPU and its driver, under the name libcuda.so",
}


class VmfbProgram(RuntimeProgram):
  """A file on an IREE device. `source` is the MLIR that it was compiled from, if that was here."""

  source: Path | None = None

  def load(self, job: Job) -> Instance:
    """Checks that the device can run the file, and loads it in a worker."""
    device = str(self.device)
    probed = _probe(device, self.launcher)
    if isinstance(probed, Failure):  # The driver crashed or hung.
      raise BackendError.of(probed)
    if device.startswith("vulkan"):
      self._require_features()
    # On lavapipe, Mesa's Vulkan driver for the CPU, two of IREE's threads busy-wait for as long as
    # the device is open.
    self.spins_when_idle = device.startswith("vulkan")
    self.takes_threads = device.startswith(_THREADED)
    return super().load(job)

  def options_in(self, worker: Worker) -> Mapping[str, Any]:
    by_scope = self.options.get("parameters")
    if not by_scope:
      return self.options
    there = {scope: [worker.path_for(path) for path in paths] for scope, paths in by_scope.items()}
    return {**self.options, "parameters": there}

  def _require_features(self) -> None:
    """Refuses a shader that needs what the device lacks. A driver may run it, and give garbage."""
    needed = vulkan_features.needed_by(Path(self.file).read_bytes())
    if not needed:
      return
    if missing := sorted(needed.intersection(_missing_features(str(self.device), self.launcher))):
      summary = f"the program needs {', '.join(missing)}, which the {self.device} device lacks"
      raise BackendError(Status.UNSUPPORTED, Stage.RUN, summary)

  def write_tool_files(self, calls: Mapping[str, Invocation], staging: str, final: str) -> None:
    flagfiles.write_flagfiles(calls, staging, final)


@dataclasses.dataclass(frozen=True, kw_only=True)
class IreeDevice(StorableRuntime):
  """IREE's runtime, on one device. `on` makes one.

  Attributes:
    parameters: By scope, the archives that its files get. Unlike `options`, they need no worker of
      their own.
  """

  program_class = VmfbProgram

  parameters: Mapping[str, Sequence[str]] | None = None

  def make_program(self, file: Path, options: Mapping[str, Any], **placement: Any) -> WorkerProgram:
    if self.parameters:
      options = {**options, "parameters": self.parameters}
    return super().make_program(file, options, **placement)

  @property
  def takes_one_core(self) -> bool:
    return self.options["device"].startswith("local-sync") and not self.python

  def timing_setup(self, threads: int) -> str:
    device = self.options["device"]
    count = {_THREADED: threads, "local-sync": 1}.get(device.partition(":")[0])
    return f"{text.count(count, 'thread')} of {device}" if count else f"the device {device}"

  def unavailable_reason(self) -> str | None:
    if reason := super().unavailable_reason():
      return reason
    device = self.options["device"]
    try:
      probed = _probe(device, self.launcher)
    except BackendError:  # The link has failed, as it will when a file is loaded.
      return None
    # A driver that crashes is there, so that is no reason to skip. Its programs fail to load.
    if not isinstance(probed, str):
      return None
    on_one_line = " ".join(probed.split())
    without_source_lines = re.sub(r"\S+:\d+: ", "", on_one_line)
    reason = f"there is no {device} device (IREE says: {shorten(without_source_lines)})"
    fix = _INSTALL.get(device.partition(":")[0])
    return f"{reason}. {fix}" if fix else reason


def on(device: str = DEFAULT_DEVICE) -> IreeDevice:
  """Returns IREE's runtime on a device, such as `local-sync` or `vulkan://1`."""
  return IreeDevice(
    name="iree",
    worker_class=WORKER_CLASS,
    suffix=SUFFIX,
    package="iree-base-runtime",
    options={"device": device},
  )


class VmfbFileReader(CompiledFileReader):
  """Reads a `.vmfb`'s functions. Their values have no names, and its weights cannot be read."""

  parser = on()
  needs_parser = True
  # A default build from these has the number of its values, but not their dtypes or shapes.
  how_to_declare = (
    "If it comes from ONNX or PyTorch, compile it again with "
    "--iree-torch-emit-async-entry-points=false."
  )

  def functions(self, path: Path, runtime: Runtime) -> dict[str, DeclaredFunction]:
    """Asks IREE's runtime, in a worker, since a damaged file can crash it."""
    worker = runtime.choose_worker()
    if worker.worker_class != self.parser.worker_class:
      worker = self.parser.choose_worker()
    found = worker.ask_about("signatures", path.absolute())
    return {name: DeclaredFunction.from_fields(fields) for name, fields in found.items()}

  def is_start(self, head: bytes) -> bool:
    """The compiler writes a zip archive that starts with `module.fb`, or else that file alone."""
    is_zipped = head.startswith(b"PK") and b"module.fb" in head
    return is_zipped or head[8:12] == b"IREE"


def needs_parameters(path: Path) -> bool:
  """Whether a module imports a function that reads parameters. An unreadable one does not."""
  try:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
      return bool(_READS_PARAMETERS.search(content))
  except (OSError, ValueError):  # An empty file cannot be mapped.
    return False


@functools.cache
def _missing_features(device: str, launcher: Launcher) -> list[str]:
  return ask_once(WORKER_CLASS, "missing_features", launcher, device=device)


@functools.cache
def _probe(device: str, launcher: Launcher) -> str | Failure | None:
  """Tries to open a device in a worker of its own, and returns None if that works.

  A string is IREE's reason for finding no such device. A `Failure` says how the worker died while
  it looked.
  """
  if device.startswith("local-"):  # The CPU is always there.
    return None
  try:
    return ask_once(WORKER_CLASS, "probe", launcher, device=device)
  except BackendError as error:
    if isinstance(error.failure, LinkFailure):
      raise  # It says nothing of the device, so it must not be cached.
    summary = f"{error.failure.summary} while opening the {device} device"
    return dataclasses.replace(error.failure, summary=summary)
