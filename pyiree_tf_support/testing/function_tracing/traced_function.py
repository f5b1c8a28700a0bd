"""The decorator `trace`, and what it returns."""

import collections
import contextvars
import dataclasses
import functools
import threading
import time
import types
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.engine import artifacts, selection
from pyiree_tf_support.models.variables import variables_of
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import ComparisonError, Report
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.errors import Status, summarize_exception
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing.function_tracing import dumping, exclusion, flat_call, keys
from pyiree_tf_support.testing.function_tracing.flat_call import FlatCall
from pyiree_tf_support.testing.function_tracing.running import CompiledCall
from pyiree_tf_support.testing.function_tracing.specialization import BackendAnswer, Specialization
from pyiree_tf_support.values import structure, text
from pyiree_tf_support.values.tolerance import Tolerance

# How many graphs one function keeps. More would hold more memory, and fewer compile more often.
MAX_GRAPHS = 256

# During a call, the user's variables hold other values (see `Specialization.as_compiled`). Two
# functions may share a variable, so only one call runs at a time.
_call_lock = threading.RLock()


@dataclasses.dataclass
class _CacheEntry:
  """What tracing has shown, for the calls that have the same argument shapes and captures.

  Both fields are None before the first tracing. They also stay None for a function with a
  traceable `exclude_from_trace` block, which is traced again for every call.

  Attributes:
    traced: The graph to use again.
    obstacle: Why an excluded block cannot be traced, so that the function runs op by op.
  """

  traced: Specialization | None = None
  obstacle: str | None = None


@dataclasses.dataclass(frozen=True)
class _Options:
  """The arguments of `trace`."""

  backend: str
  check: bool
  tolerance: Tolerance
  symbolic: bool
  capture_as_const: bool
  profiling: bool


