"""How near one output is to the reference's, summed up over any number of samples."""

import math
from collections.abc import Mapping

import numpy as np

from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.accumulators import (
  Accumulator,
  ExactAgreement,
  OutputTotals,
  SignalAndNoise,
)
from pyiree_tf_support.values.accuracy import Accuracy, OutputAccuracy
from pyiree_tf_support.values.changes import SampleNamer
from pyiree_tf_support.values.channels import LostChannels
from pyiree_tf_support.values.classes import LostClass
from pyiree_tf_support.values.origin import UNKNOWN, Origin
from pyiree_tf_support.values.output_batch import OutputBatch, SampleErrors
from pyiree_tf_support.values.output_parts import OutputParts
from pyiree_tf_support.values.own_metrics import Metric, OwnMetrics
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance
from pyiree_tf_support.values.variety import ReferenceVariety

# The metrics that need labels.
ACCURACIES = (
  "accuracy",
  "reference_accuracy",
  "accuracy_drop",
  "worst_class_accuracy_drop",
  "worst_class_accuracy",
)
# Those that are a share of the whole, and so are at most 1.
SHARES = ("top1_agreement", "agreement", "worst_class_agreement", *ACCURACIES)
# Those of an output's worst channel or class.
OF_PARTS = (
  "worst_channel_snr_db",
  "worst_class_agreement",
  "worst_class_accuracy_drop",
  "worst_class_accuracy",
)
COUNTS = ("samples", "samples_out_of_tolerance")
# Every built-in metric that a requirement may name.
NAMES = (*COUNTS, "max_error", "snr_db", "cosine", *SHARES, "worst_channel_snr_db", "size_bytes")

# An output agrees for its size when its error is at most this many tolerances of it: 60 dB in
# float32. Within the absolute tolerance alone, a tiny output could be anything.
_TOLERANCES_OF_ITS_SIZE = 100
# However wide a dtype's tolerance is, the error may be only this share: the floor of 20 dB.
_LARGEST_SHARE = 0.1


class OutputMetrics:
  """All the metrics of one output. It hands each batch to the accumulators, which hold the sums.

  Args:
    own: The user's own metrics, by name.
    decides: As in `OutputParts`.
  """

  def __init__(
    self,
    tolerance: Tolerance,
    own: Mapping[str, Metric],
    origin: Origin = UNKNOWN,
    decides: bool | None = None,
  ) -> None:
    self._tolerance = tolerance
    self._user_metrics = OwnMetrics(own)
    self._totals = OutputTotals()
    self._variety = ReferenceVariety(self._totals, origin)
    self._energies = SignalAndNoise(self._totals)
    self._accuracy = OutputAccuracy(self._totals)
    self._parts = OutputParts(self._totals, origin, self._accuracy, decides)
    # In the order of their results. A new metric goes here, and its name in `NAMES`.
    self._built_in: list[Accumulator] = [
      self._energies,
      ExactAgreement(self._totals),
      self._parts,
      self._accuracy,
    ]

  @np.errstate(all="ignore")
  def add(
    self,
    expected: np.ndarray,
    actual: np.ndarray,
    labels: np.ndarray | None,
    name_of: SampleNamer | None = None,
    any_labels: np.ndarray | None = None,
  ) -> SampleErrors:
    """Takes samples along the first axis, and returns how far off each one is.

    Args:
      labels: The samples' classes, if this output may have an accuracy.
      any_labels: Their labels of whatever kind, for the user's own metrics.
    """
    batch = OutputBatch(expected, actual, labels, self._tolerance, name_of)
    # First, so that nothing is counted if the user's code raises.
    self._user_metrics.add(expected, actual, any_labels)
    self._totals.add(batch)  # The rest read the totals.
    self._variety.add(batch)
    for accumulator in self._built_in:
      accumulator.add(batch)
    return batch.errors

  def results(self) -> dict[str, float]:
    """Returns the figures that apply to this output, by name."""
    if not self.samples:
      return {}
    found = self._totals.results()
    if not self.values and not self.uncompared:  # Its samples have no elements.
      return found
    for accumulator in self._built_in:
      found |= accumulator.results()
    return found | self._user_metrics.results()

  @property
  def shows_the_weights(self) -> bool:
    """Whether the reference's output is telling enough that wrong weights would have changed it.

    An output that is the same for every sample is not. Nor are probabilities that are stuck at 0
    and 1, unless each of them has moved at some time.
    """
    variety = self._variety
    if self.are_probabilities and variety.is_saturated:
      return bool(variety.varies.all())
    if variety.varies.any():
      return True
    # A single sample has nothing to vary from, so any output but zeros will do.
    return self.samples == 1 and self._energies.signal != 0

  @property
  def is_always_zero(self) -> bool:
    """Whether the reference gave floats, and each was zero."""
    if not self.values or not dtypes.is_inexact(self._totals.dtype):
      return False
    return self._energies.signal == 0 and not self.uncompared and not self._variety.varies.any()

  @property
  def hidden_error(self) -> float | None:
    """The size of an error that is within the default tolerance, yet large for the output.

    An output of 1e-7 that comes back as 0 has one. The size is a root mean square, and is None if
    there is no such error.
    """
    dtype, noise = self._totals.dtype, self._energies.noise
    if self.inexact > 0:
      return None  # Some sample is beyond the tolerance, so the error is not hidden.
    if not dtypes.is_inexact(dtype) or noise == 0:
      return None
    lost = self.lost_channels()
    if lost is not None:
      return lost.error
    rtol, _ = BY_DTYPE.resolve(dtype)
    share = min(_TOLERANCES_OF_ITS_SIZE * rtol, _LARGEST_SHARE)
    if noise > share**2 * self._energies.signal:
      return math.sqrt(noise / self.values)
    return None

  # What has been seen. `OutputTotals` says what each of these means.

  @property
  def samples(self) -> int:
    return self._totals.samples

  @property
  def values(self) -> int:
    return self._totals.values

  @property
  def uncompared(self) -> int:
    return self._totals.uncompared

  @property
  def inexact(self) -> int:
    return self._totals.inexact

  @property
  def exact_at_first(self) -> int:
    return self._totals.exact_at_first

  @property
  def equal_whole_numbers(self) -> int | None:
    return self._totals.equal_whole_numbers

  @property
  def non_finite(self) -> int:
    return self._totals.non_finite

  @property
  def classes(self) -> int | None:
    return self._totals.classes

  @property
  def shape(self) -> tuple[int, ...]:
    return self._totals.shape

  @property
  def is_mostly_uncompared(self) -> bool:
    return self._totals.is_mostly_uncompared

  # The labels.

  @property
  def accuracy(self) -> Accuracy | None:
    """The counts against the labels, or None unless the samples have labels that fit."""
    return self._accuracy.counts

  def ignore_labels(self) -> None:
    """Drops the accuracy metrics, when the labels turn out to be for another output."""
    self._accuracy.labels_fit = False

  # The channels and the classes. `OutputParts` says what each of these means.

  @property
  def are_probabilities(self) -> bool:
    return self._parts.are_probabilities

  @property
  def is_for_classes(self) -> bool:
    return self._parts.is_for_classes

  @property
  def may_be_for_classes(self) -> bool:
    return self._parts.may_be_for_classes

  @property
  def top1_agreement(self) -> float | None:
    return self._parts.top1_agreement

  def centred_snr_db(self) -> float | None:
    return self._parts.centred_snr_db()

  def lost_channels(self) -> LostChannels | None:
    return self._parts.lost_channels()

  def lost_classes(self) -> list[LostClass]:
    return self._parts.lost_classes()
