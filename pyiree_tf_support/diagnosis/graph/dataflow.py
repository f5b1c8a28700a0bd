"""A TensorFlow function as pure dataflow, which can be replayed and cut anywhere.

Nested calls are inlined. A variable's contents flow like any other value: an op that assigns has
one more output, the variable afterwards, and later ops read that. So the ops that a value depends
on include the assignments before it.
"""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.support import tf_internals

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
_BODY_ATTRIBUTES = {
  "While": ("cond", "body"),
  "If": ("else_branch", "then_branch"),  # In this order the predicate is the branch's index.
  "Case": ("branches",),
}
_OLD_CONTROL_FLOW = ("Enter", "Merge", "RefEnter", "RefMerge", "RefSwitch", "Switch")
SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank")
_VARIABLE_READS = ("ResourceGather", "ResourceGatherNd")
# TensorFlow adds one of these for each result of a function.
_RESULT_NAME = re.compile(r"(.*/)?Identity(_\d+)?")


@dataclasses.dataclass(eq=False)
class Value:
  """A tensor, or a variable's contents between two assignments.

  Attributes:
    constant: A compiler can know it: it follows from constants, shapes and fixed variables.
  """

  tensor: Any
  node: "Node | None" = None
  constant: bool = False

  @functools.cached_property
  def is_resource(self) -> bool:
    return self.tensor.dtype == tf.resource


@dataclasses.dataclass(eq=False)
class Node:
  """One op.

  Attributes:
    outputs: The op's own outputs, and then the variables at `written`.
    written: The positions of the inputs that it assigns to.
    bodies: A loop's condition and body, or the branches of a conditional.
    callers: The calls and control flow around it, outermost first.
    memo: What running it has found out, for the next time.
  """

  op: Any
  inputs: tuple[Value, ...]
  callers: tuple[Any, ...]
  outputs: tuple[Value, ...] = ()
  written: tuple[int, ...] = ()
  bodies: tuple["Dataflow", ...] = ()
  memo: dict[str, Any] = dataclasses.field(default_factory=dict)

  @functools.cached_property
  def name(self) -> str:
    return self.op.name

  @functools.cached_property
  def type(self) -> str:
    return self.op.type

  def __str__(self) -> str:
    return f"{self.type} '{self.name}'"


@dataclasses.dataclass(frozen=True, eq=False)
class Dataflow:
  """Nodes in the order in which they run.

  Attributes:
    outputs: The results, and then the variables among the inputs at `written`.
    fed: Inputs that are to be arguments although they are constant.
  """

  inputs: tuple[Value, ...]
  nodes: tuple[Node, ...]
  outputs: tuple[Value, ...]
  written: tuple[int, ...] = ()
  fed: frozenset[Value] = frozenset()

  @functools.cached_property
  def arguments(self) -> list[Value]:
    """The inputs that a compiled program takes with each call."""
    return [v for v in self.inputs if v in self.fed or not (v.is_resource or v.constant)]

  @functools.cached_property
  def constants(self) -> list[Value]:
    """The inputs that are built into a compiled program."""
    return [v for v in self.inputs if v.constant and not v.is_resource and v not in self.fed]

  @functools.cached_property
  def last_uses(self) -> dict[Node, list[Value]]:
    """The values that are no longer needed after each node."""
    last = {value: node for node in self.nodes for value in (*node.outputs, *node.inputs)}
    for value in self.outputs:
      last.pop(value, None)
    released: dict[Node, list[Value]] = {node: [] for node in self.nodes}
    for value, node in last.items():
      released[node].append(value)
    return released

  @functools.cached_property
  def used(self) -> set[Value]:
    return {*self.outputs, *(value for node in self.nodes for value in node.inputs)}

  def walk(self) -> Iterator[Node]:
    """Yields every node, those of loops and branches too."""
    for node in self.nodes:
      yield node
      for body in node.bodies:
        yield from body.walk()


def fragment(nodes: Sequence[Node], outputs: Iterable[Value]) -> Dataflow:
  """Returns a program of some nodes. Whatever they need from the others becomes an input."""
  outputs = tuple(outputs)
  made = {value for node in nodes for value in node.outputs}
  needed = (*(value for node in nodes for value in node.inputs), *outputs)
  inputs = dict.fromkeys(value for value in needed if value not in made)
  return Dataflow(tuple(inputs), tuple(nodes), outputs)


def ancestors(nodes: Sequence[Node], values: Iterable[Value]) -> list[Node]:
  """Returns those of `nodes` that `values` depend on, in order."""
  needed, found = set(values), []
  for node in reversed(nodes):
    if not needed.isdisjoint(node.outputs):
      found.append(node)
      needed.update(node.inputs)
  return found[::-1]


