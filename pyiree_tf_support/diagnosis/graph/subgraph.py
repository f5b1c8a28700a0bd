"""Turning any fragment of a program back into a TensorFlow function, with its ops' names kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node, Value, functions_of
from pyiree_tf_support.diagnosis.graph.replay import Values
from pyiree_tf_support.support import tf_internals

# These describe an op's place in the graph that it came from.
_STALE_ATTRIBUTES = ("_class", "_output_shapes", "_has_manual_control_dependencies")


class Subgraph:
  """A fragment as a flat function.

  Its inputs keep their nature, since a fault may depend on it: constants are built in, variables
  are fresh variables, and only the rest are arguments.

  Args:
    values: The contents of the inputs.
    static: Gives the arguments the shapes in `values`, where the graph left dimensions open.
    retyped: Puts one dtype in the place of another. `values` must have the new one.
  """

  def __init__(
    self, program: Dataflow, values: Values, static: bool, retyped: Mapping[Any, Any] | None = None
  ) -> None:
    self._program, self._retyped = program, retyped or {}
    self._constants = {value: values[value] for value in program.constants}
    self.variables = {
      value: tf.Variable(values[value], trainable=False)
      for value in program.inputs
      if value.is_resource and isinstance(values[value], np.ndarray)
    }
    self._tables = {
      value: values[value]
      for value in program.inputs
      if value.is_resource and value not in self.variables
    }
    self.specs = [
      tf.TensorSpec(
        values[value].shape if static or value.tensor.shape.rank is None else value.tensor.shape,
        self._retyped.get(value.tensor.dtype, value.tensor.dtype),
      )
      for value in program.arguments
    ]

  def build(self, *arguments: Any) -> list[Any]:
    """Adds the ops to the function that is being traced, and returns the outputs."""
    graph = tf.compat.v1.get_default_graph()
    tensors = dict(zip(self._program.arguments, arguments, strict=True))
    for value, array in self._constants.items():
      is_literal = value.node is not None and value.node.type == "Const"
      name = _free_name(graph, value.node.name if value.node and is_literal else "given")
      dtype = self._retyped.get(value.tensor.dtype, value.tensor.dtype)
      tensors[value] = tf.constant(array, dtype, name=name + "/")
    tensors.update({value: variable.handle for value, variable in self.variables.items()})
    tensors.update(self._tables)
    for variable in self.variables.values():
      graph.watch_variable(variable)
    wanted = set(self._program.outputs)
    contents = {value: self.variables[value].read_value() for value in wanted & {*self.variables}}
    for node in self._program.nodes:
      inputs = [tensors[value] for value in node.inputs]
      results = [
        *_copy(graph, node, inputs, self._retyped),
        *(inputs[position] for position in node.written),
      ]
      tensors.update(zip(node.outputs, results, strict=True))
      for value in node.outputs:
        if value.is_resource and value in wanted:  # Read now, before the next assignment.
          contents[value] = _read(tensors[value], self.variables)
    return [contents.get(value, tensors[value]) for value in self._program.outputs]


def _read(handle: Any, variables: dict[Value, Any]) -> Any:
  return next(variable for variable in variables.values() if variable.handle is handle).read_value()


def _free_name(graph: Any, name: str) -> str:
  """Returns `name`, under a scope if an op of another inlined function has taken it."""
  if graph.unique_name(name, mark_as_used=False) != name:
    name = f"{graph.unique_name('again')}/{name}"
  return graph.unique_name(name)


def _copy(graph: Any, node: Node, inputs: list[Any], retyped: Mapping[Any, Any]) -> list[Any]:
  for function in functions_of(node.op):
    tf_internals.add_function(graph, function)
  attributes = {
    name: value for name, value in node.op.node_def.attr.items() if name not in _STALE_ATTRIBUTES
  }
  for name, value in attributes.items() if retyped else ():
    if value.HasField("type") and (dtype := retyped.get(tf.as_dtype(value.type))):
      attributes[name] = type(value)(type=dtype.as_datatype_enum)
  op = tf_internals.create_op(
    graph,
    node.type,
    list(inputs),
    [retyped.get(tensor.dtype, tensor.dtype) for tensor in node.op.outputs],
    name=_free_name(graph, node.name) + "/",  # The slash asks for exactly this name.
    attrs=attributes,
  )
  for old, new in zip(node.op.outputs, op.outputs, strict=True):
    if node.bodies:
      new.set_shape(old.shape)
      tf_internals.copy_handle_data(old, new)
  return list(op.outputs)
