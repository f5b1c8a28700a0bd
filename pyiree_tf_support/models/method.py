"""One callable method of a model."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.models import arguments
from pyiree_tf_support.models.graph import Graph, Variable, trace
from pyiree_tf_support.support.errors import CallError
from pyiree_tf_support.values import composites, structure, text


@dataclasses.dataclass(frozen=True)
class BoundCall:
  graph: Graph
  inputs: list[np.ndarray]


class Method:
  """A `tf.function` or a concrete function.

  Attributes:
    parameters: The spec of each parameter by name, or None when there is no input signature.
  """

  def __init__(
    self,
    name: str,
    function: Any,
    variables: dict[int, Variable],
    parameter_order: Sequence[str] = (),
  ) -> None:
    self.name = name
    self.function = function
    self._variables = variables
    self._graphs: dict[Any, Graph] = {}
    self.parameters: dict[str, Any] | None = None
    self._defaults: dict[str, Any] = {}
    self._keywords: Sequence[str] = ()
    self._fixed: list[str] = []  # Parameters past the input signature, which keep their defaults.
    if isinstance(function, tf.types.experimental.ConcreteFunction):
      self._read_concrete_signature(parameter_order)
    elif function.input_signature is not None:
      self._read_input_signature()
    self._signature: Any = self.parameters  # With ragged and sparse specs as they were declared.
    self.parameters = self.parameters and composites.specs_taken_apart(self.parameters)

  def _read_concrete_signature(self, order: Sequence[str]) -> None:
    args, kwargs = self.function.structured_input_signature
    names = _positional_names(self.function.function_type.parameters, len(args))
    self._keywords = list(order) if sorted(order) == sorted(kwargs) else sorted(kwargs)
    self.parameters = dict(zip(names, args, strict=True)) | {k: kwargs[k] for k in self._keywords}
    self._defaults = {
      name: spec
      for name, spec in self.parameters.items()
      if not any(isinstance(leaf, tf.TypeSpec) for leaf in structure.leaves(spec))
    }

  def _read_input_signature(self) -> None:
    specs = self.function.input_signature
    spec = self.function.function_spec
    names = _positional_names(spec.function_type.parameters, len(specs))
    self.parameters = dict(zip(names, specs, strict=True))
    self._defaults = dict(spec.default_values)
    self._fixed = [name for name in self._defaults if name not in names]

  def interface(self) -> str:
    """Says what the method accepts, in words that are equal for an equal signature."""
    return repr((self._signature, self._defaults))

  def graphs(self) -> list[Graph]:
    """The traces made so far."""
    return list(self._graphs.values())

  def declared_shapes(self, parameter: str) -> list[Any]:
    """Returns the shape of each ragged or sparse tensor that a parameter holds."""
    leaves = structure.leaves((self._signature or {}).get(parameter))
    return [s.shape for s in leaves if isinstance(s, (tf.RaggedTensorSpec, tf.SparseTensorSpec))]

  def declared_graph(self) -> Graph:
    """Returns the trace of a method that has an input signature."""
    assert self.parameters is not None
    if None not in self._graphs:
      self._graphs[None] = self._trace(self._template(self.parameters), declared=True)
    return self._graphs[None]

  def _template(self, parameters: Mapping[str, Any]) -> Any:
    args = tuple(spec for name, spec in parameters.items() if name not in self._keywords)
    return args, {name: parameters[name] for name in self._keywords}

  def with_shapes(self, shapes: Sequence[Sequence[int]]) -> Graph:
    """Traces the method again with every size known, as its author would before shipping it."""
    remaining, function = iter(shapes), self.function
    parameters = structure.map_leaves(
      self.parameters,
      lambda s: tf.TensorSpec(next(remaining), s.dtype) if isinstance(s, tf.TensorSpec) else s,
    )
    # Its own trace has the open sizes built in. A restored function has no Python to trace again.
    if hasattr(function, "python_function") and not hasattr(function, "concrete_functions"):
      function = tf.function(function.python_function)
    return self._trace(self._template(parameters), True, function)

  def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    """Returns the graph that a call runs and its flat inputs, or raises `CallError`."""
    args, kwargs = composites.taken_apart(args), kwargs and composites.taken_apart(kwargs)
    try:
      if self.parameters is None:
        template, inputs = self._template_from_values(args, kwargs)
      else:
        given = self._by_name(list(self.parameters), args, kwargs)
        inputs = [
          array
          for name, spec in self.parameters.items()
          for array in arguments.fit(spec, given[name], f"argument {name}")
        ]
    except CallError as error:
      raise CallError(f"The call to {self.name} does not fit its signature: {error}.") from None
    if self.parameters is not None:
      return BoundCall(self.declared_graph(), inputs)
    key = repr(template), tuple(_identity(leaf) for leaf in structure.leaves(template))
    if key not in self._graphs:
      self._graphs[key] = self._trace(template, declared=False)
    return BoundCall(self._graphs[key], inputs)

  def _by_name(
    self, names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]
  ) -> dict[str, Any]:
    if len(args) == len(names) and not kwargs:
      return dict(zip(names, args, strict=True))
    takes = f"It takes {text.count(len(names), 'argument')}: ({', '.join(names)})"
    accepted = names + self._fixed
    if len(args) > len(accepted):
      raise CallError(f"it was given {text.count(len(args), 'argument')}. {takes}")
    given = dict(zip(accepted, args, strict=False))
    for name in kwargs:
      if name in given:
        raise CallError(f"argument {name} was given twice")
      if name not in accepted:
        raise CallError(f"it has no argument {name}. {takes}")
    given = self._defaults | given | dict(kwargs)
    if missing := [name for name in names if name not in given]:
      raise CallError(f"argument {missing[0]} is missing. {takes}")
    for name in self._fixed:
      default = self._defaults[name]
      if given[name] is not default and repr(given[name]) != repr(default):
        raise CallError(f"argument {name} is not in the input_signature, so it must be {default!r}")
    return given

  def _template_from_values(
    self, args: Sequence[Any], kwargs: Mapping[str, Any]
  ) -> tuple[Any, list[np.ndarray]]:
    """Arrays become tensors and Python values stay constants, as they do in a `tf.function`."""
    inputs = []

    def to_spec(leaf: Any) -> Any:
      if not structure.is_array_like(leaf):
        return leaf
      inputs.append(arguments.to_native(leaf))
      return tf.TensorSpec(inputs[-1].shape, inputs[-1].dtype)

    try:
      self.function.function_spec.function_type.bind(*args, **kwargs)
      return structure.map_leaves((tuple(args), dict(kwargs)), to_spec), inputs
    except TypeError as error:
      raise CallError(str(error)) from None

  def _trace(self, template: Any, declared: bool, function: Any = None) -> Graph:
    def call(*tensors: tf.Tensor) -> Any:
      remaining = iter(tensors)
      args, kwargs = structure.map_leaves(
        template, lambda leaf: next(remaining) if isinstance(leaf, tf.TensorSpec) else leaf
      )
      args, kwargs = composites.put_together((args, kwargs))
      for name, value in (*zip(self._signature or (), args, strict=False), *kwargs.items()):
        arguments.restore_shapes(value, (self._signature or {}).get(name))
      return (function or self.function)(*args, **kwargs)

    specs = [leaf for leaf in structure.leaves(template) if isinstance(leaf, tf.TensorSpec)]
    graph, parameters = trace(self.name, call, specs, self._variables, declared), self.parameters
    if parameters is None:
      args, kwargs = template
      names = _positional_names(self.function.function_spec.function_type.parameters, len(args))
      parameters = dict(zip(names, args, strict=True)) | kwargs
    return dataclasses.replace(graph, parameters=parameters)


def _positional_names(parameters: Mapping[str, inspect.Parameter], count: int) -> list[str]:
  names = [
    name
    for name, parameter in parameters.items()
    if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
  ]
  return names[:count] + [str(position) for position in range(len(names), count)]


def _identity(leaf: Any) -> int | None:
  """Tells apart objects that print alike. The graph keeps them alive, so an id is never reused."""
  plain = (tf.TensorSpec, bool, int, float, complex, str, bytes)
  return None if isinstance(leaf, plain) else id(leaf)
