"""Child processes that cannot outlive this one."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.support.run import RUN, Phase


class _Children(set["Child"]):
  close_in = Phase.PROCESSES

  def close(self) -> None:
    for child in list(self):
      child.stop()

  def disown(self) -> None:
    for child in self:
      child._lifeline.close()  # Or a forked copy of this process would keep it alive.


class Child:
  """A process in a group of its own, which the kernel ends when this process goes.

  The child holds one end of a pipe that signals its group when the other end closes. That needs
  no code in the child, so it works for a compiler, and for a runtime stuck in a native loop.
  """

  def __init__(
    self,
    command: Sequence[str],
    log: IO[bytes],
    pass_fds: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
  ) -> None:
    lifeline, held = os.pipe()
    self._lifeline = os.fdopen(held, "wb", buffering=0)
    try:
      self.process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=(lifeline, *pass_fds),
        env=env,
        start_new_session=True,
      )
      fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.process.pid)
      if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
      fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    finally:
      os.close(lifeline)
    RUN.part(_Children).add(self)

  def wait(self, timeout: float) -> int:
    """Like `Popen.wait`, which polls at intervals of up to 50 ms when it is given a timeout."""
    if self.process.returncode is None and hasattr(os, "pidfd_open"):
      with contextlib.suppress(OSError), os.fdopen(os.pidfd_open(self.process.pid)) as ended:
        poller = select.poll()
        poller.register(ended)
        timeout = 1.0 if poller.poll(min(timeout * 1000, 2**31 - 1)) else 0.0
    return self.process.wait(timeout)

  def pause(self) -> None:
    # Only SIGKILL ends a paused process, so elsewhere it could outlive this one.
    if hasattr(fcntl, "F_SETSIG"):
      self.process.send_signal(signal.SIGSTOP)

  def resume(self) -> None:
    self.process.send_signal(signal.SIGCONT)

  def stop(self, grace: float = 0.0) -> int:
    """Ends the child if it has not ended within `grace` seconds, and returns its exit code."""
    with contextlib.suppress(subprocess.TimeoutExpired):
      self.process.wait(grace)
    if self.process.returncode is None:
      with contextlib.suppress(ProcessLookupError):
        os.killpg(self.process.pid, signal.SIGKILL)
    self._lifeline.close()
    RUN.part(_Children).discard(self)
    return self.process.wait()


def exit_failure(name: str, code: int, stage: Stage) -> Failure:
  """Says why a process that should have gone on has ended."""
  if code == -signal.SIGXFSZ:
    summary = f"{name} could not write a file: File too large (see ulimit -f)"
    return Failure(Status.ERROR, stage, summary, setup_error=True)
  return Failure(Status.CRASH, stage, f"{name} {_describe_exit(code)}")


def _describe_exit(code: int) -> str:
  if code >= 0:
    return f"exited with code {code}"
  try:
    return f"died of {signal.Signals(-code).name}"
  except ValueError:
    return f"died of signal {-code}"
