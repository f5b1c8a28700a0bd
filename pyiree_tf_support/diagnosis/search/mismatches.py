"""Diagnosing a trace whose values differ: call by call, from the target's own state.

Throughout, `ours` is of the target and `theirs` of the reference. Three more terms:

- An envelope is the range around a float64 result that rounding can reach.
- A `stepped` result is what the backend gave while it also returned each op's result to be
  checked. Those extra outputs keep a compiler from fusing the ops.
- A tip is a comparison, argmax or the like that rounding has tipped the other way.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.core.executable import Session
from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.diagnosis.budget import OverBudget, Undecided
from pyiree_tf_support.diagnosis.graph import history
from pyiree_tf_support.diagnosis.graph.dataflow import LOOPS, Contents, Dataflow, ancestors
from pyiree_tf_support.diagnosis.graph.history import State, TracedCall
from pyiree_tf_support.diagnosis.graph.replay import size_of
from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.rounding import whole_trace
from pyiree_tf_support.diagnosis.rounding.measures import distance, is_identical
from pyiree_tf_support.diagnosis.rounding.noisy_replays import Envelope
from pyiree_tf_support.diagnosis.rounding.rounding_facts import VariableDoubt
from pyiree_tf_support.diagnosis.search import fusion_faults, tipping
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.search_facts import OpsUnchecked, is_in_a_loop
from pyiree_tf_support.diagnosis.search.stepping import Stepper
from pyiree_tf_support.diagnosis.search.target import Target
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.traces.recording import CallRecord

# From this many bytes of weights on, showing each op takes several times as long as compiling did.
LARGE_MODEL = 32 << 20
_RUNS_AFTER_A_TIP = 9  # The graph, and then a loop's condition and body four times.

# Some of a call's results, by their positions among its program's outputs.
_ByPosition = Mapping[int, np.ndarray]


class LargestErrors(NamedTuple):
  """Each side's largest distance from float64, in the first output that differs."""

  reference: float
  target: float


@dataclasses.dataclass
class SearchResult:
  """What is known so far. It is filled in as the search goes, so it outlasts the budget.

  Attributes:
    faulty_call: The call in which a fault was found.
    ops_checked: Every op of that call was right when it was in view.
    ops_skipped: A call was so near float64 that its ops were not checked.
    float64_errors: None until the first call that differs has been replayed in float64.
    unspecified_op: An op that gave one of several right results, which no replay can follow.
    tip: The first choice that rounding has tipped, in a call that it may explain.
    doubts: The reasons not to call the differences rounding.
  """

  faulty_call: TracedCall | None = None
  evidence: Evidence | None = None
  ops_checked: bool = False
  ops_skipped: bool = False
  float64_errors: LargestErrors | None = None
  unspecified_op: Fact | None = None
  tip: tipping.Tip | None = None
  doubts: list[Fact] = dataclasses.field(default_factory=list)


