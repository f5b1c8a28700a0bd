"""Scores over a vocabulary, which are judged by the probabilities that they give."""

import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis import mask_and_token_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import (
  BelowMetricFloors,
  MissedLimit,
  Objection,
  OutputLostClasses,
)
from pyiree_tf_support.engine.tasks.alignment import Alignment
from pyiree_tf_support.engine.tasks.task import TaskBatch
from pyiree_tf_support.engine.tasks.token_labels import TokenLabels
from pyiree_tf_support.reports.samples import listings
from pyiree_tf_support.reports.samples.panels import Panel, PanelRole
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import classes
from pyiree_tf_support.values.intervals import GroupedSums, Interval

# The most mean KL divergence, in nats. It raises the perplexity on the reference's text by a tenth.
_MAX_KL = 0.1
# Nor may it be over this share of the divergence of a model that knows nothing. Otherwise any file
# would pass for a reference whose probabilities are nearly flat.
_MAX_SHARE_OF_KNOWLEDGE = 0.1
# A divergence below this is float32's rounding, however flat the reference is.
_ROUNDING_KL = 1e-9
# A perplexity that rises by this share is a large loss. It is half of what `_MAX_KL` allows.
_LARGE_RISE = 0.05
# A position is lost if its mean divergence is this many times both `_MAX_KL` and the usual one.
_LOST_POSITION = 10
# One hard token may diverge so far in a sound file, so a lost position needs this many samples.
_LEAST_SAMPLES = 5
# The scores that are worked on at once. That keeps each array of float64 to 8 MiB.
_CHUNK = 1 << 20
# A softmax in int8 has this step, and gives 0 for whatever is below half of it.
_INT8_STEP = 1 / 256
# The least probability, so that a token which one side rules out has a finite cost.
_LEAST_PROBABILITY = 1e-30
# No perplexity is given as more than the exponential of this, which float64 can still hold.
_MAX_LOSS = 700
# The sums that are kept: positions, their divergence and that of flat scores, and then labels, and
# each side's negative log likelihood of them.
_POSITIONS, _KL, _KNOWLEDGE, _LABELS, _LOSS, _REFERENCE_LOSS = range(6)


def _perplexity(sums: np.ndarray, loss: int) -> float:
  return math.exp(min(sums[loss] / sums[_LABELS], _MAX_LOSS))


def _rise(sums: np.ndarray) -> float:
  return _perplexity(sums, _LOSS) - _perplexity(sums, _REFERENCE_LOSS)


