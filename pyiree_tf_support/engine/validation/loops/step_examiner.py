"""Examining the calls that a loop has made, in place of its samples."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.diagnosis import loop_facts
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.validation_facts import Doubt
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs, StepSide
from pyiree_tf_support.engine.validation.loops import growth, looped_sides
from pyiree_tf_support.engine.validation.loops.looped_sides import LoopReference, LoopTarget
from pyiree_tf_support.engine.validation.loops.user_loop import UserLoop
from pyiree_tf_support.engine.validation.loops.watch import LoopWatch
from pyiree_tf_support.engine.validation.reference import (
  CallsToExamine,
  Reference,
  ReferenceExaminer,
)
from pyiree_tf_support.engine.validation.state import StreamStart
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.tolerance import BY_DTYPE

# So many calls of each method are examined for each target. Each takes time.
_EXAMINED_STEPS = 2


def around(
  reference: Reference, targets: Sequence[ValidationTarget], loop: UserLoop, jobs: int | None
) -> tuple[Reference, list[ValidationTarget]]:
  """Returns the sides of a loop's validation, given those that answer and examine its calls."""
  assert reference.examiner
  watch = LoopWatch(loop)
  looped = LoopReference(reference, watch)
  looped.examiner = StepExaminer(reference.examiner, reference, targets, watch, jobs)
  return looped, [LoopTarget(target, watch, reference.id) for target in targets]


class _RankedStep(NamedTuple):
  """A call, with whether a target's answer is beyond the tolerance, and by how much it is off."""

  badness: tuple[bool, float]
  step: LoopStep


class _WorstSteps:
  """Gives each of the leader's calls to every target, and keeps those that they answer worst.

  All then have the same inputs, so the error is that of the call, and not what has built up.

  Attributes:
    start: The calls in their order, for a module that has state.
    first_wrong: For each target and method, the place of the first call that is wrong or fails.
    failed: The calls on which a side has failed.
  """

  def __init__(self, leader: StepSide, targets: Sequence[ValidationTarget]) -> None:
    self._leader = leader
    self._targets = list(targets)
    self._worst: dict[tuple[str, str], list[_RankedStep]] = {}
    self._last: dict[str, LoopStep] = {}
    self.start: StreamStart[LoopStep] = StreamStart()
    self.first_wrong: dict[tuple[str, str], int] = {}
    self.failed: list[LoopStep] = []

  def reset(self) -> None:
    self._leader.reset()
    for target in self._targets:
      target.reset()

  def answer(self, step: LoopStep) -> Outputs:
    self.start.add(step, step.nbytes)
    self._last[step.made.method] = step
    try:
      expected = self._leader.answer(step)
    except Exception:
      self.failed.append(step)
      raise
    for target in list(self._targets):
      try:
        self._rank(target.id, step, expected, target.answer(step).outputs)
      except Exception:  # The examiner makes the call again, and says why.
        self._targets.remove(target)
        self.failed.append(step)
    return expected

  def _rank(self, target_id: str, step: LoopStep, expected: Outputs, actual: Outputs) -> None:
    key = (target_id, step.made.method)
    is_wrong = first_difference(expected, actual, BY_DTYPE, "") is not None
    if is_wrong:
      self.first_wrong.setdefault(key, step.made.number)
    errors = [_largest_error(expected[name], actual[name]) for name in expected]
    ranked = [_RankedStep((is_wrong, max(errors, default=0.0)), step), *self._worst.get(key, [])]
    ranked.sort(key=lambda each: each.badness, reverse=True)
    self._worst[key] = ranked[:_EXAMINED_STEPS]

  def worst_first(self) -> list[LoopStep]:
    """Returns the calls to examine. With no errors to go by, it is the last of each method."""
    ranked = [each for kept in self._worst.values() for each in kept]
    ranked.sort(key=lambda each: each.badness, reverse=True)
    steps = [each.step for each in ranked] or list(self._last.values())
    not_failed = [step for step in steps if all(step is not each for each in self.failed)]
    return list({id(step): step for step in [*not_failed, *self.failed]}.values())


