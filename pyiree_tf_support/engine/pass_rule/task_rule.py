"""Lines 4 and 5 of the pass rule for a task, which has judged its own parts."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

from pyiree_tf_support.diagnosis import task_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.values import task_metrics
from pyiree_tf_support.values.class_table import ClassRow, ClassTable
from pyiree_tf_support.values.intervals import Interval

# With fewer samples than this, even a ruined model may show no significant drop.
_LEAST_SAMPLES = 10
# A class with fewer samples, boxes or pixels than this may vanish by chance.
_LEAST_OF_A_CLASS = 15
# An old model does well on a class from this score on, out of 1.
_GOOD_SCORE = 0.5
# A new one has lost that class if it keeps less than this share of the score.
_KEPT_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class TaskFindings:
  """What one task has found of a target. `Task` says what each of these means.

  Attributes:
    metrics: Those that it has worked out, with the one to show first.
    is_labelled: It has had labels.
  """

  name: str
  outputs: Sequence[str]
  metrics: Sequence[str]
  figures: Mapping[str, float]
  intervals: Mapping[str, Interval]
  replaces_elements: bool
  is_labelled: bool
  lost_parts: Sequence[Objection]
  missed_floors: Sequence[Objection]
  class_table: ClassTable | None
  spares_only_lost_precision: bool = False
  missed_float32_floors: Sequence[Objection] = ()

  @property
  def lead(self) -> str:
    """The output under which its figures are listed."""
    return self.outputs[0]


def not_required(task: TaskFindings) -> Objection:
  """Returns the objection that a task with labels alone lacks a requirement."""
  metric = task.metrics[0]
  return facts.TaskMetricNotRequired(task.lead, metric, task.figures.get(metric, math.nan))


def drops(task: TaskFindings, samples: int) -> list[Objection]:
  """Objects if a retrained target is worse at a task, overall or in a class, or if none can say."""
  return [*_overall_drop(task, samples), *_lost_classes(task)]


def _overall_drop(task: TaskFindings, samples: int) -> Iterator[Objection]:
  measured = [metric for metric in task.metrics if task_metrics.drop_of(metric) in task.intervals]
  intervals = {metric: task.intervals[task_metrics.drop_of(metric)] for metric in measured}
  fallen = [metric for metric, interval in intervals.items() if interval.is_significant]
  if fallen:
    metric = fallen[0]  # The others mostly fall with it.
    before = task.figures[task_metrics.reference_of(metric)]
    yield facts.TaskMetricFell(
      task.lead, metric, before=before, after=task.figures[metric], drop=intervals[metric]
    )
  elif samples < _LEAST_SAMPLES or not measured or not intervals[measured[0]].is_bounded:
    yield facts.TaskDropUnknown(task.lead, (measured or task.metrics)[0], samples)


def _lost_classes(task: TaskFindings) -> Iterator[Objection]:
  if task.class_table:
    lost = tuple(row for row in task.class_table.rows if _is_lost(row))
    if lost:
      yield facts.TaskClassesFell(task.lead, task.class_table.metric, lost)


def _is_lost(row: ClassRow) -> bool:
  if row.reference is None or row.count < _LEAST_OF_A_CLASS:
    return False
  return row.reference >= _GOOD_SCORE and row.score < _KEPT_SHARE * row.reference
