"""An output's parts, which are judged one by one: its channels, and the classes that it decides."""

import math

import numpy as np

from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.accumulators import OutputTotals
from pyiree_tf_support.values.accuracy import OutputAccuracy
from pyiree_tf_support.values.channels import Channels, LostChannels
from pyiree_tf_support.values.classes import LostClass
from pyiree_tf_support.values.decisions import GivenDecisions, ScoreDecisions
from pyiree_tf_support.values.origin import Origin
from pyiree_tf_support.values.output_batch import OutputBatch


class OutputParts:
  """`top1_agreement`, `worst_channel_snr_db` and `worst_class_agreement`, and what is lost.

  Args:
    decides: Whether the output chooses classes, if its task says so. With None, it must show that.
  """

  def __init__(
    self,
    totals: OutputTotals,
    origin: Origin,
    accuracy: OutputAccuracy,
    decides: bool | None = None,
  ) -> None:
    self._decides = decides
    self._totals = totals
    self._origin = origin
    self._accuracy = accuracy  # Labels that fit an output show that it is for classes.
    self._channels = Channels(origin)
    self._decisions: ScoreDecisions | GivenDecisions | None = None

  def add(self, batch: OutputBatch) -> None:
    """Adds a batch to the channels if it holds quantities, and to the decisions if it may classify.

    Real floats may be either, and go to both.
    """
    if not batch.sample_size:
      return
    shape = (batch.samples, *batch.sample_shape)
    expected, actual = batch.expected.reshape(shape), batch.actual.reshape(shape)
    if expected.dtype.kind == "c":
      self._channels.add(_real_and_imaginary(expected), _real_and_imaginary(actual))
    elif expected.dtype.kind == "f":
      self._channels.add(expected, actual)
      if self._decides is False:
        return
      if self._decisions is None:
        self._decisions = ScoreDecisions(self._origin, expected[0])
      assert isinstance(self._decisions, ScoreDecisions)
      self._decisions.add(expected, actual, batch.errors.largest)
    elif self._are_quantities:  # Integers that measure something, such as pixels.
      self._channels.add(expected.astype(np.float64), actual.astype(np.float64))
    else:  # Other integers, booleans and strings: each value is a class.
      if self._decisions is None:
        self._decisions = GivenDecisions()
      assert isinstance(self._decisions, GivenDecisions)
      self._decisions.add(batch.expected, batch.actual)

  @property
  def _are_quantities(self) -> bool:
    """Whether the values measure something, so that one can be near to another."""
    dtype = self._totals.dtype
    if dtype.kind in "iu":
      may_be_classes = self._origin.may_be_classes if self._decides is None else self._decides
      return not may_be_classes
    return dtypes.is_inexact(dtype)

  @property
  def are_probabilities(self) -> bool:
    return isinstance(self._decisions, ScoreDecisions) and self._decisions.are_probabilities

  @property
  def is_for_classes(self) -> bool:
    """Whether the output is known to hold classes, or a score for each."""
    if self._decides is not None:
      return self._decides
    if isinstance(self._decisions, ScoreDecisions):
      return self._decisions.is_softmax or self._origin.is_from_softmax or self._accuracy.labels_fit
    return isinstance(self._decisions, GivenDecisions)

  @property
  def may_be_for_classes(self) -> bool:
    """Whether the output is known to be for classes, or at least is not known to be anything else.

    Logits with no labels look like any other vector, and get the benefit of the doubt.
    """
    origin = self._origin
    is_something_else = origin.is_like_an_input or origin.is_joined or origin.is_activated
    return self.is_for_classes or not is_something_else

  @property
  def top1_agreement(self) -> float | None:
    """The share of samples whose largest value is in the same place, for any vector of floats."""
    if self._totals.is_vector and isinstance(self._decisions, ScoreDecisions):
      return self._decisions.by_argmax.agreement()
    return None

  def centred_snr_db(self) -> float | None:
    """Returns the SNR of the signal less its offset. Probabilities have no offset, and get None."""
    totals = self._totals
    if not dtypes.is_inexact(totals.dtype) or self.are_probabilities or not totals.values:
      return None
    return self._channels.centred_snr_db()

  def lost_channels(self) -> LostChannels | None:
    if not self._are_quantities:
      return None
    return self._channels.lost(are_logits=self.is_for_classes and not self.are_probabilities)

  def lost_classes(self) -> list[LostClass]:
    if self._decisions is None:
      return []
    return self._decisions.lost(self.is_for_classes)

  def results(self) -> dict[str, float]:
    found = {}
    top1_agreement = self.top1_agreement
    if top1_agreement is not None and self.may_be_for_classes:
      found["top1_agreement"] = top1_agreement
    if self._are_quantities:
      was_compared = self._totals.values > 0
      found["worst_channel_snr_db"] = self._channels.worst_snr_db() if was_compared else math.nan
    if self._decisions is not None:
      may_be_logits = "top1_agreement" in found and not self.are_probabilities
      worst = self._decisions.worst_agreement(self.is_for_classes or may_be_logits)
      if worst is not None:
        found["worst_class_agreement"] = worst
    return found


def _real_and_imaginary(samples: np.ndarray) -> np.ndarray:
  """Returns complex samples as floats, with the two parts along a new first axis of each."""
  return np.stack([samples.real, samples.imag], axis=1)
