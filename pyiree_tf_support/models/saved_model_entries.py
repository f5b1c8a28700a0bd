"""How a tool finds a method in the user's own SavedModel: as a signature, or as a function.

With that, a backend can compile the very folder that the user would ship, and not a new export.
"""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.method import Method
from pyiree_tf_support.support import tf_graphs, tf_internals
from pyiree_tf_support.values import composites

# The kinds of entry point.
SIGNATURE = "signature"
FUNCTION = "function"

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# Ops that compute nothing, so a function that has only these beside a call is a mere wrapper.
_PLUMBING = ("Placeholder", "Identity", "NoOp", "Const")
# TensorFlow copies a captured constant of up to this many elements into the graph that uses it.
_MAX_COPIED_ELEMENTS = 128
# The keys and positions that lead to a tensor. In a signature that is one name.
IndexPath = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class EntryPoint:
  """A graph's name in the folder, and the place there of each of its flat inputs and outputs."""

  kind: str
  name: str
  inputs: tuple[IndexPath, ...]
  outputs: tuple[IndexPath, ...]


@dataclasses.dataclass(frozen=True)
class SourceFolder:
  """The folder that a unit is compiled from. `entries` are of one kind, by `Graph.entry`."""

  path: str
  tags: tuple[str, ...] | None
  digest: str
  entries: Mapping[str, EntryPoint]

  @property
  def names(self) -> list[str]:
    return sorted({entry.name for entry in self.entries.values()})


def entries_of(method: Method, signatures: Mapping[str, Any]) -> list[EntryPoint]:
  """Returns the ways to reach a method that has an input signature, the most direct first."""
  graph = method.declared_graph()
  parameters = method.parameters or {}
  if composites.are_in([parameters, graph.template]):
    return []  # The tools have no place for the parts of a ragged or sparse tensor.
  outputs = tuple(index_paths(graph.template))
  if signatures.get(method.name) is method.function:
    by_name = tuple(index_paths(parameters))
    return [EntryPoint(SIGNATURE, method.name, inputs=by_name, outputs=outputs)]
  by_position = tuple(index_paths(list(parameters.values())))
  entries = [EntryPoint(FUNCTION, method.name, inputs=by_position, outputs=outputs)]
  namesake_first = sorted(signatures, key=lambda name: name != method.name)
  for name in namesake_first:
    entry = _as_wrapped_by(name, signatures[name], graph)
    if entry is not None:
      entries.append(entry)
  return entries


def index_paths(value: Any, path: IndexPath = ()) -> Iterator[IndexPath]:
  """Yields the keys and positions that lead to each `tf.TensorSpec` of a nested value."""
  if isinstance(value, Mapping):
    for key, child in value.items():
      yield from index_paths(child, (*path, key))
  elif isinstance(value, (list, tuple)):
    for position, child in enumerate(value):
      yield from index_paths(child, (*path, position))
  elif isinstance(value, tf.TensorSpec):
    yield path


@dataclasses.dataclass(frozen=True)
class _CapturedTensor:
  """Stands for a variable or a constant that a function captures."""

  identity: Hashable

  @classmethod
  def of(cls, tensor: tf.Tensor) -> "_CapturedTensor":
    """A small constant goes by its value, since each function may have its own copy."""
    size = tensor.shape.num_elements()
    is_small = size is not None and size <= _MAX_COPIED_ELEMENTS
    if not is_small or tensor.dtype in (tf.resource, tf.variant):
      return cls(id(tensor))
    value = tf.get_static_value(tensor)
    return cls(id(tensor) if value is None else tf.make_tensor_proto(value).SerializeToString())


@dataclasses.dataclass(frozen=True)
class _InnerCall:
  """The one call that a function makes, directly or through wrappers.

  Attributes:
    callee: The name of the function that is called.
    arguments: What each of its arguments is to the outer function: the label of an input, or a
      `_CapturedTensor`.
    results: For each of the outer function's results, the position of the callee's that it is.
  """

  callee: str
  arguments: list[Hashable]
  results: list[int]


