"""The time and memory that one diagnosis may use, and telling the user how it is going."""

import contextlib
import time
from typing import NamedTuple

from pyiree_tf_support.support import progress

MEGABYTE = 1 << 20  # In bytes.

# A diagnosis that ends sooner than this prints no progress.
_QUIET_SECONDS = 5.0
# The seconds from one line of progress to the next.
_PROGRESS_INTERVAL = 10.0
# Reading the time of every process is slow, so it is done only after this many seconds.
_SAMPLE_INTERVAL = 1.0
# A step may wait this many times as long as its work should take, since a machine's load varies.
_SLACK = 2.0
# However little work was done, a diagnosis ends after this many times its limit by the clock.
_BACKSTOP = 10.0
# The most arrays of a tensor's size, in float64, that judging it holds at once.
_WORKING_COPIES = 22


class Undecided(Exception):
  """A step of the diagnosis cannot go on. The message says why, to the user."""


class Unfinished(Undecided):
  """A step that could have been done has crashed, or was cut short."""


class OverBudget(Unfinished):
  """The time or the memory is spent."""


def _processor_seconds() -> float:
  """Returns what this process has used, with its workers and tools, whether running or ended."""
  import psutil  # Replaying a bundle needs only numpy and the runtime.

  own = psutil.Process()
  total = 0.0
  for process in (own, *own.children(recursive=True)):
    with contextlib.suppress(psutil.Error):  # It has just ended.
      times = process.cpu_times()
      total += times.user + times.system + times.children_user + times.children_system
  return total


class _WorkSample(NamedTuple):
  """The seconds since the start by the clock, and the seconds of work done by then."""

  waited: float
  work: float


class Budget:
  """A limit on the work done, and one on the bytes of tensors held at once.

  Work is processor time, so that a busy machine changes no verdict. Threads that share a second
  count once, and waiting is cut off by the clock at a multiple of the limit.

  Args:
    subject: What is being diagnosed, for the lines of progress.
  """

  def __init__(self, seconds: float, memory: int, subject: str = "") -> None:
    self.seconds = seconds
    self.memory = memory
    self._subject = subject
    self._start = time.monotonic()
    self._used_before = _processor_seconds()
    # The thread that shows progress reads this too, so its two figures change together.
    self._sample = _WorkSample(waited=0.0, work=0.0)
    self._cut_off = _BACKSTOP * seconds  # By the clock, in seconds since the start.
    self._activity = "starting"

  @property
  def elapsed(self) -> float:
    """The seconds of work so far. Between two samples, all of the time counts."""
    waited = self._waited()
    sample = self._sample
    # Sample again after the interval, or sooner if the estimate would pass the limit.
    if waited - sample.waited > min(_SAMPLE_INTERVAL, self.seconds - sample.work):
      sample = _WorkSample(waited, work=min(waited, _processor_seconds() - self._used_before))
      self._sample = sample
    return sample.work + waited - sample.waited

  @property
  def remaining(self) -> float:
    """The seconds to wait for one step: the work that is left, at the machine's pace so far.

    If the machine has taken two seconds for each one of work, 30 s of work left gives 60 s times
    `_SLACK`. Reading this also moves the time at which `check` gives up by the clock, so that
    `check` raises after a step that has waited this long.
    """
    work = self.elapsed
    waited = self._waited()
    pace = _SLACK * (waited + 1) / (work + 1)  # The added second steadies it at the start.
    self._cut_off = min(waited + (self.seconds - work) * pace, _BACKSTOP * self.seconds)
    return self._cut_off - waited

  def begin(self, activity: str) -> None:
    """Names what is about to be done, for progress lines and for the reason when time runs out."""
    self._activity = activity
    self.check()

  def check(self) -> None:
    """Raises `OverBudget` if the time is spent."""
    if self.elapsed >= self.seconds or self._waited() >= self._cut_off:
      raise OverBudget(
        f"its budget of {self.seconds:g} s ran out while {self._activity} (--diagnosis_timeout)"
      )

  def showing_progress(self) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which the current activity is printed every few seconds."""
    show = progress.line_printer()  # Taken now, since an export redirects `sys.stderr` to its log.

    def report() -> None:
      spent = f"{self.elapsed:.0f} s of {self.seconds:g}"
      show(f"Diagnosing {self._subject}: {self._activity} ({spent})")

    return progress.heartbeat(report, _QUIET_SECONDS, _PROGRESS_INTERVAL)

  def check_room_for(self, size: int) -> None:
    """Raises `OverBudget` unless a tensor of this many bytes can be judged."""
    self.check_memory(_WORKING_COPIES * size)

  def check_memory(self, size: int) -> None:
    """Raises `OverBudget` unless this many bytes may be held at once."""
    if size > self.memory:
      raise OverBudget(
        f"{self._activity} needs {size / MEGABYTE:.3g} MB of tensors at once, and the limit is "
        f"{self.memory / MEGABYTE:g} MB (--diagnosis_memory_mb)"
      )

  def _waited(self) -> float:
    return time.monotonic() - self._start
