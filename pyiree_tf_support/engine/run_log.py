"""What a whole run prints and writes: warnings as they come, then a summary, timeline and page."""

import contextlib
import dataclasses
import os
import shlex
import sys
import time
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path

from pyiree_tf_support.reports import text
from pyiree_tf_support.reports.page import document, entries
from pyiree_tf_support.reports.report import Report, format_metrics, format_timings
from pyiree_tf_support.support import tf_release, timeline
from pyiree_tf_support.support.run import RUN, Phase
from pyiree_tf_support.support.settings import Settings

_UNFINISHED = "has not finished: it was cut short, or is still going"
# A failure is written at once, unless writing would take more than this share of the run.
_SHARE_OF_TIME = 0.1


@dataclasses.dataclass
class _Page:
  """Reports are kept whole, since the end of a test can still add a problem to its last one.

  From its first comparison until it ends, the page says that this run has not finished. So that is
  what a run that is killed outright leaves behind.
  """

  path: Path
  reports: list[tuple[Report, float]] = dataclasses.field(default_factory=list)
  began: float | None = None
  next_write: float = 0.0
  raised: str | None = None  # Why a comparison has no row.

  def write(self, ending: str | None) -> None:
    start = time.monotonic()
    shard = [os.environ.get(name, "") for name in ("PYTEST_XDIST_WORKER", "TEST_SHARD_INDEX")]
    run = document.Writer(f"{shlex.join(sys.argv)} {' '.join(shard)}".strip(), self.began, ending)
    document.add(self.path, [entries.of_report(*timed) for timed in self.reports], run)
    self.next_write = start + (time.monotonic() - start) / _SHARE_OF_TIME


class RunLog:
  """The results of the run so far.

  Attributes:
    listeners: A runner that prints its own summary, such as the pytest plugin, adds itself here.
  """

  close_in = Phase.RESULTS

  def __init__(self) -> None:
    self.listeners: list[Callable[[Report], None]] = []
    self.interrupted = False
    self._has_compared = False
    self._labels: list[tuple[str, str]] = []
    self._timelines: dict[str, timeline.Timeline] = {}
    self._pages: dict[str, _Page] = {}

  def begin(self, settings: Settings) -> None:
    """Refuses a page or a timeline that cannot be written, before the run has been spent."""
    if settings.report and settings.report not in self._pages:
      path = Path(settings.report).expanduser().absolute()
      document.check_destination(path)
      document.read(path)
      self._pages[settings.report] = _Page(path)
    if settings.timeline and settings.timeline not in self._timelines:
      timeline.check_destination(settings.timeline)
      self._timelines[settings.timeline] = timeline.Timeline().start()

  @contextlib.contextmanager
  def under_way(self, settings: Settings) -> Iterator[None]:
    """Marks a comparison, so that an older page cannot pass for the result of this run."""
    self.begin(settings)
    # A runner that listens has this in its own summary.
    if not (self._has_compared or self.listeners) and (untested := tf_release.untested_warning()):
      _say(f"Warning: {untested}")
    self._has_compared = True
    if (page := self._pages.get(settings.report or "")) and page.began is None:
      page.began = time.time()
      page.write(_UNFINISHED)
      page.next_write = 0.0
    try:
      yield
    except (KeyboardInterrupt, SystemExit):
      self.interrupted = True
      raise
    except Exception as error:
      if page and not isinstance(error, unittest.SkipTest):
        page.raised = page.raised or type(error).__name__
      raise

  def add(self, report: Report, settings: Settings, quietly: bool = False) -> None:
    """Called after each comparison. A command that prints the report itself adds it quietly."""
    if page := self._pages.get(settings.report or ""):
      page.reports.append((report, time.time()))
    if not report:
      self.flush()
    if quietly:
      return
    for line in text_of_a_pass(report):
      _say(line)
    for listener in self.listeners:
      listener(report)
    if not self.listeners:
      self._labels += labels_of(report)

  def flush(self) -> None:
    """Shows a failure now, in case the process does not live to its end."""
    for page in self._pages.values():
      if time.monotonic() >= page.next_write:
        page.write(_UNFINISHED)

  def close(self) -> None:
    cause = RUN.signal.name if RUN.signal else "an interruption" * self.interrupted
    pages = [page for page in self._pages.values() if page.began]
    labels, self._labels, self._pages, self.interrupted = self._labels, [], {}, False
    for page in pages:
      raised = page.raised and f"could not make a comparison, which raised {page.raised}"
      page.write(f"was cut short by {cause}" if cause else raised)
    while self._timelines:
      path, started = self._timelines.popitem()
      started.stop()
      started.write(path)
    if labels:
      _say(f"Comparisons by backend:\n{text.format_summary(labels)}")
    for page in pages:
      _say(f"Report: {page.path}")


def current() -> RunLog:
  return RUN.part(RunLog)


def labels_of(report: Report) -> list[tuple[str, str]]:
  return [(outcome.backend_id, text.summary_label(outcome)) for outcome in report.values()]


def text_of_a_pass(report: Report) -> list[str]:
  """Returns what to say beyond the status. A failure's message has all but the times."""
  lines = ["\n".join([f"{report.test}:", *table]) for table in [format_metrics(report)] if table]
  lines += [f"Warning in {report.test}: {warning}" for warning in report.warnings]
  lines += [f"{report.test}: {n} {text.status_line(o)}" for n, o in report.items() if o.accepted]
  if detoured := [name for name, outcome in report.items() if text.detour_note(outcome)]:
    lines.append(f"{report.test}: on {', '.join(detoured)}, {text.DETOURED} Try --static_shapes.")
  times = [f"Times of {report.test}:\n{format_timings(report)}"] if report.reference.timings else []
  return lines * bool(report) + times


def _say(message: str) -> None:
  print(message, file=sys.stderr)
