"""A method's inputs, by the names that a user would call them, and where their values come from."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.datasets.input_files import MAX_INPUT_BYTES, StoredArray
from pyiree_tf_support.models import arguments
from pyiree_tf_support.support.errors import CallError, UsageError
from pyiree_tf_support.values import dtypes, generators, structure


@dataclasses.dataclass(frozen=True)
class Input:
  """One tensor that a method takes. Any of `names` means it, and the first is the one to show."""

  names: tuple[str, ...]
  spec: tf.TensorSpec

  def __str__(self) -> str:
    return f"{self.names[0]} ({arguments.describe_spec(self.spec)})"


@dataclasses.dataclass(frozen=True)
class Generated:
  """A value that is drawn when the call is made, as it would be in a test."""

  generator: Callable[..., np.ndarray]
  shape: list[int]
  dtype: str
  bounds: tuple[float, ...] = ()

  def make(self) -> np.ndarray:
    return self.generator(self.shape, self.dtype, *self.bounds)


def made(value: Any) -> Any:
  return value.make() if isinstance(value, Generated) else value


def inputs_of(parameters: Mapping[str, Any] | None, instance: Any) -> list[Input]:
  """Returns the tensors of a method's signature, in order."""
  found = []
  for parameter, specs in (parameters or {}).items():
    leaves = [(path, s) for path, s in structure.walk(specs) if isinstance(s, tf.TensorSpec)]
    for path, spec in leaves:
      key = re.search(r"\['(.*?)'\]$|\.(\w+)$", path)
      names = (
        key and (key[1] or key[2]),
        parameter + path,
        spec.name,
        len(leaves) == 1 and parameter,
      )
      found.append(Input(tuple(name for name in names if name), spec))
  # A Keras model knows its inputs by the names of their layers.
  if list(parameters or ()) == ["inputs"] and getattr(instance, "inputs", None):
    layers = structure.leaves(instance.inputs if len(found) == 1 else instance.input)
    if len(layers) == len(found):
      found = [Input((x.name, *i.names), i.spec) for x, i in zip(layers, found, strict=True)]
  return found


def nested(parameters: dict[str, Any] | None, values: Sequence[Any]) -> Sequence[Any]:
  """Returns flat inputs as a call's arguments."""
  if parameters is None:
    return values
  remaining = iter(values)
  return structure.map_leaves(
    list(parameters.values()),
    lambda spec: next(remaining) if isinstance(spec, tf.TensorSpec) else spec,
  )


def named(name: str, inputs: Sequence[Input]) -> list[Input]:
  """A name that is one input's first choice and another's alias means the former."""
  return [i for i in inputs if i.names[0] == name] or [i for i in inputs if name in i.names]


def listed(inputs: Sequence[Input]) -> str:
  return ", ".join(map(str, inputs)) or "no inputs"


def assign_files(
  method: str, inputs: Sequence[Input], files: Sequence[StoredArray], note: Callable[[str], None]
) -> list[StoredArray]:
  """Returns a stored array for each input: by name, and the rest in order."""
  takes = f"{method} takes {listed(inputs)}"
  chosen: dict[int, StoredArray] = {}
  for stored in (stored for stored in files if stored.name is not None):
    matches = named(str(stored.name), inputs)
    if len(matches) != 1:
      raise UsageError(f"No one input is named {stored.name!r} ({stored.path}). {takes}.")
    if chosen.setdefault(id(matches[0]), stored) is not stored:
      raise UsageError(f"{matches[0]} is given twice. Leave out {stored}.")
  rest = [item for item in inputs if id(item) not in chosen]
  unnamed = [stored for stored in files if stored.name is None]
  if len(unnamed) > len(rest):
    raise UsageError(f"There is no input left for {unnamed[len(rest)]}. {takes}.")
  if len(unnamed) < len(rest):
    raise UsageError(f"No file gives {rest[len(unnamed)]}. Add --input NAME=FILE.npy. {takes}.")
  for item, stored in zip(rest, unnamed, strict=True):
    chosen[id(item)] = stored
    if len(rest) > 1:
      note(f"By position, {item.names[0]} is {stored}.")
  return [_fitted(item, chosen[id(item)], note) for item in inputs]


def _fitted(item: Input, stored: StoredArray, note: Callable[[str], None]) -> StoredArray:
  try:
    given = arguments.as_meant(stored.array, item.spec)
    (array,) = arguments.fit(item.spec, given, f"The input {item.names[0]}, from {stored},")
  except CallError as error:
    raise UsageError(f"{error}.") from None
  before, after = (dtypes.dtype_name(a.dtype) for a in (stored.array, array))
  if before != after and stored.array.dtype.kind != "V":
    note(f"{stored} was converted from {before} to {after}, the dtype of {item.names[0]}.")
  return dataclasses.replace(stored, array=array)


def generated(item: Input, shape: list[int] | None, bounds: tuple[float, ...]) -> Generated:
  name, spec = item.names[0], item.spec
  if not (spec.dtype.is_numeric or spec.dtype.is_bool) or spec.dtype.is_quantized:
    raise UsageError(
      f"Cannot generate {item}. Give files with --input, or choose another --method."
    )
  if shape is None:
    raise UsageError(f"{name} can have any shape. Choose one with --shape {name}=2,3")
  elif not spec.shape.is_compatible_with(shape):
    raise UsageError(
      f"The shape {shape} does not fit {item}. Give --shape a size for each dimension."
    )
  # Values are drawn in double precision.
  if math.prod(shape) * max(spec.dtype.size, 8) > 2 * MAX_INPUT_BYTES:
    limit = 2 * MAX_INPUT_BYTES // max(spec.dtype.size, 8)
    raise UsageError(f"{name} would have over {limit} elements. Choose a smaller --shape.")
  generators.uniform([0], spec.dtype.name, *bounds)  # Raises if the range holds no value.
  return Generated(generators.uniform, shape, spec.dtype.name, bounds)
