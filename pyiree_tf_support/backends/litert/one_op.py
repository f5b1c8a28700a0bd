"""A `.tflite` file of one op of another file: writing it, and running it.

A diagnosis runs an op alone, as it is and in float32, to tell a wrong kernel from the loss that
quantisation must bring.
"""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import (
  LEFT_OUT,
  Flatbuffer,
  dtype_of,
  indices,
  is_real,
)
from pyiree_tf_support.backends.litert.runtime import read_tensor

FUNCTION = "one_op"
# From a subgraph's index and a tensor's, gives the float32 values of a constant, or else None.
ConstantValues = Callable[[int, int], np.ndarray | None]


class OneOpWriter:
  """Copies one op of a file into a new one, with its constants built in.

  Args:
    values: Gives the contents of each constant that is float32 in the new file.
    in_float: Whether quantised and 16-bit float tensors become float32. If not, they are copied.
  """

  def __init__(self, source: Flatbuffer, values: ConstantValues, in_float: bool) -> None:
    self._source = source
    self._values = values
    self._in_float = in_float
    self._model = schema.ModelT()
    self._model.version = source.model.version
    self._model.operatorCodes = []
    self._model.buffers = [schema.BufferT()]  # The first is empty, for tensors that have no data.

  def write(
    self, subgraph: int, operator: schema.OperatorT, op: FileOp, dense: Mapping[int, np.ndarray]
  ) -> bytes:
    """Returns the new file.

    Args:
      operator, op: The op as the schema has it, and as a `FileOp`.
      dense: The quantised constants that the old file unpacks as it runs, unpacked, by index.
    """
    main = self._main_graph(subgraph, operator, op, dense)
    self._model.subgraphs = [main]
    bodies = set(self._source.bodies(operator))
    # Ops name their bodies by index, so one that is not used leaves an empty place.
    for index in range(1, max(bodies, default=0) + 1):
      self._model.subgraphs.append(self._copy_body(index) if index in bodies else _empty_graph())
    self._model.signatureDefs = [signature_of(main)]
    return flatbuffer.packed(self._model)

  def _main_graph(
    self, subgraph: int, operator: schema.OperatorT, op: FileOp, dense: Mapping[int, np.ndarray]
  ) -> schema.SubGraphT:
    """Returns a subgraph of the one op, with copies of its tensors under new indices."""
    graph = _empty_graph()
    new_index = {LEFT_OUT: LEFT_OUT}
    used = indices(operator.inputs) + indices(operator.outputs) + indices(operator.intermediates)
    for index in used:
      if index not in new_index:
        new_index[index] = len(graph.tensors)
        changes = index in op.inputs or index in op.outputs
        graph.tensors.append(self._copy_tensor(subgraph, index, changes, dense.get(index)))
    renumbered = copy.copy(operator)
    renumbered.inputs = [new_index[index] for index in indices(operator.inputs)]
    renumbered.outputs = [new_index[index] for index in indices(operator.outputs)]
    renumbered.intermediates = [new_index[index] for index in indices(operator.intermediates)]
    graph.operators = [self._copy_operator(renumbered)]
    graph.inputs = [new_index[index] for index in op.inputs]
    graph.outputs = [new_index[index] for index in op.outputs]
    return graph

  def _copy_body(self, subgraph: int) -> schema.SubGraphT:
    """Returns a copy of a subgraph that the op runs, such as a loop's body."""
    old = self._source.model.subgraphs[subgraph]
    graph = schema.SubGraphT()
    graph.tensors = [self._copy_tensor(subgraph, index) for index in range(len(old.tensors or ()))]
    graph.operators = [self._copy_operator(operator) for operator in old.operators or ()]
    graph.inputs = old.inputs
    graph.outputs = old.outputs
    return graph

  def _copy_tensor(
    self, subgraph: int, index: int, changes: bool = False, dense: np.ndarray | None = None
  ) -> schema.TensorT:
    """Returns a copy of a tensor, and adds its data to the new file.

    One that `changes` from call to call gets no data. `dense` replaces the stored data. If the copy
    is float32, its data comes from `values` instead.
    """
    tensor = copy.copy(self._source.model.subgraphs[subgraph].tensors[index])
    data = None if changes else self._source.data(tensor)
    if dense is not None:
      data = _as_bytes(dense)
    if is_real(tensor) and (self._in_float or dtype_of(tensor) == "float32"):
      values = None if changes else self._values(subgraph, index)
      if values is not None:
        data = _as_bytes(np.ascontiguousarray(values, np.float32))
      tensor.type = schema.TensorType.FLOAT32
      tensor.quantization = None
      tensor.sparsity = None
    tensor.buffer = 0 if data is None else self._add_buffer(data)
    return tensor

  def _add_buffer(self, data: np.ndarray) -> int:
    buffer = schema.BufferT()
    buffer.data = data
    self._model.buffers.append(buffer)
    return len(self._model.buffers) - 1

  def _copy_operator(self, old: schema.OperatorT) -> schema.OperatorT:
    """Returns a copy of an operator, and adds its code to the new file.

    In float there is nothing to quantise or dequantise, so those ops become casts.
    """
    operator = copy.copy(old)
    code = self._source.model.operatorCodes[old.opcodeIndex]
    if self._in_float:
      operator.intermediates = None
      if self._source.type_of(old) in ("QUANTIZE", "DEQUANTIZE"):
        code = schema.OperatorCodeT()
        code.builtinCode = schema.BuiltinOperator.CAST
        code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
        operator.builtinOptionsType = schema.BuiltinOptions.NONE
        operator.builtinOptions = None
    operator.opcodeIndex = len(self._model.operatorCodes)
    self._model.operatorCodes.append(code)
    return operator


