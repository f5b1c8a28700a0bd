"""Keeping the few samples that `--show_samples` shows of one target, with both sides' answers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.diagnosis.validation_facts import Basis
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.scoring import Score
from pyiree_tf_support.values import classes, dtypes

# Enough to see what the worst samples have in common, and few enough to look at each.
SHOWN_SAMPLES = 5


class SampleRank(NamedTuple):
  """How bad a sample is. The first field decides, and each next one settles a tie.

  Attributes:
    newly_wrong: The outputs whose class misses the label, where any reference's does not.
    changed: Those whose class is not the reference's.
    by_task, by_task_finely: The tasks' own measures.
  """

  newly_wrong: float
  changed: float
  by_task: float
  by_task_finely: float
  error: float


@dataclasses.dataclass(frozen=True)
class KeptSample:
  """One sample, and the outputs for it. Each array has one row, and shares no batch's memory.

  Attributes:
    place: How many samples came before it.
    expected: None where there are labels alone.
    errors: Each output's largest, for its size.
  """

  rank: SampleRank
  place: int
  sample: Samples
  expected: Outputs | None
  actual: Outputs
  errors: dict[str, float]


class SampleKeeper:
  """A target's worst samples. Of two that are as bad, the earlier is kept.

  Attributes:
    kept: The worst first. A sample with nothing wrong is never among them.
  """

  def __init__(self, score: Score) -> None:
    self.score = score
    self.kept: list[KeptSample] = []

  def add(self, call: Call, expected: Outputs, actual: Outputs) -> None:
    """Takes the batch that was just scored, with the outputs as each side gave them."""
    given = {name: call.rows(name, actual[name]) for name in self.score.latest_errors}
    right = None
    if self.score.basis != Basis.LABELS:
      right = {name: call.rows(name, array) for name, array in expected.items()}
    ranks = self._ranks(call.samples, right, given)
    worst_first = sorted(range(len(ranks)), key=lambda row: ranks[row], reverse=True)
    for row in worst_first[:SHOWN_SAMPLES]:
      is_full = len(self.kept) == SHOWN_SAMPLES
      if not any(ranks[row]) or (is_full and ranks[row] <= self.kept[-1].rank):
        return
      sample = KeptSample(
        rank=ranks[row],
        place=self.score.samples - len(ranks) + row,
        sample=call.samples[[row]],  # A list makes a copy.
        expected=None if right is None else _row_of(right, row),
        actual=_row_of(given, row),
        errors={name: each.for_its_size[row] for name, each in self.score.latest_errors.items()},
      )
      self.kept = sorted([*self.kept, sample], key=lambda each: each.rank, reverse=True)
      del self.kept[SHOWN_SAMPLES:]

  def _ranks(self, samples: Samples, expected: Outputs | None, actual: Outputs) -> list[SampleRank]:
    score = self.score
    newly_wrong, changed, by_task, finely, error = np.zeros((len(SampleRank._fields), len(samples)))
    for name, rows in actual.items():
      right = rows if expected is None else expected[name]
      if not chooses_a_class(score, name, [right, rows]):
        continue
      before, chosen = chosen_classes(score, name, right), chosen_classes(score, name, rows)
      changed += chosen != before
      if score.outputs[name].accuracy:
        was_right = expected is None or before == samples.labels
        newly_wrong += was_right & (chosen != samples.labels)
    for task in score.tasks:
      if task.latest_badness is not None:
        by_task += task.latest_badness
      finely += task.task.finer_badness(len(samples))
    for errors in score.latest_errors.values():
      # Several outputs may each have a scale of their own.
      error = np.maximum(error, errors.largest if len(actual) == 1 else errors.for_its_size)
    if expected is None:
      error += self._distances_from_labels(samples, actual)
    table = np.nan_to_num([newly_wrong, changed, by_task, finely, error], nan=math.inf)
    return [SampleRank(*row) for row in table.T.tolist()]

  def _distances_from_labels(self, samples: Samples, actual: Outputs) -> np.ndarray:
    """Returns each sample's largest error in the outputs whose labels are their right values."""
    distances = np.zeros(len(samples))
    for name, rows in actual.items():
      labels = labels_like(self.score, name, samples, rows)
      if labels is not None and dtypes.is_float(rows.dtype):
        errors = np.abs(dtypes.widen(rows) - labels).reshape(len(rows), -1)
        is_known = ~np.isnan(labels).reshape(errors.shape)
        distances = np.maximum(distances, errors.max(axis=1, initial=0, where=is_known))
    return distances


def _row_of(outputs: Outputs, row: int) -> Outputs:
  return {name: rows[[row]] for name, rows in outputs.items()}


def chooses_a_class(score: Score, name: str, answers: Sequence[np.ndarray]) -> bool:
  """Whether each side's answer is one class's number, a score for each class, or a lone score."""
  output, task = score.outputs[name], score.task_of(name)
  if (task and not task.classifies) or not all(rows.size for rows in answers):
    return False
  kind = answers[0].dtype.kind
  if all(rows.size == len(rows) for rows in answers):
    return kind in "biuf" and (output.is_for_classes or output.are_probabilities)
  has_the_names = output.classes == len(score.class_names) and output.may_be_for_classes
  return kind == "f" and bool(output.classes) and (output.is_for_classes or has_the_names)


def chosen_classes(score: Score, name: str, rows: np.ndarray) -> np.ndarray:
  """Returns each sample's class in an output that chooses one. A NaN chooses -1."""
  flat = rows.reshape(len(rows), -1)
  if flat.dtype.kind != "f":
    return flat[:, 0].astype(np.int64)
  if flat.shape[1] > 1:
    return classes.top1(flat)
  is_probability = score.outputs[name].are_probabilities
  threshold = classes.PROBABILITY_THRESHOLD if is_probability else classes.LOGIT_THRESHOLD
  return np.where(np.isnan(flat[:, 0]), -1, flat[:, 0] > threshold)


def labels_like(score: Score, name: str, samples: Samples, rows: np.ndarray) -> np.ndarray | None:
  """Returns the labels in an output's shape, if they are its right values and not its classes."""
  task, labels = score.task_of(name), samples.labels
  if labels is None or labels.size != rows.size:
    return None
  if dtypes.is_string(rows.dtype):
    return labels.reshape(rows.shape) if score.outputs[name].accuracy else None
  is_for_the_task = task and task.is_labelled and task.task.name in ("regression", "tokens")
  return labels.reshape(rows.shape) if is_for_the_task else None
