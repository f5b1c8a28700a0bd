"""Reading the ops, tensors and constants of a `.tflite` file.

A tensor is *real* if it holds floats, or integers that stand for floats. A *product* is an op that
multiplies by weights, such as a convolution. A constant's *step* is the distance from each value to
the next that the file could store.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from pyiree_tf_support.backends.core.opened_file import Constant, TensorScale
from pyiree_tf_support.backends.litert import packing, signatures

# What an op has in the place of a tensor's index, for an operand that it is not given.
LEFT_OUT = -1
# The options of an op that runs subgraphs name each of them, as in `condSubgraphIndex`.
_BODIES = ("cond", "body", "then", "else", "decomposition")
_READABLE = """
  bfloat16 bool complex64 complex128 float16 float32 float64 int2 int4 int8 int16 int32 int64 string
  uint4 uint8 uint16 uint32 uint64
""".split()  # noqa: SIM905
# The float16 before the largest. That has no next value, and so takes this one's step.
_NEXT_TO_LARGEST_FLOAT16 = 65472
# A bfloat16 is a float32 less its last 16 bits, so one of its steps is this many of those.
_BFLOAT16_STEP = 2**16
# In bytes. Quantised integers this wide are a bias, whose step follows from other scales.
_BIAS_ITEM_SIZE = 4
# So many parsed files are kept, which is enough for a reference and three targets.
_KEPT_FILES = 4
# In bytes. A larger file is not kept, since the worker would hold it in memory for good.
_MAX_KEPT_BYTES = 16 << 20


class Operands(NamedTuple):
  """Where a product has its weights and its bias, and the weights' axis of output channels."""

  weights: int
  bias: int | None
  channel_axis: int


# These hold positions among the op's inputs.
_PRODUCTS = {
  "CONV_2D": Operands(weights=1, bias=2, channel_axis=0),
  "CONV_3D": Operands(weights=1, bias=2, channel_axis=-1),
  "CONV_3D_TRANSPOSE": Operands(weights=1, bias=3, channel_axis=-2),
  "DEPTHWISE_CONV_2D": Operands(weights=1, bias=2, channel_axis=-1),
  "FULLY_CONNECTED": Operands(weights=1, bias=2, channel_axis=0),
  "TRANSPOSE_CONV": Operands(weights=1, bias=3, channel_axis=0),
  "BATCH_MATMUL": Operands(weights=1, bias=None, channel_axis=-1),
  "GATHER": Operands(weights=0, bias=None, channel_axis=0),
  "EMBEDDING_LOOKUP": Operands(weights=1, bias=None, channel_axis=0),
}


def dtype_of(tensor: schema.TensorT) -> str:
  return flatbuffer_utils.type_to_name(tensor.type).lower()


def name_of(tensor: schema.TensorT) -> str:
  return (tensor.name or b"").decode(errors="replace")


def size_of(tensor: schema.TensorT) -> int:
  return math.prod(indices(tensor.shape))


def is_scaled(tensor: schema.TensorT) -> bool:
  """Whether a tensor holds integers with one scale, or with one for each channel."""
  scales = tensor.quantization and tensor.quantization.scale
  return scales is not None and len(scales) > 0 and "int" in dtype_of(tensor)


def is_in_blocks(tensor: schema.TensorT) -> bool:
  """Whether a tensor is quantised in blocks, or in another way that has `details` of its own."""
  return bool(tensor.quantization and tensor.quantization.details)


def is_real(tensor: schema.TensorT) -> bool:
  """Whether a tensor is float32, or stands for that with less precision."""
  is_float = dtype_of(tensor) in ("float32", "float16", "bfloat16")
  return is_float or is_scaled(tensor) or is_in_blocks(tensor)


def scale_of(tensor: schema.TensorT) -> TensorScale:
  """Returns the scale and the zero point of a tensor that has only one of each."""
  quantization = tensor.quantization
  return TensorScale(step=float(quantization.scale[0]), zero=int(quantization.zeroPoint[0]))


def indices(vector: Iterable[int] | None) -> list[int]:
  """Returns a flatbuffer's array of integers as a list. An empty one may be None there."""
  return [] if vector is None else [int(index) for index in vector]


