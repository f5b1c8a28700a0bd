"""The outcomes of one comparison, as data and as a message."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from pyiree_tf_support.reports import class_tables, metrics_table
from pyiree_tf_support.reports.answer import with_full_stop
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.summary import Summary
from pyiree_tf_support.reports.text import (
  detour_note,
  explanation,
  matched_by_detour,
  status_line,
  table,
  where_it_ran,
)
from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.text import count

DETAILS = "The details:"  # It parts the summary of a validation from the full report.


@dataclasses.dataclass(eq=False, repr=False)
class Report(Mapping[str, Outcome]):
  """The outcome of each target, by backend id. It is true when the comparison passed.

  Attributes:
    reference: The reference's own outcome, which is `match` when it ran to the end.
    warnings: Reasons why a match here proves less than it seems to.
    problems: Reasons why the test fails that are no backend's doing.
    function_location, function_source: The trace function's `file:line` and text, if it has a file.
    origin: The file of the test, or of the model that a command was given.
    request: A hash of the calls, their inputs and the flags. Only a true rerun has the same.
    model: A hash of the graphs and weights that ran.
    dataset: For a validation, what its samples came from.
    notes: For a validation, how its samples were read.
    onednn: Whether TensorFlow used oneDNN's kernels, whose answers differ on some edge values.
    artifacts_root: The run's `--artifacts_dir`. `artifacts_dir` is the module's folder in it.
    methods: The methods of the model that were called.
    reference_kind: For a validation: `model`, `file`, `outputs`, `function` or `labels`.
    facts: The fact behind each of a validation's warnings and notes. They are not stored.
  """

  test: str
  module: str
  function: str
  reference: Outcome
  outcomes: dict[str, Outcome] = dataclasses.field(default_factory=dict)
  warnings: list[str] = dataclasses.field(default_factory=list)
  problems: list[str] = dataclasses.field(default_factory=list)
  seed: int = 0
  artifacts_dir: str | None = None
  function_location: str | None = None
  function_source: str | None = None
  origin: str | None = None
  request: str | None = None
  onednn: bool | None = None
  model: str | None = None
  dataset: str | None = None
  notes: list[str] = dataclasses.field(default_factory=list)
  artifacts_root: str | None = None
  methods: list[str] = dataclasses.field(default_factory=list)
  reference_kind: str | None = None
  facts: dict[str, Fact] = dataclasses.field(default_factory=dict)

  def summary(self, colour: bool = False) -> str:
    """Returns a validation's answer, why, and what to do, as `pyiree-tf validate` prints them.

    A pass takes at most 8 lines, and a failure of one file 24. `str(report)` has all the details.
    """
    return Summary(self, colour).text()

  def troubles(self) -> list[str]:
    """Returns what fails the test and is no target's doing: each problem, and the reference."""
    if self.reference:
      return list(self.problems)
    return [*self.problems, with_full_stop(f"The reference's error: {self.reference.summary}")]

  def __getitem__(self, backend_id: str) -> Outcome:
    return self.outcomes[backend_id]

  def __iter__(self) -> Iterator[str]:
    return iter(self.outcomes)

  def __len__(self) -> int:
    return len(self.outcomes)

  def __bool__(self) -> bool:
    return bool(self.reference) and not self.problems and all(self.outcomes.values())

  def __str__(self) -> str:
    return format_report(self)

  def __repr__(self) -> str:
    statuses = ", ".join(f"{name}={outcome.status}" for name, outcome in self.items())
    return f"Report({statuses})"


class ComparisonError(AssertionError):
  """A comparison failed. `.report` has the outcome of every backend."""

  def __init__(self, report: Report) -> None:
    super().__init__(report)
    self.report = report
    message = str(report)
    if report.reference_kind:  # It is a validation, whose answer comes first.
      message = f"{Summary(report, is_followed=True).text()}\n\n{DETAILS}\n\n{message}"
    self.args = (message,)

  def __reduce__(self) -> tuple[type, tuple[Report]]:
    return type(self), (self.report,)


def format_report(report: Report) -> str:
  """Returns what went wrong, and then a line for each backend."""
  shown = list(report.values())
  if not report.reference:
    shown.insert(0, report.reference)
  explained = [outcome for outcome in shown if _needs_explaining(outcome)]
  blocks = [*format_metrics(report), *report.problems]
  blocks += [explanation(outcome) for outcome in explained + _other_method_failures(shown)]
  blocks += [f"Warning: {warning}" for warning in report.warnings]
  blocks.append(table([row for outcome in shown for row in _status_rows(outcome)]))
  blocks.append("\n".join(_what_it_vouches_for(shown)))
  notes = _notes(report, shown)
  if notes:
    blocks.append("\n".join(notes))
  if not report and report.artifacts_dir:  # Stored traces are judged with no seed and no folder.
    saved = f"Traces and logs: {report.artifacts_dir}"
    blocks.append(f"Inputs were seeded with --seed={report.seed}. {saved}")
  return "\n\n".join(block for block in blocks if block)


