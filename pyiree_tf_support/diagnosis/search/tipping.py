"""Finding the comparison, argmax or the like that rounding has tipped the other way."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis import wording
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph import kernels, segments
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node
from pyiree_tf_support.diagnosis.graph.replay import Replay, size_of
from pyiree_tf_support.diagnosis.history import TracedCall
from pyiree_tf_support.diagnosis.rounding import error_model, noise
from pyiree_tf_support.diagnosis.search.target import Target
from pyiree_tf_support.values import dtypes

_COMPARISONS = ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
_RANKINGS = ("ArgMax", "ArgMin", "TopKV2")
_STEPS = ("Ceil", "Floor", "Rint", "Round", "Sign")
_ROUNDINGS, _SHARE_OF_BUDGET = 256, 0.25
_GROSS = 1e-3  # Of an output's usual size. Rounding alone seldom moves it so far.


def can_tip(node: Node) -> bool:
  if node.outputs[0].constant or not node.inputs or not node.inputs[0].tensor.dtype.is_floating:
    return False
  truncates = node.type == "Cast" and not node.outputs[0].tensor.dtype.is_floating
  return truncates or node.type in (*_COMPARISONS, *_RANKINGS, *_STEPS)


def may_be_tipped(call: TracedCall) -> bool:
  def is_gross(output: Any) -> bool:
    if not output.is_comparable or not dtypes.is_inexact(output.expected.dtype):
      return True
    error = noise.distance(output.actual[output.differs], output.expected[output.differs])
    return bool(error.max() > _GROSS * error_model.typical(dtypes.widen(output.expected)))

  return any(map(can_tip, call.program.walk())) and any(map(is_gross, call.differing))


@dataclasses.dataclass(frozen=True)
class Tip:
  """An op that is right on both sides, and chooses otherwise since its operands differ a little."""

  node: Node
  place: Sequence[str]
  reference: tuple[Sequence[np.ndarray], np.ndarray]  # The operands, and the choice.
  target: tuple[Sequence[np.ndarray], np.ndarray]

  @property
  def is_in_a_loop(self) -> bool:
    return any(place.startswith("iteration") for place in self.place)

  def lines(self, names: Sequence[str]) -> Iterator[str]:
    """`names` are those of the reference and the target."""
    yield f"Rounding tipped {wording.located(self.node)}" + "".join(
      f", in {place}" for place in reversed(self.place)
    )
    differs = self.reference[1] != self.target[1]
    at = tuple(map(int, np.argwhere(differs)[0]))
    where = f" The first is at {list(at)}:" if at else ""
    yield f"  It chose otherwise for {np.count_nonzero(differs)} of {differs.size}.{where}"
    for name, (operands, choice) in zip(names, (self.reference, self.target), strict=True):
      first, *others = self._sides(operands, at)
      second = others[0] if others else self._edge(at)
      gap = abs(float(first) - float(second))
      yield f"  {name} had {first!s} against {second!s}, {gap:.2g} apart, and gave {choice[at]!s}"
    if self.is_in_a_loop:
      yield "  Most elements still agreed closely. In this one the loop had magnified rounding."

  def _sides(self, operands: Sequence[np.ndarray], at: tuple[int, ...]) -> list[Any]:
    if self.node.type not in _RANKINGS:
      return [np.broadcast_to(array, self.target[1].shape)[at] for array in operands]
    rivals = (int(side[1][at]) for side in (self.reference, self.target))
    if self.node.type == "TopKV2":
      return [operands[0][(*at[:-1], rival)] for rival in rivals]
    return [np.moveaxis(operands[0], int(operands[1]), -1)[(*at, rival)] for rival in rivals]

  def _edge(self, at: tuple[int, ...]) -> float:
    """Returns the whole or half number that lies between the two sides' operands."""
    middle = sum(float(side[0][0][at]) for side in (self.reference, self.target)) / 2
    return round(2 * middle) / 2


class _Enough(Exception):
  pass