class TracedFunction:
  """A function that runs compiled. `trace` makes one.

  Attributes:
    __wrapped__: The plain function.
    report: With `check=True`, the report of the last call.
  """

  __wrapped__: Callable[..., Any]

  def __init__(self, function: Callable[..., Any], options: _Options) -> None:
    functools.update_wrapper(self, function, updated=())
    self.report: Report | None = None
    self._options = options
    self._name = getattr(function, "__name__", type(function).__name__)
    module_name = getattr(function, "__module__", "")
    qualified_name = getattr(function, "__qualname__", self._name)
    self._title = f"{module_name}.{qualified_name}"
    self._cache: collections.OrderedDict[Hashable, _CacheEntry] = collections.OrderedDict()
    self._frozen: dict[Hashable, tf.Tensor] = {}  # By each variable's `ref()`.
    self._last: CompiledCall | None = None  # For `dump`: the last call, if it ran from a graph.
    self._failures = 0  # How many checks have failed, to number their reports.
    # These three are the profile.
    self._calls: list[dict[str, Any]] = []
    self._traces = 0
    self._compile_seconds: collections.Counter[str] = collections.Counter()

  def __get__(self, instance: Any, owner: type | None = None) -> Any:
    """Binds `self` as a plain function would, so that `@trace` works on a method."""
    return self if instance is None else types.MethodType(self, instance)

  @tf.autograph.experimental.do_not_convert
  def _run(self, args: Any, kwargs: Any) -> Any:
    with _call_lock:
      # An `exclude_from_trace` block around this call has set a context variable that stops
      # recording, and the check compares only recorded calls. A fresh context lacks it.
      return contextvars.Context().run(self._call, FlatCall(self.__wrapped__, args, kwargs))

  def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if flat_call.is_nested():
      return self.__wrapped__(*args, **kwargs)
    return self._run(args, kwargs)

  def _call(self, call: FlatCall) -> Any:
    """Runs one call, compiled if it can be, and assigns the new values to the user's variables."""
    self.report = None
    self._last = None
    if not self._options.symbolic:
      return self._run_op_by_op(call)
    entry = self._find_or_add_entry(call)
    traced = entry.traced
    if traced is None and not entry.obstacle:
      traced = self._trace(call, entry)
    if traced is None:
      self._warn_not_compiled(str(entry.obstacle))
      return self._run_op_by_op(call)
    settings = dataclasses.replace(flags.current_settings(), compile_only=False)
    compiled = CompiledCall(
      traced=traced,
      inputs=call.inputs,
      tolerance=self._options.tolerance,
      settings=settings,
      folder=self._folder(settings),
    )
    answer = self._run_compiled(compiled, has_excluded_block=entry.traced is None)
    for variable, value in zip(traced.written, answer.written, strict=True):
      variable.assign(value)
    return structure.map_leaves(answer.result, lambda x: None if x is None else tf.constant(x))

  def _find_or_add_entry(self, call: FlatCall) -> _CacheEntry:
    """Returns the entry for calls like this one. A full cache drops the least recently used."""
    captures = None if self._options.capture_as_const else keys.of_captures(self.__wrapped__)
    key = (call.key, captures)
    entry = self._cache.pop(key, None) or _CacheEntry()
    self._cache[key] = entry
    if len(self._cache) > MAX_GRAPHS:
      self._cache.popitem(last=False)
    return entry

  def _trace(self, call: FlatCall, entry: _CacheEntry) -> Specialization | None:
    """Traces a call, and stores the graph or the obstacle in `entry`.

    Returns None if an excluded block cannot be traced.
    """
    with exclusion.watching() as watch:
      try:
        concrete = call.trace(watch)
      except Exception:
        if watch.obstacle is None:
          raise
    if watch.obstacle is not None:  # Even if the function caught it, and so took another path.
      entry.obstacle = (
        f"its excluded block cannot be traced ({summarize_exception(watch.obstacle)})"
      )
      return None
    self._traces += 1
    frozen = self._frozen_values_for(concrete) if self._options.capture_as_const else None
    traced = Specialization(self._name, concrete, call.eager, frozen)
    # An excluded block must run on every call, so a graph that has met one is not kept.
    entry.traced = None if watch.entered else traced
    return traced

  def _frozen_values_for(self, concrete: tf.types.experimental.ConcreteFunction) -> list[tf.Tensor]:
    """Returns the values to compile in for a graph's variables, under `capture_as_const`.

    A variable's value is stored when any graph of this function first uses it, and kept for good.
    """
    used, written = variables_of(concrete)
    if written:
      raise ValueError(
        f"{self._name} assigns to {written[0].name}, which capture_as_const=True would freeze. "
        "Leave that option out."
      )
    return [self._frozen.setdefault(variable.ref(), variable.read_value()) for variable in used]

  def _folder(self, settings: Settings) -> Path:
    return artifacts.claim(artifacts.root(settings), self._name, self._title, holder=id(self))

  def _run_compiled(self, compiled: CompiledCall, has_excluded_block: bool) -> BackendAnswer:
    """Runs a call on the chosen backend, checks it if that was asked for, and adds to the profile.

    If the function has an excluded block and the backend cannot compile it, the call runs on
    TensorFlow with a warning.
    """
    selection.require(self._options.backend, "Or give @trace another backend.")
    named = NamedBackend.of(self._options.backend)
    runner = compiled.runner(named)
    _, seconds_by_step = runner.compile_facts()
    seconds_before = dict(seconds_by_step)
    refusal = compiled.refusal(named) if has_excluded_block else None
    if refusal:
      self._warn_not_compiled(f"with its excluded block it is {refusal}")
      named = NamedBackend.of("tf")  # On the graph just traced, so the block does not run twice.
      answer = compiled.run(named)
    elif self._options.check:
      # The reference is the plain function (`tf_eager`) if possible, and else the graph (`tf`). The
      # plain function would run an excluded block again, and would not use the frozen values.
      needs_graph_reference = has_excluded_block or self._options.capture_as_const
      answer = self._check(compiled, named, "tf" if needs_graph_reference else "tf_eager")
    else:
      answer = compiled.run(named)
    self._last = compiled
    _, seconds_by_step = runner.compile_facts()
    self._compile_seconds.update(seconds_by_step)
    self._compile_seconds.subtract(seconds_before)
    self._note_call(named.id, answer.seconds)
    return answer

  def _check(self, compiled: CompiledCall, named: NamedBackend, reference: str) -> BackendAnswer:
    """Compares a call with the `reference` backend, and sets `report` whether or not it passes."""
    # The report page keeps one entry for each name. So that a failure is not replaced there, the
    # name differs for another function of the same name, and after each failure.
    name = f"{self._title}{text.describe(tuple(compiled.inputs))}"
    if compiled.folder.name != self._name:
      name += f" in {compiled.folder.name}"
    if self._failures:
      name += f" #{self._failures + 1}"
    named_reference = NamedBackend.of(reference, f"{reference}_ref")
    try:
      self.report, answer = compiled.check(named, named_reference, name)
    except ComparisonError as error:
      self.report = error.report
      self._failures += 1
      raise
    return answer

  def _run_op_by_op(self, call: FlatCall) -> Any:
    start = time.perf_counter()
    tensors = [tf.convert_to_tensor(array) for array in call.inputs]
    result = call.eager(*tensors)
    self._note_call("tf_eager", time.perf_counter() - start)
    return result

  def _warn_not_compiled(self, reason: str) -> None:
    """Warns that the backend did not run this call, and makes a check inconclusive."""
    backend = self._options.backend
    summary = f"ran op by op on TensorFlow, not on {backend}, and nothing was compared: {reason}"
    warnings.warn(f"{self._name} {summary}", RuntimeWarning, stacklevel=2)
    if self._options.check:
      outcomes = {backend: Outcome(backend, Status.INCONCLUSIVE, summary=summary)}
      reference = Outcome("tf_eager_ref", Status.MATCH)
      self.report = Report(self._title, self._name, self._name, reference, outcomes)

  def _note_call(self, backend: str, seconds: float | None) -> None:
    if self._options.profiling:
      self._calls.append({"backend": backend, "seconds": seconds})

  def get_profile(self) -> dict[str, Any]:
    """Returns `{"profiler": {"traces": n, "compile": {step: seconds}, "calls": [...]}}`.

    Each call is a dict of the `backend` that really ran it and its `seconds`.
    """
    if not self._options.profiling:
      raise RuntimeError(f"{self._name} has no profile. Use @trace(profiling=True).")
    calls = [dict(call) for call in self._calls]
    return {
      "profiler": {"traces": self._traces, "compile": dict(self._compile_seconds), "calls": calls}
    }

  def dump(self, destination: dumping.Destination, *, overwrite: bool = False) -> str:
    """Writes the program for the last call's shapes, and returns the name of its function.

    Args:
      destination: A path or a binary file, for a `.vmfb` from IREE or a `.tflite` from LiteRT.
      overwrite: Whether to replace a file that is at that path.
    """
    dumping.check_destination(destination, overwrite)
    last = self._last
    if last is None:
      raise RuntimeError(f"{self._name} has no program to dump. Call it first, with symbolic=True.")
    # Only a graph that has met an excluded block is missing from the cache.
    if not any(entry.traced is last.traced for entry in self._cache.values()):
      raise RuntimeError(
        f"A program of {self._name} would keep one branch of its excluded block for ever. "
        "Dump a function that has no such block."
      )
    with _call_lock:
      named = NamedBackend.of(self._options.backend)
      program = dumping.compile_alone(last.traced, last.inputs, named, last.settings)
    dumping.write(program.content, destination)
    return program.function_name


