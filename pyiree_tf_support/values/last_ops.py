"""Reading from a model's graph, or a compiled file's, what kind of thing each of its outputs is.

The pass rule judges probabilities, class scores, features and images in different ways, and their
values alone may look alike.

The evidence is an output's *last ops*: those between it and the nearest layers with weights,
such as a `MatMul` or a convolution, which are called *products* here.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pyiree_tf_support.values import positions
from pyiree_tf_support.values.origin import Origin
from pyiree_tf_support.values.positions import GraphShape

_SQUASHING = ("Sigmoid", "Softmax", "CombinedNonMaxSuppression")
# With one of these, an exponential is part of a softmax or a sigmoid that was written out.
_NORMALISING = ("RealDiv", "Reciprocal", "Sum", "LogSoftmax")
_KEEPING_ORDER = {"Softmax", "Identity", "Reshape", "Mul", "RealDiv", "Log"}
# An ensemble of up to ten models averages their probabilities, and the mean is a probability too.
# So scaling by a factor down to this does not turn them into something else.
_LEAST_WEIGHT = 0.1
# Each of these is how an op's type begins.
_PRODUCTS = ("MatMul", "BatchMatMul", "Conv", "Depthwise", "Einsum")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Elu", "Selu", "Erf", "Tanh", "Mean", "AvgPool", "Rsqrt")
_CHOOSING = ("ArgM", "TopK", "Greater", "Less", "Equal", "NotEqual", "Bucketize", "CombinedNonMax")
_JOINING = ("Concat", "Pack")
_POOLING = ("Mean", "AvgPool", "MaxPool")
_READING_SHAPES = ("Shape", "ShapeN", "Size", "Rank")


@dataclasses.dataclass(eq=False)
class OutlineValue:
  """A tensor of a model's graph or of a compiled file.

  Attributes:
    node: The op that makes it. An input has none.
    constant: It is the same in every call.
    read: Returns a constant's elements, or None if they are not known.
  """

  shape: GraphShape
  is_float: bool
  node: "OutlineOp | None" = None
  constant: bool = False
  read: Callable[[], np.ndarray | None] = lambda: None


@dataclasses.dataclass(eq=False)
class OutlineOp:
  """An op, with TensorFlow's name for its `type`. `inside` has all the ops of a loop or branch."""

  type: str
  inputs: Sequence[OutlineValue]
  gives_floats: bool
  inside: Sequence["OutlineOp"] = ()


def origin_of(output: OutlineValue, shape: GraphShape, inputs: Sequence[GraphShape]) -> Origin:
  """Returns what an output's last ops say of it. `inputs` are the shapes of the graph's inputs."""
  types = _types(output)
  # Inception and DenseNet join the branches of a hidden layer, and then pool them. Those are no
  # separate parts of the output, so only a join after the last pooling counts.
  since_pooling = _last_ops(output, ends_at=_pools)
  joins = [node for node in since_pooling if _joins(node) or _scales_channels(node)]
  products = _last_products(output)
  since_softmax = _types(output, ends_at=_is_softmax)
  # After the softmax come only ops that keep the order of the classes, such as a scaling.
  is_scaled_softmax = "Softmax" in types and since_softmax <= _KEEPING_ORDER and not joins
  return Origin(
    may_be_probabilities=_squashes(_types(output, ends_at=_changes_units)),
    is_activated=_activates(types),
    is_joined=bool(joins),
    has_unlike_parts=not all(_joins_like_features(node) for node in joins),
    is_from_softmax="LogSoftmax" in types or is_scaled_softmax,
    is_from_a_vector=positions.is_from_a_vector(shape, products),
    position_axes=() if joins else positions.position_axes(shape, products, inputs),
    may_be_classes=any(kind.startswith(_CHOOSING) for kind in types),
    is_like_an_input=shape in inputs,
  )


