"""A validation as the plain data that `validations.js` shows."""

from collections.abc import Callable

from pyiree_tf_support.reports import metrics_table, text
from pyiree_tf_support.reports.answer import answer_of
from pyiree_tf_support.reports.key_figures import KeyFigure, key_figures
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.page import figure_tables
from pyiree_tf_support.reports.report import Report

# Shortens the paths in a text.
Shortener = Callable[[str], str]

_COMMAND = "validate "  # The command names its test so. The rest of that name is the source's path.


def of_report(report: Report, short: Shortener) -> dict[str, object]:
  """Returns what all the files of a validation share."""
  samples = report.dataset or ""
  counts = [each["samples"] for outcome in report.values() for each in outcome.metrics.values()]
  if counts:
    samples = f"{max(counts):,} {'sample' if max(counts) == 1 else 'samples'} of {samples}"
  is_command = report.test.startswith(_COMMAND)
  return {
    "source": report.module,
    "samples": short(samples),
    "test": ", ".join(report.methods) if is_command else report.test,
    "against": metrics_table.word_for(report.reference_kind),
    "notes": [short(note) for note in report.notes],
  }


def of_outcome(outcome: Outcome, report: Report, short: Shortener) -> dict[str, object]:
  """Returns the row of one file on one runtime, and what it shows when it is opened."""
  answer = answer_of(outcome)
  # An earlier release did not store which of its files a warning is about.
  warnings = answer.warnings if outcome.answer else report.warnings
  return {
    "name": outcome.file,
    "path": short(outcome.file_path or ""),
    "runtime": outcome.runtime,
    "label": answer.label,
    "severity": str(answer.severity),
    "size": metrics_table.file_size(outcome.file_bytes) if outcome.file_bytes else None,
    "figures": [_key_figure(each) for each in key_figures(outcome, report.reference_kind)],
    "headline": short(answer.headline),
    "why": [short(sentence) for sentence in answer.why],
    "advice": [short(sentence) for sentence in answer.advice],
    "code": answer.code,
    "warnings": [short(warning) for warning in warnings],
    "notes": [short(note) for note in answer.notes],
    "tables": [each._asdict() for each in figure_tables.of(outcome, report.reference_kind)],
    "vouches": text.where_it_ran(outcome),
  }


def _key_figure(figure: KeyFigure) -> dict[str, str | None]:
  name = f"{figure.name} of {figure.output}" if figure.output else figure.name
  return {"name": name, "value": figure.value, "reference": figure.source}