class MismatchSearch:
  """Looks for a fault, and for every reason not to call the differences rounding.

  Args:
    new_session: Returns the user's module on the target, in its initial state.
    find_route: Returns the way in which a call was compiled, on a backend that has several.
    result: Where `run` writes what it finds. The caller still has that if `run` raises.
  """

  def __init__(
    self,
    target: Target,
    new_session: Callable[[], Session],
    calls: Sequence[TracedCall],
    find_route: Callable[[TracedCall], str | None],
    result: SearchResult,
  ) -> None:
    self._target = target
    self._budget = target.budget
    self._find_route = find_route
    self._new_session = new_session
    self._session = new_session()
    self._state: State = {}  # The target's variables before the next call.
    # The calls that matter are those that differ, and those that make the state for them.
    last = max(index for index, call in enumerate(calls) if call.differing)
    self._calls = [call for call in calls[: last + 1] if call.differing or call.written]
    self._first_differing = history.first_differing(calls)
    self._ours = whole_trace.Float64Run(self._budget)
    # One float64 run serves both sides, unless they were given different inputs.
    self._theirs = self._ours
    if not all(_has_same_inputs(call) for call in self._calls):
      self._theirs = whole_trace.Float64Run(self._budget)
    self._stepper = Stepper(target, self._ours.replay.sizes)
    self._part_needed_for = functools.cache(_part_needed_for)
    self._searched_for_tip: set[TracedCall] = set()
    self._result = result

  def run(self, on_likely_fault: Callable[[], None]) -> None:
    """Replays each call in float64 and examines it, filling in the `SearchResult`.

    `on_likely_fault` is called early if the target is much further from float64 than the reference
    is.
    """
    result = self._result
    resets = 0
    for call in self._calls:
      if result.faulty_call and result.float64_errors:
        return
      if call.resets != resets:  # The test put the module back in its initial state.
        resets = call.resets
        self._reset()
      if not result.faulty_call and self._check_loop_for_tip(call):
        return
      ours = self._ours.exact(call, call.inputs)
      theirs = ours
      if self._theirs is not self._ours:
        theirs = self._theirs.exact(call, _their_inputs(call))
      if call is self._first_differing:
        errors = _largest_errors(call, ours, theirs)
        result.float64_errors = errors
        if errors.target > whole_trace.WORSE_BY_LUCK * errors.reference:
          on_likely_fault()
      if result.faulty_call:
        continue  # The fault came before any call differed. Go on only to measure the errors.
      if self._is_plainly_rounding(call, ours, theirs):
        result.ops_skipped = True
      else:
        self._examine(call, ours, theirs)

  def _reset(self) -> None:
    self._state = {}
    self._session = self._new_session()
    self._ours.reset()
    self._theirs.reset()

  def _is_plainly_rounding(
    self, call: TracedCall, ours: Sequence[Contents], theirs: Sequence[Contents]
  ) -> bool:
    """Whether a large model with no state is so near float64 that its ops need no check."""
    weights = size_of(variable.initial_array for variable in call.graph.variables)
    if weights < LARGE_MODEL or any(each.written for each in self._calls):
      return False
    for output in call.differing:
      at = output.position
      if not whole_trace.is_as_near_as_the_reference(call, output, ours[at], theirs[at]):
        return False
    return True

  def _take_route_of(self, call: TracedCall) -> None:
    """Has the target compile fragments in the same way as it compiled this call."""
    if route := self._find_route(call):
      self._target.take_route(route)

  def _look_for_tip(self, call: TracedCall, operands: Sequence[Contents]) -> None:
    """Searches a call for a tip, at most once, and notes the first one in the result."""
    if self._result.tip or call in self._searched_for_tip or not tipping.may_be_tipped(call):
      return
    self._searched_for_tip.add(call)
    self._take_route_of(call)
    self._budget.begin(f"looking for a choice that rounding has tipped in {call}")
    program = self._part_needed_for(call.program, _differing_positions(call))
    self._result.tip = tipping.first_tip(self._target, program, operands)

  def _check_loop_for_tip(self, call: TracedCall) -> bool:
    """Looks for a tip in a loop, and returns whether there is one, which ends the search.

    If there is, it also checks the ops of the first iterations, and notes a doubt. This comes
    before the replays, each of which would have to go through every iteration. After such a tip the
    two sides compute other things, so no later call can settle the verdict.
    """
    if not _can_tip_in_a_loop(call.program):
      return False
    operands = call.operands(call.inputs, self._state)
    self._look_for_tip(call, operands)
    tip = self._result.tip
    if not tip or not is_in_a_loop(tip.place):
      return False
    self._stepper.runs_left = _RUNS_AFTER_A_TIP
    self._check_ops(call, operands, _differing_positions(call))  # Only to note any fault.
    self._result.doubts.append(Hindered(Obstacle.TIPPED_COMPARISON))
    return True

  def _examine(
    self, call: TracedCall, our_exact: Sequence[Contents], their_exact: Sequence[Contents]
  ) -> None:
    """Checks each op of a call, and then its results as a whole. Notes a fault or any doubts.

    `our_exact` and `their_exact` are the call's results in float64, from each side's inputs.
    """
    result = self._result
    operands = call.operands(call.inputs, self._state)
    # What is to be judged: the outputs that differ, and the variables that the call assigns to.
    actual = {output.position: output.actual for output in call.differing}
    actual.update(self._call_and_read_variables(call))
    self._take_route_of(call)
    stepped = self._check_ops(call, operands, tuple(actual))
    if result.faulty_call:
      return

    ours = self._ours.envelopes(call, call.inputs, our_exact)
    theirs = ours
    if self._theirs is not self._ours:
      theirs = self._theirs.envelopes(call, _their_inputs(call), their_exact)
    outside = _outputs_outside(call, ours, theirs)
    for position, variable in call.written.items():
      if whole_trace.is_outside(actual[position], ours[position]):
        outside.append(position)
        result.doubts.append(VariableDoubt(variable.variable.name, str(call)))

    # After an op with several right results, being outside an envelope proves no fault.
    result.unspecified_op = self._stepper.unspecified_op
    if not result.unspecified_op:
      for position in outside:
        self._look_for_fault_together(call, operands, position, actual[position], stepped)
        if result.faulty_call:
          return

    self._note_doubts(call, ours, theirs, stepped)
    # If every op was right and a doubt remains, a tip may be the explanation.
    if result.doubts and stepped:
      self._look_for_tip(call, operands)

  def _note_doubts(
    self,
    call: TracedCall,
    ours: Sequence[Envelope],
    theirs: Sequence[Envelope],
    stepped: _ByPosition,
  ) -> None:
    """Notes each reason not to call a call's differences rounding, in its ops or its outputs."""
    doubts = self._result.doubts
    doubts.extend(whole_trace.coarse_ops(call))
    doubts.extend(self._stepper.suspects.doubts.values())
    for output in call.differing:
      at = output.position
      doubts.extend(whole_trace.doubts(call, output, ours[at], theirs[at], stepped.get(at)))

  def _call_and_read_variables(self, call: TracedCall) -> dict[int, np.ndarray]:
    """Makes the call again, and returns what it left in the variables that it assigns to."""
    if not call.written:
      return {}
    self._budget.begin(f"reading the state after {call}")
    self._session.call(call.graph, call.inputs, CallRecord())
    self._state = self._session.read_state()
    return {
      position: self._state.get(variable, variable.initial_array)
      for position, variable in call.written.items()
    }

  def _check_ops(
    self, call: TracedCall, operands: Sequence[Contents], positions: tuple[int, ...]
  ) -> _ByPosition:
    """Checks each op behind the results at `positions`, and returns the stepped results.

    If an op is at fault, or the ops cannot be checked, it notes that and returns an empty mapping.
    """
    program = self._part_needed_for(call.program, positions)
    self._budget.begin(f"checking each op of {call}")
    try:
      outcome = self._stepper.examine(program, operands)
    except OverBudget:
      raise
    except Undecided as error:
      self._result.doubts.append(OpsUnchecked(str(error)))
      return {}
    if isinstance(outcome, Evidence):
      self._result.faulty_call = call
      self._result.evidence = outcome
      return {}
    return dict(zip(positions, outcome, strict=True))

  def _look_for_fault_together(
    self,
    call: TracedCall,
    operands: Sequence[Contents],
    position: int,
    actual: np.ndarray,
    stepped: _ByPosition,
  ) -> None:
    """Notes a fault if one result is beyond any rounding, although no op was blamed."""
    self._budget.begin(f"measuring how far rounding could take {call}")
    program = self._part_needed_for(call.program, (position,))
    (wrong,) = fusion_faults.with_rounding_limits(program, operands, [actual], self._budget)
    wrong = fusion_faults.with_wider_limit(wrong, stepped.get(position))
    has_doubtful_ops = bool(self._stepper.suspects.doubts)
    if has_doubtful_ops:  # Allow as much again as for ops that were never checked.
      wrong = fusion_faults.with_wider_limit(wrong, stepped=None)
    if not wrong.is_wrong:
      return
    result = self._result
    result.faulty_call = call
    result.ops_checked = bool(stepped) and not has_doubtful_ops
    smallest = fusion_faults.smallest(self._target, program, operands)
    result.evidence = smallest or self._repeat_on_whole_module(call, position, wrong)

  def _repeat_on_whole_module(
    self, call: TracedCall, position: int, wrong: WrongValue
  ) -> Evidence | None:
    """Repeats the call on the user's module, after the calls that made its state.

    Returns evidence if the output at `position` is still beyond the limit in `wrong`.
    """
    self._budget.begin(f"repeating {call} on the whole module")
    calls = history.leading_to(call, self._calls)
    attempt = self._target.attempt_module(self._session.model, calls)
    if position >= len(attempt.outputs):  # It failed, or what is wrong is a variable.
      return None
    wrong = dataclasses.replace(wrong, position=position, actual=attempt.outputs[position])
    return Evidence(attempt, nodes=None, wrong=wrong) if wrong.is_wrong else None


