"""A model on one backend, with one copy of its state."""

import contextlib
import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.core.executable import Session
from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.forecast import Forecast
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.models.model import Binder, Model
from pyiree_tf_support.support import timeline
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.traces.recording import CallRecord, Recording
from pyiree_tf_support.values import structure
from pyiree_tf_support.values.compare import is_small


class Runner:
  """Calls a model's methods on a backend. It compiles what a call needs when that is first made."""

  def __init__(self, model: Model, named: NamedBackend, job: Job) -> None:
    self.named = named
    self.id = named.id
    self.backend = named.backend
    self.executable = named.backend.open(model, job)
    self.forecast: Forecast | None = None
    self._session: Session | None = None
    self._lock = threading.RLock()

  @property
  def session(self) -> Session:
    """The current copy of the model's state. One in the initial state is made if there is none."""
    if self._session is None:
      self._session = self.executable.new_session()
      self._binder = Binder(self._session.model)
    return self._session

  @property
  def binder(self) -> Binder:
    """What turns a call's arguments into a graph of the session's model, and flat inputs."""
    _ = self.session  # Each session comes with its binder.
    return self._binder

  def reinitialize(self) -> None:
    """Drops the session, so that the next call starts from the initial state."""
    self._session = None

  def fresh(self) -> Self:
    """Returns a runner of the same programs, in the initial state."""
    runner = copy.copy(self)
    runner.reinitialize()
    return runner

  @contextlib.contextmanager
  def expecting(self, reference: Recording) -> Iterator[None]:
    """For a block that should repeat the reference's calls, so that they can be sent ahead."""
    self.forecast = forecast = Forecast(reference)
    try:
      yield
    except BaseException:  # Ctrl-C must not wait for a worker.
      forecast.close(wait=False)
      raise
    else:
      forecast.close(wait=True)
    finally:
      self.forecast = None

  def has_method(self, name: str) -> bool:
    return name in self.session.model.methods or name == READ_VARIABLES

  def invoke(
    self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], record: CallRecord
  ) -> Any:
    """Runs a call on numpy arguments. Neither they nor the results may be changed afterwards."""
    with self._lock:  # A trace function may call from several threads.
      return self._invoke(method, args, kwargs, record)

  def _invoke(
    self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], record: CallRecord
  ) -> Any:
    """Binds a call to a graph, runs that, and returns its results in the method's own structure.

    `record` is filled in along the way, so that it says how far a failed call got.
    """
    session = self.session
    record.reached_program = False
    if self.forecast:
      self.forecast.count()
    bound = self.binder.bind(method, args, kwargs)
    record.reached_program = True
    graph = bound.graph
    if self.forecast:
      record.forecast = self.forecast
      self.forecast.note(graph, bound.inputs)
    elif all(is_small(array) for array in bound.inputs):
      # Keep the call, in case this trace is the reference of a later forecast.
      record.small_call = graph, bound.inputs
    # A trace may be replayed on a file that has the values in another order. So where there are
    # several, it keeps their names to match them by.
    could_be_mixed_up = len(graph.specs) > 1 or len(graph.output_specs) > 1
    if could_be_mixed_up and not graph.reads_variables:
      record.interface = session.model.interface(graph)
    with timeline.span(f"{method} on {self.id}", "call"):
      outputs = session.call(graph, bound.inputs, record)
    return structure.fill(graph.template, outputs)

  def compile_facts(self) -> tuple[dict[str, str] | None, dict[str, float]]:
    """Returns each method's compiled file, and the seconds that each compile step took."""
    return dict(self.executable.paths) or None, dict(self.executable.job.seconds)

  def trace_fields(self) -> dict[str, Any]:
    return trace_fields(self.executable.model.name, self.named)


def trace_fields(module_name: str, named: NamedBackend) -> dict[str, Any]:
  """Returns what a trace says of the module and the backend that it was made on."""
  backend = named.backend
  tolerance = abilities.trace_tolerance(backend)
  return {
    "module_name": module_name,
    "backend_name": named.name,
    "backend_id": named.id,
    "backend_driver": backend.driver,
    "backend_tolerance": (tolerance.rtol, tolerance.atol),
    "iree_serializable": backend.predecessor.iree_serializable,
    "tflite_serializable": backend.predecessor.tflite_serializable,
  }
