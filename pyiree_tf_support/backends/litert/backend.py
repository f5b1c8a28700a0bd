"""LiteRT as a backend."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.base import Backend, Job, Program
from pyiree_tf_support.backends.building import steps, toolchain
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import worker_for
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.backends.models.unit import Unit

RUNTIME = "pyiree_tf_support.backends.litert.runtime:LiteRtRuntime"


class LiteRtBackend(Backend):
  """LiteRT, with built-in ops only.

  Args:
    delegates: Whether the interpreter applies its default delegate, XNNPACK.
    converter_options: Attributes to set on the `TFLiteConverter`, such as
      `{"optimizations": [tf.lite.Optimize.DEFAULT], "target_spec.supported_types": [tf.float16]}`.
  """

  def __init__(
    self, *, delegates: bool = True, converter_options: Mapping[str, Any] | None = None
  ) -> None:
    self.delegates = delegates
    self.converter_options = dict(converter_options or {})

  def version(self) -> str:
    return toolchain.versions("ai-edge-litert")

  def unavailable_reason(self) -> str | None:
    if toolchain.version("ai-edge-litert") == toolchain.NOT_INSTALLED:
      return "ai-edge-litert is not installed. Run: pip install ai-edge-litert"
    return None

  def start_worker(self) -> None:
    worker_for(RUNTIME, ("delegates", self.delegates))

  def compile(self, unit: "Unit", job: Job) -> Program:
    from pyiree_tf_support.backends.litert import convert

    built = convert.convert(unit, self.converter_options, job)
    published = built.publish(job.backend_dir(unit.folder), [convert.MODEL, convert.LOG])
    built.raise_failure(published)
    if job.module_dir and not self.converter_options:
      # Where the predecessor kept a model for each method.
      for graph in unit.graphs:
        link = job.module_dir / "tflite" / f"{text.file_name(graph.name)}.tflite"
        steps.link(published / convert.MODEL, link)
    return WorkerProgram(
      RUNTIME,
      built.folder / convert.MODEL,
      {"delegates": self.delegates, "output_dtypes": unit.output_dtypes()},
      path=published / convert.MODEL,
      worker=("delegates", self.delegates),
    )
