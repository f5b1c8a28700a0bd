"""Reports as the plain data that the page shows, and merging those of several processes.

An *entry* is one comparison, and a *cell* is one backend's outcome in it. A *row* of the page is
a list of entries for one test, since shards and reruns may each have run other backends.
"""

import enum
import os
import shlex
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict
from pyiree_tf_support.reports import layer_table, metrics_table, text
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.page import paths, sample_cells, validations
from pyiree_tf_support.reports.report import Report, metrics_heading
from pyiree_tf_support.support.errors import Status

# One comparison, as JSON values. Its "cells" are its outcomes, by backend id.
Entry = dict[str, Any]
# Takes a reproducer's folder, and returns the start of its bug report.
BugReportReader = Callable[[Path], bytes]

BUG_REPORT = "report.md"

# A page may hold thousands of tests, so each of these bounds what one of them adds to its size.
MAX_BUG_REPORT_BYTES = 100_000  # A longer one is left out.
_MAX_TEXT = 20_000  # Characters of a message, or of a trace function's source.
_MAX_TIMINGS = 200  # Calls, on each backend.
_MAX_LAYERS = 2000  # Rows in a file's table of layers.

_MAX_SOURCE_BYTES = 1 << 20  # A larger Python file is not read for an excerpt.
_CONTEXT_LINES = 3  # On each side of the line that an excerpt marks.


class RowResult(enum.StrEnum):
  """What became of a test, on all of its backends."""

  FAILED = "failed"
  PASSED = "passed"
  SKIPPED = "skipped"  # It was only compiled.


def bug_report_in(reproducer: Path) -> bytes:
  """Returns the start of a reproducer's report, which is empty if there is none."""
  try:
    with open(reproducer / BUG_REPORT, "rb") as file:
      return file.read(MAX_BUG_REPORT_BYTES + 1)
  except (OSError, ValueError):
    return b""


def of_report(report: Report, time: float, read: BugReportReader = bug_report_in) -> Entry:
  """Returns what the page shows of one comparison, which ended at `time`.

  Args:
    read: Takes the place of `bug_report_in` where the artifacts may have moved since.
  """
  short = paths.ShortPaths(report)
  reference = _cell(report.reference, time, short, read)
  cells = {name: _cell(outcome, time, short, read) for name, outcome in report.items()}
  if report.dataset:
    for name, outcome in report.items():
      cells[name]["validation"] = validations.of_outcome(outcome, report, short)
      sample_cells.fill(cells[name], outcome, report)
  return {
    "key": [str(report.test), str(report.module), str(report.function), paths.place(report)],
    "time": float(time),
    "reference": {"backend": report.reference.backend_id, **reference},
    "cells": cells,
    **_optional_fields(report, short),
  }


def _optional_fields(report: Report, short: paths.ShortPaths) -> dict[str, Any]:
  """Returns the fields of an entry that are left out when they are empty."""
  has_details = any(outcome.details for outcome in (report.reference, *report.values()))
  rows = metrics_table.rows(report.values(), report.reference_kind)
  source = None
  if has_details and report.function_source and not report.dataset:  # A validation's is our own.
    source = textwrap.dedent(report.function_source[:_MAX_TEXT])
  return _without_blanks(
    problems=[short(problem) for problem in report.problems],
    warnings=[short(warning) for warning in report.warnings],
    metrics={"heading": metrics_heading(report), "rows": rows} if rows else None,
    validation=validations.of_report(report, short) if report.dataset else None,
    seed=report.seed,
    request=report.request,
    model=report.model,
    folder=report.artifacts_dir if report.model else None,
    artifacts=short.artifacts if has_details else None,
    file=short(paths.file_of(report)),
    methods=[str(method) for method in report.methods],
    location=short(report.function_location or ""),
    source=source,
  )


def _cell(
  outcome: Outcome, time: float, short: paths.ShortPaths, read: BugReportReader
) -> dict[str, Any]:
  """Returns what the page shows of one backend's outcome."""
  cell = _without_blanks(
    status=str(outcome.status),
    failed=not outcome,
    excuse=_excuse(outcome),
    line=short(text.status_line(outcome)[:_MAX_TEXT]),
    route=outcome.route,
    message=short(_message(outcome)),
    errors=outcome.error_map,
    timings=outcome.timings[:_MAX_TIMINGS],
    setup=outcome.timing_setup if outcome.timings else None,
    trace=short(outcome.trace_dir or "") if outcome.details else None,
  )
  if outcome.diagnosis:
    cell["diagnosis"] = _diagnosis(outcome.diagnosis, time, short, read)
  return cell


def _message(outcome: Outcome) -> str:
  message = text.explanation(outcome, with_layers=False)[:_MAX_TEXT]
  place = text.where_it_ran(outcome)
  return f"{message}\n  This result holds for {place}".strip() if place else message


def _excuse(outcome: Outcome) -> str | None:
  if outcome.known_failure is not None:
    return "known"
  return "accepted" if outcome.accepted else None


