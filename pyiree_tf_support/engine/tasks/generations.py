"""Generated token ids, which are judged by where they first part from the reference's."""

import collections
import statistics
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis import mask_and_token_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks.alignment import Alignment
from pyiree_tf_support.engine.tasks.task import TaskBatch
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import accuracy, chance, changes, intervals

# After one other token, two generations go their own ways, so long ones part even in a sound file.
# The limit is therefore on the chance of parting at each token. At this one, most generations of
# 14 tokens differ.
_MAX_PARTING_RATE = 0.05


class Generations:
  """Counts of equal generations, and of the positions at which the others part."""

  def __init__(self, output: str) -> None:
    self._output = output
    self._samples = 0
    self._tokens_reached = 0
    self._partings = collections.Counter[int]()
    self._earliest_sample = ""
    # The samples, by whether the reference and the target gave their labels exactly.
    self._right = collections.Counter[tuple[bool, bool]]()
    self._alignment = Alignment(is_text=True)

  def add(self, batch: TaskBatch, row: int) -> float:
    """Scores one sample, and returns the share of it that follows its first wrong token."""
    actual = batch.actual[self._output][row].ravel()
    expected = None if batch.expected is None else batch.expected[self._output][row].ravel()
    badness = 0.0
    if batch.labels is not None:
      badness = self._add_labels(batch.labels[row], actual, expected)
    if expected is None:
      return badness
    self._samples += 1
    differing = np.flatnonzero(actual != expected)
    prompt = _prompt_length(expected, batch, row)
    if not differing.size:
      self._tokens_reached += max(_length(expected) - prompt, 1)
      return 0.0
    position = int(differing[0])
    if position < min(self._partings, default=position + 1):
      self._earliest_sample = batch.name_of(row)
    self._partings[position] += 1
    self._tokens_reached += max(position + 1 - prompt, 1)
    return 1 - position / len(expected)

  def _add_labels(
    self, labels: np.ndarray, actual: np.ndarray, expected: np.ndarray | None
  ) -> float:
    if len(labels) != len(actual):
      raise UsageError(
        f"A sample has {len(labels)} labels, and {self._output} {len(actual)} tokens. Give one for "
        "each, with -100 for those to leave out."
      )
    counts = labels >= 0
    is_right = np.array_equal(actual[counts], labels[counts])
    was_right = expected is not None and np.array_equal(expected[counts], labels[counts])
    if counts.any():
      self._right[was_right, is_right] += 1
    self._alignment.add(np.asarray(actual if expected is None else expected, np.int64), labels)
    return 0.0 if is_right else 1.0

  def results(self) -> dict[str, float]:
    figures = {}
    if self._samples:
      figures["same_generations"] = (self._samples - self._partings.total()) / self._samples
    right, total = self._right, self._right.total()
    if total:
      figures["exact_match"] = (right[True, True] + right[False, True]) / total
    if total and self._samples:
      figures["reference_exact_match"] = (right[True, True] + right[True, False]) / total
      figures["exact_match_drop"] = (right[True, False] - right[False, True]) / total
    return figures

  def intervals(self) -> dict[str, intervals.Interval]:
    if not self._samples or not self._right:
      return {}
    lost, gained = self._right[True, False], self._right[False, True]
    return {"exact_match_drop": intervals.paired_proportions(lost, gained, self._right.total())}

  def require_sound_labels(self) -> None:
    self._alignment.require_sound(is_of_reference=self._samples > 0)
    if self.results().get("reference_exact_match") == 0:
      raise UsageError(
        "None of the reference's generations equals its labels, so a ruined file would lose "
        "nothing. Check the labels, or leave them out to compare with the reference's generations."
      )

  def missed_floors(self) -> Sequence[Objection]:
    missed: list[Objection] = []
    figures = self.results()
    parted, reached = self._partings.total(), self._tokens_reached
    if parted > _MAX_PARTING_RATE * reached:
      if chance.at_least(parted, reached, _MAX_PARTING_RATE) < changes.SIGNIFICANT:
        early = facts.GenerationsPartEarly(
          self._output,
          same=figures["same_generations"],
          rate=parted / reached,
          limit=_MAX_PARTING_RATE,
          may_be_replaced=True,
        )
        missed.append(early)
      else:
        missed.append(facts.TooFewGenerations(self._output, parted, self._samples))
    is_large = figures.get("exact_match_drop", 0) > accuracy.LARGE_DROP
    if is_large and changes.is_significant(self._right[True, False], self._right[False, True]):
      before, after = figures["reference_exact_match"], figures["exact_match"]
      missed.append(
        facts.MasksOrTextWorse(self._output, "exact_match", before, after, may_be_replaced=True)
      )
    return missed

  def notes(self) -> Sequence[Fact]:
    if not self._partings:
      return []
    partings = facts.FirstPartings(
      self._output,
      parted=self._partings.total(),
      samples=self._samples,
      median=statistics.median_low(self._partings.elements()),
      earliest=min(self._partings),
      sample=self._earliest_sample,
    )
    return [partings]


def _length(ids: np.ndarray) -> int:
  """Returns how many ids there are. A run of one id at the end, as padding is, counts once."""
  others = np.flatnonzero(ids != ids[-1:])
  return int(others[-1]) + 2 if others.size else min(len(ids), 1)


def _prompt_length(ids: np.ndarray, batch: TaskBatch, row: int) -> int:
  """Returns how many of the first ids only repeat an input. They were not generated."""
  lengths = [0]
  for given in batch.inputs:
    if given.dtype.kind in "iu" and given.ndim and row < len(given):
      prompt = given[row].ravel()[: len(ids)]
      lengths.append(int(np.cumprod(prompt == ids[: len(prompt)]).sum()))
  return max(lengths)
