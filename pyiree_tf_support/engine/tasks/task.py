"""What each task must provide, and what it is given."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.reports.samples.panels import Panel
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.class_table import ClassTable
from pyiree_tf_support.values.intervals import Interval
from pyiree_tf_support.values.origin import Origin


@dataclasses.dataclass(frozen=True)
class TaskSetup:
  """What a task is told before its first batch.

  Attributes:
    first: One batch of each output that it may take, with a row for each sample.
    origins: What kind of thing each of those is, as far as that is known.
    options: What the user wrote after the task's name, as in `detection:boxes=xyxy`.
    class_names: By each class's number. They are empty if nothing names the classes.
  """

  first: Mapping[str, np.ndarray]
  origins: Mapping[str, Origin]
  options: Mapping[str, str]
  class_names: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class TaskBatch:
  """Some samples, with each side's outputs by name. Every array has a row for each sample.

  Attributes:
    expected: The reference's outputs. None where there are labels alone.
    labels: As `Task.labels_of` returned them, or None.
    inputs: What the model was given.
    name_of: Names the sample in a row.
  """

  expected: Mapping[str, np.ndarray] | None
  actual: Mapping[str, np.ndarray]
  labels: np.ndarray | None
  inputs: Sequence[np.ndarray]
  name_of: Callable[[int], str]


class Task(abc.ABC):
  """One target's score at a task, batch by batch. Making one raises if the outputs do not suit it.

  With labels, each metric `NAME` comes with `reference_NAME` and `NAME_drop`. Without them, the
  reference's outputs are the truth.

  Attributes:
    name: What `--task` calls it.
    metrics: The names of its metrics, less those two forms. The first is the one to show.
    less_is_better: Those of them that are errors.
    replaces_elements: Its outputs may be right in another order, so their elements are held to no
      floor, and no channel of theirs is lost.
    outputs: The names of those that it judges. Its figures are listed under the first.
  """

  name: ClassVar[str]
  metrics: ClassVar[Sequence[str]]
  less_is_better: ClassVar[Sequence[str]] = ()
  replaces_elements = False
  # Whether it replaces them only where precision was lost. Two float32 sides must then still agree.
  spares_only_lost_precision = False
  outputs: Sequence[str]

  @abc.abstractmethod
  def __init__(self, setup: TaskSetup) -> None: ...

  @classmethod
  def looks_like(cls, setup: TaskSetup) -> bool:
    """Whether outputs with no task look so like this one's that it is worth suggesting."""
    return False

  @classmethod
  @abc.abstractmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    """Returns a row of labels for each of `count` samples, or raises for another kind."""

  @abc.abstractmethod
  def add(self, batch: TaskBatch) -> np.ndarray | None:
    """Scores a batch. It may return how bad each sample is, if its elements do not show that."""

  @abc.abstractmethod
  def results(self) -> dict[str, float]:
    """Returns its figures so far, by name."""

  @abc.abstractmethod
  def intervals(self) -> dict[str, Interval]:
    """Returns the 95% interval of each drop, by the figure's name."""

  @abc.abstractmethod
  def require_sound_labels(self) -> None:
    """Raises `UsageError` if the labels do not go with the samples, and names the likely cause."""

  @abc.abstractmethod
  def lost_parts(self) -> Sequence[Objection]:
    """Line 4 of the pass rule: objects to each part that is lost, such as a class."""

  @abc.abstractmethod
  def missed_floors(self) -> Sequence[Objection]:
    """Line 5: objects to each default limit that is missed, and to a large and significant drop."""

  def missed_float32_floors(self) -> Sequence[Objection]:
    """Line 5's higher limits for two float32 sides, where only answers can show a stale file."""
    return ()

  def class_table(self) -> ClassTable | None:
    """Returns how each class has fared, if the task has classes."""
    return None

  def notes(self) -> Sequence[Fact]:
    """Returns what it has assumed, such as a layout of boxes, and what it has left out."""
    return ()

  def without_undefined(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns one side's outputs, with zeros in the places that may hold anything."""
    return dict(outputs)

  def finer_badness(self, count: int) -> np.ndarray:
    """Ranks the last `count` samples where `add` found them equally bad, for `--show_samples`."""
    return np.zeros(count)

  def panels(self, sample: TaskBatch, place: int) -> Sequence[Panel]:
    """Shows the answers to one sample, which came after `place` others, once all were added.

    With no panels, its outputs are shown by their shapes and values.
    """
    return ()
