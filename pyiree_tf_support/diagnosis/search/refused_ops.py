"""Finding each op that a backend refuses, and the smallest program that it refuses.

A compile is slow, so the tool's own message chooses what to try first. An op is blamed only when it
is refused on its own too, and the rest of the model is then tried without it.
"""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.diagnosis.budget import OverBudget, Undecided
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node, Value, fragment
from pyiree_tf_support.diagnosis.graph.replay import Replay, Values, size_of
from pyiree_tf_support.diagnosis.search import shrinking
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.target import Attempt, Target
from pyiree_tf_support.support.errors import Failure, Status

_MAX_ROUNDS, _MAX_TRIES = 8, 24
_PLUMBING = ("Const", "Identity", "ReadVariableOp")
_WIDER = {
  **dict.fromkeys((tf.float16, tf.bfloat16, tf.float64), tf.float32),
  **dict.fromkeys(
    (tf.int8, tf.int16, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64), tf.int32
  ),
}


@dataclasses.dataclass
class Refused:
  """A part of the model that is refused on its own.

  Attributes:
    ops: The op to blame, and all others of its kind. Or several that are refused only
      `together`.
    retyped: With these dtypes in place of its own, it is accepted.
  """

  ops: Sequence[Node]
  program: Dataflow
  attempt: Attempt
  together: bool = False
  retyped: dict[tf.DType, tf.DType] = dataclasses.field(default_factory=dict)


def named_in(failure: Failure, nodes: Sequence[Node]) -> list[Node]:
  """Returns the ops whose type or name a tool's message has, or those that hold such an op."""
  words = set(re.findall(r"(?:tf|tfl|\w+hlo)\.(\w+)|No registered '(\w+)'", failure.summary))
  types = {word.replace("_", "").lower() for pair in words for word in pair}
  types |= {word.lower() for word in re.findall(r"\b[A-Z]\w+", failure.summary)}

  def is_named(node: Node) -> bool:
    inner = (each for body in node.bodies for each in body.nodes)
    return node.type.lower() in types and node.type not in _PLUMBING or any(map(is_named, inner))

  return list(filter(is_named, nodes))


def is_refused(attempt: Attempt) -> bool:
  return bool(attempt.failure and attempt.failure.status == Status.UNSUPPORTED)


def _kind(node: Node, by_dtypes: bool = False) -> object:
  """A tool may take an op with some attributes or ranks, and not with others."""
  tensors = [value.tensor for value in (*node.inputs, *node.outputs)]
  attributes = [(k, str(v)) for k, v in node.op.node_def.attr.items() if not k.startswith("_")]
  details = () if by_dtypes else (*sorted(attributes), *(tensor.shape.rank for tensor in tensors))
  return node.type, *(tensor.dtype for tensor in tensors), *details


def _ops_in(failure: Failure | None) -> set[str]:
  return set(re.findall(r"\b(?:tf|tfl)\.\w+", failure.summary if failure else ""))


