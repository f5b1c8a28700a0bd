"""What a whole run prints and writes: warnings as they come, then a summary, timeline and page."""

import sys
from collections.abc import Callable

from pyiree_tf_support.engine import run_page
from pyiree_tf_support.reports import text
from pyiree_tf_support.reports.outcome import Report
from pyiree_tf_support.support import run
from pyiree_tf_support.support import timeline as timelines
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.support.timeline import Timeline

# A runner that prints its own summary, such as the pytest plugin, adds itself here.
listeners: list[Callable[[Report], None]] = []

_labels: list[tuple[str, str]] = []
_timelines: dict[str, Timeline] = {}


def begin(settings: Settings) -> None:
  """Called before each comparison."""
  run.on_exit(run.Phase.RESULTS, finish)
  run_page.begin(settings)
  if settings.timeline and settings.timeline not in _timelines:
    timelines.check_destination(settings.timeline)
    _timelines[settings.timeline] = Timeline().start()


def add(report: Report, settings: Settings) -> None:
  """Called after each comparison."""
  run_page.add(report, settings)
  if report:  # A failure's message has all of this already.
    for warning in report.warnings:
      _say(f"Warning in {report.test}: {warning}")
    for outcome in report.values():
      if outcome.accepted:
        _say(f"{report.test}: {outcome.backend_id} {text.status_line(outcome)}")
  if report.reference.timings:
    _say(f"\nTimes of {report.test}:\n{text.format_timings(report)}")
  for listener in listeners:
    listener(report)
  if not listeners:
    _labels.extend((outcome.backend_id, text.summary_label(outcome)) for outcome in report.values())


def _say(message: str) -> None:
  print(message, file=sys.stderr)


def finish() -> None:
  pages = run_page.finish()
  while _timelines:
    path, timeline = _timelines.popitem()
    timeline.stop()
    timeline.write(path)
  if _labels:
    _say(f"Comparisons by backend:\n{text.format_summary(_labels)}")
    _labels.clear()
  for page in pages:
    _say(f"Report: {page}")