def _part_needed_for(program: Dataflow, positions: tuple[int, ...]) -> Dataflow:
  """Returns the part of a program that computes the outputs at `positions`."""
  outputs = tuple(program.outputs[position] for position in positions)
  return Dataflow(program.inputs, tuple(ancestors(program.nodes, outputs)), outputs)


def _differing_positions(call: TracedCall) -> tuple[int, ...]:
  return tuple(output.position for output in call.differing)


def _can_tip_in_a_loop(program: Dataflow) -> bool:
  loops = [node for node in program.walk() if node.type in LOOPS]
  for loop in loops:
    for body in loop.bodies:
      if any(tipping.can_tip(node) for node in body.walk()):
        return True
  return False


def _outputs_outside(
  call: TracedCall, ours: Sequence[Envelope], theirs: Sequence[Envelope]
) -> list[int]:
  """Returns the positions of the outputs in which the target alone is outside its envelope."""
  positions = []
  for output in call.differing:
    at = output.position
    is_off = not output.is_comparable or whole_trace.is_outside(
      output.actual, ours[at], output.differs
    )
    if is_off and whole_trace.reference_agrees(output, theirs[at]):
      positions.append(at)
  return positions


def _their_inputs(call: TracedCall) -> Arrays:
  """Returns the reference's inputs, or the target's if the reference made no such call."""
  return call.reference_inputs or call.inputs


def _has_same_inputs(call: TracedCall) -> bool:
  pairs = zip(call.inputs, _their_inputs(call), strict=True)
  return all(is_identical(ours, theirs) for ours, theirs in pairs)


def _largest_errors(
  call: TracedCall, ours: Sequence[Contents], theirs: Sequence[Contents]
) -> LargestErrors:
  output = call.differing[0]
  return LargestErrors(
    reference=float(distance(output.expected, theirs[output.position]).max(initial=0)),
    target=float(distance(output.actual, ours[output.position]).max(initial=0)),
  )
