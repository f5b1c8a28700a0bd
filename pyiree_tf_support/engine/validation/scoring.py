"""One target's answers, batch by batch: its metrics, its worst samples, and what stopped it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pyiree_tf_support.diagnosis.validation_facts import (
  Basis,
  Objection,
  OutputNotGiven,
  OutputOfAnotherType,
)
from pyiree_tf_support.engine.pass_rule.requirements import WITHIN_TOLERANCE, Requirement
from pyiree_tf_support.engine.validation.calls import Call, Outputs, copies_of
from pyiree_tf_support.engine.validation.half_samples import LargestSamples
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.engine.validation.worst import WorstSamples
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import Failure, LinkFailure, Stage, Status, UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import dtypes, text
from pyiree_tf_support.values.metrics import OutputMetrics
from pyiree_tf_support.values.origin import UNKNOWN, Origin
from pyiree_tf_support.values.output_batch import SampleErrors
from pyiree_tf_support.values.tolerance import BY_DTYPE


class Stop(NamedTuple):
  """The call on which a target or the reference failed, and how."""

  call: Call
  failure: Failure


class Score:
  """What one target has done so far. It is asked nothing more after its first failure.

  Attributes:
    basis: What the target is held to.
    requirements: Those that were stated, and any tolerance as one more.
    origins: What kind of thing each output is, as far as the reference knows.
    largest: Its samples with the largest values, if it computes in half precision.
    stop: Where and how it failed, if it did.
    delegate_failure: Why it could not run with its delegate. The figures are then without that.
    batch_failure: Why it takes one sample at a time, although its batch size is open.
    wrong_state: How a repeated call showed state that only one side has, if it did.
    first_wrong: How many samples it had answered before the first that is out of tolerance.
    clipped_values, quantized_values: The sums of those in its answers.
  """

  def __init__(
    self, target: ValidationTarget, request: Request, stated: Sequence[Requirement]
  ) -> None:
    self.target = target
    self.basis = Basis.RETRAINED if request.retrained else Basis.SAME_MODEL
    self._own_metrics = request.metrics
    self.tolerance = request.tolerance.otherwise(target.traits.tolerance)
    self.requirements = list(stated)
    if self.tolerance != BY_DTYPE:
      self.requirements.append(WITHIN_TOLERANCE)
    self.origins: Mapping[str, Origin] = {}
    self.outputs: dict[str, OutputMetrics] = {}
    self.worst: dict[str, WorstSamples] = {}
    self.largest = LargestSamples()
    self.stop: Stop | None = None
    self.delegate_failure: Failure | None = None
    self.batch_failure: Failure | None = None
    self.wrong_state: Objection | None = None
    self.first_wrong: int | None = None
    self.samples = 0
    self.clipped_values = 0
    self.quantized_values = 0

  @property
  def was_cut_off(self) -> bool:
    """Whether what stopped it is the link to its worker, which says nothing of the target."""
    return self.stop is not None and isinstance(self.stop.failure, LinkFailure)

  def answer(self, call: Call) -> TargetAnswer | None:
    """Returns the target's answer to a call, without scoring it.

    If the target fails, this sets `stop` and returns None, as it then does for every later call.
    """
    return self.collect(call, lambda: answer_of(self.target, call))

  def collect(self, call: Call, answer: Callable[[], TargetAnswer]) -> TargetAnswer | None:
    """As `answer`, for a call that may be under way. `answer()` gives or raises what came of it."""
    if self.stop:
      return None
    try:
      return answer()
    except UsageError:
      raise
    except Exception as error:
      self.stop = Stop(call, Failure.of(error))
      return None

  def try_a_batch(self, call: Call) -> None:
    """Tries a batch on a user's file, to see whether the file takes only single samples.

    Some quantisers leave the batch size open, and then build a size of 1 into the file. If the
    batch fails twice, this sets `batch_failure` and clears `stop`, so that scoring can go on.
    """
    traits = self.target.traits
    if self.stop or not (traits.is_prebuilt and traits.can_be_read):
      return
    self.answer(call)  # Sets `stop` if the target fails.
    first_stop = self.stop
    if first_stop is None or self.was_cut_off:
      return
    self._start_over()
    if self.answer(call) is not None:  # So the batch is not the cause, and the failure stands.
      self.stop = first_stop
      return
    if self.was_cut_off:
      return
    self._start_over()
    self.batch_failure = first_stop.failure

  def go_on_without_the_delegate(self) -> None:
    """After a failure on the first call, switches to the same file without its delegate.

    A delegate turns down files that the runtime takes. If the call works without it, this
    replaces `target`, moves the failure to `delegate_failure`, and clears `stop`.
    """
    undelegated = self.target.without_delegate()
    if not undelegated or not self.stop or self.was_cut_off:
      return
    try:
      answer_of(undelegated, self.stop.call)
    except Exception:  # So the delegate is not the cause, and the first failure stands.
      return
    self.target = undelegated
    self.delegate_failure = self.stop.failure
    self._start_over()

  def _start_over(self) -> None:
    self.target.reset()
    self.stop = None

  def check_types(self, call: Call, expected: Outputs, actual: Outputs) -> bool:
    """Returns whether each output has the right dtype and shape, and sets `stop` if one has not."""
    misfit = _first_misfit(expected, actual)
    if misfit:
      self.stop = Stop(call, Failure(Status.MISMATCH, Stage.RUN, sentences.sentence(misfit)))
    return misfit is None

  def add(self, call: Call, expected: Outputs, answer: TargetAnswer) -> None:
    """Scores the target's answer to one batch."""
    if not self.check_types(call, expected, answer.outputs):
      return
    self.clipped_values += answer.clipped_values
    self.quantized_values += answer.quantized_values
    name_of = call.samples.name if self.basis == Basis.RETRAINED else None
    for name in expected:
      if name not in self.outputs:
        origin = self.origins.get(name, UNKNOWN)
        self.outputs[name] = OutputMetrics(self.tolerance, self._own_metrics, origin)
        self.worst[name] = WorstSamples(name)
      expected_rows = call.rows(name, expected[name])
      actual_rows = call.rows(name, answer.outputs[name])
      errors = self.outputs[name].add(expected_rows, actual_rows, call.samples.labels, name_of)
      errors = self._ranked(name, errors)
      self.worst[name].add(call.samples, errors, expected_rows, actual_rows)
      if self.first_wrong is None and errors.is_wrong.any():
        self.first_wrong = self.samples
    if self.target.traits.is_in_half_precision:
      self.largest.add(call.samples, [call.rows(name, expected[name]) for name in expected])
    self.samples += len(call.samples)

  def _ranked(self, name: str, errors: SampleErrors) -> SampleErrors:
    """Returns the errors of an output's latest batch, by which its worst samples are chosen."""
    return errors

  def _figures_of(self, name: str) -> dict[str, float]:
    output = self.outputs[name]
    figures = output.results()
    is_asked_for = any(each.metric == "worst_class_accuracy" for each in self.requirements)
    if output.accuracy and is_asked_for:
      figures.setdefault("worst_class_accuracy", output.accuracy.worst_class_accuracy)
    return figures

  def results(self) -> dict[str, dict[str, float]]:
    """Returns the value of each metric, by output."""
    figures = {name: self._figures_of(name) for name in self.outputs}
    file_bytes = self.target.file_bytes()
    if file_bytes:
      for values in figures.values():
        values.setdefault("size_bytes", file_bytes)
    # Any vector has a largest element, but that is shown only for class scores, or when asked for.
    for asked in self.requirements:
      if asked.metric != "top1_agreement" or asked.outputs(figures) or self.basis == Basis.LABELS:
        continue
      for name, output in self.outputs.items():
        if asked.may_be_for(name) and output.top1_agreement is not None:
          figures[name]["top1_agreement"] = output.top1_agreement
    return figures


def answer_of(target: ValidationTarget, call: Call) -> TargetAnswer:
  """Asks a target so that it shares no memory with the reference, or with its next answer."""
  if not target.may_reuse_arrays:
    return target.answer(call)
  answer = target.answer(call.copied())
  return dataclasses.replace(answer, outputs=copies_of(answer.outputs))


def _first_misfit(expected: Outputs, actual: Outputs) -> Fact | None:
  """Returns a fact about the first output that is missing, or has another dtype or shape."""
  for name, right in expected.items():
    if name not in actual:
      return OutputNotGiven(name)
    given = actual[name]
    has_the_dtype = dtypes.dtype_name(given.dtype) == dtypes.dtype_name(right.dtype)
    if not has_the_dtype or given.shape != right.shape:
      return OutputOfAnotherType(
        output=name,
        aspect="shape" if has_the_dtype else "dtype",
        actual=text.describe(given),
        expected=text.describe(right),
      )
  return None
