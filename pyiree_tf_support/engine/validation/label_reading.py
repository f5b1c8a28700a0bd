"""Reading the labels as the tasks take them, or as classes if no task does."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from pyiree_tf_support.datasets import box_labels, masks
from pyiree_tf_support.diagnosis.task_facts import LabelsNotForTheTask
from pyiree_tf_support.diagnosis.validation_facts import LabelsAreNoClasses
from pyiree_tf_support.engine.tasks import classification, kinds
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import structure


class LabelReader:
  """Turns the labels of each part of a data set into a row for each sample.

  The first part decides whose they are.

  Attributes:
    takers: The names of the tasks that take them.
    refusal: Why a task turned them down, if one did.
  """

  def __init__(self, request: Request, may_be_text: bool, notes: NoteList) -> None:
    self._choices = [choice for choice in request.tasks() if choice.wants_labels]
    # Labels that come unasked, as in a pair `(x, y)`, may be for anything.
    self._were_asked_for = request.labels is not None
    self._may_be_text = may_be_text
    self._notes = notes
    self._has_chosen = False
    self.takers: Sequence[str] = ()
    self.refusal: UsageError | None = None

  @property
  def are_classes(self) -> bool:
    """Whether each is a sample's class, so that an output with no task may use them."""
    return all(name in kinds.LABELLED_BY_CLASS for name in self.takers)

  @property
  def may_be_classes(self) -> bool:
    """The same before any are read: no task was given, or one whose labels are classes."""
    names = [choice.name for choice in self._choices]
    return not names or any(name in kinds.LABELLED_BY_CLASS for name in names)

  def rows(self, given: npt.ArrayLike | None, count: int) -> np.ndarray | None:
    """Returns the labels of `count` samples, or None if nothing can use them and none must."""
    if given is None:
      return None
    labels = structure.as_array(given)
    if labels.ndim == 0:  # A subfolder's, for each sample of its file.
      labels = np.repeat(labels, count)
    tasks = [choice.name for choice in self._choices]
    if box_labels.are_boxes(labels) and "detection" not in tasks:
      raise UsageError("The labels are boxes. Add --task detection, or task='detection'.")
    if masks.are_files(labels) and "segmentation" not in tasks:
      raise UsageError("The labels are masks. Add --task segmentation, or task='segmentation'.")
    if not self._has_chosen:
      self._choose_takers(labels, count)
    if self.takers:
      return self._as_labels_of(self.takers[0], labels, count)
    try:
      return self._as_labels_of(kinds.CLASSIFICATION, labels, count)
    except UsageError as error:
      if self._were_asked_for:
        raise self.refusal or error from None
    if not self.refusal:
      self._notes.add(LabelsAreNoClasses())
    return None

  def _as_labels_of(self, task: str, labels: np.ndarray, count: int) -> np.ndarray:
    if task == kinds.CLASSIFICATION:
      return classification.classes_of(labels, count, self._may_be_text)
    return kinds.class_of(task).labels_of(labels, count)

  def _choose_takers(self, labels: np.ndarray, count: int) -> None:
    self._has_chosen = True
    names = list(dict.fromkeys(choice.name for choice in self._choices))
    takers = []
    for name in sorted(names, key=kinds.NAMES.index):
      try:
        self._as_labels_of(name, labels, count)
        takers.append(name)
      except UsageError as error:
        self.refusal = self.refusal or error
        self._notes.add(LabelsNotForTheTask(name))
    self.takers = takers
    if len(takers) > 1 and not self.are_classes:
      raise UsageError(
        f"The labels could be for {' or for '.join(takers)}. Add labels=no to each task that they "
        f"are not for, as in --task OUTPUT={takers[-1]}:labels=no."
      )
