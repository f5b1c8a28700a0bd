"""Reading one function of a `.tflite` file as a graph of ops that can each be run on their own.

A tensor is *real* if it holds floats, or integers that stand for floats. A file *unpacks* a
constant as it runs when a DEQUANTIZE or a DENSIFY widens it. Such an op is left out of the graph,
and its result counts as a constant.
"""

import dataclasses
from collections.abc import Collection, Sequence

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import (
  FLOAT32_BYTES,
  Arithmetic,
  FileGraph,
  FileOp,
  FileTensor,
  InputRounding,
  OpRole,
)
from pyiree_tf_support.backends.litert import flatbuffer, rotations
from pyiree_tf_support.backends.litert.flatbuffer import (
  LEFT_OUT,
  Flatbuffer,
  dtype_of,
  indices,
  is_real,
  is_scaled,
  size_of,
)

_MOVING = """
  BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS PACK RESHAPE REVERSE_V2
  SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK
""".split()  # noqa: SIM905
_TYPES_BY_ROLE: dict[OpRole, Sequence[str]] = {
  "moves": _MOVING,
  "converts": ("QUANTIZE", "DEQUANTIZE"),
  "squashes": ("SOFTMAX", "LOGISTIC"),
  "fixed_range": ("TANH", "L2_NORMALIZATION", "LOG_SOFTMAX"),
  "shape": ("SHAPE", "RANK"),
}
# The ops whose integer kernels use a table, or fewer bits than their results have.
_APPROXIMATE = """
  ELU EXP GELU HARD_SWISH LOG LOG_SOFTMAX LOGISTIC RESIZE_BILINEAR RSQRT SOFTMAX SQRT TANH
""".split()  # noqa: SIM905
# The ops that cannot be run again on their own, each with the end of the error's message.
_UNREPEATABLE = {
  "VAR_HANDLE": "keeps state in variables",
  "HASHTABLE": "has a lookup table",
  "CUSTOM": "has a custom op",
  "RANDOM_UNIFORM": "draws random numbers",
  "RANDOM_STANDARD_NORMAL": "draws random numbers",
  "MULTINOMIAL": "draws random numbers",
}
_RUNNABLE_INTEGERS = ("int4", "int8", "uint8", "int16", "int32", "int64")


