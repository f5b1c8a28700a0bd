"""One target's answers, batch by batch: its metrics, its worst samples, and what stopped it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pyiree_tf_support.diagnosis.validation_facts import (
  Basis,
  Objection,
  OutputNotGiven,
  OutputOfAnotherType,
)
from pyiree_tf_support.engine.pass_rule.requirements import WITHIN_TOLERANCE, Requirement
from pyiree_tf_support.engine.pass_rule.task_rule import TaskFindings
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.validation import task_scoring
from pyiree_tf_support.engine.validation.calls import Call, Outputs, copies_of
from pyiree_tf_support.engine.validation.half_samples import LargestSamples
from pyiree_tf_support.engine.validation.label_reading import LabelReader
from pyiree_tf_support.engine.validation.overflow_watch import OverflowWatch
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.engine.validation.task_scoring import TaskScore
from pyiree_tf_support.engine.validation.worst import WorstSample, WorstSamples
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import Failure, LinkFailure, Stage, Status, UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import dtypes, text
from pyiree_tf_support.values.class_table import ClassTable
from pyiree_tf_support.values.intervals import Interval
from pyiree_tf_support.values.metrics import OutputMetrics
from pyiree_tf_support.values.origin import UNKNOWN, Origin
from pyiree_tf_support.values.output_batch import SampleErrors
from pyiree_tf_support.values.tolerance import BY_DTYPE

_Figure = TypeVar("_Figure")


class Stop(NamedTuple):
  """The call on which a target or the reference failed, and how."""

  call: Call
  failure: Failure


class Score:
  """What one target has done so far. It is asked nothing more after its first failure.

  Args:
    labels: What has read the labels.
    class_names: By each class's number, if they are known.

  Attributes:
    basis: What the target is held to.
    requirements: Those that were stated, and any tolerance as one more.
    origins: What kind of thing each output is, as far as the reference knows.
    tasks: One for each that was asked for, from the first batch on.
    suggested_task: The one that its outputs look like, if none was asked for.
    largest: Its samples with the largest values, if it computes in half precision.
    overflows: Looks for one that its runtime hides.
    stop: Where and how it failed, if it did.
    delegate_failure: Why it could not run with its delegate. The figures are then without that.
    batch_failure: Why it takes one sample at a time, although its batch size is open.
    wrong_state: How a repeated call showed state that only one side has, if it did.
    latest_errors: By output, those of the latest batch.
    first_wrong: How many samples it had answered before the first that is out of tolerance.
    clipped_values, quantized_values: The sums of those in its answers.
  """

  def __init__(
    self,
    target: ValidationTarget,
    request: Request,
    stated: Sequence[Requirement],
    labels: LabelReader,
    class_names: Sequence[str],
  ) -> None:
    self.target = target
    self.class_names = class_names
    self._labels = labels
    self._choices = request.tasks()
    self._own_names = list(request.metrics)
    self.tasks: list[TaskScore] = []
    self.suggested_task: str | None = None
    self.basis = Basis.RETRAINED if request.retrained else Basis.SAME_MODEL
    self._own_metrics = request.metrics
    self.tolerance = request.tolerance.otherwise(target.traits.tolerance)
    self.requirements = list(stated)
    if self.tolerance != BY_DTYPE:
      self.requirements.append(WITHIN_TOLERANCE)
    self.origins: Mapping[str, Origin] = {}
    self.outputs: dict[str, OutputMetrics] = {}
    self.worst: dict[str, WorstSamples] = {}
    self.latest_errors: dict[str, SampleErrors] = {}
    self.largest = LargestSamples()
    answers_steps, _ = target.steps_by_method()
    self.overflows = OverflowWatch(answers_steps)
    target.tell_steps(self.overflows.follow, self.overflows.reset)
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
    all_expected = {name: call.rows(name, expected[name]) for name in expected}
    all_actual = {name: call.rows(name, answer.outputs[name]) for name in expected}
    if not self.samples:
      self._begin_tasks(all_expected)
    for task in self.tasks:
      task.add(call, None if self.basis == Basis.LABELS else all_expected, all_actual)
      all_expected = task.task.without_undefined(all_expected)
      all_actual = task.task.without_undefined(all_actual)
    for name in expected:
      if name not in self.outputs:
        origin = self.origins.get(name, UNKNOWN)
        self.outputs[name] = OutputMetrics(
          self.tolerance, self._own_metrics, origin, self._decides(name)
        )
        self.worst[name] = WorstSamples(name)
      expected_rows, actual_rows = all_expected[name], all_actual[name]
      labels = call.samples.labels if self._may_have_an_accuracy(name) else None
      errors = self.outputs[name].add(
        expected_rows, actual_rows, labels, name_of, any_labels=call.samples.labels
      )
      errors = self.latest_errors[name] = self._ranked(name, errors)
      self.worst[name].add(call.samples, errors, expected_rows, actual_rows)
      if self.first_wrong is None and errors.is_wrong.any():
        self.first_wrong = self.samples
    if self.target.traits.is_in_half_precision:
      self.largest.add(call.samples, list(all_expected.values()))
    self.samples += len(call.samples)

  def _begin_tasks(self, first: Outputs) -> None:
    """Makes each task from the first batch. With none, it looks for one to suggest."""
    for choice in self._choices:
      offered = task_scoring.offered_to(choice, self._choices, first)
      setup = task_scoring.setup_of(offered, self.origins, choice.options, self.class_names)
      is_labelled = choice.wants_labels and choice.name in self._labels.takers
      self.tasks.append(TaskScore(choice, setup, is_labelled))
    if not self._choices and not self._is_plainly_a_classifier(first):
      self.suggested_task = kinds.suggestion(task_scoring.setup_of(first, self.origins, {}))

  def _is_plainly_a_classifier(self, first: Outputs) -> bool:
    """Whether the one output is a softmax of a vector. Then no task need be loaded to suggest."""
    if len(first) != 1:
      return False
    ((name, rows),) = first.items()
    origin = self.origins.get(name, UNKNOWN)
    return origin.is_from_softmax and (origin.is_from_a_vector or rows.ndim == 2)

  def task_of(self, name: str) -> TaskScore | None:
    return next((each for each in self.tasks if name in each.task.outputs), None)

  def _decides(self, name: str) -> bool | None:
    """Whether an output chooses classes, if its task settles that."""
    score = self.task_of(name)
    if score and score.classifies:
      return True
    return False if score and score.task.name in kinds.WITHOUT_DECISIONS else None

  def _may_have_an_accuracy(self, name: str) -> bool:
    score = self.task_of(name)
    if score:
      return score.is_labelled and score.classifies
    return self._labels.are_classes and kinds.CLASSIFICATION not in self._labels.takers

  def findings(self) -> list[TaskFindings]:
    """Returns what each task has found. Classification's figures are those of its outputs."""
    others = [each for each in self.tasks if not each.classifies]
    return [each.findings(has_reference=self.basis != Basis.LABELS) for each in others]

  def intervals(self) -> dict[str, dict[str, Interval]]:
    """Returns the 95% interval of each drop, and of the accuracy itself, by output."""
    found: dict[str, dict[str, Interval]] = {}
    for name, output in self.outputs.items():
      if output.accuracy:
        found[name] = {"accuracy": output.accuracy.interval()}
        if self.basis != Basis.LABELS:
          found[name]["accuracy_drop"] = output.accuracy.drop_interval()
    for task in self.findings():
      if intervals := self._less_own(task.intervals):
        found[task.lead] = intervals
    return found

  def class_tables(self) -> dict[str, ClassTable]:
    """Returns how each class has fared, for each output that has classes and a truth."""
    has_reference = self.basis != Basis.LABELS
    found = {each.lead: each.findings(has_reference).class_table for each in self.tasks}
    for name, output in self.outputs.items():
      if output.accuracy:
        are_for_another_output = output.classes and output.classes != len(self.class_names)
        names = () if are_for_another_output else self.class_names
        found[name] = output.accuracy.class_table("accuracy", names, has_reference)
    return {name: table for name, table in found.items() if table}

  def worst_of_each(self) -> dict[str, WorstSample]:
    """Returns each output's worst sample, by its task's measure if any, unless it has no error."""
    found = {}
    for name, kept in self.worst.items():
      task = self.task_of(name)
      if not task or not task.worst.by_error:
        found[name] = kept.by_error[0]
      elif name == task.lead:
        found[name] = task.worst.by_error[0]
    return {name: sample for name, sample in found.items() if sample.error > 0}

  def _less_own(self, of_a_task: Mapping[str, _Figure]) -> dict[str, _Figure]:
    """Leaves out the figures whose names the user's own metrics have taken."""
    return {name: figure for name, figure in of_a_task.items() if name not in self._own_names}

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
    for task in self.tasks:
      if task.lead in figures:
        figures[task.lead] |= self._less_own(task.figures())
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
