"""A validation on one screen: first the answer, then why, and then what to do."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.reports import metrics_table, outcome_table, screen
from pyiree_tf_support.reports.answer import Answer, Severity, answer_of, headline
from pyiree_tf_support.reports.folded_code import folded
from pyiree_tf_support.reports.key_figures import key_figures
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.outcome_table import STYLES
from pyiree_tf_support.reports.screen import COLUMNS, Need, Passage, prose
from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.terminal import Style
from pyiree_tf_support.values.text import count

LINES_OF_A_PASS = 8  # It is read at a glance, among the rest of a build's log.
LINES_OF_A_FAILURE = 24  # The height of a terminal as it opens.
# Below a table of passes, at least these are left for the warnings and the last line.
_LINES_BELOW_A_TABLE = 3
# Below a table, each cause gets this many, so that two causes and the table fill about two screens.
_LINES_OF_A_CAUSE = 20
# In columns. A longer name would push its verb onto the next line.
_LONGEST_FILE = 82
# In columns. Two such names, of the source and of the data set, still fit on one line.
_LONGEST_SOURCE = 34
# In columns. With this for a version and for a machine, where it ran takes at most two lines.
_LONGEST_PLACE = 60
# A headline has room for a long name and a cause. More is an error's text, which is a reason.
_HEADLINE_LINES = 2
# So many files that share a cause each get a reason of their own.
_MOST_ALIKE = 3
# More reasons than this are not read in ten seconds. The shortfalls that are left are only named.
_MOST_REASONS = 4


class Validated(Protocol):
  """The parts of a `Report` that a summary is made from. A report makes its own summary."""

  module: str
  dataset: str | None
  reference_kind: str | None
  outcomes: dict[str, Outcome]
  warnings: list[str]
  notes: list[str]
  artifacts_dir: str | None

  def __bool__(self) -> bool: ...

  def troubles(self) -> list[str]: ...


@dataclasses.dataclass
class Summary:
  """The short form of one report.

  Attributes:
    notes: What the caller has to say too, such as which file it has written.
    lines_elsewhere: How many lines the caller prints besides, which count against the limit.
    is_followed: The full report comes next, so there is no need to point to it.
  """

  report: Validated
  colour: bool = False
  notes: Sequence[str] = ()
  lines_elsewhere: int = 0
  is_followed: bool = False

  def __post_init__(self) -> None:
    self._outcomes = list(self.report.outcomes.values())
    self._code: list[Passage] = []
    # For each line that names a file's shortfalls, the reason that says more of each of them.
    self._reasons_by_label: dict[Passage, dict[str, Passage | None]] = {}

  def text(self) -> str:
    most_lines = LINES_OF_A_PASS if self.report else LINES_OF_A_FAILURE
    if len(self._outcomes) > 1:
      body = self._of_several()
      most_lines = max(most_lines, _count_lines(body) + _LINES_BELOW_A_TABLE)
    elif self._outcomes:
      body = self._of_one(self._outcomes[0])
    else:
      body = self._of_none()
    warnings = self._warnings()
    passages = [*self._troubles(), *body, *warnings, *self._remarks_on_a_pass(), *self._notes()]
    shown = self._fitted(passages, most_lines - self.lines_elsewhere - 1)
    if not self.is_followed:
      unsaid = len([each for each in warnings if each not in shown])
      has_code = any(each not in shown for each in self._code)
      shown.append(Passage([self._last_line(unsaid, has_code)], Need.ALWAYS, Style.DIM))
    return screen.as_text(shown, self.colour)

  def _fitted(self, passages: Sequence[Passage], most_lines: int) -> list[Passage]:
    """Returns what fits. A shortfall is named apart only if its reason is not among that."""
    chosen = screen.fitted(passages, most_lines)
    shown = []
    for passage in chosen:
      reasons = self._reasons_by_label.get(passage)
      if reasons is None:
        shown.append(passage)
      elif unsaid := [label for label, reason in reasons.items() if reason not in chosen]:
        shown.append(_also(unsaid))
    return shown

  def _troubles(self) -> list[Passage]:
    """Returns what fails the validation and is in no file's answer. It must come before a pass."""
    said = [reason for outcome in self._outcomes for reason in answer_of(outcome).why]
    unsaid = [each for each in self.report.troubles() if each not in said]
    if not unsaid:
      return []
    heading = Passage(["The validation fails."], Need.ALWAYS, Style.RED)
    return [heading, *(Passage(prose(each, "  "), Need.FIRST) for each in unsaid)]

  def _of_none(self) -> list[Passage]:
    if not self.report:
      return []
    return [Passage(["No file was given, so nothing was judged."], Need.ALWAYS)]

  def _of_one(self, outcome: Outcome) -> list[Passage]:
    answer = answer_of(outcome)
    opening = [_headline(outcome)]
    if figures := self._figures(outcome):
      opening.append(Passage(prose(figures, "  "), Need.FIRST))
    if against := self._against():
      opening.append(Passage(prose(f"Against {against}.", "  "), Need.ALWAYS))
    opening += self._runtimes()
    if self.report:
      return opening
    return opening + self._explanation(answer, answer.why, "What to do")

  def _remarks_on_a_pass(self) -> list[Passage]:
    """Returns the weightiest reason and advice of one file that passes, or is known to fail."""
    if not self.report or len(self._outcomes) != 1:
      return []
    answer = answer_of(self._outcomes[0])
    # A failure that is allowed must say so, or it would seem to belie the exit code.
    need = Need.SECOND if self._outcomes[0].known_failure is None else Need.ALWAYS
    why = [Passage(prose(each, "  "), need) for each in answer.why[:1]]
    return why + [Passage(prose(each, "  "), Need.SECOND) for each in answer.advice[:1]]

  def _of_several(self) -> list[Passage]:
    table = outcome_table.lines(self._outcomes, self.report.reference_kind, self.colour)
    found = [self._tally(), Passage(table, Need.ALWAYS), *self._runtimes()]
    by_cause: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in self._outcomes:
      answer = answer_of(outcome)
      if answer.verb != "passes":
        by_cause.setdefault((answer.verb, answer.cause), []).append(outcome)
    for alike in by_cause.values():
      shown = self._fitted(self._of_one_cause(alike), _LINES_OF_A_CAUSE)
      text = screen.as_text(shown, self.colour)
      self._code = [each for each in self._code if each not in shown]
      found.append(Passage(["", *text.split("\n")], Need.ALWAYS))
    return found

  def _tally(self) -> Passage:
    passed = sum(answer_of(each).verb == "passes" for each in self._outcomes)
    total = len(self._outcomes)
    tally = f"{passed} of {total} {'passes' if passed == 1 else 'pass'}"
    if passed == total:
      tally = "Both pass" if total == 2 else f"All {total} pass"
    against = self._against()
    line = f"{tally}, against {against}." if against else f"{tally}."
    return Passage(prose(line), Need.ALWAYS, Style.GREEN if self.report else Style.RED)

  def _of_one_cause(self, alike: Sequence[Outcome]) -> list[Passage]:
    """Returns why these fail and what to do. What they have in common is said once."""
    first, *others = alike
    answers = [answer_of(outcome) for outcome in alike]
    opening = [_headline(first)]
    if not others:
      return opening + self._explanation(answers[0], answers[0].why, "What to do", gap=[])
    names = [_name(each.backend_id, _LONGEST_PLACE) for each in alike]
    named = ", ".join(names[1:_MOST_ALIKE])
    if len(names) > _MOST_ALIKE:
      named += f" and {len(names) - _MOST_ALIKE} more"
    opening.append(Passage(prose(f"The same goes for {named}.", "  "), Need.ALWAYS))
    common = [reason for reason in answers[0].why if all(reason in each.why for each in answers)]
    why = []
    for name, answer in zip(names[:_MOST_ALIKE], answers, strict=False):
      why += [f"{name}: {reason}" for reason in answer.why[:1] if reason not in common]
    is_common = all(
      (each.advice, each.code) == (answers[0].advice, answers[0].code) for each in answers
    )
    shortfalls = dict.fromkeys(label for each in answers for label in each.shortfalls)
    joined = dataclasses.replace(answers[0], shortfalls=list(shortfalls))
    heading = "What to do" if is_common else f"What to do, as for {names[0]}"
    return opening + self._explanation(joined, why + common, heading, gap=[])

  def _explanation(
    self, answer: Answer, why: Sequence[str], to_do: str, gap: Sequence[str] = ("",)
  ) -> list[Passage]:
    """Returns the reasons and the advice. Each shortfall is named, with or without a reason."""
    why_heading = Passage([*gap, "Why:"], Need.LAST, Style.BOLD)
    why = why[:_MOST_REASONS]
    found = _list(why, why_heading)
    if len(answer.shortfalls) > 1:
      by_sentence: dict[str | None, Passage] = dict(zip(why, found, strict=True))
      # The headline says as much as a label with no figures would.
      labels = [
        each for each in answer.shortfalls if each != answer.label or each in answer.reason_for
      ]
      found.append(dataclasses.replace(_also(labels), under=why_heading))
      self._reasons_by_label[found[-1]] = {
        label: by_sentence.get(answer.reason_for.get(label)) for label in labels
      }
    heading = Passage([*gap, *prose(f"{to_do}:")], Need.LAST, Style.BOLD)
    advice = _list(answer.advice, heading)
    if answer.code and advice:
      need = Need.ALWAYS if self.is_followed else Need.THIRD
      # It is not indented, so that it can be pasted into a script.
      lines = folded(terminal.harmless(answer.code, keep="\n"), COLUMNS)
      self._code.append(Passage(lines, need, under=advice[0]))
      advice.insert(1, self._code[-1])
    return found + advice

  def _figures(self, outcome: Outcome) -> str:
    kind = self.report.reference_kind
    parts = []
    for figure in key_figures(outcome, kind):
      of_output = f" in '{_name(figure.output, _LONGEST_SOURCE)}'" if figure.output else ""
      name = _name(figure.name, _LONGEST_SOURCE)
      parts.append(f"{name} {outcome_table.figure_text(figure, kind)}{of_output}")
    if parts and outcome.file_bytes:
      parts.append(f"size {metrics_table.file_size(outcome.file_bytes)}")
    if parts and outcome.timings:
      parts.append(f"latency {metrics_table.milliseconds(outcome.timings[0]['median'])}")
    return ", ".join(parts)

  def _against(self) -> str | None:
    """Returns what it was compared with, and on how many samples, if it was."""
    report = self.report
    outputs = [each for outcome in self._outcomes for each in outcome.metrics.values()]
    counts = [each["samples"] for each in outputs if each]
    if not counts:
      return None
    samples = "1 sample" if max(counts) == 1 else f"{max(counts):,} samples"
    is_by_labels = report.reference_kind == ReferenceKind.LABELS
    reference = "the labels" if is_by_labels else _name(report.module, _LONGEST_SOURCE)
    return f"{reference}, on {samples} of {_name(str(report.dataset), _LONGEST_SOURCE)}"

  def _runtimes(self) -> list[Passage]:
    """Returns where the files ran, which is all that a pass holds for."""
    by_machine: dict[str | None, dict[str, None]] = {}
    passed = [outcome for outcome in self._outcomes if outcome.status == Status.MATCH]
    for outcome in passed or self._outcomes:
      if stated := outcome.vouches_for:
        runtime = _name(str(outcome.runtime), _LONGEST_SOURCE)
        version = stated.get("version")
        if version and version.replace(" ", "==") != outcome.runtime:  # A release names itself.
          runtime += f" ({_name(version, _LONGEST_PLACE)})"
        by_machine.setdefault(stated.get("machine"), {})[runtime] = None
    start = "The pass holds for" if passed else "It was tried on"
    found = []
    for machine, runtimes in by_machine.items():
      where = f" on {_name(machine, _LONGEST_PLACE)}" if machine else ""
      lines = prose(f"{start} {', '.join(runtimes)}{where}.", "  ")
      found.append(Passage(lines, Need.ALWAYS if passed else Need.LAST))
    return found

  def _warnings(self) -> list[Passage]:
    """Returns each warning once, with the names of its files if it is not about them all."""
    ids_by_warning: dict[str, list[str]] = {}
    for outcome in self._outcomes:
      # An earlier release stored no answer, and so no brief warnings.
      warnings = outcome.answer.warnings if outcome.answer else self.report.warnings
      for warning in warnings:
        ids_by_warning.setdefault(warning, []).append(outcome.backend_id)
    if not self._outcomes:
      ids_by_warning = {warning: [] for warning in self.report.warnings}
    need = Need.FIRST if self.report else Need.SECOND
    return [
      Passage(prose(f"{self._lead_in('Warning', ids)}: {warning}"), need, Style.YELLOW)
      for warning, ids in ids_by_warning.items()
    ]

  def _notes(self) -> list[Passage]:
    ids_by_note: dict[str, list[str]] = {}
    for outcome in self._outcomes:
      for note in answer_of(outcome).notes:
        ids_by_note.setdefault(note, []).append(outcome.backend_id)
    if not self._outcomes:
      ids_by_note = {note: [] for note in reversed(self.report.notes)}
    found = [Passage(prose(f"Note: {note}"), Need.SECOND) for note in self.notes]
    for note, ids in ids_by_note.items():
      found.append(Passage(prose(f"{self._lead_in('Note', ids)}: {note}"), Need.LAST))
    return found

  def _lead_in(self, word: str, ids: Sequence[str]) -> str:
    if len(ids) == len(self._outcomes):
      return word
    more = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
    return f"{word} on {_name(ids[0], _LONGEST_PLACE)}{more}"

  def _last_line(self, warnings_left_out: int, has_code: bool) -> str:
    """Returns what `--verbose` adds, and where the artifacts are if that fits on the line."""
    more = []
    if warnings_left_out:
      more.append(count(warnings_left_out, "more warning"))
    notes = {*self.report.notes, *(note for each in self._outcomes for note in each.notes)}
    if notes:
      more.append(count(len(notes), "note"))
    if has_code:
      more.append("the converter code")
    line = f"--verbose has {', '.join(more)} and the details." if more else "--verbose has more."
    longer = terminal.harmless(f"{line} Traces and logs: {self.report.artifacts_dir}")
    return longer if self.report.artifacts_dir and terminal.width(longer) <= COLUMNS else line


def _name(name: str, columns: int) -> str:
  return terminal.shortened(terminal.harmless(name), columns)


def _count_lines(passages: Sequence[Passage]) -> int:
  return sum(len(each.lines) for each in passages)


def _headline(outcome: Outcome) -> Passage:
  answer = answer_of(outcome)
  name = _name(outcome.backend_id, _LONGEST_FILE)
  lines = prose(headline(name, answer.verb, answer.cause))
  if len(lines) > _HEADLINE_LINES and answer.severity != Severity.INCONCLUSIVE:
    lines = prose(headline(name, answer.verb, answer.label))
  return Passage(lines, Need.ALWAYS, STYLES.get(answer.severity))


def _list(sentences: Sequence[str], heading: Passage) -> list[Passage]:
  """Returns the items of a list, of which the first is needed most."""
  found = []
  for place, sentence in enumerate(sentences):
    need = Need.SECOND if place else Need.FIRST
    found.append(Passage(prose(sentence, "  - ", "    "), need, under=heading))
  return found


def _also(labels: Sequence[str]) -> Passage:
  return Passage(prose(f"Also: {', '.join(labels)}.", "  - ", "    "), Need.ALWAYS)
