"""95% intervals of a drop, paired by sample. No random number is drawn for them.

| The drop is | Use |
|---|---|
| A difference of two shares of the same samples, such as accuracy | `paired_proportions` |
| A mean of each sample's difference, such as that of the absolute error | `PairedMean` |
| A function of sums over the samples, such as that of RMSE or mIoU | `GroupedSums` |
| Anything else that can be worked out with some samples left out, such as mAP | `jackknife` |
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

# 95% of a normal distribution lies within this many standard deviations of its mean.
_NORMAL_95 = 1.959964
# The same for Student's t with 1 to 4 degrees of freedom, where the series below is too rough.
_STUDENT_95 = (12.706, 4.303, 3.182, 2.776)
# Samples are dealt into this many groups, as cards are. With so many, Student's t widens an interval
# by only 2%. It is a prime, so that classes which take turns do not each fill groups of their own.
GROUPS = 61
# Halving a range of at most 2 so many times finds a point to within 2e-15.
_HALVINGS = 50


@dataclasses.dataclass(frozen=True)
class Interval:
  """The range that holds the true value of a figure 95 times in 100, from so many samples.

  It is infinite if the samples cannot bound the figure: there is one only, or a value is NaN.
  """

  low: float
  high: float
  samples: int

  @property
  def is_bounded(self) -> bool:
    return math.isfinite(self.low) and math.isfinite(self.high)

  @property
  def is_significant(self) -> bool:
    """Whether the drop is above zero by more than chance."""
    return self.low > 0

  def with_samples(self, samples: int, value: float) -> "Interval":
    """Returns what it would be with so many samples like these, whose figure is `value`."""
    shrunk = math.sqrt(self.samples / samples)
    low = value - (value - self.low) * shrunk
    high = value + (self.high - value) * shrunk
    return Interval(low=low, high=high, samples=samples)


@dataclasses.dataclass(frozen=True)
class _ShareInterval(Interval):
  """An interval from counts. While they are small, it narrows faster than a mean's does."""

  lost: float
  gained: float
  dependence: float

  def with_samples(self, samples: int, value: float) -> Interval:
    times = samples / self.samples
    return paired_proportions(self.lost * times, self.gained * times, samples, self.dependence)


def paired_proportions(lost: float, gained: float, samples: int, dependence: float = 1) -> Interval:
  """Returns the interval of `(lost - gained) / samples`, by Tango's score method (1998).

  It holds when the two sides differ in few samples, or in none.

  Args:
    lost: How many samples only the reference gets right.
    gained: How many only the target does.
    dependence: How many times larger the variance is than that of independent samples.
  """
  if samples == 0:
    return Interval(low=-math.inf, high=math.inf, samples=0)

  def is_plausible(drop: float) -> bool:
    # The likeliest share of gained samples, if this were the true drop, is a quadratic's root.
    linear = (2 * samples - lost + gained) * drop - lost - gained
    discriminant = linear**2 + 8 * samples * gained * drop * (1 - drop)
    gained_share = (math.sqrt(max(discriminant, 0)) - linear) / (4 * samples)
    variance = dependence * samples * (2 * gained_share + drop * (1 - drop))
    return (lost - gained - samples * drop) ** 2 <= _NORMAL_95**2 * variance

  seen = (lost - gained) / samples
  low = _edge(is_plausible, inside=seen, outside=-1.0)
  high = _edge(is_plausible, inside=seen, outside=1.0)
  return _ShareInterval(low, high, samples, lost=lost, gained=gained, dependence=dependence)


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
  """Returns the last point at which `holds` is true, on the way from `inside` to `outside`."""
  for _ in range(_HALVINGS):
    middle = (inside + outside) / 2
    if holds(middle):
      inside = middle
    else:
      outside = middle
  return inside


def groups_of(first: int, count: int, groups: int = GROUPS) -> np.ndarray:
  """Returns the group of each of `count` samples, of which the first is number `first`."""
  return np.arange(first, first + count) % groups


@np.errstate(all="ignore")
def jackknife(value: float, left_out: Sequence[float], samples: int) -> Interval:
  """Returns the interval of a figure, from how it moves as each group of samples is left out.

  Args:
    value: The figure over all the samples.
    left_out: The figure without each group, for every group of `groups_of` that has a sample.
  """
  groups = len(left_out)
  error = math.sqrt((groups - 1) * np.var(left_out)) if groups > 1 else math.inf
  if not math.isfinite(value + error):
    return Interval(low=-math.inf, high=math.inf, samples=samples)
  reach = _student_95(groups - 1) * error
  return Interval(low=float(value - reach), high=float(value + reach), samples=samples)


def _student_95(freedom: int) -> float:
  """Returns the bound on 95% of Student's t, by Fisher's series in 1 / `freedom`."""
  if freedom <= len(_STUDENT_95):
    return _STUDENT_95[freedom - 1]
  z = _NORMAL_95
  first = (z**3 + z) / 4
  second = (5 * z**5 + 16 * z**3 + 3 * z) / 96
  third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
  return z + first / freedom + second / freedom**2 + third / freedom**3


class GroupedSums:
  """Sums over the samples, kept for each of `GROUPS` groups, whatever the size of the batches.

  Attributes:
    samples: How many have been added.
  """

  def __init__(self) -> None:
    self.samples = 0
    self._sums = np.zeros(GROUPS)

  def add(self, terms: np.ndarray) -> None:
    """Takes each sample's terms along the first axis. The other axes must stay the same."""
    if not self.samples:
      self._sums = np.zeros((GROUPS, *terms.shape[1:]))
    for start in range(0, len(terms), GROUPS):
      dealt = terms[start : start + GROUPS]  # At most one for each group.
      self._sums[groups_of(self.samples, len(dealt))] += dealt
      self.samples += len(dealt)

  def only(self, column: int) -> "GroupedSums":
    """Returns the sums of one place on the terms' last axis."""
    part = GroupedSums()
    part.samples = self.samples
    part._sums = self._sums[..., column]
    return part

  @property
  def total(self) -> np.ndarray:
    """The sums over all the samples, in the shape of one sample's terms."""
    return np.asarray(self._sums.sum(axis=0))

  @np.errstate(all="ignore")
  def interval(self, figure: Callable[[np.ndarray], float]) -> Interval:
    """Returns the interval of `figure(total)`. For a mean, let one term be 1 in every sample."""
    total = self.total
    left_out = [figure(total - group) for group in self._sums[: self.samples]]
    return jackknife(figure(total), left_out, self.samples)


class PairedMean:
  """The mean of one number for each sample, such as the target's error less the reference's."""

  def __init__(self) -> None:
    self._sums = GroupedSums()

  def add(self, differences: np.ndarray) -> None:
    self._sums.add(np.stack([differences, np.ones(len(differences))], axis=1))

  @property
  def mean(self) -> float:
    return _mean(self._sums.total) if self._sums.samples else math.nan

  def interval(self) -> Interval:
    if not self._sums.samples:
      return Interval(low=-math.inf, high=math.inf, samples=0)
    return self._sums.interval(_mean)


def _mean(sums: np.ndarray) -> float:
  total, count = sums
  return float(total / count)
