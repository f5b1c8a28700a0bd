"""One table for a validation of several files or runtimes, with a row for each."""

from collections.abc import Sequence

from pyiree_tf_support.reports import metrics_table
from pyiree_tf_support.reports.answer import Answer, Severity, answer_of
from pyiree_tf_support.reports.key_figures import KeyFigure, key_figures
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.screen import COLUMNS
from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.terminal import Style

STYLES = {
  Severity.PASS: Style.GREEN,
  Severity.CAUTION: Style.GREEN,
  Severity.INCONCLUSIVE: Style.YELLOW,
  Severity.FAIL: Style.RED,
  Severity.BROKEN: Style.RED,
}
_GAP = "  "
# In columns. With this, the runtime, the verdict, the size and one metric always fit on a line.
_LONGEST_NAME = 24
_VERDICT = 2  # The verdict's place in a row.
_WITH_ONE_METRIC = 5  # How many cells a row has, up to its first metric.


def lines(outcomes: Sequence[Outcome], reference_kind: str | None, colour: bool) -> list[str]:
  """Returns the table, with as many metrics as fit. A name that does not fit gets its own line."""
  rows = _rows(outcomes, reference_kind)
  while len(rows[0]) > _WITH_ONE_METRIC and _width(rows) > COLUMNS:
    rows = [row[:-1] for row in rows]
  names_stand_apart = _width(rows) > COLUMNS
  names = [row[0] for row in rows]
  if names_stand_apart:
    rows = [["", *row[1:]] for row in rows]
  widths = _widths(rows)
  found = [terminal.styled(_line(rows[0], widths, None, colour=False), Style.BOLD, colour)]
  for number, outcome in enumerate(outcomes, 1):
    if names_stand_apart and names[number] != names[number - 1]:
      found.append(_GAP + terminal.shortened(names[number], COLUMNS - len(_GAP)))
    found.append(_line(rows[number], widths, STYLES.get(answer_of(outcome).severity), colour))
  return found


def figure_text(figure: KeyFigure, reference_kind: str | None) -> str:
  """Returns a figure's value, beside the source's if that has one."""
  if figure.source is None:
    return figure.value
  return f"{figure.value} ({metrics_table.word_for(reference_kind)} {figure.source})"


def _rows(outcomes: Sequence[Outcome], reference_kind: str | None) -> list[list[str]]:
  figures = [
    {each.name: each for each in reversed(key_figures(outcome, reference_kind))}
    for outcome in outcomes
  ]
  metrics = list(dict.fromkeys(name for of_one in figures for name in reversed(of_one)))
  rows = [["file", "runtime", "verdict", "size", *map(_short, metrics)]]
  for outcome, of_one in zip(outcomes, figures, strict=True):
    row = [
      terminal.harmless(outcome.file),
      _short(outcome.runtime or ""),
      _verdict(outcome, answer_of(outcome)),
      metrics_table.file_size(outcome.file_bytes) if outcome.file_bytes else "",
    ]
    row += [figure_text(of_one[name], reference_kind) if name in of_one else "" for name in metrics]
    rows.append(row)
  return rows


def _short(name: str) -> str:
  return terminal.shortened(terminal.harmless(name), _LONGEST_NAME)


def _verdict(outcome: Outcome, answer: Answer) -> str:
  if outcome.known_failure is not None:
    return "fails, as is known"
  if answer.severity in (Severity.FAIL, Severity.BROKEN):
    return f"fails: {answer.label}"
  return answer.verb


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
  return [max(map(terminal.width, column)) for column in zip(*rows, strict=True)]


def _width(rows: Sequence[Sequence[str]]) -> int:
  return sum(len(_GAP) + each for each in _widths(rows))


def _line(row: Sequence[str], widths: Sequence[int], style: Style | None, colour: bool) -> str:
  line = ""
  for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
    shown = terminal.styled(cell, style, colour) if place == _VERDICT else cell
    line += _GAP + shown + " " * (width - terminal.width(cell))
  return line.rstrip()
