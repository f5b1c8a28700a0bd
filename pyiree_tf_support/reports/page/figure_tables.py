"""All the figures of one file's validation, as the tables that `figures.js` shows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyiree_tf_support.reports import metrics_table
from pyiree_tf_support.reports.answer import answer_of
from pyiree_tf_support.reports.metrics_table import formatted
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.values import metrics, task_metrics

_MAX_ROWS = 1000  # Of one table: all of ImageNet's classes. The JSON has the rest.
_UNKNOWN = "–"

_Fields = Mapping[str, Any]  # A part of an outcome, as it is stored.


class FigureTable(NamedTuple):
  """One table.

  Attributes:
    kind: Its class in the style sheet.
    rows: The headings, and then the rows.
    bars: For each row a length from 0 to 1, if the table has bars.
  """

  kind: str
  title: str
  rows: Sequence[Sequence[str]]
  bars: Sequence[float | None] = ()
  remark: str | None = None


def of(outcome: Outcome, reference_kind: str | None) -> list[FigureTable]:
  """Returns the tables that an outcome has figures for, the most telling first."""
  reference = metrics_table.word_for(reference_kind)

  def of_output(output: str) -> str:
    return f" of {output}" if len(outcome.metrics) > 1 else ""

  found = []
  if outcome.methods:
    rows = [[name, answer_of(each).label] for name, each in outcome.methods.items()]
    found.append(FigureTable("methods", "Methods", [["method", "verdict"], *rows]))
  for output, classes in outcome.classes.items():
    found += _class_tables(classes, of_output(output), reference)
  for output, changes in outcome.changes.items():
    found += _change_tables(changes, of_output(output))
  for output, steps in outcome.steps.items():
    found.append(_step_table(steps, output))
  for output in outcome.metrics:
    rows = _metric_rows(outcome, output, reference)
    worst = outcome.worst_samples.get(output)
    remark = f"The worst sample is {worst}." if worst else None
    found.append(FigureTable("all-metrics", f"All metrics{of_output(output)}", rows, (), remark))
  for figures in outcome.runtime_figures:
    rows = [[name.replace("_", " "), _plain(value)] for name, value in figures.items()]
    found.append(
      FigureTable("of-runtime", "What the runtime measured", [["figure", "value"], *rows])
    )
  return [_bounded(table) for table in found if len(table.rows) > 1]


def _bounded(table: FigureTable) -> FigureTable:
  """Returns a table less its empty columns, and with no more rows than a page should hold."""
  header, *rows = table.rows
  filled = [at for at in range(len(header)) if any(row[at] for row in rows)]
  kept = [[row[at] for at in filled] for row in [header, *rows[:_MAX_ROWS]]]
  remark = table.remark
  if len(rows) > _MAX_ROWS:
    remark = f"These are the first {_MAX_ROWS:,} of {len(rows):,}. The JSON result has them all."
  return table._replace(rows=kept, bars=table.bars[:_MAX_ROWS], remark=remark)


def _text(metric: str, value: float | None) -> str:
  if value is None:
    return ""
  return f"{value:,.0f}" if metric in metrics.COUNTS else formatted(metric, value)


def _class_tables(classes: _Fields, subject: str, reference: str) -> Iterator[FigureTable]:
  metric = classes["metric"]
  rows = [["class", "count", metric.replace("_", " "), reference]]
  for row in classes["rows"]:
    scores = [_text(metric, row["score"]) or _UNKNOWN, _text(metric, row["reference"])]
    rows.append([row["name"], f"{row['count']:,}", *scores])
  bars = [row["score"] for row in classes["rows"]]
  yield FigureTable("classes", f"Classes{subject}, the worst first", rows, bars)
  rows = [["class", "is taken for", "more often by"]]
  for each in classes["confusions"]:
    rows.append([each["truth"], each["taken_for"], f"{each['count']:,}"])
  yield FigureTable("confusions", f"Confusions{subject} that the file adds", rows)


def _change_tables(changes: _Fields, subject: str) -> Iterator[FigureTable]:
  rows = [["class", "before", "after", "now wrong", "now right"]]
  for each in [changes["overall"], *changes["classes"]]:
    name = "all" if each["label"] is None else str(each["label"])
    if each["has_dropped"]:
      name += " (dropped)"
    scores = [formatted("accuracy", each[key]) for key in ("reference_accuracy", "accuracy")]
    rows.append([name, *scores, f"{each['now_wrong']:,}", f"{each['now_right']:,}"])
  yield FigureTable("changes", f"What changed in the accuracy{subject}", rows)
  columns = ["sample", "label", "before", "after"]
  for key, title in (("now_wrong", "now wrong"), ("now_right", "now right")):
    rows = [[str(sample[column]) for column in columns] for sample in changes[key]]
    yield FigureTable("changed", f"Samples{subject} that are {title}", [columns, *rows])


def _step_table(steps: Sequence[Mapping[str, float]], output: str) -> FigureTable:
  names = list(dict.fromkeys(name for step in steps for name in step if name != "step"))
  rows = [[str(step["step"]), *(_text(name, step.get(name)) for name in names)] for step in steps]
  return FigureTable("steps", f"Steps of {output}", [["step", *names], *rows])


def _metric_rows(outcome: Outcome, output: str, reference: str) -> list[list[str]]:
  """Returns each metric under the name that a requirement gives it, beside the reference's."""
  values = outcome.metrics[output]
  beside = {task_metrics.reference_of(name) for name in values}
  rows = [["metric", "file", reference, "95% interval"]]
  for name, value in values.items():
    if name in beside:
      continue
    interval = outcome.intervals.get(output, {}).get(name)
    ends = [_text(name, interval[end]) or _UNKNOWN for end in ("low", "high")] if interval else []
    of_reference = _text(name, values.get(task_metrics.reference_of(name)))
    rows.append([name, _text(name, value), of_reference, " to ".join(ends)])
  return rows


def _plain(value: object) -> str:
  """Returns one of a runtime's figures, which may be any JSON value, as text."""
  if isinstance(value, bool):
    return "yes" if value else "no"
  if isinstance(value, int):
    return f"{value:,}"
  if isinstance(value, Mapping):
    return ", ".join(f"{name}: {_plain(each)}" for name, each in value.items()) or "none"
  if isinstance(value, list | tuple):
    return "\n".join(_plain(each) for each in value) or "none"
  return _UNKNOWN if value is None else str(value)