def _largest_error(expected: np.ndarray, actual: np.ndarray) -> float:
  if expected.shape != actual.shape:
    return np.inf
  return float(growth.errors_of(expected, actual).max(initial=0))


class StepExaminer:
  """The `ReferenceExaminer` of a loop. It hands the calls of the worst samples to another.

  Args:
    reference, targets: Those that answer single calls.
  """

  def __init__(
    self,
    inner: ReferenceExaminer,
    reference: Reference,
    targets: Sequence[ValidationTarget],
    watch: LoopWatch,
    jobs: int | None,
  ) -> None:
    self._inner = inner
    self._reference = reference
    self._targets = targets
    self._watch = watch
    self._jobs = jobs
    self._examined: Sequence[LoopStep] = ()
    self.has_weights = inner.has_weights

  def examine(self, calls: CallsToExamine) -> Report:
    self._examined = self._worst_steps(calls.worst)
    of_lost_classes = {
      target_id: self._followed(samples, targets=()).worst_first()
      for target_id, samples in calls.of_lost_classes.items()
    }
    steps = dataclasses.replace(
      calls,
      worst=self._examined,
      resets_between=False,
      drawn=self._watch.drawn,
      of_lost_classes=of_lost_classes,
    )
    return self._inner.examine(steps)

  def _worst_steps(self, samples: Sequence[Call]) -> list[LoopStep]:
    targets = self._targets if looped_sides.has_a_module(self._reference) else ()
    found = self._followed(samples, targets)
    if not (self._reference.writes_state() or any(each.writes_state() for each in self._targets)):
      return found.worst_first() or self._watch.drawn[:1]
    # A call can then be made again only after those before it, so one sample stands for all.
    steps = [*found.failed, *found.worst_first()]
    if not steps:
      return self._watch.drawn[:1]
    index = steps[0].samples.indices[0]
    found = self._followed([each for each in samples if each.samples.indices[0] == index], targets)
    places = [*found.first_wrong.values(), *(step.made.number for step in found.failed)]
    return found.start.leading_to(places or [0])

  def _followed(self, samples: Sequence[Call], targets: Sequence[ValidationTarget]) -> _WorstSteps:
    """Runs the loop on the leader again, with these targets following its calls."""
    reference = self._reference
    leader = self._watch.leader or StepSide(reference.answer, reference.reset)
    found = _WorstSteps(leader, targets)
    for sample in samples:
      found.reset()
      with contextlib.suppress(Exception):  # The stream has met it, and `found` has the call.
        self._watch.loop.run(sample, found.answer)
    return found

  def compares_weights_of(self, target_id: str) -> bool:
    return self._inner.compares_weights_of(target_id)

  def compare_weights(self, target_id: str) -> Diagnosis | None:
    return self._inner.compare_weights(target_id)

  def doubts_about(self, target_id: str) -> Sequence[Doubt]:
    return self._inner.doubts_about(target_id)

  def notes_on(self, report: Report, judged_ids: Sequence[str]) -> list[Statement]:
    """Adds the error by step to each outcome, and returns notes on that and on the rest."""
    notes: list[Statement] = []
    report.methods = sorted({*report.methods, *(step.made.method for step in self._watch.drawn)})
    for target_id, found in self._watch.growth.items():
      report[target_id].steps = found.series()
      if summary := found.summary(target_id):
        notes.append(summary)
      if found.other_counts or found.other_lengths:
        notes.append(
          loop_facts.LoopsParted(target_id, found.samples, found.other_counts, found.other_lengths)
        )
    if not all(report.values()) and self._examined:
      places = tuple((step.samples.name(0), step.made.number + 1) for step in self._examined)
      notes.append(loop_facts.StepsSaved(places))
    if self._jobs and self._jobs > 1:
      notes.append(loop_facts.LoopNotShared())
    return [*notes, *self._inner.notes_on(report, judged_ids)]
