"""A loop's call in a compiled file's terms, which are names and shapes, and no signature."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation import casting, specs
from pyiree_tf_support.engine.validation.calls import LoopStep, StepCall
from pyiree_tf_support.engine.validation.no_source import file_ends
from pyiree_tf_support.engine.validation.no_source.bound_file import FileLoopStep, ReadFile
from pyiree_tf_support.engine.validation.no_source.file_ends import MethodEnds
from pyiree_tf_support.support.errors import CallError
from pyiree_tf_support.values import conversion, structure, text

# What the converters call the outputs of a function that returns an array or a tuple.
_COUNTED = re.compile(r"output_\d+|Identity(_\d+)?")


class _Argument(NamedTuple):
  """One array of a call. `name` is what a signature would call it, if the call shows that."""

  name: str | None
  array: np.ndarray


class FileStepMaker:
  """Turns a loop's calls into those of one file's functions."""

  def __init__(self, file: ReadFile) -> None:
    self._file = file
    self._ends: dict[str, MethodEnds] = {}
    self._stand_in_for: str | None = None

  def __call__(self, call: StepCall, variables: Mapping[str, object]) -> LoopStep:
    if call.method not in self._ends:
      function = self._function_for(call.method)
      self._ends[call.method] = file_ends.of_file(self._file.compiled, self._file.name, function)
    ends = self._ends[call.method]
    wanted = ends.specs.inputs
    try:
      arrays = _in_order(_arguments_of(call, len(wanted)), ends.specs, variables)
      inputs = [_fitted(array, each) for array, each in zip(arrays, wanted, strict=True)]
    except CallError as error:
      raise CallError(
        f"The call to {call.method} does not fit {self._file.name}, which takes "
        f"{specs.describe_inputs(wanted) or 'nothing'}: {error}."
      ) from None
    template = self._template(call.method, ends)
    step = LoopStep.of(call._replace(method=ends.specs.name), inputs, template)
    fields = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    return FileLoopStep(**fields, ends=ends)

  def _function_for(self, method: str) -> str:
    """Returns the function of this name. One other name may stand for a file's only function."""
    compiled = self._file.compiled
    if method in compiled.functions or method in compiled.names.functions:
      return self._file.choose_method(method)
    only = matching.function_for([method], list(compiled.functions), compiled.names)
    if only and self._stand_in_for is None:
      self._stand_in_for = method
      return only
    return self._file.choose_method(None if method == "__call__" else method)

  def _template(self, method: str, ends: MethodEnds) -> object:
    """Returns the structure that the source gave, as far as the names of the outputs show it."""
    names = list(ends.output_names)
    in_file = ends.interface["outputs"]["names"][1] if names == ["output"] else names
    is_counted = all(_COUNTED.fullmatch(matching.undecorated(name) or "") for name in in_file)
    if method == "serving_default" or not is_counted:  # A signature returns a dict.
      return {name: name for name in in_file}
    return tuple(names) if len(names) != 1 else names[0]


def _arguments_of(call: StepCall, count: int) -> list[_Argument]:
  """Returns a call's arrays, for a function that takes `count`."""
  given = [(None, value) for value in call.args] + list(call.kwargs.items())
  found = []
  for name, value in given:
    if value is None or (name == "training" and value is False):  # No file has an input for it.
      continue
    is_one_array = isinstance(value, list) and len(given) == count and not _holds_arrays(value)
    found += [_Argument(name, conversion.to_native(value))] if is_one_array else _flat(name, value)
  if len(found) != count:
    raise CallError(f"it was given {text.count(len(found), 'array')}")
  return found


def _holds_arrays(value: object) -> bool:
  return any(isinstance(leaf, np.ndarray) and leaf.ndim for leaf in structure.leaves(value))


