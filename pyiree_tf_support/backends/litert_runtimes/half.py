"""The runtime `fp16`: half precision, as phones compute it, on any host."""

from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.values import text


class LiteRtInHalfPrecision(StorableRuntime):
  """XNNPACK, made to compute a file's float32 ops in float16. `on_half_precision` makes one."""

  program_class = tflite.TfliteProgram
  precision = "float16"

  @property
  def takes_one_core(self) -> bool:
    return not self.python

  def timing_setup(self, threads: int) -> str:
    return f"{text.count(threads, 'thread')}, XNNPACK in float16"


def on_half_precision() -> LiteRtInHalfPrecision:
  return LiteRtInHalfPrecision(
    name="fp16",
    worker_class=f"{__package__}.compiled_model:HalfPrecisionRuntime",
    suffix=tflite.SUFFIX,
    package=tflite.PACKAGE,
  )
