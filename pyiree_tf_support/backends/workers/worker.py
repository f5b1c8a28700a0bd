"""Our side of a worker: deadlines, and what to say when the worker dies."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyiree_tf_support.backends.workers.child import exit_failure
from pyiree_tf_support.backends.workers.file_transfer import SentFiles
from pyiree_tf_support.backends.workers.launchers import LOCAL, Launcher
from pyiree_tf_support.backends.workers.messages import AHEAD, START, WorkerRequest
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.run import RUN, Phase

# In seconds. Importing a runtime is not part of any call, so it has a generous deadline of its own.
START_TIMEOUT = 300.0
_SENT_AHEAD = "in a call of the reference's that was sent ahead of this one"
_WORKER = "the worker"


def timed_out(timeout: float, stage: Stage, name: str | None = None) -> Failure:
  """Returns the failure for a deadline that has passed. `name` says who gave no answer."""
  flag = "--run_timeout" if stage == Stage.RUN else "--compile_timeout"
  summary = f"no answer within {timeout:g} s ({flag})"
  if name:
    summary = f"{name} gave {summary}"
  return Failure(Status.TIMEOUT, stage, summary)


class _WaitOptions(NamedTuple):
  """How long to wait for an answer, and how to report a failure. See `Worker.request`."""

  timeout: float
  stage: Stage
  log: Path | None = None
  name: str | None = None


class Worker:
  """A process that runs one runtime class. Once it has died, every request raises the reason.

  Args:
    imports: Modules that it loads as it starts, so that no request has to wait for them.

  Attributes:
    death: That reason.
    released: The keys of loaded programs that are no longer needed. The next request takes them.
    spins_when_idle: It is paused between requests, if its launcher can do that.
    answers_for: Whoever sent ahead the requests that are still to be answered, or None.
    lock: Held for each request. Hold it to keep other threads out from between two.
  """

  def __init__(
    self,
    runtime: str,
    environment: Mapping[str, str] | None = None,
    launcher: Launcher = LOCAL,
    imports: Sequence[str] = (),
  ) -> None:
    self.death: Failure | None = None
    self.released: list[int] = []
    self.spins_when_idle = False
    self.answers_for: object = None
    self.lock = threading.RLock()
    self._answers_owed = 0
    self._timeout_of_each_owed = 0.0
    self._launcher = launcher
    self._sent_files = SentFiles()
    self._link = launcher.launch(runtime, environment or {})
    self._child = self._link.child
    self._is_starting = True
    with contextlib.suppress(OSError):  # If it has gone already, the first request says why.
      self._link.send(WorkerRequest(START, (imports,)))

  @property
  def alive(self) -> bool:
    return self.death is None and self._child.process.poll() is None

  def request(
    self,
    action: str,
    *arguments: Any,
    timeout: float,
    stage: Stage,
    log: Path | None = None,
    name: str | None = None,
  ) -> Any:
    """Returns the worker's answer, or raises `BackendError`.

    Args:
      action: A method of `serve.Server`. A path among its `arguments` must come from `path_for`.
      timeout: The seconds to wait, after which the worker is killed.
      stage: The stage of a failure.
      log: After a failure, this file gets what the worker printed.
      name: What a crash or a timeout calls the worker.
    """
    wait_options = _WaitOptions(timeout, stage, log, name)
    with self.lock:
      if self.death:
        raise BackendError.of(self.death)
      if self._is_starting:
        self._await_start(wait_options._replace(timeout=START_TIMEOUT))
      self.catch_up(log)
      request = WorkerRequest(action, arguments, self._take_released())
      if not self.spins_when_idle:
        return self._exchange(request, wait_options)
      self._link.resume()
      try:
        return self._exchange(request, wait_options)
      finally:
        self._link.pause()

  def ask(self, method: str, **options: Any) -> Any:
    """Returns what a static method of the runtime class gives."""
    return self.request("ask", method, options, timeout=START_TIMEOUT, stage=Stage.RUN)

  def path_for(
    self, path: str | os.PathLike[str], timeout: float = START_TIMEOUT, log: Path | None = None
  ) -> str:
    """Returns where the worker finds one of our files or folders, which is sent there if need be.

    Args:
      timeout: The seconds that each piece of a file may take.
    """
    if self._launcher.shares_files:
      return os.fspath(path)
    request = functools.partial(self.request, timeout=timeout, stage=Stage.RUN, log=log)
    with self.lock:
      try:
        return self._sent_files.copy_of(os.fspath(path), request)
      except OSError as error:
        raise BackendError.of(Failure.of(error)) from error

  def send_ahead(
    self, action: str, requests: Sequence[tuple[Any, ...]], timeout: float, sender: object
  ) -> None:
    """Sends a batch of requests without waiting for their answers, which `next_answer` collects.

    Each has its own answer, and so its own deadline and crash. They end at the first that fails.
    Any other request drops the answers that were not taken. `answers_for` is `sender` for as long
    as answers are owed. Nothing is sent if some are owed already, or if the worker is dead.
    """
    with self.lock:
      if self.answers_for is not None or self.death:
        return
      self._exchange(WorkerRequest(AHEAD, (action, requests)), _WaitOptions(timeout, Stage.RUN))
      self.answers_for = sender
      self._answers_owed = len(requests)
      self._timeout_of_each_owed = timeout

  def next_answer(self, log: Path | None = None) -> Any:
    """Returns the answer to the next of the requests that were sent ahead."""
    with self.lock:
      sender = self.answers_for
      self.answers_for = None  # If this one has failed, no more will come.
      answer = self._exchange(None, _WaitOptions(self._timeout_of_each_owed, Stage.RUN, log))
      self._answers_owed -= 1
      if self._answers_owed:
        self.answers_for = sender
      return answer

  def catch_up(self, log: Path | None = None) -> None:
    """Waits for the answers to the requests that were sent ahead, and drops them.

    It raises if one of those crashes or hangs the worker. Any other failure is ignored, since the
    call was never really made.
    """
    try:
      while self.answers_for is not None:
        self.next_answer(log)
    except BackendError as error:
      if self.death or error.failure.status in (Status.CRASH, Status.TIMEOUT):
        summary = f"{error.failure.summary}, {_SENT_AHEAD}"
        raise BackendError.of(dataclasses.replace(error.failure, summary=summary)) from None

  def stop(self, reason: Failure | None = None) -> None:
    """Ends the worker. Later requests raise `reason`, unless it had already died of another."""
    if self.death is None:
      self.death = reason or Failure(Status.CRASH, Stage.RUN, "the worker was stopped")
    self.answers_for = None
    self._link.close()

  def _await_start(self, wait_options: _WaitOptions) -> None:
    """Waits for the answer to `START`, and stops the worker if it could not import its runtime."""
    self._is_starting = False
    try:
      self._exchange(None, wait_options)
    except BackendError as error:
      if self._launcher.shares_files:
        self.stop(error.failure)
        raise
      # It has had no file yet, so even a crash is the fault of what is installed there.
      self.death = dataclasses.replace(error.failure, status=Status.ERROR, setup_error=True)
      self.stop()
      raise BackendError.of(self.death) from None

  def _take_released(self) -> tuple[int, ...]:
    keys = []
    while self.released:  # One at a time, since the garbage collector may add one at any moment.
      keys.append(self.released.pop())
    return tuple(keys)

  def _exchange(self, request: WorkerRequest | None, wait_options: _WaitOptions) -> Any:
    """Sends the request, if there is one, and returns the value of the next answer."""
    deadline = time.monotonic() + wait_options.timeout
    try:
      if request is not None:
        self._link.send(request, deadline)
      answer = self._link.receive(deadline)
    except TimeoutError:
      silence = self._link.why_silent(wait_options.name or _WORKER, wait_options.stage)
      failure = silence or timed_out(wait_options.timeout, wait_options.stage, wait_options.name)
      raise self._stop_for_failure(failure, wait_options.log) from None
    except (EOFError, OSError):
      failure = self._link.why_gone(wait_options.name or _WORKER, wait_options.stage)
      raise self._stop_for_failure(failure, wait_options.log) from None
    except BaseException:  # After Ctrl-C the answer would be taken for that of the next request.
      self.stop()
      raise

    if answer.exit_code is not None:  # A supervised worker crashed, and has been replaced.
      failure = exit_failure(wait_options.name or _WORKER, answer.exit_code, wait_options.stage)
    elif answer.failure is None:
      return answer.value
    elif answer.has_own_stage:
      failure = answer.failure
    else:
      failure = dataclasses.replace(answer.failure, stage=wait_options.stage)
    raise BackendError.of(self._save_log(failure, wait_options.log))

  def _stop_for_failure(self, failure: Failure, log: Path | None) -> BackendError:
    """Ends the worker for this reason, and returns the error to raise."""
    self._link.end_worker()
    failure = self._save_log(failure, log)
    self.stop(failure)
    return BackendError.of(failure)

  def _save_log(self, failure: Failure, log: Path | None) -> Failure:
    """Writes what the worker has printed to `log`, and returns a failure that names that file."""
    printed = self._link.take_printed()
    if log is None or not printed:
      return failure
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(printed)
    return dataclasses.replace(failure, log=str(log))


class _WorkerVariant(NamedTuple):
  """What tells two workers of one runtime apart."""

  key: object
  launcher: Launcher
  lane: object = None


class Workers(dict[tuple[str, _WorkerVariant], Worker]):
  """The run's workers, by runtime and variant."""

  close_in = Phase.PROCESSES

  def stop_those_with_another_key(self, runtime: str, key: object) -> None:
    for its_runtime, variant in list(self):
      if its_runtime == runtime and variant.key != key:
        self.pop((runtime, variant)).stop()

  def close(self) -> None:
    while self:
      _, worker = self.popitem()
      worker.stop()