def _flat(name: str | None, value: object) -> list[_Argument]:
  """Returns the arrays in one argument. A signature numbers them, as `state` and `state_1`."""
  if isinstance(value, Mapping):
    return [each for key in sorted(value) for each in _flat(str(key), value[key])]
  if not isinstance(value, (list, tuple)) or not _holds_arrays(value):
    return [_Argument(name, conversion.to_native(value))]
  inside = [each for item in value for each in _flat(None, item)]
  if name is None:
    return inside
  return [_Argument(f"{name}_{i}" if i else name, each.array) for i, each in enumerate(inside)]


def _in_order(
  arguments: Sequence[_Argument], method: specs.MethodSpecs, variables: Mapping[str, object]
) -> list[np.ndarray]:
  """Returns the array for each input: by name, by number, by shape, or by the caller's variable."""
  chosen, rest = _by_name(arguments, method.inputs)
  free = {i: wanted for i, wanted in enumerate(method.inputs) if i not in chosen}
  while rest:
    found = _by_number(rest, free, method.has_order) or _by_shape(rest, free)
    found = found or _by_variable(rest, free, variables)
    if not found:
      example = ", ".join(f"{wanted.names[0]}=..." for wanted in free.values())
      given = ", ".join(text.describe(array) for array in rest)
      raise CallError(f"nothing says which of {given} is which. Pass them by name: {example}")
    for position, place in found.items():
      chosen[position] = rest[place]
      del free[position]
    rest = [array for place, array in enumerate(rest) if place not in found.values()]
  return [chosen[position] for position in range(len(chosen))]


def _by_name(
  arguments: Sequence[_Argument], inputs: Sequence[Wanted]
) -> tuple[dict[int, np.ndarray], list[np.ndarray]]:
  """Returns the arrays that have an input's name, by its position, and the other arrays."""
  chosen: dict[int, np.ndarray] = {}
  rest = []
  for name, array in arguments:
    named = [i for i, wanted in enumerate(inputs) if name in wanted.names]
    if named and named[0] not in chosen:
      chosen[named[0]] = array
    else:
      rest.append(array)
  return chosen, rest


# Each of the next three returns, for some of the free inputs' positions, the place of an array.


def _by_number(
  arrays: Sequence[np.ndarray], free: Mapping[int, Wanted], has_order: bool
) -> dict[int, int]:
  positions = list(free)
  if not has_order and len(free) > 1:
    order = matching.in_order_of_number([wanted.names[0] for wanted in free.values()])
    if order is None:
      return {}
    positions = [positions[each] for each in order]
  pairs = list(zip(arrays, positions, strict=True))
  if len(free) == 1 or all(_fits(array, free[position]) for array, position in pairs):
    return {position: place for place, position in enumerate(positions)}
  return {}


def _by_shape(arrays: Sequence[np.ndarray], free: Mapping[int, Wanted]) -> dict[int, int]:
  for place, array in enumerate(arrays):
    fitting = [position for position, wanted in free.items() if _fits(array, wanted)]
    if not fitting:
      raise CallError(f"no input is left for {text.describe(array)}")
    if len(fitting) == 1:
      return {fitting[0]: place}
  return {}


def _by_variable(
  arrays: Sequence[np.ndarray], free: Mapping[int, Wanted], variables: Mapping[str, object]
) -> dict[int, int]:
  for position, wanted in free.items():
    for place, array in enumerate(arrays):
      if variables.get(wanted.names[0]) is array and _fits(array, wanted):
        return {position: place}
  return {}


def _fits(array: np.ndarray, wanted: Wanted) -> bool:
  has_the_shape = specs.fits(array.shape, wanted.shape)
  return has_the_shape and casting.converted(array, wanted.dtype) is not None


def _fitted(array: np.ndarray, wanted: Wanted) -> np.ndarray:
  converted = casting.converted(array, wanted.dtype)
  if converted is None or not specs.fits(array.shape, wanted.shape):
    raise CallError(f"{wanted.names[0]} was given {text.describe(array)}")
  return converted