def _as_bytes(array: np.ndarray) -> np.ndarray:
  return array.reshape(-1).view(np.uint8)


def _empty_graph() -> schema.SubGraphT:
  graph = schema.SubGraphT()
  graph.tensors = []
  graph.operators = []
  graph.inputs = []
  graph.outputs = []
  return graph


def signature_of(main: schema.SubGraphT) -> schema.SignatureDefT:
  """Returns the signature that makes a file's first subgraph the function `FUNCTION`."""
  signature = schema.SignatureDefT()
  signature.signatureKey = FUNCTION
  signature.inputs = _signature_entries("input", indices(main.inputs))
  signature.outputs = _signature_entries("output", indices(main.outputs))
  return signature


def _signature_entries(prefix: str, tensors: Sequence[int]) -> list[schema.TensorMapT]:
  entries = []
  for position, index in enumerate(tensors):
    entry = schema.TensorMapT()
    entry.name = f"{prefix}_{position}"
    entry.tensorIndex = index
    entries.append(entry)
  return entries


class OneOpFunction:
  """A file of one op, on an interpreter that is set up again only when the shapes change."""

  def __init__(self, content: bytes, delegates: bool) -> None:
    if delegates:
      resolver = litert.OpResolverType.AUTO
    else:
      resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    self._interpreter = litert.Interpreter(
      model_content=content, experimental_op_resolver_type=resolver
    )
    self._inputs = [tensor["index"] for tensor in self._interpreter.get_input_details()]
    self._outputs = [tensor["index"] for tensor in self._interpreter.get_output_details()]
    self._shapes: list[tuple[int, ...]] | None = None

  def __call__(self, inputs: Arrays) -> list[np.ndarray]:
    interpreter = self._interpreter
    shapes = [array.shape for array in inputs]
    if shapes != self._shapes:
      for index, shape in zip(self._inputs, shapes, strict=True):
        interpreter.resize_tensor_input(index, np.array(shape, np.int32))
      interpreter.allocate_tensors()
      self._shapes = shapes
    interpreter.reset_all_variables()
    for index, array in zip(self._inputs, inputs, strict=True):
      if array.size:
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [read_tensor(interpreter, index, 0) for index in self._outputs]
