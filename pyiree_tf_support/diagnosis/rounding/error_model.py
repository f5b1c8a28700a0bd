"""How far rounding can move the result of one op, given its inputs.

Throughout, `u` is the unit roundoff of the result's type: 2**-24 for float32.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.graph import kernels
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind, dtype_of, kind_of
from pyiree_tf_support.values import dtypes

SPREADS = 6
# A sum of more terms may round by enough to hide a small fault.
LONG_SUM = 8192
_FLOAT32_ROUNDOFF = 2.0**-24
_LIBRARY_ROUNDINGS = 4
# However sensitive a library function is to its argument, it is allowed no more roundings.
_MOST_ROUNDINGS = 256
_SMALLEST_SQUARE = 1e-290


# Compilers compute these from terms near 1, so a small result has the error of a large one.
_ABSOLUTE_ERROR = """
  Acos Asin Asinh Atan Atanh Cos Elu Erf Erfc Expm1 Log1p Selu Sigmoid Sin Sinh Softplus Tan Tanh
  Xlog1py
""".split()  # noqa: SIM905
_INVERSE_ANGLES = ("Acos", "Angle", "Asin", "Atan", "Atan2")
_PRODUCTS = ("Cumprod", "Prod")
# These round an intermediate result that is as large as their argument.
_SEVERAL_STEPS = ("FloorMod", "LogSoftmax", "Mod", "SigmoidGrad", "Softmax", "TanhGrad")
# Each element, or each row, of the result is a problem of its own.
_BATCHED = ("MatrixDeterminant", "SoftmaxCrossEntropyWithLogits")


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


def roundoff(dtype: np.dtype) -> float:
  unit = float(dtypes.float_info(dtype).eps) / 2
  # A float64 replay rounds as much as a float64 program, so the distance between them is doubled.
  return unit * 2 if unit < 2.0**-50 else unit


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
  if kind is OpKind.EXACT:
    return Allowance(0.0, floor, floor)
  if kind is OpKind.PLAIN:
    spread = u * size
    return Allowance(spread, 3 * spread + floor, 8 * spread + floor)
  if kind is OpKind.SUM:
    return _sum_allowance(node, inputs, size, u, floor, whole)
  sensitivity = u * _sensitivity(node, inputs, exact, position, kind)
  spread = u * (_LIBRARY_ROUNDINGS * size + _extra_roundings(node, inputs, size)) + floor
  if kind is OpKind.LIBRARY:
    return _library_allowance(node, size, spread, sensitivity, u, floor)
  return _other_allowance(node, inputs, size, spread, sensitivity, u)


def _library_allowance(
  node: Node, size: np.ndarray, own: np.ndarray, sensitivity: Any, u: float, floor: float
) -> Allowance:
  scale = 1 + np.square(size) if node.type == "Tan" else np.maximum(size, 1)
  spread = own + np.minimum(sensitivity, _MOST_ROUNDINGS * u * scale)
  limit = SPREADS * spread
  far = _far(limit, 8, size)
  if u > _FLOAT32_ROUNDOFF:  # Such types are computed in float32, and 24u of bfloat16 is 9%.
    far = limit + float(dtypes.float_info(dtype_of(node.outputs[0])).tiny)  # Some flush to zero.
    limit = spread if node.type in _SEVERAL_STEPS else own
  if node.type in ("Expm1", "Log1p"):  # These exist to be right near zero.
    limit = np.minimum(limit, size / 2 + floor)
  return Allowance(spread, limit, far)


def _other_allowance(
  node: Node, inputs: Sequence[Any], size: np.ndarray, own: np.ndarray, sensitivity: Any, u: float
) -> Allowance:
  """Nothing is known of the algorithm, so an element may have the error of those around it.

  One huge element must not pass errors in the others as right, but it may keep them from blame.
  """
  usual = _usual_size(node, size)
  large = usual if node.type.endswith(_BATCHED) else np.maximum(usual, typical(size))
  spread = own + u * _LIBRARY_ROUNDINGS * usual
  limit = spread + np.minimum(sensitivity, _MOST_ROUNDINGS * u * (size + large))
  limit = limit * (2 if u > _FLOAT32_ROUNDOFF else SPREADS)
  generous = SPREADS * (own + u * _LIBRARY_ROUNDINGS * large + sensitivity)
  factor = 256 if kernels.lacks_float64(node) else 8 * _cancellation_in_variance(node, inputs)
  return Allowance(spread + sensitivity, limit, _far(generous, factor, size + large))


def _usual_size(node: Node, size: np.ndarray) -> Any:
  """Returns the median of what is not zero. A Fourier transform spreads its errors evenly."""
  if not size.any():
    return 0.0
  if transform := re.fullmatch(r"I?R?FFT(?:(\d)D)?", node.type):
    axes = tuple(range(-int(transform[1] or 1), 0))
    return size.max() * np.sqrt(np.mean(np.square(size / size.max()), axes, keepdims=True))
  return np.quantile(size[size > 0], 0.5, method="lower")


def _cancellation_in_variance(node: Node, inputs: Sequence[Any]) -> float:
  """Returns the factor by which a variance loses precision when it is taken in one pass."""
  if not node.type.startswith("FusedBatchNorm") or "Grad" in node.type or not inputs[0].size:
    return 1.0
  if not node.op.get_attr("is_training"):
    return 1.0
  x, axes = inputs[0], kernels.normalized_axes(node, inputs[0])
  ratio = np.square(x.mean(axes)) / (x.var(axes) + node.op.get_attr("epsilon"))
  return 1 + float(magnitude(ratio).max())


def _far(limit: np.ndarray, factor: float, size: np.ndarray) -> np.ndarray:
  # In half precision the factor alone would excuse a result with no correct digit.
  return np.clip(size / 8, 2 * limit, factor * limit)


def _extra_roundings(node: Node, inputs: Sequence[Any], size: np.ndarray) -> Any:
  """Returns the error, in units of `u`, of the steps inside an op that has several."""
  if node.type in ("Lgamma", "Digamma"):  # A series whose terms cancel near the roots.
    return 32 * _accumulator_share(node)
  if node.type in _ABSOLUTE_ERROR or node.type in _INVERSE_ANGLES:
    # Where every result is tiny, an absolute allowance would excuse anything.
    absolute = min(1.0, 1000 * size.max(initial=0))
    return absolute + 12 * size if node.type in _INVERSE_ANGLES else absolute
  if node.type.endswith("SoftmaxCrossEntropyWithLogits"):  # The logarithm of a sum near 1.
    return float(_LIBRARY_ROUNDINGS)
  if node.type in ("Softmax", "LogSoftmax") and size.size:
    in_sum = math.sqrt(size.shape[-1] / 3) * _accumulator_share(node)
    return in_sum * size if node.type == "Softmax" else in_sum + _LIBRARY_ROUNDINGS
  if node.type in _PRODUCTS and size.size:
    axis = inputs[1].reshape(-1)
    return math.sqrt(math.prod(inputs[0].shape[i] for i in axis)) * size
  return 0.0


def _accumulator_share(node: Node) -> float:
  u = roundoff(dtype_of(node.outputs[0]))
  return min(u, _FLOAT32_ROUNDOFF) / u


def _sensitivity(
  node: Node, inputs: Sequence[Any], exact: np.ndarray, position: int, kind: OpKind
) -> Any:
  """Returns how far the result moves per relative change of the inputs."""
  step, total = 2.0**-22, 0.0
  generator = np.random.default_rng(0)
  # Errors in many operands partly cancel, so moving them all one way would allow too much.
  mixes = kind is OpKind.OTHER or node.type in _PRODUCTS
  for index, array in enumerate(inputs):
    if kernels.is_inexact(array):
      signs = generator.integers(0, 2, array.shape) * 2 - 1 if mixes else 1
      moved = [*inputs[:index], np.asarray(array * (1 + step * signs)), *inputs[index + 1 :]]
      # An input that sets a length, or is at the edge of its domain, cannot be moved.
      with contextlib.suppress(Undecided):
        result = kernels.run_wide(node, moved)[position]
        if result.shape == exact.shape:
          total = total + magnitude(result - exact) / step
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
  norm = np.sqrt(squares)
  if u < _FLOAT32_ROUNDOFF:  # The square of a float64 may be out of range, and is then 0 here.
    norm = np.where(squares > _SMALLEST_SQUARE, norm, run_on(magnitude))
    partial_sums = np.hypot(norm, size)
  else:
    partial_sums = np.sqrt(squares + np.square(size))
  accumulator = min(u, _FLOAT32_ROUNDOFF)
  # Each product and the result round once, and each addition rounds a partial sum.
  additions = (np.minimum(terms, _MOST_ROUNDINGS) if whole else terms) / 3
  underflow = floor * np.sqrt(terms)
  spread = partial_sums * np.sqrt(u**2 + accumulator**2 * additions) + underflow
  limit = generous = SPREADS * spread
  if u > accumulator:  # The result's rounding is then the largest part, and it has a hard bound.
    by_chance = u * norm + partial_sums * accumulator * np.sqrt(additions) + underflow
    limit = np.minimum(limit, SPREADS * by_chance + 2 * u * size)
  far = 2 * (limit if whole else generous)
  if not whole:
    # Errors that all point one way, or that a half-precision accumulator makes by chance.
    far = np.maximum(far, accumulator * terms * np.sqrt(terms) * norm)
    far = np.maximum(far, np.minimum(SPREADS * u * np.sqrt(terms / 3), 1 / 8) * partial_sums)
  return Allowance(spread, limit, far, int(np.max(terms, initial=0)))
