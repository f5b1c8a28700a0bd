"""The page that `--report` asks for. Each process adds its results as it ends."""

import time
from pathlib import Path

from pyiree_tf_support.backends.settings import Settings
from pyiree_tf_support.reports.outcome import Report
from pyiree_tf_support.reports.page import document, entries

# Reports are kept whole, since the end of a test can still add a problem to its last one.
_pages: dict[str, tuple[Path, list[tuple[Report, float]]]] = {}


def begin(settings: Settings) -> None:
  """Refuses a page that cannot be written, before the run has been spent."""
  if settings.report and settings.report not in _pages:
    path = Path(settings.report).expanduser().absolute()
    document.check_destination(path)
    document.read(path)
    _pages[settings.report] = (path, [])


def add(report: Report, settings: Settings) -> None:
  if settings.report:
    begin(settings)
    _pages[settings.report][1].append((report, time.time()))


def finish() -> list[Path]:
  """Writes the pages, and returns where they are."""
  written = []
  while _pages:
    path, reports = _pages.popitem()[1]
    if reports:
      document.add(path, [entries.of_report(*timed) for timed in reports])
      written.append(path)
  return written
