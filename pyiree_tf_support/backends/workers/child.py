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

# `poll` takes its milliseconds as a C int.
_LONGEST_POLL_MS = 2**31 - 1
# Ample time to collect the exit code of a process that is known to have ended.
_SECONDS_TO_COLLECT = 1.0


class _Children(set["Child"]):
  """The run's children that have not been stopped."""

  close_in = Phase.PROCESSES

  def close(self) -> None:
    for child in list(self):
      child.stop()

  def disown(self) -> None:
    for child in self:
      child._lifeline.close()  # Or a forked copy of this process would keep it alive.


class Child:
  """A process in a group of its own, which the kernel ends when this process goes.

  Its *lifeline* is a pipe, of which this process holds the writing end. See `make_lifeline`.

  Args:
    log: Gets its stderr, and its stdout unless that is given.
    stdin, stdout: Descriptors, as `subprocess` takes them.
  """

  def __init__(
    self,
    command: Sequence[str],
    log: IO[bytes],
    pass_fds: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    stdin: int = subprocess.DEVNULL,
    stdout: int | None = None,
    cwd: str | None = None,
  ) -> None:
    their_end, our_end = os.pipe()
    self._lifeline = os.fdopen(our_end, "wb", buffering=0)
    try:
      self.process = subprocess.Popen(
        command,
        stdin=stdin,
        stdout=log if stdout is None else stdout,
        stderr=log,
        pass_fds=(their_end, *pass_fds),
        env=env,
        cwd=cwd,
        start_new_session=True,
      )
      make_lifeline(their_end, group=self.process.pid)
    finally:
      os.close(their_end)
    RUN.part(_Children).add(self)

  def wait(self, timeout: float) -> int:
    """Waits for the child to end, and returns its exit code or raises `TimeoutExpired`.

    With a timeout, `Popen.wait` polls at intervals of up to 50 ms. So where Linux can tell us at
    once, the waiting is done first, and `Popen.wait` only collects the code or raises.
    """
    if self.process.returncode is None and hasattr(os, "pidfd_open"):
      with contextlib.suppress(OSError):  # An older kernel lacks the call.
        has_ended = _ends_within(self.process.pid, timeout)
        timeout = _SECONDS_TO_COLLECT if has_ended else 0.0
    return self.process.wait(timeout)

  def pause(self) -> None:
    """Stops the child from running until `resume`, on a system where that is safe."""
    # Only SIGKILL ends a paused process, so where the lifeline cannot send that, it could stay.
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


def make_lifeline(reading_end: int, group: int) -> None:
  """Has the kernel kill a process group as soon as the writing end of a pipe is closed.

  The group must hold `reading_end`. The writing end closes when its owner exits, however that
  happens. This needs no code in the group, so it works for a compiler, and for a runtime that is
  stuck in a native loop.
  """
  fcntl.fcntl(reading_end, fcntl.F_SETOWN, -group)
  if hasattr(fcntl, "F_SETSIG"):
    fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
  fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)


def _ends_within(pid: int, seconds: float) -> bool:
  with os.fdopen(os.pidfd_open(pid)) as readable_once_ended:
    return poll_one(readable_once_ended.fileno(), select.POLLIN, seconds)


def poll_one(descriptor: int, event: int, seconds: float | None) -> bool:
  """Waits for a descriptor to have the event or be closed, and returns whether it did in time.

  With None for `seconds`, it waits without limit.
  """
  poller = select.poll()
  poller.register(descriptor, event)
  if seconds is None:
    return bool(poller.poll())
  return bool(poller.poll(min(seconds * 1000, _LONGEST_POLL_MS)))


def exit_failure(name: str, code: int, stage: Stage) -> Failure:
  """Says why a process that should have gone on has ended."""
  if code == -signal.SIGXFSZ:
    summary = f"{name} could not write a file: File too large (see ulimit -f)"
    return Failure(Status.ERROR, stage, summary, setup_error=True)
  return Failure(Status.CRASH, stage, f"{name} {describe_exit(code)}")


def describe_exit(code: int) -> str:
  if code >= 0:
    return f"exited with code {code}"
  try:
    return f"died of {signal.Signals(-code).name}"
  except ValueError:
    return f"died of signal {-code}"
