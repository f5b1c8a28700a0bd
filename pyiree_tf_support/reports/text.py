"""Reports as text."""

import collections
from collections.abc import Iterable, Sequence

from pyiree_tf_support.reports.outcome import Outcome, Report
from pyiree_tf_support.support.errors import Status

XLA_ROUTE = "by the XLA route, with shapes specialised"


def format_report(report: Report) -> str:
  """Returns what went wrong, and then a line for each backend."""
  reference = report.reference
  shown = [reference] * (not reference) + list(report.values())
  explained = [o for o in shown if o.details and (not o or o.accepted)]
  blocks = [*report.problems, *map(explanation, explained)]
  blocks += [f"Warning: {warning}" for warning in report.warnings]
  blocks.append(table([("", o.backend_id, status_line(o)) for o in shown]))
  notes = [f"Note on {o.backend_id}: {n}." for o in shown if o not in explained for n in o.notes]
  blocks += ["\n".join(notes)] * bool(notes)
  if not report and report.artifacts_dir:  # Stored traces are judged with no seed and no folder.
    saved = f"Traces and logs: {report.artifacts_dir}"
    blocks.append(f"Inputs were seeded with --seed={report.seed}. {saved}")
  return "\n\n".join(blocks)


def explanation(outcome: Outcome) -> str:
  lines = list(outcome.details)
  if outcome.detour:
    lines.append(f"That was on the XLA route. On the SavedModel route: {outcome.detour}")
  lines += [note[0].upper() + note[1:] for note in outcome.notes]
  if outcome.diagnosis:
    lines += outcome.diagnosis.lines
  return "\n  ".join(lines)


def status_line(outcome: Outcome) -> str:
  line = str(outcome.status)
  if outcome.stage and outcome.status != Status.MISMATCH:
    line += f" at {outcome.stage}"
  if outcome.summary:
    line += f": {outcome.summary}"
  if outcome.route == "xla" and outcome.status == Status.MATCH:
    line += f" ({XLA_ROUTE})"
  if outcome.known_failure is not None:
    line += f" (known failure: {outcome.known_failure})"
  if outcome.accepted:
    line += " (rounding, accepted by --accept_rounding)"
  return line


def table(rows: Sequence[Sequence[str]]) -> str:
  widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
  lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
  return "\n".join(lines)


def format_timings(report: Report) -> str:
  """Returns each call's median time on each backend, its spread, and its ratio to the reference."""
  reference = {timing["index"]: timing["median"] for timing in report.reference.timings}
  rows = []
  for outcome in (report.reference, *report.values()):
    for timing in outcome.timings:
      base = reference.get(timing["index"])
      ratio = f"{timing['median'] / base:.2f}x" if base else "-"
      times = (f"{timing[name] * 1e3:.3f} ms" for name in ("median", "spread"))
      rows.append((timing["index"], (timing["call"], outcome.backend_id, *times, ratio)))
  header = ("call", "backend", "median", "spread (IQR)", "time / reference")
  return table([header, *(row for _, row in sorted(rows, key=lambda row: row[0]))])


def summary_label(outcome: Outcome) -> str:
  """Returns how an outcome is counted in a run's summary."""
  if outcome.known_failure is not None:
    return f"{outcome.status} (known)"
  if outcome.accepted:
    return f"{outcome.status} (accepted rounding)"
  if outcome.status == Status.SKIPPED:
    return f"skipped ({outcome.summary})"
  by_xla = outcome.route == "xla" and outcome.status in (Status.MATCH, Status.MISMATCH)
  return f"{outcome.status} {XLA_ROUTE}" if by_xla else str(outcome.status)


def format_summary(labels: Iterable[tuple[str, str]]) -> str:
  """Counts `(backend id, summary label)` pairs, a line for each backend."""
  counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
  for backend_id, label in labels:
    counts[backend_id][label] += 1
  rows = [
    ("", backend_id, "; ".join(f"{count} {label}" for label, count in sorted(counter.items())))
    for backend_id, counter in counts.items()
  ]
  return table(rows)
