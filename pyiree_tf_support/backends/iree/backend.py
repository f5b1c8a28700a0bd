"""IREE as a backend: a compiler target, a device, and flags."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends import layout_files
from pyiree_tf_support.backends.base import Backend, Executable, Instance, Job, Program
from pyiree_tf_support.backends.building import steps, toolchain
from pyiree_tf_support.backends.iree import compiler_flags, tools
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, Worker, worker_for
from pyiree_tf_support.support import scratch
from pyiree_tf_support.support.errors import (
  BackendError,
  Failure,
  Stage,
  Status,
  setup_error,
  shorten,
)
from pyiree_tf_support.support.settings import IREE_IMPORTS, Settings
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.model import Model
  from pyiree_tf_support.models.unit import Unit

RUNTIME = "pyiree_tf_support.backends.iree.runtime:IreeRuntime"
IREE_INPUT = "iree_input.mlir"
_VMFB, _LOG = "compiled.vmfb", "compile.log"

_SIMPLEST_PROGRAM = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.negate %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
"""
_INSTALL = {
  "vulkan": "Install a Vulkan driver: on Debian, mesa-vulkan-drivers and libvulkan1 need no GPU",
  "cuda": "It needs an NVIDIA GPU and its driver, under the name libcuda.so",
}


class IreeBackend(Backend):
  """IREE, for one compiler target.

  Args:
    target: The compiler's target, such as `llvm-cpu`, `vmvx`, `vulkan-spirv` or `cuda`.
    device: The runtime's device, such as `local-sync` or `vulkan://1`. It follows the target.
    flags: More flags for `iree-compile`. They take the place of defaults that make the same choice.
    route: `auto`, `saved_model` or `xla`, in place of `--iree_import`.
  """

  driver: str
  saved_model_entries = ("signature", "function")

  def __init__(
    self,
    target: str = "llvm-cpu",
    *,
    device: str | None = None,
    flags: str | Sequence[str] = (),
    route: str | None = None,
  ) -> None:
    if route is not None and route not in IREE_IMPORTS:
      raise ValueError(f"route must be one of {IREE_IMPORTS}, not {route!r}.")
    self.target, self.route = target, route
    self.flags = tuple(shlex.split(flags) if isinstance(flags, str) else flags)
    self.driver = device or compiler_flags.DEVICES.get(target, (target, target))[1]
    self.compiler_targets = target.split(",")

  def version(self) -> str:
    return toolchain.versions("iree-base-compiler", "iree-base-runtime")

  def unavailable_reason(self) -> str | None:
    for package in ("iree-base-compiler", "iree-base-runtime"):
      if toolchain.version(package) == toolchain.NOT_INSTALLED:
        return f"{package} is not installed. Run: pip install {package}"
    if self.driver == self.target and self.target not in compiler_flags.DEVICES:
      return None  # It may be misspelt, which is no reason to skip. The compiler will say.
    return missing_device(self.driver)

  def open(self, model: "Model", job: Job) -> Executable:
    from pyiree_tf_support.backends.iree.executable import IreeExecutable

    return IreeExecutable(self, model, job)

  def start_worker(self) -> None:
    worker_for(RUNTIME, (self.target, self.driver))

  def start_converter(self, unit: "Unit", job: Job) -> None:
    from pyiree_tf_support.backends.iree import saved_model_route

    with contextlib.suppress(OSError):  # A missing tool is reported by the calls that need it.
      saved_model_route.start_importer(unit, job)

  def configuration(self, settings: Settings) -> object:
    flags = self.compiler_flags(Job(settings))
    with contextlib.suppress(OSError):
      files = [tools.files_of(name) for name in ("iree-compile", "iree-opt")]
      if all(files) and not compiler_flags.uses_the_disk(flags):
        stamps = [toolchain.stamps(paths or ()) for paths in files]
        return flags, self.driver, self.route, stamps, toolchain.environment()
    return uuid.uuid4()

  def compiler_flags(self, job: Job) -> list[str]:
    """Returns every flag for `iree-compile`, less the input and the output."""
    targets = self.target.split(",")
    return compiler_flags.merged(targets, job.settings.iree_compiler_flags, self.flags)

  def compile(self, unit: "Unit", job: Job) -> Program:
    from pyiree_tf_support.backends.iree import saved_model_route

    imported = saved_model_route.import_unit(unit, job)
    source = saved_model_route.publish(imported, unit, job)
    route = saved_model_route.ROUTE
    return self.program(imported, source, unit.folder, unit.output_dtypes(), route, job)

  def start_compiler(
    self, imported: steps.Built, job: Job
  ) -> "concurrent.futures.Future[steps.Built]":
    flags, compiler = self.compiler_flags(job), tools.digest_of("iree-compile", job)

    def compile_to(folder: Path, source: Path) -> None:
      arguments = [str(source), *flags, "-o", str(folder / _VMFB)]
      timeout = job.settings.compile_timeout
      tools.run("iree-compile", arguments, folder / _LOG, Stage.COMPILE, timeout)

    def refuses_everything(folder: Path) -> bool:
      """As with a misspelt target, which the compiler reports just as it does an op it lacks."""
      (folder / IREE_INPUT).write_text(_SIMPLEST_PROGRAM)
      try:
        compile_to(folder, folder / IREE_INPUT)
      except BackendError as error:
        return error.failure.status == Status.UNSUPPORTED
      return False

    def run(folder: Path) -> dict[str, Any]:
      try:
        compile_to(folder, imported.folder / IREE_INPUT)
      except BackendError as error:
        (folder / _VMFB).unlink(missing_ok=True)
        if error.failure.status == Status.UNSUPPORTED and refuses_everything(scratch.new_folder()):
          given = " ".join([self.target, *job.settings.iree_compiler_flags, *self.flags])
          summary = f"iree-compile refuses every program ({error.failure.summary}). Check: {given}"
          raise setup_error(Stage.COMPILE, summary, _LOG) from None
        raise
      return {}

    key = steps.tool_key(imported.facts["digest"], flags, self.version(), compiler, toolchain.cpu())
    if not compiler or compiler_flags.uses_the_disk(flags):
      key = steps.tool_key(key, job.identity)
      return steps.start("compile", key, run, job, cacheable=False, background=True)
    return steps.start("compile", key, run, job, background=True)

  def program(
    self,
    imported: steps.Built,
    source: Path,
    folder: Path,
    output_dtypes: Mapping[str, Sequence[str]],
    route: str,
    job: Job,
  ) -> Program:
    """Compiles an import, whose published copy is in `source`, and publishes it in `folder`."""
    built = self.start_compiler(imported, job).result()
    destination = job.backend_dir(folder)
    published = built.publish(destination, [_VMFB, _LOG])
    if destination and job.module_dir:
      command = [tools.find_tool("iree-compile"), str(source / IREE_INPUT)]
      command += [*self.compiler_flags(job), "-o", str(destination / _VMFB)]
      (destination / "compile.sh").write_text(f"#!/bin/sh\n{shlex.join(command)}\n")
      crashed = built.failure and built.failure.status == Status.CRASH
      if crashed and job.settings.capture_crash_reproducer:
        kept = job.module_dir / f"reproducer__{text.file_name(job.backend_id)}.mlir"
        steps.publish(imported.folder / IREE_INPUT, kept)
    built.raise_failure(published)
    layouts = imported.facts.get("layouts", {})
    layout_files.write(published / _VMFB, layouts)
    return IreeProgram(
      RUNTIME,
      built.folder / _VMFB,
      {"device": self.driver, "output_dtypes": dict(output_dtypes), "layouts": layouts},
      path=published / _VMFB,
      worker=(self.target, self.driver),
      device=self.driver,
      route=route,
      # On lavapipe, two of IREE's threads busy-wait for as long as the device is open.
      spins_when_idle=self.driver.startswith("vulkan"),
    )


class IreeProgram(WorkerProgram):
  def load(self, job: Job) -> Instance:
    if isinstance(failure := _probe(self.options["device"]), Failure):
      raise BackendError.of(failure)
    return super().load(job)


def missing_device(device: str) -> str | None:
  """A driver that crashes is there, so that is no reason to skip. Its programs fail to load."""
  if not isinstance(cause := _probe(device), str):
    return None
  fix = _INSTALL.get(device.partition(":")[0])
  cause = shorten(re.sub(r"\S+:\d+: ", "", " ".join(cause.split())))
  return f"there is no {device} device (IREE says: {cause})" + (f". {fix}" if fix else "")


@functools.cache
def _probe(device: str) -> str | Failure | None:
  """Returns why IREE finds no such device, or how the worker died while it looked."""
  if device.startswith("local-"):
    return None
  worker = Worker(RUNTIME)
  try:
    return worker.request("probe", {"device": device}, timeout=START_TIMEOUT, stage=Stage.RUN)
  except BackendError as error:
    summary = f"{error.failure.summary} while opening the {device} device"
    return dataclasses.replace(error.failure, summary=summary)
  finally:
    worker.stop()