def product_operands(
  op_type: str, operator: schema.OperatorT, is_constant: Callable[[int], bool]
) -> Operands | None:
  """Returns the indices of the tensors that are an op's weights and bias, and its channel axis.

  It returns None if the op is no product or lookup, or if its weights or its bias are not constant.
  """
  if op_type not in _PRODUCTS:
    return None
  positions = _PRODUCTS[op_type]
  inputs = indices(operator.inputs)
  weights = inputs[positions.weights]
  bias = None
  if positions.bias is not None and positions.bias < len(inputs):
    bias = None if inputs[positions.bias] == LEFT_OUT else inputs[positions.bias]
  if not is_constant(weights) or (bias is not None and not is_constant(bias)):
    return None
  is_transposed = getattr(operator.builtinOptions, "adjY", False)
  return Operands(weights, bias, channel_axis=-2 if is_transposed else positions.channel_axis)


def with_range_as_limits(
  constant: Constant, tensor: schema.TensorT, result: schema.TensorT
) -> Constant:
  """Returns `constant`, limited to its quantised range if `tensor` and `result` share a scale.

  `tensor` holds the constant, and `result` is that of the op which uses it. An op that picks or
  moves values, such as a concatenation, makes its constant share the result's scale. Values beyond
  that range were then clipped as they were stored.
  """
  if not is_scaled(tensor) or not is_scaled(result):
    return constant
  if not np.array_equal(tensor.quantization.scale, result.quantization.scale):
    return constant
  return dataclasses.replace(constant, limits=constant.ends())


def quantized_as_it_runs(constant: Constant, result: schema.TensorT) -> Constant:
  """Returns a float constant with the step and the range that a QUANTIZE op gives it.

  A float file of quantisation-aware training has its weights so. They are left unrounded, since
  tools disagree on a value that lies halfway between two integers.
  """
  grid = _decode_per_channel(np.zeros(constant.values.shape, dtype_of(result)), result)
  low, high = grid.ends()
  if grid.bits and not grid.zero.any():  # Symmetric weights leave out the least integer.
    low = low + grid.step
  return Constant(constant.values.clip(low, high), grid.step, limits=(low, high))


def packed(model: schema.ModelT) -> bytes:
  """Returns the content of a model's file."""
  return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


class Flatbuffer:
  """A parsed `.tflite` file, from its path or its content. `shared` is quicker, to only read one.

  Attributes:
    model: The objects of LiteRT's schema. Their arrays are views of the file's content.
  """

  def __init__(self, file: str | bytes) -> None:
    self._content = file if isinstance(file, bytes) else Path(file).read_bytes()
    # `read_model` would fail on a subgraph that has no ops.
    self.model = flatbuffer_utils.convert_bytearray_to_object(self._content)
    codes = range(len(self.model.operatorCodes or ()))
    self._op_types = [flatbuffer_utils.opcode_to_name(self.model, code) for code in codes]

  @functools.cached_property
  def functions(self) -> signatures.FileSignatures:
    return signatures.in_content(self._content)

  def type_of(self, operator: schema.OperatorT) -> str:
    op_type = self._op_types[operator.opcodeIndex]
    if op_type is None:
      raise NotImplementedError("the file has an op that this release of LiteRT does not know")
    return op_type

  def bodies(self, operator: schema.OperatorT) -> Iterator[int]:
    """Yields the subgraphs that an op runs, and those that they run."""
    for options in (operator.builtinOptions, operator.builtinOptions2):
      for name in _BODIES:
        index = getattr(options, f"{name}SubgraphIndex", None)
        if index is None:
          continue
        yield index
        for inner in self.model.subgraphs[index].operators or ():
          yield from self.bodies(inner)

  def data(self, tensor: schema.TensorT) -> np.ndarray | None:
    """Returns a constant's bytes, or None for a tensor that is no constant."""
    buffer = self.model.buffers[tensor.buffer]
    if buffer.offset > 1:  # A large file keeps them after the flatbuffer. 1 is a placeholder.
      return np.frombuffer(self._content, np.uint8, count=buffer.size, offset=buffer.offset)
    if buffer.data is not None and len(buffer.data):
      return np.asarray(buffer.data, np.uint8)
    return None

  def has_data(self, tensor: schema.TensorT) -> bool:
    return self.data(tensor) is not None

  def stored(self, tensor: schema.TensorT) -> np.ndarray:
    """Returns a constant's elements as the file has them, unpacked and with no gaps."""
    data = self.data(tensor)
    assert data is not None
    dtype = dtype_of(tensor)
    if dtype not in _READABLE:
      raise NotImplementedError(f"the file has constants of the type {dtype}")
    elements = packing.elements(data, dtype)
    shape = indices(tensor.shape)
    if tensor.sparsity:
      return packing.dense(elements, shape, tensor.sparsity)
    return elements[: size_of(tensor)].reshape(shape)

  def constant(self, subgraph: int, index: int) -> Constant:
    """Returns the values that a constant tensor stands for, and their precision."""
    tensors = self.model.subgraphs[subgraph].tensors
    tensor = tensors[index]
    stored = self.stored(tensor)
    if dtype_of(tensor) == "float16":
      return _decode_float16(stored)
    if dtype_of(tensor) == "bfloat16":
      return Constant(stored, step=np.spacing(np.abs(stored)) * np.float32(_BFLOAT16_STEP))
    if is_in_blocks(tensor):
      return self._decode_per_block(stored, tensor, tensors)
    if is_scaled(tensor):
      return _decode_per_channel(stored, tensor)
    return Constant(stored)

  def _decode_per_block(
    self, stored: np.ndarray, tensor: schema.TensorT, tensors: Sequence[schema.TensorT]
  ) -> Constant:
    """Decodes a constant that has a scale for each run of `blockSize` along its last axis."""
    blocks = tensor.quantization.details
    if not getattr(blocks, "blockSize", 0):
      raise NotImplementedError("the file's weights are quantised in a way that is not known")

    def for_each_weight(index: int) -> np.ndarray:
      """Returns a tensor of one value for each block, repeated for each weight in the block."""
      by_block = self.stored(tensors[index]).astype(np.float32).reshape(*stored.shape[:-1], -1)
      return by_block.repeat(blocks.blockSize, axis=-1)[..., : stored.shape[-1]]

    step = for_each_weight(blocks.scales)
    zero = for_each_weight(blocks.zeroPoints) if blocks.zeroPoints > 0 else np.zeros((), np.float32)
    scales = stored.size // blocks.blockSize
    return _dequantize(stored, dtype_of(tensor), step=step, zero=zero, scales=scales)


