"""Reading from a graph which of its inputs index a table, and which are masks."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.diagnosis.graph.dataflow import LOOPS, SHAPE_OPS, Dataflow, Node, Value
from pyiree_tf_support.support import tf_internals

# These return the values of some of their operands.
_PASSING = """
  BroadcastTo Cast ClipByValue ConcatV2 EnsureShape ExpandDims Floor GatherV2 Identity Maximum
  Minimum Pack Pad PadV2 Reshape ReverseSequence ReverseV2 Round Slice Split SplitV Squeeze
  StopGradient StridedSlice TensorListFromTensor TensorListGetItem Tile Transpose Unique Unpack
""".split()  # noqa: SIM905
_SELECTS = ("Select", "SelectV2")
_HUGE = 1000  # What hides a score from a softmax is at least this large.
# For a value: the position of each input whose values it holds, and what has been added to them.
_Origins = dict[Value, set[tuple[int, int]]]


@dataclasses.dataclass
class Roles:
  """Each holds the positions of inputs.

  Attributes:
    tables: The fewest rows of any table that an input indexes.
    numbers: Float inputs that are computed with, as when only one of their columns holds ids.
  """

  tables: dict[int, int] = dataclasses.field(default_factory=dict)
  masks: set[int] = dataclasses.field(default_factory=set)
  numbers: set[int] = dataclasses.field(default_factory=set)


def roles_of(program: Dataflow, count: int) -> Roles:
  """The first `count` inputs of the program are the arguments."""
  roles = Roles()
  origins = {value: {(i, 0)} for i, value in enumerate(program.inputs[:count])}
  _follow(program, origins, roles)
  uses = (
    v for n in program.nodes if n.outputs[0] not in origins and _computes(n) for v in n.inputs
  )
  for value in (*uses, *program.outputs):
    if value.tensor.dtype.is_floating:
      roles.numbers.update(position for position, _ in origins.get(value, ()))
  return roles


def _computes(node: Node) -> bool:
  return node.type not in (*SHAPE_OPS, "NotEqual")


def _follow(program: Dataflow, origins: _Origins, roles: Roles) -> None:
  complements: _Origins = {}  # Those of `1 - x`.
  for node in program.nodes:
    found = [origins.get(value, set()) for value in node.inputs]
    for body in node.bodies:
      operands = found if node.type in LOOPS else found[1:]
      _follow(body, dict(zip(body.inputs, operands, strict=False)), roles)
    for operand, rows in _lookups(node):
      for position, offset in found[operand]:
        # Keras adds the table's size to a negative id, which leaves no room for others.
        if rows and rows > offset:
          roles.tables[position] = min(rows - offset, roles.tables.get(position, rows))
    roles.masks.update(position for position, _ in _masks(node, found, complements))
    numbers = [_number(value) for value in node.inputs]
    if node.type in _SELECTS or node.type in _PASSING:
      passed = (
        found[1:] if node.type in _SELECTS else found[:1] if node.type == "GatherV2" else found
      )
      origins.update(dict.fromkeys(node.outputs, set().union(*passed)))
      complements.update(dict.fromkeys(node.outputs, complements.get(node.inputs[0], set())))
    elif node.type in ("Add", "AddV2") and numbers.count(None) == 1:
      added = int(next(number for number in numbers if number is not None))
      origins[node.outputs[0]] = {(i, offset + added) for i, offset in found[0] | found[1]}
    elif node.type == "Sub" and 1 in numbers:
      complements[node.outputs[0]] = found[0] | found[1]


def _number(value: Value) -> float | None:
  while value.node and value.node.type == "Cast":
    value = value.node.inputs[0]
  is_small = value.tensor.shape.num_elements() == 1 and value.tensor.dtype.is_numeric
  known = tf.get_static_value(value.tensor) if is_small and value.node else None
  number = np.nan if known is None else float(np.clip(np.real(known).item(), -1e30, 1e30))
  return None if np.isnan(number) else number


def _lookups(node: Node) -> Iterator[tuple[int, int | None]]:
  """Yields the position of an operand that holds indices, and how many there may be."""
  if node.type == "OneHot":
    yield 0, int(_number(node.inputs[1]) or 0)
  elif node.type in ("Gather", "GatherV2", "GatherNd", "ResourceGather"):
    shape = _shape(node.inputs[0])
    axis = _number(node.inputs[2]) if node.type == "GatherV2" else 0
    if shape.rank and axis is not None:
      depth = node.inputs[1].tensor.shape[-1:].num_elements() if node.type == "GatherNd" else 1
      yield 1, min((size or 0 for size in shape[int(axis) % shape.rank :][: depth or 1]), default=0)
  elif node.type == "SparseSoftmaxCrossEntropyWithLogits":
    yield 1, node.inputs[0].tensor.shape[-1:].num_elements()


def _shape(value: Value) -> tf.TensorShape:
  if not value.is_resource:
    return value.tensor.shape
  held = getattr(getattr(value.tensor, tf_internals.HANDLE_DATA, None), "shape_and_type", None)
  return tf.TensorShape(held[0].shape if held else None)


def _masks(
  node: Node,
  found: Sequence[set[tuple[int, int]]],
  complements: Mapping[Value, set[tuple[int, int]]],
) -> set[tuple[int, int]]:
  if node.type == "Cast" and node.outputs[0].tensor.dtype == tf.bool:
    return found[0]
  is_boolean = node.type in _SELECTS and node.inputs[0].tensor.dtype == tf.bool
  if is_boolean and any(abs(_number(value) or 0) >= _HUGE for value in node.inputs[1:]):
    return found[0]
  if node.type == "Mul" and any(abs(_number(value) or 0) >= _HUGE for value in node.inputs):
    return set().union(*(complements.get(value, set()) for value in node.inputs))
  return set()
