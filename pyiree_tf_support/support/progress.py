"""Telling the user how slow work is going, and keeping the tools' own output out of the way."""

import contextlib
import functools
import logging as std_logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from pyiree_tf_support.support.run import RUN

if TYPE_CHECKING:
  import tqdm

# A run that is over within this many seconds shows no bar, which would only flicker.
_SECONDS_BEFORE_A_BAR = 1


class SampleBar:
  """A count of samples, which becomes a bar on a terminal once the run has lasted.

  Until then tqdm is left alone, since it is slow to import.
  """

  def __init__(self, total: int | None) -> None:
    self._total = total
    self._done = 0
    self._shows_at = time.monotonic() + _SECONDS_BEFORE_A_BAR
    self._bar: tqdm.tqdm | None = None

  def __enter__(self) -> Self:
    return self

  def __exit__(self, *_: object) -> None:
    if self._bar is not None:
      self._bar.close()

  def update(self, samples: int) -> None:
    """Counts this many more as done."""
    self._done += samples
    if self._bar is not None:
      self._bar.update(samples)
    elif time.monotonic() >= self._shows_at and sys.stderr.isatty():
      import tqdm

      self._bar = tqdm.tqdm(total=self._total, initial=self._done, unit=" samples", leave=False)


class Progress:
  """Where a long job says how it is going. This one shows only a bar, and a subclass may print."""

  def begin(self, step: str, announce: bool = True) -> None:
    """Names the work that begins now. Without `announce`, it is shown only if it drags on."""

  def loading(self, step: str) -> None:
    """Names early work that may yet end in a `UsageError`.

    It is for a terminal only, so that a log has nothing but that error's one line.
    """

  def sparingly(self) -> contextlib.AbstractContextManager[None]:
    """Returns a context for work whose result is short, and must not be buried in progress."""
    return contextlib.nullcontext()

  def note(self, note: str) -> None:
    """Adds something to say with the result."""

  def counting(self, total: int | None) -> SampleBar:
    """Returns a bar for this many samples, which shows only on a terminal and for a long run."""
    return SampleBar(total)


class _ProgressDisplay:
  """What shows lines of progress in place of standard error, if anything does."""

  show: Callable[[str], None] | None = None


@contextlib.contextmanager
def shown_by(show: Callable[[str], None]) -> Iterator[None]:
  """Gives `show` the lines of progress of work that has no `Progress`, such as a diagnosis."""
  display = RUN.part(_ProgressDisplay)
  display.show = show
  try:
    yield
  finally:
    display.show = None


def line_printer() -> Callable[[str], None]:
  """Returns what shows a line of progress: that of `shown_by`, or standard error as it is now."""
  return RUN.part(_ProgressDisplay).show or functools.partial(print, file=sys.stderr, flush=True)


@contextlib.contextmanager
def heartbeat(beat: Callable[[], object], first: float, interval: float) -> Iterator[None]:
  """Calls `beat` after `first` seconds of the block, and then every `interval` seconds.

  That takes a thread, since a compile can block for long.
  """
  done = threading.Event()

  def keep_beating() -> None:
    wait = first
    while not done.wait(wait):
      beat()
      wait = interval

  thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
  thread.start()
  try:
    yield
  finally:
    done.set()
    thread.join()


@contextlib.contextmanager
def output_to(log: Path) -> Iterator[None]:
  """Sends what an in-process tool prints, from C++ too, and any exception, to a file."""
  from absl import logging

  sys.stdout.flush()
  sys.stderr.flush()
  real_stderr = os.dup(2)
  verbosity = logging.get_verbosity()
  with open(log, "a", encoding="utf-8", errors="replace", buffering=1) as file:
    os.dup2(file.fileno(), 2)
    logging.set_verbosity(logging.ERROR)
    try:
      with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        yield
    except Exception:
      traceback.print_exc(file=file)
      raise
    finally:
      logging.set_verbosity(verbosity)
      os.dup2(real_stderr, 2)
      os.close(real_stderr)
      _point_handlers_at_stderr(file)


def _point_handlers_at_stderr(file: IO[str]) -> None:
  """Points the logging handlers that write to `file` back at the real stderr.

  A handler that was made while `file` stood for stderr would otherwise go on writing to it.
  """
  handlers = [*std_logging.getLogger("tensorflow").handlers, *std_logging.root.handlers]
  for handler in handlers:
    if isinstance(handler, std_logging.StreamHandler) and handler.stream is file:
      handler.setStream(sys.stderr)
