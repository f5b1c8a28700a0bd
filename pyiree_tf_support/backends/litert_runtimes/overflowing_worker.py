"""A runtime that has float32's precision and float16's range.

It runs a copy of a file in which every float that float16 cannot hold becomes an infinity: in each
input, constant and result, and also inside loops. Nothing is rounded. So its answers are those of
the file itself, bit for bit, unless an overflow reaches them. It is held to `SeededRuntime`, which
draws the same random numbers.
"""

import copy
import functools
import os
import tempfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert import flatbuffer, op_graph
from pyiree_tf_support.backends.litert.flatbuffer import Flatbuffer, indices
from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime

# So many copies are kept, since a file is loaded again for each reset of its state.
_KEPT_COPIES = 4
_RANDOM_OPS = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


class SeededRuntime(LiteRtRuntime):
  """LiteRT's interpreter, on a copy of the file if that has random ops, which then have seeds."""

  def __init__(self, path: str, **options: Any) -> None:
    self._copy = _seeded_copy(path, os.stat(path).st_mtime_ns)
    super().__init__(self._copy.name if self._copy else path, **options)


class OverflowingRuntime(LiteRtRuntime):
  """LiteRT's interpreter, on the copy of a file that overflows."""

  def __init__(self, path: str, **options: Any) -> None:
    self._copy = _overflowing_copy(path, os.stat(path).st_mtime_ns)
    super().__init__(self._copy.name, **options)

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return super().call(function, [_overflowed(array) for array in inputs])


def _overflowed(array: np.ndarray) -> np.ndarray:
  if array.dtype != np.float32:
    return array
  with np.errstate(over="ignore"):
    in_half = array.astype(np.float16)
  return np.where(np.isinf(in_half), in_half, array)


@functools.lru_cache(_KEPT_COPIES)
def _seeded_copy(path: str, modified: int) -> IO[bytes] | None:
  file = Flatbuffer(path)
  return _written(file) if _seed_random_ops(file) else None


def _seed_random_ops(file: Flatbuffer) -> bool:
  """Gives each random op a seed of its own, and returns whether there was any."""
  operators = [each for graph in file.model.subgraphs for each in graph.operators or ()]
  random_ops = [each for each in operators if file.type_of(each) in _RANDOM_OPS]
  for number, operator in enumerate(random_ops, 1):  # 0 asks for another seed in each run.
    operator.builtinOptionsType = schema.BuiltinOptions.RandomOptions
    operator.builtinOptions = schema.RandomOptionsT()
    operator.builtinOptions.seed = number
  return bool(random_ops)


@functools.lru_cache(_KEPT_COPIES)
def _overflowing_copy(path: str, modified: int) -> IO[bytes]:
  """Returns a temporary file. `modified` only tells a new file from one that had its path."""
  file = Flatbuffer(path)
  _seed_random_ops(file)
  for graph in file.model.subgraphs:
    _overflow_constants(file, graph)
    operators = []
    for operator in graph.operators or ():
      operators.append(operator)
      if op_graph.role_of(file.type_of(operator)) not in ("moves", "converts"):
        operators += _ops_after(file.model, graph, operator)
    graph.operators = operators
  return _written(file)


def _written(file: Flatbuffer) -> IO[bytes]:
  written = tempfile.NamedTemporaryFile(suffix=".tflite")  # noqa: SIM115
  written.write(flatbuffer.packed(file.model))
  written.flush()
  return written


def _overflow_constants(file: Flatbuffer, graph: schema.SubGraphT) -> None:
  for tensor in graph.tensors or ():
    data = file.data(tensor)
    if data is None or tensor.type != schema.TensorType.FLOAT32:
      continue
    values = data.view(np.float32)
    overflowed = _overflowed(values)
    if np.any(np.isinf(overflowed) & np.isfinite(values)):
      buffer = schema.BufferT()  # Integers with the same bytes may share the old one.
      buffer.data = overflowed.view(np.uint8)
      tensor.buffer = len(file.model.buffers)
      file.model.buffers.append(buffer)


def _ops_after(
  model: schema.ModelT, graph: schema.SubGraphT, operator: schema.OperatorT
) -> list[schema.OperatorT]:
  """Gives an op new float results, and returns the ops that make the old ones from those."""
  kinds, types = schema.BuiltinOperator, schema.TensorType
  added = []
  operator.outputs = indices(operator.outputs)
  for position, result in enumerate(operator.outputs):
    if graph.tensors[result].type != types.FLOAT32:
      continue
    new_tensor = functools.partial(_new_tensor, graph, graph.tensors[result])
    exact, rounded, gap = (new_tensor(types.FLOAT32) for _ in range(3))
    in_half, is_beyond = new_tensor(types.FLOAT16), new_tensor(types.BOOL)
    operator.outputs[position] = exact
    added += [
      _new_op(model, kinds.CAST, [exact], in_half),
      _new_op(model, kinds.CAST, [in_half], rounded),
      _new_op(model, kinds.SUB, [rounded, rounded], gap),  # It is 0 for finite values alone.
      _new_op(model, kinds.CAST, [gap], is_beyond),
      _new_op(model, kinds.SELECT_V2, [is_beyond, rounded, exact], result),
    ]
  return added


def _new_tensor(graph: schema.SubGraphT, like: schema.TensorT, tensor_type: int) -> int:
  tensor = copy.copy(like)
  tensor.type = tensor_type
  tensor.quantization = None
  graph.tensors.append(tensor)
  return len(graph.tensors) - 1


def _new_op(model: schema.ModelT, kind: int, inputs: list[int], output: int) -> schema.OperatorT:
  kinds = [code.builtinCode for code in model.operatorCodes]
  if kind not in kinds:
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = kind
    model.operatorCodes.append(code)
    kinds.append(kind)
  operator = schema.OperatorT()
  operator.opcodeIndex = kinds.index(kind)
  operator.inputs = inputs
  operator.outputs = [output]
  if kind == schema.BuiltinOperator.SUB:
    operator.builtinOptionsType = schema.BuiltinOptions.SubOptions
    operator.builtinOptions = schema.SubOptionsT()
  return operator
