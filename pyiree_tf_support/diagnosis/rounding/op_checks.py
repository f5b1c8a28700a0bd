"""Judging what a backend made of one op, against float64 on the same inputs."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import Node, Value
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind
from pyiree_tf_support.diagnosis.rounding import error_model
from pyiree_tf_support.diagnosis.rounding.error_model import Allowance
from pyiree_tf_support.diagnosis.rounding.noise import distance
from pyiree_tf_support.values import dtypes

# Their results have a free sign or order, so differing from TensorFlow proves nothing.
_NOT_UNIQUE = ("Qr", "Svd", "SelfAdjointEigV2", "Eig", "Lu", "ApproxTopK")
# Rounding errors of many sums average under one spread. More is a bias, if each is within limits.
_BIAS_SPREADS, _BIAS_ELEMENTS = 2.0, 64
_ADDITIONS, _PRODUCTS = ("Add", "AddV2", "BiasAdd", "Sub"), ("Mul", "Square")
_BATCH_NORM_RESULTS = 3  # The others are scratch space, which a backend fills as it likes.


class Grade(enum.IntEnum):
  RIGHT = 0
  DOUBTFUL = 1
  WRONG = 2


@dataclasses.dataclass(frozen=True)
class OpCheck:
  """One output of one op, judged.

  Attributes:
    expected: The float64 result, or TensorFlow's own where that is nearer to `actual`.
    limit: How far from `expected` an element may be before it earns this grade.
    terms: For a sum, the most terms in any element.
  """

  grade: Grade
  value: Value
  actual: np.ndarray
  expected: np.ndarray
  limit: Any = 0.0
  terms: int = 0

  @property
  def excess(self) -> np.ndarray:
    """Each element's error, as a multiple of its limit."""
    error = distance(self.actual, self.expected)
    return np.where(error > 0, error / np.maximum(self.limit, 1e-300), 0.0)


def check(
  node: Node, inputs: Sequence[Any], results: Mapping[Value, Any], whole: bool = False
) -> OpCheck | None:
  """Returns the worst of the node's outputs that are in `results`. See `allowance` for `whole`."""
  wide = [kernels.widen(array) for array in inputs]
  is_exact = op_kinds.kind_of(node) is OpKind.EXACT
  exact = kernels.run(node, inputs) if is_exact else kernels.run_wide(node, wide)
  outputs = node.outputs
  if node.type.startswith("FusedBatchNorm"):
    outputs = outputs[:_BATCH_NORM_RESULTS]
  checks = []
  for position, value in enumerate(outputs):
    if value not in results:
      continue
    actual, expected = results[value], exact[position]
    if actual.shape != expected.shape or not has_type_of(actual, value):
      checks.append(OpCheck(Grade.WRONG, value, actual, expected))
    elif is_exact and np.array_equal(actual, expected):
      checks.append(OpCheck(Grade.RIGHT, value, actual, expected))
    else:
      allowance = Allowance(0.0, 0.0, 0.0)
      if kernels.is_inexact(expected):
        allowance = error_model.allowance(node, wide, kernels.widen(expected), position, whole)
      checks.append(_grade(node, inputs, position, actual, expected, allowance))
  return max(checks, key=lambda found: found.grade, default=None)


def is_fused_multiply_add(node: Node, found: OpCheck, values: Mapping[Value, Any]) -> bool:
  """Whether an addition is right if a product went into it unrounded, as processors can do."""
  if node.type not in _ADDITIONS or not kernels.is_inexact(found.actual):
    return False
  if not has_type_of(found.actual, found.value):
    return False
  for position, operand in enumerate(node.inputs):
    product = operand.node
    if product and product.type in _PRODUCTS and all(value in values for value in product.inputs):
      inputs = [kernels.widen(values[value]) for value in node.inputs]
      (inputs[position],) = kernels.run_wide(product, [values[value] for value in product.inputs])
      (exact,) = kernels.run_wide(node, inputs)
      limit = error_model.allowance(node, inputs, exact, 0).limit
      if found.actual.shape == exact.shape and np.all(distance(found.actual, exact) <= limit):
        return True
  return False


def has_type_of(actual: np.ndarray, value: Value) -> bool:
  return dtypes.dtype_name(actual.dtype) == dtypes.dtype_name(op_kinds.dtype_of(value))


def _grade(
  node: Node,
  inputs: Sequence[Any],
  position: int,
  actual: np.ndarray,
  expected: np.ndarray,
  allowance: Allowance,
) -> OpCheck:
  error = distance(actual, expected)
  if np.any(error > allowance.limit) or _is_biased(error, allowance):
    # Overflow, flushing to zero and the like are no fault where TensorFlow does the same.
    own = kernels.run(node, inputs)[position]
    own_error = distance(actual, own)
    expected = np.where(own_error < error, kernels.widen(own), expected)
    error = np.minimum(error, own_error)
  grade, limit = Grade.RIGHT, allowance.limit
  if np.any(error > allowance.far) and node.type not in _NOT_UNIQUE:
    grade, limit = Grade.WRONG, allowance.far
  elif np.any(error > allowance.limit) or _is_biased(error, allowance):
    grade = Grade.DOUBTFUL
  return OpCheck(grade, node.outputs[position], actual, expected, limit, allowance.terms)


def _is_biased(error: np.ndarray, allowance: Allowance) -> bool:
  if not allowance.terms or error.size < _BIAS_ELEMENTS:
    return False
  return error_model.typical(error / allowance.spread) > _BIAS_SPREADS
