"""What the command prints: the result on standard output, and all else on standard error."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.progress import Progress, SampleBar, heartbeat, shown_by

if TYPE_CHECKING:
  from pyiree_tf_support.reports.report import Report

JSON_VERSION = 1
# How often a slow step is named again. Sooner fills a log, and later looks like a hang.
HEARTBEAT_SECONDS = 15.0
# In the log of a validation, whose result is a few lines, a step is named only this often.
_SPARING_SECONDS = 60.0
_USUAL_COLUMNS = 80  # For a terminal that does not say how wide it is.


class _StepUnderWay(NamedTuple):
  name: str
  start: float  # By `time.monotonic()`.


class Console(Progress):
  """Prints results, notes and progress.

  Attributes:
    verbose: Whether `--verbose` was given.
    colour: Whether standard output shows colours, as `terminal.styled` needs to know.
  """

  def __init__(self, as_json: bool, verbose: bool = False) -> None:
    self.verbose = verbose
    self.colour = terminal.has_colour(sys.stdout)
    self._as_json = as_json
    self._out = sys.stdout
    self._err = sys.stderr
    self._notes: list[str] = []
    self._step: _StepUnderWay | None = None
    self._quiet_until: float | None = None  # By `time.monotonic()`, within `sparingly`.
    self._shown_columns = 0  # Those of the progress that is on the terminal now.
    self._exits = contextlib.ExitStack()

  def __enter__(self) -> Self:
    # While an importer runs in this process, descriptor 2 leads to its log, so we print to a copy.
    # A stream with no descriptor, such as a test's, is used as it is.
    with contextlib.suppress(OSError, AttributeError):
      copy = os.fdopen(os.dup(self._err.fileno()), "w", errors="backslashreplace")
      self._err = self._exits.enter_context(copy)
    self._exits.enter_context(
      heartbeat(self._repeat_slow_step, HEARTBEAT_SECONDS, HEARTBEAT_SECONDS)
    )
    return self

  def __exit__(self, *_: object) -> None:
    self._end_step()
    self._exits.close()

  def _repeat_slow_step(self) -> None:
    """Names the current step again if it has taken long. The heartbeat's thread calls this."""
    step = self._step  # Another thread may change it.
    if step is None:
      return
    now = time.monotonic()
    if now - step.start < HEARTBEAT_SECONDS:
      return
    if self._quiet_until is not None:
      if now < self._quiet_until:
        return
      self._quiet_until = now + _SPARING_SECONDS
    self._show(f"{step.name}, {now - step.start:.0f} s so far")

  @contextlib.contextmanager
  def sparingly(self) -> Iterator[None]:
    """On a terminal, a diagnosis's progress does not stay. A log gets only a rare heartbeat."""
    is_terminal = self._err.isatty()
    if not is_terminal:
      self._quiet_until = time.monotonic() + _SPARING_SECONDS
    try:
      with shown_by(self._show if is_terminal else lambda line: None):
        yield
    finally:
      self._end_step()
      self._quiet_until = None

  def _say(self, line: str) -> None:
    print(line, file=self._err, flush=True)

  def _show(self, progress: str) -> None:
    """Prints progress. On a terminal it takes the place of the last, and does not stay."""
    line = terminal.harmless(progress)
    if not self._err.isatty():
      self._say(line)
      return
    columns = os.get_terminal_size(self._err.fileno()).columns or _USUAL_COLUMNS
    line = terminal.shortened(line, max(columns - 1, len("...")))  # A full line would wrap.
    self._wipe()
    self._shown_columns = terminal.width(line)
    print(line, end="", file=self._err, flush=True)

  def _wipe(self) -> None:
    if self._shown_columns:
      print("\r" + " " * self._shown_columns, end="\r", file=self._err, flush=True)
      self._shown_columns = 0

  def _end_step(self) -> None:
    self._step = None
    self._wipe()

  def begin(self, step: str, announce: bool = True) -> None:
    """Names the work that begins now, and does so again for as long as it drags on."""
    self._step = _StepUnderWay(step, time.monotonic())
    if announce:
      self._show(f"{step}...")
    else:
      self._wipe()

  def loading(self, step: str) -> None:
    """Like `begin`, but only on a terminal, so that a log of bad use has just the error's line."""
    if self._err.isatty():
      self.begin(step)

  def note(self, note: str) -> None:
    """Keeps a note to print with the result. A repeated note is kept once."""
    if note not in self._notes:
      self._notes.append(note)

  def counting(self, total: int | None) -> SampleBar:
    self._wipe()
    # A terminal shows a bar, and a log gets the heartbeat.
    self._step = None if self._err.isatty() else _StepUnderWay("Validating", time.monotonic())
    return super().counting(total)

  def result(self, message: str, fields: dict[str, Any]) -> None:
    """Prints the message, or under `--json` the fields, with the notes so far."""
    if self._as_json:
      notes = [*fields.get("notes", ()), *self._notes]
      message = json.dumps({"format_version": JSON_VERSION, **fields, "notes": notes})
    elif self._notes:
      message += "\n\n" + "\n".join(f"Note: {_harmless(note)}" for note in self._notes)
    self._print(message)

  def _print(self, message: str) -> None:
    self._end_step()
    # A character that the stream cannot encode is printed as an escape.
    encoding = self._out.encoding or "utf-8"
    print(message.encode(encoding, "backslashreplace").decode(encoding), file=self._out, flush=True)

  def report(self, report: "Report", names_artifacts: bool = False) -> bool:
    """Prints a comparison, and returns whether it passed.

    Args:
      names_artifacts: Whether a pass says where its files are. A failure's own text does.
    """
    # These load numpy, which must wait until `main.run` has set the process up.
    from pyiree_tf_support.reports import results
    from pyiree_tf_support.reports.report import in_full

    self.result(in_full(report, names_artifacts), results.to_json(report))
    return bool(report)

  def validation(self, report: "Report", lines_elsewhere: int = 0) -> bool:
    """Prints a validation's summary, with the details under `--verbose`. Returns if it passed."""
    from pyiree_tf_support.reports import results
    from pyiree_tf_support.reports.report import DETAILS, in_full
    from pyiree_tf_support.reports.summary import Summary

    if self.verbose or self._as_json:
      summary = Summary(report, self.colour, is_followed=True).text()
      details = in_full(report, names_artifacts=True)
      self.result(f"{summary}\n\n{DETAILS}\n\n{details}", results.to_json(report))
    else:
      self._print(Summary(report, self.colour, self._notes, lines_elsewhere).text())
    return bool(report)

  def error(self, message: str) -> None:
    """Prints why the command could not do its job, on one line."""
    self._end_step()
    line = " ".join(message.splitlines())
    self._say(f"pyiree-tf: {_harmless(line)}")
    if self._as_json:
      print(json.dumps({"format_version": JSON_VERSION, "error": line}), file=self._out)


def _harmless(text: str) -> str:
  return terminal.harmless(text, keep="\n\t")
