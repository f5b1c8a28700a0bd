"""What a whole run prints and writes: warnings as they come, then a summary, timeline and page."""

import contextlib
import dataclasses
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pyiree_tf_support.reports import text
from pyiree_tf_support.reports.comparison_facts import RunCutShort, RunLostComparison, RunStillGoing
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.run_summary import labels_of, text_of_a_pass
from pyiree_tf_support.reports.stored_hunts import StoredHunt
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support import tf_release, timeline
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.support.run import RUN, Phase
from pyiree_tf_support.support.settings import Settings

# The whole page is written again after each failure, unless that would take more than this share of
# the run's time.
_SHARE_OF_TIME = 0.1


@dataclasses.dataclass
class _Page:
  """What this run has for one report page.

  From its first comparison until it ends, the page says that this run has not finished. So that is
  what a run that is killed outright leaves behind.

  Attributes:
    reports: Each with the time at which it ended. They are kept whole, since the end of a test can
      still add a problem to its last one.
    hunts: Each as it was last saved, by its folder.
    began: When the first comparison began.
    next_write: The earliest `time.monotonic()` at which a failure is written.
    lost: The first comparison that raised, and so has no row.
  """

  path: Path
  reports: list[tuple[Report, float]] = dataclasses.field(default_factory=list)
  hunts: dict[Path, list[StoredHunt]] = dataclasses.field(default_factory=dict)
  began: float | None = None
  next_write: float = 0.0
  lost: RunLostComparison | None = None

  def write(self, ending: Fact | None) -> None:
    """Writes the reports so far to the page, and sets when the next write may be.

    `ending` says why the run has not reached its end, and is None if it has.
    """
    from pyiree_tf_support.reports.page import document, entries  # They are slow to import.

    start = time.monotonic()
    run = document.Writer(_this_command(), self.began, sentence(ending) if ending else None)
    found = [entries.of_report(report, ended) for report, ended in self.reports]
    hunts = [hunt for in_folder in self.hunts.values() for hunt in in_folder]
    document.add(self.path, found, run, hunts)
    seconds = time.monotonic() - start
    self.next_write = start + seconds / _SHARE_OF_TIME

  def holds_samples(self) -> bool:
    """Whether the page has any of the user's data, from this run or an earlier one."""
    from pyiree_tf_support.reports.page import document, sample_cells

    return sample_cells.are_in(document.read(self.path))


def _this_command() -> str:
  """Returns the command line, with what tells this process from the other shards that share it."""
  worker = os.environ.get("PYTEST_XDIST_WORKER", "")
  shard = os.environ.get("TEST_SHARD_INDEX", "")
  return f"{shlex.join(sys.argv)} {worker} {shard}".strip()


class RunLog:
  """The results of the run so far.

  Attributes:
    listeners: A runner that prints its own summary, such as the pytest plugin, adds itself here.
    interrupted: Whether the run was stopped before its end, as by Ctrl-C.
  """

  close_in = Phase.RESULTS

  def __init__(self) -> None:
    self.listeners: list[Callable[[Report], None]] = []
    self.interrupted = False
    self._has_compared = False
    self._labels: list[tuple[str, str]] = []
    # Each of these is by the value of its flag.
    self._timelines: dict[str, timeline.Timeline] = {}
    self._pages: dict[str, _Page] = {}

  def begin(self, settings: Settings) -> None:
    """Opens the page and starts the timeline that the settings ask for, each only once.

    It raises if either cannot be written, so that no time is spent on the run first.
    """
    if settings.report and settings.report not in self._pages:
      from pyiree_tf_support.reports.page import document

      path = Path(settings.report).expanduser().absolute()
      document.check_destination(path)
      document.read(path)  # Raises if it cannot be added to.
      self._pages[settings.report] = _Page(path)
    if settings.timeline and settings.timeline not in self._timelines:
      timeline.check_destination(settings.timeline)
      self._timelines[settings.timeline] = timeline.Timeline().start()

  @contextlib.contextmanager
  def under_way(self, settings: Settings) -> Iterator[None]:
    """Wraps one comparison, and notes if it is interrupted or raises.

    The first one marks the page as unfinished, so that an older page cannot pass for this run's.
    """
    self.begin(settings)
    if not self._has_compared and not self.listeners:  # A listener has this in its own summary.
      _warn_of_untested_tensorflow()
    self._has_compared = True
    page = self._page_of(settings)
    if page and page.began is None:
      page.began = time.time()
      page.write(RunStillGoing())
      page.next_write = 0.0  # The first failure does not wait.
    try:
      yield
    except (KeyboardInterrupt, SystemExit):
      self.interrupted = True
      raise
    except Exception as error:
      import unittest  # It is slow to import.

      if not isinstance(error, unittest.SkipTest):
        self.add_loss(error, settings)
      raise

  def add_loss(self, error: Exception, settings: Settings) -> None:
    """Notes that a comparison could not be made, so that an older row cannot pass for its own."""
    page = self._page_of(settings)
    if page and not page.lost:
      page.began = page.began or time.time()
      page.lost = RunLostComparison(type(error).__name__)

  def add(self, report: Report, settings: Settings, quietly: bool = False) -> None:
    """Takes a comparison's report. A command that prints the report itself adds it quietly."""
    page = self._page_of(settings)
    if page:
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

  def add_hunt(self, folder: Path, settings: Settings) -> None:
    """Takes a hunt as its folder now has it, in place of what that had before."""
    self.begin(settings)
    page = self._page_of(settings)
    if not page:
      return
    from pyiree_tf_support.reports.page import collect

    page.hunts[folder] = collect.results_below(folder).hunts
    if page.began:
      self.flush()

  def flush(self) -> None:
    """Writes each page now, unless it was written too recently.

    So a failure shows even if the process does not live to its end.
    """
    for page in self._pages.values():
      if time.monotonic() >= page.next_write:
        page.write(RunStillGoing())

  def close(self) -> None:
    """Writes the pages and the timelines, prints the summary, and is then ready for another run."""
    cut_short = self._cut_short()
    pages = [page for page in self._pages.values() if page.began]
    labels = self._labels
    self._labels = []
    self._pages = {}
    self.interrupted = False
    for page in pages:
      page.write(cut_short or page.lost)
    while self._timelines:
      path, started = self._timelines.popitem()
      started.stop()
      started.write(path)
    if labels:
      _say(f"Comparisons by backend:\n{text.format_summary(labels)}")
    for page in pages:
      caution = " (it holds samples of your data)" if page.holds_samples() else ""
      _say(f"Report: {page.path}{caution}")

  def _cut_short(self) -> RunCutShort | None:
    if RUN.signal:
      return RunCutShort(RUN.signal.name)
    return RunCutShort(signal=None) if self.interrupted else None

  def _page_of(self, settings: Settings) -> _Page | None:
    return self._pages.get(settings.report) if settings.report else None


def current() -> RunLog:
  """Returns the log of this process's run."""
  return RUN.part(RunLog)


def _warn_of_untested_tensorflow() -> None:
  warning = tf_release.untested_warning()
  if warning and "tensorflow" in sys.modules:  # Compiled files are validated without it.
    _say(f"Warning: {warning}")


def _say(message: str) -> None:
  print(message, file=sys.stderr)
