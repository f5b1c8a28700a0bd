"""The program that a worker runs. It loads runtimes and calls them as the parent asks."""

import faulthandler
import gc
import mmap
import os
import pkgutil
import resource
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.workers.channel import AHEAD, Channel
from pyiree_tf_support.support.errors import BackendError, Failure


class Server:
  def __init__(self, runtime: str) -> None:
    self._runtime = runtime
    self._instances: dict[int, Any] = {}

  def handle(self, action: str, arguments: tuple[Any, ...], released: list[int]) -> Any:
    for key in released:
      self._instances.pop(key, None)
    return getattr(self, action)(*arguments)

  def start(self) -> bool:
    """Imports the runtime, and returns whether it wants a supervisor."""
    gc.disable()  # Collecting would take a sixth of TensorFlow's import, and free next to nothing.
    try:
      return getattr(pkgutil.resolve_name(self._runtime), "SUPERVISED", False) is True
    finally:
      gc.freeze()
      gc.enable()

  def ask(self, method: str, options: dict[str, Any]) -> Any:
    return getattr(pkgutil.resolve_name(self._runtime), method)(**options)

  def convert(self, method: str, options: dict[str, Any], log: Path) -> Any:
    """Runs a converter. What it prints, from C++ too and up to a crash, goes to `log`."""
    with open(log, "ab") as file:
      for descriptor in (1, 2):
        os.dup2(file.fileno(), descriptor)
    try:
      return self.ask(method, options)
    finally:
      sys.stdout.flush()

  def load(self, key: int, path: str, options: dict[str, Any]) -> None:
    self._instances[key] = pkgutil.resolve_name(self._runtime)(path, **options)

  def method(self, key: int, name: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(self._instances[key], name)(*arguments)

  def prepare(self, key: int, function: str, inputs: Any) -> float:
    start = time.perf_counter()
    self._instances[key].prepare(function, inputs)
    return time.perf_counter() - start

  def call(self, key: int, function: str, inputs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    outputs = self._instances[key].call(function, inputs)
    seconds = time.perf_counter() - start
    return [np.asarray(output) for output in outputs], seconds

  def call_each(self, key: int, function: str, calls: Any) -> list[tuple[Any, float]]:
    return [self.call(key, function, inputs) for inputs in calls]


def _supervise(channel: Channel) -> mmap.mmap:
  """Returns in a child process, and again in a new one each time that a request kills the child.

  A converter is slow to import and keeps nothing between requests, so a crash need not cost more
  than a fork. The child sets the byte that is returned for as long as it owes an answer.
  """
  owes_answer = mmap.mmap(-1, 1)
  while child := os.fork():
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not owes_answer[0]:
      os._exit(0)
    owes_answer[0] = False
    channel.send((None, code))
  return owes_answer


def _answer(server: Server, request: Any, channel: Channel, owes_answer: Any) -> tuple[Any, Any]:
  if owes_answer:
    owes_answer[0] = True
  try:
    reply: tuple[Any, Any] = (server.handle(*request), None)
  except Exception as error:
    traceback.print_exc()
    reply = (None, (Failure.of(error), isinstance(error, BackendError)))
  if owes_answer:
    owes_answer[0] = False
  channel.send(reply)
  return reply


def main() -> None:
  faulthandler.enable()
  resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an expected result here.
  channel, server = Channel(socket.socket(fileno=int(sys.argv[1]))), Server(sys.argv[2])
  owes_answer: Any = None
  while True:
    try:
      request = channel.receive()
    except (EOFError, OSError):
      return
    if request[0] == AHEAD:
      channel.send((None, None))
      action, requests = request[1]
      for arguments in requests:
        if _answer(server, (action, arguments, []), channel, owes_answer)[1]:
          break
    elif _answer(server, request, channel, owes_answer)[0] is True and request[0] == "start":
      owes_answer = _supervise(channel)
    del request


if __name__ == "__main__":
  main()
