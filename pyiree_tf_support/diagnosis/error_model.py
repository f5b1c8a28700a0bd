"""How far rounding can move the result of one op, given its inputs.

Throughout, `u` is the unit roundoff of the result's type: 2**-24 for float32.
"""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis import kernels
from pyiree_tf_support.diagnosis.program import Node, Value
from pyiree_tf_support.values import dtypes

SPREADS = 6
# A sum of more terms may round by enough to hide a small fault.
LONG_SUM = 8192
_FLOAT32_ROUNDOFF = 2.0**-24
_LIBRARY_ROUNDINGS = 4
# However sensitive a library function is to its argument, it is allowed no more roundings.
_MOST_ROUNDINGS = 256


class Kind(enum.Enum):
  EXACT = enum.auto()
  PLAIN = enum.auto()
  LIBRARY = enum.auto()
  SUM = enum.auto()
  OTHER = enum.auto()


_OPS = {
  Kind.EXACT: """
    Abs AssignVariableOp BatchToSpaceND Bitcast BroadcastTo Ceil CheckNumerics ClipByValue Complex
    ConcatV2 Conj ConjugateTranspose Const DepthToSpace Diag DiagPart DynamicPartition DynamicStitch
    Empty EnsureShape ExpandDims ExtractImagePatches Fill Floor Gather GatherNd GatherV2 Identity
    IdentityN Imag LookupTableFindV2 MatrixBandPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3
    Max MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax Maximum Min Minimum MirrorPad Neg NextAfter
    OneHot OnesLike Pack Pad PadV2 PreventGradient ReadVariableOp Real Relu Relu6 Relu6Grad ReluGrad
    Reshape ResizeNearestNeighbor ResourceGather ResourceGatherNd ResourceScatterNdUpdate
    ResourceScatterUpdate ResourceStridedSliceAssign ReverseSequence ReverseV2 Rint Roll Round
    SegmentMax SegmentMin Select SelectV2 Slice Snapshot SpaceToBatchND SpaceToDepth Split SplitV
    Squeeze StopGradient StridedSlice StridedSliceGrad TensorListConcatV2 TensorListGather
    TensorListGetItem TensorListPopBack TensorListStack TensorScatterUpdate Tile TopKV2 Transpose
    Unique Unpack UnsortedSegmentMax UnsortedSegmentMin ZerosLike OptionalGetValue
  """,
  Kind.PLAIN: """
    Add AddV2 AssignAddVariableOp AssignSubVariableOp BiasAdd Cast LeakyRelu Mul MulNoNan Square Sub
  """,
  Kind.LIBRARY: """
    Acos Acosh Angle Asin Asinh Atan Atan2 Atanh ComplexAbs Cos Cosh Digamma Div DivNoNan Elu Erf
    Erfc Exp Expm1 FloorDiv FloorMod Inv Lgamma Log Log1p LogSoftmax Mod Pow RealDiv Reciprocal
    Rsqrt Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt SquaredDifference Tan Tanh Xdivy
    Xlog1py Xlogy
  """,
  # Each result is a sum of products that take at most one element from each input.
  Kind.SUM: """
    AddN AvgPool AvgPool3D BatchMatMul BatchMatMulV2 BatchMatMulV3 BiasAddGrad Conv Conv2D
    Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
    Cumsum DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
    DepthwiseConv2dNativeBackpropInput Einsum MatMul Mean ResourceScatterAdd ScatterNd SegmentSum
    Sum TensorScatterAdd UnsortedSegmentSum
  """,
}
_KINDS = {name: kind for kind, names in _OPS.items() for name in names.split()}
# Compilers compute these from terms near 1, so a small result has the error of a large one.
_ABSOLUTE_ERROR = """
  Acos Asin Asinh Atan Atanh Cos Elu Erf Erfc Expm1 Log1p Selu Sigmoid Sin Sinh Softplus Tan Tanh
  Xlog1py
""".split()  # noqa: SIM905
_INVERSE_ANGLES = ("Acos", "Angle", "Asin", "Atan", "Atan2")


