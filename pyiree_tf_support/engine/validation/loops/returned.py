"""What a loop returns, as outputs that can be scored."""

from collections.abc import Iterator, Mapping

import numpy as np

from pyiree_tf_support.engine.validation.calls import Outputs
from pyiree_tf_support.values import conversion, dtypes, structure


def outputs_in(value: object, keeps_float64: bool) -> Outputs:
  """Returns the arrays in a loop's result by name, or raises `ValueError`.

  A tuple or a dict holds several outputs. A list of like items is stacked along a first axis.

  Args:
    keeps_float64: The model gives float64. If not, such values only come from Python's arithmetic,
      and would be held to a tolerance that no float32 model meets.
  """
  if isinstance(value, Iterator):
    raise ValueError("returns a generator")
  outputs = {}
  for path, array in _arrays_in(value, path=()).items():
    if array.dtype == np.float64 and not keeps_float64:
      array = array.astype(np.float32)
    outputs[_name_of(path)] = array
  if not outputs:
    raise ValueError("returns nothing")
  return outputs


def _name_of(path: tuple[object, ...]) -> str:
  if not path:
    return "output"
  dotted = ".".join(str(step) for step in path)
  return dotted if isinstance(path[0], str) else f"output_{dotted}"


def _arrays_in(value: object, path: tuple[object, ...]) -> dict[tuple[object, ...], np.ndarray]:
  """Returns each array with the keys and positions that lead to it."""
  structure.check_depth(len(path))
  if value is None:
    return {}
  if isinstance(value, list):
    stacked = _stacked(value, path)
    if stacked is not None:
      return stacked
  if isinstance(value, Mapping):
    items = list(value.items())
  elif isinstance(value, (list, tuple)):
    items = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
  else:
    return {path: _as_array(value)}
  found = {}
  for step, item in items:
    found.update(_arrays_in(item, (*path, step)))
  return found


def _stacked(
  items: list[object], path: tuple[object, ...]
) -> dict[tuple[object, ...], np.ndarray] | None:
  """Returns a list's items along a first axis, or None if they differ in structure or shape."""
  if not items:
    return {path: np.zeros(0, np.int64)}  # A generation may end at once.
  each = [_arrays_in(item, (*path, 0)) for item in items]
  shapes = [{key: array.shape for key, array in arrays.items()} for arrays in each]
  if any(other != shapes[0] for other in shapes):
    return None
  return {
    (*path, *key[len(path) + 1 :]): np.stack([arrays[key] for arrays in each]) for key in each[0]
  }


def _as_array(value: object) -> np.ndarray:
  array = np.array(conversion.to_native(value))
  if array.dtype == object and not all(isinstance(item, bytes) for item in array.flat):
    raise ValueError(f"returns {value!r:.60}")
  return array


def of_one_length(expected: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """Fills up the shorter of two results, so that all that it lacks counts as wrong.

  The length is that of the first axis, after any of size 1. Arrays that differ in any other way
  are returned as they are.
  """
  if expected.shape == actual.shape:
    return expected, actual
  if actual.shape == (0,) and expected.ndim:  # An empty list has no shape or dtype of its own.
    actual = expected[:0]
  elif expected.shape == (0,) and actual.ndim:
    expected = actual[:0]
  if expected.ndim != actual.ndim or expected.dtype != actual.dtype:
    return expected, actual
  axes = [axis for axis, size in enumerate(expected.shape) if size != actual.shape[axis]]
  if len(axes) != 1 or any(size != 1 for size in expected.shape[: axes[0]]):
    return expected, actual
  if expected.size < actual.size:
    return _filled_up(expected, actual, axes[0]), actual
  return expected, _filled_up(actual, expected, axes[0])


def _filled_up(short: np.ndarray, long: np.ndarray, axis: int) -> np.ndarray:
  _, tail = np.split(long, [short.shape[axis]], axis)
  if dtypes.is_string(tail.dtype):
    unlike = tail + b"?"
  elif dtypes.is_inexact(tail.dtype):
    unlike = np.zeros_like(tail) if tail.any() else np.ones_like(tail)
  else:
    unlike = (tail == 0).astype(tail.dtype)
  return np.concatenate([short, unlike], axis)
