"""The page that `--report` asks for. Each process adds its own results to it."""

import contextlib
import dataclasses
import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pyiree_tf_support.reports.outcome import Report
from pyiree_tf_support.reports.page import document, entries
from pyiree_tf_support.support import run
from pyiree_tf_support.support.settings import Settings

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
  interrupted: bool = False
  next_write: float = 0.0

  def write(self, ending: str | None) -> None:
    start = time.monotonic()
    shard = [os.environ.get(name, "") for name in ("PYTEST_XDIST_WORKER", "TEST_SHARD_INDEX")]
    run = document.Run(f"{shlex.join(sys.argv)} {' '.join(shard)}".strip(), self.began, ending)
    document.add(self.path, [entries.of_report(*timed) for timed in self.reports], run)
    self.next_write = start + (time.monotonic() - start) / _SHARE_OF_TIME


_pages: dict[str, _Page] = {}
_UNFINISHED = "has not finished: it was cut short, or is still going"


def begin(settings: Settings) -> None:
  """Refuses a page that cannot be written, before the run has been spent."""
  if settings.report and settings.report not in _pages:
    path = Path(settings.report).expanduser().absolute()
    document.check_destination(path)
    document.read(path)
    _pages[settings.report] = _Page(path)


@contextlib.contextmanager
def under_way(settings: Settings) -> Iterator[None]:
  """Marks a comparison, so that an older page cannot pass for the result of this run."""
  page = _pages.get(settings.report or "")
  if page and page.began is None:
    page.began = time.time()
    page.write(_UNFINISHED)
    page.next_write = 0.0
  try:
    yield
  except (KeyboardInterrupt, SystemExit):
    interrupt()
    raise


def interrupt() -> None:
  for page in _pages.values():
    page.interrupted = True


def add(report: Report, settings: Settings) -> None:
  if settings.report:
    begin(settings)
    _pages[settings.report].reports.append((report, time.time()))
    if not report:
      flush()


def flush() -> None:
  """Shows a failure now, in case the process does not live to its end."""
  for page in _pages.values():
    if time.monotonic() >= page.next_write:
      page.write(_UNFINISHED)


def finish() -> list[Path]:
  """Writes the pages, and returns where they are."""
  written = []
  while _pages:
    page = _pages.popitem()[1]
    if page.reports or page.began:
      cause = run.stopped_by() or ("an interruption" if page.interrupted else None)
      page.write(cause and f"was cut short by {cause}")
      written.append(page.path)
  return written
