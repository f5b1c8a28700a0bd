"""Input generators. Each takes a shape and a dtype, and draws from numpy's global generator."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes, structure

InputGeneratorType = Callable[[Sequence[int], Any], np.ndarray]

_INTEGER_RANGE = 100
_UNKNOWN_DIMENSION = 2


def _as_shape(shape: Any) -> tuple[int, ...]:
  sizes = (shape,) if isinstance(shape, (int, np.integer)) else tuple(shape)
  if any(size is None or size < 0 for size in sizes):
    raise ValueError(
      f"Cannot make an input of shape {list(sizes)}. Give each dimension a size, or use "
      "generate_inputs, which fills in unknown ones."
    )
  return tuple(map(int, sizes))


def uniform(
  shape: Sequence[int], dtype: Any = np.float32, low: float | None = None, high: float | None = None
) -> np.ndarray:
  """Returns values drawn evenly from `[low, high)`.

  The default range is [-1, 1) for floats and for both parts of a complex number, [-100, 100) for
  signed integers and [0, 100) for unsigned ones. Booleans are true half of the time.
  """
  shape, dtype = _as_shape(shape), dtypes.as_dtype(dtype)
  if dtype.kind == "b":
    return np.asarray(np.random.random(shape) < 0.5)
  if dtype.kind in "iu":
    return _uniform_integers(shape, dtype, low, high)
  if dtype.kind == "c":
    part = np.finfo(dtype).dtype
    return np.asarray(uniform(shape, part, low, high) + 1j * uniform(shape, part, low, high), dtype)
  if not dtypes.is_float(dtype):
    raise TypeError(f"uniform makes numbers and booleans, not {dtype}. Pass the values yourself.")
  return _uniform_floats(shape, dtype, -1.0 if low is None else low, 1.0 if high is None else high)


def _uniform_integers(
  shape: tuple[int, ...], dtype: np.dtype, low: float | None, high: float | None
) -> np.ndarray:
  limits = np.iinfo(dtype)
  first = max(-_INTEGER_RANGE if low is None else math.ceil(low), limits.min)
  stop = min(_INTEGER_RANGE if high is None else math.ceil(high), limits.max + 1)
  if first >= stop:
    raise ValueError(
      f"uniform has no {dtype} in [{first}, {stop}) to draw. Give a low and a high that hold one."
    )
  return np.asarray(np.random.randint(first, stop, shape, dtype))  # type: ignore[call-overload]


def _uniform_floats(shape: tuple[int, ...], dtype: np.dtype, low: float, high: float) -> np.ndarray:
  if not low <= high:
    raise ValueError(f"uniform needs low <= high, but got low={low} and high={high}.")
  values = np.asarray(np.random.uniform(low, high, shape)).astype(dtype)
  # Rounding to a narrow float can land below `low`, or on `high`.
  first, last = np.array(low, dtype), np.array(high, dtype)
  if float(first) < low:
    first = np.nextafter(first, last)
  if float(last) >= high:
    last = np.nextafter(last, first)
  return np.asarray(np.minimum(np.maximum(values, first), last))


def whole_numbers(
  shape: Sequence[int], dtype: Any = np.float32, low: float = 0, high: float = _INTEGER_RANGE
) -> np.ndarray:
  """Returns whole numbers drawn evenly from `[low, high)`, as ids are, in a float dtype too."""
  dtype = dtypes.as_dtype(dtype)
  high = min(high, 2 ** (dtypes.float_info(dtype).nmant + 1)) if dtypes.is_float(dtype) else high
  drawn = dtype if dtype.kind in "iu" else np.dtype(np.int64)
  return _uniform_integers(_as_shape(shape), drawn, low, high).astype(dtype)


def padding_mask(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
  """Returns rows of ones and then zeros, as for padded sequences. At least half of each is ones."""
  *rows, length = _as_shape(shape) or (1,)
  kept = np.random.randint((length + 1) // 2, length + 1, (*rows, 1))
  return (np.arange(length) < kept).astype(dtypes.as_dtype(dtype)).reshape(_as_shape(shape))


def ndarange(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
  """Returns 0, 1, 2, ... in the given shape. Booleans alternate."""
  shape, dtype = _as_shape(shape), dtypes.as_dtype(dtype)
  values = np.arange(math.prod(shape))
  return (values % 2 if dtype.kind == "b" else values).astype(dtype).reshape(shape)


def random_permutation(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
  """Returns the values of `ndarange`, shuffled across all dimensions."""
  values = ndarange(shape, dtype)
  return np.random.permutation(values.reshape(-1)).reshape(values.shape)


def edge_values(
  shape: Sequence[int], dtype: Any = np.float32, low: float | None = None, high: float | None = None
) -> np.ndarray:
  """Returns the values on which backends most often part, in random order.

  For floats these are NaN, the infinities, signed zeros, subnormals, halves and huge magnitudes;
  for integers, the limits and the numbers around zero. A tensor of 24 elements holds them all.

  With `low` and `high`, they are the range's ends and then those within it. A range of integers
  ends before `high`, as it does in `uniform`.
  """
  shape, dtype = _as_shape(shape), dtypes.as_dtype(dtype)
  if dtype.kind == "c":
    values = np.empty(shape, dtype)
    values.real = edge_values(shape, values.real.dtype, low, high)
    values.imag = edge_values(shape, values.real.dtype, low, high)
    return values
  pool = np.random.permutation(_edges(dtype))
  if (low is not None or high is not None) and dtype.kind != "b":
    pool = _within(pool, -math.inf if low is None else low, math.inf if high is None else high)
  return np.random.permutation(np.resize(pool, math.prod(shape))).reshape(shape)


def _within(edges: np.ndarray, low: float, high: float) -> np.ndarray:
  """Returns the ends first, and then zero and a half, so that a small tensor has those."""
  dtype = edges.dtype
  first: float
  last: float
  likely: list[float]
  if dtype.kind in "iu":
    low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max + 1)
    first, last = math.ceil(low), math.ceil(high) - 1
    likely = [first, last, 0, first + 1, last - 1]
  else:
    with np.errstate(over="ignore"):
      ends = np.array([low, high]).astype(dtype)
    # Rounding to a narrow float can land outside the range.
    first = float(np.nextafter(ends[0], ends[1]) if float(ends[0]) < low else ends[0])
    last = float(np.nextafter(ends[1], ends[0]) if float(ends[1]) > high else ends[1])
    likely = [first, last, 0.0, math.ceil(first - 0.5) + 0.5 if math.isfinite(first) else 0.5]
  inside = [value for value in (*likely, *edges.tolist()) if first <= value <= last]
  if not inside:
    raise ValueError(f"edge_values has no {dtype} from {low} to {high}. Give a wider range.")
  return np.array(list({repr(value): value for value in inside}.values()), dtype)


def _edges(dtype: np.dtype) -> np.ndarray:
  if dtype.kind == "b":
    return np.array([False, True])
  if dtype.kind in "iu":
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = {low, low + 1, -2, -1, 0, 1, 2, high // 2, high - 1, high}
    return np.array(sorted(value for value in near if value >= low), dtype)
  if not dtypes.is_float(dtype):
    raise TypeError(f"edge_values makes numbers and booleans, not {dtype}.")
  info = dtypes.float_info(dtype)
  sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5]
  sizes += [math.sqrt(float(info.max)) * 2, info.max, np.inf]
  return np.array([np.nan, *(sign * float(size) for size in sizes for sign in (1, -1))], dtype)


def generate_inputs(spec: Any, input_generator: InputGeneratorType) -> Any:
  """Returns an input for each `tf.TensorSpec` of a nested value. Unknown dimensions become 2."""

  def generate(leaf: Any) -> np.ndarray:
    if not hasattr(leaf, "shape") or not hasattr(leaf, "dtype"):
      raise TypeError(f"Cannot make an input for {leaf!r}. Describe it with a tf.TensorSpec.")
    if getattr(leaf.shape, "rank", 0) is None:
      raise ValueError(f"Cannot make an input for {leaf}: its rank is unknown. Give it a shape.")
    shape = [_UNKNOWN_DIMENSION if size is None else int(size) for size in leaf.shape]
    return input_generator(shape, dtypes.as_dtype(leaf.dtype).type)

  return structure.map_leaves(spec, generate)
