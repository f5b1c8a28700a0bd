"""A user's model: built once, traced once, and shared by the backends."""

import contextlib
import dataclasses
import difflib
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
from pyiree_tf_support.models.graph import Graph, Variable, trace
from pyiree_tf_support.models.method import BoundCall, Method
from pyiree_tf_support.models.tracking import Tracked
from pyiree_tf_support.support import tf_internals, timeline
from pyiree_tf_support.support.errors import CallError
from pyiree_tf_support.traces.call import READ_VARIABLES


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
    self._variables: dict[int, Variable] = {}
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
    """The same for a `tf.function` or a concrete function."""
    module = tf_internals.AutoTrackable()
    vars(module)[name] = function
    model = cls(module)
    model.name, model.is_users = name, False
    return model

  @functools.cached_property
  def instance(self) -> Any:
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
    return "methods" in vars(self)

  @property
  def variables(self) -> list[Variable]:
    """Those that the traces so far use."""
    return list(self._variables.values())

  @functools.cached_property
  def tracked(self) -> Tracked:
    _ = self.declared_graphs  # Tracing may make variables.
    return Tracked(self.instance)

  @functools.cached_property
  def methods(self) -> dict[str, Method]:
    functions = sources.find_functions(self.instance, self.source)
    for name in self.exported_names:
      if name not in functions:
        raise ValueError(f"Cannot export {name!r}: {self.no_such_method(name, list(functions))}")
    if not functions:
      raise ValueError(f"{self.name} has no tf.function to call. Put @tf.function on its methods.")
    order = getattr(self.source, "input_names", ()) if not sources.is_instance(self.source) else ()
    methods: dict[int, Method] = {}  # Two names for one function share its trace.
    names = self.exported_names or list(functions)
    for name in reversed(names):
      if id(functions[name]) not in methods:
        methods[id(functions[name])] = Method(name, functions[name], self._variables, order)
    return {name: methods[id(functions[name])] for name in names}

  def distinct_methods(self) -> list[str]:
    """Returns the first name of each method, sorted. Keras has several names for one."""
    return sorted({id(method): name for name, method in reversed(self.methods.items())}.values())

  def no_such_method(self, name: str, known: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name, known, 1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"{self.name} has no exported tf.function {name}.{hint} It has: {', '.join(known)}."

  def bind(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    if method not in self.methods:
      raise AttributeError(self.no_such_method(method, list(self.methods)))
    _ = self.declared_graphs  # Variables that tracing creates must be made in one order.
    return self.methods[method].bind(args, kwargs)

  @functools.cached_property
  def declared_graphs(self) -> list[Graph]:
    """The traces of the methods that have an input signature."""
    graphs = []
    methods = self.methods
    with timeline.span(f"trace {self.name}", "model"), retracing.traces_forgotten():
      for _, method in sorted(methods.items()):
        if method.parameters is not None:
          # A method that cannot be traced raises again, in the tests that call it.
          with contextlib.suppress(Exception):
            graphs.append(method.declared_graph())
    return list(dict.fromkeys(graphs))

  def graphs(self) -> list[Graph]:
    """Every trace made so far."""
    return [graph for method in self.methods.values() for graph in method.graphs()]

  def retrace(self, graph: Graph, function: Callable[..., Any]) -> Graph:
    """Returns `graph` with a function of the same flat inputs and outputs in its place."""
    traced = trace(graph.name, function, graph.specs, self._variables, graph.declared)
    return dataclasses.replace(traced, parameters=graph.parameters)

  def with_shapes(self, graph: Graph, shapes: Sequence[tuple[int, ...]]) -> Graph:
    """Returns the graph with a signature of these very shapes."""
    if (key := (graph, *shapes)) not in self._with_shapes:
      self._with_shapes[key] = self.methods[graph.name].with_shapes(shapes)
    return self._with_shapes[key]

  def interface(self, graph: Graph) -> interfaces.Interface:
    if graph not in self._interfaces:
      self._interfaces[graph] = interface = interfaces.of(graph, self.instance, self.entries)
      aliases = [name for name, method in self.methods.items() if method.name == graph.name]
      interface["functions"][:0] = aliases  # Keras has several names for one method.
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
    if (key := tuple(variables)) not in self._readers:
      names = [self.tracked.name_of(v) or f"variable {i}" for i, v in enumerate(variables)]

      def read() -> dict[str, tf.Tensor]:
        return {name: v.variable.read_value() for name, v in zip(names, key, strict=True)}

      self._readers[key] = trace(READ_VARIABLES, read, (), self._variables, declared=False)
    return self._readers[key]


class Binder:
  """Binds calls in their order, and so knows which variables `read_variables` is to return."""

  def __init__(self, model: Model) -> None:
    self._model = model
    self.written: dict[Variable, None] = {}
    self.graphs: dict[Graph, None] = {}
    self.unread: dict[Variable, str] = {}  # Changed by this method, which returned nothing.

  def bind(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    if method == READ_VARIABLES:
      if args or kwargs:
        raise CallError("read_variables takes no arguments but rtol and atol.")
      self.unread = {}
      return BoundCall(self._model.reader_of(list(self.written)), [])
    bound = self._model.bind(method, args, kwargs)
    graph = bound.graph
    self.graphs[graph] = self.graphs.pop(graph, None)  # The latest goes last.
    self.written.update(dict.fromkeys(graph.written))
    self.unread = {v: name for v, name in self.unread.items() if v not in graph.variables}
    self.unread.update(dict.fromkeys(() if graph.output_specs else graph.written, method))
    return bound

  def digest(self) -> str:
    """Hashes the graphs that have been bound, and their weights."""
    parts = [(graph.digest, [v.digest for v in graph.variables]) for graph in self.graphs]
    return fingerprint.of_parts(parts)[:16]


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
  return (names,) if isinstance(names, str) else tuple(names or ())
