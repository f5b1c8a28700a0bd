"""Pickles of plain data and arrays, read without running anything that they name.

Even numpy's own constructors are replaced: given forged state, they read arbitrary memory.
"""

import collections
import enum
import functools
import io
import math
import pickle
import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from pyiree_tf_support.values import dtypes, structure

# The most values that a pickle may hold outside arrays. A small one can name one list many times
# over, and so describe a huge tree.
MAX_ITEMS = 20_000_000

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# Numpy's kinds of dtype whose elements are Python objects, and its strings of any length.
_OBJECT_KINDS = "OT"
# Booleans, integers, floats, complex numbers, objects, bytes and text.
_STORABLE_KINDS = "biufcOSU"


@functools.cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
  return collections.namedtuple(name, fields, rename=True)


def named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
  """Rebuilds a named tuple. Stored traces name this function, so it keeps its name and module."""
  return _named_tuple_class(name, tuple(fields))(*values)


class _NamedTuple:
  """Pickles as a call to `named_tuple`, since the user's own class may not exist for a reader."""

  def __init__(self, name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> None:
    self._arguments = (name, fields, values)

  def __reduce__(self) -> tuple[Any, ...]:
    return named_tuple, self._arguments


def dump(value: Any, file: IO[bytes]) -> None:
  pickle.dump(_make_storable(value), file, protocol=5)


def _make_storable(value: Any) -> Any:
  """Returns a copy of a nested value that `load` will accept.

  An object that could not be read back, such as an enum argument, is replaced by its text.
  """
  if type(value) in _PLAIN:
    return value
  if isinstance(value, np.ndarray) and value.dtype.kind in _OBJECT_KINDS:
    items = (_make_item_storable(item) for item in value.flat)
    return np.fromiter(items, object, value.size).reshape(value.shape)
  if isinstance(value, np.ndarray) and _is_storable_dtype(value.dtype):
    return np.asarray(value)  # A subclass would be stored under its own name.
  if isinstance(value, (list, tuple)):
    children = [_make_storable(child) for child in value]
    if structure.is_named_tuple(value):
      named: Any = value
      return _NamedTuple(type(named).__name__, named._fields, tuple(children))
    return children if isinstance(value, list) else tuple(children)
  if isinstance(value, Mapping):
    return {_make_storable(key): _make_storable(child) for key, child in value.items()}
  return _make_item_storable(value)


def _make_item_storable(item: Any) -> Any:
  if type(item) in _PLAIN:
    return item
  if isinstance(item, np.generic) and _is_storable_dtype(item.dtype):
    return item
  return str(item) if isinstance(item, enum.StrEnum) else repr(item)


def _is_storable_dtype(dtype: np.dtype) -> bool:
  return dtype.kind in _STORABLE_KINDS or dtype.name.startswith(dtypes.EXTENDED_PREFIXES)


class _Dtype:
  """Stands for `np.dtype` while a pickle is read."""

  def __init__(self, code: Any, *_: Any) -> None:
    self.dtype = dtypes.as_dtype(code.name if isinstance(code, _Name) else str(code))
    if not _is_storable_dtype(self.dtype):
      raise pickle.UnpicklingError(f"it holds the unsupported dtype {self.dtype}")

  def __setstate__(self, state: tuple[Any, ...]) -> None:
    byte_order = state[1]
    if byte_order == ">":
      self.dtype = self.dtype.newbyteorder(">")


class _Name:
  """Stands for a class that the pickle mentions but never calls."""

  def __init__(self, name: str) -> None:
    self.name = name


class _Array:
  """Stands for an array that numpy pickles empty, and then fills from a state."""

  def __init__(self, *_: Any) -> None:
    self.array: np.ndarray | None = None

  def __setstate__(self, state: tuple[Any, ...]) -> None:
    shape, dtype, is_fortran, data = state[-4:]  # A version number may come first.
    if dtype.dtype.kind != "O":
      self.array = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")
      return
    fills_the_shape = len(data) == math.prod(shape)
    if not fills_the_shape or not all(isinstance(item, (*_PLAIN, np.generic)) for item in data):
      raise pickle.UnpicklingError("it holds an array of objects that are not plain values")
    self.array = np.fromiter(data, object, len(data)).reshape(shape)


def _from_buffer(data: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
  """Stands for numpy's `_frombuffer`, and takes the arguments that a pickle gives that."""
  if dtype.dtype.itemsize == 0:  # Strings of no length, which `frombuffer` refuses.
    return np.zeros(shape, dtype.dtype)
  # An array over `bytes` would be read-only.
  flat = np.frombuffer(bytearray(data) if isinstance(data, bytes) else data, dtype.dtype)
  if axes is not None:  # The array was in neither C's order nor Fortran's.
    return flat.reshape(shape).transpose(axes)
  return flat.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
  return _from_buffer(data, dtype, (), "C")[()]


# All that a pickle may call, and what is called in its place. Numpy 2 renamed `core` to `_core`.
_STAND_INS: dict[str, Callable[..., Any]] = {
  "builtins.complex": complex,
  "collections.OrderedDict": dict,
  f"{__name__}.named_tuple": named_tuple,
  "numpy.dtype": _Dtype,
  "numpy.core.multiarray._reconstruct": _Array,
  "numpy._core.multiarray._reconstruct": _Array,
  "numpy.core.multiarray.scalar": _scalar,
  "numpy._core.multiarray.scalar": _scalar,
  "numpy.core.numeric._frombuffer": _from_buffer,
  "numpy._core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
  """An unpickler that imports nothing."""

  def find_class(self, module: str, name: str) -> Any:
    is_array_class = (module, name) == ("numpy", "ndarray")
    is_extended_dtype = module == "ml_dtypes" and name.startswith(dtypes.EXTENDED_PREFIXES)
    if is_array_class or is_extended_dtype:
      return _Name(name)
    if f"{module}.{name}" not in _STAND_INS:
      raise pickle.UnpicklingError(
        f"it names {module}.{name}, and a trace may hold only arrays and plain data"
      )
    # Pickle's BUILD instruction sets attributes on any object that the pickle has named. With a
    # fresh partial, a forged one cannot alter a function that others use.
    return functools.partial(_STAND_INS[f"{module}.{name}"])


def require_well_formed(file: IO[bytes]) -> None:
  """Reads through a file's pickle and builds nothing. Use it where no checksum vouches for one.

  The unpickler sets memory aside as the pickle says, so one flipped bit can take all that there is.
  """
  file.seek(0)
  try:
    for number, (opcode, argument, _) in enumerate(pickletools.genops(file)):
      # A pickle numbers its objects as they come, and the unpickler's table grows to any number.
      if opcode.name.endswith("PUT") and int(argument or 0) > number:
        raise ValueError(f"object {argument} is out of turn")
  except (ValueError, MemoryError, OverflowError) as error:
    raise pickle.UnpicklingError("it is damaged or truncated") from error


def load(file: io.BufferedReader) -> Any:
  """Reads one pickle, and raises if it holds anything but arrays and plain data."""
  items = 0

  def resolve(value: Any, depth: int) -> Any:
    """Checks a value, and replaces each stand-in within it by its array."""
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