class _Choices(Replay):
  """TensorFlow's own choices, from one of them on, for as many as a share of the memory holds."""

  def __init__(self, budget: Budget, first: tuple[Node, int]) -> None:
    super().__init__(budget)
    self._first, self._visits = first, collections.Counter[Node]()
    self._room = budget.memory // 8
    self.kept: dict[tuple[Node, int], tuple[Sequence[Any], np.ndarray]] = {}

  def evaluate(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
    results = kernels.run(node, inputs)
    if can_tip(node):
      self._visits[node] += 1
      key = node, self._visits[node]
      if self.kept or key == self._first:
        self.kept[key] = inputs, results[-1]
        self._room -= size_of([*inputs, results[-1]])
        # A loop may be long, and its first tip early. So each replay goes a few times as far.
        if self._room < 0 or key[1] > 4 * self._first[1] + 16:
          raise _Enough
    return results


class _FusedRun(Replay):
  """Runs a program on the backend with only its choices in view, so the rest is still fused."""

  def __init__(self, target: Target, program: Dataflow, operands: Sequence[Any]) -> None:
    super().__init__(target.budget)
    self._target, self._program, self._operands = target, program, operands
    self._visits, self._theirs = collections.Counter[Node](), dict[tuple[Node, int], Any]()
    self._pieces = functools.cache(self._cut)
    self._stop_at = target.budget.elapsed + _SHARE_OF_BUDGET * target.budget.seconds
    self.tip: Tip | None = None

  def _cut(self, program: Dataflow) -> list[Node | Dataflow]:
    pieces = segments.cut(program, {}, self.budget.memory)
    choices = (node for node in program.nodes if can_tip(node))
    needed = {*program.outputs, *(v for node in choices for v in (*node.inputs, *node.outputs))}
    needed.update(value for piece in pieces for value in piece.inputs)
    return [
      dataclasses.replace(p, outputs=tuple(filter(needed.__contains__, p.outputs)))
      if isinstance(p, Dataflow)
      else p
      for p in pieces
    ]

  def run(self, program: Dataflow, inputs: Sequence[Any]) -> list[Any]:
    values = dict(zip(program.inputs, inputs, strict=True))
    for piece in self._pieces(program):
      if isinstance(piece, Node):
        self.step(piece, values)
        continue
      if self.budget.elapsed > self._stop_at:
        raise _Enough
      if piece.outputs:
        if (attempt := self._target.run(piece, values)).failure:
          raise _Enough
        values.update(zip(piece.outputs, attempt.outputs, strict=True))
      for node in piece.nodes:
        if (
          node.type == "ReadVariableOp"
          and node.outputs[0] not in values
          and node.inputs[0] in values
        ):
          self.step(node, values)
        elif can_tip(node) and all(value in values for value in (*node.inputs, node.outputs[-1])):
          self._see(node, [values[value] for value in node.inputs], values[node.outputs[-1]])
    return [values[value] for value in program.outputs]

  def _see(self, node: Node, inputs: Sequence[Any], choice: np.ndarray) -> None:
    self._visits[node] += 1
    if (key := (node, self._visits[node])) not in self._theirs:
      self._theirs, replay = {}, _Choices(self.budget, key)
      with contextlib.suppress(_Enough):
        replay.run(self._program, self._operands)
      self._theirs = replay.kept
    if not (theirs := self._theirs.get(key)) or theirs[1].shape != choice.shape:
      raise _Enough
    if not np.array_equal(choice, theirs[1]) and noise.distance(choice, theirs[1]).any():
      is_right = not noise.distance(choice, kernels.run(node, inputs)[-1]).any()
      pairs = zip(inputs, theirs[0], strict=True)
      if is_right and all(_is_near(ours, exact) for ours, exact in pairs):
        self.tip = Tip(node, tuple(self.place), theirs, (inputs, choice))
      raise _Enough


def _is_near(ours: np.ndarray, theirs: np.ndarray) -> bool:
  """Some elements of a long loop may have drifted, but most must still agree closely."""
  error = noise.distance(ours, theirs)
  if not kernels.is_inexact(theirs) or not error.any():
    return not error.any()
  size = error_model.magnitude(dtypes.widen(theirs))
  relative = error / (size + error_model.typical(size))
  return bool(
    np.quantile(relative, 0.9, method="higher") <= _ROUNDINGS * error_model.roundoff(theirs.dtype)
  )


def first_tip(target: Target, program: Dataflow, operands: Sequence[Any]) -> Tip | None:
  """Returns the backend's first choice that is not TensorFlow's, if rounding accounts for it."""
  run = _FusedRun(target, program, operands)
  with contextlib.suppress(_Enough):
    run.run(program, operands)
  return run.tip
