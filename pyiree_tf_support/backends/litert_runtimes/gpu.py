"""The runtime `gpu`: LiteRT's GPU accelerator, with the CPU for the ops that it lacks."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job
from pyiree_tf_support.backends.litert import litert_recipe, tflite
from pyiree_tf_support.backends.litert_runtimes.gpu_facts import (
  FellBackToCpu,
  GpuAdapter,
  NothingComputedOnGpu,
  OpPlacement,
  RanOnGpu,
)
from pyiree_tf_support.backends.runtimes.remarks import RuntimeRemarks
from pyiree_tf_support.backends.runtimes.runtime import RuntimeWorker
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.program import WorkerInstance, WorkerProgram
from pyiree_tf_support.support.errors import BackendError, LinkFailure, Stage
from pyiree_tf_support.support.facts import Fact

# These choose Vulkan's driver, which a process then keeps.
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_INSTALL = (
  "Install libvulkan1 and your GPU's Vulkan driver. With no GPU, install lavapipe from Mesa 25 or "
  "later (mesa-vulkan-drivers, or conda-forge's mesa-lavapipe), and name its lvp_icd file in "
  "VK_ICD_FILENAMES"
)


class GpuProgram(tflite.TfliteProgram):
  """A file on the GPU accelerator.

  Attributes:
    adapter: The device that has run it.
    placements: For each function that has been called, where its ops ran. If that depends on the
      inputs' shapes, it is the case with the least on the GPU.
  """

  takes_threads = False

  def __init__(self, *arguments: Any, **keywords: Any) -> None:
    super().__init__(*arguments, **keywords)
    self.adapter: GpuAdapter | None = None
    self.placements: dict[str, OpPlacement] = {}

  def load(self, job: Job) -> Instance:
    return _GpuInstance(self, job)

  def record(self, function: str, adapter: GpuAdapter, placement: OpPlacement) -> None:
    self.adapter = adapter
    both = [self.placements.get(function, placement), placement]
    self.placements[function] = min(both, key=lambda each: (each.computes_on_gpu, each.on_gpu))


class _GpuInstance(WorkerInstance):
  """A loaded `GpuProgram`, which tells its program where the ops run for each new shape."""

  def __init__(self, program: GpuProgram, job: Job) -> None:
    super().__init__(program, job)
    self._program = program
    self._shapes: dict[str, list[tuple[int, ...]]] = {}  # Those of each function's last call.

  def prepare(self, function: str, inputs: Arrays) -> float:
    shapes = [array.shape for array in inputs]
    if shapes == self._shapes.get(function):
      return 0.0
    self._prepared.clear()  # The accelerator keeps the shaders of a function's last shapes only.
    seconds = super().prepare(function, inputs)
    timeout = self._job.settings.compile_timeout
    adapter, placement = self._worker.request(
      "method", self._key, "last_prepared", (), timeout=timeout, stage=Stage.COMPILE
    )
    self._program.record(function, adapter, placement)
    self._shapes[function] = shapes
    return seconds

  def send_ahead(self, calls: Sequence[tuple[str, Arrays]]) -> None:
    """Sends nothing, since such a call would compile its shaders under a call's deadline."""


class LiteRtGpu(StorableRuntime):
  """LiteRT's GPU accelerator, which computes in float16. `on_gpu` makes one."""

  program_class = GpuProgram
  precision = "float16"

  def version(self) -> str:
    return f"{super().version()}, GPU accelerator"

  def script(self) -> str:
    options = "Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU, CpuOptions())"
    return litert_recipe.for_a_compiled_model(options)

  def timing_setup(self, threads: int) -> str:
    return "the GPU accelerator, with the copies to it and back"

  def choose_worker(self) -> RuntimeWorker:
    driver = [os.environ.get(name) for name in _DRIVER_VARIABLES]
    return dataclasses.replace(super().choose_worker(), key=repr((self.options, driver)))

  def unavailable_reason(self) -> str | None:
    if reason := super().unavailable_reason():
      return reason
    try:
      lack = self.choose_worker().ask("lack_of_device")
    except BackendError as error:
      if isinstance(error.failure, LinkFailure):
        return None  # No reason to skip. Its files fail to load.
      lack = f"LiteRT's GPU accelerator cannot start: {error.failure.summary}"
    return f"{lack}. {_INSTALL}" if lack else None

  def remarks_on(self, program: WorkerProgram) -> RuntimeRemarks:
    if not isinstance(program, GpuProgram) or not program.adapter:  # It has had no call.
      return RuntimeRemarks()
    placements = program.placements
    has_every_op = not any(placement.on_cpu for placement in placements.values())
    notes: list[Fact] = [RanOnGpu(program.adapter, has_every_op)]
    doubt = None
    for function, placement in placements.items():
      name = function if len(placements) > 1 else None
      if placement.on_cpu:
        notes.append(FellBackToCpu(name, placement))
      if not placement.computes_on_gpu:
        doubt = doubt or NothingComputedOnGpu(name, placement.on_gpu)
    return RuntimeRemarks(notes, doubt, _figures(program.adapter, placements))


def _figures(adapter: GpuAdapter, placements: Mapping[str, OpPlacement]) -> dict[str, object]:
  return {
    "adapter": adapter.name,
    "adapter_is_software": adapter.is_software,
    "ops_on_gpu": sum(placement.on_gpu for placement in placements.values()),
    "ops_on_cpu": sum(placement.on_cpu for placement in placements.values()),
    "fell_back": [
      {"function": function, "type": ops.type, "count": ops.number, "reasons": list(ops.reasons)}
      for function, placement in placements.items()
      for ops in placement.left_out
    ],
  }


def on_gpu() -> LiteRtGpu:
  return LiteRtGpu(
    name="gpu",
    worker_class="pyiree_tf_support.backends.litert_runtimes.gpu_worker:GpuAcceleratorRuntime",
    suffix=tflite.SUFFIX,
    package=tflite.PACKAGE,
    compiles_on_call=True,
  )
