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
  """Returns an outcome's details, notes and diagnosis, with all but the first line indented."""
  lines = list(outcome.details)
  if outcome.detour:
    lines.append(f"That was on the XLA route. On the SavedModel route: {outcome.detour}")
  lines += [_with_capital(note) for note in outcome.notes]
  if outcome.diagnosis:
    lines += outcome.diagnosis.lines
    if with_layers and outcome.diagnosis.layers:
      lines += _worst_layers(outcome.diagnosis.layers)
  return "\n  ".join(lines)


def _with_capital(note: str) -> str:
  """A note is stored with no capital, since it usually follows "Note on <backend>:"."""
  return note[:1].upper() + note[1:]


def _worst_layers(layers: Sequence[layer_table.Row]) -> list[str]:
  worst = layer_table.worst_rows(layers)
  lines = table([("", *row) for row in layer_table.cells(worst)]).splitlines()
  if len(worst) < len(layers):
    lines.insert(0, f"The worst {len(worst)} of its {len(layers)} ops:")
  return lines


def matched_by_detour(outcome: Outcome) -> bool:
  """Whether the model matched through XLA, after IREE's own tools had refused it."""
  return outcome.status == Status.MATCH and outcome.stock_tools_refused


def detour_note(outcome: Outcome) -> str:
  """Tells a user who ships with IREE's own importer that it is not what has matched."""
  return (
    f"{DETOURED}\n  It went through XLA, compiled for these very shapes "
    "and with its weights as arguments.\n  Try --static_shapes, which gives the stock tools fixed "
    f"shapes.\n  They said: {outcome.detour}"
  )


def where_it_ran(outcome: Outcome) -> str | None:
  """Returns all that a validation's outcome vouches for, as it follows "holds for"."""
  stated = outcome.vouches_for
  if not stated:
    return None
  line = str(stated.get("runtime"))
  if stated.get("version"):
    line += f" ({stated['version']})"
  if stated.get("machine"):
    line += f" on {stated['machine']}"
  if stated.get("oldest_release"):
    line += f". The file needs TensorFlow Lite {stated['oldest_release']} or later"
  elif "oldest_release" in stated:
    line += ". The oldest release that the file needs is not known"
  return f"{line}."


def status_line(outcome: Outcome) -> str:
  """Returns an outcome on one line, such as `error at compile: ...`."""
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
  """Returns rows of cells as text, in columns that line up."""
  widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
  lines = []
  for row in rows:
    padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
    lines.append("  ".join(padded).rstrip())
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
  rows = []
  for backend_id, counter in counts.items():
    counted = [f"{count} {label}" for label, count in sorted(counter.items())]
    rows.append(("", backend_id, "; ".join(counted)))
  return table(rows)


def clipping(clipped: int, total: int) -> str:
  """Returns the warning about inputs outside a quantised range. It follows a backend's name."""
  return (
    f"had {clipped:,} of {total:,} input values ({clipped / total:.1%}) clipped, since they lay "
    "outside the range of its integers. Was it calibrated on data with another scaling?"
  )
