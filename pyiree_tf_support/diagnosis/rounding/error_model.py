"""How far rounding can move the result of one op, given its inputs.

Throughout, `u` is the unit roundoff of the result's type: 2**-24 for float32.
Each limit trades blaming a sound op against missing a small fault.

An allowance has two lines. An error within `limit` is rounding, one beyond `far` is a fault, and
one between them is in doubt. A spread is a standard deviation.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.graph import kernels
from pyiree_tf_support.diagnosis.graph.dataflow import Contents, Node
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind, dtype_of, kind_of
from pyiree_tf_support.diagnosis.rounding.measures import (
  FLOAT32_ROUNDOFF,
  PerElement,
  magnitude,
  roundoff,
  smallest_normal,
  typical,
)
from pyiree_tf_support.values import dtypes

# An error of up to this many standard deviations is rounding.
SPREADS = 6
# The same for an unknown op in half precision, where six would excuse too many of the digits.
_HALF_PRECISION_SPREADS = 2
# A sum of more terms may round by enough to hide a small fault.
LONG_SUM = 8192

# An op that rounds once is right within this many roundings of its result.
_PLAIN_LIMIT = 3
# It is wrong beyond this many.
_PLAIN_FAR = 8
# The standard deviation of a library function's error, in roundings of its result.
_LIBRARY_ROUNDINGS = 4
# However sensitive a library function is to its argument, it is allowed no more roundings.
_MOST_ROUNDINGS = 256
# The roundings, of a number near 1, that the series for Lgamma and Digamma add.
_SERIES_ROUNDINGS = 32
# The roundings of its result that an inverse angle adds.
_INVERSE_ANGLE_ROUNDINGS = 12
# An absolute error is taken of at most this many times the largest result. Where every result is
# tiny, it would otherwise excuse anything.
_ABSOLUTE_ERROR_REACH = 1000

# An error is no rounding once it is this many times the limit.
_FAR_FACTOR = 8
# The same for an op that has no float64 kernel, so that the "exact" result has rounded too.
_FAR_FACTOR_WITHOUT_FLOAT64 = 256
# Whatever else holds, the line for a fault is at least this many times the limit.
_LEAST_FAR_FACTOR = 2
# In half precision a factor alone would excuse a result with no correct digit. So an error of this
# share of the result is a fault.
_GROSS_SHARE = 1 / 8

# A rounding error that is uniform within `u` has a variance of `u**2` divided by this.
_UNIFORM_VARIANCE_DIVISOR = 3
# The relative change of an input by which sensitivity is measured. Float64 resolves it well.
_SENSITIVITY_STEP = 2.0**-22
# A square below this may have underflowed, even in float64.
_SMALLEST_SQUARE = 1e-290

# Compilers compute these from terms near 1, as `Elu` from `exp(x) - 1`. So even a result near zero
# may be off by a rounding of 1.
_ABSOLUTE_ERROR = """
  Acos Asin Asinh Atan Atanh Cos Elu Erf Erfc Expm1 Log1p Selu Sigmoid Sin Sinh Softplus Tan Tanh
  Xlog1py
