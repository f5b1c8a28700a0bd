"""A user's model: built once, traced once, and shared by the backends."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import (
  devices,
  fingerprint,
  interfaces,
  retracing,
  saved_model_entries,
  seeds,
  sources,
)
from pyiree_tf_support.models.graph import Graph, trace
from pyiree_tf_support.models.method import BoundCall, Method
from pyiree_tf_support.models.tracking import Tracked
from pyiree_tf_support.models.variables import Variable
from pyiree_tf_support.support import corrections, tf_internals, timeline
from pyiree_tf_support.support.errors import CallError, UsageError
from pyiree_tf_support.traces.call import READ_VARIABLES

# A trace keeps this many hex digits of its model's hash. 64 bits do not meet by chance.
_DIGEST_LENGTH = 16


class Model:
  """The methods and variables of a module. Nothing is built until something is asked of it.

  Args:
    source: A class, a factory, an instance, or the folder of a SavedModel.
    exported_names: The methods that may be called. By default, every `tf.function`.

  Attributes:
    folder_digest: For a SavedModel that has been loaded, the hash of its files at the time.
    is_users: False for a function that this library has wrapped, which no user would export.
  """

  def __init__(self, source: Any, exported_names: Sequence[str] = ()) -> None:
    self.source = sources.normalize(source)
    self.exported_names = as_names(exported_names)
    self.name = sources.name_of(self.source)
    self._variables: dict[int, Variable] = {}  # By the id of each one's handle.
    self._readers: dict[tuple[Variable, ...], Graph] = {}
    self._interfaces: dict[Graph, interfaces.Interface] = {}
    self._with_shapes: dict[object, Graph] = {}
    self.folder_digest: str | None = None
    self.is_users = True

  @classmethod
  def from_function(
    cls, name: str, function: Callable[..., Any], specs: Sequence[tf.TensorSpec] | None = None
  ) -> "Model":
    """Returns a model whose one method, `name`, is `function`."""
    return cls.from_traced(name, tf.function(function, input_signature=specs, autograph=False))

  @classmethod
  def from_traced(cls, name: str, function: Any) -> "Model":
    """Returns a model whose one method, `name`, is a `tf.function` or a concrete function."""
    module = tf_internals.AutoTrackable()
    vars(module)[name] = function
    model = cls(module)
    model.name = name
    model.is_users = False
    return model

  @functools.cached_property
  def instance(self) -> Any:
    """The module itself. Each build starts from the same random seed."""
    if sources.is_instance(self.source):
      return self.source
    if isinstance(self.source, sources.SavedModel):
      self.folder_digest = self.source.digest()
    with (
      timeline.span(f"build {self.name}", "model"),
      seeds.generators_preserved(),
      devices.as_if_there_were_no_gpu(),
    ):
      seeds.set_random_seed()
      return self.source()

  @property
  def is_built(self) -> bool:
    """Whether the module has been built and its methods have been found."""
    return "methods" in vars(self)  # Where `cached_property` keeps it.

  @property
  def variables(self) -> list[Variable]:
    """Those that the traces so far use."""
    return list(self._variables.values())

  @functools.cached_property
  def tracked(self) -> Tracked:
    """The variables that the module's attributes lead to, with their names."""
    _ = self.declared_graphs  # Tracing may make variables.
    return Tracked(self.instance)

  @functools.cached_property
  def methods(self) -> dict[str, Method]:
    """Each exported method, by each of its names."""
    functions = sources.find_functions(self.instance, self.source)
    for name in self.exported_names:
      if name not in functions:
        raise ValueError(f"Cannot export {name!r}: {self.no_such_method(name, list(functions))}")
    if not functions:
      raise ValueError(f"{self.name} has no tf.function to call. Put @tf.function on its methods.")
    # A `SavedModel` may say in which order its signature's keyword parameters are passed.
    order = () if sources.is_instance(self.source) else getattr(self.source, "input_names", ())
    names = self.exported_names or list(functions)
    # Several names for one function share its trace, which is called after the last of them.
    by_function: dict[int, Method] = {}
    for name in reversed(names):
      function = functions[name]
      if id(function) not in by_function:
        by_function[id(function)] = Method(name, function, self._variables, order)
    return {name: by_function[id(functions[name])] for name in names}

  def distinct_methods(self) -> list[str]:
    """Returns the first name of each method, sorted. Keras has several names for one."""
    first_names: dict[Method, str] = {}
    for name, method in self.methods.items():
      first_names.setdefault(method, name)
    return sorted(first_names.values())

  def no_such_method(self, name: str, known: Sequence[str]) -> str:
    """Returns the message for a method that is not among the `known`."""
    hint = corrections.hint(corrections.nearest(name, known))
    return f"{self.name} has no exported tf.function {name}.{hint} It has: {', '.join(known)}."

  def require_method(self, name: str) -> None:
    """Raises unless the user has named one of its methods."""
    if name not in self.methods:
      meant = corrections.respelt(name, corrections.nearest(name, self.methods), "method")
      raise UsageError(self.no_such_method(name, list(self.methods))).fixed_by(meant)

  def bind(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    """Returns the graph that a call runs and its flat inputs."""
    if method not in self.methods:
      raise AttributeError(self.no_such_method(method, list(self.methods)))
    # Tracing may create variables with random values. So the methods are first traced in a fixed
    # order, or the weights could depend on which test ran first.
    _ = self.declared_graphs
    return self.methods[method].bind(args, kwargs)

  @functools.cached_property
  def declared_graphs(self) -> list[Graph]:
    """The traces of the methods that have an input signature."""
    graphs = []
    methods = self.methods  # This builds the model, which is no part of tracing it.
    with timeline.span(f"trace {self.name}", "model"), retracing.traces_forgotten():
      for _, method in sorted(methods.items()):
        if method.parameters is not None:
          # A method that cannot be traced raises again, in the tests that call it.
          with contextlib.suppress(Exception):
            graphs.append(method.declared_graph())
    return list(dict.fromkeys(graphs))  # A method with several names counts once.

  def graphs(self) -> list[Graph]:
    """Every trace made so far."""
    return [graph for method in self.methods.values() for graph in method.graphs()]

  def retrace(self, graph: Graph, function: Callable[..., Any]) -> Graph:
    """Returns `graph` with a function of the same flat inputs and outputs in its place."""
    traced = trace(graph.name, function, graph.specs, self._variables, graph.declared)
    return dataclasses.replace(traced, parameters=graph.parameters)

  def with_shapes(self, graph: Graph, shapes: Sequence[tuple[int, ...]]) -> Graph:
    """Returns the graph with a signature of these very shapes."""
    key = (graph, *shapes)
    if key not in self._with_shapes:
      self._with_shapes[key] = self.methods[graph.name].with_shapes(shapes)
    return self._with_shapes[key]

  def interface(self, graph: Graph) -> interfaces.Interface:
    """Returns what the stock tools would call a graph, its inputs and its outputs."""
    if graph not in self._interfaces:
      interface = interfaces.of(graph, self.instance, self.entries)
      # Keras has several names for one method.
      aliases = [name for name, method in self.methods.items() if method.name == graph.name]
      interface["functions"] = aliases + interface["functions"]
      self._interfaces[graph] = interface
    return self._interfaces[graph]

  def rebuilt(self) -> "Model":
    """Returns the model built afresh, or itself when it was given as an instance."""
    return self if sources.is_instance(self.source) else Model(self.source, self.exported_names)

  @functools.cached_property
  def entries(self) -> dict[Graph, list[saved_model_entries.EntryPoint]]:
    """How a tool finds each declared graph in the user's folder, for a model that is one."""
    if not isinstance(self.source, sources.SavedModel):
      return {}
    return {
      graph: saved_model_entries.entries_of(self.methods[graph.name], self.instance.signatures)
      for graph in self.declared_graphs
    }

  def reader_of(self, variables: Sequence[Variable]) -> Graph:
    """Returns a graph that reads these variables into a dict."""
    key = tuple(variables)
    if key not in self._readers:
      self._readers[key] = self._trace_reader(variables)
    return self._readers[key]

  def _trace_reader(self, variables: Sequence[Variable]) -> Graph:
    by_name = {}
    for position, variable in enumerate(variables):
      name = self.tracked.name_of(variable) or f"variable {position}"
      by_name[name] = variable.variable

    def read() -> dict[str, tf.Tensor]:
      return {name: variable.read_value() for name, variable in by_name.items()}

    return trace(READ_VARIABLES, read, (), self._variables, declared=False)


class Binder:
  """Binds calls in their order, and so knows which variables `read_variables` is to return.

  Attributes:
    written: The variables that the calls may have changed, as an ordered set.
    graphs: The graphs that they ran, as an ordered set with the latest last.
    unread: The variables that a method with no results has changed, and no call has used since.
      Each has that method's name. The user is warned, since no backend's value was compared.
  """

  def __init__(self, model: Model) -> None:
    self._model = model
    self.written: dict[Variable, None] = {}
    self.graphs: dict[Graph, None] = {}
    self.unread: dict[Variable, str] = {}

  def bind(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    """Binds the next call, and updates `written`, `graphs` and `unread` for it."""
    if method == READ_VARIABLES:
      if args or kwargs:
        raise CallError("read_variables takes no arguments but rtol and atol.")
      self.unread = {}
      return BoundCall(self._model.reader_of(list(self.written)), [])
    bound = self._model.bind(method, args, kwargs)
    graph = bound.graph
    self.graphs.pop(graph, None)  # So that it goes last.
    self.graphs[graph] = None
    self.unread = {
      variable: writer
      for variable, writer in self.unread.items()
      if variable not in graph.variables
    }
    for variable in graph.written:
      self.written[variable] = None
      if not graph.output_specs:
        self.unread[variable] = method
    return bound

  def digest(self) -> str:
    """Hashes the graphs that have been bound, and their weights."""
    parts = []
    for graph in self.graphs:
      weights = [variable.digest for variable in graph.variables]
      parts.append((graph.digest, weights))
    return fingerprint.of_parts(parts)[:_DIGEST_LENGTH]


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
  """Returns one name, several or none as a tuple."""
  if isinstance(names, str):
    return (names,)
  return tuple(names or ())
