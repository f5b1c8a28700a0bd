"""TensorFlow as a backend: in this process, or through XLA in a worker."""

import dataclasses
import importlib.util
from typing import TYPE_CHECKING

from pyiree_tf_support.backends.base import (
  Backend,
  Executable,
  Instance,
  Job,
  Program,
  ValuesOnlyJob,
)
from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import worker_for

if TYPE_CHECKING:
  from pyiree_tf_support.models.model import Model
  from pyiree_tf_support.models.unit import Unit

XLA_RUNTIME = "pyiree_tf_support.backends.tensorflow.xla_runtime:XlaRuntime"


class _OnTensorFlow(Backend):
  def version(self) -> str:
    return toolchain.versions("tensorflow")

  def unavailable_reason(self) -> str | None:
    if importlib.util.find_spec("tensorflow") is None:
      return "TensorFlow is not installed. Run: pip install tensorflow"
    return None


class TensorFlowBackend(_OnTensorFlow):
  """The `tf.function` as written, or op by op with `eager`, in the test's own process."""

  def __init__(self, eager: bool = False) -> None:
    self.eager = eager

  def open(self, model: "Model", job: Job) -> Executable:
    from pyiree_tf_support.backends.tensorflow.in_process import InProcessExecutable

    return InProcessExecutable(self, model, job)


class XlaBackend(_OnTensorFlow):
  """The `tf.function` with `jit_compile=True`, in a TensorFlow worker."""

  def start_worker(self) -> None:
    worker_for(XLA_RUNTIME, "xla")

  def compile(self, unit: "Unit", job: Job) -> Program:
    from pyiree_tf_support.backends.building import export

    saved_model = export.saved_model(unit, job)
    if isinstance(job, ValuesOnlyJob):
      program: Program = _CompiledByTheCall(XLA_RUNTIME, saved_model, worker="xla")
    else:
      program = WorkerProgram(XLA_RUNTIME, saved_model, worker="xla", compiles_on_call=True)
    program.path = None  # XLA's program exists only inside the worker.
    return program


class _CompiledByTheCall(WorkerProgram):
  """XLA keeps nothing of a compile that is made ahead of the call, so this takes half the time."""

  def load(self, job: Job) -> Instance:
    deadline = max(job.settings.compile_timeout, job.settings.run_timeout)
    settings = dataclasses.replace(job.settings, run_timeout=deadline)
    return super().load(dataclasses.replace(job, settings=settings))


def uses_onednn() -> bool:
  """That depends on the CPU, unless `TF_ENABLE_ONEDNN_OPTS` says."""
  from tensorflow.python.util import _pywrap_util_port

  return bool(_pywrap_util_port.IsMklEnabled())
