"""What `check`, `replay` and `compare` print: the answer, then why, then what to do."""

import dataclasses
from collections.abc import Iterable, Sequence

from pyiree_tf_support.diagnosis.inquiries.refusal_facts import (
  AcceptedInDtypes,
  AcceptedWithFlag,
  NoWayOut,
)
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import ReproducerOffer
from pyiree_tf_support.diagnosis.result import PassingTolerance, Verdict
from pyiree_tf_support.reports import answer, metrics_table, short_text, text
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.short_text import wrapped
from pyiree_tf_support.reports.words.sentences import lines_of, sentence
from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.errors import Stage, Status
from pyiree_tf_support.support.terminal import Style
from pyiree_tf_support.values.text import count

_PASS_LINES = 7  # With the line that names a `--report` page, a pass takes 8.
_FAILURE_LINES = 23  # With that line, a failure fits a screen of 24.
# How many ways of failing are explained. With more, each would have too few lines to say anything.
_MOST_EXPLAINED = 3
_SUMMARY_LINES = 6  # A row for each way of failing, and one each for what passed or was skipped.
_ADVICE_LINES = 5  # Two reproducers with their paths, and one more sentence.
_REMARK_LINES = 3  # Warnings and notes are sure of these, and also get any that are left.
# In lines. One sentence, such as a compiler's own message, must leave room for the diagnosis.
_LONGEST_SENTENCE = 2
_INDENT = "  "
# The facts of a diagnosis that say what to do, and not what is wrong.
_ADVICE = (PassingTolerance, AcceptedInDtypes, AcceptedWithFlag, NoWayOut)
_UNDIAGNOSED = (
  "To tell rounding from a fault, run pyiree-tf check on the model, with its diagnosis."
)
_LABELS: dict[str, str] = {
  **answer.VERDICT_LABELS,
  Verdict.ROUNDING: "differs only by rounding",
  Verdict.QUANTIZATION: "differs by quantisation",
  Verdict.CALIBRATION: "badly calibrated",
}


@dataclasses.dataclass
class _Trouble:
  """One way of failing. `outcome` is that of the first of the backends that fail so."""

  outcome: Outcome
  method: str | None
  backends: list[str]

  @property
  def label(self) -> str:
    outcome, diagnosis = self.outcome, self.outcome.diagnosis
    label, _ = answer.BY_STATUS[outcome.status]
    if outcome.status == Status.MISMATCH:
      label = _LABELS.get(diagnosis.verdict if diagnosis else "", "other answers")
    if self.method:
      label += f" in {self.method}"
    if diagnosis and diagnosis.op_type:
      label += f", from {diagnosis.op_type}"
    if not outcome.details and outcome.summary:
      label += f" ({outcome.summary})"
    return label


def text_of(report: Report, notes: Sequence[str], colour: bool, names_artifacts: bool) -> str:
  """Returns a comparison in a few lines.

  Args:
    notes: What the command has to say besides.
    names_artifacts: Whether a pass says where its files are, as a failure always does.
  """
  remarks = _remarks(report, notes)
  ending = []
  if report.artifacts_dir and (names_artifacts or not report):
    ending = short_text.with_path("Traces and logs:", report.artifacts_dir)
  if report:
    verb, style = "passes", Style.YELLOW if _warnings(report) else Style.GREEN
    opening = wrapped(f"{report.module} {verb} {_what_passed(report)}", most=_LONGEST_SENTENCE)
    opening += _places(report)
    if len(opening) + len(remarks) + len(ending) > _PASS_LINES:
      ending = []  # A warning matters more.
    room = _PASS_LINES - len(opening) - len(ending)
    lines = [*opening, *short_text.remarks(remarks, room), *ending]
  else:
    failing = _failing(report)
    verb, style = ("fails", Style.RED) if failing else ("is inconclusive", Style.YELLOW)
    where = f"on {', '.join(failing)}." if failing else f"since {_hindrance(report)}."
    lines = wrapped(f"{report.module} {verb} {where}")
    ending.append("--verbose has the rest.")
    kept_free = len(short_text.remarks(remarks, _REMARK_LINES))
    lines += _failure(report, room=_FAILURE_LINES - len(lines) - kept_free - len(ending))
    lines += [*short_text.remarks(remarks, _FAILURE_LINES - len(lines) - len(ending)), *ending]
  return "\n".join([terminal.styled(lines[0], style, colour), *lines[1:]])


