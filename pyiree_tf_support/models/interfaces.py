"""What the stock tools would call a graph's inputs and outputs, and in which order they go.

An interface is plain data, so that a trace can keep it and be replayed with no TensorFlow:

  functions   The names that a file may have for the method.
  places      For each input: its parameter's position and name, and the keys that lead to it.
  inputs, outputs
    names       Ways of naming them, each with a name for every tensor. The first is for messages.
    function    Their positions, in the order that IREE's importer gives those of a function.
    signature   The same for a SavedModel's signature.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import inputs
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.saved_model_entries import SIGNATURE, EntryPoint, index_paths
from pyiree_tf_support.values import structure

Interface = dict[str, Any]


def of(graph: Graph, instance: Any, entries: Mapping[Graph, Sequence[EntryPoint]]) -> Interface:
  """`entries` are those of the model's SavedModel, if it is one."""
  own = [entry for entry in entries.get(graph, ()) if entry.kind == SIGNATURE]
  sides = {"inputs": input_names(graph, instance), "outputs": _output_names(graph)}
  orders = _function_orders(graph)
  functions = [graph.name, graph.entry, *(entry.name for entry in own)]
  for other, found in entries.items():  # A signature wraps a function, which a file may have.
    for wrapper in (e for e in found[1:] if own and e.name == own[0].name and other is not graph):
      functions.append(other.name)
      for side, order in _function_orders(other).items():
        theirs, ours = getattr(wrapper, side), getattr(own[0], side)
        if sorted(theirs) == sorted(ours):
          orders[side] = [ours.index(theirs[position]) for position in order]
  interface: Interface = {"functions": functions, "places": _places(graph)}
  for side, (shown, *others) in sides.items():
    others[:0] = [[str(path[0]) for path in getattr(entry, side)] for entry in own]
    by_hash = _signature_order(others[0])
    interface[side] = {"names": [shown, *others], "function": orders[side], "signature": by_hash}
  return interface


def sorts_differently(graph: Graph) -> bool:
  """Whether a dict's keys are out of the sorted order, in which the stock tools put them."""
  return any(order != sorted(order) for order in _function_orders(graph).values())


def input_names(graph: Graph, instance: Any) -> list[list[str]]:
  """The second way is how a signature that was saved with no further ado would have them."""
  found, places = inputs.inputs_of(graph.parameters, instance), _places(graph)
  order = _function_orders(graph)["inputs"]
  numbered = []  # As `x`, `x_1` and so on, for the tensors of one parameter.
  for position, (_, parameter, *_) in enumerate(places):
    earlier = sum(places[other][1] == parameter for other in order[: order.index(position)])
    numbered.append(_numbered(parameter, earlier))
  shown = [item.names[0] for item in found]
  is_keras = bool(getattr(instance, "inputs", None))
  saved = [item.spec.name or name for item, name in zip(found, numbered, strict=True)]
  ranks = [order.index(position) for position in range(len(found))]
  return [
    shown,
    shown if is_keras else saved,
    [f"input_{position}" for position in range(len(found))],
    numbered,
    [_numbered("args_0", rank) for rank in ranks],
    [f"args_{rank}" for rank in ranks],
  ]


def output_names(template: Any) -> list[str]:
  """Returns `output` for a lone tensor, a dict's keys, and otherwise `output_0` and so on."""
  paths = list(index_paths(template))
  if paths == [()]:
    return ["output"]
  names = [".".join(map(str, p)) if isinstance(p[0], str) else _nth_output(p) for p in paths]
  fields = getattr(template, "_fields", ())
  return list(fields) if len(fields) == len(paths) else names


def _nth_output(path: Sequence[Any]) -> str:
  return "output_" + ".".join(map(str, path))


def _output_names(graph: Graph) -> list[list[str]]:
  shown, order = output_names(graph.template), _function_orders(graph)["outputs"]
  ranks = [order.index(position) for position in range(len(shown))]
  return [
    shown,
    shown if isinstance(graph.template, Mapping) else [f"output_{rank}" for rank in ranks],
    [f"output_{position}" for position in range(len(shown))],
    [_numbered("Identity", rank) for rank in ranks],
  ]


def _numbered(stem: str, number: int) -> str:
  return f"{stem}_{number}" if number else stem


def _places(graph: Graph) -> list[list[Any]]:
  parameters = enumerate(graph.parameters.items())
  return [[i, name, *path] for i, (name, specs) in parameters for path in index_paths(specs)]


def _function_orders(graph: Graph) -> dict[str, list[int]]:
  def flattened(value: Any) -> list[int]:
    count = itertools.count()
    positions = structure.map_leaves(
      value, lambda leaf: next(count) if isinstance(leaf, tf.TensorSpec) else None
    )
    return [position for position in tf.nest.flatten(positions) if position is not None]

  return {"inputs": flattened([*graph.parameters.values()]), "outputs": flattened(graph.template)}


def _signature_order(names: Sequence[str]) -> list[int]:
  """TensorFlow's importer sorts a signature's values by the FarmHash of their names."""
  hashes = tf.fingerprint(names).numpy().view("<u8").ravel() if len(names) > 1 else [0] * len(names)
  return sorted(range(len(names)), key=lambda position: hashes[position])
