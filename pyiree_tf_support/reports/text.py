"""Outcomes as text."""

import collections
from collections.abc import Iterable, Sequence

from pyiree_tf_support.reports import layer_table
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.errors import Status

XLA_ROUTE = "by the XLA route, with shapes specialised"

DETOURED = (
  "the stock tools (iree-import-tf and iree-compile) fail on this model, so what matched is not "
  "what you would ship."
)


def explanation(outcome: Outcome, with_layers: bool = True) -> str:
  lines = list(outcome.details)
  if outcome.detour:
    lines.append(f"That was on the XLA route. On the SavedModel route: {outcome.detour}")
  lines += [note[0].upper() + note[1:] for note in outcome.notes]
  if outcome.diagnosis:
    lines += outcome.diagnosis.lines
  if with_layers and outcome.diagnosis and (layers := outcome.diagnosis.layers):
    worst = layer_table.worst_rows(layers)
    lines += [f"The worst {len(worst)} of its {len(layers)} ops:"] * (len(worst) < len(layers))
    lines += table([("", *row) for row in layer_table.cells(worst)]).splitlines()
  return "\n  ".join(lines)


def detour_note(outcome: Outcome) -> str | None:
  """A user who ships with IREE's own importer must know that it is not what has matched."""
  if outcome.status != Status.MATCH or not (outcome.detour or "").startswith(Status.UNSUPPORTED):
    return None
  return (
    f"{DETOURED}\n  It went through XLA, compiled for these very shapes "
    "and with its weights as arguments.\n  Try --static_shapes, which gives the stock tools fixed "
    f"shapes.\n  They said: {outcome.detour}"
  )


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


def clipping(clipped: int, total: int) -> str:
  return (
    f"had {clipped:,} of {total:,} input values ({clipped / total:.1%}) clipped, since they lay "
    "outside the range of its integers. Was it calibrated on data with another scaling?"
  )