def _types(output: OutlineValue, ends_at: Callable[[OutlineOp], bool] | None = None) -> set[str]:
  """Returns the types of an output's last ops."""
  return {node.type for node in _last_ops(output, ends_at)}


def _squashes(types: set[str]) -> bool:
  """Whether these ops bring values between 0 and 1."""
  is_written_out = "Exp" in types and not types.isdisjoint(_NORMALISING)
  return is_written_out or not types.isdisjoint(_SQUASHING)


def _pools(node: OutlineOp) -> bool:
  return node.type.startswith(_POOLING)


def _is_softmax(node: OutlineOp) -> bool:
  return node.type == "Softmax"


def _activates(types: set[str]) -> bool:
  return any(kind.startswith(_ACTIVATIONS) for kind in types)


def _last_ops(
  output: OutlineValue, ends_at: Callable[[OutlineOp], bool] | None = None
) -> Iterator[OutlineOp]:
  """Yields the ops that an output comes from, back to those with weights or that it `ends_at`."""
  pending = [output]
  seen = set()
  while pending:
    value = pending.pop()
    node = value.node
    if node is None or value.constant or node in seen:
      continue
    seen.add(node)
    has_ended = node.type.startswith(_PRODUCTS) or node.type in _READING_SHAPES
    if has_ended or (ends_at and ends_at(node)):
      continue
    yield node
    yield from node.inside  # What happens inside a loop is taken as a whole.
    pending += node.inputs


def _changes_units(node: OutlineOp) -> bool:
  """Whether an op scales probabilities into something else, such as percentages.

  It does if it multiplies by constants that are all above 1, or of which one is very small.
  """
  constants = [value for value in node.inputs if value.constant]
  if node.type not in ("Mul", "RealDiv") or not constants:
    return False
  factors = constants[0].read()
  if factors is None or not np.all(factors):
    return False
  factors = np.abs(factors if node.type == "Mul" else 1 / factors)
  return bool(np.any(factors < _LEAST_WEIGHT) or np.all(factors > 1))


def _joins(node: OutlineOp) -> bool:
  """Whether an op joins floats. Integers are mostly joined to make a shape."""
  return node.type.startswith(_JOINING) and node.gives_floats


def _joins_like_features(node: OutlineOp) -> bool:
  """Whether each part comes from the same activations, as a bidirectional layer's two do."""
  if not _joins(node):
    return False
  parts = [value for value in node.inputs if value.is_float]
  kinds = [_nonlinear_types(part) for part in parts]
  return _activates(kinds[0]) and all(each == kinds[0] for each in kinds)


def _nonlinear_types(value: OutlineValue) -> set[str]:
  return {kind for kind in _types(value) if kind.startswith(_ACTIVATIONS + _SQUASHING)}


def _scales_channels(node: OutlineOp) -> bool:
  """Whether an op multiplies or divides each channel by a constant of its own."""
  if node.type not in ("Mul", "RealDiv"):
    return False
  if any(_is_from_a_variance(value) for value in node.inputs):
    return False
  factors = [value.shape or () for value in node.inputs if value.constant]
  return any(math.prod(size or 0 for size in shape) > 1 for shape in factors)


def _is_from_a_variance(value: OutlineValue) -> bool:
  """Whether a value is a normalisation's scale: `rsqrt(variance)`, or a multiple of that.

  Such a scale is learnt with the layer, so it gives no channel a unit of its own.
  """
  node = value.node
  if node is None:
    return False
  makers = [node]
  if node.type == "Mul":
    makers += [each.node for each in node.inputs if each.node]
  return any(maker.type == "Rsqrt" for maker in makers)


def _last_products(output: OutlineValue) -> list[GraphShape]:
  """Returns the shapes of what the last layers with weights give."""
  values = [output]
  for node in _last_ops(output):
    values += node.inputs
  return [
    value.shape
    for value in values
    if value.node and value.node.type.startswith(_PRODUCTS) and not value.constant
  ]
