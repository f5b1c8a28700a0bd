"""Tidying up when the process ends, whether it exits or is told to stop.

Python runs a signal handler only between two statements of the main thread, which may be inside
a long TensorFlow op. So a second thread hears of the signal and does the work.
"""

import atexit
import contextlib
import enum
import faulthandler
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_TIDY = 20.0


class Phase(enum.IntEnum):
  """Results come first, since a run that is being stopped may soon be killed."""

  RESULTS = 0
  PROCESSES = 1
  FILES = 2


class _Shutdown:
  def __init__(self) -> None:
    self.steps: dict[Callable[[], object], Phase] = {}
    self.signal: signal.Signals | None = None
    self.writing = threading.RLock()
    self.main_is_writing = 0
    self.pipe: tuple[int, int] | None = None
    self._tidied = threading.Event()

  def tidy(self) -> None:
    for step in sorted(self.steps, key=self.steps.__getitem__):
      try:
        step()
      except Exception:  # The other steps are still due.
        traceback.print_exc()

  def listen(self) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    # A program that handles or ignores a signal keeps doing so.
    free = [number for number in _SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    if self.pipe or not is_main or not free:
      return
    self.pipe = os.pipe()
    os.set_blocking(self.pipe[1], False)
    for number in free:
      # absl's runner has the stacks shown on SIGTERM, which our handler would put an end to.
      shows_stacks = faulthandler.unregister(number)  # type: ignore[func-returns-value]
      signal.signal(number, self._on_signal)
      if shows_stacks:
        faulthandler.register(number, file=2, chain=True)
    if (taken := signal.set_wakeup_fd(self.pipe[1], warn_on_full_buffer=False)) != -1:
      signal.set_wakeup_fd(taken)
    threading.Thread(target=self._watch, args=self.pipe[:1], name="shutdown", daemon=True).start()

  def _on_signal(self, number: int, _: object) -> None:
    assert self.pipe
    self.signal = signal.Signals(number)
    os.write(self.pipe[1], bytes([number]))
    if not self.main_is_writing:
      self.wait_and_die()

  def _watch(self, pipe: int) -> None:
    while signal.getsignal(number := os.read(pipe, 1)[0]) != self._on_signal:
      pass
    self.signal = signal.Signals(number)
    tidier = threading.Thread(target=self._tidy_for_good, daemon=True)
    tidier.start()
    tidier.join(_SECONDS_TO_TIDY)
    self._tidied.set()
    time.sleep(0.5)
    os._exit(128 + number)  # The main thread is stuck, and only it can die of the signal.

  def _tidy_for_good(self) -> None:
    self.writing.acquire()  # Never released: a worker that is ended here is no crash to record.
    self.tidy()

  def wait_and_die(self) -> NoReturn:
    assert self.signal
    self._tidied.wait()
    signal.signal(self.signal, signal.SIG_DFL)
    signal.raise_signal(self.signal)
    os._exit(128 + self.signal)

  def forget(self) -> None:
    """A forked copy of the process owns nothing of the original's."""
    for number in _SIGNALS if self.pipe else ():
      if signal.getsignal(number) == self._on_signal:
        signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
    self.steps, self.pipe, self.writing = {}, None, threading.RLock()


_shutdown = _Shutdown()
atexit.register(_shutdown.tidy)
os.register_at_fork(after_in_child=_shutdown.forget)


def on_exit(phase: Phase, step: Callable[[], object]) -> None:
  """Runs `step` once as the process exits, or when it gets SIGTERM or SIGHUP."""
  if step not in _shutdown.steps or not _shutdown.pipe:
    _shutdown.steps[step] = phase
    _shutdown.listen()


def stopped_by() -> str | None:
  """Returns the name of the signal that is ending the process, if one is."""
  return _shutdown.signal.name if _shutdown.signal else None


@contextlib.contextmanager
def postponed() -> Iterator[None]:
  """Lets a block finish before a signal ends the process, as one that holds a lock must."""
  is_main = threading.current_thread() is threading.main_thread()
  lock = _shutdown.writing
  try:
    with lock:
      _shutdown.main_is_writing += is_main
      try:
        yield
      finally:
        _shutdown.main_is_writing -= is_main
  finally:
    if is_main and _shutdown.signal and not _shutdown.main_is_writing:
      _shutdown.wait_and_die()
