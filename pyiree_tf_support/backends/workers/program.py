"""Programs that run in a worker."""

import collections
import contextlib
import dataclasses
import functools
import uuid
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job, Program
from pyiree_tf_support.backends.workers.launchers import LOCAL, Launcher
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, Worker, timed_out, worker_for
from pyiree_tf_support.support.errors import BackendError, Stage
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values.compare import identical_arrays

# XLA keeps nothing of what `prepare` compiles, and compiles again in the first call. So that call's
# deadline grows by this many times what `prepare` took.
_RECOMPILE_ALLOWANCE = 3


class WorkerProgram(Program):
  """A compiled file that a runtime class runs in a worker process, under deadlines.

  Args:
    runtime: `"module:Class"`. The worker makes `Class(file, **options)` for each fresh copy of the
      state, and runs `call(function_name, inputs)` on it, with lists of arrays in and out.
    file: The compiled program, which is a file or a folder.
    options: Picklable keyword arguments for the class.
    path: The copy of `file` among the artifacts, if there is one.
    worker: Programs with equal values here share a process. By default, those of one backend id.
    launcher: What starts that process. By default, it is a child of this one.
    device: The device that it runs on, for reports.
    route: The way by which it was compiled, for reports.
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
    launcher: Launcher = LOCAL,
    device: str | None = None,
    route: str | None = None,
    compiles_on_call: bool = False,
    spins_when_idle: bool = False,
  ) -> None:
    self.runtime = runtime
    self.file = str(file)
    self.options = dict(options or {})
    self.path = str(path or file)
    self.worker = worker
    self.launcher = launcher
    self.device = device
    self.route = route
    self.compiles_on_call = compiles_on_call
    self.spins_when_idle = spins_when_idle

  def load(self, job: Job) -> Instance:
    return WorkerInstance(self, job)

  def options_in(self, worker: Worker) -> Mapping[str, Any]:
    """Returns the options for one worker. A subclass sends any files that they name there."""
    return self.options

  def compile_call(self, job: Job, function: str, inputs: Arrays) -> None:
    if self.compiles_on_call:
      WorkerInstance(self, job).prepare(function, inputs)


@functools.lru_cache(maxsize=16)  # Joining a path takes a tenth as long as a small call.
def _log_in(folder: Path, name: str) -> Path:
  return folder / f"{name}.log"


class WorkerInstance:
  """A `WorkerProgram` as its worker has loaded it.

  In a long trace, calls may be *sent ahead*: the worker starts on those that are expected next, and
  `call` then only collects the answer. See `backends/forecast.py`.
  """

  def __init__(self, program: WorkerProgram, job: Job) -> None:
    self._job = job
    self._logs = job.backend_dir("logs")
    self._compiles_on_call = program.compiles_on_call
    self._prepared: set[object] = set()  # Each function and its input shapes.
    self._calls_sent_ahead: collections.deque[tuple[str, Arrays]] = collections.deque()

    worker_key = program.worker or job.backend_id
    threads = {}
    if job.threads and program.takes_threads:
      worker_key = (worker_key, job.threads)  # A runtime may have one pool for its whole process.
      threads = {"threads": job.threads}
    self._worker = worker_for(program.runtime, worker_key, launcher=program.launcher, lane=job.lane)
    if program.spins_when_idle:
      self._worker.spins_when_idle = True

    self._key = uuid.uuid4().int  # What the worker knows this instance by.
    weakref.finalize(self, self._worker.released.append, self._key)
    self._load(program.file, {**program.options_in(self._worker), **threads})

  def _load(self, file: str, options: Mapping[str, Any]) -> None:
    # Loading reads the whole program and may run its initialisers; it is not a call.
    settings = self._job.settings
    timeout = max(settings.run_timeout, min(settings.compile_timeout, START_TIMEOUT))
    log = self._log_path("load")
    path = self._worker.path_for(file, timeout, log)
    try:
      self._worker.request(
        "load", self._key, path, options, timeout=timeout, stage=Stage.RUN, log=log
      )
    except BackendError as error:
      error.failure = dataclasses.replace(error.failure, reached_program=False)
      raise

  def prepare(self, function: str, inputs: Arrays) -> float:
    """Has the runtime compile for these shapes if it must, and returns the seconds that took."""
    if not self._compiles_on_call:
      return 0.0
    shapes = (function, *(array.shape for array in inputs))
    if shapes in self._prepared:
      return 0.0
    timeout = self._job.settings.compile_timeout
    seconds = self._request("prepare", function, inputs, timeout, Stage.COMPILE)
    self._prepared.add(shapes)
    return seconds

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    """Returns a call's outputs: from its answer if it was sent ahead, and else by a new request."""
    timeout = self._prepare_and_get_timeout(function, inputs)
    with self._worker.lock:
      if self._take_call_sent_ahead(function, inputs):
        outputs, record.seconds = self._worker.next_answer(self._log_path(function))
        # It began before we started to wait, so only its own duration shows that it was too slow.
        if record.seconds and record.seconds > timeout:
          raise BackendError.of(timed_out(timeout, Stage.RUN))
      else:
        outputs, record.seconds = self._request("call", function, inputs, timeout, Stage.RUN)
    for output in outputs:
      output.flags.writeable = False  # So the trace can keep it without a copy.
    return outputs

  def call_each(self, function: str, calls: Sequence[Arrays], record: CallRecord) -> list[Arrays]:
    """Makes several calls in one round trip, under the deadline of one."""
    timeout = self._prepare_and_get_timeout(function, calls[0])
    made = self._request("call_each", function, calls, timeout, Stage.RUN)
    record.seconds = sum(seconds for _, seconds in made)
    return [outputs for outputs, _ in made]

  def _prepare_and_get_timeout(self, function: str, inputs: Arrays) -> float:
    compile_seconds = self.prepare(function, inputs)
    return self._job.settings.run_timeout + _RECOMPILE_ALLOWANCE * compile_seconds

  def _take_call_sent_ahead(self, function: str, inputs: Arrays) -> bool:
    """Drops the next of the calls that were sent ahead, and returns whether it is this one."""
    if not self.is_ahead:
      return False
    sent_function, sent_inputs = self._calls_sent_ahead.popleft()
    return sent_function == function and identical_arrays(sent_inputs, inputs)

  @property
  def is_ahead(self) -> bool:
    """Whether the worker's next answer is to a call that `send_ahead` gave it."""
    return self._worker.answers_for is self._calls_sent_ahead

  @property
  def has_lost_answers(self) -> bool:
    """Whether answers to calls that were sent ahead have been dropped before they were taken.

    Any other request to the worker does that, such as one from a second module that shares it.
    """
    return bool(self._calls_sent_ahead) and not self.is_ahead

  def send_ahead(self, calls: Sequence[tuple[str, Arrays]]) -> None:
    """Has the worker start on calls that are expected next. None of them may use any state."""
    # One call would save no wait, and a worker that is paused between requests cannot run ahead.
    if len(calls) > 1 and not self._worker.spins_when_idle:
      self._calls_sent_ahead = collections.deque(calls)
      requests = [(self._key, function, inputs) for function, inputs in calls]
      self._worker.send_ahead(
        "call", requests, self._job.settings.run_timeout, self._calls_sent_ahead
      )

  def forget_ahead(self, wait: bool) -> None:
    """Gives up the calls that were sent ahead, by waiting them out or by ending the worker."""
    if not self.is_ahead:
      return
    if wait:
      with contextlib.suppress(BackendError):  # The worker is replaced when it is next needed.
        self._worker.catch_up()
    else:
      self._worker.stop()

  def _log_path(self, name: str) -> Path | None:
    return _log_in(self._logs, name) if self._logs else None

  def _request(
    self,
    action: str,
    function: str,
    inputs: Arrays | Sequence[Arrays],
    timeout: float,
    stage: Stage,
  ) -> Any:
    log = self._log_path(function)
    return self._worker.request(
      action, self._key, function, inputs, timeout=timeout, stage=stage, log=log
    )
