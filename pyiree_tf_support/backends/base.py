"""What a backend must provide, and what the rest of the library may ask of it."""

import abc
import dataclasses
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.graph import Graph, Variable
  from pyiree_tf_support.models.model import Model
  from pyiree_tf_support.models.unit import Unit

Arrays = Sequence[np.ndarray]
State = Mapping["Variable", np.ndarray]


@dataclasses.dataclass
class Job:
  """The circumstances of one model on one backend.

  Attributes:
    module_dir: The module's artifacts folder, or None to keep no artifacts.
    seconds: The time that each compile step took.
    identity: Keys a step that cannot be keyed by its content.
  """

  settings: Settings = dataclasses.field(default_factory=Settings)
  backend_id: str = "backend"
  module_dir: Path | None = None
  seconds: dict[str, float] = dataclasses.field(default_factory=dict)
  identity: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

  def backend_dir(self, folder: str | Path = "") -> Path | None:
    """Returns a folder among this backend's artifacts, or None if none are kept."""
    return self.module_dir and self.module_dir / text.file_name(self.backend_id) / folder


class ValuesOnlyJob(Job):
  """A job that is run for its results, where it does not matter at which stage it would fail."""


class Instance(Protocol):
  """A loaded program, with its own copy of the state."""

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays: ...


class Program(abc.ABC):
  """A compiled unit, apart from any state.

  Attributes:
    path: The compiled file, for the trace and its flagfiles.
    route: Which of the backend's ways of compiling made it.
    layouts: For a file that has its own names, by function: the file's name for that `function`,
      and the name or position there of each of its `inputs` and `outputs`.
    notes, warnings: What to tell the reader of a test that calls it, by function.
  """

  path: str | None = None
  device: str | None = None
  route: str | None = None
  layouts: Mapping[str, Mapping[str, Any]] = {}
  notes: Mapping[str, Sequence[str]] = {}
  warnings: Mapping[str, Sequence[str]] = {}

  @abc.abstractmethod
  def load(self, job: Job) -> Instance:
    """Returns an instance in the initial state."""

  def compile_call(self, job: Job, function: str, inputs: Arrays) -> None:  # noqa: B027
    """Does the compiling that a program leaves to its first call, if it leaves any."""


class InProcessProgram(Program):
  """A program that runs in the test's own process, where a crash or a hang is not contained.

  Args:
    load: Returns `call(function_name, inputs) -> outputs` for a fresh copy of the state.
  """

  def __init__(self, load: Callable[[], Callable[[str, Arrays], Sequence[Any]]]) -> None:
    self._load = load

  def load(self, job: Job) -> Instance:
    return _InProcessInstance(self._load())


class _InProcessInstance:
  def __init__(self, call: Callable[[str, Arrays], Sequence[Any]]) -> None:
    self._call = call

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    copies = [array.copy() for array in inputs]  # The originals belong to the trace.
    start = time.perf_counter()
    outputs = self._call(function, copies)
    record.seconds = time.perf_counter() - start
    return [np.array(output) for output in outputs]


class Session(abc.ABC):
  """One copy of a model's state on one backend.

  Attributes:
    model: The model whose graphs this session takes.
  """

  def __init__(self, model: "Model") -> None:
    self.model = model

  @abc.abstractmethod
  def call(self, graph: "Graph", inputs: Arrays, record: CallRecord) -> Arrays:
    """Runs a graph on flat inputs. The arrays that go in and come out are never changed."""

  @abc.abstractmethod
  def read_state(self) -> dict["Variable", np.ndarray]:
    """Returns the variables that may have changed. The others have their initial values."""

  @abc.abstractmethod
  def write_state(self, state: State) -> None:
    """Makes `state` the whole state: a variable that it lacks goes back to its initial value."""


class Executable(abc.ABC):
  """A model on one backend. It compiles what its sessions ask for, once.

  Attributes:
    paths: The compiled file of each method that has been compiled.
    notes: What a reader of the results should know about how it compiled.
    warnings: What the reader should be told even of a test that passes.
  """

  def __init__(self, model: "Model", job: Job) -> None:
    self.model = model
    self.job = job
    self.paths: dict[str, str] = {}
    self.notes: list[str] = []
    self.warnings: list[str] = []

  def start(self) -> None:  # noqa: B027
    """Starts the workers that will be needed, without waiting for them."""

  def start_compiling(self) -> None:  # noqa: B027
    """Begins whatever compiling can go on in the background."""

  def wait(self) -> None:  # noqa: B027
    """Finishes that compiling. A failure is raised later, by the calls that it affects."""

  def compile(self, graph: "Graph", inputs: Arrays) -> str | None:
    """Compiles what a call would need without running it, and returns the route."""
    return None

  @abc.abstractmethod
  def new_session(self) -> Session:
    """Returns a session in the initial state."""


class Backend:
  """A way to compile and run graphs. A subclass implements `compile`.

  Attributes:
    driver: The device that runs the code, if the backend has such a notion.
    compiler_targets: The compiler's names for what it generates.
    rtol, atol: The tolerance for calls that give none. None leaves it to the dtype.
    module_class: A user's own `CompiledModule` class, from `BackendInfo.add`.
    saved_model_entries: What it can compile straight from a user's SavedModel: `signature`s,
      `function`s or both. It then gets units with a `source`.
    loses_keras_weights: Its tool needs an export that lists a Keras 3 layer's variables.
  """

  driver: str | None = None
  compiler_targets: Sequence[str] | None = None
  rtol: float | None = None
  atol: float | None = None
  module_class: Any = None
  saved_model_entries: Sequence[str] = ()
  loses_keras_weights = False

  def unavailable_reason(self) -> str | None:
    """Returns why this machine cannot run the backend and what to install, or None if it can."""
    return None

  def version(self) -> str:
    """Names the tools behind the backend, with their versions."""
    return ""

  def start_worker(self) -> None:
    """Starts the backend's worker without waiting, so that it loads while the model compiles."""

  def start_converter(self, unit: "Unit", job: Job) -> None:
    """The same for the tool that `compile` will run on this unit, unless its result is cached."""

  def configuration(self, settings: Settings) -> object:
    """Returns what a compiled program depends on besides the model, as a value that compares.

    When that differs from one comparison to the next, the model is compiled again.
    """
    return None

  def rewrite(self, graph: "Graph") -> Callable[..., Sequence[Any]] | None:
    """Returns a function of flat tensors to compile in place of `graph.function`, or None."""
    return None

  def compile(self, unit: "Unit", job: Job) -> Program:
    """Compiles `unit.functions`. Raises `BackendError` when the tool refuses or fails."""
    raise NotImplementedError(f"{type(self).__name__} must implement compile(unit, job).")

  def open(self, model: "Model", job: Job) -> Executable:
    """Returns the model on this backend. Nothing is compiled yet."""
    from pyiree_tf_support.backends.executable import UnitExecutable

    return UnitExecutable(self, model, job)
