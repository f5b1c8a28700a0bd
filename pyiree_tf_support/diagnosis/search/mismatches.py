"""Diagnosing a trace whose values differ: call by call, from the target's own state."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.base import Session
from pyiree_tf_support.diagnosis.budget import OverBudget, Undecided
from pyiree_tf_support.diagnosis.graph.dataflow import LOOPS, Dataflow, ancestors
from pyiree_tf_support.diagnosis.graph.replay import size_of
from pyiree_tf_support.diagnosis.history import State, TracedCall, leading_to
from pyiree_tf_support.diagnosis.rounding import noise, whole_trace
from pyiree_tf_support.diagnosis.search import fusion_faults, tipping
from pyiree_tf_support.diagnosis.search.evidence import Evidence, WrongValue
from pyiree_tf_support.diagnosis.search.stepping import Stepper
from pyiree_tf_support.diagnosis.search.target import Target
from pyiree_tf_support.traces.recording import CallRecord

LARGE_MODEL = 32 << 20  # In bytes of weights.
_RUNS_AFTER_A_TIP = 9  # The graph, and then a loop's condition and body four times.


@dataclasses.dataclass
class SearchResult:
  """What is known so far. It is filled in as the search goes, so it outlasts the budget.

  Attributes:
    faulty: The call in which a fault was found.
    ops_checked: Every op of that call was right when it was in view.
    ops_skipped: A call was so near float64 that its ops were not checked.
    errors: The largest distance from float64 of the reference and of the target, in the first
      output that differs.
    unspecified: An op that gave one of several right results, which no replay can follow.
    tip: The first choice that rounding has tipped, in a call that it may explain.
  """

  faulty: TracedCall | None = None
  evidence: Evidence | None = None
  ops_checked: bool = False
  ops_skipped: bool = False
  errors: tuple[float, float] | None = None
  unspecified: str | None = None
  tip: tipping.Tip | None = None
  doubts: list[str] = dataclasses.field(default_factory=list)


class MismatchSearch:
  """Looks for a fault, and for every reason not to call the differences rounding.

  Args:
    new_session: Returns the user's module on the target, in its initial state.
    route_of: Returns the route that a call took, on a backend that has several.
  """

  def __init__(
    self,
    target: Target,
    new_session: Callable[[], Session],
    calls: Sequence[TracedCall],
    route_of: Callable[[TracedCall], str | None],
  ) -> None:
    self._target, self._route_of = target, route_of
    self._new_session, self._session = new_session, new_session()
    self._budget = target.budget
    last = max(index for index, call in enumerate(calls) if call.differing)
    self._calls = [call for call in calls[: last + 1] if call.differing or call.written]
    self._first = next(call for call in calls if call.differing)
    self._ours = self._theirs = whole_trace.Float64Run(self._budget)
    if not all(map(_has_same_inputs, self._calls)):
      self._theirs = whole_trace.Float64Run(self._budget)
    self._stepper = Stepper(target, self._ours.replay.sizes)
    self._needed_for = functools.cache(_needed_for)
    self._state: State = {}
    self._searched_for_tip: set[TracedCall] = set()
    self.findings = SearchResult()

  def run(self, on_likely_fault: Callable[[], None]) -> None:
    """Calls `on_likely_fault` if the target is much further from float64 than the reference."""
    findings, resets = self.findings, 0
    for call in self._calls:
      if findings.faulty and findings.errors:
        return
      if call.resets != resets:
        resets, self._state, self._session = call.resets, {}, self._new_session()
        self._ours.reset()
        self._theirs.reset()
      if not findings.faulty and self._is_tipped_in_a_loop(call):
        return
      ours = theirs = self._ours.exact(call, call.inputs)
      if self._theirs is not self._ours:
        theirs = self._theirs.exact(call, call.reference_inputs or call.inputs)
      if call is self._first:
        output = call.differing[0]
        findings.errors = (
          _largest_error(output.expected, theirs[output.position]),
          _largest_error(output.actual, ours[output.position]),
        )
        if findings.errors[1] > whole_trace.WORSE_BY_LUCK * findings.errors[0]:
          on_likely_fault()
      if not findings.faulty and not self._is_plainly_rounding(call, ours, theirs):
        self._examine(call, ours, theirs)

  def _is_plainly_rounding(
    self, call: TracedCall, ours: Sequence[Any], theirs: Sequence[Any]
  ) -> bool:
    """Showing each op of a large model takes several times as long as compiling it did."""
    weights = size_of(variable.initial_array for variable in call.graph.variables)
    if weights < LARGE_MODEL or any(each.written for each in self._calls):
      return False
    is_near = whole_trace.is_as_near_as_the_reference
    if not all(is_near(call, o, ours[o.position], theirs[o.position]) for o in call.differing):
      return False
    self.findings.ops_skipped = True
    return True

  def _look_for_tip(self, call: TracedCall, operands: Sequence[Any]) -> None:
    if self.findings.tip or call in self._searched_for_tip or not tipping.may_be_tipped(call):
      return
    self._searched_for_tip.add(call)
    if route := self._route_of(call):
      self._target.take_route(route)
    self._budget.begin(f"looking for a choice that rounding has tipped in {call}")
    program = self._needed_for(call.program, tuple(o.position for o in call.differing))
    self.findings.tip = tipping.first_tip(self._target, program, operands)

  def _is_tipped_in_a_loop(self, call: TracedCall) -> bool:
    """Comes before the replays, each of which would have to go through every iteration.

    After such a tip the two sides compute other things, so no later call can settle the verdict.
    """
    loops = (body for node in call.program.walk() if node.type in LOOPS for body in node.bodies)
    if not any(tipping.can_tip(node) for body in loops for node in body.walk()):
      return False
    self._look_for_tip(call, operands := call.operands(call.inputs, self._state))
    if not (tip := self.findings.tip) or not tip.is_in_a_loop:
      return False
    positions = tuple(output.position for output in call.differing)
    self._stepper.runs_left = _RUNS_AFTER_A_TIP
    self._step(call, self._needed_for(call.program, positions), operands, positions)
    self.findings.doubts.append("rounding has tipped a comparison")
    return True

  def _examine(self, call: TracedCall, exact: Sequence[Any], their_exact: Sequence[Any]) -> None:
    findings = self.findings
    operands = call.operands(call.inputs, self._state)
    actual = {output.position: output.actual for output in call.differing} | self._advance(call)
    program = self._needed_for(call.program, tuple(actual))
    if route := self._route_of(call):
      self._target.take_route(route)
    stepped = self._step(call, program, operands, list(actual))
    if findings.faulty:
      return
    ours = theirs = self._ours.envelopes(call, call.inputs, exact)
    if self._theirs is not self._ours:
      theirs = self._theirs.envelopes(call, call.reference_inputs or call.inputs, their_exact)
    # A replay that the reference does not bear out is no ground for blaming the target.
    outside = [
      output.position
      for output in call.differing
      if not output.is_comparable
      or whole_trace.is_outside(output.actual, ours[output.position], output.differs)
      if not whole_trace.is_outside(output.expected, theirs[output.position], gain=noise.AMPLIFIED)
    ]
    for position, variable in call.written.items():
      if whole_trace.is_outside(actual[position], ours[position]):
        outside.append(position)
        name = variable.variable.name
        findings.doubts.append(f"after {call}, {name} is further from float64 than rounding goes")
    findings.unspecified = self._stepper.unspecified
    for position in () if findings.unspecified else outside:
      self._look_for_fault_together(call, operands, position, actual[position], stepped)
      if findings.faulty:
        return
    findings.doubts += [*whole_trace.coarse_ops(call), *self._stepper.suspects.doubts.values()]
    for output in call.differing:
      at = output.position
      findings.doubts += whole_trace.doubts(call, output, ours[at], theirs[at], stepped.get(at))
    if findings.doubts and stepped:
      self._look_for_tip(call, operands)

  def _advance(self, call: TracedCall) -> dict[int, np.ndarray]:
    """Makes the call again, and returns what it left in the variables that it assigns to."""
    if not call.written:
      return {}
    self._budget.begin(f"reading the state after {call}")
    self._session.call(call.graph, call.inputs, CallRecord())
    self._state = self._session.read_state()
    return {i: self._state.get(v, v.initial_array) for i, v in call.written.items()}

  def _step(
    self, call: TracedCall, program: Dataflow, operands: Sequence[Any], positions: Sequence[int]
  ) -> dict[int, np.ndarray]:
    self._budget.begin(f"checking each op of {call}")
    try:
      result = self._stepper.examine(program, operands)
    except OverBudget:
      raise
    except Undecided as error:
      self.findings.doubts.append(f"the ops could not be checked one by one, since {error}")
      return {}
    if isinstance(result, Evidence):
      self.findings.faulty, self.findings.evidence = call, result
      return {}
    return dict(zip(positions, result, strict=True))

  def _look_for_fault_together(
    self,
    call: TracedCall,
    operands: Sequence[Any],
    position: int,
    actual: np.ndarray,
    stepped: dict[int, np.ndarray],
  ) -> None:
    self._budget.begin(f"measuring how far rounding could take {call}")
    program = self._needed_for(call.program, (position,))
    (wrong,) = fusion_faults.wrong_values(program, operands, [actual], self._budget)
    wrong = fusion_faults.widened(wrong, stepped.get(position))
    if self._stepper.suspects.doubts:
      wrong = fusion_faults.widened(wrong, None)
    if not wrong.is_wrong:
      return
    findings = self.findings
    findings.faulty = call
    findings.ops_checked = bool(stepped) and not self._stepper.suspects.doubts
    findings.evidence = fusion_faults.smallest(self._target, program, operands)
    findings.evidence = findings.evidence or self._in_whole_module(call, position, wrong)

  def _in_whole_module(self, call: TracedCall, position: int, wrong: WrongValue) -> Evidence | None:
    """Repeats the call on the user's module, after the calls that made its state."""
    self._budget.begin(f"repeating {call} on the whole module")
    attempt = self._target.attempt_module(self._session.model, leading_to(call, self._calls))
    if position >= len(attempt.outputs):
      return None
    wrong = dataclasses.replace(wrong, position=position, actual=attempt.outputs[position])
    return Evidence(attempt, None, wrong) if wrong.is_wrong else None


def _needed_for(program: Dataflow, positions: tuple[int, ...]) -> Dataflow:
  outputs = tuple(program.outputs[position] for position in positions)
  return Dataflow(program.inputs, tuple(ancestors(program.nodes, outputs)), outputs)


def _has_same_inputs(call: TracedCall) -> bool:
  pairs = zip(call.inputs, call.reference_inputs or call.inputs, strict=True)
  return all(not noise.distance(ours, theirs).any() for ours, theirs in pairs)


def _largest_error(array: np.ndarray, exact: np.ndarray) -> float:
  return float(noise.distance(array, exact).max(initial=0))