def in_full(report: Report, names_artifacts: bool) -> str:
  """Returns all that a command has to say, with any control character as an escape.

  Args:
    names_artifacts: Whether a pass says where its files are. A failure's own text does.
  """
  paragraphs = [str(report)]
  compared = max((outcome.values_compared or 0 for outcome in report.values()), default=0)
  if report and compared:
    paragraphs.append(f"Compared {count(compared, 'value')}.")
  if has_timings(report):
    paragraphs.append(format_timings(report))
  if report and names_artifacts:
    paragraphs.append(f"Traces and logs: {report.artifacts_dir}")
  return terminal.harmless("\n\n".join(paragraphs), keep="\n\t")


def _needs_explaining(outcome: Outcome) -> bool:
  """Whether to print an outcome's details: it fails, is accepted, or shows a loss or a change."""
  has_more_to_tell = outcome.accepted or _is_lossy(outcome) or bool(outcome.changes)
  return bool(outcome.details) and (not outcome or has_more_to_tell)


def _other_method_failures(outcomes: Sequence[Outcome]) -> list[Outcome]:
  """Returns the outcomes of single methods, less each one that its backend's outcome repeats."""
  found = []
  for outcome in outcomes:
    for of_method in outcome.methods.values():
      if of_method.details and of_method.details != outcome.details:
        found.append(of_method)
  return found


def _what_it_vouches_for(outcomes: Sequence[Outcome]) -> list[str]:
  """Returns a line on each runtime and machine of a validation, with the outcomes that share it."""
  ids_by_line: dict[tuple[str, bool], list[str]] = {}
  for outcome in outcomes:
    if place := where_it_ran(outcome):
      has_a_result = bool(outcome.metrics) or outcome.status == Status.MATCH
      ids_by_line.setdefault((place, has_a_result), []).append(outcome.backend_id)
  lines = []
  for (place, has_a_result), ids in ids_by_line.items():
    if has_a_result:
      lines.append(f"The result of {', '.join(ids)} holds for {place}")
    else:
      lines.append(f"{', '.join(ids)} gave no result on {place}")
  return lines


def _notes(report: Report, shown: Sequence[Outcome]) -> list[str]:
  notes = []
  for outcome in shown:
    if not _needs_explaining(outcome):  # An explanation has the notes in it.
      notes += [f"Note on {outcome.backend_id}: {_with_full_stop(note)}" for note in outcome.notes]
  for outcome in shown:
    if matched_by_detour(outcome):
      notes.append(f"Note on {outcome.backend_id}: {detour_note(outcome)}")
  return notes + [f"Note: {note}" for note in report.notes]


def _with_full_stop(note: str) -> str:
  """A note of several lines may end in code, which a full stop would spoil."""
  return note if "\n" in note or note.endswith((".", ";")) else f"{note}."


def _status_rows(outcome: Outcome) -> list[tuple[str, str, str]]:
  """Returns a row for a backend, and if it fails, one for each method. The empty cell indents."""
  rows = [("", outcome.backend_id, status_line(outcome))]
  if not outcome:
    rows += [("", f"  {name}", status_line(each)) for name, each in outcome.methods.items()]
  return rows


def _is_lossy(outcome: Outcome) -> bool:
  """Whether the diagnosis says where precision is lost, which is worth showing even for a pass."""
  return bool(outcome.diagnosis and (outcome.diagnosis.causes or outcome.diagnosis.layers))


def format_metrics(report: Report) -> list[str]:
  """Returns a heading and a table for a validation, and nothing for a comparison."""
  rows = metrics_table.rows(report.values(), report.reference_kind)
  if not rows:
    return []
  by_class = class_tables.blocks(report.values(), report.reference_kind)
  return [metrics_heading(report), table([("", *row) for row in rows]), *by_class]


def metrics_heading(report: Report) -> str:
  """Returns the line that says what a validation was measured on."""
  outputs = [figures for outcome in report.values() for figures in outcome.metrics.values()]
  number = max(figures["samples"] for figures in outputs)
  samples = "sample" if number == 1 else "samples"
  return f"Against {report.module}, on {number:,} {samples} of {report.dataset}"


def has_timings(report: Report) -> bool:
  return any(outcome.timings for outcome in (report.reference, *report.values()))


def format_timings(report: Report) -> str:
  """Returns each call's median time on each backend, its spread, and its ratio to the reference."""
  timed = [outcome for outcome in (report.reference, *report.values()) if outcome.timings]
  reference_medians = {timing["index"]: timing["median"] for timing in report.reference.timings}
  rows_by_call: dict[int, list[Sequence[str]]] = {}
  for outcome in timed:
    for timing in outcome.timings:
      reference_median = reference_medians.get(timing["index"])
      ratio = f"{timing['median'] / reference_median:.2f}x" if reference_median else "-"
      median = metrics_table.milliseconds(timing["median"])
      spread = metrics_table.milliseconds(timing["spread"])
      row = (timing["call"], outcome.backend_id, median, spread, ratio)
      rows_by_call.setdefault(timing["index"], []).append(row)
  rows: list[Sequence[str]] = [("call", "backend", "median", "spread (IQR)", "time / reference")]
  for index in sorted(rows_by_call):
    rows += rows_by_call[index]
  setups = [("", each.backend_id, each.timing_setup) for each in timed if each.timing_setup]
  if not setups:
    return table(rows)
  return f"{table(rows)}\n\nWhat was timed:\n{table(setups)}"