def nearest(nodes: Sequence[Node], last: Node, count: int) -> list[Node]:
  """Returns `last` and its nearest ancestors among `nodes`, `count` in all, in order."""
  allowed, found = set(nodes), [last]
  for node in found:
    parents = dict.fromkeys(value.node for value in node.inputs)
    found += [parent for parent in parents if parent in allowed and parent not in found]
    if len(found) >= count:
      break
  chosen = set(found[:count])
  return [node for node in nodes if node in chosen]


def from_function(concrete: Any, fixed: Iterable[int] = ()) -> Dataflow:
  """Returns a concrete function's program, whose inputs are its arguments and then its captures.

  Args:
    fixed: The positions of the inputs that never change.
  """
  return _lower(concrete.graph, (), set(fixed))


def functions_of(op: Any) -> list[Any]:
  """Returns the library functions that a control-flow op runs."""
  names = []
  for attribute in _BODY_ATTRIBUTES.get(op.type.removeprefix("Stateless"), ()):
    value = op.get_attr(attribute)
    names += [function.name for function in (value if isinstance(value, list) else [value])]
  return [_find_function(op.graph, name) for name in names]


def _find_function(graph: Any, name: str) -> Any:
  while (function := tf_internals.get_function(graph, name)) is None:
    graph = graph.outer_graph
  return function


def _lower(graph: Any, callers: tuple[Any, ...], fixed: set[int]) -> Dataflow:
  inputs = [Value(tensor, constant=i in fixed) for i, tensor in enumerate(graph.inputs)]
  inliner = _Inliner()
  results = inliner.inline(graph, inputs, callers)
  written = tuple(i for i, value in enumerate(inputs) if value in inliner.latest)
  outputs = [inliner.latest.get(value, value) for value in results]
  outputs += [inliner.latest[inputs[i]] for i in written]
  return Dataflow(tuple(inputs), tuple(ancestors(inliner.nodes, outputs)), tuple(outputs), written)


class _Inliner:
  """Collects nodes. It knows a variable by its first value, and `latest` has its current one."""

  def __init__(self) -> None:
    self.nodes: list[Node] = []
    self.latest: dict[Value, Value] = {}

  def inline(self, graph: Any, arguments: Sequence[Value], callers: tuple[Any, ...]) -> list[Value]:
    # The function's own graph still has each op's traceback, which a GraphDef has not.
    known = {tensor.name: value for tensor, value in zip(graph.inputs, arguments, strict=True)}
    ops = graph.get_operations()
    if any(op.type in _OLD_CONTROL_FLOW for op in ops):
      raise Undecided("the graph has a loop or branch of TensorFlow 1, which cannot be cut up")
    for op in ops:
      if not op.outputs or op.outputs[0].name not in known:
        results = self._add(op, [known[tensor.name] for tensor in op.inputs], callers)
        known.update(zip((tensor.name for tensor in op.outputs), results, strict=False))
    return [known[tensor.name] for tensor in graph.outputs]

  def _add(self, op: Any, inputs: list[Value], callers: tuple[Any, ...]) -> list[Value]:
    if op.type in _CALLS:
      callee = _find_function(op.graph, op.get_attr("f").name)
      return self.inline(callee.graph, inputs, (*callers, op))
    if op.type == "Identity" and (inputs[0].is_resource or _RESULT_NAME.fullmatch(op.name)):
      return inputs
    node = Node(op, tuple(self.latest.get(value, value) for value in inputs), callers)
    if functions := functions_of(op):
      skipped = 0 if op.type in LOOPS else 1  # A branch does not receive the predicate.
      fixed = {i for i, v in enumerate(inputs[skipped:]) if v.constant and v.is_resource}
      node.bodies = tuple(_lower(function.graph, (*callers, op), fixed) for function in functions)
      node.written = tuple(sorted({i + skipped for body in node.bodies for i in body.written}))
    elif op.type.startswith(("Assign", "Resource")) and op.type not in _VARIABLE_READS:
      node.written = tuple(i for i, value in enumerate(inputs) if value.is_resource)
    constant = op.type in SHAPE_OPS or all(value.constant for value in node.inputs)
    tensors = (*op.outputs, *(inputs[i].tensor for i in node.written))
    node.outputs = tuple(Value(tensor, node, constant and not node.written) for tensor in tensors)
    self.nodes.append(node)
    self.latest.update(
      zip((inputs[i] for i in node.written), node.outputs[len(op.outputs) :], strict=True)
    )
    if op.type in LOOPS:  # A loop hands its variables through.
      return [
        old if old.is_resource else new for old, new in zip(inputs, node.outputs, strict=False)
      ]
    return list(node.outputs)
