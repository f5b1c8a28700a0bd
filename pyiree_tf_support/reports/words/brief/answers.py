"""Giving each outcome of a validation its answer. The engine calls this as it ends a report."""

import dataclasses
from collections.abc import Iterable, Mapping

from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.reports.answer import (
  Answer,
  Severity,
  answer_of,
  headline,
  verb_for,
  with_full_stop,
)
from pyiree_tf_support.reports.metrics_table import word_for
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.brief import cautions, names
from pyiree_tf_support.reports.words.sentences import lines_of
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Fact

# The statuses that only the pass rule gives, or that mean that it was never applied.
_NO_FAILURES = (Status.MATCH, Status.INCONCLUSIVE, Status.SKIPPED)


def add_to(report: Report) -> None:
  """Sets the answer of each outcome of one method's validation."""
  for outcome in report.values():
    answer = _answer(outcome, report)
    why = answer.why
    if outcome.known_failure is not None:
      why = [
        with_full_stop(f"This failure is known, and so allowed: {outcome.known_failure}"),
        *why,
      ]
    warnings = _warnings(outcome, report)
    needs_care = answer.severity == Severity.PASS and bool(warnings or answer.advice)
    outcome.answer = dataclasses.replace(
      answer,
      severity=Severity.CAUTION if needs_care else answer.severity,
      why=why,
      warnings=warnings,
      notes=_briefs(_facts_on(outcome, report), cautions.USEFUL_NOTES),
    )


def add_note(report: Report, note: Fact) -> None:
  """Puts a note that came after the answers before their other ones."""
  for outcome in report.values():
    answer_of(outcome).notes.insert(0, cautions.in_brief(note))


def _answer(outcome: Outcome, report: Report) -> Answer:
  other = word_for(report.reference_kind)
  ruling = next((each for each in outcome.facts if isinstance(each, facts.Ruling)), None)
  if ruling and isinstance(ruling.why, facts.Acceptance):
    if not outcome.values_compared:
      return _unjudged(outcome, report, "nothing was compared")
    return _pass(outcome, ruling, ruling.why, other)
  if outcome.status in _NO_FAILURES and not outcome.facts:
    has_no_reference = outcome.status == Status.INCONCLUSIVE and not report.reference
    return _unjudged(
      outcome, report, "the reference failed" if has_no_reference else outcome.summary
    )
  # A pass needs none of these words, whose facts are slow to import.
  from pyiree_tf_support.reports.words.brief import failures, rejections

  if ruling:
    diagnosed = outcome.diagnosis.facts if outcome.diagnosis else ()
    return rejections.answer_to(ruling, diagnosed, outcome.metrics, other)
  return failures.answer_to(outcome)


def _unjudged(outcome: Outcome, report: Report, cause: str) -> Answer:
  is_skipped = outcome.status == Status.SKIPPED
  verb = verb_for(Status.SKIPPED if is_skipped else Status.INCONCLUSIVE)
  return Answer(
    label="skipped" if is_skipped else "not judged",
    severity=Severity.INCONCLUSIVE,
    headline=headline(outcome.backend_id, verb, cause),
    why=[] if is_skipped else report.troubles(),
    verb=verb,
    cause=cause,
  )


def _pass(outcome: Outcome, ruling: facts.Ruling, why: facts.Acceptance, other: str) -> Answer:
  cause = _why_it_passes(why, other)
  changes = [each for each in ruling.remarks if isinstance(each, reference_facts.WhatChanged)]
  answer = Answer(
    label="passes",
    severity=Severity.PASS,
    headline=headline(outcome.backend_id, "passes", cause),
    why=lines_of(changes)[:1],
    verb="passes",
    cause=cause,
  )
  if why.verdict != Verdict.CALIBRATION or not outcome.diagnosis:
    return answer
  from pyiree_tf_support.reports.words.brief.findings import findings_of

  found = findings_of(outcome.diagnosis.facts)
  # A pass has room for one reason.
  costliest_first = sorted(found.why, key=lambda reason: reason != found.shares)
  return dataclasses.replace(answer, why=costliest_first, advice=found.advice, code=found.code)


def _why_it_passes(fact: facts.Acceptance, other: str) -> str:
  if fact.basis == facts.Basis.LABELS or fact.has_dropped:
    return "it meets your requirements"
  if fact.basis == facts.Basis.RETRAINED:
    return "it is not significantly worse than the old model"
  if fact.is_exact:
    return f"it gives the {other}'s answers"
  if fact.verdict == Verdict.ROUNDING:
    return f"it differs from the {other} only by rounding"
  if fact.is_against_itself:
    return "its answers are near enough to its own on cpu"
  if fact.verdict == Verdict.QUANTIZATION:
    return "its loss to quantisation is within the limits"
  if fact.weights == Weights.CONFIRMED:
    return f"it has the {other}'s weights, and is within the limits"
  return "its answers are within the limits"


def _is_about(fact: Fact, outcome: Outcome, report: Report) -> bool:
  """Whether a fact bears on this outcome. One that names another target does not."""
  target = getattr(fact, "target", None)
  return target == outcome.backend_id or target not in report


def _facts_on(outcome: Outcome, report: Report) -> list[Fact]:
  """Returns the facts behind the notes that bear on an outcome."""
  noted = [report.facts[line] for line in report.notes if line in report.facts]
  return [each for each in [*outcome.facts, *noted] if _is_about(each, outcome, report)]


def _briefs(found: Iterable[Fact], kinds: tuple[type[Fact], ...]) -> list[str]:
  """Returns the facts of these kinds in brief, in the order of the kinds."""
  chosen = [fact for kind in kinds for fact in found if isinstance(fact, kind)]
  return list(dict.fromkeys(cautions.in_brief(fact) for fact in chosen))


def _warnings(outcome: Outcome, report: Report) -> list[str]:
  """Returns the validation's own warnings in brief, and then those of its examination in full."""
  own = [report.facts[line] for line in report.warnings if line in report.facts]
  found = [cautions.in_brief(fact) for fact in own if _is_about(fact, outcome, report)]
  found += _briefs(_facts_on(outcome, report), cautions.WEAKENING_NOTES)
  found += [line for line in report.warnings if line not in report.facts]
  return list(dict.fromkeys(found))


def of_methods(gravest: Outcome, by_method: Mapping[str, Outcome]) -> Answer:
  """Returns one answer for several methods: the gravest one's, with what the others add."""
  lead = answer_of(gravest)
  answers = {method: answer_of(outcome) for method, outcome in by_method.items()}
  by_cause: dict[str, list[str]] = {lead.cause: []}
  for method, answer in answers.items():
    if answer.verb != "passes":
      by_cause.setdefault(answer.cause, []).append(names.short(method))
  where = [
    with_full_stop(f"In {names.listed(methods)}, {cause}")
    for cause, methods in by_cause.items()
    if methods
  ]
  every = [lead, *answers.values()]
  return dataclasses.replace(
    lead,
    severity=max((each.severity for each in every), key=list(Severity).index),
    why=[*where[:1], *lead.why[:1], *where[1:], *lead.why[1:]],
    shortfalls=list(dict.fromkeys(label for each in every for label in each.shortfalls)),
    warnings=list(dict.fromkeys(warning for each in every for warning in each.warnings)),
    notes=list(dict.fromkeys(note for each in every for note in each.notes)),
  )
