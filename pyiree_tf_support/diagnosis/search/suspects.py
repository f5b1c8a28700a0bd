"""Confirming or clearing the ops whose results looked wrong, by running them again on their own."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node, Value, fragment, nearest
from pyiree_tf_support.diagnosis.graph.replay import Values
from pyiree_tf_support.diagnosis.rounding import error_model, noise, op_checks
from pyiree_tf_support.diagnosis.rounding.op_checks import Grade, OpCheck
from pyiree_tf_support.diagnosis.search.evidence import Evidence, WrongValue
from pyiree_tf_support.diagnosis.search.target import Attempt, Target

# A fused op may use its operand before that is rounded, which moves it by a few roundings.
_SLIGHT_ROUNDINGS = 32
_PROBE_VALUES = (-1, 0, 1, 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Suspect:
  """An op that looked wrong in `segment`, or a sum too long to tell. `values` has its inputs."""

  node: Node
  check: OpCheck
  segment: Dataflow
  values: Values
  place: tuple[str, ...]

  @property
  def inputs(self) -> list[Any]:
    return [self.values[value] for value in self.node.inputs]

  @functools.cached_property
  def is_slight(self) -> bool:
    """Whether the error is a few roundings of the largest number involved."""
    check = self.check
    if not kernels.is_inexact(check.actual) or not op_checks.has_type_of(check.actual, check.value):
      return False
    arrays = [kernels.widen(a) for a in (*self.inputs, check.expected) if kernels.is_inexact(a)]
    largest = max(error_model.magnitude(array).max(initial=0) for array in arrays)
    error = noise.distance(check.actual, check.expected).max(initial=0)
    return error <= _SLIGHT_ROUNDINGS * error_model.roundoff(check.actual.dtype) * largest


@dataclasses.dataclass(frozen=True)
class _RunAlone:
  """A suspect, run with no other op before or after it."""

  attempt: Attempt
  inputs: Sequence[Any]
  check: OpCheck | None = None
  position: int = 0


class Suspects:
  """The ops that wait to be run alone.

  Attributes:
    doubts: A line for each op that could be neither confirmed nor cleared.
  """

  def __init__(self, target: Target) -> None:
    self._target = target
    self._waiting: dict[Node, Suspect] = {}
    self._cleared: set[Node] = set()
    self.doubts: dict[Node, str] = {}

  def add(self, suspect: Suspect) -> bool:
    """Keeps the worst showing of each op. Returns whether this one should be settled at once."""
    node, grade = suspect.node, suspect.check.grade
    if node in self._cleared and (grade == Grade.RIGHT or suspect.is_slight):
      return False
    urgent = grade == Grade.WRONG and not suspect.is_slight and node not in self.doubts
    if urgent or node not in self._waiting or grade > self._waiting[node].check.grade:
      self._waiting[node] = suspect
    return urgent

  def settle(self) -> Evidence | None:
    """Returns the first waiting op that is confirmed to be at fault."""
    waiting, self._waiting = list(self._waiting.values()), {}
    off = [suspect for suspect in waiting if suspect.check.grade > Grade.RIGHT]
    alone = dict(zip(off, self._run_alone(off, probe=False), strict=True))
    sums = [s for s in waiting if s.check.terms and _grade(alone.get(s)) != Grade.WRONG]
    probes = dict(zip(sums, self._run_alone(sums, probe=True), strict=True))
    for suspect in waiting:
      if evidence := self._judge(suspect, alone.get(suspect), probes.get(suspect)):
        return evidence
    self._cleared.update(suspect.node for suspect in waiting if suspect.node not in self.doubts)
    return None

  def _judge(
    self, suspect: Suspect, alone: _RunAlone | None, probe: _RunAlone | None
  ) -> Evidence | None:
    node = suspect.node
    if alone and _grade(alone) == Grade.WRONG:
      return self._evidence(suspect, alone, probe=False)
    if probe and _grade(probe) == Grade.WRONG:
      # The trace's own values make the better report, if they show it at all.
      if alone and alone.check and np.any(alone.check.excess > 1):
        return self._evidence(suspect, alone, probe=False)
      return self._evidence(suspect, probe, probe=True)
    if alone is None:
      if _grade(probe) != Grade.RIGHT:
        self.doubts[node] = f"{node} adds up too many terms to tell a small fault from rounding"
    elif _grade(alone) == Grade.DOUBTFUL:
      cause = "errors that all point one way, or a narrow accumulator,"
      cause = cause if suspect.check.terms else "a coarse approximation"
      self.doubts[node] = f"{node} is further off than rounding usually is; {cause} could do that"
    elif _grade(alone) is None or not suspect.is_slight:
      if evidence := self._with_ops_before(suspect):
        return evidence
      self.doubts[node] = f"{node} looked wrong among the other ops, but not when it was run again"
    return None

  def _evidence(self, suspect: Suspect, trial: _RunAlone, probe: bool) -> Evidence | None:
    if len(trial.attempt.outputs) > 1:
      # It shared its program with other suspects, and the reproducer should not.
      (single,) = self._run_alone([suspect], probe)
      trial = single if _grade(single) == _grade(trial) else trial
    assert trial.check
    check = trial.check
    dtype = op_kinds.dtype_of(check.value)
    wrong = WrongValue(trial.position, check.actual, check.expected, check.limit, dtype)
    node = suspect.node
    return Evidence(trial.attempt, [node], wrong, node, trial.inputs, suspect.place, probed=probe)

  def _run_alone(self, suspects: Sequence[Suspect], probe: bool) -> list[_RunAlone]:
    """Runs the ops side by side in one program, each on inputs of its own."""
    if not suspects:
      return []
    others = f" and {len(suspects) - 1} more" if len(suspects) > 1 else ""
    self._target.budget.begin(f"running {suspects[0].node}{others} alone")
    nodes, outputs = [], []
    values: Values = {}
    for suspect in suspects:
      nodes.append(_detached(suspect.node))
      outputs.append(nodes[-1].outputs[suspect.node.outputs.index(suspect.check.value)])
      inputs = _whole_numbers(suspect.inputs) if probe else suspect.inputs
      values.update(zip(nodes[-1].inputs, inputs, strict=True))
    attempt = self._target.attempt(fragment(nodes, outputs), values)
    if attempt.failure and len(suspects) > 1:
      return [self._run_alone([suspect], probe)[0] for suspect in suspects]
    results = dict(zip(outputs, attempt.outputs, strict=False))
    trials = []
    for position, node in enumerate(nodes):
      inputs = [values[value] for value in node.inputs]
      check = None if attempt.failure else op_checks.check(node, inputs, results, probe)
      trials.append(_RunAlone(attempt, inputs, check, position))
    return trials

  def _with_ops_before(self, suspect: Suspect) -> Evidence | None:
    """Grows the program backwards, since a fault may need a certain op before, or a variable."""
    node, value = suspect.node, suspect.check.value
    self._target.budget.begin(f"running {node} with the ops before it")
    count, tried = 2, 1
    while len(nodes := nearest(suspect.segment.nodes, node, count)) > tried:
      count, tried = count * 4, len(nodes)
      shown = [v for v in node.inputs if v.node in nodes and v in suspect.segment.outputs]
      program = fragment(nodes, dict.fromkeys([value, *shown]))
      attempt = self._target.attempt(program, suspect.values)
      if attempt.failure:
        continue
      results = dict(zip(program.outputs, attempt.outputs, strict=True))
      inputs = [results.get(v, suspect.values[v]) for v in node.inputs]
      check = op_checks.check(node, inputs, results)
      if not check or check.grade != Grade.WRONG:
        continue
      # The op may have worked from its own copy of an operand, rounded another way.
      gain = 1.0 if kernels.is_inexact(check.actual) else noise.AMPLIFIED
      operands = [suspect.values[v] for v in program.inputs]
      envelope = noise.envelopes(program, operands, self._target.budget, gain)[0]
      dtype = op_kinds.dtype_of(value)
      wrong = WrongValue(0, results[value], envelope.exact, envelope.limit(dtype), dtype)
      if wrong.is_wrong:
        unseen = [n for n in nodes if n.type != "ReadVariableOp" and n is not node]
        unseen = [n for n in unseen if n.outputs[0] not in suspect.segment.outputs]
        if not any(v.node in unseen for v in node.inputs):
          return Evidence(attempt, nodes, wrong, node, inputs, suspect.place)
        # An operand was out of view, so the error may have come in with it.
        return self._first_wrong_alone(unseen, suspect) or Evidence(attempt, nodes, wrong)
    return None

  def _first_wrong_alone(self, nodes: Sequence[Node], near: Suspect) -> Evidence | None:
    suspects = [
      dataclasses.replace(near, node=n, check=dataclasses.replace(near.check, value=n.outputs[0]))
      for n in nodes
    ]
    for suspect, trial in zip(suspects, self._run_alone(suspects, probe=False), strict=True):
      if _grade(trial) == Grade.WRONG:
        return self._evidence(suspect, trial, probe=False)
    return None


def _grade(trial: _RunAlone | None) -> Grade | None:
  return trial.check.grade if trial and trial.check else None


def _detached(node: Node) -> Node:
  """Returns a copy that shares no value with any other node."""
  copy = dataclasses.replace(node, inputs=tuple(map(dataclasses.replace, node.inputs)))
  copy.outputs = tuple(Value(value.tensor, copy) for value in node.outputs)
  return copy


def _whole_numbers(inputs: Sequence[Any]) -> list[Any]:
  """Returns inputs whose sums are exact in any order, so that no error is down to rounding."""
  generator = np.random.default_rng(0)
  return [
    np.asarray(generator.choice(_PROBE_VALUES, array.shape)).astype(array.dtype)
    if kernels.is_inexact(array)
    else array
    for array in inputs
  ]
