"""The classes that an output decides, and which of them a target has lost.

A *decision* is one choice of a class, such as a sample's or a pixel's. The target *misses* it by
choosing another class than the reference. A miss is a *near tie* if the scores were so close that
rounding could cause it, and *clear* otherwise. A class is *lost* if it is missed too often for
chance.
"""

import collections
import dataclasses
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from pyiree_tf_support.values import chance

# A probability above this decides for its class.
PROBABILITY_THRESHOLD = 0.5
# So does a logit above this, which a sigmoid turns into that probability.
LOGIT_THRESHOLD = 0.0
# Stands for the class of a decision that was not made, since its scores have a NaN.
_NO_CLASS = -1
# Two probabilities that are nearer than this are a near tie, such as 0.6 and 0.4.
NEAR_TIE_OF_PROBABILITIES = 0.2
# One of several probabilities may idle near the threshold, and int8 may round it to the same side
# every time. So a miss by less than this, a few steps of an int8, is not held against its class.
IDLE_TIE_OF_PROBABILITIES = 0.05
# A limit on how clear a decision was, which every decision is beyond.
ANY_TIE = -math.inf
# One that none is beyond.
NO_TIE = math.inf
# Other scores are a near tie within this many times the usual largest error of a sample.
NEAR_TIE_IN_ERRORS = 4.0
# A miss is at least as clear as both sides' leads together, divided by this. That is more than the
# reference's lead once the target's, for another class, is over twice as large.
_SWING = 3.0
# Chance may change a near tie as often as a coin does.
_COIN = 0.5
# It may change this share of the clear decisions. Less would blame sound files for a few misses.
_CLEAR_RATE = 0.15
# How often a sound file may lose a class by chance. It is shared among the classes.
_FALSE_ALARMS = 0.002
# The least share of that for one class, so that missing it in all of 15 samples is always a loss. A
# coin does that 3 times in 100,000.
_LEAST_SHARE = 5e-5
# Classes too rare to show a loss alone are tested together, from each of these numbers of samples.
_RARE_SIZES = (1, 2, 3, 4)
# Sizes are counted in this many bins to each doubling, which keeps each within a tenth.
_BINS_PER_OCTAVE = 4


@dataclasses.dataclass(frozen=True)
class LostClass:
  """A class that the reference chose in `samples` samples, and the target in `kept` of them."""

  name: str
  kept: int
  samples: int


def binned(sizes: np.ndarray) -> list[float]:
  """Rounds sizes to a few values in each octave, so that they can be counted in little space."""
  with np.errstate(divide="ignore"):
    return np.exp2(np.round(np.log2(sizes) * _BINS_PER_OCTAVE) / _BINS_PER_OCTAVE).tolist()


