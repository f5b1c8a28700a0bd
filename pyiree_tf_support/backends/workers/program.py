"""Programs that run in a worker."""

import collections
import contextlib
import functools
import uuid
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Arrays, Instance, Job, Program
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, timed_out, worker_for
from pyiree_tf_support.support.errors import BackendError, Stage
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values.compare import identical_arrays


class WorkerProgram(Program):
  """A compiled file that a runtime class runs in a worker process, under deadlines.

  Args:
    runtime: `"module:Class"`. The worker makes `Class(file, **options)` for each fresh copy of the
      state, and runs `call(function_name, inputs)` on it, with lists of arrays in and out.
    file: The compiled program.
    options: Picklable keyword arguments for the class.
    path: The copy of `file` among the artifacts, if there is one.
    worker: Programs with equal values here share a process. By default, those of one backend id.
    compiles_on_call: The class has `prepare(function_name, inputs)`, which is run under the
      compile deadline before the first call with new shapes.
    spins_when_idle: The runtime has threads that use the CPU between calls, so its worker is
      paused then.

  Attributes:
    takes_threads: The class has the option `threads`.
  """

  takes_threads = False

  def __init__(
    self,
    runtime: str,
    file: str | Path,
    options: Mapping[str, Any] | None = None,
    *,
    path: str | Path | None = None,
    worker: object = None,
    device: str | None = None,
    route: str | None = None,
    compiles_on_call: bool = False,
    spins_when_idle: bool = False,
  ) -> None:
    self.runtime, self.file, self.options = runtime, str(file), dict(options or {})
    self.path, self.device, self.route = str(path or file), device, route
    self.worker, self.compiles_on_call = worker, compiles_on_call
    self.spins_when_idle = spins_when_idle
    self.file_format: Any = None  # Set by a `FileFormat` that made it.

  def load(self, job: Job) -> Instance:
    return WorkerInstance(self, job)

  def compile_call(self, job: Job, function: str, inputs: Arrays) -> None:
    if self.compiles_on_call:
      WorkerInstance(self, job).prepare(function, inputs)


@functools.lru_cache(maxsize=16)  # Joining a path takes a tenth as long as a small call.
def _log_in(folder: Path, name: str) -> Path:
  return folder / f"{name}.log"


class WorkerInstance:
  """A `WorkerProgram` as its worker has loaded it."""

  def __init__(self, program: WorkerProgram, job: Job) -> None:
    self._job = job
    key, options = program.worker or job.backend_id, program.options
    if job.threads and program.takes_threads:  # A runtime may have one pool for its whole process.
      key, options = (key, job.threads), {**options, "threads": job.threads}
    self._worker = worker_for(program.runtime, key)
    self._worker.spins_when_idle |= program.spins_when_idle
    self._key = uuid.uuid4().int
    self._prepared: set[object] | None = set() if program.compiles_on_call else None
    self._ahead: collections.deque[tuple[str, Arrays]] = collections.deque()
    self._logs = job.backend_dir("logs")
    weakref.finalize(self, self._worker.released.append, self._key)
    # Loading reads the whole program and may run its initialisers; it is not a call.
    timeout = max(job.settings.run_timeout, min(job.settings.compile_timeout, START_TIMEOUT))
    self._request("load", "load", program.file, options, timeout=timeout, stage=Stage.RUN)

  def prepare(self, function: str, inputs: Arrays) -> float:
    """Has the runtime compile for these shapes if it must, and returns the seconds that took."""
    shapes = (function, *(array.shape for array in inputs))
    if self._prepared is None or shapes in self._prepared:
      return 0.0
    limit = self._job.settings.compile_timeout
    took = self._request("prepare", function, function, inputs, timeout=limit, stage=Stage.COMPILE)
    self._prepared.add(shapes)
    return took

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    # After `prepare`, the first call compiles once more.
    timeout = self._job.settings.run_timeout + 3 * self.prepare(function, inputs)
    with self._worker.lock:
      sent = self._ahead.popleft() if self.is_ahead else None
      if sent and sent[0] == function and identical_arrays(sent[1], inputs):
        outputs, record.seconds = self._worker.next_answer(self._log(function))
        if record.seconds and record.seconds > timeout:  # It began before anyone was waiting.
          raise BackendError.of(timed_out(timeout, Stage.RUN))
      else:
        outputs, record.seconds = self._request(
          "call", function, function, inputs, timeout=timeout, stage=Stage.RUN
        )
    for output in outputs:
      output.flags.writeable = False  # So the trace can keep it without a copy.
    return outputs

  def call_each(self, function: str, calls: Sequence[Arrays], record: CallRecord) -> list[Arrays]:
    """Makes several calls in one round trip, under the deadline of one."""
    timeout = self._job.settings.run_timeout + 3 * self.prepare(function, calls[0])
    made = self._request("call_each", function, function, calls, timeout=timeout, stage=Stage.RUN)
    record.seconds = sum(seconds for _, seconds in made)
    return [outputs for outputs, _ in made]

  @property
  def is_ahead(self) -> bool:
    """Whether the worker's next answer is to a call that `send_ahead` gave it."""
    return self._worker.answers_for is self._ahead

  @property
  def has_lost_answers(self) -> bool:
    """Whether another request, as of a second module in the same worker, has dropped some."""
    return bool(self._ahead) and not self.is_ahead

  def send_ahead(self, calls: Sequence[tuple[str, Arrays]]) -> None:
    """Has the worker start on calls that are expected next. None of them may use any state."""
    if len(calls) > 1 and not self._worker.spins_when_idle:
      self._ahead = collections.deque(calls)
      requests = [(self._key, *call) for call in calls]
      self._worker.send_ahead("call", requests, self._job.settings.run_timeout, self._ahead)

  def forget_ahead(self, wait: bool) -> None:
    if self.is_ahead and wait:
      with contextlib.suppress(BackendError):  # The worker is replaced when it is next needed.
        self._worker.catch_up()
    elif self.is_ahead:
      self._worker.stop()

  def _log(self, name: str) -> Path | None:
    return self._logs and _log_in(self._logs, name)

  def _request(self, action: str, name: str, *arguments: Any, timeout: float, stage: Stage) -> Any:
    return self._worker.request(
      action, self._key, *arguments, timeout=timeout, stage=stage, log=self._log(name)
    )
