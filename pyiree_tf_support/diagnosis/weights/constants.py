"""The constants that are no layer's weights: scalars, norms, first values and lookup tables."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.core.opened_file import Constant, FileStep, table_constant
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.weights import closeness, folding, uses
from pyiree_tf_support.diagnosis.weights.source import FlatSource
from pyiree_tf_support.diagnosis.weights.uses import Use
from pyiree_tf_support.models.variables import to_array

# The integers of other ops are sizes, axes and the like, which a converter is free to rewrite.
_COMPUTING = """
  Add AddV2 Sub Mul Div FloorDiv FloorMod Maximum Minimum Equal NotEqual Greater GreaterEqual Less
  LessEqual Select SelectV2 GatherV2 ResourceGather LookupTableFindV2 AssignAddVariableOp
  AssignSubVariableOp GatherNd ResourceGatherNd ConcatV2 PadV2 LogicalAnd LogicalOr BitwiseXor
  RightShift Pow SquaredDifference Pack OneHot SegmentSum UnsortedSegmentSum
""".split()  # noqa: SIM905
# For some of those ops, the position of an input that is such an axis or size all the same.
_LAYOUT = {"GatherV2": 2, "ConcatV2": -1, "PadV2": 1, "OneHot": 1, "UnsortedSegmentSum": 2}
# The attributes of the source's ops that are constants of the model.
_ATTRIBUTES = {
  "LeakyRelu": ("alpha",),
  "LRN": ("bias", "alpha", "beta"),
  "Bucketize": ("boundaries",),
}
# The beginnings of the types of the ops by which quantisation-aware training rounds floats to a
# range that it learns. A converter replaces them with quantised tensors.
FAKE_QUANTIZATION = ("FakeQuant", "QuantizeAndDequantize")
# The exponents for which a converter puts these ops in the place of a `Pow`.
_POWERS = {"GELU": (3,), "MUL": (2,), "SQUARE": (2,), "SQRT": (0.5,), "RSQRT": (-0.5,)}


# The constants that are built into an op of a file, by the use that the source spells out for them.
_BUILT_IN = {
  ("GELU", Use.FACTOR): (0.5, 0.044715, math.sqrt(0.5), math.sqrt(2 / math.pi)),
  ("GELU", Use.TERM): (1,),
  ("HARD_SWISH", Use.FACTOR): (1 / 6,),
  ("HARD_SWISH", Use.TERM): (3,),
  ("HARD_SWISH", Use.OTHER): (6,),
  ("L2_NORMALIZATION", Use.OTHER): (1e-12,),
  ("L2_NORMALIZATION", Use.TERM): (1e-12,),
  ("RELU6", Use.OTHER): (6,),
  ("RELU_0_TO_1", Use.OTHER): (1,),
  ("RELU_N1_TO_1", Use.OTHER): (-1, 1),
}


@dataclasses.dataclass(frozen=True, eq=False)
class UsedConstant:
  """A constant, and the node of the source or the step of a file that uses it.

  Attributes:
    position: Tells apart the constants of one node of the source.
  """

  op: Node | FileStep
  use: Use
  constant: Constant
  position: int = 0

  @property
  def node(self) -> Node:
    """The op, for a constant of the source."""
    assert isinstance(self.op, Node)
    return self.op

  @property
  def step(self) -> FileStep:
    """The op, for a constant of a file."""
    assert isinstance(self.op, FileStep)
    return self.op

  @property
  def is_neutral(self) -> bool:
    return uses.is_neutral(self.use, self.constant)

  @property
  def is_whole_number(self) -> bool:
    return self.constant.values.dtype.kind in "iub"

  def is_same_as(self, other: "UsedConstant") -> bool:
    """Whether both are the same constant of the source. The accounts of two files each list it."""
    return self.op is other.op and self.use == other.use and self.position == other.position

  def built_in_as(self, op_type: str) -> float | None:
    """Returns this constant's value if a file's op of this type has it built in, or else None.

    For example, the 6 of the source's `minimum(x, 6)` is built into a `RELU6`.
    """
    values = self.constant.values
    if values.size != 1 or values.dtype.kind != "f":
      return None
    known = _BUILT_IN.get((op_type, self.use), ())
    if self.op.type == "Pow":
      known = (*known, *_POWERS.get(op_type, ()))
    for value in known:
      if math.isclose(values.item(), value, rel_tol=closeness.FLOAT):
        return value
    return None


def _with_its_use(op: Node | FileStep, constant: Constant, is_first_operand: bool) -> UsedConstant:
  return UsedConstant(op, *uses.use_of(op.type, constant, is_first_operand))


def of_step(step: FileStep, constant: Constant) -> UsedConstant:
  """Returns one of the constants of a file's op, with its use."""
  return _with_its_use(step, constant, is_first_operand=step.is_reversed)


