"""Validating a TensorFlow model by a user's loop."""

from collections.abc import Mapping, Sequence

from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, StepCall, StepSide
from pyiree_tf_support.engine.validation.loops import step_examiner, user_loop
from pyiree_tf_support.engine.validation.loops.user_loop import UserLoop
from pyiree_tf_support.engine.validation.loops.watch import LoopWatch, first_step
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.engine.validation.tensorflow_model import methods
from pyiree_tf_support.engine.validation.tensorflow_model.methods import ValidatedMethod
from pyiree_tf_support.engine.validation.tensorflow_model.model_validation import (
  ModelValidation,
  model_of,
)
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.traces.recording import CallRecord

# The most calls of each method to calibrate on: as many as the samples that may be given for that.
_MAX_CALIBRATION_CALLS = 1000


class ModelLoopValidation(ModelValidation):
  """A validation whose calls the request's loop makes. Its `_method` is the first of those."""

  _loop: UserLoop
  _first_step: LoopStep

  def _begin(self, model: Model) -> None:
    given = user_loop.open_function(self._request.run)
    self._loop = UserLoop(given, self._step_of, self._settings.seed)
    self._feeder = self._new_feeder(model, user_loop.specs_of(given))
    self._feed = self._open(model, ranges=())
    self._first_step, self._feed = first_step(self._loop, self._feeder, self._feed)
    self._method = ValidatedMethod(model, self._first_step.made.method, needs_inputs=False)

  def _step_of(self, call: StepCall, variables: Mapping[str, object]) -> LoopStep:
    model = model_of(self._subject)
    method = call.method
    # A file's only function goes by any name, so a loop that is written for one works here too.
    if method not in model.methods and method in ("__call__", "serving_default"):
      method = methods.choose_method(model, None)
    bound = model.bind(methods.choose_method(model, method), call.args, call.kwargs)
    return LoopStep.of(call._replace(method=method), bound.inputs, bound.graph.template)

  def _first_call(self) -> Call:
    return self._first_step

  def _calls_to_calibrate_on(self, samples: Sequence[Samples]) -> Sequence[Call]:
    runner = self._runners.reference.fresh()
    side = StepSide(lambda step: self._method.run(runner, step, CallRecord()), runner.reinitialize)
    watch = LoopWatch(self._loop, _MAX_CALIBRATION_CALLS)
    for sample in samples:
      watch.run(runner.id, side, self._feeder.call_of(sample))
    return watch.drawn

  def _sides(
    self, reference: Reference, targets: Sequence[ValidationTarget]
  ) -> tuple[Reference, Sequence[ValidationTarget]]:
    return step_examiner.around(reference, targets, self._loop, self._request.jobs)
