"""The time and memory that one diagnosis may use, and telling the user how it is going."""

import contextlib
import sys
import time

from pyiree_tf_support.support import progress

_QUIET_SECONDS = 5.0
_PROGRESS_INTERVAL = 10.0
MEGABYTE = 1 << 20


class Undecided(Exception):
  """A step of the diagnosis cannot go on. The message says why, to the user."""


class OverBudget(Undecided):
  """The time or the memory is spent."""


class Budget:
  """A deadline, and a limit on the bytes of tensors held at once."""

  def __init__(self, seconds: float, memory: int, subject: str = "") -> None:
    self.seconds = seconds
    self.memory = memory
    self._subject = subject
    self._start = time.monotonic()
    self._activity = "starting"

  @property
  def elapsed(self) -> float:
    return time.monotonic() - self._start

  @property
  def remaining(self) -> float:
    return self.seconds - self.elapsed

  def begin(self, activity: str) -> None:
    """Names what is about to be done, for progress lines and for the reason when time runs out."""
    self._activity = activity
    self.check()

  def check(self) -> None:
    if self.elapsed >= self.seconds:
      raise OverBudget(
        f"its budget of {self.seconds:g} s ran out while {self._activity} (--diagnosis_timeout)"
      )

  def showing_progress(self) -> contextlib.AbstractContextManager[None]:
    stream = sys.stderr  # While an export runs, that name stands for its log.

    def report() -> None:
      spent = f"{self.elapsed:.0f} s of {self.seconds:g}"
      print(f"Diagnosing {self._subject}: {self._activity} ({spent})", file=stream, flush=True)

    return progress.heartbeat(report, _QUIET_SECONDS, _PROGRESS_INTERVAL)

  def check_memory(self, size: int) -> None:
    if size > self.memory:
      raise OverBudget(
        f"{self._activity} needs {size / MEGABYTE:.3g} MB of tensors at once, and the limit is "
        f"{self.memory / MEGABYTE:g} MB (--diagnosis_memory_mb)"
      )