def shared(path: str) -> Flatbuffer:
  """Returns a parsed file that others may have too, and so must not be changed.

  A file is known by its content, since one that is written again may keep its size and its time.
  """
  content = Path(path).read_bytes()
  return _parsed_once(content) if len(content) <= _MAX_KEPT_BYTES else Flatbuffer(content)


@functools.lru_cache(maxsize=_KEPT_FILES)
def _parsed_once(content: bytes) -> Flatbuffer:
  return Flatbuffer(content)


def _decode_float16(stored: np.ndarray) -> Constant:
  """Decodes a float16 constant as float32, with float16's own step and limits."""
  largest = float(np.finfo(np.float16).max)
  sizes = np.minimum(np.abs(stored), np.float16(_NEXT_TO_LARGEST_FLOAT16))
  step = np.spacing(sizes).astype(np.float32)
  return Constant(stored.astype(np.float32), step, limits=(-largest, largest))


def _decode_per_channel(stored: np.ndarray, tensor: schema.TensorT) -> Constant:
  """Returns a constant that has one scale, or one for each index along an axis."""
  quantization = tensor.quantization
  channel_axis = 0 if stored.ndim == 1 else quantization.quantizedDimension
  shape = [-1 if axis == channel_axis else 1 for axis in range(stored.ndim)]
  step = np.asarray(quantization.scale, np.float32).reshape(shape)
  zero = np.asarray(indices(quantization.zeroPoint) or [0], np.float32).reshape(shape)
  return _dequantize(stored, dtype_of(tensor), step=step, zero=zero, scales=step.size)


def _dequantize(
  stored: np.ndarray, dtype: str, step: np.ndarray, zero: np.ndarray, scales: int
) -> Constant:
  """Returns the constant `(stored - zero) * step`. `scales` is the number of its scales."""
  values = np.asarray((stored - zero).astype(np.float32, copy=False) * step)
  # A bias's step is the input's scale times the weights', and was not fitted to its own values. So
  # it gets no `bits`, and only the limits at which it would be clipped.
  if stored.itemsize >= _BIAS_ITEM_SIZE:
    integers = np.iinfo(dtype)
    return Constant(values, step, limits=(step * integers.min, step * integers.max))
  bits = packing.BITS.get(dtype, 8 * stored.itemsize)
  # `Constant.zero` is that of signed integers, so an unsigned type's is shifted.
  signed_zero = zero - 2 ** (bits - 1) if dtype.startswith("u") else zero
  return Constant(values, step, bits=bits, zero=signed_zero, scales=scales)
