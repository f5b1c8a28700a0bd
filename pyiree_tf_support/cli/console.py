"""What the command prints: the result on standard output, and all else on standard error."""

import contextlib
import json
import os
import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.progress import Progress, SampleBar, heartbeat

if TYPE_CHECKING:
  from pyiree_tf_support.reports.report import Report

JSON_VERSION = 1
# How often a slow step is named again. Sooner fills a log, and later looks like a hang.
HEARTBEAT_SECONDS = 15.0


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
    self._exits.close()

  def _repeat_slow_step(self) -> None:
    """Names the current step again if it has taken long. The heartbeat's thread calls this."""
    step = self._step  # Another thread may change it.
    if step is None:
      return
    seconds = time.monotonic() - step.start
    if seconds >= HEARTBEAT_SECONDS:
      self._say(f"{step.name}, {seconds:.0f} s so far")

  def _say(self, line: str) -> None:
    print(line, file=self._err, flush=True)

  def begin(self, step: str, announce: bool = True) -> None:
    """Names the work that begins now, and does so again for as long as it drags on."""
    self._step = _StepUnderWay(step, time.monotonic())
    if announce:
      self._say(f"{step}...")

  def loading(self, step: str) -> None:
    """Like `begin`, but only on a terminal, so that a log of bad use has just the error's line."""
    if self._err.isatty():
      self.begin(step)

  def note(self, note: str) -> None:
    """Keeps a note to print with the result. A repeated note is kept once."""
    if note not in self._notes:
      self._notes.append(note)

  def counting(self, total: int | None) -> SampleBar:
    # A terminal shows a bar, and a log gets the heartbeat.
    self._step = None if self._err.isatty() else _StepUnderWay("Validating", time.monotonic())
    return super().counting(total)

  def result(self, message: str, fields: dict[str, Any]) -> None:
    """Prints the message, or under `--json` the fields, with the notes so far."""
    self._step = None
    if self._as_json:
      notes = [*fields.get("notes", ()), *self._notes]
      message = json.dumps({"format_version": JSON_VERSION, **fields, "notes": notes})
    elif self._notes:
      message += "\n\n" + "\n".join(f"Note: {note}" for note in self._notes)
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
    from pyiree_tf_support.reports.report import format_timings, has_timings
    from pyiree_tf_support.values.text import count

    paragraphs = [str(report)]
    compared = max((outcome.values_compared or 0 for outcome in report.values()), default=0)
    if report and compared:
      paragraphs.append(f"Compared {count(compared, 'value')}.")
    if has_timings(report):
      paragraphs.append(format_timings(report))
    if report and names_artifacts:
      paragraphs.append(f"Traces and logs: {report.artifacts_dir}")
    self.result("\n\n".join(paragraphs), results.to_json(report))
    return bool(report)

  def error(self, message: str) -> None:
    """Prints why the command could not do its job, on one line."""
    self._step = None
    line = " ".join(message.splitlines())
    self._say(f"pyiree-tf: {line}")
    if self._as_json:
      print(json.dumps({"format_version": JSON_VERSION, "error": line}), file=self._out)
