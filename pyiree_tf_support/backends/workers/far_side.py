"""What a `CommandLauncher` runs, after `bootstrap`. It starts one worker and relays its messages.

It is three processes, each a fork of the one before. A new Python would lose the command's options,
and could not be started at all under an emulator.

- The first only waits. It is the one that dies when the command is killed.
- The keeper relays between its stdin and stdout and the worker. It runs none of the runtime's code,
  so it can always kill the worker and remove the files when the stream ends.
- The worker has no hold on the stream, so nothing that it prints can be taken for a message.

The *near side* is the test's process, at the other end of stdin and stdout.
"""

import contextlib
import os
import queue
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable

from pyiree_tf_support.backends.workers.channel import Bytes, Channel
from pyiree_tf_support.backends.workers.child import make_lifeline, poll_one
from pyiree_tf_support.backends.workers.messages import (
  SECONDS_BETWEEN_HEARTBEATS,
  FarSideSetup,
  WorkerEnded,
  WorkerPrinted,
)
from pyiree_tf_support.backends.workers.pipes import PipeStream
from pyiree_tf_support.support.scratch import Scratch

# The most that Linux lets a pipe hold by default, so one read takes all that has been printed.
_PIPE_BYTES = 1 << 20
# How long a worker that has closed its socket gets to end by itself, and so to show its exit code.
_SECONDS_TO_END = 5.0
# The seconds between two looks at such a worker. It trades a little CPU for a prompt report.
_SECONDS_BETWEEN_LOOKS = 0.01


class _Keeper:
  """The relay between the near side and the worker. Each wait has a thread, so none blocks another.

  Args:
    prints: The reading end of the worker's stdout and stderr.
    first_process: A descriptor that reaches its end when the first process has gone.
  """

  def __init__(
    self, near_side: Channel, worker: Channel, worker_pid: int, prints: int, first_process: int
  ) -> None:
    self._near_side = near_side
    self._worker = worker
    self._worker_pid = worker_pid
    self._prints = prints
    self._first_process = first_process
    self._requests: queue.SimpleQueue[tuple[Bytes, list[bytearray]]] = queue.SimpleQueue()
    self._sending = threading.Lock()  # Held for each message to the near side.
    self._reaping = threading.Lock()
    self._exit_code: int | None = None
    self._is_over = threading.Event()
    os.set_blocking(prints, False)

  def run(self) -> None:
    """Returns once the worker has ended. It is killed if the near side goes first."""
    for number in (signal.SIGTERM, signal.SIGHUP):
      signal.signal(number, lambda *_: sys.exit(1))
    try:
      self._start(self._take_requests, ends_the_keeper=True)
      self._start(self._relay_answers, ends_the_keeper=True)
      self._start(self._await_first_process, ends_the_keeper=True)
      self._start(self._deliver_requests, ends_the_keeper=False)
      self._start(self._relay_prints, ends_the_keeper=False)
      self._start(self._send_heartbeats, ends_the_keeper=True)
      self._is_over.wait()
    finally:
      self._end_worker(grace=0.0)

  def _start(self, job: Callable[[], None], ends_the_keeper: bool) -> None:
    """Runs a job in a thread until its stream ends. If it `ends_the_keeper`, `run` then returns."""

    def work() -> None:
      try:
        with contextlib.suppress(EOFError, OSError):
          job()
      finally:
        if ends_the_keeper:
          self._is_over.set()

    threading.Thread(target=work, daemon=True).start()

  def _take_requests(self) -> None:
    """Queues the near side's requests for `_deliver_requests`.

    This goes on reading even if the worker does not, or the end of stdin would not be seen.
    """
    while True:
      self._requests.put(self._near_side.receive_pickled())

  def _deliver_requests(self) -> None:
    while True:
      self._worker.send_pickled(*self._requests.get())

  def _await_first_process(self) -> None:
    """Returns when the first process has gone. Nothing is ever written to its pipe."""
    os.read(self._first_process, 1)

  def _relay_answers(self) -> None:
    """Passes the worker's answers to the near side, and at last its exit code.

    Whatever the worker printed before each of those is sent first.
    """
    while True:
      try:
        answer = self._worker.receive_pickled()
      except (EOFError, OSError):
        break
      with self._sending:
        self._send_printed()
        self._near_side.send_pickled(*answer)
    exit_code = self._end_worker(grace=_SECONDS_TO_END)
    with self._sending:
      self._send_printed()
      self._near_side.send(WorkerEnded(exit_code))

  def _relay_prints(self) -> None:
    """Sends prints as they come, so that the near side has those of a call that never returns."""
    is_open = True
    while is_open:
      poll_one(self._prints, select.POLLIN, seconds=None)
      with self._sending:
        is_open = self._send_printed()

  def _send_heartbeats(self) -> None:
    while True:
      time.sleep(SECONDS_BETWEEN_HEARTBEATS)
      with self._sending:
        self._near_side.send(WorkerPrinted(b""))

  def _send_printed(self) -> bool:
    """Sends what is waiting in the pipe, and returns whether more can come."""
    try:
      output = os.read(self._prints, _PIPE_BYTES)
    except BlockingIOError:  # Nothing is waiting, but the pipe is still open.
      return True
    if output:
      self._near_side.send(WorkerPrinted(output))
    return bool(output)

  def _end_worker(self, grace: float) -> int:
    """Kills the worker if it has not ended within `grace` seconds, and returns its exit code."""
    deadline = time.monotonic() + grace
    while True:
      with self._reaping:
        if self._exit_code is not None:
          return self._exit_code
        if time.monotonic() >= deadline:
          os.kill(self._worker_pid, signal.SIGKILL)
          with contextlib.suppress(ProcessLookupError):  # It has not yet made its group.
            os.killpg(self._worker_pid, signal.SIGKILL)
        pid, status = os.waitpid(self._worker_pid, os.WNOHANG)
        if pid:
          self._exit_code = os.waitstatus_to_exitcode(status)
      time.sleep(_SECONDS_BETWEEN_LOOKS)