class RefusalSearch:
  """`found` fills as the search goes, so that it outlasts the budget.

  Attributes:
    is_complete: Without what was found, the model is accepted.
  """

  def __init__(self, target: Target, program: Dataflow, operands: Sequence[object]) -> None:
    self._target, self._program, self._budget = target, program, target.budget
    self._ops = [node for node in program.nodes if node.type != "Const"]
    self.values: Values = dict(zip(program.inputs, operands, strict=True))
    self._users = collections.defaultdict(list)
    self._from_shapes: set[Node] = set()  # Constant once the shapes are known, but not before.
    for node in self._ops:
      for value in node.inputs:
        self._users[value].append(node)
      sources = (not v.constant or v.node in self._from_shapes for v in node.inputs)
      if node.outputs[0].constant and any(sources):
        self._from_shapes.add(node)
    self.found: list[Refused] = []
    self.is_complete = False

  def run(self, failure: Failure) -> None:
    self._replay()
    rest, tried = self._ops, set[object]()
    for _ in range(_MAX_ROUNDS):
      count = len(self.found)
      for node in sorted(named_in(failure, rest), key=lambda node: node.outputs[0].constant):
        if _kind(node) not in tried and len(tried) < _MAX_TRIES:
          tried.add(_kind(node))
          self._try_alone(node, rest)
      if len(self.found) == count and not self._shrink(rest, failure):
        return
      blamed = {node for each in self.found for node in self._whole(each.ops)}
      rest = [node for node in rest if node not in blamed or node in self._from_shapes]
      if not (program := self._fragment(rest)).outputs or all(n.type in _PLUMBING for n in rest):
        self.is_complete = True
        return
      self._budget.begin("compiling the rest of the model")
      attempt = self._target.attempt_as_given(program, self.values)
      self.is_complete = not attempt.failure
      if not attempt.failure or not is_refused(attempt):
        return
      failure = attempt.failure

  def _replay(self) -> None:
    """A fragment needs inputs of the right shapes. Zeros stand in for those of a random op."""
    replay = Replay(self._budget)
    self._budget.begin("running the call op by op")
    held = 0
    for node in self._program.nodes:
      try:
        replay.step(node, self.values)
      except OverBudget:
        raise
      except Undecided:
        for value in node.outputs:
          if not value.tensor.dtype.is_numpy_compatible:
            raise
          sizes = value.tensor.shape if value.tensor.shape.rank else ()
          shape = [1 if size is None else size for size in sizes]
          self.values[value] = np.zeros(shape, value.tensor.dtype.as_numpy_dtype)
      if node.type != "ReadVariableOp":
        self._budget.check_memory(held := held + size_of(self.values[v] for v in node.outputs))

  def _whole(self, nodes: Collection[Node]) -> list[Node]:
    """Adds what cannot be cut off: the ops on the same tensor lists, and those that read shapes."""
    found = list(nodes)
    for node in found:
      lists = [v for v in (*node.inputs, *node.outputs) if v.tensor.dtype == tf.variant]
      more = [other for value in lists for other in (value.node, *self._users[value])]
      more += [value.node for value in node.inputs if value.node in self._from_shapes]
      found += [other for other in dict.fromkeys(more) if other and other not in found]
    members = set(found)
    return [node for node in self._ops if node in members]

  def _fragment(self, nodes: Sequence[Node]) -> Dataflow:
    members, results = set(nodes), set(self._program.outputs)

    def is_wanted(value: Value) -> bool:
      leaves = value in results or not members.issuperset(self._users[value])
      return leaves and not value.constant and value.tensor.dtype != tf.variant

    wanted = [value for node in nodes for value in node.outputs if is_wanted(value)]
    return fragment(nodes, wanted or [v for n in nodes[-1:] for v in n.outputs if v in results])

  def _try_alone(self, node: Node, among: Sequence[Node]) -> None:
    if any(node in (*each.program.nodes, *each.ops) for each in self.found):
      return
    self._budget.begin(f"compiling {node} on its own")
    program = self._fragment(self._whole([node]))
    if program.outputs and is_refused(
      attempt := self._target.attempt_as_given(program, self.values)
    ):
      self._add(refused := Refused([node], program, attempt))
      by_dtypes = bool(refused.retyped)
      refused.ops = [each for each in among if _kind(each, by_dtypes) == _kind(node, by_dtypes)]

  def _shrink(self, rest: Sequence[Node], failure: Failure) -> bool:
    def test(program: Dataflow, values: Values) -> Evidence | None:
      nodes = self._whole(program.nodes)
      whole = program if len(nodes) == len(program.nodes) else self._fragment(nodes)
      attempt = self._target.attempt_as_given(whole, self.values)
      programs[attempt.executable] = whole
      # A cut can lay bare an op that the tool has only within a pattern, as Erfc within GELU.
      is_same = is_refused(attempt) and _ops_in(attempt.failure) <= _ops_in(failure)
      return Evidence(attempt, list(program.nodes)) if is_same else None

    programs: dict[object, Dataflow] = {}
    program = self._fragment(rest)
    if not (smallest := shrinking.shrink(program, self.values, test, self._budget)):
      return False
    ops = [node for node in smallest.nodes or () if node.type not in _PLUMBING]
    program = programs[smallest.attempt.executable]
    self._add(Refused(ops or list(smallest.nodes or ()), program, smallest.attempt, len(ops) > 1))
    return True

  def _add(self, refused: Refused) -> None:
    self.found.append(refused)
    for retyped in self._retypings(refused.program):
      if self.accepts(refused.program, retyped):
        refused.retyped = retyped
        return

  def accepts_each_alone(self, nodes: Sequence[Node]) -> bool:
    programs = (self._fragment(self._whole([node])) for node in nodes)
    return not any(self._target.attempt_as_given(each, self.values).failure for each in programs)

  def _retypings(self, program: Dataflow) -> Iterator[dict[tf.DType, tf.DType]]:
    used = {value.tensor.dtype for node in program.nodes for value in (*node.inputs, *node.outputs)}
    for wider in (tf.float32, tf.int32):
      if retyped := {dtype: wider for dtype in used if _WIDER.get(dtype) == wider}:
        yield retyped

  def accepts(self, program: Dataflow, retyped: dict[tf.DType, tf.DType]) -> bool:
    """Whether a program compiles and runs with other dtypes."""
    self._budget.begin(f"trying {next(iter(retyped.values())).name}")
    to = {old.as_numpy_dtype: new.as_numpy_dtype for old, new in retyped.items()}
    values = {
      value: array.astype(to[array.dtype.type])
      if isinstance(array := self.values[value], np.ndarray) and array.dtype.type in to
      else array
      for value in program.inputs
    }
    try:
      return not self._target.attempt_as_given(program, values, retyped=retyped).failure
    except (TypeError, ValueError):  # TensorFlow has no such op, or the dtype is inside a loop.
      return False

  def retyping_of_the_whole(self) -> dict[tf.DType, tf.DType]:
    """Returns the dtypes with which the whole model is accepted, if those of the parts will do."""
    retyped = {old: new for each in self.found for old, new in each.retyped.items()}
    is_cause = self.found and all(each.retyped for each in self.found)
    return retyped if is_cause and self.accepts(self._fragment(self._ops), retyped) else {}
