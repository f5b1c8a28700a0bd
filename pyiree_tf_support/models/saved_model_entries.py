"""How a tool finds a method in the user's own SavedModel: as a signature, or as a function."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.method import Method
from pyiree_tf_support.support import tf_internals
from pyiree_tf_support.values import composites

SIGNATURE, FUNCTION = "signature", "function"
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_PLUMBING = ("Placeholder", "Identity", "NoOp")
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
  graph, parameters = method.declared_graph(), method.parameters or {}
  if composites.are_in([parameters, graph.template]):
    return []  # The tools have no place for the parts of a ragged or sparse tensor.
  outputs = tuple(index_paths(graph.template))
  if signatures.get(method.name) is method.function:
    return [EntryPoint(SIGNATURE, method.name, tuple(index_paths(parameters)), outputs)]
  entries = [
    EntryPoint(FUNCTION, method.name, tuple(index_paths(list(parameters.values()))), outputs)
  ]
  for name in sorted(signatures, key=lambda name: name != method.name):
    if entry := _as_wrapped_by(name, signatures[name], graph):
      entries.append(entry)
  return entries


def index_paths(value: Any, path: IndexPath = ()) -> Iterator[IndexPath]:
  if isinstance(value, (Mapping, list, tuple)):
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
      yield from index_paths(child, (*path, key))
  elif isinstance(value, tf.TensorSpec):
    yield path


def _as_wrapped_by(name: str, signature: Any, graph: Graph) -> EntryPoint | None:
  """Returns the signature as an entry, if it only renames the values of the same function."""
  input_names = sorted(signature.structured_input_signature[1])
  output_names = sorted(signature.structured_outputs)
  if len(input_names) != len(graph.specs) or len(output_names) != len(signature.graph.outputs):
    return None
  theirs = {callee: rest for callee, *rest in _callees(signature, input_names)}
  for callee, arguments, results in _callees(graph.concrete, range(len(graph.specs))):
    if callee not in theirs:
      continue
    their_arguments, their_results = theirs[callee]
    names = dict(zip(arguments, their_arguments, strict=True))
    captures = [label for label in names if isinstance(label, tuple)]
    inputs: list[Any] = [names.get(position) for position in range(len(graph.specs))]
    if any(names[label] != label for label in captures) or not set(results) <= set(their_results):
      return None
    if set(inputs) != set(input_names):
      return None
    outputs = [output_names[their_results.index(result)] for result in results]
    return EntryPoint(SIGNATURE, name, tuple((n,) for n in inputs), tuple((n,) for n in outputs))
  return None


def _callees(concrete: Any, labels: Sequence[Any]) -> Iterator[tuple[str, list[Any], list[int]]]:
  """Follows a function down through wrappers that do nothing but call one other function.

  Yields each callee's name, the label of each of its arguments, and for each of the outermost
  function's results the callee's result that it is.
  """
  graph = concrete.graph
  arguments = [*labels, *(("capture", id(tensor)) for tensor in concrete.captured_inputs)]
  results = list(range(len(graph.outputs)))
  while len(arguments) == len(graph.inputs):
    calls = [op for op in graph.get_operations() if op.type not in _PLUMBING]
    if len(calls) != 1 or calls[0].type not in _CALLS:
      return
    (call,), label_of = calls, {t.name: a for t, a in zip(graph.inputs, arguments, strict=True)}
    returned = [_origin(graph.outputs[position]) for position in results]
    if any(tensor.op is not call for tensor in returned):
      return
    arguments = [label_of.get(_origin(tensor).name) for tensor in call.inputs]
    results = [tensor.value_index for tensor in returned]
    yield (name := call.get_attr("f").name), arguments, results
    graph = tf_internals.get_function(graph, name).graph


def _origin(tensor: Any) -> Any:
  while tensor.op.type == "Identity":
    tensor = tensor.op.inputs[0]
  return tensor
