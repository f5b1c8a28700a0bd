"""The parent's side of a worker: deadlines, and what to say when the worker dies."""

import dataclasses
import fcntl
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.workers.channel import AHEAD, Channel
from pyiree_tf_support.backends.workers.child import Child, exit_failure
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.run import RUN, Phase

# Importing a runtime is not part of any call, so it has a deadline of its own.
START_TIMEOUT = 300.0
_MAX_LOG_BYTES = 1 << 20
_SENT_AHEAD = "in a call of the reference's that was sent ahead of this one"


def timed_out(timeout: float, stage: Stage) -> Failure:
  flag = "--run_timeout" if stage == Stage.RUN else "--compile_timeout"
  return Failure(Status.TIMEOUT, stage, f"no answer within {timeout:g} s ({flag})")


class Worker:
  """A process that runs one runtime class. Once it has died, every request raises the reason."""

  def __init__(self, runtime: str, environment: Mapping[str, str] | None = None) -> None:
    self.death: Failure | None = None
    self.released: list[int] = []
    self.spins_when_idle = False
    self.answers_for: object = None  # Whoever sent the requests that are still to be answered.
    self._owed, self._owed_timeout = 0, 0.0
    self.lock = threading.RLock()
    self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # So that it can be emptied while in use.
    ours, theirs = socket.socketpair()
    # The worker must find whatever this process can import, wherever it was started.
    env = {
      **os.environ,
      "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
      "PYTHONSAFEPATH": "1",
      "OPENBLAS_NUM_THREADS": "1",
      "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Or TensorFlow takes the memory of the other workers.
      **(environment or {}),
    }
    with theirs:
      command = [sys.executable, "-m", f"{__package__}.serve", str(theirs.fileno()), runtime]
      self._child = Child(command, self._log, [theirs.fileno()], env)
    self._channel = Channel(ours)
    self._channel.send(("start", (), []))
    self._starting = True

  @property
  def alive(self) -> bool:
    return self.death is None and self._child.process.poll() is None

  def request(
    self, action: str, *arguments: Any, timeout: float, stage: Stage, log: Path | None = None
  ) -> Any:
    """Returns the worker's answer, or raises `BackendError`. `log` gets what the worker printed."""
    with self.lock:
      if self.death:
        raise BackendError.of(self.death)
      if self._starting:
        self._starting = False
        try:
          self._exchange(None, START_TIMEOUT, stage, log)
        except BackendError as error:
          self.stop(error.failure)
          raise
      self.catch_up(log)
      released = [self.released.pop() for _ in range(len(self.released))]
      if self.spins_when_idle:
        self._child.resume()
      try:
        return self._exchange((action, arguments, released), timeout, stage, log)
      finally:
        if self.spins_when_idle:
          self._child.pause()

  def send_ahead(
    self, action: str, requests: Sequence[tuple[Any, ...]], timeout: float, sender: object
  ) -> None:
    """Sends requests without waiting. Each has its own answer, and so its own deadline and crash.

    They end at the first that fails. Any other request drops the answers that were not taken.
    """
    with self.lock:
      if self.answers_for is None and not self.death:
        self._exchange((AHEAD, (action, requests), []), timeout, Stage.RUN, None)
        self.answers_for, self._owed, self._owed_timeout = sender, len(requests), timeout

  def next_answer(self, log: Path | None = None) -> Any:
    with self.lock:
      sender, self.answers_for = self.answers_for, None
      answer = self._exchange(None, self._owed_timeout, Stage.RUN, log)
      self._owed -= 1
      self.answers_for = sender if self._owed else None
      return answer

  def catch_up(self, log: Path | None = None) -> None:
    """Drops the answers that are owed. It raises if the worker dies of one of those requests."""
    try:
      while self.answers_for is not None:
        self.next_answer(log)
    except BackendError as error:
      if error.failure.status in (Status.CRASH, Status.TIMEOUT):
        summary = f"{error.failure.summary}, {_SENT_AHEAD}"
        raise BackendError.of(dataclasses.replace(error.failure, summary=summary)) from None

  def _exchange(self, message: Any, timeout: float, stage: Stage, log: Path | None) -> Any:
    deadline = time.monotonic() + timeout
    try:
      if message:
        self._channel.send(message, deadline)
      result, raised = self._channel.receive(deadline)
    except TimeoutError:
      raise self._die(timed_out(timeout, stage), log) from None
    except (EOFError, OSError):
      raise self._die(exit_failure("the worker", self._child.stop(grace=5), stage), log) from None
    except BaseException:  # After Ctrl-C the answer would be taken for that of the next request.
      self.stop()
      raise
    if isinstance(raised, int):  # The worker is a supervisor, whose child has died and is replaced.
      raise BackendError.of(self._with_log(exit_failure("the worker", raised, stage), log))
    if raised:
      failure, has_own_stage = raised
      failure = failure if has_own_stage else dataclasses.replace(failure, stage=stage)
      raise BackendError.of(self._with_log(failure, log))
    return result

  def _die(self, failure: Failure, log: Path | None) -> BackendError:
    self._child.stop()
    failure = self._with_log(failure, log)
    self.stop(failure)
    return BackendError.of(failure)

  def _with_log(self, failure: Failure, path: Path | None) -> Failure:
    self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _MAX_LOG_BYTES))
    printed = self._log.read()
    self._log.truncate(0)
    if path is None or not printed:
      return failure
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(printed)
    return dataclasses.replace(failure, log=str(path))

  def stop(self, reason: Failure | None = None) -> None:
    self.death = self.death or reason or Failure(Status.CRASH, Stage.RUN, "the worker was stopped")
    self.answers_for = None
    self._child.stop()
    self._channel.close()
    self._log.close()


class Workers(dict[tuple[str, object], Worker]):
  """The run's workers, by runtime and key."""

  close_in = Phase.PROCESSES

  def close(self) -> None:
    while self:
      self.popitem()[1].stop()


def worker_for(runtime: str, key: object, environment: Mapping[str, str] | None = None) -> Worker:
  """Returns the live worker with this key, and starts one without waiting if there is none."""
  workers = RUN.part(Workers)
  worker = workers.get((runtime, key))
  if worker is None or not worker.alive:
    if worker:
      worker.stop()
    worker = workers[runtime, key] = Worker(runtime, environment)
  return worker


def ask_once(runtime: str, method: str, **options: Any) -> Any:
  """Runs a static method of a runtime class in a worker of its own, since it may well crash."""
  worker = Worker(runtime)
  try:
    return worker.request("ask", method, options, timeout=START_TIMEOUT, stage=Stage.RUN)
  finally:
    worker.stop()
