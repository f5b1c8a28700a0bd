"""Everything that lasts as long as the process, and tidying it up when that ends or is stopped.

Python runs a signal handler only between two statements of the main thread, which may be inside
a long TensorFlow op. So a second thread hears of the signal and does the tidying.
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
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_TIDY = 20.0


class Phase(enum.IntEnum):
  """Results come first, since a run that is being stopped may soon be killed."""

  RESULTS = 0
  PROCESSES = 1
  FILES = 2


_Part = TypeVar("_Part")


class Run:
  """One process's workers, caches, registered backends and results.

  Each layer keeps what it needs here as a part: one object of a class of its own. A part that has a
  `close_in` phase is closed as the process exits, or when it gets SIGTERM or SIGHUP.
  """

  def __init__(self) -> None:
    self.parts: dict[type, Any] = {}
    self.signal: signal.Signals | None = None
    self._making, self._writing = threading.RLock(), threading.RLock()
    self._main_is_writing = 0
    self._pipe: tuple[int, int] | None = None
    self._tidied = threading.Event()

  def part(self, kind: type[_Part]) -> _Part:
    """Returns the run's one object of this class, which is made when it is first needed."""
    if kind not in self.parts:
      with self._making:
        self.parts[kind] = self.parts[kind] if kind in self.parts else kind()
    if not self._pipe and hasattr(kind, "close_in"):
      self._listen()
    return self.parts[kind]

  def close(self) -> None:
    closing = [part for part in self.parts.values() if hasattr(part, "close_in")]
    for part in sorted(closing, key=lambda part: part.close_in):
      try:
        part.close()
      except Exception:  # The other parts are still due.
        traceback.print_exc()

  @contextlib.contextmanager
  def uninterrupted(self) -> Iterator[None]:
    """Lets a block finish before a signal ends the process, as one that holds a lock must."""
    is_main = threading.current_thread() is threading.main_thread()
    try:
      with self._writing:
        self._main_is_writing += is_main
        try:
          yield
        finally:
          self._main_is_writing -= is_main
    finally:
      if is_main and self.signal and not self._main_is_writing:
        self._wait_and_die()

  def _listen(self) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    # A program that handles or ignores a signal keeps doing so.
    free = [number for number in _SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    if not is_main or not free:
      return
    self._pipe = os.pipe()
    os.set_blocking(self._pipe[1], False)
    for number in free:
      # absl's runner has the stacks shown on SIGTERM, which our handler would put an end to.
      shows_stacks = faulthandler.unregister(number)  # type: ignore[func-returns-value]
      signal.signal(number, self._on_signal)
      if shows_stacks:
        faulthandler.register(number, file=2, chain=True)
    if (taken := signal.set_wakeup_fd(self._pipe[1], warn_on_full_buffer=False)) != -1:
      signal.set_wakeup_fd(taken)
    threading.Thread(target=self._watch, args=self._pipe[:1], name="shutdown", daemon=True).start()

  def _on_signal(self, number: int, _: object) -> None:
    if signal.getsignal(number) != self._on_signal:
      return  # The program's own handler has passed it on, and decides what happens next.
    assert self._pipe
    self.signal = signal.Signals(number)
    os.write(self._pipe[1], bytes([number]))
    if not self._main_is_writing:
      self._wait_and_die()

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
    self._writing.acquire()  # Never released: a worker that is ended here is no crash to record.
    self.close()

  def _wait_and_die(self) -> NoReturn:
    assert self.signal
    self._tidied.wait()
    signal.signal(self.signal, signal.SIG_DFL)
    signal.raise_signal(self.signal)
    os._exit(128 + self.signal)

  def _disown(self) -> None:
    """A forked copy of the process must neither use nor close what the original has open."""
    for number in _SIGNALS if self._pipe else ():
      if signal.getsignal(number) == self._on_signal:
        signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
    self._pipe, self._making, self._writing = None, threading.RLock(), threading.RLock()
    for kind in [kind for kind in self.parts if hasattr(kind, "close_in")]:
      getattr(self.parts.pop(kind), "disown", lambda: None)()


RUN = Run()
atexit.register(RUN.close)
os.register_at_fork(after_in_child=RUN._disown)
