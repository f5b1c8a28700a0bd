"""Reports as the plain data that the page shows, and merging those of several processes."""

import functools
import os
import shlex
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.reports import layer_table, metrics_table, text
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.page import paths
from pyiree_tf_support.reports.report import Report, metrics_heading
from pyiree_tf_support.support.errors import Status

Entry = dict[str, Any]

BUG_REPORT, MAX_BUG_REPORT_BYTES = "report.md", 100_000

_MAX_TEXT = 20_000
_MAX_TIMINGS = 200
_MAX_LAYERS = 2000
_MAX_SOURCE_BYTES = 1 << 20
_CONTEXT_LINES = 3


def bug_report_in(reproducer: Path) -> bytes:
  """Returns the start of a reproducer's report, which is empty if there is none."""
  try:
    with open(reproducer / BUG_REPORT, "rb") as file:
      return file.read(MAX_BUG_REPORT_BYTES + 1)
  except (OSError, ValueError):
    return b""


def of_report(report: Report, time: float, read: Callable[[Path], bytes] = bug_report_in) -> Entry:
  """Returns what the page shows of one comparison, which ended at `time`.

  Args:
    read: Takes the place of `bug_report_in` where the artifacts may have moved since.
  """
  explained = any(outcome.details for outcome in (report.reference, *report.values()))
  rows = metrics_table.rows(report.values())
  source = report.function_source if explained and not report.dataset else None
  short = paths.ShortPaths(report)
  cell = functools.partial(_cell, time=time, short=short, read=read)
  return {
    "key": [str(report.test), str(report.module), str(report.function), paths.place(report)],
    "time": float(time),
    "reference": {"backend": report.reference.backend_id, **cell(report.reference)},
    "cells": {name: cell(outcome) for name, outcome in report.items()},
    **_without_blanks(
      problems=list(map(short, report.problems)),
      warnings=list(map(short, report.warnings)),
      metrics=rows and {"heading": metrics_heading(report), "rows": rows},
      seed=report.seed,
      request=report.request,
      model=report.model,
      folder=report.model and report.artifacts_dir,
      artifacts=explained and short.artifacts,
      file=short(paths.file_of(report)),
      methods=list(map(str, report.methods)),
      location=short(report.function_location or ""),
      source=source and textwrap.dedent(source[:_MAX_TEXT]),
    ),
  }


def _cell(
  outcome: Outcome, time: float, short: paths.ShortPaths, read: Callable[[Path], bytes]
) -> dict[str, Any]:
  cell = _without_blanks(
    status=str(outcome.status),
    failed=not outcome,
    excuse="known" if outcome.known_failure is not None else outcome.accepted and "accepted",
    line=short(text.status_line(outcome)[:_MAX_TEXT]),
    route=outcome.route,
    message=short(text.explanation(outcome, with_layers=False)[:_MAX_TEXT]),
    errors=outcome.error_map,
    timings=outcome.timings[:_MAX_TIMINGS],
    setup=outcome.timings and outcome.timing_setup,
    trace=outcome.details and short(outcome.trace_dir or ""),
  )
  if found := outcome.diagnosis:
    script = found.reproducer and short(os.path.join(found.reproducer, "run.sh"))
    written = read(Path(found.reproducer)) if found.reproducer else b""
    cell["diagnosis"] = _without_blanks(
      verdict=found.verdict,
      op=found.op_type and f"{found.op_type} {found.op_name!r}",
      op_type=found.op_type,
      source=short(found.source or ""),
      excerpt=found.source and _excerpt(found.source, time),
      # A download from CI often loses the permission to execute.
      command=script and shlex.join(["sh", script]),
      # Half a script is of no use to a tracker.
      report=len(written) <= MAX_BUG_REPORT_BYTES and written.decode(errors="replace"),
      reason=short(found.reason or ""),
      layers=found.layers and _layers(found.layers[:_MAX_LAYERS]),
    )
  return cell


def _layers(rows: Sequence[layer_table.Row]) -> dict[str, Any]:
  points = [[row["own_snr_db"], row["snr_db"], row["clipped"], row["finding"]] for row in rows]
  return {"points": points, "cells": layer_table.cells(rows)}


def _without_blanks(**fields: Any) -> dict[str, Any]:
  return {name: value for name, value in fields.items() if value}


def _excerpt(location: str, time: float) -> dict[str, Any] | None:
  """Returns the lines around `file:line`, unless the file has gone or changed since `time`."""
  name, _, number = location.rpartition(":")
  try:
    path, line = Path(name), int(number)
    facts = path.stat()
    if path.suffix != ".py" or facts.st_mtime > time or not 0 < facts.st_size < _MAX_SOURCE_BYTES:
      return None
    lines = path.read_text(encoding="utf-8", errors="replace").split("\n")
  except (OSError, ValueError):
    return None
  first = max(1, line - _CONTEXT_LINES)
  return {"first": first, "marked": line, "lines": lines[first - 1 : line + _CONTEXT_LINES]}


def merge(entries: Iterable[Entry]) -> list[list[Entry]]:
  """Returns a row for each test: the entries, newest first, that hold its newest cells.

  Only a true rerun replaces a failure. A run with other inputs or flags gets a row beside it, and
  so does one of another model, unless that has taken the first one's artifacts folder.
  """
  by_test: dict[tuple[str, ...], dict[object, list[Entry]]] = {}
  models: dict[object, str | None] = {}
  for entry in sorted(entries, key=lambda entry: entry["time"])[::-1]:
    key, request = tuple(entry["key"]), entry.get("request") or f"seed {entry.get('seed', 0)}"
    model = models.setdefault((key, request, entry.get("folder")), entry.get("model"))
    by_test.setdefault(key, {}).setdefault((request, model), []).insert(0, entry)
  rows = []
  for key in sorted(by_test):
    covered: set[str] = set()
    found = map(_newest_cells, by_test[key].values())
    for age, row in enumerate(sorted(found, key=lambda row: row[0]["time"], reverse=True)):
      ran = {n for e in row for n, cell in e["cells"].items() if cell["status"] != Status.SKIPPED}
      if not age or verdict(row) == "failed" or not ran <= covered:
        rows.append(row)
      covered |= ran
  return rows


def _newest_cells(entries: list[Entry]) -> list[Entry]:
  entries = sorted(entries, key=lambda entry: entry["time"])[::-1]
  holders: dict[str, Entry] = {}
  # A shard that lacks a device must not hide the result of one that has it.
  for skipped in (False, True):
    for entry in entries:
      for name, cell in entry["cells"].items():
        if (cell["status"] == Status.SKIPPED) == skipped:
          holders.setdefault(name, entry)
  kept = [
    {**entry, "cells": {n: cell for n, cell in entry["cells"].items() if holders[n] is entry}}
    for entry in entries
  ]
  return kept[:1] + [entry for entry in kept[1:] if entry["cells"]]


def verdict(row: list[Entry]) -> str:
  """Returns `failed`, `passed`, or `skipped` for a test that was only compiled."""
  cells = [cell for entry in row for cell in entry["cells"].values()]
  references = [entry["reference"] for entry in row]
  if any(e.get("problems") for e in row) or any(c.get("failed") for c in cells + references):
    return "failed"
  return "passed" if any(cell["status"] != Status.SKIPPED for cell in cells) else "skipped"
