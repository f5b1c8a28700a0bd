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


def fill(cell: dict[str, Any], outcome: Outcome, report: Report) -> None:
  """Gives a validation's cell the samples of each method. With none, it keeps no data at all."""
  by_method = outcome.methods or {"": outcome}
  samples = [
    {**each.samples, "method": method}
    for method, each in by_method.items()
    if each.samples and each.samples["format_version"] <= FORMAT_VERSION
  ]
  if samples:
    cell["samples"] = samples
  if not _has_samples(cell) and not report.is_made_up:
    _drop_bug_report(cell)


def _has_samples(cell: dict[str, Any]) -> bool:
  return any(each["worst"] for each in cell.get("samples", ()))


def _drop_bug_report(cell: dict[str, Any]) -> None:
  """A reproducer's report has a script with an op's inputs, which come from a sample."""
  cell.get("diagnosis", {}).pop("report", None)


def remove_from(entries: Iterable[_Entry]) -> None:
  """Leaves the entries as if no samples had been asked for."""
  for cell in _cells_in(entries):
    del cell["samples"]
    _drop_bug_report(cell)


def _cells_in(entries: Iterable[_Entry]) -> list[dict[str, Any]]:
  return [cell for entry in entries for cell in entry["cells"].values() if cell.get("samples")]


def are_in(entries: Iterable[_Entry]) -> bool:
  return any(_has_samples(cell) for cell in _cells_in(entries))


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
      _drop_bug_report(cell)