def _diagnosis(
  found: Diagnosis, time: float, short: paths.ShortPaths, read: BugReportReader
) -> dict[str, Any]:
  command = None
  bug_report = None
  if found.reproducer:
    # It names the shell, since a download from CI often loses the permission to execute.
    command = shlex.join(["sh", short(os.path.join(found.reproducer, "run.sh"))])
    written = read(Path(found.reproducer))
    if len(written) <= MAX_BUG_REPORT_BYTES:  # Half a script is of no use to a tracker.
      bug_report = written.decode(errors="replace")
  return _without_blanks(
    verdict=found.verdict,
    op=f"{found.op_type} {found.op_name!r}" if found.op_type else None,
    op_type=found.op_type,
    ops=list(dict.fromkeys([*found.op_types, *found.refused])),
    source=short(found.source or ""),
    excerpt=_excerpt(found.source, time) if found.source else None,
    command=command,
    report=bug_report,
    reason=short(found.reason or ""),
    layers=_layers(found) if found.layers else None,
  )


def _layers(found: Diagnosis) -> dict[str, Any]:
  rows = found.layers[:_MAX_LAYERS]
  drawn = ("own_snr_db", "snr_db", "clipped", "finding", "share_of_loss")
  points = [[row[key] for key in drawn] for row in rows]
  ranges_only = Verdict.CALIBRATION in found.causes  # Its shares leave out the weights' rounding.
  return {"points": points, "cells": layer_table.cells(rows), "ranges_only": ranges_only}


def _without_blanks(**fields: Any) -> dict[str, Any]:
  return {name: value for name, value in fields.items() if value}


def _excerpt(location: str, time: float) -> dict[str, Any] | None:
  """Returns the lines around `file:line`, unless the file has gone or changed since `time`."""
  name, _, number = location.rpartition(":")
  try:
    path, line = Path(name), int(number)
    stat = path.stat()
    if path.suffix != ".py" or stat.st_mtime > time or not 0 < stat.st_size < _MAX_SOURCE_BYTES:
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
  by_test: dict[tuple[str, ...], list[Entry]] = {}
  for entry in _newest_first(entries):
    by_test.setdefault(tuple(entry["key"]), []).append(entry)
  rows = []
  for key in sorted(by_test):
    candidates = [_with_newest_cells(reruns) for reruns in _grouped_reruns(by_test[key])]
    rows += _worth_showing(candidates)
  return rows


def _newest_first(entries: Iterable[Entry]) -> list[Entry]:
  """Of two with the same time, the one that was added later counts as the newer."""
  oldest_first = sorted(entries, key=lambda entry: entry["time"])
  return list(reversed(oldest_first))


def _grouped_reruns(entries: Sequence[Entry]) -> list[list[Entry]]:
  """Takes one test's entries, newest first, and groups those of the same request and model."""
  groups: dict[tuple[str, str | None], list[Entry]] = {}
  newest_models: dict[tuple[str, str | None], str | None] = {}  # By request and folder.
  for entry in entries:
    request = entry.get("request") or f"seed {entry.get('seed', 0)}"  # An older one has no hash.
    # A mended model has a new hash, but writes to the same artifacts folder as before. So all the
    # models of one folder count as its newest.
    model = newest_models.setdefault((request, entry.get("folder")), entry.get("model"))
    groups.setdefault((request, model), []).append(entry)
  return list(groups.values())


def _with_newest_cells(reruns: Sequence[Entry]) -> list[Entry]:
  """Returns a row from reruns of one test, which are given newest first.

  Each backend's cell is kept only in the newest entry that ran it, or else in the newest that
  skipped it. An entry with no cell left is dropped, unless it is the newest of all.
  """
  holders: dict[str, Entry] = {}
  # A shard that lacks a device must not hide the result of one that has it.
  for entry in reruns:
    for backend in _backends_that_ran(entry):
      holders.setdefault(backend, entry)
  for entry in reruns:
    for backend in entry["cells"]:
      holders.setdefault(backend, entry)
  row: list[Entry] = []
  for entry in reruns:
    cells = {name: cell for name, cell in entry["cells"].items() if holders[name] is entry}
    is_newest = not row
    if cells or is_newest:
      row.append({**entry, "cells": cells})
  return row


def _worth_showing(rows: Iterable[list[Entry]]) -> list[list[Entry]]:
  """Returns one test's newest row, and each older one that fails or that ran another backend."""
  shown: list[list[Entry]] = []
  covered: set[str] = set()
  for row in sorted(rows, key=lambda row: row[0]["time"], reverse=True):
    ran = {backend for entry in row for backend in _backends_that_ran(entry)}
    is_newest = not shown
    if is_newest or result_of(row) == RowResult.FAILED or not ran <= covered:
      shown.append(row)
    covered |= ran
  return shown


def _backends_that_ran(entry: Entry) -> list[str]:
  return [name for name, cell in entry["cells"].items() if cell["status"] != Status.SKIPPED]


def result_of(row: list[Entry]) -> RowResult:
  """Returns what became of the test in a row of the page."""
  if any(_has_failure(entry) for entry in row):
    return RowResult.FAILED
  if any(_backends_that_ran(entry) for entry in row):
    return RowResult.PASSED
  return RowResult.SKIPPED


def results_of(row: list[Entry]) -> list[RowResult]:
  """Returns what a row adds to the counts: one result, or for a validation one for each file."""
  cells = [cell for entry in row for cell in entry["cells"].values()]
  if not cells or not all(entry.get("validation") for entry in row):
    return [result_of(row)]
  # Each file shares the faults of the whole validation.
  shared = [{**entry, "cells": {}} for entry in row]
  return [result_of([*shared, {**row[0], "cells": {"": cell}}]) for cell in cells]


def _has_failure(entry: Entry) -> bool:
  cells = [entry["reference"], *entry["cells"].values()]
  return bool(entry.get("problems")) or any(cell.get("failed") for cell in cells)
