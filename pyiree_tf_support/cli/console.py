"""What the command prints: the result on standard output, and all else on standard error."""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, Self

from pyiree_tf_support.reports import results, text
from pyiree_tf_support.reports.outcome import Report
from pyiree_tf_support.values.text import count

JSON_VERSION = 1
HEARTBEAT_SECONDS = 15.0


class UsageError(ValueError):
  """The command cannot go on. The message is one line, with the cause and the fix."""


class Console:
  """Prints results, notes and progress."""

  def __init__(self, as_json: bool) -> None:
    self._as_json = as_json
    self._out, self._err = sys.stdout, sys.stderr
    self._notes: list[str] = []
    self._step: tuple[str, float] | None = None
    self._done = threading.Event()
    self._heart = threading.Thread(target=self._beat, daemon=True)
    self._exits = contextlib.ExitStack()

  def __enter__(self) -> Self:
    # While an importer runs in this process, descriptor 2 leads to its log.
    with contextlib.suppress(OSError, AttributeError):
      copy = os.fdopen(os.dup(self._err.fileno()), "w", errors="backslashreplace")
      self._err = self._exits.enter_context(copy)
    self._heart.start()
    return self

  def __exit__(self, *_: object) -> None:
    self._done.set()
    self._heart.join()
    self._exits.close()

  def _beat(self) -> None:
    while not self._done.wait(HEARTBEAT_SECONDS / 3):
      step = self._step
      if step and time.monotonic() - step[1] >= HEARTBEAT_SECONDS:
        self._say(f"{step[0]}, {time.monotonic() - step[1]:.0f} s so far")
        self._done.wait(HEARTBEAT_SECONDS)

  def _say(self, line: str) -> None:
    print(line, file=self._err, flush=True)

  def progress(self, step: str, announce: bool = True) -> None:
    """Names the work that begins now. It is named again for as long as it drags on."""
    self._step = (step, time.monotonic())
    if announce:
      self._say(f"{step}...")

  def loading(self, step: str) -> None:
    """Like `progress`, for work that may yet end in bad use, which a log gets one line about."""
    if self._err.isatty():
      self.progress(step)

  def note(self, note: str) -> None:
    """Adds something to say with the result."""
    if note not in self._notes:
      self._notes.append(note)

  def result(self, message: str, fields: dict[str, Any]) -> None:
    self._step = None
    if self._as_json:
      message = json.dumps({"format_version": JSON_VERSION, **fields, "notes": self._notes})
    elif self._notes:
      message += "\n\n" + "\n".join(f"Note: {note}" for note in self._notes)
    encoding = self._out.encoding or "utf-8"
    print(message.encode(encoding, "backslashreplace").decode(encoding), file=self._out, flush=True)

  def report(self, report: Report, more: Sequence[str] = ()) -> bool:
    """Prints a comparison, and returns whether it passed."""
    timings = [text.format_timings(report)] if report.reference.timings else []
    counts = {outcome.values_compared or 0 for outcome in report.values()} - {0}
    compared = [f"Compared {count(max(counts), 'value')}."] if report and counts else []
    self.result("\n\n".join([str(report), *compared, *timings, *more]), results.to_json(report))
    return bool(report)

  def error(self, message: str) -> None:
    self._step = None
    line = " ".join(message.splitlines())
    self._say(f"pyiree-tf: {line}")
    if self._as_json:
      print(json.dumps({"format_version": JSON_VERSION, "error": line}), file=self._out)