def _take_stdin_and_stdout() -> PipeStream:
  """Returns stdin and stdout as a private stream.

  All other code then reads nothing from stdin, and its prints go to stderr.
  """
  stream = PipeStream(os.dup(0), os.dup(1))
  with open(os.devnull, "rb") as nothing:
    os.dup2(nothing.fileno(), 0)
  os.dup2(2, 1)
  sys.stdout.flush()  # Or each fork would repeat what was printed as Python started.
  return stream


def _fork_keeper(streams: PipeStream) -> int:
  """Forks the keeper. The first process stays here until the keeper ends, and then exits.

  So this returns only in the keeper, with the reading end of a pipe that closes when the first
  process goes.
  """
  reading_end, writing_end = os.pipe()
  keeper_pid = os.fork()
  if keeper_pid:
    streams.close()
    _, status = os.waitpid(keeper_pid, 0)
    os._exit(0 if status == 0 else 1)
  os.close(writing_end)
  os.setsid()  # Whoever kills the command's group leaves the keeper to tidy up.
  return reading_end


def _be_the_worker(setup: FarSideSetup, stream: socket.socket, prints: int, folder: str) -> None:
  """Sets up this process's output, environment and temporary folder, and serves requests."""
  os.dup2(prints, 1)
  os.dup2(prints, 2)
  os.environ.update(setup.environment)
  # All that it writes, and all that it is sent, goes where the keeper will remove it.
  os.environ["TMPDIR"] = folder
  tempfile.tempdir = folder
  from pyiree_tf_support.backends.workers import serve  # Numpy reads the environment as it loads.

  serve.serve(stream, setup.runtime)


def main() -> None:
  """Forks the keeper, which learns what to run and forks the worker."""
  streams = _take_stdin_and_stdout()
  first_process = _fork_keeper(streams)
  near_side = Channel(streams)
  try:
    setup = near_side.receive()
  except (EOFError, OSError):  # The near side has gone already.
    return

  scratch = Scratch()
  keepers_socket, workers_socket = socket.socketpair()
  keepers_prints, workers_prints = os.pipe()
  workers_lifeline, keepers_lifeline = os.pipe()
  worker_pid = os.fork()
  if worker_pid == 0:
    os.setsid()
    make_lifeline(workers_lifeline, group=os.getpid())  # For a keeper that is killed outright.
    streams.close()
    keepers_socket.close()
    os.close(keepers_prints)
    os.close(keepers_lifeline)
    _be_the_worker(setup, workers_socket, workers_prints, str(scratch.folder))
    return

  workers_socket.close()
  os.close(workers_prints)
  os.close(workers_lifeline)
  try:
    worker = Channel(keepers_socket)
    _Keeper(near_side, worker, worker_pid, prints=keepers_prints, first_process=first_process).run()
  finally:
    scratch.close()
