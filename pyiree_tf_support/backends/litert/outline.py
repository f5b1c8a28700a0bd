"""What a `.tflite` file's ops say of its outputs and its state, read in a worker."""

from collections.abc import Mapping, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import LEFT_OUT, Flatbuffer, indices
from pyiree_tf_support.backends.litert.input_ranges import RangeReader
from pyiree_tf_support.values import last_ops
from pyiree_tf_support.values.last_ops import OutlineOp, OutlineValue
from pyiree_tf_support.values.origin import Origin
from pyiree_tf_support.values.positions import GraphShape

# The TensorFlow op that says the same of an output. Any other is LiteRT's own name, in camel case.
_IN_TENSORFLOW = {
  "AVERAGE_POOL_2D": "AvgPool",
  "BATCH_MATMUL": "MatMul",
  "BIDIRECTIONAL_SEQUENCE_LSTM": "Tanh",
  "DEQUANTIZE": "Identity",
  "DIV": "RealDiv",
  "FULLY_CONNECTED": "MatMul",
  "GELU": "Erf",
  "HARD_SWISH": "Relu",
  "L2_NORMALIZATION": "Rsqrt",
  "LOGISTIC": "Sigmoid",
  "LSTM": "Tanh",
  "PRELU": "Relu",
  "QUANTIZE": "Identity",
  "TOPK_V2": "TopK",
  "TRANSPOSE_CONV": "Conv",
  "UNIDIRECTIONAL_SEQUENCE_LSTM": "Tanh",
}
_DETECTIONS = b"TFLite_Detection_PostProcess"
# The ops that a batch normalisation may follow without being folded into any weights.
_BEFORE_A_NORMALISATION = ("Relu", "LeakyRelu", "Elu", "Erf", "Mean", "AvgPool", "MaxPool")


class OutlineReader(RangeReader):
  """What answers, in a worker, all the questions of `backends.file_ranges`."""

  @staticmethod
  def outline(
    path: str, options: Mapping[str, Any], function: str, places: Sequence[int]
  ) -> tuple[list[Origin], bool]:
    """Returns the origin of each of a function's outputs, and whether a call writes any state."""
    file = flatbuffer.shared(path)
    subgraph, takes, returns = file.functions.places_of(function, len(places), options)
    outline = _SubgraphOutline(file, subgraph)
    inputs = [outline.values[index].shape for index in takes]
    outputs = [outline.values[index] for index in returns]
    origins = [last_ops.origin_of(output, output.shape, inputs) for output in outputs]
    return origins, outline.writes_state


def origins_of(file: Flatbuffer, subgraph: int, outputs: Sequence[int]) -> list[Origin]:
  """Returns the origin of each of these tensors, with no regard to the subgraph's inputs."""
  values = _SubgraphOutline(file, subgraph).values
  return [last_ops.origin_of(values[index], values[index].shape, []) for index in outputs]


class _SubgraphOutline:
  """A subgraph in the terms of `last_ops`.

  Attributes:
    values: Its tensors, by their indices.
    ops: Its ops, and those of the subgraphs that it runs.
  """

  def __init__(self, file: Flatbuffer, subgraph: int) -> None:
    self._file = file
    graph = file.model.subgraphs[subgraph]
    tensors = graph.tensors or ()
    self.values = [self._value(subgraph, index, tensor) for index, tensor in enumerate(tensors)]
    self.ops: list[OutlineOp] = []
    self.writes_state = any(tensor.isVariable for tensor in tensors)
    for operator in graph.operators or ():
      self._add(operator)

  def _value(self, subgraph: int, index: int, tensor: schema.TensorT) -> OutlineValue:
    value = OutlineValue(_shape_of(tensor), flatbuffer.is_real(tensor))
    if self._file.has_data(tensor):
      value.constant = True
      value.read = lambda: self._file.constant(subgraph, index).values
    return value

  def _add(self, operator: schema.OperatorT) -> None:
    inputs = [self.values[index] for index in indices(operator.inputs) if index != LEFT_OUT]
    outputs = [self.values[index] for index in indices(operator.outputs)]
    bodies = [_SubgraphOutline(self._file, index) for index in self._file.bodies(operator)]
    op = OutlineOp(
      type=self._type_of(operator),
      inputs=inputs,
      gives_floats=any(output.is_float for output in outputs),
      inside=[inner for body in bodies for inner in body.ops],
    )
    self.ops += [op, *op.inside]
    if op.type == "AssignVariable" or any(body.writes_state for body in bodies):
      self.writes_state = True
    _mark_normalisation(op)
    has_activation = bool(getattr(operator.builtinOptions, "fusedActivationFunction", 0))
    _connect(op, outputs, has_activation)

  def _type_of(self, operator: schema.OperatorT) -> str:
    if self._file.model.operatorCodes[operator.opcodeIndex].customCode == _DETECTIONS:
      return "CombinedNonMaxSuppression"
    name = self._file.type_of(operator)
    return _IN_TENSORFLOW.get(name) or name.title().replace("_", "")


def _connect(op: OutlineOp, outputs: Sequence[OutlineValue], has_activation: bool) -> None:
  """Makes `op` the maker of its outputs. An activation that is fused into it becomes an op."""
  inputs = op.inputs
  is_constant = bool(inputs) and all(each.constant for each in inputs)
  if has_activation:
    op = OutlineOp("Relu", [OutlineValue(outputs[0].shape, True, op)], gives_floats=True)
  for output in outputs:
    output.node = op
    output.constant = is_constant
    if is_constant and op.type == "Identity":  # It unpacks a constant.
      output.read = inputs[0].read


def _mark_normalisation(op: OutlineOp) -> None:
  """If `op` ends `x * scale + offset` on a layer's features, marks the product as a normalisation.

  The converter has folded the `Rsqrt` that shows a batch normalisation in the source. Its scales
  would otherwise seem to give each channel a unit of its own.
  """
  if op.type != "Add" or not any(value.constant for value in op.inputs):
    return
  for product in _makers(op):
    is_scaling = product.type == "Mul" and any(value.constant for value in product.inputs)
    if is_scaling and any(x.type.startswith(_BEFORE_A_NORMALISATION) for x in _makers(product)):
      product.type = "Rsqrt"


def _makers(op: OutlineOp) -> list[OutlineOp]:
  return [value.node for value in op.inputs if value.node and not value.constant]


def _shape_of(tensor: schema.TensorT) -> GraphShape:
  sizes = indices(tensor.shapeSignature) or indices(tensor.shape)
  if not sizes and not tensor.hasRank:
    return None
  return [None if size < 0 else size for size in sizes]
