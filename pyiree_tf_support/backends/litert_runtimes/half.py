"""The runtime `fp16`: half precision, as phones compute it, on any host."""

import dataclasses
from pathlib import Path

from pyiree_tf_support.backends.litert import litert_recipe, tflite
from pyiree_tf_support.backends.runtimes.remarks import RuntimeRemarks
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import text


class OpsInFloat32(Fact):
  """XNNPACK lacks these types of op, so LiteRT's own kernels ran them in float32."""

  types: tuple[str, ...]


class NothingInHalfPrecision(Fact):
  """No op of a file ran in half precision. With `has_float_ops`, some might on a phone."""

  has_float_ops: bool


class LiteRtInHalfPrecision(StorableRuntime):
  """XNNPACK, made to compute a file's float32 ops in float16. `on_half_precision` makes one."""

  program_class = tflite.TfliteProgram
  precision = "float16"

  @property
  def takes_one_core(self) -> bool:
    return not self.python

  def remarks_on(self, program: WorkerProgram) -> RuntimeRemarks:
    """Names the ops that stayed in float32, and doubts a file in which they all did."""
    content = Path(program.file).read_bytes()
    in_half, in_float32 = self.choose_worker().ask("float_ops", content=content)
    figures = {"ops_in_half_precision": in_half, "ops_in_float32": in_float32}
    notes: list[Fact] = [OpsInFloat32(tuple(in_float32))] if in_float32 else []
    if in_half:
      return RuntimeRemarks(notes, figures=figures)
    if in_float32:
      return RuntimeRemarks(notes, NothingInHalfPrecision(has_float_ops=True), figures)
    return RuntimeRemarks([NothingInHalfPrecision(has_float_ops=False)], figures=figures)

  def script(self) -> str:
    options = "Options(HardwareAccelerator.CPU, CpuOptions(xnnpack_flags=7))"
    return litert_recipe.for_a_compiled_model(options)

  def timing_setup(self, threads: int) -> str:
    return f"{text.count(threads, 'thread')}, XNNPACK in float16"


def with_each_range() -> list[tflite.LiteRtCpu]:
  """Returns the built-in float32 kernels as they are, and then held to float16's range."""
  plain = tflite.on_cpu(delegates=False)
  return [
    dataclasses.replace(plain, worker_class=f"{__package__}.overflowing_worker:{name}")
    for name in ("SeededRuntime", "OverflowingRuntime")
  ]


def on_half_precision() -> LiteRtInHalfPrecision:
  return LiteRtInHalfPrecision(
    name="fp16",
    worker_class=f"{__package__}.half_worker:HalfPrecisionRuntime",
    suffix=tflite.SUFFIX,
    package=tflite.PACKAGE,
  )
