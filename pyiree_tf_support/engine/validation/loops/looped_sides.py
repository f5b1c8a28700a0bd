"""A reference and a target whose one method is the user's loop."""

import dataclasses
from collections.abc import Callable, Sequence

from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.diagnosis.loop_facts import LoopDoesNotEnd, LoopFailsOnTheseAnswers
from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs, StepSide
from pyiree_tf_support.engine.validation.loops import returned, user_loop
from pyiree_tf_support.engine.validation.loops.user_loop import MAX_CALLS, LoopError, TooManyCalls
from pyiree_tf_support.engine.validation.loops.watch import LoopWatch
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.specs import Interface, OutputSpec
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import BackendError, Stage, Status
from pyiree_tf_support.values import dtypes

# A ruined file may never end a generation. It gets this many times the reference's calls.
_CALLS_FACTOR = 20
# However few those are, it gets this many, since a sound file may take another, longer turn.
_LEAST_CALLS_ALLOWED = 5000


def has_a_module(reference: Reference) -> bool:
  """Whether a reference answers a loop's calls. Any other knows only what the loop returns."""
  return reference.kind in (ReferenceKind.MODEL, ReferenceKind.FILE)


class LoopReference(Reference):
  """The loop on a model or a file, or else what it should return."""

  may_reuse_arrays = False

  def __init__(self, inner: Reference, watch: LoopWatch) -> None:
    self._inner = inner
    self._watch = watch
    self._names: list[str] = []
    self.id = inner.id
    self.name = inner.name
    self.kind = inner.kind
    self.specs = user_loop.specs_of(watch.loop.given)
    self.shows_state = has_a_module(inner)
    self.is_the_targets_file = inner.is_the_targets_file

  def answer(self, call: Call) -> Outputs:
    inner = self._inner
    if has_a_module(inner):
      outputs = self._watch.run(self.id, StepSide(inner.answer, inner.reset), call)
    else:
      outputs = inner.answer(call)
    self.has_other_pixels = inner.has_other_pixels
    self.has_low_precision = inner.has_low_precision
    self.gives_float16 = inner.gives_float16
    self.was_run_in_float32 = inner.was_run_in_float32
    if not self._names:
      self._names = list(outputs)
      specs = [OutputSpec(dtypes.dtype_name(array.dtype)) for array in outputs.values()]
      self.specs = dataclasses.replace(self.specs, outputs=specs)
    return outputs

  def interface(self) -> Interface:
    inputs = [wanted.names[0] for wanted in self.specs.inputs]
    return {
      "functions": [self.specs.name],
      "others": [],
      "inputs": {"names": [inputs]},
      "outputs": {"names": [self._names]},
    }

  def observe(self, target_id: str, call: Call, expected: Outputs, actual: Outputs) -> None:
    self._inner.observe(target_id, call, expected, actual)
    self._watch.compare(target_id, self.id, expected, actual)

  def aligned(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
    expected, actual = dict(expected), dict(actual)
    if self.kind != ReferenceKind.LABELS:
      for name in expected.keys() & actual.keys():
        expected[name], actual[name] = returned.of_one_length(expected[name], actual[name])
    return expected, actual

  def check_use(self, samples: int, carries_state: bool) -> None:
    self._inner.check_use(samples, carries_state)
    self._watch.require_dependence()


class LoopTarget(ValidationTarget):
  """The loop on a target, which answers each of its calls.

  It runs in no lane, since a user's loop may share random generators and more with itself.
  """

  may_reuse_arrays = False

  def __init__(self, inner: ValidationTarget, watch: LoopWatch, reference_id: str) -> None:
    self._inner = inner
    self._watch = watch
    self._reference_id = reference_id
    self.id = inner.id
    self.settings = inner.settings
    self.traits = dataclasses.replace(inner.traits, runs_apart=False)
    self._on_step: Callable[[Call], None] = lambda _: None
    self._on_reset: Callable[[], None] = lambda: None

  def tell_steps(self, on_step: Callable[[Call], None], on_reset: Callable[[], None]) -> None:
    self._on_step, self._on_reset = on_step, on_reset

  def _reset_inner(self) -> None:
    self._inner.reset()
    self._on_reset()

  def answer(self, call: Call) -> TargetAnswer:
    quantized = 0
    clipped = 0

    def answer_step(step: LoopStep) -> Outputs:
      nonlocal quantized, clipped
      answer = self._inner.answer(step)
      self._on_step(step)
      quantized += answer.quantized_values
      clipped += answer.clipped_values
      return answer.outputs

    outputs = self._run(StepSide(answer_step, self._reset_inner), call)
    return TargetAnswer(outputs, quantized_values=quantized, clipped_values=clipped)

  def _run(self, side: StepSide, call: Call) -> Outputs:
    """Runs the loop. If it has worked on the reference, an error in it ends only this target."""
    on_reference = self._watch.latest.get(self._reference_id)
    if on_reference is None:
      return self._watch.run(self.id, side, call)
    allowed = min(max(_CALLS_FACTOR * on_reference.count, _LEAST_CALLS_ALLOWED), MAX_CALLS)
    try:
      return self._watch.run(self.id, side, call, allowed)
    except TooManyCalls:
      endless = LoopDoesNotEnd(allowed, on_reference.count)
      raise BackendError(Status.MISMATCH, Stage.RUN, sentences.sentence(endless)) from None
    except LoopError as error:
      why = sentences.sentence(LoopFailsOnTheseAnswers(str(error)))
      raise BackendError(Status.INCONCLUSIVE, Stage.RUN, why) from error

  def file_bytes(self) -> int | None:
    return self._inner.file_bytes()

  def programs(self) -> Sequence[Program]:
    return self._inner.programs()

  def provenance(self) -> dict[str, str | None] | None:
    return self._inner.provenance()

  def steps_by_method(self) -> tuple[ValidationTarget, list[list[Call]]]:
    by_method: dict[str, list[Call]] = {}
    for step in self._watch.drawn:
      by_method.setdefault(step.made.method, []).append(step)
    return self._inner, list(by_method.values())

  def without_delegate(self) -> ValidationTarget | None:
    undelegated = self._inner.without_delegate()
    return LoopTarget(undelegated, self._watch, self._reference_id) if undelegated else None
