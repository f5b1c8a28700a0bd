"""Cutting a program into straight runs of ops that a backend can show every result of.

Loops, branches, tensor lists and tables stay with TensorFlow, between the runs.
"""

import collections
import dataclasses
from collections.abc import Collection, Mapping

import tensorflow as tf

from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node, Value, fragment

_OPAQUE = (tf.variant, tf.string)
_MANY_WEIGHTS = 100


def cut(program: Dataflow, sizes: Mapping[Node, int], most_bytes: int) -> list[Node | Dataflow]:
  """Returns the program as nodes for TensorFlow and segments for the backend, in order.

  Each segment costs a compile, so there are as few as the dataflow and `most_bytes` allow.
  """
  stages: dict[Node | None, int] = {None: 0}
  members = collections.defaultdict(list)
  for node in program.nodes:
    stage = max((stages[value.node] for value in node.inputs), default=0)
    if stage % 2 == _stays_with_tensorflow(node):  # The backend has the odd stages.
      stage += 1
    stages[node] = stage
    members[stage].append(node)
  pieces: list[Node | Dataflow] = []
  for stage, nodes in sorted(members.items()):
    pieces += _segments(program, nodes, sizes, most_bytes) if stage % 2 else nodes
  return pieces


def hiding(segment: Dataflow, op_types: Collection[str]) -> Dataflow:
  """Returns a segment that shows nothing from inside the name scopes of ops of these types.

  A backend may have an op only as part of a pattern, as LiteRT has `Erfc` only within GELU.
  """
  scopes = tuple(
    node.name[: node.name.rfind("/") + 1] for node in segment.nodes if node.type in op_types
  )
  inside = {node for node in segment.nodes if node.name.startswith(scopes)}
  hidden = {value for node in inside for value in node.inputs if value.node in inside}
  hidden -= {value for node in segment.nodes if node not in inside for value in node.inputs}
  shown = tuple(value for value in segment.outputs if value not in hidden)
  return dataclasses.replace(segment, outputs=shown)


def with_weights_fed(segment: Dataflow) -> list[Node | Dataflow]:
  """Returns the segment with its weights as arguments, if it has many, after their reads."""
  reads = [
    node
    for node in segment.nodes
    if node.type == "ReadVariableOp" and node.inputs[0].constant
    if node.outputs[0].tensor.dtype.is_floating
  ]
  if len(reads) < _MANY_WEIGHTS:
    return [segment]
  fed = frozenset(node.outputs[0] for node in reads)
  rest = [node for node in segment.nodes if fed.isdisjoint(node.outputs)]
  return [*reads, dataclasses.replace(fragment(rest, segment.outputs), fed=fed)]


def _stays_with_tensorflow(node: Node) -> bool:
  if node.bodies or node.type == "Const" or node.type.startswith("LookupTable"):
    return True
  return any(value.tensor.dtype in _OPAQUE for value in (*node.inputs, *node.outputs))


def _segments(
  program: Dataflow, nodes: list[Node], sizes: Mapping[Node, int], most_bytes: int
) -> list[Dataflow]:
  runs: list[list[Node]] = [[]]
  size = 0
  for node in nodes:
    if runs[-1] and size + sizes.get(node, 0) > most_bytes:
      runs.append([])
      size = 0
    runs[-1].append(node)
    size += sizes.get(node, 0)
  return [fragment(run, _taps(program, run)) for run in runs]


def _taps(program: Dataflow, nodes: list[Node]) -> list[Value]:
  # Reading a variable that no op here has assigned to would only copy the weights out again.
  # An empty tensor has nothing to show.
  members = set(nodes)
  return [
    value
    for node in nodes
    if node.type != "ReadVariableOp" or node.inputs[0].node in members
    for value in node.outputs
    if value in program.used and (value.is_resource or value.tensor.shape.num_elements() != 0)
  ]
