"""The worst classes of a validation, and the confusions that a target adds, as text."""

from collections.abc import Iterable, Mapping
from typing import Any

from pyiree_tf_support.reports import metrics_table
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.text import table

# How many classes are shown, and how many confusions. The JSON has them all.
_ROWS_SHOWN = 5
_CONFUSIONS_SHOWN = 3


def blocks(outcomes: Iterable[Outcome], reference_kind: str | None) -> list[str]:
  """Returns a short table for each output that has a class to look at."""
  reference = metrics_table.word_for(reference_kind)
  found = []
  for outcome in outcomes:
    for output, classes in outcome.classes.items():
      if any(_falls_short(row) for row in classes["rows"]):
        found.append(_block(f"{output} in {outcome.backend_id}", classes, reference))
  return found


def _falls_short(row: Mapping[str, Any]) -> bool:
  """Whether a class does worse than the reference's, or with no such figure is not perfect."""
  best = 1 if row["reference"] is None else row["reference"]
  return row["score"] is not None and row["score"] < best


def _block(subject: str, classes: Mapping[str, Any], reference: str) -> str:
  metric, every = classes["metric"], classes["rows"]
  shown = [row for row in every if _falls_short(row)][:_ROWS_SHOWN]
  has_reference = any(row["reference"] is not None for row in shown)
  rows = [["", "class", "count", metric, reference if has_reference else ""]]
  for row in shown:
    scores = [row["score"], row["reference"]]
    cells = ["" if each is None else metrics_table.formatted(metric, each) for each in scores]
    rows.append(["", row["name"], f"{row['count']:,}", *cells])
  lines = [f"The worst {len(shown)} of {len(every):,} classes of {subject}:", table(rows)]
  confusions = [
    f"{each['truth']} taken for {each['taken_for']} (+{each['count']:,})"
    for each in classes["confusions"][:_CONFUSIONS_SHOWN]
  ]
  if confusions:
    lines.append(f"  Added confusions: {', '.join(confusions)}.")
  return "\n".join(lines)
