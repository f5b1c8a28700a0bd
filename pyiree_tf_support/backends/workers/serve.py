"""The program that a worker runs. It loads runtimes and calls them as it is asked."""

import contextlib
import faulthandler
import importlib
import mmap
import os
import pkgutil
import resource
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.workers.channel import Channel
from pyiree_tf_support.backends.workers.messages import AHEAD, START, WorkerAnswer, WorkerRequest
from pyiree_tf_support.support import large_imports
from pyiree_tf_support.support.errors import BackendError, Failure

_Arrays = Sequence[np.ndarray]


class Server:
  """What a worker can do. A request's action names one of these methods.

  Args:
    runtime: `"module:Class"`. Each loaded program is an instance of it, under the sender's key.
  """

  def __init__(self, runtime: str) -> None:
    self._runtime = runtime
    self._instances: dict[int, Any] = {}

  def handle(self, request: WorkerRequest) -> Any:
    for key in request.released:
      self._instances.pop(key, None)
    return getattr(self, request.action)(*request.arguments)

  def start(self, imports: Sequence[str] = ()) -> bool:
    """Imports the runtime and `imports`, and returns whether its class is marked `SUPERVISED`.

    Requests for such a class are served by a forked child, which is replaced if it crashes.
    """
    with large_imports.collector_paused():
      for name in imports:
        with contextlib.suppress(Exception):  # The request that needs it fails, and says why.
          importlib.import_module(name)
      return getattr(self._runtime_class(), "SUPERVISED", False) is True

  def ask(self, method: str, options: dict[str, Any]) -> Any:
    """Runs a static method of the runtime class."""
    return getattr(self._runtime_class(), method)(**options)

  def run(self, function: str, options: dict[str, Any]) -> Any:
    """Runs any function, which is given as `"module:name"`."""
    return pkgutil.resolve_name(function)(**options)

  def convert(self, method: str, options: dict[str, Any], log: str) -> Any:
    """Runs a converter. What it prints, from C++ too and up to a crash, goes to `log`."""
    with open(log, "ab") as file:
      os.dup2(file.fileno(), 1)
      os.dup2(file.fileno(), 2)
    try:
      return self.ask(method, options)
    finally:
      sys.stdout.flush()

  def load(self, key: int, path: str, options: dict[str, Any]) -> None:
    self._instances[key] = self._runtime_class()(path, **options)

  def method(self, key: int, name: str, arguments: tuple[Any, ...]) -> Any:
    """Runs any method of a loaded program."""
    return getattr(self._instances[key], name)(*arguments)

  def prepare(self, key: int, function: str, inputs: _Arrays) -> float:
    """Has a program compile for these inputs, and returns the seconds that took."""
    start = time.perf_counter()
    self._instances[key].prepare(function, inputs)
    return time.perf_counter() - start

  def call(self, key: int, function: str, inputs: _Arrays) -> tuple[_Arrays, float]:
    """Returns a call's outputs, and the seconds that it took."""
    start = time.perf_counter()
    outputs = self._instances[key].call(function, inputs)
    seconds = time.perf_counter() - start
    return [np.asarray(output) for output in outputs], seconds

  def call_each(
    self, key: int, function: str, calls: Sequence[_Arrays]
  ) -> list[tuple[_Arrays, float]]:
    return [self.call(key, function, inputs) for inputs in calls]

  def new_folder(self) -> str:
    """Returns an empty folder for files that are about to be sent."""
    return tempfile.mkdtemp()

  def make_folder(self, path: str) -> None:
    os.mkdir(path)

  def append_to_file(self, path: str, data: bytes) -> None:
    with open(path, "ab") as file:
      file.write(data)

  def _runtime_class(self) -> Any:
    return pkgutil.resolve_name(self._runtime)


class _RequestLoop:
  """Takes requests from a channel, and answers each with what the server makes of it."""

  def __init__(self, channel: Channel, server: Server) -> None:
    self._channel = channel
    self._server = server
    # One byte that a supervisor shares, which is set while a request is being worked on.
    self._owes_answer = mmap.mmap(-1, 1)

  def serve_next(self) -> bool:
    """Answers one request. Returns False when there will be no more."""
    try:
      request = WorkerRequest._make(self._channel.receive())
    except (EOFError, OSError):
      return False
    except ImportError as error:  # This Python lacks a package that the request's values need.
      self._channel.send(tuple(WorkerAnswer(failure=Failure.of(error))))
      return True
    if request.action == AHEAD:
      # Acknowledge the batch at once, so that the sender goes on while it is worked through.
      self._channel.send(tuple(WorkerAnswer()))
      self._answer_until_one_fails(*request.arguments)
      return True
    answer = self._answer(request)
    if request.action == START and answer.value is True:  # The runtime is `SUPERVISED`.
      self._fork_and_supervise()
    return True

  def _answer_until_one_fails(self, action: str, requests: Sequence[tuple[Any, ...]]) -> None:
    for arguments in requests:
      answer = self._answer(WorkerRequest(action, arguments))
      if answer.failure:
        return

  def _answer(self, request: WorkerRequest) -> WorkerAnswer:
    """Runs a request, sends its value or its failure back, and returns that answer."""
    self._owes_answer[0] = True
    try:
      answer = WorkerAnswer(self._server.handle(request))
    except Exception as error:
      traceback.print_exc()
      has_own_stage = isinstance(error, BackendError)
      answer = WorkerAnswer(failure=Failure.of(error), has_own_stage=has_own_stage)
    self._owes_answer[0] = False
    self._channel.send(tuple(answer))
    return answer

  def _fork_and_supervise(self) -> None:
    """Forks a child to serve the requests, and another each time that a request kills the child.

    This returns only in a child. The parent stays here as the supervisor, and answers a fatal
    request with the child's exit code. A converter is slow to import and keeps nothing between
    requests, so a crash need not cost more than a fork.
    """
    while True:
      child = os.fork()
      if child == 0:
        return
      _, status = os.waitpid(child, 0)
      if not self._owes_answer[0]:  # It ended between requests, as when the stream closes.
        os._exit(0)
      self._owes_answer[0] = False
      self._channel.send(tuple(WorkerAnswer(exit_code=os.waitstatus_to_exitcode(status))))


def serve(stream: socket.socket, runtime: str | None = None) -> None:
  """Makes this process a worker, until the stream ends. A spare is told its runtime later."""
  faulthandler.enable()
  resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an expected result here.
  channel = Channel(stream)
  loop = _RequestLoop(channel, Server(runtime or channel.receive()))
  while loop.serve_next():
    pass


if __name__ == "__main__":
  serve(socket.socket(fileno=int(sys.argv[1])), *sys.argv[2:])
