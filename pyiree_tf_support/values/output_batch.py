"""One batch of an output from both sides, in the form that every metric takes."""

import dataclasses
import functools

import numpy as np

from pyiree_tf_support.values import dtypes, elements
from pyiree_tf_support.values.changes import SampleNamer
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance


@dataclasses.dataclass(frozen=True)
class SampleErrors:
  """How far off each sample of a batch is.

  Attributes:
    is_wrong: It has an element beyond the default tolerance, or beyond the one in use.
    largest: Its largest absolute error.
    for_its_size: `largest`, divided by 1 plus the sample's largest magnitude.
    for_its_channel: The largest ratio of an element's error to that element's mean magnitude in
      the batch. For an output that is no float, both of these are just `largest`.
  """

  is_wrong: np.ndarray
  largest: np.ndarray
  for_its_size: np.ndarray
  for_its_channel: np.ndarray


class OutputBatch:
  """The reference's and the target's samples, and what several metrics need to know of them.

  Attributes:
    given_expected, given_actual: As the two sides gave them, with samples along the first axis.
    expected, actual: The same with a flat row for each sample, and floats in double precision.
    finite_expected, finite_actual: Those rows, with zeros where either side is not finite.
    labels: One for each sample, or None.
    name_of: What names the samples, if those that change from right to wrong or back are wanted.
    samples: How many samples the batch has.
    sample_shape, sample_size: The shape of one sample's output, and its number of elements.
    uncompared: How many elements are NaN on both sides.
    is_one_sided: For each sample, whether it has a NaN or an infinity that the other side lacks.
    is_inexact: For each sample, whether it has an element beyond the default tolerance.
    is_out_of_tolerance: The same for the tolerance in use.
  """

  def __init__(
    self,
    expected: np.ndarray,
    actual: np.ndarray,
    labels: np.ndarray | None,
    tolerance: Tolerance,
    name_of: SampleNamer | None = None,
  ) -> None:
    self.given_expected = expected
    self.given_actual = actual
    self.labels = labels
    self.name_of = name_of
    self.dtype = expected.dtype
    self.samples = len(expected)
    self.sample_shape = expected.shape[1:]
    self.sample_size = expected.size // self.samples

    self.expected = self._as_rows(expected)
    self.actual = self._as_rows(actual)
    self.is_inexact = self._is_beyond(BY_DTYPE)
    if tolerance == BY_DTYPE:
      self.is_out_of_tolerance = self.is_inexact
    else:
      self.is_out_of_tolerance = self._is_beyond(tolerance)

    self.finite_expected = self.expected
    self.finite_actual = self.actual
    self.uncompared = 0
    self.is_one_sided = np.zeros(self.samples, bool)
    if dtypes.is_inexact(self.dtype):
      self._mask_non_finite()

  def _as_rows(self, array: np.ndarray) -> np.ndarray:
    rows = array.reshape(self.samples, self.sample_size)
    return dtypes.widen(rows) if dtypes.is_inexact(self.dtype) else rows

  def _is_beyond(self, tolerance: Tolerance) -> np.ndarray:
    """Returns, for each sample, whether any of its elements is beyond this tolerance."""
    rtol, atol = tolerance.resolve(self.dtype) if dtypes.is_inexact(self.dtype) else (0.0, 0.0)
    excess = elements.excess(self.expected, self.actual, rtol, atol)
    return np.asarray((excess > 0).any(axis=1))

  def _mask_non_finite(self) -> None:
    """Sets `finite_expected`, `finite_actual`, `uncompared` and `is_one_sided`, if need be.

    Their defaults are already right for a batch with no NaN and no infinity.
    """
    expected, actual = self.expected, self.actual
    is_finite = np.isfinite(expected) & np.isfinite(actual)
    if is_finite.all():
      return
    both_nan = np.isnan(expected) & np.isnan(actual)
    self.uncompared = int(both_nan.sum())
    self.is_one_sided = (~is_finite & ~both_nan & (expected != actual)).any(axis=1)
    self.finite_expected = np.where(is_finite, expected, 0)
    self.finite_actual = np.where(is_finite, actual, 0)

  @functools.cached_property
  def absolute_errors(self) -> np.ndarray:
    """Each element's error, in a batch of floats. It is zero where either side is not finite."""
    return np.abs(self.finite_actual - self.finite_expected)

  @functools.cached_property
  def errors(self) -> SampleErrors:
    """How far off each sample is."""
    is_wrong = self.is_inexact | self.is_out_of_tolerance
    if not dtypes.is_inexact(self.dtype):
      largest = elements.excess(self.expected, self.actual, 0, 0).max(axis=1, initial=0)
      return SampleErrors(is_wrong, largest, for_its_size=largest, for_its_channel=largest)
    largest = np.where(self.is_one_sided, np.inf, self.absolute_errors.max(axis=1, initial=0))
    sizes = np.abs(self.finite_expected)
    _, atol = BY_DTYPE.resolve(self.dtype)
    usual_sizes = sizes.mean(axis=0) + atol
    return SampleErrors(
      is_wrong=is_wrong,
      largest=largest,
      for_its_size=largest / (1 + sizes.max(axis=1, initial=0)),
      for_its_channel=(self.absolute_errors / usual_sizes).max(axis=1, initial=0),
    )