@dataclasses.dataclass(frozen=True)
class Allowance:
  """Distances from the float64 result, for each element.

  Attributes:
    spread: A generous standard deviation for the rounding error.
    limit: An error within this is rounding.
    far: An error beyond this is not.
    terms: For a sum, the most terms in any element.
  """

  spread: Any
  limit: Any
  far: Any
  terms: int = 0


def dtype_of(value: Value) -> np.dtype:
  """Returns the type of a tensor, or of a variable that a node has assigned to."""
  if value.is_resource and value.node:
    for name in ("dtype", "T"):
      if name in value.node.op.node_def.attr and not value.node.bodies:
        return dtypes.as_dtype(value.node.op.get_attr(name))
  return dtypes.as_dtype(value.tensor.dtype) if value.tensor.dtype.is_numpy_compatible else _OPAQUE


_OPAQUE = np.dtype(object)


def roundoff(dtype: np.dtype) -> float:
  unit = float(dtypes.float_info(dtype).eps) / 2
  # A float64 replay rounds as much as a float64 program, so the distance between them is doubled.
  return unit * 2 if unit < 2.0**-50 else unit


def kind_of(node: Node) -> Kind:
  types = [dtype_of(value) for value in node.outputs]
  if not any(map(dtypes.is_inexact, types)):
    return Kind.EXACT
  kind = _KINDS.get(node.type, Kind.OTHER)
  # A part of a complex product is a sum, and has the error of the whole.
  return Kind.LIBRARY if kind is Kind.PLAIN and types[0].kind == "c" else kind


def magnitude(array: np.ndarray) -> np.ndarray:
  """Returns absolute values, with 0 for NaN and the infinities, which get no allowance."""
  size = np.abs(array)
  return size if np.isfinite(size.max(initial=0)) else np.where(np.isfinite(size), size, 0.0)


def typical(array: np.ndarray) -> float:
  """Returns the root mean square of the finite elements."""
  size = magnitude(array)
  largest = float(size.max(initial=0))
  return largest * math.sqrt(np.mean(np.square(size / largest))) if largest else 0.0


def allowance(
  node: Node, inputs: Sequence[Any], exact: np.ndarray, position: int, whole: bool = False
) -> Allowance:
  """Returns the allowance for a float output, given the inputs and the result in float64.

  Args:
    whole: The inputs are small whole numbers. Those add up without rounding in any order, so a
      long sum is allowed no more than a short one.
  """
  dtype, kind = dtype_of(node.outputs[position]), kind_of(node)
  u, size = roundoff(dtype), magnitude(exact)
  info = dtypes.float_info(dtype)
  # Processors flush subnormal numbers to zero, except those of float16.
  floor = float(info.smallest_subnormal if dtype == np.float16 else info.tiny)
  if kind is Kind.EXACT:
    return Allowance(0.0, floor, floor)
  if kind is Kind.PLAIN:
    spread = u * size
    return Allowance(spread, 3 * spread + floor, 8 * spread + floor)
  if kind is Kind.SUM:
    return _sum_allowance(node, inputs, size, u, floor, whole)
  sensitivity = u * _sensitivity(node, inputs, exact, position, kind)
  spread = u * (_LIBRARY_ROUNDINGS * size + _extra_roundings(node, inputs, size)) + floor
  if kind is Kind.LIBRARY:
    scale = 1 + np.square(size) if node.type == "Tan" else np.maximum(size, 1)
    spread = spread + np.minimum(sensitivity, _MOST_ROUNDINGS * u * scale)
    limit = SPREADS * spread
    far = _far(limit, 8, size)
    if node.type in ("Expm1", "Log1p"):  # These exist to be right near zero.
      limit = np.minimum(limit, size / 2 + floor)
    return Allowance(spread, limit, far)
  # Nothing is known of the algorithm, so any element may have the error of a typical one.
  scale = size + typical(exact)
  spread = spread + u * _LIBRARY_ROUNDINGS * typical(exact)
  limit = SPREADS * (spread + np.minimum(sensitivity, _MOST_ROUNDINGS * u * scale))
  spread = spread + sensitivity
  factor = 256 if kernels.lacks_float64(node) else 8
  return Allowance(spread, limit, _far(SPREADS * spread, factor, scale))


