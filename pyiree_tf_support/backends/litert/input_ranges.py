"""The ranges that a `.tflite` file was calibrated for, read in a worker."""

from collections.abc import Mapping, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import Flatbuffer, indices, is_scaled

# These may come between a float input and the op that quantises it, and change no value.
_MOVES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")


class RangeReader:
  """What answers, in a worker, the questions of `backends.file_ranges`."""

  @staticmethod
  def has_quantized_activations(path: str) -> bool:
    """Whether any input of the file, or the result of any op, is quantised."""
    for graph in flatbuffer.shared(path).model.subgraphs:
      results = [index for op in graph.operators or () for index in indices(op.outputs)]
      if any(is_scaled(graph.tensors[index]) for index in (*indices(graph.inputs), *results)):
        return True
    return False

  @staticmethod
  def input_ranges(
    path: str, options: Mapping[str, Any], function: str, places: Sequence[int]
  ) -> dict[int, dict[str, Any]]:
    """Returns the fields of an `InputRange` for each of these inputs that has one, by position.

    `places` has the position in the file's function of each of the source's inputs. The result's
    keys are the positions in the source.
    """
    file = flatbuffer.shared(path)
    subgraph, takes, _ = file.functions.places_of(function, len(places), options)
    graph = file.model.subgraphs[subgraph]
    found = {}
    for position, place in enumerate(places):
      tensor = _quantized_form(file, graph, takes[place])
      if not tensor:
        continue
      scale = flatbuffer.scale_of(tensor)
      low, high = scale.range_of(flatbuffer.dtype_of(tensor))
      takes_floats = not is_scaled(graph.tensors[takes[place]])
      found[position] = {"low": low, "high": high, "step": scale.step, "takes_floats": takes_floats}
    return found


def _quantized_form(file: Flatbuffer, graph: schema.SubGraphT, index: int) -> schema.TensorT | None:
  """Returns the tensor at `index` if it is quantised, or else the one that it is quantised into.

  The search goes forward through ops that only move values. It returns None if it finds no such
  tensor.
  """
  if is_scaled(graph.tensors[index]):
    return graph.tensors[index]
  for op in graph.operators or ():
    operands = indices(op.inputs)
    if operands and operands[0] == index and file.type_of(op) in ("QUANTIZE", *_MOVES):
      tensor = _quantized_form(file, graph, int(op.outputs[0]))
      if tensor:
        return tensor
  return None
