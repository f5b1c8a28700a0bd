"""One graph of a `@trace` function, as a module that the engine can compile and compare."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.models.variables import to_array, variables_of
from pyiree_tf_support.support import tf_internals
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import TracedModule, unrecorded
from pyiree_tf_support.values.tolerance import Tolerance

# The methods that move variables' values into a backend, and out of it.
_SET = "set_captured_variables"
_GET = "changed_variables"


@contextlib.contextmanager
def values_in(variables: Sequence[tf.Variable], values: Sequence[Any]) -> Iterator[None]:
  """Assigns `values` to the variables for the length of a block, and then restores them."""
  originals = [variable.read_value() for variable in variables]
  try:
    for variable, value in zip(variables, values, strict=True):
      variable.assign(value)
    yield
  finally:
    for variable, value in zip(variables, originals, strict=True):
      variable.assign(value)


class Specialization:
  """A `@trace` function's graph for one set of argument shapes and captured values.

  A backend has its own copy of each variable, while the user may assign to the original between
  calls. So the graph is compiled along with methods that move the values in and out.

  Args:
    concrete: The graph, which takes flat tensors. Compiling it never runs the user's Python again.
    eager: The user's function, of the same flat tensors. `tf_eager` runs this in its place.
    frozen: The values to compile in for the variables. With None, they are set for each call.

  Attributes:
    variables: Those that the graph uses. It assigns to those in `written`.
    live: Those whose values are sent with each call.
    initial: The value of each of `variables` that is compiled in.
  """

  def __init__(
    self,
    name: str,
    concrete: tf.types.experimental.ConcreteFunction,
    eager: Callable[..., Any],
    frozen: Sequence[tf.Tensor] | None,
  ) -> None:
    self.name = name
    self.concrete = concrete
    self.variables, self.written = variables_of(concrete)
    self.initial: Sequence[tf.Tensor]
    if frozen is None:
      self.live = self.variables
      self.initial = [variable.read_value() for variable in self.variables]
    else:
      self.live = []
      self.initial = frozen
    positional_specs, _ = concrete.structured_input_signature
    self.specs = list(positional_specs)
    self._runners: dict[Hashable, Runner] = {}
    self._model = self._as_model(eager)

  def _as_model(self, eager: Callable[..., Any]) -> Model:
    """Returns a model with the graph as one method, and `_SET` and `_GET` where they are needed."""
    module = tf_internals.AutoTrackable()
    concrete = self.concrete

    def call(*tensors: tf.Tensor) -> Any:
      return eager(*tensors) if tf.executing_eagerly() else concrete(*tensors)

    def add_method(name: str, function: Callable[..., Any], specs: list[tf.TensorSpec]) -> None:
      vars(module)[name] = tf.function(function, input_signature=specs, autograph=False)

    add_method(self.name, call, self.specs)
    if self.live:
      add_method(_SET, self._set, [tf.TensorSpec(each.shape, each.dtype) for each in self.live])
    if self.written:
      add_method(_GET, lambda: [variable.read_value() for variable in self.written], [])
    model = Model(module)
    model.name = self.name
    model.is_users = False
    return model

  def _set(self, *values: tf.Tensor) -> None:
    for variable, value in zip(self.live, values, strict=True):
      variable.assign(value)

  def runner(self, named: NamedBackend, settings: Settings, folder: Path) -> Runner:
    """Returns the graph on a backend. It is compiled once for each set of options."""
    key = (named.id, named.backend, folder, settings.compile_key())
    if key not in self._runners:
      self._runners[key] = Runner(self._model, named, Job(settings, named.id, folder))
    # Settings outside the key, such as a timeout, may have changed since the runner was made.
    self._runners[key].executable.job.settings = settings
    return self._runners[key]

  def as_compiled(self) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which the variables hold the values that were compiled in.

    Those are `initial`. The engine expects a model's variables to have them between its calls, but
    these variables are the user's, and may have been assigned to since.
    """
    return values_in(self.variables, self.initial)


@dataclasses.dataclass(frozen=True)
class BackendAnswer:
  """One backend's result for a call. `written` has the new value of each assigned variable."""

  result: Any
  written: Sequence[np.ndarray]
  seconds: float | None


class OneCall:
  """A trace function that makes one call, and stores the result in `answers` by backend id.

  It first sends the backend the values that the user's variables had when this object was made.
  Afterwards it reads back the variables that the graph assigns to.
  """

  def __init__(
    self,
    specialization: Specialization,
    inputs: Sequence[np.ndarray],
    tolerance: Tolerance,
  ) -> None:
    self.__name__ = specialization.name
    self.answers: dict[str, BackendAnswer] = {}
    self._specialization = specialization
    self._inputs = inputs
    self._tolerance = dataclasses.asdict(tolerance)
    self._state = [to_array(variable.read_value()) for variable in specialization.live]

  def __call__(self, module: TracedModule) -> None:
    if self._state:
      with unrecorded():
        module._call(_SET, *self._state)
    result = module._call(self.__name__, *self._inputs, **self._tolerance)
    seconds = module._recording.trace.calls[-1].seconds
    # This read is compared, so that a wrong update of a variable fails now. The next call would
    # hide it, since the reference would then start from the wrong value too.
    written = module._call(_GET, **self._tolerance) if self._specialization.written else []
    self.answers[module._module.id] = BackendAnswer(result, written, seconds)
