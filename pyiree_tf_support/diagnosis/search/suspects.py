"""Confirming or clearing the ops whose results looked wrong, by running them again on their own.

A suspect comes from a segment: a run of ops that the backend compiled as one program. A value is in
view if the segment returned it. A probe runs a sum on small whole numbers, which add up without
rounding, so that any error is a fault.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import (
  Contents,
  Dataflow,
  Node,
  Value,
  fragment,
  nearest,
)
from pyiree_tf_support.diagnosis.graph.graph_facts import Nesting
from pyiree_tf_support.diagnosis.graph.replay import Values
from pyiree_tf_support.diagnosis.rounding import noisy_replays, op_checks
from pyiree_tf_support.diagnosis.rounding.measures import distance, magnitude, roundoff
from pyiree_tf_support.diagnosis.rounding.op_checks import Grade, OpCheck
from pyiree_tf_support.diagnosis.rounding.rounding_facts import OpDoubt, OpTrouble
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.target import Attempt, Target
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue

# A fused op may use its operand before that is rounded, which moves it by a few roundings.
_SLIGHT_ROUNDINGS = 32
# A program that grows backwards has this many times the ops at each step, since each is a compile.
_GROWTH = 4
# A probe gives a sum whole numbers that are drawn from these.
_PROBE_VALUES = (-1, 0, 1, 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Suspect:
  """An op that looked wrong in `segment`, or a sum too long to tell. `values` has its inputs."""

  node: Node
  check: OpCheck
  segment: Dataflow
  values: Values
  place: Nesting

  @property
  def inputs(self) -> list[Contents]:
    return [self.values[value] for value in self.node.inputs]

  @functools.cached_property
  def is_slight(self) -> bool:
    """Whether the error is a few roundings of the largest number involved.

    Fusing alone can cause that much, so such an op is cleared if it is right on its own.
    """
    check = self.check
    if not kernels.is_inexact(check.actual) or not op_checks.has_type_of(check.actual, check.value):
      return False
    floats = [array for array in (*self.inputs, check.expected) if kernels.is_inexact(array)]
    largest = max(magnitude(kernels.widen(array)).max(initial=0) for array in floats)
    error = distance(check.actual, check.expected).max(initial=0)
    return error <= _SLIGHT_ROUNDINGS * roundoff(check.actual.dtype) * largest


@dataclasses.dataclass(frozen=True)
class _RunAlone:
  """A suspect, run with no other op before or after it.

  Attributes:
    check: None if the attempt gave no result.
    position: That of its result among the attempt's, which other suspects may share.
    is_probe: It was given whole numbers, and not the trace's own values.
  """

  attempt: Attempt
  inputs: Sequence[Contents]
  check: OpCheck | None
  position: int
  is_probe: bool

  @property
  def grade(self) -> Grade | None:
    return self.check.grade if self.check else None


class Suspects:
  """The ops that wait to be run alone.

  Attributes:
    doubts: One for each op that could be neither confirmed nor cleared.
  """

  def __init__(self, target: Target) -> None:
    self._target = target
    self._waiting: dict[Node, Suspect] = {}
    self._cleared: set[Node] = set()
    self.doubts: dict[Node, OpDoubt] = {}

  def add(self, suspect: Suspect) -> bool:
    """Puts a suspect on the waiting list, and returns whether to `settle` it at once.

    An op in a loop may be added many times, and only its worst showing is kept. It is urgent if it
    is grossly wrong, unless it has been run alone before and stayed in doubt.
    """
    node = suspect.node
    grade = suspect.check.grade
    if node in self._cleared and (grade == Grade.RIGHT or suspect.is_slight):
      return False  # It was cleared before, and shows nothing worse now.
    is_urgent = grade == Grade.WRONG and not suspect.is_slight and node not in self.doubts
    if is_urgent or node not in self._waiting or grade > self._waiting[node].check.grade:
      self._waiting[node] = suspect
    return is_urgent

  def settle(self) -> Evidence | None:
    """Runs the waiting ops alone, and returns evidence against the first that is at fault.

    This empties the waiting list. If no op is at fault, each is either cleared or in `doubts`.
    """
    waiting = list(self._waiting.values())
    self._waiting = {}
    looked_wrong = [suspect for suspect in waiting if suspect.check.grade > Grade.RIGHT]
    alone = self._run_alone(looked_wrong, probe=False)
    confirmed = {suspect for suspect, run in alone.items() if run.grade == Grade.WRONG}
    sums = [suspect for suspect in waiting if suspect.check.terms and suspect not in confirmed]
    probes = self._run_alone(sums, probe=True)
    for suspect in waiting:
      if evidence := self._judge(suspect, alone.get(suspect), probes.get(suspect)):
        return evidence
    self._cleared.update(suspect.node for suspect in waiting if suspect.node not in self.doubts)
    return None

  def _judge(
    self, suspect: Suspect, alone: _RunAlone | None, probe: _RunAlone | None
  ) -> Evidence | None:
    """Returns evidence against a suspect, or notes a doubt, or does neither if it is cleared.

    Args:
      alone: Its run on the trace's values. A long sum that looked right has none.
      probe: Its run on whole numbers, if it is a sum.
    """
    if wrong_run := _run_that_shows_a_fault(alone, probe):
      return self._make_evidence(suspect, wrong_run)
    if alone is None:
      # A long sum that looked right. Only a probe that is right can clear it.
      if probe is None or probe.grade != Grade.RIGHT:
        self._note_doubt(suspect, OpTrouble.SUM_TOO_LONG)
    elif alone.grade == Grade.DOUBTFUL:
      trouble = OpTrouble.SUM_OFF if suspect.check.terms else OpTrouble.FUNCTION_OFF
      self._note_doubt(suspect, trouble)
    elif alone.grade is None or not suspect.is_slight:
      # It could not run alone, or it is right alone although its error was too large to be from
      # fusing. Either way the fault may need the ops before it.
      if evidence := self._run_with_ops_before(suspect):
        return evidence
      self._note_doubt(suspect, OpTrouble.RIGHT_WHEN_RUN_AGAIN)
    return None

  def _note_doubt(self, suspect: Suspect, trouble: OpTrouble) -> None:
    self.doubts[suspect.node] = OpDoubt(trouble, str(suspect.node))

  def _make_evidence(self, suspect: Suspect, run: _RunAlone) -> Evidence:
    """Returns the evidence from a run that showed a fault, running the op again if need be."""
    if len(run.attempt.outputs) > 1:
      # It shared its program with other suspects, and the reproducer should not.
      single = self._run_alone([suspect], run.is_probe)[suspect]
      if single.grade == run.grade:
        run = single
    check = run.check
    assert check
    dtype = op_kinds.dtype_of(check.value)
    return Evidence(
      run.attempt,
      nodes=[suspect.node],
      wrong=WrongValue(run.position, check.actual, check.expected, check.limit, dtype),
      culprit=suspect.node,
      inputs=run.inputs,
      place=suspect.place,
      probed=run.is_probe,
    )

  def _run_alone(self, suspects: Sequence[Suspect], probe: bool) -> dict[Suspect, _RunAlone]:
    """Runs the ops side by side in one program, each on inputs of its own."""
    if not suspects:
      return {}
    others = f" and {len(suspects) - 1} more" if len(suspects) > 1 else ""
    self._target.budget.begin(f"running {suspects[0].node}{others} alone")
    nodes = []
    outputs = []
    values: Values = {}
    for suspect in suspects:
      node = _detached(suspect.node)
      nodes.append(node)
      outputs.append(node.outputs[suspect.node.outputs.index(suspect.check.value)])
      inputs = _whole_numbers(suspect.inputs) if probe else suspect.inputs
      values.update(zip(node.inputs, inputs, strict=True))
    attempt = self._target.attempt(fragment(nodes, outputs), values)
    if attempt.failure and len(suspects) > 1:
      # Any one of them may have caused the failure, so each gets a program of its own.
      return {suspect: self._run_alone([suspect], probe)[suspect] for suspect in suspects}

    results = dict(zip(outputs, attempt.outputs, strict=False))
    runs = {}
    for position, (suspect, node) in enumerate(zip(suspects, nodes, strict=True)):
      inputs = [values[value] for value in node.inputs]
      check = None if attempt.failure else op_checks.check(node, inputs, results, probe)
      runs[suspect] = _RunAlone(attempt, inputs, check, position, is_probe=probe)
    return runs

  def _run_with_ops_before(self, suspect: Suspect) -> Evidence | None:
    """Runs the suspect with more and more of the ops before it, until it is wrong again.

    A fault may need a certain op before it, or a variable. Returns None if it never shows.
    """
    self._target.budget.begin(f"running {suspect.node} with the ops before it")
    for nodes in _growing_backwards(suspect):
      evidence = self._run_among(nodes, suspect)
      if not evidence:
        continue
      unseen = _out_of_view(nodes, suspect)
      if not any(value.node in unseen for value in suspect.node.inputs):
        return evidence
      # An operand was out of view, so the error may have come in with it.
      blaming_no_op = Evidence(evidence.attempt, nodes, evidence.wrong)
      return self._find_first_wrong_alone(unseen, suspect) or blaming_no_op
    return None

  def _run_among(self, nodes: Sequence[Node], suspect: Suspect) -> Evidence | None:
    """Runs a program of these nodes, and returns evidence if the suspect is wrong in it."""
    node = suspect.node
    result = suspect.check.value
    operands_in_view = [
      value for value in node.inputs if value.node in nodes and value in suspect.segment.outputs
    ]
    program = fragment(nodes, dict.fromkeys([result, *operands_in_view]))
    attempt = self._target.attempt(program, suspect.values)
    if attempt.failure:
      return None
    results = dict(zip(program.outputs, attempt.outputs, strict=True))
    inputs = [results.get(value, suspect.values[value]) for value in node.inputs]
    check = op_checks.check(node, inputs, results)
    if not check or check.grade != Grade.WRONG:
      return None

    # The op may have worked from its own copy of an operand, rounded another way. So its result
    # must also be beyond the rounding of the whole program. An integer or a boolean can jump at
    # the least change, and is given more noise.
    gain = 1.0 if kernels.is_inexact(check.actual) else noisy_replays.AMPLIFIED
    operands = [suspect.values[value] for value in program.inputs]
    envelope = noisy_replays.envelopes(program, operands, self._target.budget, gain)[0]
    dtype = op_kinds.dtype_of(result)
    wrong = WrongValue(0, results[result], envelope.exact, envelope.limit(dtype), dtype)
    if not wrong.is_wrong:
      return None
    return Evidence(attempt, nodes, wrong, culprit=node, inputs=inputs, place=suspect.place)

  def _find_first_wrong_alone(self, nodes: Sequence[Node], near: Suspect) -> Evidence | None:
    """Runs each of some ops on its own, and returns evidence against the first that is wrong.

    They are from the same segment as the suspect `near`, whose values and place they borrow.
    """
    suspects = []
    for node in nodes:
      check = dataclasses.replace(near.check, value=node.outputs[0])
      suspects.append(dataclasses.replace(near, node=node, check=check))
    for suspect, run in self._run_alone(suspects, probe=False).items():
      if run.grade == Grade.WRONG:
        return self._make_evidence(suspect, run)
    return None


def _run_that_shows_a_fault(alone: _RunAlone | None, probe: _RunAlone | None) -> _RunAlone | None:
  """Returns the run to report, if either has proved a fault, and otherwise None."""
  if alone and alone.grade == Grade.WRONG:
    return alone
  if not probe or probe.grade != Grade.WRONG:
    return None
  # The trace's own values make the better report, if they show it at all.
  if alone and alone.check and np.any(alone.check.excess > 1):
    return alone
  return probe


def _growing_backwards(suspect: Suspect) -> Iterator[list[Node]]:
  """Yields the suspect with more and more of its ancestors, until its segment has no more."""
  count = 2
  previous = 1
  while True:
    nodes = nearest(suspect.segment.nodes, suspect.node, count)
    if len(nodes) <= previous:
      return
    yield nodes
    previous = len(nodes)
    count *= _GROWTH


def _out_of_view(nodes: Sequence[Node], suspect: Suspect) -> list[Node]:
  """Returns those of the ops before the suspect whose results its segment did not show."""
  others = [node for node in nodes if node is not suspect.node and node.type != "ReadVariableOp"]
  return [node for node in others if node.outputs[0] not in suspect.segment.outputs]


def _detached(node: Node) -> Node:
  """Returns a copy that shares no value with any other node."""
  inputs = tuple(dataclasses.replace(value) for value in node.inputs)
  copy = dataclasses.replace(node, inputs=inputs)
  copy.outputs = tuple(Value(value.tensor, copy) for value in node.outputs)
  return copy


def _whole_numbers(inputs: Sequence[Contents]) -> list[Contents]:
  """Returns inputs whose sums are exact in any order, so that no error is down to rounding."""
  generator = np.random.default_rng(0)
  replaced = []
  for array in inputs:
    if kernels.is_inexact(array):
      array = np.asarray(generator.choice(_PROBE_VALUES, array.shape)).astype(array.dtype)
    replaced.append(array)
  return replaced
