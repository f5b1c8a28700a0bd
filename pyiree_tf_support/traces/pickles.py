"""Pickles of plain data and arrays, read without running anything that they name.

Even numpy's own constructors are replaced: given forged state, they read arbitrary memory.
"""

import collections
import enum
import functools
import io
import math
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from pyiree_tf_support.values import dtypes, structure

# A small pickle can name one list many times over, and so describe a huge tree.
MAX_ITEMS = 20_000_000

_PLAIN = (type(None), bool, int, float, complex, str, bytes)


@functools.cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
  return collections.namedtuple(name, fields, rename=True)


def named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
  """Stored traces name this function, so it must keep its name and its module."""
  return _named_tuple_class(name, tuple(fields))(*values)


class _NamedTuple:
  """Pickles as a call to `named_tuple`, since the user's own class may not exist for a reader."""

  def __init__(self, *arguments: Any) -> None:
    self._arguments = arguments

  def __reduce__(self) -> tuple[Any, ...]:
    return named_tuple, self._arguments


def dump(value: Any, file: IO[bytes]) -> None:
  pickle.dump(_storable(value), file, protocol=5)


def _storable(value: Any) -> Any:
  """Replaces objects that could not be read back, such as an enum argument, with their text."""
  if type(value) in _PLAIN:
    return value
  if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
    return np.fromiter(map(_storable_item, value.flat), object, value.size).reshape(value.shape)
  if isinstance(value, np.ndarray) and _is_storable_dtype(value.dtype):
    return np.asarray(value)  # A subclass would be stored under its own name.
  if structure.is_named_tuple(value):
    return _NamedTuple(type(value).__name__, value._fields, tuple(map(_storable, value)))
  if isinstance(value, (list, tuple)):
    return (list if isinstance(value, list) else tuple)(map(_storable, value))
  if isinstance(value, Mapping):
    return dict(zip(map(_storable, value), map(_storable, value.values()), strict=True))
  return _storable_item(value)


def _storable_item(item: Any) -> Any:
  if type(item) in _PLAIN or isinstance(item, np.generic) and _is_storable_dtype(item.dtype):
    return item
  return str(item) if isinstance(item, enum.StrEnum) else repr(item)


def _is_storable_dtype(dtype: np.dtype) -> bool:
  return dtype.kind in "biufcOSU" or dtype.name.startswith(dtypes.EXTENDED_PREFIXES)


class _Dtype:
  def __init__(self, code: Any, *_: Any) -> None:
    self.dtype = dtypes.as_dtype(code.name if isinstance(code, _Name) else str(code))
    if not _is_storable_dtype(self.dtype):
      raise pickle.UnpicklingError(f"it holds the unsupported dtype {self.dtype}")

  def __setstate__(self, state: tuple[Any, ...]) -> None:
    if state[1] == ">":
      self.dtype = self.dtype.newbyteorder(">")


class _Name:
  """Stands for a class that the pickle mentions but never calls."""

  def __init__(self, name: str) -> None:
    self.name = name


class _Array:
  def __init__(self, *_: Any) -> None:
    self.array: np.ndarray | None = None

  def __setstate__(self, state: tuple[Any, ...]) -> None:
    shape, dtype, fortran, data = state[-4:]
    if dtype.dtype.kind != "O":
      self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C")
      return
    if len(data) != math.prod(shape) or not all(isinstance(x, (*_PLAIN, np.generic)) for x in data):
      raise pickle.UnpicklingError("it holds an array of objects that are not plain values")
    self.array = np.fromiter(data, object, len(data)).reshape(shape)


def _from_buffer(data: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
  if not dtype.dtype.itemsize:
    return np.zeros(shape, dtype.dtype)
  # An array over `bytes` would be read-only.
  flat = np.frombuffer(bytearray(data) if isinstance(data, bytes) else data, dtype.dtype)
  if axes is not None:
    return flat.reshape(shape).transpose(axes)
  return flat.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
  return _from_buffer(data, dtype, (), "C")[()]


_NUMPY_STAND_INS: dict[str, Callable[..., Any]] = {
  "multiarray._reconstruct": _Array,
  "multiarray.scalar": _scalar,
  "numeric._frombuffer": _from_buffer,
}
_STAND_INS: dict[str, Callable[..., Any]] = {
  "numpy.dtype": _Dtype,
  "builtins.complex": complex,
  "collections.OrderedDict": dict,
  f"{__name__}.named_tuple": named_tuple,
  **{
    f"numpy.{core}.{name}": stand_in
    for core in ("core", "_core")
    for name, stand_in in _NUMPY_STAND_INS.items()
  },
}


class _Unpickler(pickle.Unpickler):
  def find_class(self, module: str, name: str) -> Any:
    if (module, name) == ("numpy", "ndarray") or (
      module == "ml_dtypes" and name.startswith(dtypes.EXTENDED_PREFIXES)
    ):
      return _Name(name)
    if f"{module}.{name}" not in _STAND_INS:
      raise pickle.UnpicklingError(
        f"it names {module}.{name}, and a trace may hold only arrays and plain data"
      )
    # A fresh partial, so that a forged BUILD instruction cannot alter a shared function.
    return functools.partial(_STAND_INS[f"{module}.{name}"])


def load(file: io.BufferedReader) -> Any:
  items = 0

  def resolve(value: Any, depth: int) -> Any:
    nonlocal items
    items += 1
    structure.check_depth(depth)
    if items > MAX_ITEMS:
      raise pickle.UnpicklingError(f"it holds more than {MAX_ITEMS} values outside arrays")
    if isinstance(value, _Array) and value.array is not None:
      return value.array
    if isinstance(value, (Mapping, list, tuple)):
      children = value.values() if isinstance(value, Mapping) else value
      return structure.rebuild(value, [resolve(child, depth + 1) for child in children])
    if not isinstance(value, (*_PLAIN, np.ndarray, np.generic)):
      raise pickle.UnpicklingError("it holds something other than arrays and plain data")
    return value

  return resolve(_Unpickler(file).load(), 0)
