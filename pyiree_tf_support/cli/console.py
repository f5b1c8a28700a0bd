"""What the command prints: the result on standard output, and all else on standard error."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.report import Report, format_timings
from pyiree_tf_support.support.progress import Progress, heartbeat
from pyiree_tf_support.values.text import count

JSON_VERSION = 1
HEARTBEAT_SECONDS = 15.0


class Console(Progress):
  """Prints results, notes and progress."""

  def __init__(self, as_json: bool) -> None:
    self._as_json = as_json
    self._out, self._err = sys.stdout, sys.stderr
    self._notes: list[str] = []
    self._step: tuple[str, float] | None = None
    self._exits = contextlib.ExitStack()

  def __enter__(self) -> Self:
    # While an importer runs in this process, descriptor 2 leads to its log.
    with contextlib.suppress(OSError, AttributeError):
      copy = os.fdopen(os.dup(self._err.fileno()), "w", errors="backslashreplace")
      self._err = self._exits.enter_context(copy)
    self._exits.enter_context(heartbeat(self._beat, HEARTBEAT_SECONDS, HEARTBEAT_SECONDS))
    return self

  def __exit__(self, *_: object) -> None:
    self._exits.close()

  def _beat(self) -> None:
    if (step := self._step) and (seconds := time.monotonic() - step[1]) >= HEARTBEAT_SECONDS:
      self._say(f"{step[0]}, {seconds:.0f} s so far")

  def _say(self, line: str) -> None:
    print(line, file=self._err, flush=True)

  def begin(self, step: str, announce: bool = True) -> None:
    """The step is named again for as long as it drags on."""
    self._step = (step, time.monotonic())
    if announce:
      self._say(f"{step}...")

  def loading(self, step: str) -> None:
    if self._err.isatty():
      self.begin(step)

  def note(self, note: str) -> None:
    if note not in self._notes:
      self._notes.append(note)

  def counting(self, total: int | None) -> Any:
    self._step = None if self._err.isatty() else ("Validating", time.monotonic())
    return super().counting(total)

  def result(self, message: str, fields: dict[str, Any]) -> None:
    self._step = None
    if self._as_json:
      notes = [*fields.get("notes", ()), *self._notes]
      message = json.dumps({"format_version": JSON_VERSION, **fields, "notes": notes})
    elif self._notes:
      message += "\n\n" + "\n".join(f"Note: {note}" for note in self._notes)
    encoding = self._out.encoding or "utf-8"
    print(message.encode(encoding, "backslashreplace").decode(encoding), file=self._out, flush=True)

  def report(self, report: Report, more: Sequence[str] = ()) -> bool:
    """Prints a comparison, and returns whether it passed."""
    timings = [format_timings(report)] if report.reference.timings else []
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
