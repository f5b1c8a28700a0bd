"""A method, traced for one signature, as a function from flat tensors to flat tensors."""

import contextlib
import dataclasses
import functools
import gc
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.models import devices, fingerprint, function_library, retracing, seeds
from pyiree_tf_support.support import tf_internals
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.values import composites, dtypes, structure

# Not the result of an assignment, which is a variable too and has the same handle.
_VARIABLE_TYPES = (tf_internals.ResourceVariable, tf_internals.UninitializedVariable)


class Variable:
  """A `tf.Variable` and its initial value.

  The variable itself stays its owner's. Whatever runs or exports the model puts its own values in
  with `holding`, for just that long.
  """

  def __init__(self, variable: tf.Variable) -> None:
    self.variable = variable
    self.initial: tf.Tensor = self.read()

  def read(self) -> tf.Tensor:
    # TensorFlow copies on write, so this costs nothing until the variable changes.
    return tf.raw_ops.ReadVariableOp(resource=self.variable.handle, dtype=self.variable.dtype)

  def memory(self) -> np.ndarray:
    """Returns the variable's own buffer, which an assignment replaces while this is held."""
    tf.raw_ops.DisableCopyOnRead(resource=self.variable.handle)  # A sparse update turns that on.
    return to_array(tf.reshape(self.read(), [-1]))  # A scalar would come back as a copy.

  def write(self, value: Any) -> None:
    value = tf.convert_to_tensor(value, self.variable.dtype)
    tf.raw_ops.AssignVariableOp(resource=self.variable.handle, value=value)

  def was_assigned(self) -> bool:
    return not same_bits(to_array(self.read()), self.initial_array)

  @functools.cached_property
  def initial_array(self) -> np.ndarray:
    return to_array(self.initial)

  @functools.cached_property
  def digest(self) -> str:
    return fingerprint.of_array(self.initial_array) + str(self.variable.shape)


def shares_memory(first: np.ndarray, second: np.ndarray) -> bool:
  """While an array shares a variable's memory, an assignment would have had to copy it."""
  return first.shape == second.shape and first.ctypes.data == second.ctypes.data


def same_bits(first: np.ndarray, second: np.ndarray) -> bool:
  if (first.shape, first.dtype) != (second.shape, second.dtype):
    return False
  if first.dtype == object:
    return np.array_equal(first, second)
  return shares_memory(first, second) or np.array_equal(
    dtypes.raw_bytes(first), dtypes.raw_bytes(second)
  )


def to_array(tensor: tf.Tensor) -> np.ndarray:
  """Returns a tensor's value. It shares the tensor's memory where it can, and is read-only."""
  array = structure.as_array(tf_internals.shared_numpy(tensor))
  array.flags.writeable = False
  return array


@contextlib.contextmanager
def holding(variables: Sequence[Variable], state: Mapping[Variable, Any]) -> Iterator[None]:
  """Gives `variables` their values in `state`, or else their initial values, for a block."""
  found = [variable.read() for variable in variables]
  try:
    for variable in variables:
      variable.write(state.get(variable, variable.initial))
    yield
  finally:
    for variable, value in zip(variables, found, strict=True):
      variable.write(value)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
  """A traced method.

  Attributes:
    name: The method's name.
    entry: Its name in a compiled program.
    python_function: Takes flat tensors, and returns the method's own nested result.
    function: A `tf.function` from flat tensors to a list of tensors.
    concrete: The one trace of `function`.
    template: The result's structure, with a `tf.TensorSpec` for each tensor.
    variables: The variables that it uses.
    written: Those that it may change.
    declared: Whether its signature was known before any call.
    parameters: The method's arguments by name, with a `tf.TensorSpec` for each tensor.
  """

  name: str
  entry: str
  python_function: Callable[..., Any]
  function: Any
  concrete: Any
  specs: tuple[tf.TensorSpec, ...]
  template: Any
  variables: tuple[Variable, ...]
  written: tuple[Variable, ...]
  declared: bool
  parameters: Mapping[str, Any] = dataclasses.field(default_factory=dict)

  @property
  def reads_variables(self) -> bool:
    """Whether it stands for `module.read_variables()`, which no backend compiles."""
    return self.name == READ_VARIABLES

  @functools.cached_property
  def has_open_shapes(self) -> bool:
    """Whether its signature leaves any size or rank to the call."""
    return not all(spec.shape.is_fully_defined() for spec in self.specs)

  @functools.cached_property
  def output_specs(self) -> list[tf.TensorSpec]:
    return [leaf for leaf in structure.leaves(self.template) if leaf is not None]

  @functools.cached_property
  def captures(self) -> list[Variable | tf.Tensor]:
    """What the graph takes besides its arguments: variables, constants and other resources."""
    by_handle = {id(variable.variable.handle): variable for variable in self.variables}
    return [by_handle.get(id(tensor), tensor) for tensor in self.concrete.captured_inputs]

  @functools.cached_property
  def digest(self) -> str | None:
    """A hash of all but the variables' values, or None when that would not settle the results."""
    return fingerprint.of_function(self.concrete, [isinstance(c, Variable) for c in self.captures])


