"""Graphs that are compiled together, with the functions that move their state in and out."""

import dataclasses
import functools
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import fingerprint
from pyiree_tf_support.models.graph import Graph, Variable, functions_run_eagerly, holding
from pyiree_tf_support.models.saved_model_entries import SourceFolder
from pyiree_tf_support.support import tf_internals

READ_STATE = "method_0_read_state"
WRITE_STATE = "method_0_write_state"


@dataclasses.dataclass(frozen=True, eq=False)
class Unit:
  """What a backend compiles into one program.

  Attributes:
    graphs: The whole module, or one method when the whole did not compile.
    state: The variables of `graphs` that any method may change. The others are constants.
    folder: Where its artifacts go, below those of the module or the backend.
    owner: The user's module, which holds any lookup tables.
    source: The user's own SavedModel, when the backend is to compile that and not `functions`.
      Only a backend whose `saved_model_entries` names a kind is given one.
  """

  graphs: tuple[Graph, ...]
  state: tuple[Variable, ...]
  folder: Path
  owner: Any
  source: SourceFolder | None = None

  @functools.cached_property
  def variables(self) -> list[Variable]:
    return list(dict.fromkeys(v for graph in self.graphs for v in graph.variables))

  @functools.cached_property
  def functions(self) -> dict[str, Any]:
    """The `tf.function`s to compile, by name. Each maps flat tensors to a list of tensors."""
    functions = {graph.entry: graph.function for graph in self.graphs}
    if not self.state:
      return functions
    variables = [variable.variable for variable in self.state]

    def read_state() -> list[tf.Tensor]:
      return [variable.read_value() for variable in variables]

    def write_state(*values: tf.Tensor) -> list[tf.Tensor]:
      for variable, value in zip(variables, values, strict=True):
        variable.assign(value, read_value=False)
      return []

    # IREE's importer names each function after its Python function.
    read_state.__name__, write_state.__name__ = READ_STATE, WRITE_STATE
    specs = [tf.TensorSpec(v.shape, v.dtype, f"input_{i}") for i, v in enumerate(variables)]
    functions[READ_STATE] = tf.function(read_state, input_signature=[], autograph=False)
    functions[WRITE_STATE] = tf.function(write_state, input_signature=specs, autograph=False)
    return functions

  def signatures(self) -> dict[str, Any]:
    """Returns the `inputs` and `outputs` of each function, as `(None, dtype, shape)`."""

    def described(specs: Sequence[tf.TensorSpec]) -> list[Any]:
      return [(None, s.dtype.name, None if s.shape.rank is None else list(s.shape)) for s in specs]

    return {
      g.entry: {"inputs": described(g.specs), "outputs": described(g.output_specs)}
      for g in self.graphs
    }

  def output_dtypes(self) -> dict[str, list[str]]:
    result = {g.entry: [spec.dtype.name for spec in g.output_specs] for g in self.graphs}
    return result | {READ_STATE: [v.variable.dtype.name for v in self.state], WRITE_STATE: []}

  @functools.cached_property
  def cacheable(self) -> bool:
    return bool(self.source) or all(graph.digest for graph in self.graphs)

  @functools.cached_property
  def digest(self) -> str:
    """A hash of everything that the compiled program depends on."""
    if source := self.source:
      return fingerprint.of_parts(source.digest, source.tags, source.names)
    if not self.cacheable:
      return uuid.uuid4().hex
    position = {variable: index for index, variable in enumerate(self.variables)}
    return fingerprint.of_parts(
      [(g.entry, g.digest, [position[v] for v in g.variables]) for g in self.graphs],
      [variable.digest for variable in self.variables],
      [position[variable] for variable in self.state],
    )

  def save(self, folder: str | Path, signatures: Mapping[str, Any] | None = None) -> None:
    """Writes a SavedModel in the initial state: of `functions`, or else of `signatures`."""
    root = tf_internals.AutoTrackable()
    root._variables = [variable.variable for variable in self.variables]
    root._resources = self._resources()
    if signatures is None:
      for name, function in self.functions.items():
        setattr(root, name, function)
    with functions_run_eagerly(False), holding(self.variables, {}):
      tf.saved_model.save(
        root,
        str(folder),
        signatures=dict(signatures or {}),
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
      )

  def _resources(self) -> list[Any]:
    """The lookup tables and assets that the graphs use."""
    if all(graph.digest for graph in self.graphs):
      return []
    captured = {id(capture) for graph in self.graphs for capture in graph.captures}
    return [
      item
      for item in tf.train.TrackableView(self.owner).descendants()
      if id(getattr(item, tf_internals.TABLE_HANDLE, item)) in captured
      or isinstance(item, tf.saved_model.Asset)
    ]
