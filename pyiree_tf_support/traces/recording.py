"""Recording the calls that a trace function makes."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.support.facts import Fact, Statement
from pyiree_tf_support.traces.call import READ_VARIABLES, Invocation, ModuleCall
from pyiree_tf_support.traces.trace import Trace, runner_of
from pyiree_tf_support.values import composites, structure

_excluded = contextvars.ContextVar("excluded_from_trace", default=False)


@dataclasses.dataclass
class CallRecord:
  """What a runner notes about a call as it goes, so that a failure leaves it behind.

  Attributes:
    seconds: How long the backend took.
    program: The `backends.core.programs.Program` that the call went to, if it went to one.
    reached_program: False while a failure would come from tracing, compiling or loading.
    route: The way by which the program was compiled.
    detour: Why that was not the first way.
    interface: The names of the call's values, from `models.interfaces`.
    clipped: For each quantised input, which elements were out of range.
    small_call: The graph and the flat inputs of a call with small inputs. In a long trace, a
      target's worker is sent the reference's small calls before it is asked, to save waiting.
    forecast: The `backends.forecast.Forecast` of the calls that follow.
  """

  seconds: float | None = None
  invocation: Invocation | None = None
  reached_program: bool = True
  route: str | None = None
  detour: Fact | None = None
  notes: Sequence[Statement] = ()
  warnings: Sequence[Statement] = ()
  interface: dict[str, Any] | None = None
  clipped: Sequence[np.ndarray] = ()
  small_call: tuple[Any, Sequence[np.ndarray]] | None = None
  forecast: Any = None
  program: Any = None


class CallMaker(Protocol):
  """What a recording needs of a backend's runner."""

  def has_method(self, name: str) -> bool: ...

  def invoke(
    self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], record: CallRecord
  ) -> Any: ...

  def compile_facts(self) -> tuple[dict[str, str] | None, dict[str, float]]: ...


_Runner = TypeVar("_Runner", bound=CallMaker | None)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
  """Keeps the calls of a block out of the trace, unless they fail."""
  token = _excluded.set(True)
  try:
    yield
  finally:
    _excluded.reset(token)


class Recording(Generic[_Runner]):
  """The calls made on one backend's runner, as they are added to a trace.

  Args:
    reference_errors: What the reference's failed calls raised, by their index. If this backend
      rejects one of those calls too, the reference's exception is raised in place of its own.

  Attributes:
    runner: None for a trace that was loaded, to which no call can be added.
    steps: Every call that ran, the unrecorded ones too, since they change the state.
    records: What the runner noted about each step, by the step's id.
    errors: What each failed call raised, by its index in the trace.
    error: What ended the trace function, if anything did.
    fatal_call: The index of the call that raised `error`. The recording sets neither of the two:
      whoever runs the trace function does.
    around_call: Returns a context for each step to run in.
  """

  def __init__(
    self, runner: _Runner, trace: Trace, reference_errors: Mapping[int, Exception] | None = None
  ) -> None:
    self.runner = runner
    self.trace = trace
    self.steps: list[ModuleCall] = []
    self.records: dict[int, CallRecord] = {}
    self.errors: dict[int, Exception] = {}
    self.error: BaseException | None = None
    self.fatal_call: int | None = None
    self.around_call: Callable[[ModuleCall], AbstractContextManager[Any]] = contextlib.nullcontext
    self._reference_errors = reference_errors or {}
    # Whether the state was reinitialized since the last call of any kind, and since the last one
    # that went into the trace. The two differ after an unrecorded call.
    self._reset_since_last_step = False
    self._reset_since_recorded = False

  def note_reset(self) -> None:
    """Notes that the state was reinitialized, which the next call will say."""
    self._reset_since_last_step = True
    self._reset_since_recorded = True

  def call(
    self,
    method: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    rtol: float | None = None,
    atol: float | None = None,
  ) -> Any:
    """Makes a call and records it. Returns its results, or raises what it raised."""
    call = ModuleCall(method, args, outputs=None, rtol=rtol, atol=atol, kwargs=kwargs)
    call._follows_reset = self._reset_since_last_step
    call.reinitialized = self._reset_since_recorded
    self._reset_since_last_step = False
    with self.around_call(call):
      return self._run(call)

  def _run(self, call: ModuleCall) -> Any:
    """Runs a call on the runner, and stores its result or its failure in `call`.

    The caller gets a copy of the result, so that changing it cannot change the trace.
    """
    assert self.runner is not None
    index = len(self.trace.calls)
    self.steps.append(call)
    record = CallRecord()
    self.records[id(call)] = record
    try:
      result = self.runner.invoke(call.method, call.inputs, call.kwargs, record)
    except Exception as error:
      call.failure = dataclasses.replace(Failure.of(error), reached_program=record.reached_program)
      self.errors[index] = error
      if call.failure.is_rejection and index in self._reference_errors:
        # The trace function is written to catch what the reference raises.
        raise self._reference_errors[index] from error
      raise
    except BaseException as interruption:
      call.failure = Failure.of(interruption)  # Or it would read as a call that returned nothing.
      raise
    finally:
      self.trace.compiled_paths, self.trace.compile_seconds = self.runner.compile_facts()
      self._add_to_trace(call, record)
    # Traces are compared only once they have ended. If a backend reuses its output buffer, a later
    # call would by then have overwritten this result, so it is copied.
    call._set_result(structure.map_leaves(result, _copy_if_writable))
    return composites.put_together(structure.snapshot(result))

  def _add_to_trace(self, call: ModuleCall, record: CallRecord) -> None:
    """Copies the runner's notes to a call, and adds it to the trace unless it is `unrecorded`."""
    call.seconds = record.seconds
    call._invocation = record.invocation
    call._interface = record.interface
    # A failure is recorded even in an excluded block, where it could otherwise be hidden.
    if call.failure or not _excluded.get():
      self.trace.calls.append(call)
      self._reset_since_recorded = False


def _copy_if_writable(leaf: Any) -> Any:
  """Returns a copy of the leaf, or the leaf itself if it is a read-only array."""
  read_only = isinstance(leaf, np.ndarray) and not leaf.flags.writeable
  return leaf if read_only else structure.snapshot(leaf)


class TracedModule:
  """A compiled module whose calls are recorded in a trace.

  `rtol=` and `atol=` on any call set the tolerance for that call's results.
  `read_variables()` returns the variables that calls have assigned to, and is compared like a call.
  """

  def __init__(self, module: Any, trace: Trace, *, _recording: Recording | None = None) -> None:
    self._module = module
    self._recording = _recording or Recording(runner_of(module), trace)

  def __getattr__(self, name: str) -> Any:
    # `copy` looks names up before `__init__` has run. Reading `_recording` would then recurse.
    if "_recording" not in vars(self):
      raise AttributeError(name)
    if self._recording.runner.has_method(name):
      return functools.partial(self._call, name)
    if name == "reinitialize":
      return self._reinitialize
    if name == "read_variables":
      return functools.partial(self._call, READ_VARIABLES)
    if name in ("create_reinitialized", "instantiate"):
      raise AttributeError(
        f"Calls on the result of {name}() would not be compared. In a trace function, call "
        "module.reinitialize() and go on with the same module."
      )
    return getattr(self._module, name)

  def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
    return self._call("__call__", *args, **kwargs)

  def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
    rtol = kwargs.pop("rtol", None)
    atol = kwargs.pop("atol", None)
    return self._recording.call(method, args, kwargs, rtol=rtol, atol=atol)

  def _reinitialize(self) -> None:
    self._module.reinitialize()
    self._recording.note_reset()
