"""Fitting a call's arguments to a method's signature, once for all backends."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.support.errors import CallError
from pyiree_tf_support.values import composites, dtypes, structure, text

# A value converts to a dtype of its own rank here or above, as it does in TensorFlow.
_RANKS = {"i": 1, "u": 1, "f": 2, "c": 3}


def fit(spec: Any, value: Any, path: str) -> Iterator[np.ndarray]:
  """Yields `value` as one array for each `tf.TensorSpec` of `spec`."""
  if isinstance(spec, tf.TensorSpec):
    yield _fit_tensor(spec, value, path)
    return
  items = structure.children(spec)
  if items is None:
    if isinstance(spec, tf.TypeSpec):
      raise CallError(
        f"{path} is a {type(spec).__name__}. Only dense, ragged and sparse tensors can be passed"
      )
    if structure.is_array_like(value) or value != spec:
      raise CallError(f"{path} must be {spec!r}, the value that the method was traced with")
    return
  if (kind := composites.kind_of(spec)) and composites.kind_of(value) is not kind:
    value = _as_ragged(spec, value, path) if kind is composites.RaggedParts else None
    if value is None:
      raise CallError(f"{path} must be a tf.{composites.MAKERS[kind].partition('.')[0]}")
  if isinstance(spec, Mapping):
    if not isinstance(value, Mapping) or set(value) != set(spec):
      raise CallError(f"{path} must be a dict with keys {list(spec)}, not {text.describe(value)}")
    value = [value[key] for key in spec]
  elif not isinstance(value, (list, tuple)) or len(value) != len(items):
    raise CallError(f"{path} must be a list or tuple of {len(items)}, not {text.describe(value)}")
  elif structure.is_named_tuple(spec) and getattr(value, "_fields", spec._fields) != spec._fields:
    raise CallError(f"{path} must be a named tuple with fields {list(spec._fields)}")
  for (step, child_spec), child in zip(items, value, strict=True):
    yield from fit(child_spec, child, path + step)


def _as_ragged(spec: Any, value: Any, path: str) -> Any:
  """Takes nested lists, or a dense array."""
  if composites.kind_of(value):
    return None
  rows = structure.map_leaves(value, lambda leaf: np.asarray(leaf).tolist())
  try:
    made = tf.ragged.constant(rows, spec.flat_values.dtype, len(spec.nested_row_splits))
  except (TypeError, ValueError) as error:
    raise CallError(f"{path} cannot be made a tf.RaggedTensor ({error!s:.100})") from None
  return composites.taken_apart(made)


def as_meant(stored: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
  """Reads a file's array as its writer meant it, where its dtype does not say that.

  A `.npy` file cannot name bfloat16, and ids are often saved as floats.
  """
  dtype = dtypes.as_dtype(spec.dtype)
  if stored.dtype.kind == "V" and stored.dtype.itemsize == 2 and not stored.dtype.names:
    return stored.view(dtypes.as_dtype("bfloat16"))
  if stored.dtype.kind == "f" and dtype.kind in "iu":
    with np.errstate(invalid="ignore"):
      return whole if np.array_equal(whole := stored.astype(dtype), stored) else stored
  return stored


def restore_shapes(value: Any, spec: Any) -> None:
  """A sparse tensor that is put together from its parts has lost the sizes that were declared."""
  for leaf, declared in zip(structure.leaves(value), structure.leaves(spec), strict=False):
    if isinstance(leaf, tf.SparseTensor) and isinstance(declared, tf.SparseTensorSpec):
      leaf.set_shape(declared.shape)


def describe_spec(spec: tf.TensorSpec) -> str:
  if spec.shape.rank is None:
    return f"{spec.dtype.name} of any shape"
  return f"{spec.dtype.name}[{','.join('?' if n is None else str(n) for n in spec.shape)}]"


def _fit_tensor(spec: tf.TensorSpec, value: Any, path: str) -> np.ndarray:
  try:
    array = to_native(value)
  except ValueError:
    raise CallError(
      f"{path} must be {describe_spec(spec)}, but its rows differ in length"
    ) from None
  converted = _convert(array, dtypes.as_dtype(spec.dtype), structure.is_array_like(value))
  sizes = None if spec.shape.rank is None else spec.shape.as_list()
  fits = sizes is None or (
    len(sizes) == array.ndim
    and all(size in (None, actual) for size, actual in zip(sizes, array.shape, strict=True))
  )
  if converted is None or not fits:
    given = text.describe(value if array.dtype == object else array)
    fix = "Reshape it" if not fits else "Convert it yourself, since that may change its values"
    raise CallError(f"{path} must be {describe_spec(spec)}, not {given}. {fix}")
  return converted


def to_native(value: Any) -> np.ndarray:
  """Returns an array in this machine's byte order, with strings as TensorFlow holds them."""
  array = structure.as_array(value)
  if dtypes.is_string(array.dtype):
    return dtypes.as_bytes(np.array(value, object))
  return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _convert(array: np.ndarray, dtype: np.dtype, typed: bool) -> np.ndarray | None:
  if not array.size and not typed:
    return array.astype(dtype)
  if dtypes.is_string(dtype):
    return array if array.dtype == object and all(type(x) is bytes for x in array.flat) else None
  if array.dtype == dtype:
    return array
  source, target = (_RANKS.get("f" if dtypes.is_float(d) else d.kind) for d in (array.dtype, dtype))
  if source is None or target is None or source > target:
    return None
  with np.errstate(over="ignore"):
    converted = array.astype(dtype)
  if dtype.kind in "iu":
    return converted if np.array_equal(converted, array) else None
  return converted if np.array_equal(np.isfinite(converted), np.isfinite(array)) else None
