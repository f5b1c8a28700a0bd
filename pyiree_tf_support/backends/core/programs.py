"""What a compiler makes of some graphs, and the circumstances in which it does."""

import abc
import dataclasses
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from pyiree_tf_support.support import scratch
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import Invocation
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.graph import Graph
  from pyiree_tf_support.models.unit import Unit

Arrays = Sequence[np.ndarray]


@dataclasses.dataclass
class Job:
  """The settings, artifacts folder and timings of one model on one backend.

  Attributes:
    module_dir: The module's artifacts folder, or None to keep no artifacts.
    seconds: The time that each compile step took.
    identity: Keys a step that cannot be keyed by its content.
    last_compiled: The input of the latest compile, which a reproducer needs when that failed.
    threads: How many a program that is loaded now is to use. None leaves it to the runtime.
    lane: If it is set, a program that is loaded now gets a worker that only this lane uses.
  """

  settings: Settings = dataclasses.field(default_factory=Settings)
  backend_id: str = "backend"
  module_dir: Path | None = None
  seconds: dict[str, float] = dataclasses.field(default_factory=dict)
  identity: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)
  last_compiled: Path | None = None
  threads: int | None = None
  lane: object = None

  def backend_dir(self, folder: str | Path = "") -> Path | None:
    """Returns a folder among this backend's artifacts, or None if none are kept."""
    if self.module_dir is None:
      return None
    return self.module_dir / text.file_name(self.backend_id) / folder

  def output_dir(self, unit: "Unit") -> Path:
    """Creates and returns a folder for a unit's compiled file: among the artifacts, if any."""
    folder = self.backend_dir(unit.folder) or scratch.new_folder()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class ValuesOnlyJob(Job):
  """A job of a diagnosis that looks for wrong values, and not for the stage of a failure.

  The class is only a mark. A backend that sees it may merge compiling and running to save time.
  """


class ScreeningJob(Job):
  """The first compile of a random program in a hunt for compiler bugs.

  The class is only a mark. A backend that sees it may skip a tool's steps that change no value.
  """


class Instance(Protocol):
  """A loaded program, with its own copy of the state."""

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays: ...


class Program(abc.ABC):
  """A compiled unit (some graphs that were compiled together), apart from any state.

  Attributes:
    path: The compiled file, for the trace and its flagfiles.
    device: The runtime's device, if it has several.
    route: Which of the backend's ways of compiling made it.
    notes, warnings: What to tell the reader of a test that calls it, by function.
  """

  path: str | None = None
  device: str | None = None
  route: str | None = None
  notes: Mapping[str, Sequence[Statement]] = {}
  warnings: Mapping[str, Sequence[Statement]] = {}

  @abc.abstractmethod
  def load(self, job: Job) -> Instance:
    """Returns an instance in the initial state."""

  def compile_call(self, job: Job, function: str, inputs: Arrays) -> None:  # noqa: B027
    """Does the compiling that a program leaves to its first call, if it leaves any."""

  def write_tool_files(  # noqa: B027
    self, calls: Mapping[str, Invocation], staging: str, final: str
  ) -> None:
    """Adds to a trace what the runtime's own tools need to repeat these calls, by call folder.

    The files go in `staging`, and name each other as they will be found in `final`.
    """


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


class MadeCall(NamedTuple):
  """A call that a session has made, and what it noted of that."""

  graph: "Graph"
  inputs: Arrays
  record: CallRecord


def invocations_of_last_program(calls: Sequence[MadeCall]) -> list[Invocation]:
  """Returns the calls that went to the same file as the last, or none if that went to no file.

  Methods may be compiled to separate files, and a reproducer holds only the one that failed.
  """
  last = calls[-1].record.invocation
  if not last:
    return []
  invocations = [call.record.invocation for call in calls]
  return [each for each in invocations if each and each.program is last.program]
