"""What kind of thing a dtype holds, with bfloat16 and the 8-bit floats counted as floats."""

import functools
from typing import Any

import numpy as np

# How the names of the dtypes that `ml_dtypes` adds to numpy begin.
EXTENDED_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")
MLIR_TYPES = {
  "bool": "i1",
  "bfloat16": "bf16",
  "complex64": "complex<f32>",
  "complex128": "complex<f64>",
  **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
  **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
  **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}
# A piece of this many floats stays in a core's cache through all the steps of quantising it.
_QUANTIZED_AT_ONCE = 1 << 16


def as_dtype(dtype: Any) -> np.dtype:
  """Returns numpy's dtype for a numpy dtype, a TensorFlow dtype, or the name of one."""
  if isinstance(dtype, str) and dtype.startswith(EXTENDED_PREFIXES):
    import ml_dtypes  # Slow to import, and a worker seldom needs it.

    return np.dtype(getattr(ml_dtypes, dtype))
  return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))


def is_float(dtype: np.dtype) -> bool:
  return dtype.kind == "f" or dtype.type.__name__.startswith(("bfloat", "float"))


def is_inexact(dtype: np.dtype) -> bool:
  """Whether it holds floats or complex numbers, which are compared within a tolerance."""
  return dtype.kind == "c" or is_float(dtype)


def is_narrow_float(dtype: np.dtype) -> bool:
  """Whether it holds floats with less precision than float32."""
  return is_float(dtype) and dtype.itemsize < np.dtype(np.float32).itemsize


def is_string(dtype: np.dtype) -> bool:
  return dtype.kind in "OSUT"


@functools.cache  # `dtype.name` is worked out in Python each time.
def dtype_name(dtype: np.dtype) -> str:
  return "string" if is_string(dtype) else dtype.name


def float_info(dtype: np.dtype) -> Any:
  """Returns what `numpy.finfo` does, also for the floats that `ml_dtypes` adds."""
  if issubclass(dtype.type, np.inexact):
    return np.finfo(dtype)
  import ml_dtypes

  return ml_dtypes.finfo(dtype)


def widen(array: np.ndarray) -> np.ndarray:
  """Returns a float or complex array in double precision."""
  wide = np.complex128 if array.dtype.kind == "c" else np.float64
  with np.errstate(invalid="ignore"):  # A signalling NaN raises the flag.
    return array.astype(wide, copy=False)


def as_bytes(array: np.ndarray) -> np.ndarray:
  """Returns strings as TensorFlow holds them: an object array of UTF-8 bytes."""
  items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
  return np.fromiter(items, object, len(items)).reshape(array.shape)


def raw_bytes(array: np.ndarray) -> np.ndarray:
  """Returns a numeric array's bytes in row-major order, without a copy where possible."""
  return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def quantize(
  array: np.ndarray, dtype: Any, scale: float, zero: int
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the integers that stand for `scale * (integer - zero)`, and which were clipped."""
  limits = np.iinfo(dtype)
  values = array.reshape(-1)
  integers = np.empty(values.size, dtype)
  is_clipped = np.zeros(values.size, bool)
  for start in range(0, values.size, _QUANTIZED_AT_ONCE):
    piece = slice(start, start + _QUANTIZED_AT_ONCE)
    with np.errstate(over="ignore"):
      steps = values[piece].astype(np.float32, copy=False) / np.float32(scale)
    np.rint(steps, out=steps)
    steps += zero
    is_in_range = limits.min <= steps.min() and steps.max() <= limits.max  # Not so with a NaN.
    if not is_in_range:
      is_clipped[piece] = ~((limits.min <= steps) & (steps <= limits.max))
      steps[np.isnan(steps)] = zero
      np.clip(steps, limits.min, limits.max, out=steps)
    integers[piece] = steps
  return integers.reshape(array.shape), is_clipped.reshape(array.shape)


def dequantize(array: np.ndarray, scale: float, zero: int) -> np.ndarray:
  """Returns the float32 values that quantised integers stand for."""
  return np.asarray((array.astype(np.float32) - zero) * np.float32(scale))