class Decisions:
  """How often the target decides as the reference does, by the reference's class.

  A sample may hold many decisions, as a mask's pixels are. Those are far from independent, so as
  evidence each sample counts once for a class, and misses it if most of its decisions differ.

  Args:
    name: Returns what to call the class of a number.
  """

  def __init__(self, name: Callable[[int], str]) -> None:
    self._name = name
    # These three have a count for each class, and grow as higher classes turn up.
    self._samples = np.zeros(0, np.int64)
    self._decisions = np.zeros(0, np.int64)
    self._missed_decisions = np.zeros(0, np.int64)
    # For each class, the samples that missed it, counted by how clear their decisions were.
    self._misses: dict[int, collections.Counter[float]] = {}

  def add(self, chosen: np.ndarray, missed: np.ndarray, clearness: np.ndarray) -> None:
    """Takes arrays with a row for each sample, and a column for each of its decisions.

    Args:
      chosen: The number of the reference's class, or `_NO_CLASS`.
      missed: Whether the target chose another.
      clearness: How far the decision was from a tie, in the units of the scores.
    """
    self._make_room_for(int(chosen.max(initial=0)) + 1)
    samples, width = len(chosen), len(self._samples)
    # Each decision's place in a flat table with a row for each sample and a column for each class.
    cells = np.arange(samples)[:, None] * width + chosen

    def table_of(which: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
      return np.bincount(cells[which], weights, minlength=samples * width).reshape(-1, width)

    is_made = chosen >= 0
    missed = missed & is_made
    made = table_of(is_made)
    misses = table_of(missed)
    self._samples += np.count_nonzero(made, axis=0)
    self._decisions += made.sum(0)
    self._missed_decisions += misses.sum(0)

    is_mostly_missed = 2 * misses > made
    if not is_mostly_missed.any():
      return
    summed_clearness = table_of(missed, weights=clearness[missed])
    mean_clearness = summed_clearness[is_mostly_missed] / misses[is_mostly_missed]
    _, numbers = np.nonzero(is_mostly_missed)
    for number, size in zip(numbers.tolist(), binned(mean_clearness), strict=True):
      self._misses.setdefault(number, collections.Counter())[size] += 1

  def _make_room_for(self, class_count: int) -> None:
    more = class_count - len(self._samples)
    if more > 0:
      self._samples = np.pad(self._samples, (0, more))
      self._decisions = np.pad(self._decisions, (0, more))
      self._missed_decisions = np.pad(self._missed_decisions, (0, more))

  @property
  def chosen(self) -> list[int]:
    """The classes that the reference has chosen."""
    return np.flatnonzero(self._samples).tolist()

  def agreement(self, number: int | None = None) -> float:
    """Returns the share of equal decisions, for one class or for all."""
    if number is None:
      made, missed = self._decisions.sum(), self._missed_decisions.sum()
    else:
      made, missed = self._decisions[number], self._missed_decisions[number]
    return float((made - missed) / made) if made else math.nan

  def lost(self, among: list[int], near_tie: float, idle_tie: float) -> list[LostClass]:
    """Returns the classes that are missed too often for chance.

    Args:
      among: The numbers of the classes to test.
      near_tie: A miss that is no clearer than this is a near tie, which may go either way.
      idle_tie: Even near ties should not all go against one class. Misses that are clearer than
        this count towards that second test: all with `ANY_TIE`, and none with `NO_TIE`.
    """
    clear_misses = {number: self._count_misses(number, beyond=near_tie) for number in among}
    numbers = {
      *self._find_lost_one_by_one(clear_misses, idle_tie),
      *self._find_lost_as_a_group(clear_misses),
    }
    found = []
    for number in sorted(numbers):
      samples = self._samples_of(number)
      kept = samples - self._count_misses(number)
      found.append(LostClass(self._name(number), kept=kept, samples=samples))
    return found

  def _samples_of(self, number: int) -> int:
    return int(self._samples[number])

  def _count_misses(self, number: int, beyond: float = ANY_TIE) -> int:
    """Returns how many samples missed a class by a decision that was clearer than `beyond`."""
    sizes = self._misses.get(number, collections.Counter())
    return sum(count for size, count in sizes.items() if size > beyond)

  def _find_lost_one_by_one(self, clear_misses: dict[int, int], idle_tie: float) -> list[int]:
    """Returns the classes that fail either of two tests, each on that class's samples alone.

    A class has too many clear misses, given how often the other classes have them. Or it has more
    misses, near ties included, than tossing a coin would give.

    Args:
      clear_misses: For each class, the misses that were no near ties.
    """
    limit = share_for_each(_FALSE_ALARMS, len(clear_misses))
    all_clear = sum(clear_misses.values())
    all_samples = int(self._samples.sum())
    lost = []
    for number, clear in clear_misses.items():
      if number not in self._misses:
        continue
      samples = self._samples_of(number)
      near_ties = self._count_misses(number) - clear
      rate_in_others = _rate_by_chance(all_clear - clear, all_samples - samples)
      chance_of_clear = chance.at_least(clear, samples - near_ties, rate_in_others)
      chance_of_one_sided = chance.at_least(
        self._count_misses(number, beyond=idle_tie), samples, _COIN
      )
      if min(chance_of_clear, chance_of_one_sided) < limit:
        lost.append(number)
    return lost

  def _find_lost_as_a_group(self, clear_misses: dict[int, int]) -> list[int]:
    rate = _rate_by_chance(sum(clear_misses.values()), int(self._samples.sum()))
    samples = {number: self._samples_of(number) for number in clear_misses}
    return _lost_as_a_group(samples, clear_misses, rate)


def _lost_as_a_group(samples: dict[int, int], misses: dict[int, int], rate: float) -> list[int]:
  """Returns the classes that are missed in every sample, if too many are for this rate of misses.

  A class with two samples proves nothing alone, but dozens that all vanish do. The test is made
  on the classes with at least one sample, then on those with at least two, and so on.
  """
  for least in _RARE_SIZES:
    group = [number for number, count in samples.items() if count >= least]
    gone = [number for number in group if misses[number] == samples[number]]
    if len(gone) < 2:
      break  # One class is no group, and the later groups are only smaller.
    gone_by_chance = sum(rate ** samples[number] for number in group)
    share = max(gone_by_chance / len(group), sys.float_info.min)  # Its logarithm is taken.
    if chance.at_least(len(gone), len(group), share) < _FALSE_ALARMS / len(_RARE_SIZES):
      return gone
  return []


def share_for_each(false_alarms: float, class_count: int) -> float:
  """Returns the chance below which one class's misses count, if all share these false alarms."""
  return max(false_alarms / max(class_count, 1), _LEAST_SHARE)


def never_right(
  names: Sequence[str], samples: Sequence[int], right: Sequence[int]
) -> list[LostClass]:
  """Returns the classes that are missed in every sample, if that is too often for chance.

  Each argument has an item for each class. Against a label, every miss is a clear one.
  """
  counts = dict(enumerate(samples))
  misses = {number: count - right[number] for number, count in counts.items()}
  all_samples, all_misses = sum(samples), sum(misses.values())
  # A hard task's model may well be wrong more often than a coin. So chance is as for two tries:
  # about twice its own rate of misses where that is low, and never below it.
  rate = max(1 - (sum(right) / all_samples) ** 2, _CLEAR_RATE)
  lost = set(_lost_as_a_group(counts, misses, rate))
  limit = share_for_each(_FALSE_ALARMS, len(counts))
  for number, count in counts.items():
    rate_in_others = _rate_by_chance(all_misses - count, all_samples - count)
    if not right[number] and rate_in_others**count < limit:
      lost.add(number)
  return [LostClass(f"class {names[each]}", kept=0, samples=counts[each]) for each in sorted(lost)]


def _rate_by_chance(clear_misses: int, samples: int) -> float:
  """Returns how often chance may change a clear decision, given the misses elsewhere.

  In a file that loses much everywhere, one class among many may well lose twice as much.
  """
  return min(max(_CLEAR_RATE, 2 * clear_misses / max(samples, 1)), _COIN)


def add_argmax(decisions: Decisions, expected: np.ndarray, actual: np.ndarray) -> None:
  """Adds the decisions by the largest score. Scores are by sample, position and class."""
  reference_class, target_class = top1(expected), top1(actual)
  missed = reference_class != target_class
  # From here on, there is a row for each missed decision.
  right, wrong = reference_class[missed], target_class[missed]
  reference_scores, target_scores = expected[missed], actual[missed]
  rows = np.arange(len(right))
  reference_lead = reference_scores[rows, right] - reference_scores[rows, wrong]
  target_lead = target_scores[rows, wrong] - target_scores[rows, right]
  clearness = np.zeros(missed.shape)
  clearness[missed] = _clearness(reference_lead, target_lead)
  decisions.add(reference_class, missed, clearness)


def add_threshold(
  decisions: Decisions, expected: np.ndarray, actual: np.ndarray, threshold: float
) -> None:
  """Adds the decisions by a threshold. Scores are by sample, position and channel.

  Each channel decides between two classes: `2 * channel` below the threshold, and the next above.
  """
  is_above = expected > threshold
  class_below = 2 * np.arange(expected.shape[-1])
  chosen = np.where(np.isnan(expected), _NO_CLASS, class_below + is_above.astype(np.int8))
  missed = is_above != (actual > threshold)
  # The other class has the score that is as far on the threshold's other side.
  reference_lead = 2 * np.abs(expected[missed] - threshold)
  target_lead = 2 * np.abs(actual[missed] - threshold)
  clearness = np.zeros(expected.shape)
  clearness[missed] = _clearness(reference_lead, target_lead)
  rows = (len(expected), -1)
  decisions.add(chosen.reshape(rows), missed.reshape(rows), clearness.reshape(rows))


def _clearness(reference_lead: np.ndarray, target_lead: np.ndarray) -> np.ndarray:
  """Returns how far a missed decision was from a tie.

  That is the reference's lead, or a share of both leads together if that is more: a close call that
  the target turns into a wide lead for another class is no near tie. A NaN counts as infinitely
  clear.

  Args:
    reference_lead, target_lead: By how much each side's own choice beat the other side's.
  """
  swing = (reference_lead + target_lead) / _SWING
  return np.nan_to_num(np.maximum(reference_lead, swing), nan=np.inf)


def top1(scores: np.ndarray) -> np.ndarray:
  """Returns the class with the largest score in each row. A row with a NaN has chosen none."""
  return np.where(np.isnan(scores).any(axis=-1), _NO_CLASS, scores.argmax(axis=-1))