def _far(limit: np.ndarray, factor: int, size: np.ndarray) -> np.ndarray:
  # In half precision the factor alone would excuse a result with no correct digit.
  return np.clip(size / 8, 2 * limit, factor * limit)


def _extra_roundings(node: Node, inputs: Sequence[Any], size: np.ndarray) -> Any:
  """Returns the error, in units of `u`, of the steps inside an op that has several."""
  if node.type in ("Lgamma", "Digamma"):  # A series whose terms cancel near the roots.
    return 32.0
  if node.type in _ABSOLUTE_ERROR or node.type in _INVERSE_ANGLES:
    # Where every result is tiny, an absolute allowance would excuse anything.
    absolute = min(1.0, 1000 * size.max(initial=0))
    return absolute + 12 * size if node.type in _INVERSE_ANGLES else absolute
  if node.type in ("Softmax", "LogSoftmax") and size.size:
    in_sum = math.sqrt(size.shape[-1] / 3) * _accumulator_share(node)
    return in_sum * size if node.type == "Softmax" else in_sum + _LIBRARY_ROUNDINGS
  if node.type in ("Prod", "Cumprod") and size.size:
    axis = inputs[1].reshape(-1)
    return math.sqrt(math.prod(inputs[0].shape[i] for i in axis)) * size
  return 0.0


def _accumulator_share(node: Node) -> float:
  u = roundoff(dtype_of(node.outputs[0]))
  return min(u, _FLOAT32_ROUNDOFF) / u


def _sensitivity(
  node: Node, inputs: Sequence[Any], exact: np.ndarray, position: int, kind: Kind
) -> Any:
  """Returns how far the result moves per relative change of the inputs."""
  step, total = 2.0**-22, 0.0
  generator = np.random.default_rng(0)
  for index, array in enumerate(inputs):
    if kernels.is_inexact(array):
      signs = generator.integers(0, 2, array.shape) * 2 - 1 if kind is Kind.OTHER else 1
      moved = [*inputs[:index], np.asarray(array * (1 + step * signs)), *inputs[index + 1 :]]
      total = total + magnitude(kernels.run_wide(node, moved)[position] - exact) / step
  return total


def _sum_allowance(
  node: Node, inputs: Sequence[Any], size: np.ndarray, u: float, floor: float, whole: bool
) -> Allowance:
  def run_on(change: Any) -> np.ndarray:
    changed = [
      np.asarray(change(array), array.dtype) if kernels.is_inexact(array) else array
      for array in inputs
    ]
    return magnitude(kernels.run_wide(node, changed)[0])

  squares = run_on(lambda array: np.square(magnitude(array)))
  if node.type in ("Mean", "AvgPool", "AvgPool3D"):
    window = inputs[0].size / max(size.size, 1)
    terms: Any = max(window if node.type == "Mean" else math.prod(node.op.get_attr("ksize")), 1)
    squares = squares / terms
  else:
    terms = run_on(np.ones_like)
    if terms.size and terms.min() == terms.max():  # As a rule they are, and a scalar is quicker.
      terms = terms.max()
  partial_sums = np.sqrt(squares + np.square(size))
  accumulator = min(u, _FLOAT32_ROUNDOFF)
  # Each product and the result round once, and each addition rounds a partial sum.
  additions = (np.minimum(terms, _MOST_ROUNDINGS) if whole else terms) / 3
  spread = partial_sums * np.sqrt(u**2 + accumulator**2 * additions) + floor * np.sqrt(terms)
  limit = SPREADS * spread
  far = 2 * limit
  if not whole:
    # Errors that all point one way, or that a half-precision accumulator makes by chance.
    far = np.maximum(far, accumulator * terms * np.sqrt(terms * squares))
    far = np.maximum(far, np.minimum(SPREADS * u * np.sqrt(terms / 3), 1 / 8) * partial_sums)
  return Allowance(spread, limit, far, int(np.max(terms, initial=0)))