""".split()  # noqa: SIM905
_INVERSE_ANGLES = ("Acos", "Angle", "Asin", "Atan", "Atan2")
_PRODUCTS = ("Cumprod", "Prod")
_MEANS = ("Mean", "AvgPool", "AvgPool3D")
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

  spread: PerElement
  limit: PerElement
  far: PerElement
  terms: int = 0


@dataclasses.dataclass(frozen=True)
class _ExactResult:
  """One output of an op, in float64.

  Attributes:
    size: The magnitude of each element.
    u: The unit roundoff of the output's own type.
    floor: The error that underflow can make in that type.
  """

  node: Node
  inputs: Sequence[Contents]
  size: np.ndarray
  u: float
  floor: float

  @property
  def is_half_precision(self) -> bool:
    return self.u > FLOAT32_ROUNDOFF


def allowance(
  node: Node,
  inputs: Sequence[Contents],
  exact: np.ndarray,
  position: int,
  has_whole_inputs: bool = False,
) -> Allowance:
  """Returns the allowance for a float output, given the inputs and the result in float64.

  Args:
    position: Which of the op's outputs `exact` is.
    has_whole_inputs: The inputs are small whole numbers. Those add up without rounding in any
      order, so a long sum is allowed no more than a short one.
  """
  dtype = dtype_of(node.outputs[position])
  kind = kind_of(node)
  floor = _underflow_error(dtype)
  if kind is OpKind.EXACT:
    return Allowance(spread=0.0, limit=floor, far=floor)
  u = roundoff(dtype)
  result = _ExactResult(node, inputs, size=magnitude(exact), u=u, floor=floor)
  if kind is OpKind.PLAIN:
    spread = u * result.size
    return Allowance(spread, limit=_PLAIN_LIMIT * spread + floor, far=_PLAIN_FAR * spread + floor)
  if kind is OpKind.SUM:
    return _sum_allowance(result, has_whole_inputs)
  sensitivity = u * _sensitivity(node, inputs, exact, position, kind)
  own_spread = u * (_LIBRARY_ROUNDINGS * result.size + _extra_roundings(result)) + floor
  if kind is OpKind.LIBRARY:
    return _library_allowance(result, own_spread, sensitivity)
  return _other_allowance(result, own_spread, sensitivity)


def _underflow_error(dtype: np.dtype) -> float:
  """Returns the least number above 0. Processors flush subnormal ones, except those of float16."""
  if dtype == np.float16:
    return float(dtypes.float_info(dtype).smallest_subnormal)
  return smallest_normal(dtype)


def _library_allowance(
  result: _ExactResult, own_spread: np.ndarray, sensitivity: PerElement
) -> Allowance:
  """Returns the allowance for a function such as `exp`.

  Args:
    own_spread: The spread of the op's own roundings.
    sensitivity: How far the result moves when the inputs are off by one rounding.
  """
  node, size = result.node, result.size
  # The cap on sensitivity grows with the result. For Tan it grows with the slope, 1 + tan**2.
  scale = 1 + np.square(size) if node.type == "Tan" else np.maximum(size, 1)
  spread = own_spread + np.minimum(sensitivity, _MOST_ROUNDINGS * result.u * scale)
  # The usual limit, of 6 spreads of 4 roundings, would be 9% of a bfloat16. Half precision needs
  # far less, since it is computed in float32 and then rounded.
  if result.is_half_precision:
    limit = spread if node.type in _SEVERAL_STEPS else own_spread
    far = SPREADS * spread + smallest_normal(dtype_of(node.outputs[0]))  # Some flush to zero.
  else:
    limit = SPREADS * spread
    far = _fault_line(limit, _FAR_FACTOR, size)
  if node.type in ("Expm1", "Log1p"):  # These exist to be right near zero.
    limit = np.minimum(limit, size / 2 + result.floor)
  return Allowance(spread, limit, far)


def _other_allowance(
  result: _ExactResult, own_spread: np.ndarray, sensitivity: PerElement
) -> Allowance:
  """Returns the allowance for an unknown algorithm, whose elements may share their errors.

  One huge element must not pass errors in the others as right, but it may keep them from blame.
  So the limit goes by the usual element, and the line for a fault by the large ones.
  """
  node, size, u = result.node, result.size, result.u
  usual = _usual_size(node, size)
  large = usual if node.type.endswith(_BATCHED) else np.maximum(usual, typical(size))
  spread = own_spread + u * _LIBRARY_ROUNDINGS * usual
  capped_sensitivity = np.minimum(sensitivity, _MOST_ROUNDINGS * u * (size + large))
  spreads = _HALF_PRECISION_SPREADS if result.is_half_precision else SPREADS
  limit = (spread + capped_sensitivity) * spreads
  generous = SPREADS * (own_spread + u * _LIBRARY_ROUNDINGS * large + sensitivity)
  factor: float = _FAR_FACTOR_WITHOUT_FLOAT64
  if not kernels.lacks_float64(node):
    factor = _FAR_FACTOR * _cancellation_in_variance(node, result.inputs)
  return Allowance(spread + sensitivity, limit, _fault_line(generous, factor, size + large))


def _usual_size(node: Node, size: np.ndarray) -> PerElement:
  """Returns the median of what is not zero, or the root mean square of a Fourier transform."""
  if not size.any():
    return 0.0
  transform = re.fullmatch(r"I?R?FFT(?:(?P<rank>\d)D)?", node.type)
  if not transform:
    return np.quantile(size[size > 0], 0.5, method="lower")
  # A transform spreads its errors evenly over the axes that it works on, which are the last ones.
  axes = tuple(range(-int(transform["rank"] or 1), 0))
  largest = size.max()
  return largest * np.sqrt(np.mean(np.square(size / largest), axes, keepdims=True))


def _cancellation_in_variance(node: Node, inputs: Sequence[Contents]) -> float:
  """Returns the factor by which a variance loses precision when it is taken in one pass.

  One pass takes it as `mean(x**2) - mean(x)**2`, which cancels if the mean is far from zero.
  """
  is_batch_norm = node.type.startswith("FusedBatchNorm") and "Grad" not in node.type
  if not is_batch_norm or not inputs[0].size or not node.op.get_attr("is_training"):
    return 1.0
  x = inputs[0]
  axes = kernels.normalized_axes(node, x)
  ratio = np.square(x.mean(axes)) / (x.var(axes) + node.op.get_attr("epsilon"))
  return 1 + float(magnitude(ratio).max())


def _fault_line(limit: np.ndarray, factor: float, size: np.ndarray) -> np.ndarray:
  """Returns the error beyond which a result is wrong: `factor` times the limit, as a rule.

  Where that would excuse more than `_GROSS_SHARE` of the result's `size`, the line comes down to
  that share, but never below `_LEAST_FAR_FACTOR` times the limit.
  """
  return np.clip(size * _GROSS_SHARE, _LEAST_FAR_FACTOR * limit, factor * limit)


def _extra_roundings(result: _ExactResult) -> PerElement:
  """Returns the error, in units of `u`, of the steps inside an op that has several."""
  node, size = result.node, result.size
  if node.type in ("Lgamma", "Digamma"):  # A series whose terms cancel near the roots.
    return _SERIES_ROUNDINGS * _accumulator_share(node)
  if node.type in _INVERSE_ANGLES:
    return _absolute_error(size) + _INVERSE_ANGLE_ROUNDINGS * size
  if node.type in _ABSOLUTE_ERROR:
    return _absolute_error(size)
  if node.type.endswith("SoftmaxCrossEntropyWithLogits"):  # The logarithm of a sum near 1.
    return float(_LIBRARY_ROUNDINGS)
  if not size.size:
    return 0.0
  if node.type in ("Softmax", "LogSoftmax"):
    classes = size.shape[-1]
    in_sum = math.sqrt(classes / _UNIFORM_VARIANCE_DIVISOR) * _accumulator_share(node)
    return in_sum * size if node.type == "Softmax" else in_sum + _LIBRARY_ROUNDINGS
  if node.type in _PRODUCTS:
    operand, axes = result.inputs
    factors = math.prod(operand.shape[axis] for axis in axes.reshape(-1))
    return math.sqrt(factors) * size
  return 0.0


def _absolute_error(size: np.ndarray) -> float:
  """Returns an error of one rounding of 1, in units of `u`, or less if every result is tiny."""
  return min(1.0, _ABSOLUTE_ERROR_REACH * size.max(initial=0))


def _accumulator_share(node: Node) -> float:
  """Returns one rounding of a sum's running total, in units of the result's `u`.

  That is 1 for float32 and float64. It is less in half precision, where the total is a float32.
  """
  u = roundoff(dtype_of(node.outputs[0]))
  return min(u, FLOAT32_ROUNDOFF) / u


def _sensitivity(
  node: Node, inputs: Sequence[Contents], exact: np.ndarray, position: int, kind: OpKind
) -> PerElement:
  """Returns how far the result moves per relative change of the inputs.

  Each float input in turn is moved by a tiny step and the op is run again. The movements of the
  result are added up.
  """
  generator = np.random.default_rng(0)
  # Errors in many operands partly cancel, so moving them all one way would allow too much.
  mixes_elements = kind is OpKind.OTHER or node.type in _PRODUCTS
  total: PerElement = 0.0
  for index, array in enumerate(inputs):
    if not kernels.is_inexact(array):
      continue
    signs = generator.integers(0, 2, array.shape) * 2 - 1 if mixes_elements else 1
    moved = list(inputs)
    moved[index] = np.asarray(array * (1 + _SENSITIVITY_STEP * signs))
    # An input that sets a length, or is at the edge of its domain, cannot be moved.
    with contextlib.suppress(Undecided):
      result = kernels.run_wide(node, moved)[position]
      if result.shape == exact.shape:
        total = total + magnitude(result - exact) / _SENSITIVITY_STEP
  return total


def _sum_allowance(result: _ExactResult, has_whole_inputs: bool) -> Allowance:
  """Returns the allowance for a sum of products, such as a matrix product or a convolution.

  The terms of each element are not at hand. But running the op on the squares of its inputs gives
  the sum of their squares, and running it on ones gives their number.
  """
  size, u = result.size, result.u
  squares = _rerun_on(result, lambda array: np.square(magnitude(array)))
  terms = _count_terms(result)
  if result.node.type in _MEANS:
    # A mean divides each term by their number, so each square is divided by it twice. The op has
    # done that once.
    squares = squares / terms
  norm = np.sqrt(squares)  # Of the terms that go into each element.
  if u < FLOAT32_ROUNDOFF:  # The square of a float64 may be out of range, and is then 0 here.
    norm = np.where(squares > _SMALLEST_SQUARE, norm, _rerun_on(result, magnitude))
    partial_sums = np.hypot(norm, size)
  else:
    partial_sums = np.sqrt(squares + np.square(size))

  # Each product and the result round once, and each addition rounds a partial sum.
  accumulator = min(u, FLOAT32_ROUNDOFF)
  rounded_additions = np.minimum(terms, _MOST_ROUNDINGS) if has_whole_inputs else terms
  variance_of_additions = rounded_additions / _UNIFORM_VARIANCE_DIVISOR
  underflow = result.floor * np.sqrt(terms)
  spread = partial_sums * np.sqrt(u**2 + accumulator**2 * variance_of_additions) + underflow
  generous = SPREADS * spread
  limit = generous
  if result.is_half_precision:  # The result's rounding is the largest part, and has a hard bound.
    by_chance = u * norm + partial_sums * accumulator * np.sqrt(variance_of_additions) + underflow
    limit = np.minimum(limit, SPREADS * by_chance + 2 * u * size)

  if has_whole_inputs:
    far = _LEAST_FAR_FACTOR * limit
  else:
    # An error is a fault only beyond two more cases: that every addition rounds in the same
    # direction, and that the total is kept in the result's own type.
    all_one_way = accumulator * terms * np.sqrt(terms) * norm
    by_a_narrow_accumulator = SPREADS * u * np.sqrt(terms / _UNIFORM_VARIANCE_DIVISOR)
    far = np.maximum(_LEAST_FAR_FACTOR * generous, all_one_way)
    far = np.maximum(far, np.minimum(by_a_narrow_accumulator, _GROSS_SHARE) * partial_sums)
  return Allowance(spread, limit, far, terms=int(np.max(terms, initial=0)))


def _count_terms(result: _ExactResult) -> PerElement:
  """Returns how many terms go into each element of a sum."""
  node = result.node
  if node.type == "Mean":
    return max(result.inputs[0].size / max(result.size.size, 1), 1)
  if node.type in _MEANS:
    return max(math.prod(node.op.get_attr("ksize")), 1)
  terms = _rerun_on(result, np.ones_like)
  # As a rule every element has the same number, and a scalar is quicker to work with.
  if terms.size and terms.min() == terms.max():
    return terms.max()
  return terms


def _rerun_on(result: _ExactResult, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
  """Returns the magnitude of what the op gives when each of its float inputs is changed."""
  changed = [
    np.asarray(change(array), array.dtype) if kernels.is_inexact(array) else array
    for array in result.inputs
  ]
  return magnitude(kernels.run_wide(result.node, changed)[0])
