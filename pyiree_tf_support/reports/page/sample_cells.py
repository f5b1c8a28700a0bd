"""The worst samples in a page's cells. They are the user's data, so a page says if it has any."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.samples.panels import FORMAT_VERSION

# What all the samples may add to one page. A browser holds the whole page in memory.
MAX_BYTES = 50 << 20

# One comparison, as `entries.py` makes it.
_Entry = dict[str, Any]


def of_outcome(outcome: Outcome) -> list[dict[str, Any]]:
  """Returns a cell's `samples`: those of each method, in a form that this release can draw."""
  by_method = outcome.methods or {"": outcome}
  return [
    {**each.samples, "method": method}
    for method, each in by_method.items()
    if each.samples and each.samples["format_version"] <= FORMAT_VERSION
  ]


def may_show_bug_report(report: Report, outcome: Outcome) -> bool:
  """A bug report's script has an op's inputs. In a validation, those come from the user's data."""
  return not report.dataset or report.is_made_up or bool(of_outcome(outcome))


def remove_from(report: Report) -> bool:
  """Takes the samples out of a report, and returns whether it had any."""
  outcomes = [*report.values(), *(each for one in report.values() for each in one.methods.values())]
  had_any = any(outcome.samples for outcome in outcomes)
  for outcome in outcomes:
    outcome.samples = None
  return had_any


def _cells_in(entries: Iterable[_Entry]) -> list[dict[str, Any]]:
  return [cell for entry in entries for cell in entry["cells"].values() if cell.get("samples")]


def are_in(entries: Iterable[_Entry]) -> bool:
  return any(each["worst"] for cell in _cells_in(entries) for each in cell["samples"])


def limit(entries: Sequence[_Entry]) -> None:
  """Drops the samples that a page has no room for. Failures keep theirs first, then the newest."""
  newest_first = sorted(entries, key=lambda entry: entry["time"], reverse=True)
  room = MAX_BYTES
  for cell in sorted(_cells_in(newest_first), key=lambda cell: not cell.get("failed")):
    size = len(json.dumps(cell["samples"]))
    if size <= room:
      room -= size
    else:
      cell["samples"] = [{**each, "worst": [], "has_no_room": True} for each in cell["samples"]]
