"""Ragged and sparse tensors as named tuples of their dense parts, which every backend can take."""

import functools
import operator
from typing import Any, NamedTuple

from pyiree_tf_support.values import structure


class RaggedParts(NamedTuple):
  flat_values: Any
  nested_row_splits: Any


class SparseParts(NamedTuple):
  indices: Any
  values: Any
  dense_shape: Any


# What in `tf` makes each from its parts.
MAKERS = {RaggedParts: "RaggedTensor.from_nested_row_splits", SparseParts: "SparseTensor"}


def kind_of(value: Any) -> Any:
  """A stored trace has classes of its own, with the same names."""
  name = type(value).__name__
  return next((kind for kind in MAKERS if kind.__name__ == name), None)


def are_in(values: Any) -> bool:
  children = structure.children(values) or ()
  return bool(kind_of(values)) or any(are_in(child) for _, child in children)


def _parts(leaf: Any) -> Any:
  name = type(leaf).__name__
  if name in ("RaggedTensor", "RaggedTensorValue"):
    return RaggedParts(leaf.flat_values, list(leaf.nested_row_splits))
  return (
    SparseParts(leaf.indices, leaf.values, leaf.dense_shape) if name == "SparseTensor" else leaf
  )


def taken_apart(values: Any) -> Any:
  return values if structure.is_flat(values) else structure.map_leaves(values, _parts)


def specs_taken_apart(specs: Any) -> Any:
  import tensorflow as tf

  def parts(spec: Any) -> Any:
    if not isinstance(spec, (tf.RaggedTensorSpec, tf.SparseTensorSpec)):
      return spec
    if isinstance(spec, tf.SparseTensorSpec):
      rank = spec.shape.rank
      indices, shape = tf.TensorSpec([None, rank], tf.int64), tf.TensorSpec([rank], tf.int64)
      return SparseParts(indices, tf.TensorSpec([None], spec.dtype), shape)
    inner = tf.TensorShape([None]).concatenate(spec.shape[spec.ragged_rank + 1 :])
    rows = spec.shape[0] if spec.shape.rank else None
    lengths = [None if rows is None else rows + 1, *[None] * (spec.ragged_rank - 1)]
    splits = [tf.TensorSpec([length], spec.row_splits_dtype) for length in lengths]
    return RaggedParts(tf.TensorSpec(inner, spec.dtype), splits)

  return structure.map_leaves(specs, parts)


def put_together(values: Any) -> Any:
  """Returns TensorFlow's own tensors for the parts. The rest stays as it is."""
  if not isinstance(values, (dict, list, tuple)):
    return values
  if kind := kind_of(values):
    import tensorflow as tf

    make = operator.attrgetter(MAKERS[kind])(tf)
    # Checks would add ops to the graph, and a backend's wrong answer is for the comparison to find.
    return (functools.partial(make, validate=False) if kind is RaggedParts else make)(*values)
  items = values.values() if isinstance(values, dict) else values
  return structure.rebuild(values, [put_together(item) for item in items])
