"""Which of a sample's positions count, and the token that should come after each."""

import numpy as np

from pyiree_tf_support.diagnosis import mask_and_token_facts as facts
from pyiree_tf_support.engine.tasks.task import TaskBatch
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact

# Stands for a position with no label.
_NONE = -1
# Text seldom ends in one token so many times, and padding does.
_PADDING_RUN = 4
# Labels that equal the input in this many positions, and in all, are the input's own tokens.
_LEAST_EQUAL = 2


class TokenLabels:
  """Lines labels up with positions, and leaves out padding.

  Args:
    pad, shift: The task's options, if the user gave them.

  Attributes:
    notes: What it has assumed, as the keys.
  """

  def __init__(self, output: str, vocabulary: int, pad: str | None, shift: str | None) -> None:
    self._output = output
    self._vocabulary = vocabulary
    self._pad = pad
    self._shift = shift
    self.notes: dict[Fact, None] = {}

  def of(self, batch: TaskBatch, row: int, positions: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each position counts, and its label, which is negative if it has none."""
    inputs = _by_position(batch, positions)
    counts = np.ones(positions, bool)
    for given in inputs:
      if self._pad != "none" and len(inputs) > 1 and _is_attention_mask(given):
        counts &= given[row] == 1
        if not counts.all():
          self.notes[facts.PaddingLeftOut()] = None
      elif given.max() > 1:
        counts &= ~self._is_padding(given[row])
    if batch.labels is None:
      return counts, np.full(positions, _NONE)
    labels = batch.labels[row]
    labels = np.where(self._is_padding(labels), _NONE, labels)
    if len(labels) == positions + 1 and positions > 1:
      labels = labels[1:]  # The whole text, of which the input lacks the last token.
    elif len(labels) != positions:
      raise UsageError(
        f"Sample {batch.name_of(row)} has {len(labels)} labels, and {self._output} has scores at "
        f"{positions} positions. Give each position the id of the token that comes next."
      )
    elif self._needs_shift(batch.labels, inputs):
      labels = np.append(np.where(counts, labels, _NONE)[1:], _NONE)
    labels = np.where(counts, labels, _NONE)
    self._check(labels, batch.name_of(row))
    return counts, labels

  def _is_padding(self, ids: np.ndarray) -> np.ndarray:
    if self._pad in (None, "none"):
      return np.zeros(len(ids), bool)
    return np.asarray(ids == int(str(self._pad)))

  def _needs_shift(self, labels: np.ndarray, inputs: list[np.ndarray]) -> bool:
    """Whether the labels are the inputs' own tokens. The first that can show it settle it."""
    known = labels >= 0
    if self._shift is None and known.sum() >= _LEAST_EQUAL and np.ptp(labels[known]):
      are_own = any(np.array_equal(given[known], labels[known]) for given in inputs)
      self._shift = "yes" if are_own else "no"
      if are_own:
        self.notes[facts.LabelsWereShifted()] = None
    return self._shift == "yes"

  def _check(self, labels: np.ndarray, sample: str) -> None:
    if labels.max() >= self._vocabulary:
      raise UsageError(
        f"Sample {sample} has the label {labels.max()}, and {self._output} has tokens 0 to "
        f"{self._vocabulary - 1}. Use the model's own tokenizer, and count from 0."
      )
    ending = np.trim_zeros(np.maximum(labels + 1, 0), "b")[-_PADDING_RUN:] - 1
    if self._pad is None and len(ending) == _PADDING_RUN and not np.ptp(ending):
      raise UsageError(
        f"The labels of sample {sample} end in a run of the id {ending[0]}, as padding does. If it "
        f"is padding, give --task tokens:pad={ending[0]}. If it is text, give tokens:pad=none."
      )


def _by_position(batch: TaskBatch, positions: int) -> list[np.ndarray]:
  """Returns the inputs that have a number for each position, with a row for each sample."""
  count = len(next(iter(batch.actual.values())))
  return [
    given.reshape(count, positions)
    for given in batch.inputs
    if positions > 1 and given.dtype.kind in "biuf" and given.size == count * positions
  ]


def _is_attention_mask(given: np.ndarray) -> bool:
  """Whether each row is ones and then zeros. Token types begin with zeros instead."""
  is_binary = np.isin(given, (0, 1)).all()
  return bool(is_binary and given[:, 0].all() and np.all(given[:, 1:] <= given[:, :-1]))
