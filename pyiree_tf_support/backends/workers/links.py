"""Our end of a started worker: its messages, what it has printed, and how it ended."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Mapping
from typing import IO

from pyiree_tf_support.backends.workers import sent_code
from pyiree_tf_support.backends.workers.channel import ByteStream, Channel
from pyiree_tf_support.backends.workers.child import Child, describe_exit, exit_failure
from pyiree_tf_support.backends.workers.messages import (
  GREETING,
  FarSideSetup,
  WorkerAnswer,
  WorkerEnded,
  WorkerPrinted,
  WorkerRequest,
)
from pyiree_tf_support.support.errors import Failure, LinkFailure, Stage, shorten

# A failure keeps this many of the last bytes that were printed, since its cause comes last.
_MAX_LOG_BYTES = 1 << 20
# How long a process whose stream has closed gets to end by itself, and so to show its exit code.
_SECONDS_TO_END = 5.0
# A command that prints more bytes than this before the greeting is not running our program.
_MAX_BANNER_BYTES = 1 << 16
# A link that brings nothing for this long has missed several heartbeats, and counts as cut.
_SECONDS_OF_SILENCE = 5.0
# What Python prints as it waits for our first line.
_PROMPT = b">>>"
_HOW_TO_START = (
  "The command must end in a Python and pass its input on, as ssh HOST python3 and "
  "docker run -i IMAGE python3 do"
)


def new_log() -> IO[bytes]:
  """Returns a nameless file for what a worker prints."""
  log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
  fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)  # So that it can be emptied while in use.
  return log


class WorkerLink:
  """The link to a worker that is our own child, and so writes to the log itself."""

  def __init__(self, child: Child, stream: ByteStream, log: IO[bytes]) -> None:
    self.child = child
    self._stream = stream
    self._channel = Channel(stream)
    self._log = log

  def assign(self, runtime: str) -> None:
    """Tells a spare worker, which was started without a runtime, which one it is for."""
    self._channel.send(runtime)

  def send(self, request: WorkerRequest, deadline: float | None = None) -> None:
    self._channel.send(tuple(request), deadline)

  def receive(self, deadline: float) -> WorkerAnswer:
    """Raises `TimeoutError` at the deadline, and `EOFError` or `OSError` if the worker has gone."""
    return WorkerAnswer._make(self._channel.receive(deadline))

  def pause(self) -> None:
    """Keeps the worker off the CPU until `resume`, if that can be done."""
    self.child.pause()

  def resume(self) -> None:
    self.child.resume()

  def why_gone(self, name: str, stage: Stage) -> Failure:
    """Ends the child once its stream has closed, and returns the failure to report.

    `name` is what the failure calls the worker.
    """
    return exit_failure(name, self.child.stop(grace=_SECONDS_TO_END), stage)

  def why_silent(self, name: str, stage: Stage) -> Failure | None:
    """After a timeout, returns a failure if it is the link that gave no answer, not the worker."""
    return None

  def take_printed(self) -> bytes:
    """Returns what the worker has printed since this was last called."""
    size = os.fstat(self._log.fileno()).st_size
    self._log.seek(max(0, size - _MAX_LOG_BYTES))
    printed = self._log.read()
    self._log.truncate(0)
    return printed

  def end_worker(self) -> None:
    """Ends the worker. What it printed can still be taken."""
    self.child.stop()

  def close(self) -> None:
    self.end_worker()
    self._stream.close()
    self._log.close()


class RelayedLink(WorkerLink):
  """The link to a worker behind a command. Our child is the command, which runs `far_side`."""

  def __init__(self, child: Child, stream: ByteStream, log: IO[bytes], program: str) -> None:
    super().__init__(child, stream, log)
    self._program = program
    self._was_greeted = False
    self._exit_code: int | None = None  # The worker's, once the far side has told it.
    self._is_sending = False
    self._banner = b""  # What the command wrote to stdout before any greeting.
    # These wait for the greeting, since a command that is no Python may never read them.
    self._code = b""
    self._held: list[object] = []

  def set_up(self, code: bytes, runtime: str, environment: Mapping[str, str]) -> None:
    """Has the far Python run `bootstrap`, which will get the code and then start this worker."""
    self._code = code
    self._held.append(FarSideSetup(runtime, dict(environment)))
    with contextlib.suppress(OSError):  # If the command has ended, the first request says why.
      self._stream.sendall(sent_code.opening())

  def send(self, request: WorkerRequest, deadline: float | None = None) -> None:
    if not self._was_greeted:
      self._held.append(tuple(request))
      return
    self._is_sending = True
    super().send(request, deadline)
    self._is_sending = False

  def receive(self, deadline: float) -> WorkerAnswer:
    """Returns the worker's next answer, and logs whatever it printed before that.

    If the worker has ended, this keeps its exit code for `why_gone`, and raises `EOFError`.
    """
    if not self._was_greeted:
      self._await_greeting(deadline)
      self._send_held(deadline)
    while True:
      message = self._channel.receive(deadline)
      if isinstance(message, WorkerEnded):
        self._exit_code = message.exit_code
        raise EOFError
      if not isinstance(message, WorkerPrinted):
        return WorkerAnswer._make(message)
      self._log.write(message.output)
      # The channel times out only while it waits, which it never does if the prints keep coming.
      if time.monotonic() > deadline:
        raise TimeoutError

  def _await_greeting(self, deadline: float) -> None:
    """Reads up to the end of `GREETING`. What comes before it, such as a banner, is logged."""
    received = bytearray()
    try:
      while not received.endswith(GREETING):
        if len(received) > _MAX_BANNER_BYTES:
          raise ConnectionError("the command does not start a worker")
        received += self._channel.read(1, deadline)
    finally:
      self._banner = bytes(received.removesuffix(GREETING))
      self._log.write(self._banner)
    self._was_greeted = True

  def _send_held(self, deadline: float) -> None:
    self._is_sending = True
    self._stream.settimeout(max(deadline - time.monotonic(), _SECONDS_OF_SILENCE))
    self._stream.sendall(self._code)
    for message in self._held:
      self._channel.send(message, deadline)
    self._is_sending = False

  def pause(self) -> None:
    """Does nothing, since a signal would pause the command and not the worker."""

  def resume(self) -> None:
    pass

  def why_gone(self, name: str, stage: Stage) -> Failure:
    self._read_last_messages()
    if self._exit_code is not None:
      return exit_failure(name, self._exit_code, stage)
    # The worker was not seen to end, so neither its runtime nor its file is to blame.
    self.end_worker()
    ending = f"{self._program} {describe_exit(self.child.process.returncode)}"
    if self._was_greeted:
      return LinkFailure.at(stage, f"the connection to {name} was cut: {ending}")
    return LinkFailure.at(stage, f"{name} did not start: {ending}. {self._why_not_started()}")

  def why_silent(self, name: str, stage: Stage) -> Failure | None:
    if not self._was_greeted:
      silence = f"{self._program} gave no answer. {self._why_not_started()}"
      return LinkFailure.at(stage, f"{name} did not start: {silence}")
    # The keeper always reads, and sends heartbeats, whatever the worker is doing.
    if not self._is_sending:
      with contextlib.suppress(EOFError, OSError):
        self._channel.read(1, time.monotonic() + _SECONDS_OF_SILENCE)
        return None
    cause = f"{self._program} has gone silent, or is too slow for --run_timeout"
    return LinkFailure.at(stage, f"the connection to {name} was cut: {cause}")

  def _why_not_started(self) -> str:
    """Returns the last lines of the command's stdout and stderr, or what a command must do."""
    if sent_code.was_echoed_by_a_terminal(self._banner):  # The echo can bury Python's own words.
      return sent_code.NO_TERMINAL
    self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _MAX_BANNER_BYTES))
    errors = self._log.read().replace(self._banner, b"")
    lines = [line for line in map(_last_line, (self._banner, errors)) if line]
    if not lines:
      return _HOW_TO_START
    printed = f"It printed: {' ... '.join(lines)}"
    return printed if self.child.process.returncode else f"{printed}. {_HOW_TO_START}"

  def _read_last_messages(self) -> None:
    """Reads what is left on the stream, to log the worker's last prints and learn its exit code.

    They are still unread if it was a send that failed.
    """
    deadline = time.monotonic() + _SECONDS_TO_END
    with contextlib.suppress(EOFError, OSError):
      while self._was_greeted and self._exit_code is None:
        self.receive(deadline)

  def end_worker(self) -> None:
    # The end of its stdin tells the far side to kill the worker and remove its files.
    self._stream.close()
    self.child.stop(grace=_SECONDS_TO_END)


def _last_line(printed: bytes) -> str:
  """Returns the last line that has any text, without control characters or a full stop."""
  lines = printed.replace(_PROMPT, b"").decode(errors="replace").strip().splitlines() or [""]
  return shorten("".join(filter(str.isprintable, lines[-1]))).strip(" .")