def trace(
  function: Callable[..., Any] | None = None,
  *,
  backend: str = "iree_llvmcpu",
  check: bool = False,
  rtol: float | None = None,
  atol: float | None = None,
  symbolic: bool = True,
  capture_as_const: bool = False,
  profiling: bool = False,
) -> Any:
  """A decorator: runs a plain function of tensors compiled, traced once for each set of shapes.

  Args:
    backend: Where it runs.
    check: Compare each result with that of the plain function, `__wrapped__`. A difference raises
      an `AssertionError` whose `report` has the diagnosis.
    rtol, atol: The tolerance of that check.
    symbolic: With False it is not compiled but runs op by op, so that values can be read inside.
    capture_as_const: Keep the values that captured variables and tensors have when it is traced.
    profiling: Collect the timings that `get_profile()` returns.
  """
  if not symbolic and (check or capture_as_const):
    raise ValueError(
      "With symbolic=False nothing is compiled, so there is nothing to check or to freeze. "
      "Leave out check and capture_as_const."
    )
  options = _Options(
    backend=backend,
    check=check,
    tolerance=Tolerance(rtol, atol),
    symbolic=symbolic,
    capture_as_const=capture_as_const,
    profiling=profiling,
  )

  def decorate(function: Callable[..., Any]) -> TracedFunction:
    if not callable(function):
      raise TypeError(f"@trace needs a function, not {function!r:.80}. Give options by keyword.")
    return TracedFunction(function, options)

  return decorate if function is None else decorate(function)
