"""Results that TensorFlow leaves open, so that a backend may differ from it without fault."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis import kernels, noise, op_checks
from pyiree_tf_support.diagnosis.op_checks import Check
from pyiree_tf_support.diagnosis.program import Node, Value


def reason(
  node: Node, inputs: Sequence[Any], results: Mapping[Value, Any], found: Check
) -> str | None:
  """Returns why the op was free to give what it did, or None if it was not."""
  if found.actual.shape != found.expected.shape:
    return None
  if not op_checks.has_type_of(found.actual, found.value):
    return None
  if node.type.startswith("Stateless"):
    return f"{node} draws random numbers, and each backend may choose its own generator"
  if node.type == "TopKV2" and not node.op.get_attr("sorted"):
    shown = [results.get(value) for value in node.outputs]
    return f"{node} may give its results in any order" if _is_top_k(node, inputs, *shown) else None
  if node.type == "Cast" and _differs_only_out_of_range(inputs[0], found):
    return f"{node} is given numbers that {found.actual.dtype} cannot hold, which is undefined"
  return None


def _is_top_k(node: Node, inputs: Sequence[Any], values: Any, indices: Any) -> bool:
  right, right_indices = kernels.run(node, inputs)
  if indices is not None:
    if indices.shape != right.shape or np.any(np.sort(indices) != np.sort(right_indices)):
      return False
    return values is None or _is_same(values, np.take_along_axis(inputs[0], indices, -1))
  return _is_same(np.sort(kernels.widen(values)), np.sort(kernels.widen(right)))


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
  return not noise.distance(first, second).any()


def _differs_only_out_of_range(source: np.ndarray, found: Check) -> bool:
  if found.actual.dtype.kind not in "iu" or not kernels.is_inexact(source):
    return False
  whole, bounds = np.trunc(kernels.widen(source).real), np.iinfo(found.actual.dtype)
  fits = (whole >= bounds.min) & (whole < float(bounds.max + 1))
  return not np.any(fits & (found.actual != found.expected))