def _as_wrapped_by(name: str, signature: Any, graph: Graph) -> EntryPoint | None:
  """Returns a signature as an entry point of `graph`, or None if it computes something else.

  Both are followed down to the first function that they both call. The signature must pass that the
  same values, and return all of the graph's results, so that it differs only in their names.
  """
  input_names = sorted(signature.structured_input_signature[1])
  output_names = sorted(signature.structured_outputs)
  if len(input_names) != len(graph.specs) or len(output_names) != len(signature.graph.outputs):
    return None
  signature_calls = {call.callee: call for call in _inner_calls(signature, input_names)}
  for graph_call in _inner_calls(graph.concrete, range(len(graph.specs))):
    signature_call = signature_calls.get(graph_call.callee)
    if signature_call is None:
      continue
    inputs = _renamed_inputs(graph_call, signature_call, input_names)
    outputs = _renamed_outputs(graph_call, signature_call, output_names)
    if inputs is None or outputs is None:
      return None
    return EntryPoint(SIGNATURE, name, inputs=inputs, outputs=outputs)
  return None


def _renamed_inputs(
  graph_call: _InnerCall, signature_call: _InnerCall, names: Sequence[str]
) -> tuple[IndexPath, ...] | None:
  """Returns the signature's name for each input, or None if it passes the callee other values."""
  counterparts: dict[Hashable, Any] = dict(
    zip(graph_call.arguments, signature_call.arguments, strict=True)
  )
  for argument, counterpart in counterparts.items():
    if isinstance(argument, _CapturedTensor) and counterpart != argument:
      return None
  renamed: list[Any] = [counterparts.get(position) for position in range(len(names))]
  if set(renamed) != set(names):
    return None
  return tuple((name,) for name in renamed)


def _renamed_outputs(
  graph_call: _InnerCall, signature_call: _InnerCall, names: Sequence[str]
) -> tuple[IndexPath, ...] | None:
  """Returns the signature's name for each output, or None if it leaves one out."""
  if not set(graph_call.results) <= set(signature_call.results):
    return None
  positions = [signature_call.results.index(result) for result in graph_call.results]
  return tuple((names[position],) for position in positions)


def _inner_calls(
  concrete: tf.types.experimental.ConcreteFunction, labels: Sequence[Hashable]
) -> Iterator[_InnerCall]:
  """Yields the call that a wrapper makes, then the call that its callee makes, and so on.

  It stops at the first function that does more than call one other and return its results.

  Args:
    labels: What to call each of its inputs.
  """
  graph = concrete.graph
  captures = [_CapturedTensor.of(tensor) for tensor in concrete.captured_inputs]
  arguments = [*labels, *captures]
  results = list(range(len(graph.outputs)))
  while len(arguments) == len(graph.inputs):
    call = _only_call_in(graph)
    if call is None:
      return
    returned = [tf_graphs.before_identities(graph.outputs[position]) for position in results]
    if any(tensor.op is not call for tensor in returned):
      return
    input_names = [tensor.name for tensor in graph.inputs]
    label_of = dict(zip(input_names, arguments, strict=True))
    for op in graph.get_operations():
      if op.type == "Const":
        label_of[op.outputs[0].name] = _CapturedTensor.of(op.outputs[0])
    arguments = [label_of.get(tf_graphs.before_identities(tensor).name) for tensor in call.inputs]
    results = [tensor.value_index for tensor in returned]
    callee = call.get_attr("f").name
    yield _InnerCall(callee, arguments, results)
    graph = tf_internals.get_function(graph, callee).graph


def _only_call_in(graph: tf.Graph) -> tf.Operation | None:
  """Returns a graph's call of another function, if that is all that it does."""
  ops = [op for op in graph.get_operations() if op.type not in _PLUMBING]
  if len(ops) == 1 and ops[0].type in _CALLS:
    return ops[0]
  return None