def _ids(outcomes: Iterable[Outcome], status: Status) -> list[str]:
  return [each.backend_id for each in outcomes if each.status == status]


def _what_passed(report: Report) -> str:
  passed = [each.backend_id for each in report.values() if each.status != Status.SKIPPED]
  values = max((each.values_compared or 0 for each in report.values()), default=0)
  said = f"on {', '.join(passed)}."
  if values:
    said += f" Compared {count(values, 'value')} with {_reference_name(report)}."
  if skipped := _ids(report.values(), Status.SKIPPED):
    said += f" Skipped: {', '.join(skipped)}."
  return said


def _reference_name(report: Report) -> str:
  return report.reference.backend_id.removesuffix("_ref")


def _failing(report: Report) -> list[str]:
  """Returns the backends that were seen to go wrong."""
  failed = [each for each in report.values() if not each]
  return [each.backend_id for each in failed if each.status != Status.INCONCLUSIVE]


def _hindrance(report: Report) -> str:
  if not report.reference:
    return f"the reference, {_reference_name(report)}, fails"
  doubted = _ids(report.values(), Status.INCONCLUSIVE)
  return f"{', '.join(doubted)} cannot be judged" if doubted else "nothing was compared"


def _places(report: Report) -> list[str]:
  """Returns a line or two on where the files ran, if that was in another Python."""
  places = dict.fromkeys(text.where_it_ran(each) for each in report.values())
  said = " ".join(f"It ran on {place}" for place in places if place)
  return wrapped(said, most=_LONGEST_SENTENCE)


def _warnings(report: Report) -> list[str]:
  """Returns each reason why a pass proves less than it seems to."""
  found = list(report.warnings)
  for outcome in report.values():
    if text.matched_by_detour(outcome):
      found.append(f"On {outcome.backend_id}, {text.DETOURED} Try --static_shapes.")
    if outcome.accepted:
      found.append(f"{outcome.backend_id} differs by rounding, which --accept_rounding lets pass.")
  return found


def _times(report: Report) -> list[str]:
  """Returns a sentence with the sum of each backend's median times, if any were taken."""
  timed = [each for each in (report.reference, *report.values()) if each.timings]
  if not timed:
    return []
  calls = max(len(each.timings) for each in timed)
  sums = []
  for outcome in timed:
    name = _reference_name(report) if outcome is report.reference else outcome.backend_id
    total = metrics_table.milliseconds(sum(timing["median"] for timing in outcome.timings))
    of_fewer = f" for {len(outcome.timings)}" if len(outcome.timings) < calls else ""
    sums.append(f"{name} {total}{of_fewer}")
  return [f"Time for {count(calls, 'call')}: {', '.join(sums)}. --verbose has each call."]


def _remarks(report: Report, notes: Sequence[str]) -> list[str]:
  found = [f"Warning: {warning}" for warning in _warnings(report)]
  found += _times(report)
  found += [f"Note: {note}" for note in (*notes, *report.notes)]
  for outcome in report.values():
    if outcome:  # The notes on a failure go with its explanation.
      found += [f"Note on {outcome.backend_id}: {note}" for note in outcome.notes]
  return found


def _failure(report: Report, room: int) -> list[str]:
  """Returns a row for each way of failing, then why, then what to do."""
  troubles = _troubles(report)
  explained = [each.outcome for each in troubles if each.outcome.details][:_MOST_EXPLAINED]
  summary = [*_summary(report, troubles), *_places(report)]
  advice = _advice(explained)
  if advice:
    advice.insert(0, "What to do:")
  blocks = [_sentences([problem]) for problem in report.problems]
  blocks += [_sentences(_reasons(outcome)) for outcome in explained]
  why = short_text.shared(blocks, room - len(summary) - len(advice) - 1)
  if why:
    why.insert(0, "Why:")
  return [*summary, *why, *advice]