def of_node(node: Node, source: FlatSource) -> list[UsedConstant]:
  """Returns the constants that a file must hold for a source's op that is not part of a layer."""
  if node in source.handovers:  # It only passes a value on, so its op's attributes do not count.
    return _operands(node, source)
  if node.type.startswith(FAKE_QUANTIZATION):  # Its range becomes a scale.
    return []
  if node.type.startswith("FusedBatchNorm"):
    return _of_batch_norm(node, source)
  names = _ATTRIBUTES.get(node.type, ())
  attributes = [UsedConstant(node, Use.OTHER, _attribute(node, name)) for name in names]
  return attributes + _operands(node, source)


def _of_batch_norm(node: Node, source: FlatSource) -> list[UsedConstant]:
  """Returns a batch norm's constants as a converter stores them: as a factor and a term."""
  affine = folding.affine_of(node, source.values)
  if not affine:  # As in training mode, it is no fixed factor and term, so it keeps its operands.
    return [UsedConstant(node, Use.TERM, _attribute(node, "epsilon")), *_operands(node, source)]
  return [
    UsedConstant(node, Use.FACTOR, Constant(np.asarray(affine.gain, np.float32))),
    UsedConstant(node, Use.TERM, Constant(np.asarray(affine.offset, np.float32))),
  ]


def _operands(node: Node, source: FlatSource) -> list[UsedConstant]:
  """Returns the tables and the constants among a node's inputs."""
  found = []
  for position, value in enumerate(node.inputs):
    if value in source.tables and node.type == "LookupTableFindV2":
      found.append(UsedConstant(node, Use.OTHER, _table(node, source.tables[value])))
    elif value.constant and _must_be_kept(node, position, source):
      constant = Constant(np.asarray(source.values[value]))
      if node in source.handovers:
        found.append(UsedConstant(node, Use.OTHER, constant))
      else:
        found.append(_with_its_use(node, constant, is_first_operand=position == 0))
  return found


def _must_be_kept(node: Node, position: int, source: FlatSource) -> bool:
  """Whether an op computes with its constant input at `position`, so that a file must hold it.

  An empty array, a size or an axis need not be there.
  """
  array = source.values[node.inputs[position]]
  if not array.size:
    return False
  if array.dtype.kind in "fc" or node in source.handovers or node.type == "AssignVariableOp":
    return True
  is_layout = node.type in _LAYOUT and position == _LAYOUT[node.type] % len(node.inputs)
  return node.type in _COMPUTING and not is_layout


def _attribute(node: Node, name: str) -> Constant:
  return Constant(np.asarray(node.op.get_attr(name), np.float32))


def _table(node: Node, handle: tf.Tensor) -> Constant:
  keys, values = tf.raw_ops.LookupTableExportV2(
    table_handle=handle, Tkeys=node.op.get_attr("Tin"), Tvalues=node.op.get_attr("Tout")
  )
  return table_constant(to_array(keys), to_array(values))


def learnt_step(node: Node, source: FlatSource) -> float | None:
  """Returns the step of the integers that quantisation-aware training has given an activation.

  That is None for an op with a range for each channel, with a range that is not constant, or of the
  `QuantizeAndDequantize` kind.
  """
  if node.type == "FakeQuantWithMinMaxArgs":
    low, high = node.op.get_attr("min"), node.op.get_attr("max")
  elif node.type == "FakeQuantWithMinMaxVars" and all(v.constant for v in node.inputs[1:]):
    low, high = (source.values[value].item() for value in node.inputs[1:])
  else:
    return None
  steps = 2 ** node.op.get_attr("num_bits") - 1
  if node.op.get_attr("narrow_range"):  # The least integer is left out.
    steps -= 1
  return (high - low) / steps


def forms_of(array: np.ndarray, like: np.ndarray) -> Iterator[np.ndarray]:
  """Yields what a converter may store for a constant: itself, `-x`, `1 / x` or its transpose.

  Each has the shape of `like`, the file's constant. There are none for an array that cannot be
  that.
  """
  if not folding.is_float32(array) or array.size not in (1, like.size):
    return
  forms = [array, -array, 1 / array]
  if array.ndim > 1:
    forms.append(np.swapaxes(array, -1, -2))
  for form in forms:
    yield np.resize(form, like.shape)
