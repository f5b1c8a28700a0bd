"""The weights that a float file rounds as it runs, after quantisation-aware training.

Such a file has a QUANTIZE of a float constant, and then a DEQUANTIZE. Its result never changes, so
it is a constant, as it is in the quantised file of the same model.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert.flatbuffer import Flatbuffer, dtype_of, indices, is_scaled

# In steps. A value this near the middle of two integers may go to either, by how it is divided.
_NEAR_A_TIE = 1e-3


def is_in(file: Flatbuffer) -> bool:
  """Whether a file has such a pair of ops."""
  return any(
    _dequantizers_of_constant(file, graph, op)
    for graph in file.model.subgraphs
    for op in graph.operators or ()
  )


def fold(file: Flatbuffer) -> set[schema.TensorT]:
  """Replaces each such pair of ops in a parsed file with a constant, and returns the constants."""
  folded = set()
  for graph in file.model.subgraphs:
    for first in list(graph.operators or ()):
      users = _dequantizers_of_constant(file, graph, first)
      if not users:
        continue
      given, rounded = graph.tensors[first.inputs[0]], graph.tensors[first.outputs[0]]
      buffer = schema.BufferT()
      buffer.data = _rounded(file.stored(given), rounded).reshape(-1).view(np.uint8)
      file.model.buffers.append(buffer)
      for user in users:
        constant = graph.tensors[user.outputs[0]]
        constant.buffer = len(file.model.buffers) - 1
        constant.shape = given.shape  # The converter may have left it open.
        constant.shapeSignature = None
        folded.add(constant)
      graph.operators = [each for each in graph.operators if each not in (first, *users)]
  return folded


def _dequantizers_of_constant(
  file: Flatbuffer, graph: schema.SubGraphT, op: schema.OperatorT
) -> list[schema.OperatorT]:
  """Returns the users of an op that quantises a float constant, if they all only undo that."""
  if file.type_of(op) != "QUANTIZE" or op.outputs[0] in indices(graph.outputs):
    return []
  given, rounded = graph.tensors[op.inputs[0]], graph.tensors[op.outputs[0]]
  if not file.has_data(given) or dtype_of(given) != "float32" or not is_scaled(rounded):
    return []
  users = [each for each in graph.operators if op.outputs[0] in indices(each.inputs)]
  return users if all(file.type_of(each) == "DEQUANTIZE" for each in users) else []


def _rounded(values: np.ndarray, tensor: schema.TensorT) -> np.ndarray:
  """Returns the nearest values that a tensor can hold. A tie is left as it is, near to both."""
  quantization = tensor.quantization
  shape = [-1 if axis == quantization.quantizedDimension else 1 for axis in range(values.ndim)]
  step = np.reshape(quantization.scale, shape)
  zero = np.reshape(quantization.zeroPoint, shape)
  integers = np.iinfo(dtype_of(tensor))
  steps = np.clip(values / step, integers.min - zero, integers.max - zero)
  nearest = np.rint(steps)
  is_a_tie = np.abs(steps - nearest) > 0.5 - _NEAR_A_TIE
  return np.asarray(np.where(is_a_tie, steps, nearest) * step, np.float32)
