"""What is known of a target, on which the pass rule decides."""

import dataclasses
from collections.abc import Mapping, Sequence

from pyiree_tf_support.diagnosis.result import FAILING, OUT_OF_RANGE, Diagnosis, Verdict, Weights
from pyiree_tf_support.diagnosis.validation_facts import Basis, Objection
from pyiree_tf_support.engine.pass_rule.requirements import Figures, Requirement
from pyiree_tf_support.engine.pass_rule.task_rule import TaskFindings
from pyiree_tf_support.values.accuracy import Accuracy
from pyiree_tf_support.values.metrics import OutputMetrics


@dataclasses.dataclass(frozen=True)
class Grounds:
  """What is known of a target that has run on all the samples.

  Attributes:
    metrics: The values of each output's metrics.
    weights: Whether they are the reference's. None if the reference has none to compare.
    diagnosis: What the examination found, if there was anything to examine.
    has_source: The reference is a TensorFlow model, by which a diagnosis can tell rounding.
    of_the_run: What the way in which it was run has shown, or has left in doubt.
    is_made_up: The inputs were generated, so they are no ground for blaming a file's precision.
    basis: What it is held to. With other weights, or no reference, labels decide lines 4 and 5.
    target_is_float32: It is not known to be quantised or in half precision.
    reference_has_low_precision: The reference is, so its own rounding is a part of the error.
    reference_gives_float16, reference_was_run_in_float32: As in `Reference`.
    carries_state: Each sample's answer depends on those before it.
    is_against_file: The reference is another file, and not the source.
    is_against_itself: It is the target's own file, on `cpu`.
    has_other_pixels: As in `Reference`.
    own_kernels_are_right: Whether its worst answers were shown to come from right kernels, for a
      file with quantised activations whose reference is itself on `cpu`. It is None for any other.
    tasks: What each task has found, but for classification, which needs no rule of its own.
  """

  outputs: Mapping[str, OutputMetrics]
  metrics: Figures
  requirements: Sequence[Requirement]
  weights: Weights | None
  diagnosis: Diagnosis | None = None
  has_source: bool = True
  of_the_run: Sequence[Objection] = ()
  is_made_up: bool = False
  basis: Basis = Basis.SAME_MODEL
  target_is_float32: bool = False
  reference_has_low_precision: bool = False
  reference_gives_float16: bool = False
  reference_was_run_in_float32: bool = False
  carries_state: bool = False
  is_against_file: bool = False
  is_against_itself: bool = False
  has_other_pixels: bool = False
  own_kernels_are_right: bool | None = None
  tasks: Sequence[TaskFindings] = ()

  @property
  def verdict(self) -> Verdict | None:
    return Verdict(self.diagnosis.verdict) if self.diagnosis else None

  @property
  def is_all_float32(self) -> bool:
    return self.target_is_float32 and not self.reference_has_low_precision

  @property
  def is_wrong(self) -> bool:
    return self.verdict in FAILING and not self.may_blame_the_inputs

  @property
  def may_blame_the_inputs(self) -> bool:
    """Whether a value is out of float16's range on inputs that were generated."""
    return self.is_made_up and self.verdict in OUT_OF_RANGE

  @property
  def weights_are_in_doubt(self) -> bool:
    """Whether there were weights to confirm, and they were not confirmed."""
    return self.weights not in (Weights.CONFIRMED, None)

  @property
  def is_exact(self) -> bool:
    return not any(output.inexact for output in self.outputs.values())

  @property
  def labelled(self) -> dict[str, Accuracy]:
    """The counts of each output that the labels fit."""
    return {name: output.accuracy for name, output in self.outputs.items() if output.accuracy}

  def requirements_on(self, name: str) -> list[Requirement]:
    """Returns those that limit this output's error, or its task's metric."""
    task = self.task_of(name)
    found = []
    for each in self.requirements:
      listed_under = task.lead if task and each.is_of_a_task else name
      applies = listed_under in each.outputs(self.metrics)
      if applies and each.limits_the_error_of(self.outputs[name]):
        found.append(each)
    return found

  def requirements_on_task(self, task: TaskFindings) -> list[Requirement]:
    """Returns those on a task's metrics. The user's own metric may stand for one."""
    stated = [each for name in task.outputs for each in self.requirements_on(name)]
    return [each for each in stated if each.is_of_a_task or each.is_own]

  def task_of(self, name: str) -> TaskFindings | None:
    return next((task for task in self.tasks if name in task.outputs), None)

  def is_left_to_its_task(self, name: str) -> bool:
    """Whether an output may be right in another order, so that its elements say nothing."""
    task = self.task_of(name)
    if task is None or (self.is_all_float32 and task.spares_only_lost_precision):
      return False
    return task.replaces_elements
