"""What a function's graph depends on, so that it is traced again when that changes."""

import contextlib
import dis
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.models import fingerprint
from pyiree_tf_support.values import structure

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)


class _Identity:
  """Equal only for one object, which it keeps alive so that its id is not given to another."""

  def __init__(self, value: Any) -> None:
    self.value = value

  def __eq__(self, other: object) -> bool:
    return isinstance(other, _Identity) and other.value is self.value

  def __hash__(self) -> int:
    return id(self.value)


def of_arguments(value: Any) -> Any:
  """Keys nested arguments whose tensors have been replaced with their specs."""
  if (items := structure.children(value)) is not None:
    return type(value), tuple((step, of_arguments(child)) for step, child in items)
  if isinstance(value, tf.TensorSpec):
    return tuple(value.shape), value.dtype.name
  # By text, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
  return (type(value), repr(value)) if isinstance(value, _SCALARS) else _Identity(value)


def of_captures(function: Callable[..., Any]) -> Hashable:
  """Keys the numbers, arrays, tensors and variables that it reads from its closure and globals."""
  function = inspect.unwrap(getattr(function, "__func__", function))
  if not isinstance(function, types.FunctionType):
    return None
  cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
  keys: list[tuple[str, Hashable]] = []
  for name in _only_read(function.__code__):
    with contextlib.suppress(ValueError):  # A cell that has no value yet.
      value = cells[name].cell_contents if name in cells else function.__globals__.get(name)
      if isinstance(value, np.ndarray):
        keys.append((name, fingerprint.of_array(value)))
      elif isinstance(value, tf.Tensor):
        keys.append((name, _Identity(value)))
      elif isinstance(value, (*_SCALARS, tf.Variable)):
        keys.append((name, of_arguments(value)))
  return tuple(keys)


@functools.lru_cache(maxsize=1024)
def _only_read(code: types.CodeType) -> tuple[str, ...]:
  """A name that the function assigns, such as a counter, would differ after every trace."""
  uses = [(item.opname, item.argval) for item in _instructions(code)]
  read = {name for op, name in uses if op == "LOAD_GLOBAL"} | set(code.co_freevars)
  assigned = {name for op, name in uses if op in ("STORE_GLOBAL", "STORE_DEREF")}
  return tuple(sorted(read - assigned))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
  yield from dis.get_instructions(code)
  for constant in code.co_consts:
    if isinstance(constant, types.CodeType):
      yield from _instructions(constant)
