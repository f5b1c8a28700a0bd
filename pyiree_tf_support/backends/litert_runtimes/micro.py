"""The runtime `micro`: TensorFlow Lite Micro's own kernels, built for this machine."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.litert_runtimes import micro_refusals, micro_resolver
from pyiree_tf_support.backends.litert_runtimes.micro_facts import ArenaNeeded, OpsToRegister
from pyiree_tf_support.backends.litert_runtimes.micro_refusals import OpTrial
from pyiree_tf_support.backends.runtimes.remarks import RuntimeRemarks
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers import parsing_worker
from pyiree_tf_support.backends.workers.program import WorkerInstance, WorkerProgram
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, Worker, worker_for
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.traces.recording import CallRecord

PACKAGE = "tflite-micro"
# A worker's failure begins with the type of the exception that it raised.
_REFUSAL = "NotImplementedError: "
_FROM_A_FILE = """
from tflite_micro import runtime

micro = runtime.Interpreter.from_bytes(content, arena_size=1 << 26)
for position, array in enumerate(inputs):
  micro.set_input(array, position)
micro.invoke()
outputs = runtime.convert_bytearray_to_object(content).subgraphs[0].outputs
got = [np.asarray(micro.get_output(position)) for position in range(len(outputs))]
"""


class MicroProgram(tflite.TfliteProgram):
  """A file on Micro. If it fails, its ops are tried one by one, to name all that Micro lacks."""

  takes_threads = False

  def load(self, job: Job) -> Instance:
    with self.explaining_failures():
      return _MicroInstance(self, job)

  @contextlib.contextmanager
  def explaining_failures(self) -> Iterator[None]:
    """Raises a failure of the block again, as `unsupported` if it is a refusal."""
    try:
      yield
    except BackendError as error:
      failure = error.failure
      if failure.setup_error or failure.status not in (Status.ERROR, Status.CRASH):
        raise
      raise BackendError.of(self._explained(failure)) from None

  def _explained(self, failure: Failure) -> Failure:
    refused = [trial for trial in self._trials if trial.is_refused]
    if refused or failure.summary.startswith(_REFUSAL):
      summary = failure.summary.removeprefix(_REFUSAL)
      if refused:
        summary = micro_refusals.summary_of_refusal(refused)
      return Failure(Status.UNSUPPORTED, failure.stage, summary)
    crashed = [trial for trial in self._trials if trial.has_crashed and trial.op.stands_alone]
    if crashed and failure.status == Status.CRASH:
      summary = micro_refusals.summary_of_crash(failure.summary, crashed[0])
      return dataclasses.replace(failure, summary=summary)
    return failure

  @functools.cached_property
  def _trials(self) -> list[OpTrial]:
    """What Micro does with each op alone. It is empty if the file cannot be cut up."""
    try:
      ops = _run_in(parsing_worker.start(), "micro_candidates:in_file", path=self.file)
    except BackendError:  # The failure that is being explained then stands as it is.
      return []
    worker = _worker_of(self)
    trials = []
    for op in ops:
      result = _run_in(worker, "micro_trials:try_op", content=op.content, runs=op.stands_alone)
      trials.append(OpTrial(op, *result))
    return trials


class _MicroInstance(WorkerInstance):
  """A loaded file. Many of Micro's kernels look at their types only when they are called."""

  def __init__(self, program: MicroProgram, job: Job) -> None:
    super().__init__(program, job)
    self._explaining_failures = program.explaining_failures

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    with self._explaining_failures():
      return super().call(function, inputs, record)

  def call_each(self, function: str, calls: Sequence[Arrays], record: CallRecord) -> list[Arrays]:
    with self._explaining_failures():
      return super().call_each(function, calls, record)


class MicroKernels(StorableRuntime):
  """Micro's interpreter, with its portable kernels. `on_micro` makes one."""

  program_class = MicroProgram
  resizes_inputs = False

  @property
  def takes_one_core(self) -> bool:
    return not self.python

  def timing_setup(self, threads: int) -> str:
    return "1 thread, Micro's portable kernels, which says nothing of a board"

  def script(self) -> str:
    return _FROM_A_FILE

  def make_program(self, file: Path, options: Mapping[str, Any], **placement: Any) -> WorkerProgram:
    if placement.get("path"):  # It is among the artifacts, so it is our conversion of all methods.
      options = {**options, "any_signature": True}
    return super().make_program(file, options, **placement)

  def remarks_on(self, program: WorkerProgram) -> RuntimeRemarks:
    """Returns the size of the file's arena, and the C++ that registers its ops."""
    worker = _worker_of(program)
    path = worker.path_for(program.file)
    arena = _run_in(worker, "micro_trials:arena_of", path=path)
    if not arena:  # Our conversion also holds a method that Micro refuses.
      return RuntimeRemarks()
    size_bytes, bits = arena
    ops, variables = _run_in(worker, "micro_trials:contents_of", path=path)
    lines = micro_resolver.lines_for(ops)
    notes: list[Fact] = [ArenaNeeded(size_bytes, bits), OpsToRegister(lines, variables)]
    figures = {
      "arena_bytes": size_bytes,
      "pointer_bits": bits,
      "ops": ops,
      "resolver": list(lines),
      "resource_variables": variables,
    }
    return RuntimeRemarks(notes=notes, figures=figures)


def on_micro() -> MicroKernels:
  """Returns the runtime `micro`."""
  return MicroKernels(
    name="micro",
    worker_class=f"{__package__}.micro_interpreter:MicroInterpreter",
    suffix=tflite.SUFFIX,
    package=PACKAGE,
  )


def _worker_of(program: WorkerProgram) -> Worker:
  return worker_for(program.runtime, program.worker, launcher=program.launcher)


def _run_in(worker: Worker, function: str, **arguments: object) -> Any:
  """Returns what a function of this folder, given as `module:name`, returns in a worker."""
  name = f"{__package__}.{function}"
  return worker.request("run", name, arguments, timeout=START_TIMEOUT, stage=Stage.RUN)