def worker_for(
  runtime: str,
  key: object,
  environment: Mapping[str, str] | None = None,
  launcher: Launcher = LOCAL,
  lane: object = None,
  imports: Sequence[str] = (),
) -> Worker:
  """Returns the live worker with this key and launcher, or starts one without waiting for it.

  A `lane` has workers of its own, which last until `stop_workers_of` is called for it.
  """
  workers = RUN.part(Workers)
  variant = _WorkerVariant(key, launcher, lane)
  worker = workers.get((runtime, variant))
  if worker is not None:
    if worker.alive:
      return worker
    worker.stop()
  worker = Worker(runtime, environment, launcher, imports)
  workers[runtime, variant] = worker
  return worker


def stop_workers_of(lane: object) -> None:
  """Ends a lane's workers. A call that another thread is making in one of them fails."""
  workers = RUN.part(Workers)
  for runtime, variant in list(workers):
    if variant.lane is lane and (worker := workers.pop((runtime, variant), None)):
      worker.stop()


def ask_once(runtime: str, method: str, launcher: Launcher = LOCAL, **options: Any) -> Any:
  """Runs a static method of a runtime class in a worker of its own, since it may well crash."""
  worker = Worker(runtime, launcher=launcher)
  try:
    return worker.ask(method, **options)
  finally:
    worker.stop()