class NextTokens:
  """The divergence from the reference's probabilities, and the perplexity of the labels."""

  def __init__(self, output: str, first: np.ndarray, pad: str | None, shift: str | None) -> None:
    self._output = output
    self._vocabulary = first.shape[-1]
    self._are_probabilities = bool(first.min() >= 0 and first[0].sum(axis=-1).max() < 1.5)
    self._labels = TokenLabels(output, self._vocabulary, pad, shift)
    self._sums = GroupedSums()
    self._has_reference = False
    self._has_labels = False
    self._choices = classes.Decisions(lambda number: f"token {number}")
    self._alignment = Alignment(is_text=True)
    self._kl_by_position = np.zeros(0)
    self._samples_by_position = np.zeros(0)

  def add(self, batch: TaskBatch, row: int) -> float:
    """Scores one sample, and returns its mean divergence, or with labels alone its mean loss."""
    actual = batch.actual[self._output][row].reshape(-1, self._vocabulary)
    expected = None
    if batch.expected is not None:
      expected = batch.expected[self._output][row].reshape(actual.shape)
    self._has_reference = expected is not None
    self._has_labels = batch.labels is not None
    counts, labels = self._labels.of(batch, row, positions=len(actual))
    terms = np.zeros((len(actual), _REFERENCE_LOSS + 1))
    step = max(_CHUNK // self._vocabulary, 1)
    for start in range(0, len(actual), step):
      some = start + np.flatnonzero(counts[start : start + step])
      if some.size:
        reference = None if expected is None else expected[some]
        terms[some] = self._terms(reference, actual[some], labels[some])
    sums = terms.sum(axis=0)
    self._sums.add(sums[None])
    self._add_positions(terms)
    if self._has_labels:
      self._alignment.add((actual if expected is None else expected).argmax(axis=1), labels)
    return float(sums[_KL if self._has_reference else _LOSS] / max(sums[_POSITIONS], 1))

  def panels(self, sample: TaskBatch) -> list[Panel]:
    """Shows each side's likeliest next token, at the positions that count."""
    sides = {PanelRole.REFERENCE: sample.expected, PanelRole.FILE: sample.actual}
    ids = {
      role: classes.top1(outputs[self._output].reshape(-1, self._vocabulary))
      for role, outputs in sides.items()
      if outputs is not None
    }
    if len({len(each) for each in ids.values()}) > 1:  # As a loop's results may be.
      return listings.item_panels(ids)
    counts, labels = self._labels.of(sample, 0, positions=len(ids[PanelRole.FILE]))
    if sample.labels is not None:
      ids[PanelRole.LABEL] = labels
    return listings.item_panels({role: each[counts] for role, each in ids.items()})

  @np.errstate(all="ignore")
  def _terms(
    self, expected: np.ndarray | None, actual: np.ndarray, labels: np.ndarray
  ) -> np.ndarray:
    """Returns what each of some positions adds to the sums."""
    terms = np.zeros((len(actual), _REFERENCE_LOSS + 1))
    labelled = np.flatnonzero(labels >= 0)
    terms[:, _POSITIONS] = 1
    terms[labelled, _LABELS] = 1
    log_q = self._log_probabilities(actual)
    terms[labelled, _LOSS] = -log_q[labelled, labels[labelled]]
    if expected is not None:
      log_p = self._log_probabilities(expected)
      p = np.exp(log_p)
      terms[labelled, _REFERENCE_LOSS] = -log_p[labelled, labels[labelled]]
      terms[:, _KL] = np.maximum(np.einsum("pv,pv->p", p, log_p - log_q), 0)
      terms[:, _KNOWLEDGE] = np.einsum("pv,pv->p", p, log_p) + math.log(self._vocabulary)
      classes.add_argmax(self._choices, p[None], np.exp(log_q)[None])
      # Where the reference has a NaN, as it may on padding, there is nothing to compare with.
      terms[np.isnan(p).any(axis=1)] = 0
    return terms

  def _log_probabilities(self, scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(np.float64)
    if self._are_probabilities:
      scores = np.log(np.maximum(_without_rounded_zeros(scores), _LEAST_PROBABILITY))
    scores -= scores.max(axis=1, keepdims=True)
    scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return np.asarray(np.maximum(scores, -_MAX_LOSS))

  def _add_positions(self, terms: np.ndarray) -> None:
    more = max(len(terms) - len(self._kl_by_position), 0)
    self._kl_by_position = np.pad(self._kl_by_position, (0, more))
    self._samples_by_position = np.pad(self._samples_by_position, (0, more))
    self._kl_by_position[: len(terms)] += terms[:, _KL]
    self._samples_by_position[: len(terms)] += terms[:, _POSITIONS]

  def results(self) -> dict[str, float]:
    if not self._sums.samples:
      return {}
    sums, figures = self._sums.total, {}
    if self._has_reference:
      figures["kl"] = float(sums[_KL] / sums[_POSITIONS]) if sums[_POSITIONS] else math.nan
    if sums[_LABELS]:
      figures["perplexity"] = _perplexity(sums, _LOSS)
    if sums[_LABELS] and self._has_reference:
      figures["reference_perplexity"] = _perplexity(sums, _REFERENCE_LOSS)
      figures["perplexity_drop"] = _rise(sums)
    return figures

  def intervals(self) -> dict[str, Interval]:
    has_drop = "perplexity_drop" in self.results()
    return {"perplexity_drop": self._sums.interval(_rise)} if has_drop else {}

  def require_sound_labels(self) -> None:
    if not self._has_labels:
      return
    figures = self.results()
    if "perplexity" not in figures:
      raise UsageError("Every label is padding or negative. Give the ids of the next tokens.")
    self._alignment.require_sound(self._has_reference)
    if figures.get("reference_perplexity", 0) >= self._vocabulary:
      raise UsageError(
        f"The reference's perplexity is {figures['reference_perplexity']:,.0f}, and guessing gives "
        f"{self._vocabulary:,}. Check that the labels are each position's next token, in the "
        "samples' order and from the model's own tokenizer."
      )

  def lost_parts(self) -> Sequence[Objection]:
    found: list[Objection] = []
    tokens = self._choices.lost(
      self._choices.chosen, classes.NEAR_TIE_OF_PROBABILITIES, classes.IDLE_TIE_OF_PROBABILITIES
    )
    if tokens:
      found.append(OutputLostClasses(self._output, tuple(tokens)))
    tried = np.flatnonzero(self._samples_by_position >= _LEAST_SAMPLES)
    if tried.size:
      means = self._kl_by_position[tried] / self._samples_by_position[tried]
      lost = tried[means > _LOST_POSITION * max(_MAX_KL, float(np.median(means)))]
      if lost.size:
        found.append(facts.PositionsLost(self._output, tuple(lost.tolist())))
    return found

  def missed_floors(self) -> Sequence[Objection]:
    if not self._has_reference:
      return []
    missed: list[Objection] = []
    figures, sums = self.results(), self._sums.total
    knowledge = float(sums[_KNOWLEDGE] / max(sums[_POSITIONS], 1))
    limit = max(min(_MAX_KL, _MAX_SHARE_OF_KNOWLEDGE * knowledge), _ROUNDING_KL)
    if not figures["kl"] <= limit:  # A NaN misses it too.
      over = MissedLimit(self._output, "kl", figures["kl"], limit, is_upper=True)
      missed.append(BelowMetricFloors((over,), may_be_replaced=True))
    if "perplexity_drop" in figures:
      before, after = figures["reference_perplexity"], figures["perplexity"]
      # On the logarithm, since a ruined file's perplexity varies too wildly to be significant.
      interval = self._sums.interval(lambda of: (of[_LOSS] - of[_REFERENCE_LOSS]) / of[_LABELS])
      if after > (1 + _LARGE_RISE) * before and interval.is_significant:
        missed.append(
          facts.MasksOrTextWorse(self._output, "perplexity", before, after, may_be_replaced=True)
        )
    return missed

  def notes(self) -> Sequence[Fact]:
    return list(self._labels.notes)


def _without_rounded_zeros(probabilities: np.ndarray) -> np.ndarray:
  """Shares out among a row's zeros what rounding to int8 has taken, since they are not truly 0."""
  if np.any(probabilities % _INT8_STEP):
    return probabilities
  is_zero = probabilities == 0
  missing = np.maximum(1 - probabilities.sum(axis=1, keepdims=True), _INT8_STEP / 2)
  return np.where(is_zero, missing / is_zero.sum(axis=1, keepdims=True), probabilities)
