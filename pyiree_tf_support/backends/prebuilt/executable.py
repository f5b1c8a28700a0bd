"""A model whose methods are served by the functions of a user's file."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyiree_tf_support.backends.core.executable import Executable, Session, State
from pyiree_tf_support.backends.core.opened_file import KERAS_EXPORTS, FileCalls, FileFunction
from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job
from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.matching import FileError
from pyiree_tf_support.backends.runtimes.file_reader import DeclaredFunction, Tensor
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.support.errors import CallError
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import dtypes

if TYPE_CHECKING:
  import tensorflow as tf

  from pyiree_tf_support.models.graph import Graph
  from pyiree_tf_support.models.model import Model
  from pyiree_tf_support.models.variables import Variable


class PrebuiltExecutable(Executable):
  """A model on a user's file. Where another executable would compile a graph, this matches it.

  Args:
    read: Reads the file, which is put off until a call needs it.
  """

  def __init__(
    self, model: "Model", job: Job, runtime: Runtime, read: Callable[[], CompiledFile]
  ) -> None:
    super().__init__(model, job)
    self._runtime = runtime
    self._read = read
    self._keys: dict[Graph, str] = {}

  @functools.cached_property
  def file(self) -> CompiledFile:
    return self._read()

  def start(self) -> None:
    self._runtime.choose_worker().start()

  def new_session(self) -> Session:
    return _PrebuiltSession(self)

  def key_of(self, graph: "Graph") -> str:
    """Returns the key of a graph's binding to the file, or raises `FileError`."""
    if graph not in self._keys:
      self._keys[graph] = self._bind(graph)
      self.paths[graph.name] = str(self.file.path)
    return self._keys[graph]

  def _bind(self, graph: "Graph") -> str:
    if graph.reads_variables:
      raise FileError("A compiled file does not show its variables. Call a method that reads them.")
    interface = self.model.interface(graph)
    source = DeclaredFunction(
      inputs=_tensors(interface["inputs"], graph.specs),
      outputs=_tensors(interface["outputs"], graph.output_specs),
    )
    others = [name for name, method in self.model.methods.items() if method.name != graph.name]
    return self.file.bind(interface, source, graph.name, may_split=not graph.written, others=others)

  def compile(self, graph: "Graph", inputs: Arrays) -> None:
    """Compiles nothing, but raises `FileError` if the file cannot take this call."""
    self.file.arguments(self.key_of(graph), inputs, CallRecord())

  def input_scales(self, graph: "Graph") -> dict[int, tuple[str, float, int]]:
    """Returns the dtype, scale and zero point of each quantised input, by its source position."""
    return self.file.bindings[self.key_of(graph)].input_scales

  def file_calls(self, graph: "Graph", inputs: Arrays) -> FileCalls:
    return self.file.unquantized_calls(self.key_of(graph), inputs)

  def file_functions(self) -> dict["Graph", FileFunction]:
    """Returns the functions that have been called, and those of the source's other methods."""
    by_graph = {graph: self.file.bound_function(key) for graph, key in self._keys.items()}
    # A SavedModel may have a function under its own name and under a signature's. So the methods
    # whose names the file has are sorted to the front.
    methods = sorted(self.model.distinct_methods(), key=lambda m: m not in self.file.functions)
    for method in methods:
      # Pass over a method that is matched already, and then one whose function is missing or
      # taken.
      if any(graph.name == self.model.methods[method].name for graph in by_graph):
        continue
      function = self._function_for(method, is_first=not by_graph)
      if not function or any(function == each.name for each in by_graph.values()):
        continue
      if graph := self._graph_for(method, function):
        try:
          by_graph[graph] = self.file.bound_function(self._bind(graph))
        except FileError:  # Its weights can be compared without knowing which input is which.
          by_graph[graph] = FileFunction(self.file.for_weights(), function)
    return by_graph

  def unmatched_functions(self) -> list[str]:
    """Returns the file's functions that no method of the source was matched to."""
    matched = {function.name for function in self.file_functions().values()}
    # Keras exports one function under several names, so matching one name matches them all.
    if matched.intersection(KERAS_EXPORTS):
      matched.update(KERAS_EXPORTS)
    return [name for name in matching.users_functions(self.file.functions) if name not in matched]

  def _function_for(self, method: str, is_first: bool) -> str | None:
    """Returns the file's function for a method, or None if it has none.

    A file's only function will do whatever its name is, but only if `is_first`: that is, if no
    other method has been matched yet.
    """
    methods, given = self.model.methods, self.file.names
    names = [name for name in methods if methods[name] is methods[method]]
    others = [name for name in methods if name not in names]
    if graphs := methods[method].graphs():
      names = self.model.interface(graphs[0])["functions"]
    function = matching.function_for(names, list(self.file.functions), given, others)
    is_named = function in names or given.function_for(names)
    return function if is_named or is_first else None

  def _graph_for(self, method: str, function: str) -> "Graph | None":
    """Returns a method's graph. One with no input signature is traced for what the file takes."""
    source_method = self.model.methods[method]
    if source_method.parameters is not None:
      graphs = [graph for graph in self.model.declared_graphs if graph.name == source_method.name]
      return graphs[0] if graphs else None
    inputs = {str(tensor.name): _zeros(tensor) for tensor in self.file.functions[function].inputs}
    with contextlib.suppress(CallError, TypeError, ValueError):
      return self.model.bind(method, (), inputs).graph
    return None


def _tensors(side: Mapping[str, Any], specs: Sequence["tf.TensorSpec"]) -> list[Tensor]:
  """Returns the source's inputs or outputs, under the first of their names."""
  return [
    Tensor(name, spec.dtype.name, None if spec.shape.rank is None else list(spec.shape))
    for name, spec in zip(side["names"][0], specs, strict=True)
  ]


def _zeros(tensor: Tensor) -> np.ndarray:
  """Returns a value that the source could take for one of the file's inputs."""
  shape = [size or 1 for size in tensor.shape or ()]
  return np.zeros(shape, dtypes.as_dtype("float32" if tensor.scale else tensor.dtype))


class _PrebuiltSession(Session):
  """One load of the file. That keeps its state to itself, so there is none to read or to write."""

  def __init__(self, executable: PrebuiltExecutable) -> None:
    super().__init__(executable.model)
    self._executable = executable
    self._instance: Instance | None = None

  def call(self, graph: "Graph", inputs: Arrays, record: CallRecord) -> Arrays:
    record.reached_program = False
    key = self._executable.key_of(graph)
    if self._instance is None:
      self._instance = self._executable.file.load(self._executable.job)
    record.reached_program = True
    return self._instance.call(key, inputs, record)

  def read_state(self) -> dict["Variable", np.ndarray]:
    return {}

  def write_state(self, state: State) -> None:
    pass
