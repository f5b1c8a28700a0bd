"""Cutting a program into straight runs of ops that a backend can show every result of.

Loops, branches, tensor lists and tables stay with TensorFlow, between the runs.
"""

import collections
from collections.abc import Mapping

import tensorflow as tf

from pyiree_tf_support.diagnosis.program import Node, Program, Value, fragment

_OPAQUE = (tf.variant, tf.string)


def cut(program: Program, sizes: Mapping[Node, int], most_bytes: int) -> list[Node | Program]:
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
  pieces: list[Node | Program] = []
  for stage, nodes in sorted(members.items()):
    pieces += _segments(program, nodes, sizes, most_bytes) if stage % 2 else nodes
  return pieces


def _stays_with_tensorflow(node: Node) -> bool:
  if node.bodies or node.type == "Const" or node.type.startswith("LookupTable"):
    return True
  return any(value.tensor.dtype in _OPAQUE for value in (*node.inputs, *node.outputs))


def _segments(
  program: Program, nodes: list[Node], sizes: Mapping[Node, int], most_bytes: int
) -> list[Program]:
  runs: list[list[Node]] = [[]]
  size = 0
  for node in nodes:
    if runs[-1] and size + sizes.get(node, 0) > most_bytes:
      runs.append([])
      size = 0
    runs[-1].append(node)
    size += sizes.get(node, 0)
  return [fragment(run, _taps(program, run)) for run in runs]


def _taps(program: Program, nodes: list[Node]) -> list[Value]:
  # Reading a variable that no op here has assigned to would only copy the weights out again.
  members = set(nodes)
  return [
    value
    for node in nodes
    if node.type != "ReadVariableOp" or node.inputs[0].node in members
    for value in node.outputs
    if value in program.used
  ]