def flat_tensors(result: Any, name: str) -> tuple[list[tf.Tensor], Any]:
  """Splits a method's result into its tensors and its structure."""
  tensors = []

  def take(leaf: Any) -> tf.TensorSpec | None:
    if leaf is None or isinstance(leaf, tf.Operation):
      return None
    try:
      tensors.append(tf.convert_to_tensor(leaf))
    except (TypeError, ValueError) as error:
      raise TypeError(
        f"{name} returns a {type(leaf).__name__}, which cannot be compared. Return tensors, "
        "alone or in dicts, lists, tuples and named tuples."
      ) from error
    return tf.TensorSpec(tensors[-1].shape, tensors[-1].dtype)

  return tensors, structure.map_leaves(composites.taken_apart(result), take)


def trace(
  name: str,
  python_function: Callable[..., Any],
  specs: Sequence[tf.TensorSpec],
  known_variables: dict[int, Variable],
  declared: bool,
) -> Graph:
  """Traces a function of flat tensors, and adds the variables that it finds to those known."""
  templates, concrete = [], None

  def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
    if concrete is not None:  # An exporter traces again, and must get the graph that was hashed.
      return function_library.call(concrete, [*tensors, *concrete.captured_inputs])
    outputs, template = flat_tensors(python_function(*tensors), name)
    templates.append(template)
    return outputs

  flat.__name__ = entry = _entry_name(name)
  specs = tuple(tf.TensorSpec(s.shape, s.dtype, f"input_{i}") for i, s in enumerate(specs))
  function = tf.function(flat, input_signature=specs, autograph=False)
  setattr(function, tf_internals.NO_RETRACING_WARNING, True)  # It counts all graphs as one.
  with (
    seeds.generators_preserved(),
    functions_run_eagerly(False),
    retracing.traces_forgotten(),
    devices.as_if_there_were_no_gpu(),
  ):
    seeds.seed_for_tracing()
    concrete = function.get_concrete_function()
  used, changed = variables_of(concrete)
  for variable in used:
    if id(variable.handle) not in known_variables:
      known_variables[id(variable.handle)] = Variable(variable)
  variables, written = ([known_variables[id(v.handle)] for v in each] for each in (used, changed))
  return Graph(
    name=name,
    entry=entry,
    python_function=python_function,
    function=function,
    concrete=concrete,
    specs=specs,
    template=templates[-1],
    variables=tuple(variables),
    written=tuple(written),
    declared=declared,
  )


def _holds_a_tensor(handle: tf.Tensor) -> bool:
  """A variable's handle knows the shape and dtype behind it, and a table's does not."""
  return bool(getattr(getattr(handle, tf_internals.HANDLE_DATA, None), "shape_and_type", None))


def variables_of(concrete: Any) -> tuple[list[tf.Variable], list[tf.Variable]]:
  """Returns the variables that a concrete function uses, and those of them that it may change."""
  by_handle = _variables_by_handle(concrete)
  read_only = set(tf_internals.read_only_inputs(concrete.graph))
  first = len(concrete.inputs) - len(concrete.captured_inputs)
  handles = enumerate(concrete.captured_inputs, first)
  used = {position: by_handle[id(h)] for position, h in handles if id(h) in by_handle}
  return list(used.values()), [v for position, v in used.items() if position not in read_only]


def _variables_by_handle(concrete: Any) -> dict[int, tf.Variable]:
  """Returns the variables that a concrete function captures, by the id of each one's handle."""
  found = {id(variable.handle): variable for variable in concrete.variables}
  unlisted = {
    id(tensor)
    for tensor in concrete.captured_inputs
    if tensor.dtype == tf.resource and id(tensor) not in found and _holds_a_tensor(tensor)
  }
  # TensorFlow does not list a variable whose only use is `assign(..., read_value=False)`.
  for item in gc.get_objects() if unlisted else ():
    is_variable = issubclass(type(item), _VARIABLE_TYPES)
    if is_variable and id(vars(item).get(tf_internals.HANDLE)) in unlisted:
      found[id(item.handle)] = item
  return found


@contextlib.contextmanager
def functions_run_eagerly(eagerly: bool) -> Iterator[None]:
  before = tf.config.functions_run_eagerly()
  tf.config.run_functions_eagerly(eagerly)
  try:
    yield
  finally:
    tf.config.run_functions_eagerly(before)


def _entry_name(name: str) -> str:
  """Returns a name that every exporter and runtime takes, and that no other method gets."""
  if re.fullmatch(r"(?!method_|signatures$)[A-Za-z][A-Za-z0-9_]*", name):
    return name
  return "method_" + re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):x}", name)
