"""What decides the result of an op of a `.tflite` file, besides its inputs and its constants."""

import re
from collections.abc import Container

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import Span
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import Operands, indices
from pyiree_tf_support.backends.litert.step_operands import AppliedOperator

# These say how an op is quantised or stored, or repeat what its tensors say.
_OF_STORAGE = """
  asymmetricQuantizeInputs depthMultiplier inDataType keepDims keepNumDims outDataType
  potScaleInt16 quantizedBiasType
""".split()  # noqa: SIM905
_PADDINGS = {schema.Padding.SAME: "SAME", schema.Padding.VALID: "VALID"}
# The ops for which it matters where the constants stand among the operands.
_JOINING = ("CONCATENATION", "PACK", "SELECT", "SELECT_V2")


def of_op(
  op: AppliedOperator, product: Operands | None, without: Container[str]
) -> dict[str, object]:
  """Returns an op's options by name, but for those that are `without`.

  A fused activation is left out too, since it has a step of its own.
  """
  options = _stated(op, without)
  options.pop("fused_activation_function", None)
  if product:
    options.pop("adj_y", None)  # The axis of its channels says the same.
    if "CONV" in op.type:
      options["kernel_shape"] = indices(op.tensors[product.weights].shape)
  if op.type in _JOINING:
    options["constant_operands"] = [each.is_constant for each in op.operands]
  if op.type == "CAST":
    is_real = flatbuffer.is_real(op.results[0])
    options["type"] = "float" if is_real else flatbuffer.dtype_of(op.results[0])
  if op.type == "CUSTOM":
    options["name"] = op.custom_code
    options["custom_options"] = bytes(indices(op.operator.customOptions))
  return options


def of_lstm(op: AppliedOperator) -> dict[str, object]:
  """Returns the options of a fused LSTM, whose activation is one of them."""
  return _stated(op, without=())


def _stated(op: AppliedOperator, without: Container[str]) -> dict[str, object]:
  """Returns the options that are not zero. An old file leaves out those that are."""
  found: dict[str, object] = {}
  if op.options is None:
    return found
  for name, stored in vars(op.options).items():
    value = _PADDINGS[stored] if name == "padding" else np.asarray(stored).tolist()
    if value and name not in _OF_STORAGE and name not in without:
      found[re.sub("([A-Z])", r"_\1", name).lower()] = value
  return found


def shape_of(tensor: schema.TensorT) -> tuple[int | None, ...]:
  sizes = indices(tensor.shapeSignature) or indices(tensor.shape)
  return tuple(None if size < 0 else size for size in sizes)


def range_of(tensor: schema.TensorT) -> Span | None:
  """Returns the values that a quantised tensor can hold, if it has one of the usual types."""
  dtype = flatbuffer.dtype_of(tensor)
  if dtype not in ("int8", "uint8", "int16") or not indices(tensor.quantization.zeroPoint):
    return None
  return flatbuffer.scale_of(tensor).range_of(dtype)
