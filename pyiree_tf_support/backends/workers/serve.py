"""The program that a worker runs. It loads runtimes and calls them as the parent asks."""

import faulthandler
import pkgutil
import resource
import socket
import sys
import time
import traceback
from typing import Any

import numpy as np

from pyiree_tf_support.backends.workers.channel import Channel
from pyiree_tf_support.traces.failure import BackendError, Failure


class Server:
  def __init__(self, runtime: str) -> None:
    self._runtime = runtime
    self._instances: dict[int, Any] = {}

  def handle(self, action: str, arguments: tuple[Any, ...], released: list[int]) -> Any:
    for key in released:
      self._instances.pop(key, None)
    return getattr(self, action)(*arguments)

  def start(self) -> None:
    pkgutil.resolve_name(self._runtime)

  def probe(self, options: dict[str, Any]) -> Any:
    return pkgutil.resolve_name(self._runtime).probe(**options)

  def load(self, key: int, path: str, options: dict[str, Any]) -> None:
    self._instances[key] = pkgutil.resolve_name(self._runtime)(path, **options)

  def prepare(self, key: int, function: str, inputs: Any) -> float:
    start = time.perf_counter()
    self._instances[key].prepare(function, inputs)
    return time.perf_counter() - start

  def call(self, key: int, function: str, inputs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    outputs = self._instances[key].call(function, inputs)
    seconds = time.perf_counter() - start
    return [np.asarray(output) for output in outputs], seconds


def main() -> None:
  faulthandler.enable()
  resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an expected result here.
  channel, server = Channel(socket.socket(fileno=int(sys.argv[1]))), Server(sys.argv[2])
  while True:
    try:
      request = channel.receive()
    except (EOFError, OSError):
      return
    try:
      reply: tuple[Any, Any] = (server.handle(*request), None)
    except Exception as error:
      traceback.print_exc()
      reply = (None, (Failure.of(error), isinstance(error, BackendError)))
    channel.send(reply)
    del request, reply


if __name__ == "__main__":
  main()
