"""The half of a backend that turns graphs into a file."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from pyiree_tf_support.backends.core.programs import Job, Program
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader
from pyiree_tf_support.backends.runtimes.runtime import Runtime

if TYPE_CHECKING:
  from pyiree_tf_support.models.graph import Graph
  from pyiree_tf_support.models.unit import Unit

# A function from flat tensors to flat tensors.
FlatFunction = Callable[..., Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class CompilerTraits:
  """The habits of a compiler that the library works around.

  Attributes:
    saved_model_entries: What it can compile straight from a user's SavedModel: `signature`s,
      `function`s or both. It then gets units with a `source`.
    loses_keras_weights: It needs an export that lists a Keras 3 layer's variables.
    ops_only_in_patterns: Op types that it compiles only as part of a larger op, such as `Erf` in
      GELU. A diagnosis cannot try them alone, or ask for their results.
    prefers_weights_as_arguments: It is slow on many constants. So when a diagnosis compiles a part
      of a graph, it passes the weights as inputs.
    converts_in_worker: It compiles by a `Converter`, during which another thread can prepare more.
  """

  saved_model_entries: Sequence[str] = ()
  loses_keras_weights: bool = False
  ops_only_in_patterns: Sequence[str] = ()
  prefers_weights_as_arguments: bool = False
  converts_in_worker: bool = False


class Compiler(Protocol):
  """What an executable asks of its backend. `Backend` describes each of these."""

  traits: CompilerTraits
  reader: CompiledFileReader | None

  @property
  def runtime(self) -> Runtime | None: ...
  def start_worker(self) -> None: ...
  def start_converter(self, unit: "Unit", job: Job) -> None: ...
  def rewrite(self, graph: "Graph") -> FlatFunction | None: ...
  def compile(self, unit: "Unit", job: Job) -> Program: ...
