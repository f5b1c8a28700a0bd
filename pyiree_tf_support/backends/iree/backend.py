"""IREE as a backend: a compiler target, a device, and flags."""

import concurrent.futures
import functools
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.base import Backend, Executable, Job, Program
from pyiree_tf_support.backends.building import steps, toolchain
from pyiree_tf_support.backends.iree import tools
from pyiree_tf_support.backends.settings import IREE_IMPORTS
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, Worker, worker_for
from pyiree_tf_support.traces.failure import BackendError, Stage, Status
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.backends.models.model import Model
  from pyiree_tf_support.backends.models.unit import Unit

RUNTIME = "pyiree_tf_support.backends.iree.runtime:IreeRuntime"
IREE_INPUT = "iree_input.mlir"
_VMFB, _LOG = "compiled.vmfb", "compile.log"

_COMMON_FLAGS = (
  "--iree-input-type=stablehlo_xla",
  # By default float64 is computed as float32, in silence.
  "--iree-input-demote-f64-to-f32=false",
  "--mlir-print-op-on-diagnostic=false",
)
_TARGET_FLAGS = {
  "llvm-cpu": ("--iree-llvmcpu-target-cpu=host",),
  # Without 8-bit storage, booleans come back wrong at some lengths.
  "vulkan-spirv": (
    "--iree-vulkan-target-features=spirv:v1.3,cap:Shader,cap:Int8,cap:StorageBuffer8BitAccess,"
    "ext:SPV_KHR_8bit_storage,ext:SPV_KHR_storage_buffer_storage_class",
  ),
}
_DEVICES = {"llvm-cpu": "local-task", "vmvx": "local-task", "vulkan-spirv": "vulkan", "rocm": "hip"}
_INSTALL = {
  "vulkan": "Install a Vulkan driver: on Debian, mesa-vulkan-drivers and libvulkan1 need no GPU",
  "cuda": "It needs an NVIDIA GPU and its driver",
}


class IreeBackend(Backend):
  """IREE, for one compiler target.

  Args:
    target: The compiler's target, such as `llvm-cpu`, `vmvx`, `vulkan-spirv` or `cuda`.
    device: The runtime's device, such as `local-sync` or `vulkan://1`. It follows the target.
    flags: More flags for `iree-compile`. One that the library also passes replaces the library's.
    route: `auto`, `saved_model` or `xla`, in place of `--iree_import`.
  """

  driver: str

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
    self.driver = device or _DEVICES.get(target, target)
    self.compiler_targets = target.split(",")

  def version(self) -> str:
    return toolchain.versions("iree-base-compiler", "iree-base-runtime")

  def unavailable_reason(self) -> str | None:
    for package in ("iree-base-compiler", "iree-base-runtime"):
      if toolchain.version(package) == toolchain.NOT_INSTALLED:
        return f"{package} is not installed. Run: pip install {package}"
    return None if self.driver.startswith("local-") else _missing_device(self.driver)

  def open(self, model: "Model", job: Job) -> Executable:
    from pyiree_tf_support.backends.iree.executable import IreeExecutable

    return IreeExecutable(self, model, job)

  def start_worker(self) -> None:
    worker_for(RUNTIME, (self.target, self.driver))

  def compiler_flags(self, job: Job) -> list[str]:
    """Returns every flag for `iree-compile`, less the input and the output."""
    targets = self.target.split(",")
    flags = [*(f"--iree-hal-target-backends={name}" for name in targets), *_COMMON_FLAGS]
    flags += [flag for name in targets for flag in _TARGET_FLAGS.get(name, ())]
    for layer in (job.settings.iree_compiler_flags, self.flags):
      replaced = {flag.partition("=")[0].lstrip("-") for flag in layer}
      flags = [flag for flag in flags if flag.partition("=")[0].lstrip("-") not in replaced]
      flags += layer
    return flags

  def compile(self, unit: "Unit", job: Job) -> Program:
    from pyiree_tf_support.backends.iree import saved_model_route

    imported = saved_model_route.import_unit(unit, job)
    source = saved_model_route.publish(imported, unit, job)
    route = saved_model_route.ROUTE
    return self.program(imported, source, unit.folder, unit.output_dtypes(), route, job)

  def start_compiler(
    self, imported: steps.Built, job: Job
  ) -> "concurrent.futures.Future[steps.Built]":
    flags = self.compiler_flags(job)
    settings = job.settings

    def run(folder: Path) -> dict[str, Any]:
      arguments = [str(imported.folder / IREE_INPUT), *flags, "-o", str(folder / _VMFB)]
      try:
        tools.run("iree-compile", arguments, folder / _LOG, Stage.COMPILE, settings.compile_timeout)
      except BackendError:
        (folder / _VMFB).unlink(missing_ok=True)
        raise
      return {}

    key = steps.tool_key(imported.facts["digest"], flags, self.version(), toolchain.cpu())
    if any(map(_names_a_file, flags)):
      # The file may have changed, or the flag may ask for one to be written.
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
    return WorkerProgram(
      RUNTIME,
      built.folder / _VMFB,
      {"device": self.driver, "output_dtypes": dict(output_dtypes)},
      path=published / _VMFB,
      worker=(self.target, self.driver),
      device=self.driver,
      route=route,
      # On lavapipe, two of IREE's threads busy-wait for as long as the device is open.
      spins_when_idle=self.driver.startswith("vulkan"),
    )


def _names_a_file(flag: str) -> bool:
  values = flag.lstrip("@").rpartition("=")[2].replace("@", ",").split(",")
  return "dump" in flag or any(os.sep in value or os.path.isfile(value) for value in values)


@functools.cache
def _missing_device(device: str) -> str | None:
  worker = Worker(RUNTIME)
  try:
    cause = worker.request("probe", {"device": device}, timeout=START_TIMEOUT, stage=Stage.RUN)
  except BackendError as error:
    cause = error.failure.summary
  finally:
    worker.stop()
  fix = _INSTALL.get(device.partition(":")[0], f"IREE says: {cause!s:.200}")
  return cause and f"there is no {device} device. {fix}"
