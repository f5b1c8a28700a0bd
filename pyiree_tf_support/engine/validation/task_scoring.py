"""One target's tasks: which outputs each takes, and what each has made of the batches."""

from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.engine.pass_rule.task_rule import TaskFindings
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.tasks.kinds import TaskChoice
from pyiree_tf_support.engine.tasks.task import TaskBatch, TaskSetup
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.worst import WorstSamples
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values.origin import UNKNOWN, Origin
from pyiree_tf_support.values.output_batch import SampleErrors


class TaskScore:
  """One task of one target.

  Attributes:
    lead: The output under which its figures are listed.
    classifies: It is classification, whose figures each output works out for itself.
    is_labelled: The labels are for this task.
    worst: Its worst samples, if the task has its own measure of that.
    latest_badness: That measure, for each sample of the latest batch.
  """

  def __init__(self, choice: TaskChoice, setup: TaskSetup, is_labelled: bool) -> None:
    self.task = kinds.class_of(choice.name)(setup)
    self.is_labelled = is_labelled
    self.classifies = choice.name == kinds.CLASSIFICATION
    self.lead = self.task.outputs[0]
    self.worst = WorstSamples(self.lead)
    self.latest_badness: np.ndarray | None = None
    self._offered = list(setup.first)
    self._names_its_outputs = bool(choice.outputs)
    self._figures: dict[str, float] | None = None
    self._findings: TaskFindings | None = None

  def add(self, call: Call, expected: Outputs | None, actual: Outputs) -> None:
    """Takes outputs that have a row for each sample. With labels alone, `expected` is None."""
    self._figures = None
    self._findings = None
    labels = call.samples.labels if self.is_labelled else None
    if self.is_labelled and labels is None:
      raise UsageError(f"Sample {call.samples.name(0)} has no label. Give one for each sample.")
    batch = TaskBatch(
      expected=None if expected is None else {name: expected[name] for name in self._offered},
      actual={name: actual[name] for name in self._offered},
      labels=labels,
      inputs=call.input_rows(),
      name_of=call.samples.name,
    )
    badness = self.task.add(batch)
    if badness is not None:
      sizes = np.nan_to_num(np.asarray(badness, float), nan=np.inf)
      self.latest_badness = sizes
      errors = SampleErrors(sizes > 0, largest=sizes, for_its_size=sizes, for_its_channel=sizes)
      self.worst.add(call.samples, errors, (expected or actual)[self.lead], actual[self.lead])

  def require_sound_labels(self) -> None:
    if not self.is_labelled:
      return
    try:
      self.task.require_sound_labels()
    except UsageError as error:
      if not self._names_its_outputs:
        raise
      raise UsageError(
        f"{error} If they are for another output, write --task "
        f"{self.lead}={self.task.name}:labels=no."
      ) from error

  def figures(self) -> dict[str, float]:
    """Returns the task's figures. They may be slow, so they are kept until the next batch."""
    if self._figures is None:
      self._figures = self.task.results()
    return self._figures

  def findings(self, has_reference: bool) -> TaskFindings:
    """Returns all that the task has found, which is kept in the same way."""
    if self._findings is None:
      task = self.task
      figures = self.figures()
      self._findings = TaskFindings(
        name=task.name,
        outputs=task.outputs,
        metrics=[metric for metric in task.metrics if metric in figures] or task.metrics,
        figures=figures,
        intervals=task.intervals() if has_reference else {},
        replaces_elements=task.replaces_elements,
        spares_only_lost_precision=task.spares_only_lost_precision,
        is_labelled=self.is_labelled,
        lost_parts=task.lost_parts(),
        missed_floors=task.missed_floors() if has_reference else (),
        missed_float32_floors=task.missed_float32_floors() if has_reference else (),
        class_table=task.class_table(),
      )
    return self._findings


def setup_of(
  first: Outputs,
  origins: Mapping[str, Origin],
  options: Mapping[str, str],
  class_names: Sequence[str] = (),
) -> TaskSetup:
  known = {name: origins.get(name, UNKNOWN) for name in first}
  return TaskSetup(first=first, origins=known, options=options, class_names=class_names)


def offered_to(choice: TaskChoice, among: Sequence[TaskChoice], outputs: Outputs) -> Outputs:
  """Returns the outputs that a choice names, or else those that no other does."""
  for name in choice.outputs:
    if name not in outputs:
      meant = corrections.misspelt(name, outputs)
      raise UsageError(
        f"There is no output {name!r} for --task. There are: {', '.join(outputs)}."
      ).fixed_by(corrections.respelt(name, meant, "task"))
  named = [name for each in among for name in each.outputs]
  names = choice.outputs or [name for name in outputs if name not in named]
  if not names:
    raise UsageError(f"Each output has a task already, so none is left for {choice.name}.")
  return {name: outputs[name] for name in names}
