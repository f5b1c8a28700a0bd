"""One report from the validations of several methods. It passes only if each of them does."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.reports.words.brief import answers
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Statement

_Item = TypeVar("_Item")


class _Gravity(enum.IntEnum):
  """How much an outcome needs its reader's attention."""

  PLAIN_PASS = enum.auto()
  DIAGNOSED_PASS = enum.auto()
  EXCUSED = enum.auto()
  INCONCLUSIVE = enum.auto()
  FAILED = enum.auto()


def report_of(test: str, reports: Mapping[str, Report]) -> Report:
  """Merges the methods' reports, which are given by method."""
  by_target: dict[str, dict[str, Outcome]] = {}
  for method, report in reports.items():
    for target, outcome in report.items():
      by_target.setdefault(target, {})[method] = outcome
  in_order = list(reports.values())
  return dataclasses.replace(
    in_order[0],
    test=test,
    reference=max((report.reference for report in in_order), key=_gravity),
    outcomes={target: _merged_outcome(by_method) for target, by_method in by_target.items()},
    warnings=_merged_lines({method: report.warnings for method, report in reports.items()}),
    problems=_merged_lines({method: report.problems for method, report in reports.items()}),
    notes=_merged_lines({method: report.notes for method, report in reports.items()}),
    methods=sorted(reports),
  )


def _merged_outcome(by_method: Mapping[str, Outcome]) -> Outcome:
  """Returns the gravest method's outcome, with the figures and the summary of every one."""
  given = list(by_method.values())
  if all(outcome.status == Status.SKIPPED for outcome in given):
    return given[0]
  methods = {method: _under_its_name(outcome, method) for method, outcome in by_method.items()}
  gravest = max(methods.values(), key=_gravity)
  compared = sum(outcome.values_compared or 0 for outcome in given)
  return dataclasses.replace(
    gravest,
    summary=_summary(methods, passes=bool(gravest)),
    values_compared=compared if gravest.values_compared else None,
    metrics=_by_method_and_output(methods, lambda outcome: outcome.metrics),
    worst_samples=_by_method_and_output(methods, lambda outcome: outcome.worst_samples),
    changes=_by_method_and_output(methods, lambda outcome: outcome.changes),
    tasks=_by_method_and_output(methods, lambda outcome: outcome.tasks),
    intervals=_by_method_and_output(methods, lambda outcome: outcome.intervals),
    classes=_by_method_and_output(methods, lambda outcome: outcome.classes),
    notes=list(dict.fromkeys(note for outcome in given for note in outcome.notes)),
    methods=methods,
    answer=answers.of_methods(gravest, methods),
  )


def _by_method_and_output(
  methods: Mapping[str, Outcome], by_output: Callable[[Outcome], Mapping[str, _Item]]
) -> dict[str, _Item]:
  """Joins one field of the methods' outcomes, with keys such as `encode/logits`."""
  return {
    f"{method}/{output}": item
    for method, outcome in methods.items()
    for output, item in by_output(outcome).items()
  }


def _summary(by_method: Mapping[str, Outcome], passes: bool) -> str:
  """Sums up the methods that fail, or all of them if none does."""
  summaries = tuple(
    (method, outcome.summary or str(outcome.status))
    for method, outcome in by_method.items()
    if bool(outcome) == passes
  )
  return sentences.sentence(facts.SummariesOfMethods(summaries))


def _gravity(outcome: Outcome) -> _Gravity:
  if not outcome:
    return _Gravity.INCONCLUSIVE if outcome.status == Status.INCONCLUSIVE else _Gravity.FAILED
  if outcome.status != Status.MATCH:
    return _Gravity.EXCUSED
  return _Gravity.DIAGNOSED_PASS if outcome.diagnosis or outcome.changes else _Gravity.PLAIN_PASS


def _under_its_name(outcome: Outcome, method: str) -> Outcome:
  """Returns a copy of a method's outcome, with the method's name above its details.

  A pass with nothing to explain loses its details, since a report prints those of every method.
  """
  if not outcome.details or _gravity(outcome) == _Gravity.PLAIN_PASS:
    return dataclasses.replace(outcome, details=[])
  details = facts.DetailsOfMethod(method, tuple(outcome.details))
  return dataclasses.replace(outcome, details=sentences.lines_of([details]))


def _merged_lines(by_method: Mapping[str, Sequence[Statement]]) -> list[str]:
  """Merges the methods' warnings, problems or notes into one list.

  What holds for every method is said once, and anything else with its method's name.
  """
  merged: list[Statement] = []
  for method, statements in by_method.items():
    for statement in statements:
      is_common = all(statement in others for others in by_method.values())
      merged.append(statement if is_common else facts.ForOneMethod(method, statement))
  return sentences.lines_of(dict.fromkeys(merged))
