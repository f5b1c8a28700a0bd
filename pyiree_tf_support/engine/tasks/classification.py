"""Classification: each sample has one class, which an output chooses.

Any output with labels has an accuracy, and any that is known to hold class scores has the floors
and the lost classes of the pass rule. So this task adds no limit of its own. It says which outputs
are class scores, insists on labels that go with the samples, and gives a table with no labels too.
"""

from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.datasets import label_files
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import classes, dtypes, text
from pyiree_tf_support.values.accuracy import Accuracy
from pyiree_tf_support.values.class_table import ClassTable
from pyiree_tf_support.values.intervals import Interval

# A class's number must be below this, so that it is sure to fit in int64.
_CLASS_NUMBER_LIMIT = 2**62
OTHER_TASKS = (
  "If they are no classes, say what they are with --task: regression for numbers, segmentation "
  "for masks, detection for boxes, or tokens."
)


class ClassificationTask(Task):
  """Takes each output that has one class, one score or one vector of scores for a sample."""

  name = "classification"
  metrics = ("accuracy",)

  def __init__(self, setup: TaskSetup) -> None:
    if setup.options:
      raise UsageError(f"classification has no option {next(iter(setup.options))!r:.40}.")
    self.outputs = [name for name, rows in setup.first.items() if _chooses_one_class(rows)]
    if not self.outputs:
      have = ", ".join(f"{name} is {text.describe(rows)}" for name, rows in setup.first.items())
      raise UsageError(
        f"classification needs a class, or a score for each, for every sample, but {have}. For a "
        "class at each position, use --task segmentation or --task tokens."
      )
    self._class_names = setup.class_names
    self._agreement: Accuracy | None = None  # With the reference's choices as the labels.

  @classmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    return classes_of(given, count, may_be_text=True)

  def add(self, batch: TaskBatch) -> None:
    if batch.expected is None or batch.labels is not None:
      return
    expected, actual = batch.expected[self.outputs[0]], batch.actual[self.outputs[0]]
    if dtypes.is_inexact(expected.dtype) and expected[0].size == 1:
      return  # A lone score's threshold is not known until the end.
    truth = _chosen(expected)
    self._agreement = self._agreement or Accuracy()
    self._agreement.add(truth, _chosen(actual), labels=truth)

  def results(self) -> dict[str, float]:
    return {}

  def intervals(self) -> dict[str, Interval]:
    return {}

  def require_sound_labels(self) -> None:
    """The validator checks them, once it knows which output they are for."""

  def lost_parts(self) -> Sequence[Objection]:
    return ()

  def missed_floors(self) -> Sequence[Objection]:
    return ()

  def class_table(self) -> ClassTable | None:
    if not self._agreement:
      return None
    return self._agreement.class_table("agreement", self._class_names, has_reference=False)


def _chooses_one_class(rows: np.ndarray) -> bool:
  longer = [size for size in rows.shape[1:] if size != 1]
  most_axes = 1 if dtypes.is_inexact(rows.dtype) else 0
  return rows.size > 0 and rows.dtype.kind != "c" and len(longer) <= most_axes


def _chosen(output: np.ndarray) -> np.ndarray:
  rows = output.reshape(len(output), -1)
  return classes.top1(dtypes.widen(rows)) if dtypes.is_inexact(rows.dtype) else rows[:, 0]


def classes_of(labels: np.ndarray, count: int, may_be_text: bool) -> np.ndarray:
  """Returns the class of each of `count` samples, as a number or a text.

  The labels may be class numbers, names or one-hot rows. Raises `UsageError` for anything else.
  """
  if labels.size == count and dtypes.is_string(labels.dtype):
    if not may_be_text:
      raise UsageError(
        "The labels are names, and a stream does not show beforehand which there are. Give them "
        "apart from the samples, as a list or a file, or give each class its number."
      )
    return dtypes.as_bytes(labels.reshape(count))
  if labels.dtype.kind in "biuf" and labels.size and labels.size % count == 0:
    rows = labels.reshape(count, -1)
    if rows.shape[1] > 1 and label_files.are_one_hot(rows):
      return rows.argmax(axis=1)
    if rows.shape[1] == 1 and _are_class_numbers(rows):
      return rows[:, 0].astype(np.int64)
  raise UsageError(
    f"The labels are {text.describe(labels)}, for {text.count(count, 'sample')}. Give each sample "
    f"the number of its class, from 0, or a one-hot row. {OTHER_TASKS}"
  )


def _are_class_numbers(values: np.ndarray) -> bool:
  is_whole = values == np.floor(values)
  return bool(np.all(is_whole & (values >= 0) & (values < _CLASS_NUMBER_LIMIT)))
