"""One graph of a `@trace` function, as a module that the engine can compile and compare."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.models.graph import to_array, variables_of
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support import tf_internals
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import TracedModule, unrecorded

_SET, _GET = "set_captured_variables", "changed_variables"


@contextlib.contextmanager
def values_in(variables: Sequence[tf.Variable], values: Sequence[Any]) -> Iterator[None]:
  """Lends variables other values. They are the user's, so they get their own back."""
  own = [variable.read_value() for variable in variables]
  try:
    for variable, value in zip(variables, values, strict=True):
      variable.assign(value)
    yield
  finally:
    for variable, value in zip(variables, own, strict=True):
      variable.assign(value)


class Specialization:
  """A traced graph, with methods that move its variables' values in and out.

  Args:
    concrete: The graph, which takes flat tensors. Compiling it never runs the user's Python again.
    eager: The user's function, of the same flat tensors. `tf_eager` runs this in its place.
    frozen: The values to compile in for the variables. With None, they are set for each call.
  """

  def __init__(
    self, name: str, concrete: Any, eager: Callable[..., Any], frozen: Sequence[Any] | None
  ) -> None:
    self.name, self.concrete = name, concrete
    self.variables, self.written = variables_of(concrete)
    self.live = self.variables if frozen is None else []
    self.initial = [v.read_value() for v in self.variables] if frozen is None else frozen
    self.specs = list(concrete.structured_input_signature[0])
    self._runners: dict[object, Runner] = {}

    def call(*tensors: tf.Tensor) -> Any:
      return eager(*tensors) if tf.executing_eagerly() else concrete(*tensors)

    methods: dict[str, Any] = {name: (call, self.specs)}
    if self.live:
      methods[_SET] = (self._set, [tf.TensorSpec(v.shape, v.dtype) for v in self.live])
    if self.written:
      methods[_GET] = (lambda: [variable.read_value() for variable in self.written], [])
    module = tf_internals.AutoTrackable()
    for method, (function, specs) in methods.items():
      vars(module)[method] = tf.function(function, input_signature=specs, autograph=False)
    self._model = Model(module)
    self._model.name, self._model.is_users = name, False

  def _set(self, *values: tf.Tensor) -> None:
    for variable, value in zip(self.live, values, strict=True):
      variable.assign(value)

  def runner(self, named: NamedBackend, settings: Settings, folder: Path) -> Runner:
    key = (named.id, named.backend, folder, settings.compile_key())
    if key not in self._runners:
      self._runners[key] = Runner(self._model, named, Job(settings, named.id, folder))
    self._runners[key].executable.job.settings = settings
    return self._runners[key]

  def as_compiled(self) -> contextlib.AbstractContextManager[None]:
    """The engine needs a model's variables to hold their initial values between its calls."""
    return values_in(self.variables, self.initial)


@dataclasses.dataclass(frozen=True)
class Answer:
  """What one backend made of a call. `written` has the new value of each changed variable."""

  result: Any
  written: Sequence[np.ndarray]
  seconds: float | None


class OneCall:
  """The trace function of one call. It keeps each backend's answer."""

  def __init__(
    self,
    specialization: Specialization,
    inputs: Sequence[np.ndarray],
    tolerance: dict[str, float | None],
  ) -> None:
    self.__name__ = specialization.name
    self.answers: dict[str, Answer] = {}
    self._specialization, self._inputs, self._tolerance = specialization, inputs, tolerance
    self._state = [to_array(variable.read_value()) for variable in specialization.live]

  def __call__(self, module: TracedModule) -> None:
    if self._state:
      with unrecorded():
        module._call(_SET, *self._state)
    result = module._call(self.__name__, *self._inputs, **self._tolerance)
    seconds = module._recording.trace.calls[-1].seconds
    # A wrong update must fail now. On the next call the reference would start from it too.
    written = module._call(_GET, **self._tolerance) if self._specialization.written else []
    self.answers[module._module.id] = Answer(result, written, seconds)
