"""Reading a `.tflite` file's tensors, and writing a file of one of its ops."""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.opened_file import Constant, FileOp

FUNCTION = "one_op"
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_BODIES = ("cond", "body", "then", "else", "decomposition")
# From a subgraph's index and a tensor's, gives the float32 values of a constant, or else None.
Values = Callable[[int, int], np.ndarray | None]


def dtype_of(tensor: Any) -> str:
  return _DTYPES[tensor.type]


def is_scaled(tensor: Any) -> bool:
  scales = tensor.quantization and tensor.quantization.scale
  return scales is not None and len(scales) > 0 and "int" in dtype_of(tensor)


def is_real(tensor: Any) -> bool:
  return is_scaled(tensor) or dtype_of(tensor) in ("float32", "float16")


def indices(vector: Any) -> list[int]:
  return [] if vector is None else [int(index) for index in vector]


def packed(model: Any) -> bytes:
  size = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
  builder = flatbuffers.Builder(size + 4096)
  builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
  return bytes(builder.Output())


class Flatbuffer:
  def __init__(self, path: str) -> None:
    self._content = Path(path).read_bytes()
    self.model = schema.ModelT.InitFromPackedBuf(self._content, 0)

  def type_of(self, operator: Any) -> str:
    code = self.model.operatorCodes[operator.opcodeIndex]
    return _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]

  def data(self, tensor: Any) -> np.ndarray | None:
    """Returns a constant's bytes. A large file keeps them after the flatbuffer."""
    buffer = self.model.buffers[tensor.buffer]
    if buffer.offset > 1:
      return np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset)
    if buffer.data is not None and len(buffer.data):
      return np.asarray(buffer.data, np.uint8)
    return None

  def constant(self, tensor: Any) -> Constant:
    data, dtype, shape = self.data(tensor), dtype_of(tensor), indices(tensor.shape)
    assert data is not None
    if dtype == "int4":  # Two to a byte, the low half first.
      halves = np.stack([data << 4, data], axis=-1).view(np.int8) >> 4
      stored = halves.reshape(-1)[: int(np.prod(shape))].reshape(shape)
    else:
      stored = data.view(dtype).reshape(shape)
    if dtype == "float32":
      return Constant(stored, np.zeros((), np.float32))
    if dtype == "float16":
      largest = np.finfo(np.float16).max
      step = np.spacing(np.minimum(np.abs(stored), np.float16(65472))).astype(np.float32)
      return Constant(stored.astype(np.float32), step, (-float(largest), float(largest)))
    scales = tensor.quantization
    along = [-1 if axis == scales.quantizedDimension else 1 for axis in range(len(shape))]
    along = [-1] if len(shape) == 1 else along
    step = np.asarray(scales.scale, np.float32).reshape(along)
    zero = np.asarray(indices(scales.zeroPoint) or [0], np.float32).reshape(along)
    values = np.asarray((stored - zero).astype(np.float32, copy=False) * step)
    if stored.itemsize < 4:
      return Constant(values, step)
    return Constant(values, step, (step * np.iinfo(dtype).min, step * np.iinfo(dtype).max))

  def bodies(self, operator: Any) -> Iterator[int]:
    """Yields the subgraphs that an op runs, and those that they run."""
    for options in (operator.builtinOptions, operator.builtinOptions2):
      for name in _BODIES:
        if (index := getattr(options, f"{name}SubgraphIndex", None)) is not None:
          yield index
          for inner in self.model.subgraphs[index].operators or ():
            yield from self.bodies(inner)

  def one_op(
    self, subgraph: int, operator: Any, op: FileOp, values: Values, in_float: bool
  ) -> bytes:
    """Returns a file of one op, with its constants built in.

    Args:
      in_float: Every real tensor becomes float32. Otherwise only a float32 one takes `values`.
    """
    writer = _Copier(self, values, in_float)
    graph = schema.SubGraphT()
    inputs, outputs, own = op.inputs, op.outputs, copy.copy(operator)
    used = dict.fromkeys([*indices(own.inputs), *indices(own.outputs), *indices(own.intermediates)])
    places = {index: place for place, index in enumerate(i for i in used if i >= 0)}
    graph.tensors = [
      writer.tensor(subgraph, index, index in (*inputs, *outputs)) for index in places
    ]
    for name in ("inputs", "outputs", "intermediates"):
      setattr(own, name, [places.get(index, -1) for index in indices(getattr(own, name))])
    graph.operators = [writer.operator(own)]
    graph.inputs, graph.outputs = [places[i] for i in inputs], [places[i] for i in outputs]
    bodies = set(self.bodies(operator))
    others = range(1, max(bodies, default=0) + 1)
    return writer.finish([graph, *(writer.body(index, index in bodies) for index in others)])


class _Copier:
  """Copies parts of a file into a new one."""

  def __init__(self, source: Flatbuffer, values: Values, in_float: bool) -> None:
    self._source, self._values, self._in_float = source, values, in_float
    self._model = schema.ModelT()
    self._model.version, self._model.operatorCodes = source.model.version, []
    self._model.buffers = [schema.BufferT()]

  def tensor(self, subgraph: int, index: int, changes: bool = False) -> Any:
    tensor = copy.copy(self._source.model.subgraphs[subgraph].tensors[index])
    data = None if changes else self._source.data(tensor)
    if is_real(tensor) and (self._in_float or dtype_of(tensor) == "float32"):
      if not changes and (values := self._values(subgraph, index)) is not None:
        data = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.uint8)
      tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    tensor.buffer = 0
    if data is not None:
      tensor.buffer = len(self._model.buffers)
      self._model.buffers.append(schema.BufferT())
      self._model.buffers[-1].data = data
    return tensor

  def operator(self, operator: Any) -> Any:
    operator, kind = copy.copy(operator), self._source.type_of(operator)
    code = self._source.model.operatorCodes[operator.opcodeIndex]
    if self._in_float:
      operator.intermediates = None
      if kind in ("QUANTIZE", "DEQUANTIZE"):
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
        operator.builtinOptionsType, operator.builtinOptions = 0, None
    operator.opcodeIndex = len(self._model.operatorCodes)
    self._model.operatorCodes.append(code)
    return operator

  def body(self, index: int, is_used: bool) -> Any:
    """Ops name their bodies by index, so one that is not used leaves an empty place."""
    graph, old = schema.SubGraphT(), self._source.model.subgraphs[index]
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
    if is_used:
      graph.tensors = [self.tensor(index, i) for i in range(len(old.tensors or ()))]
      graph.operators = list(map(self.operator, old.operators or ()))
      graph.inputs, graph.outputs = old.inputs, old.outputs
    return graph

  def finish(self, graphs: Sequence[Any]) -> bytes:
    signature = schema.SignatureDefT()
    signature.signatureKey = FUNCTION
    for side in ("inputs", "outputs"):
      entries = [schema.TensorMapT() for _ in getattr(graphs[0], side)]
      for position, entry in enumerate(entries):
        entry.name, entry.tensorIndex = (
          f"{side[:-1]}_{position}",
          getattr(graphs[0], side)[position],
        )
      setattr(signature, side, entries)
    self._model.subgraphs, self._model.signatureDefs = graphs, [signature]
    return packed(self._model)
