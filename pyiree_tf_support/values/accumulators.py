"""The simple metrics. Each takes batches of one output, keeps sums only, and gives results."""

import math
from typing import Protocol

import numpy as np

from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.channels import MAX_SNR_DB, decibels
from pyiree_tf_support.values.output_batch import OutputBatch


class Accumulator(Protocol):
  """A metric, or a few that share their sums."""

  def add(self, batch: OutputBatch) -> None:
    """Takes the next batch."""

  def results(self) -> dict[str, float]:
    """Returns each figure by its name, and none that does not apply to this output."""


class OutputTotals:
  """What has been seen of an output so far. The other accumulators may read it.

  Attributes:
    values: How many elements were compared. One that is NaN on both sides was not.
    uncompared: How many elements were NaN on both sides.
    inexact: How many samples have an element beyond the default tolerance.
    exact_at_first: How many samples came before the first of those.
    non_finite: How many samples have a NaN or an infinity on one side only.
    dtype: That of the latest batch.
    shape: That of the first sample.
    is_vector: Each sample has been several floats along one axis, as a classifier's scores are.
    classes: The length of that vector, or None if the output is no vector.
    is_within_unit: No finite float of the reference has been below 0 or above 1.
    equal_whole_numbers: How many floats were equal, or None once one has been no whole number.
  """

  def __init__(self) -> None:
    self.samples = 0
    self.values = 0
    self.uncompared = 0
    self.inexact = 0
    self.exact_at_first = 0
    self.non_finite = 0
    self.dtype: np.dtype = np.dtype(bool)
    self.shape: tuple[int, ...] = ()
    self.is_vector = True
    self.classes: int | None = None
    self.is_within_unit = True
    self.equal_whole_numbers: int | None = 0
    self._out_of_tolerance = 0
    self._max_error = 0.0

  def add(self, batch: OutputBatch) -> None:
    if not self.samples:
      self.shape = batch.sample_shape
    self.dtype = batch.dtype
    self.samples += batch.samples
    self.values += batch.expected.size - batch.uncompared
    self.uncompared += batch.uncompared
    if not self.inexact:
      is_inexact = batch.is_inexact
      self.exact_at_first += int(is_inexact.argmax()) if is_inexact.any() else batch.samples
    self.inexact += int(batch.is_inexact.sum())
    self.non_finite += int(batch.is_one_sided.sum())
    self._out_of_tolerance += int(batch.is_out_of_tolerance.sum())
    self._max_error = max(self._max_error, float(batch.errors.largest.max()))
    self.is_vector &= _is_vector_of_floats(batch)
    self.classes = batch.sample_size if self.is_vector else None
    if self.is_within_unit and dtypes.is_inexact(batch.dtype):
      self.is_within_unit = _is_within_unit(batch.finite_expected)
    if self.equal_whole_numbers is not None and _are_whole_floats(batch):
      self.equal_whole_numbers += int(np.count_nonzero(batch.expected == batch.actual))
    else:
      self.equal_whole_numbers = None

  @property
  def is_mostly_uncompared(self) -> bool:
    return self.uncompared > self.values

  def results(self) -> dict[str, float]:
    found: dict[str, float] = {
      "samples": self.samples,
      "samples_out_of_tolerance": self._out_of_tolerance,
    }
    if not dtypes.is_string(self.dtype):
      found["max_error"] = self._max_error
    return found


def _is_vector_of_floats(batch: OutputBatch) -> bool:
  """Whether a sample is several floats along one axis, as `[10]` and `[1, 10]` are."""
  long_axes = [length for length in batch.sample_shape if length != 1]
  return len(long_axes) == 1 and batch.sample_size > 1 and dtypes.is_float(batch.dtype)


def _are_whole_floats(batch: OutputBatch) -> bool:
  sides = (batch.finite_expected, batch.finite_actual)
  return dtypes.is_float(batch.dtype) and all(np.array_equal(x, np.rint(x)) for x in sides)


def _is_within_unit(values: np.ndarray) -> bool:
  return values.dtype.kind == "f" and not np.any((values < 0) | (values > 1))


class SignalAndNoise:
  """`snr_db` and `cosine`, for floats.

  Attributes:
    signal: The sum of the reference's squares.
    noise: The sum of the error's squares.
  """

  def __init__(self, totals: OutputTotals) -> None:
    self._totals = totals
    self.signal = 0.0
    self.noise = 0.0
    self._target = 0.0  # The sum of the target's squares.
    self._product = 0.0  # The dot product of the two sides.

  def add(self, batch: OutputBatch) -> None:
    if not dtypes.is_inexact(batch.dtype):
      return
    expected, actual = batch.finite_expected, batch.finite_actual
    self.signal += float(np.vdot(expected, expected).real)
    self.noise += float(np.vdot(batch.absolute_errors, batch.absolute_errors))
    self._target += float(np.vdot(actual, actual).real)
    self._product += float(np.vdot(expected, actual).real)

  def results(self) -> dict[str, float]:
    totals = self._totals
    if not dtypes.is_inexact(totals.dtype):
      return {}
    has_no_error = self.noise == 0 and totals.non_finite == 0
    if has_no_error:
      if totals.is_mostly_uncompared:  # Mostly NaN on both sides, which earns no perfect score.
        return {"snr_db": math.nan, "cosine": math.nan}
      return {"snr_db": MAX_SNR_DB, "cosine": 1.0}
    has_overflowed = not math.isfinite(self.signal + self._target + self.noise)
    if totals.non_finite > 0 or self.signal == 0 or has_overflowed:
      # There is an error, but no ratio can measure it, so it gets the worst score.
      return {"snr_db": -MAX_SNR_DB, "cosine": 0.0}
    return {"snr_db": float(decibels(self.signal, self.noise)), "cosine": self._cosine()}

  def _cosine(self) -> float:
    if self._target == 0:
      return 0.0  # The target gave only zeros, which have no direction.
    return min(self._product / math.sqrt(self.signal) / math.sqrt(self._target), 1.0)


class ExactAgreement:
  """`agreement`: the share of integers, booleans or strings that are equal."""

  def __init__(self, totals: OutputTotals) -> None:
    self._totals = totals
    self._equal = 0

  def add(self, batch: OutputBatch) -> None:
    if not dtypes.is_inexact(batch.dtype):
      self._equal += int(np.count_nonzero(batch.expected == batch.actual))

  def results(self) -> dict[str, float]:
    if dtypes.is_inexact(self._totals.dtype):
      return {}
    return {"agreement": self._equal / self._totals.values}