class OpGraphReader:
  """Makes the `FileGraph` of a subgraph. It raises `NotImplementedError` with a reason.

  Args:
    folded: The constants that the file rounds as it runs, from `learnt_rounding.fold`.

  Attributes:
    operators: The file's own for each op, by its index. An `INPUT` has none.
    unpacked_from: For a constant that the file unpacks as it runs, the tensor that holds it.
  """

  def __init__(self, file: Flatbuffer, subgraph: int, folded: Collection[schema.TensorT]) -> None:
    self._file = file
    self._folded = folded
    self._source = file.model.subgraphs[subgraph]
    self._rotations = rotations.find(file, subgraph)
    self._ops: list[FileOp] = []
    self._tensors: dict[int, FileTensor] = {}
    self.operators: dict[int, schema.OperatorT] = {}
    self.unpacked_from: dict[int, int] = {}

  def read(self, inputs: Sequence[int], outputs: Sequence[int], ends: Sequence[int]) -> FileGraph:
    """Returns the graph.

    Args:
      inputs, outputs: The tensors for the source's, in its order.
      ends: All the tensors that the function takes or returns, even those that the source lacks.
    """
    operators = self._source.operators or ()
    used = set(ends)  # The runtime does not keep the others.
    for operator in operators:
      used.update(indices(operator.inputs))
    given = [self._add_input(position, index) for position, index in enumerate(inputs)]
    for operator in operators:
      self._check_repeatable(operator)
      results = [index for index in indices(operator.outputs) if index in used]
      if results:
        self._add_op(operator, results)
    for index in ends:
      if index not in self._tensors:  # A result that is a constant.
        self._add_tensor(index)
    constants = [tensor for tensor in self._source.tensors if self._file.has_data(tensor)]
    return FileGraph(
      tensors=self._tensors,
      ops=self._ops,
      inputs=given,
      outputs=outputs,
      weight_bytes=FLOAT32_BYTES * sum(size_of(tensor) for tensor in constants),
      has_open_batch=all(_has_open_batch(self._source.tensors[index]) for index in ends),
    )

  def _add_input(self, position: int, index: int) -> int:
    """Adds the tensor for an input of the source, and returns the index that takes its values.

    The source gives floats. So a quantised input gets an extra float tensor, with a negative index,
    and an `INPUT` op that quantises it. It then looks like a float input that the file quantises
    itself.
    """
    tensor = self._add_tensor(index)
    if not tensor.scale:
      return index
    as_float = -1 - position
    self._tensors[as_float] = FileTensor(tensor.name, "float32", tensor.size)
    op = FileOp(
      index=len(self._ops),
      type="INPUT",
      inputs=(as_float,),
      outputs=(index,),
      arithmetic="integer",
      role="converts",
    )
    self._ops.append(op)
    return as_float

  def _add_tensor(self, index: int) -> FileTensor:
    tensor = self._source.tensors[index]
    dtype = dtype_of(tensor)
    if dtype in ("float16", "bfloat16", "resource", "variant"):
      raise NotImplementedError(f"the file computes with {dtype} tensors")
    scale = flatbuffer.scale_of(tensor) if is_scaled(tensor) else None
    self._tensors[index] = FileTensor(flatbuffer.name_of(tensor), dtype, size_of(tensor), scale)
    return self._tensors[index]

  def _bodies(self, operator: schema.OperatorT) -> list[schema.SubGraphT]:
    return [self._file.model.subgraphs[index] for index in self._file.bodies(operator)]

  def _check_repeatable(self, operator: schema.OperatorT) -> None:
    """Raises if an op, or one inside it, could not be run again on its own with the same result."""
    operators = [operator]
    for body in self._bodies(operator):
      operators += body.operators or ()
    for each in operators:
      op_type = self._file.type_of(each)
      if op_type in _UNREPEATABLE:
        raise NotImplementedError(f"the file {_UNREPEATABLE[op_type]}")

  def _add_op(self, operator: schema.OperatorT, outputs: Sequence[int]) -> None:
    """Adds an op with those of its results that are used, unless it only unpacks a constant."""
    op_type = self._file.type_of(operator)
    operands = [index for index in indices(operator.inputs) if index != LEFT_OUT]
    constants = [self._stored_tensor(index) for index in operands if self._is_constant(index)]
    inside = [tensor for body in self._bodies(operator) for tensor in body.tensors or ()]
    _check_runnable([*constants, *inside])
    if op_type in ("DEQUANTIZE", "DENSIFY") and constants:
      self.unpacked_from[outputs[0]] = self.unpacked_from.get(operands[0], operands[0])
      return
    # The tensors added so far are those that change from call to call.
    inputs = tuple(index for index in dict.fromkeys(operands) if index in self._tensors)
    for index in outputs:
      self._add_tensor(index)
    arithmetic = self._arithmetic(operands, inputs, outputs)
    op = FileOp(
      index=len(self._ops),
      type=op_type,
      inputs=inputs,
      outputs=tuple(outputs),
      arithmetic=arithmetic,
      role=role_of(op_type),
      is_approximate=op_type in _APPROXIMATE,
      rounds_constants=_is_any_rounded([*constants, *inside]),
      constants=tuple(index for index in operands if self._is_real_constant(index)),
      hides_steps=self._hides_steps(operands, inside, arithmetic),
    )
    self.operators[op.index] = operator
    self._ops.append(self._fill_in_weights(op, operator))

  def _arithmetic(
    self, operands: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
  ) -> Arithmetic:
    """Returns how an op computes: on quantised tensors, on floats, or in a `hybrid` way.

    A hybrid op takes floats, and has weights that are still quantised when it gets them.
    """
    if any(self._tensors[index].scale for index in (*inputs, *outputs)):
      return "integer"
    takes_floats = any(self._tensors[index].is_real for index in inputs)
    as_taken = [self._source.tensors[index] for index in operands if self._is_constant(index)]
    if takes_floats and any(is_scaled(tensor) for tensor in as_taken):
      return "hybrid"
    return "float"

  def _hides_steps(
    self, operands: Sequence[int], inside: Sequence[schema.TensorT], arithmetic: Arithmetic
  ) -> bool:
    """Whether an op is a quantised loop or branch, or is quantised and has state of its own.

    So it is if the file rounds its weights as it runs, since nothing says which way a tie goes.
    """
    if any(self._source.tensors[index] in self._folded for index in operands):
      return True
    has_state = any(self._source.tensors[index].isVariable for index in operands)
    return any(is_scaled(tensor) for tensor in inside) or (has_state and arithmetic != "float")

  def _fill_in_weights(self, op: FileOp, operator: schema.OperatorT) -> FileOp:
    """Returns an op with the fields that a product or a lookup has, if it is one."""
    operands = flatbuffer.product_operands(op.type, operator, self._is_real_constant)
    if not operands or operator in self._rotations.operators:
      return op
    weights = self._source.tensors[operands.weights]
    has_one_scale = is_scaled(weights) and len(weights.quantization.scale) == 1
    # An op without this option is taken to be symmetric only if its weights have one scale.
    is_asymmetric = getattr(operator.builtinOptions, "asymmetricQuantizeInputs", not has_one_scale)
    return dataclasses.replace(
      op,
      weights=operands.weights,
      bias=operands.bias,
      channel_axis=operands.channel_axis,
      rotation=self._rotations.sizes.get(operator, 0),
      input_rounding=InputRounding(by_rows="CONV" not in op.type, is_symmetric=not is_asymmetric),
    )

  def _stored_tensor(self, index: int) -> schema.TensorT:
    """Returns the tensor that a constant is unpacked from, or else the tensor itself."""
    return self._source.tensors[self.unpacked_from.get(index, index)]

  def _is_constant(self, index: int) -> bool:
    return self._file.has_data(self._stored_tensor(index))

  def _is_real_constant(self, index: int) -> bool:
    return self._is_constant(index) and is_real(self._stored_tensor(index))


def role_of(op_type: str) -> OpRole | None:
  for role, types in _TYPES_BY_ROLE.items():
    if op_type in types:
      return role
  return None


def _has_open_batch(tensor: schema.TensorT) -> bool:
  shape = indices(tensor.shapeSignature)
  return bool(shape) and shape[0] == -1


def _is_any_rounded(tensors: Sequence[schema.TensorT]) -> bool:
  """Whether any of these tensors is quantised, or is float16."""
  return any(is_scaled(tensor) or dtype_of(tensor) == "float16" for tensor in tensors)


def _check_runnable(tensors: Sequence[schema.TensorT]) -> None:
  """Raises if a tensor is quantised in a way that a file of one op is not written for."""
  for tensor in tensors:
    has_other_integers = is_scaled(tensor) and dtype_of(tensor) not in _RUNNABLE_INTEGERS
    if has_other_integers or flatbuffer.is_in_blocks(tensor):
      raise NotImplementedError("the file's weights are quantised in blocks or to 2 bits")
