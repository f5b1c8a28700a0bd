"""TensorFlow as a backend: in this process, or through XLA in a worker."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend, PredecessorView
from pyiree_tf_support.backends.compiling.compiler import CompilerTraits
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.programs import Instance, Job, MadeCall, Program, ValuesOnlyJob
from pyiree_tf_support.backends.runtimes.standalone import Standalone, copy_runtime
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import worker_for
from pyiree_tf_support.support import installs, scratch
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.model import Model
  from pyiree_tf_support.models.unit import Unit

XLA_RUNTIME = "pyiree_tf_support.backends.tensorflow.xla_runtime:XlaRuntime"


class _OnTensorFlow(Backend, abilities.StartsReproducers, abilities.WritesReproducers):
  """A backend whose runtime is TensorFlow, so that its reproducer is a SavedModel."""

  makes_files = False
  predecessor = PredecessorView("TfCompiledModule")

  def version(self) -> str:
    return toolchain.versions("tensorflow")

  def unavailable_reason(self) -> str | None:
    return None if installs.has_tensorflow() else installs.NO_TENSORFLOW

  def start_standalone(self, folder: Path) -> bool:
    """Writes a reproducer's `runtime.py`, and returns True to say that it is there.

    A reproducer is run once before it is offered, and importing TensorFlow is the slow part of
    that. With this file, the run can start importing while the diagnosis still searches.
    """
    # `standalone` calls this again, when that run may be reading the file.
    if not (folder / "runtime.py").exists():
      copy_runtime(f"{__package__}.standalone_runtime", folder)
    return True

  def standalone(
    self, executable: Executable, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Writes what repeats these calls without this library, and returns how to run it.

    There is no compiled file to copy. So the program is a SavedModel of the calls' graphs, which
    the reproducer runs on plain TensorFlow, or with `jit_compile` for `tf_xla`.
    """
    from pyiree_tf_support.backends.compiling import export
    from pyiree_tf_support.models.unit import Unit

    graphs = tuple(dict.fromkeys(executable.rewritten(call.graph) for call in calls))
    # It is only saved, so it needs no functions to move state, and no folder for artifacts.
    unit = Unit(graphs, (), Path(), executable.model.instance)
    export.save(unit, folder / "saved_model", scratch.new_folder() / "log")
    self.start_standalone(folder)
    return Standalone(
      program="saved_model",
      runtime="TensorFlowRuntime",
      options={"jit_compile": not self.is_tensorflow_itself},
      calls=[(call.graph.entry, call.inputs) for call in calls],
      packages=["tensorflow"],
    )


class TensorFlowBackend(_OnTensorFlow):
  """The `tf.function` as written, or op by op with `eager`, in the test's own process."""

  is_tensorflow_itself = True

  def __init__(self, eager: bool = False) -> None:
    self.eager = eager

  def timing_setup(self, settings: Settings, threads: int) -> str:
    import tensorflow as tf

    # Its pool is made once, so a size that the user has chosen stands.
    threads = tf.config.threading.get_intra_op_parallelism_threads() or threads
    how = "op by op" if self.eager else "as a graph"
    return f"{text.count(threads, 'thread')}, {how} on {settings.reference_device}"

  def open(self, model: "Model", job: Job) -> Executable:
    from pyiree_tf_support.backends.tensorflow.in_process import InProcessExecutable

    return InProcessExecutable(self, model, job, self.eager)


class XlaBackend(_OnTensorFlow, abilities.WritesScripts):
  """The `tf.function` with `jit_compile=True`, in a TensorFlow worker."""

  # To XLA the weights are arguments anyway, and many constants are slow to export.
  traits = CompilerTraits(prefers_weights_as_arguments=True)

  def script(self, settings: Settings, route: str | None) -> str:
    return "got = list(map(np.asarray, tf.function(f, jit_compile=True)(*inputs)))"

  def start_worker(self) -> None:
    worker_for(XLA_RUNTIME, "xla")

  def timing_setup(self, settings: Settings, threads: int) -> str:
    return f"{text.count(threads, 'thread')}, with jit_compile=True"

  def compile(self, unit: "Unit", job: Job) -> Program:
    """Only exports the unit: XLA compiles in the worker, once a call gives it shapes.

    Normally the worker compiles in a step of its own before the call, so that a refusal or a slow
    compile is not reported as a failure to run. XLA keeps nothing of that step, and compiles again
    in the call. A job that wants only the values skips the step, and so compiles once.
    """
    from pyiree_tf_support.backends.compiling import export

    saved_model = export.saved_model(unit, job)
    if isinstance(job, ValuesOnlyJob):
      program: Program = _CompiledByTheCall(XLA_RUNTIME, saved_model, worker="xla")
    else:
      program = WorkerProgram(XLA_RUNTIME, saved_model, worker="xla", compiles_on_call=True)
    program.path = None  # XLA's program exists only inside the worker.
    return program


class _CompiledByTheCall(WorkerProgram):
  """A program that XLA compiles only within its call, with no separate step before that."""

  def load(self, job: Job) -> Instance:
    """Loads the program with a deadline for its calls that is long enough for a compile."""
    deadline = max(job.settings.compile_timeout, job.settings.run_timeout)
    settings = dataclasses.replace(job.settings, run_timeout=deadline)
    return super().load(dataclasses.replace(job, settings=settings))
