"""How well numbers fit the truth: MAE, RMSE and R², for each column, from sums alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.values.intervals import GroupedSums

# A column whose spread is below this share of its mean is constant, but for float32's rounding.
_LEAST_SPREAD = 1e-5
# The rows of the sums that are of the truth: its count, its sum and the sum of its squares.
_TRUTH_ROWS = 3


class Fit(NamedTuple):
  """One side's errors. Each field has a value for each column."""

  mae: np.ndarray
  rmse: np.ndarray
  r2: np.ndarray


class FitSums:
  """The errors of one or more sides against one truth.

  Attributes:
    sums: What `fit_of` takes.
  """

  def __init__(self) -> None:
    self.sums = GroupedSums()
    self._offset = np.zeros(0)

  @np.errstate(all="ignore")
  def add(self, truth: np.ndarray, sides: Sequence[np.ndarray], counted: np.ndarray) -> None:
    """Takes arrays by sample, position and column. Only the `counted` elements are summed."""
    if not self.sums.samples:
      # Squares of values near 1e9 would lose a spread of 1, so a typical value is taken off.
      self._offset = np.where(counted[0, 0], truth[0, 0], 0)
    centred = truth - self._offset
    terms = [np.ones_like(truth), centred, centred**2]
    for side in sides:
      errors = np.where(np.isnan(side), np.inf, np.abs(side - truth))
      terms += [errors, errors**2]
    self.sums.add(np.stack([term.sum(axis=1, where=counted) for term in terms], axis=1))

  def fit(self, side: int) -> Fit:
    return fit_of(self.sums.total, side)

  @property
  def varies(self) -> np.ndarray:
    """For each column, whether its truth varies, so that its R² means something."""
    count, total, squares = self.sums.total[:_TRUTH_ROWS]
    count = np.maximum(count, 1)
    variance = squares / count - (total / count) ** 2
    return np.asarray(variance > (_LEAST_SPREAD * (self._offset + total / count)) ** 2)


@np.errstate(all="ignore")
def fit_of(sums: np.ndarray, side: int) -> Fit:
  """Returns the errors of the side at this position, from the sums of a `FitSums`."""
  count, total, squares = sums[:_TRUTH_ROWS]
  absolute = sums[_TRUTH_ROWS + 2 * side]
  squared = sums[_TRUTH_ROWS + 2 * side + 1]
  count = np.maximum(count, 1)  # A column of which nothing was compared has no error.
  spread = squares - total**2 / count
  # As in scikit-learn, a constant truth gives 1 if it is met exactly, and else 0.
  r2 = np.where(spread > 0, 1 - squared / spread, np.where(squared == 0, 1.0, 0.0))
  return Fit(mae=absolute / count, rmse=np.sqrt(squared / count), r2=r2)