def _troubles(report: Report) -> list[_Trouble]:
  """Returns each way of failing. Backends share one if its cause and its advice are the same."""
  if not report.reference:
    backends = [_reference_name(report)]
    others = [each for each in report.values() if each.backend_id in _failing(report)]
    own = [_Trouble(each, None, [each.backend_id]) for each in others]
    return [_Trouble(report.reference, None, backends), *own]
  found: dict[object, _Trouble] = {}
  for outcome in report.values():
    for method, failure in _failures_of(outcome):
      diagnosis = failure.diagnosis
      cause: object = outcome.backend_id
      if diagnosis and (diagnosis.op_name or diagnosis.verdict == Verdict.ROUNDING):
        advice = lines_of(fact for fact in diagnosis.facts if isinstance(fact, _ADVICE))
        cause = (diagnosis.verdict, diagnosis.op_name, *advice)
      trouble = found.setdefault((failure.status, method, cause), _Trouble(failure, method, []))
      trouble.backends.append(outcome.backend_id)
  return sorted(found.values(), key=_is_only_rounding)


def _is_only_rounding(trouble: _Trouble) -> bool:
  diagnosis = trouble.outcome.diagnosis
  return diagnosis is not None and diagnosis.verdict == Verdict.ROUNDING


def _failures_of(outcome: Outcome) -> list[tuple[str | None, Outcome]]:
  """Returns each method that fails on a backend, or None for the backend as a whole."""
  if outcome:
    return []
  of_methods: list[tuple[str | None, Outcome]] = [
    (name, each) for name, each in outcome.methods.items() if not each
  ]
  if any(each.details == outcome.details for _, each in of_methods):
    return of_methods
  return [(None, outcome), *((name, each) for name, each in of_methods if each.details)]


def _summary(report: Report, troubles: Sequence[_Trouble]) -> list[str]:
  rows = [f"{', '.join(each.backends)}: {each.label}" for each in troubles]
  passed = [each.backend_id for each in report.values() if each and each.status != Status.SKIPPED]
  skipped = _ids(report.values(), Status.SKIPPED)
  rest = [f"{', '.join(passed)}: passes"] if passed and not report.problems else []
  if skipped:
    rest.append(f"{', '.join(skipped)}: not run")
  room = _SUMMARY_LINES - len(rest)
  if len(rows) > room:
    rows[room - 1 :] = [f"and {len(rows) - room + 1} more failures"]
  return [line for row in (*rows, *rest) for line in wrapped(row, _INDENT)]


def _reasons(outcome: Outcome) -> list[str]:
  """Returns what was seen, and then what the diagnosis makes of it."""
  facts = outcome.diagnosis.facts if outcome.diagnosis else ()
  found = lines_of(fact for fact in facts if not isinstance(fact, (*_ADVICE, ReproducerOffer)))
  first, *seen = outcome.details
  return [first, *(_INDENT + line for line in (*seen, *found, *outcome.notes))]


def _sentences(said: Iterable[str]) -> list[str]:
  return [line for each in said for line in wrapped(each, _INDENT, most=_LONGEST_SENTENCE)]


def _advice(outcomes: Sequence[Outcome]) -> list[str]:
  """Returns what to do about each failure, for as many as there is room for."""
  lines: list[str] = []
  for outcome in outcomes:
    for block in _advice_on(outcome):
      if len(lines) + len(block) <= _ADVICE_LINES and not set(block) <= set(lines):
        lines += block
  return lines


def _advice_on(outcome: Outcome) -> list[list[str]]:
  """Returns each piece of advice on a failure, as lines."""
  blocks = []
  name = outcome.backend_id
  if outcome.status == Status.TIMEOUT:
    option = "--run_timeout" if outcome.stage == Stage.RUN else "--compile_timeout"
    blocks.append(_sentences([f"{name}: If it is only slow, raise {option}."]))
  elif outcome.status == Status.MISMATCH and not outcome.diagnosis:
    blocks.append(_sentences([_UNDIAGNOSED]))
  elif outcome.diagnosis and outcome.diagnosis.verdict == Verdict.DIFFERENT_MODEL:
    blocks.append(
      _sentences([f"{name}: Convert it again from this model, or give its own source."])
    )
  facts = outcome.diagnosis.facts if outcome.diagnosis else ()
  for fact in facts:
    if isinstance(fact, NoWayOut):
      blocks.append(
        _sentences([f"{name}: Write what it refuses with other ops. No usual way out worked."])
      )
    elif isinstance(fact, _ADVICE):
      blocks.append(_sentences([f"{name}: {lines_of([fact])[0]}"]))
    elif isinstance(fact, ReproducerOffer):
      heading = sentence(dataclasses.replace(fact, script="")).rstrip()
      blocks.append(short_text.with_path(f"{name}: {heading}", fact.script, _INDENT))
  return blocks
