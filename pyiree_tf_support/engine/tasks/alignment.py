"""Whether labels with many classes to a sample, as masks and texts have, go with their samples."""

import collections
import dataclasses

import numpy as np

from pyiree_tf_support.support.errors import UsageError

# Fewer samples than this could fit other labels better by luck.
_LEAST_SAMPLES = 3
# Fewer labelled pixels or tokens than this say too little about chance.
_LEAST_LABELS = 200
# Another reading is clearly better if it leaves at most this share of the misses, or doubles the
# hits. The first suits masks, which are mostly right, and the second text, which is mostly wrong.
_FEWER_MISSES = 0.8
# Labels are no better than a neighbour's if they change the hits and the misses by less than this.
_NO_BETTER = 0.1

_NEXT_SAMPLE = "Each sample fits the next one's labels better. They are shifted by a sample."
_LAST_SAMPLE = "Each sample fits the labels of the one before better. They are shifted by a sample."
_FROM_1 = "The labels seem to count from 1. Subtract 1 from each."
_AHEAD = "The labels are one position ahead. Give each position the token that comes next."
_BEHIND = "The labels are one position behind. Give each position the token that comes next."


@dataclasses.dataclass
class _Reading:
  """The hits with labels read in another way, and with the same samples' labels as given."""

  hits: float = 0.0
  given_hits: float = 0.0
  labels: int = 0
  wins: int = 0
  losses: int = 0

  @property
  def is_better(self) -> bool:
    misses, given_misses = self.labels - self.hits, self.labels - self.given_hits
    is_clear = misses < _FEWER_MISSES * given_misses or self.hits > 2 * self.given_hits
    return is_clear and self.wins >= max(_LEAST_SAMPLES, 2 * self.losses)

  @property
  def is_as_good(self) -> bool:
    margin = _NO_BETTER * min(self.hits, self.labels - self.hits)
    is_enough = self.labels >= _LEAST_LABELS and self.wins + self.losses >= _LEAST_SAMPLES
    return is_enough and self.given_hits <= self.hits + margin


class Alignment:
  """Compares a model's choices with its labels as given, and as common slips would leave them.

  Args:
    is_text: The labels may also be shifted along a sample.
  """

  def __init__(self, is_text: bool) -> None:
    self._is_text = is_text
    self._readings: dict[str, _Reading] = collections.defaultdict(_Reading)
    self._last_chosen = np.zeros(0, int)
    self._last_labels = np.zeros(0, int)
    self._has_label_0 = False
    self._misses = 0
    self._changed_labels = 0

  def add(self, chosen: np.ndarray, labels: np.ndarray) -> None:
    """Takes one sample's classes as two vectors. A negative label is ignored."""
    self._has_label_0 |= bool(np.any(labels == 0))
    self._try(_FROM_1, chosen, labels, other=chosen + 1)
    if self._is_text:
      self._try(_AHEAD, chosen[:-1], labels[:-1], other=chosen[1:])
      self._try(_BEHIND, chosen[1:], labels[1:], other=chosen[:-1])
    if self._last_labels.shape == labels.shape:
      self._try(_NEXT_SAMPLE, chosen, labels, other=self._last_chosen)
      self._try(_LAST_SAMPLE, self._last_chosen, self._last_labels, other=chosen)
      self._misses += int(np.count_nonzero((chosen != labels) & (labels >= 0)))
      self._changed_labels += int(np.count_nonzero((self._last_labels != labels) & (labels >= 0)))
    self._last_chosen, self._last_labels = chosen, labels

  def _try(self, slip: str, chosen: np.ndarray, labels: np.ndarray, other: np.ndarray) -> None:
    counts = labels >= 0
    given_hits = int(np.count_nonzero((chosen == labels) & counts))
    hits = int(np.count_nonzero((other == labels) & counts))
    reading = self._readings[slip]
    reading.hits += hits
    reading.given_hits += given_hits
    reading.labels += int(np.count_nonzero(counts))
    if hits > given_hits:
      reading.wins += 1
    elif hits < given_hits:
      reading.losses += 1

  def require_sound(self, is_of_reference: bool) -> None:
    """Raises if a slip explains the labels. A target alone that only guesses may be ruined."""
    better = [slip for slip, reading in self._readings.items() if reading.is_better]
    if self._has_label_0 and _FROM_1 in better:
      better.remove(_FROM_1)
    if better:
      raise UsageError(max(better, key=lambda slip: self._readings[slip].hits))
    # A video's frames have nearly the same masks, so a neighbour's fit as well for a good reason.
    labels_vary = 2 * self._changed_labels >= self._misses
    if is_of_reference and labels_vary and self._readings[_NEXT_SAMPLE].is_as_good:
      raise UsageError(
        "The reference fits each sample's labels no better than another sample's. Check that the "
        "labels are in the samples' order, and that the samples are prepared as in training."
      )
