"""Reading from a TensorFlow graph what kind of thing each of its outputs is."""

import functools

import tensorflow as tf

from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.graph import history
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node, Value
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.values import last_ops
from pyiree_tf_support.values.last_ops import OutlineOp, OutlineValue
from pyiree_tf_support.values.origin import Origin
from pyiree_tf_support.values.positions import GraphShape


def origins_of(graph: Graph) -> dict[str, Origin]:
  """Returns the origin of each output, or none if the graph cannot be followed."""
  try:
    program = history.program_of(graph, set(graph.written))
  except Undecided:
    return {}
  outline = _GraphOutline(program)
  names = interfaces.output_names(graph.template)
  inputs = [_sizes(spec.shape) for spec in graph.specs]
  return {
    name: last_ops.origin_of(outline.value(output), _sizes(spec.shape), inputs)
    for name, output, spec in zip(names, program.outputs, graph.output_specs, strict=False)
  }


class _GraphOutline:
  """A program in the terms of `last_ops`."""

  def __init__(self, program: Dataflow) -> None:
    self._ops: dict[Node, OutlineOp] = {}
    self._add(program)

  def _add(self, program: Dataflow) -> list[OutlineOp]:
    """Adds a program's ops, and returns them with those of their bodies."""
    added = []
    for node in program.nodes:
      inside = [op for body in node.bodies for op in self._add(body)]
      inputs = [self.value(value) for value in node.inputs]
      gives_floats = bool(node.outputs) and node.outputs[0].tensor.dtype.is_floating
      self._ops[node] = OutlineOp(node.type, inputs, gives_floats, inside)
      added += [self._ops[node], *inside]
    return added

  def value(self, value: Value) -> OutlineValue:
    return OutlineValue(
      shape=_sizes(value.tensor.shape),
      is_float=value.tensor.dtype.is_floating,
      node=self._ops.get(value.node) if value.node else None,
      constant=value.constant,
      read=functools.partial(tf.get_static_value, value.tensor),
    )


def _sizes(shape: tf.TensorShape) -> GraphShape:
  return None if shape.rank is None else shape.as_list()
