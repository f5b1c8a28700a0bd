"""How a target's error grows from one call of a loop to the next."""

import dataclasses
import math

import numpy as np

from pyiree_tf_support.diagnosis.loop_facts import ErrorByStep, StepFigure
from pyiree_tf_support.values import dtypes

# The line of text shows the first and the last call, and so many in all.
_SHOWN_STEPS = 4


@dataclasses.dataclass
class _StepSums:
  """One output of the calls that have one number, over all the samples."""

  samples: int = 0
  values: int = 0
  equal: int = 0
  signal: float = 0.0
  noise: float = 0.0
  max_error: float = 0.0
  is_float: bool = False

  def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
    self.samples += 1
    self.values += expected.size
    self.is_float = dtypes.is_inexact(expected.dtype)
    if not self.is_float:
      self.equal += int(np.count_nonzero(expected == actual))
      return
    errors = errors_of(expected, actual)
    sizes = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
    self.signal += float(np.square(sizes).sum())
    self.noise += float(np.square(errors).sum())
    self.max_error = max(self.max_error, float(errors.max()))

  def figures(self) -> dict[str, float]:
    if not self.is_float:
      return {"samples": self.samples, "agreement": self.equal / self.values}
    ratio = self.signal / self.noise if self.noise else math.inf
    snr_db = 10 * math.log10(ratio) if ratio else -math.inf
    return {"samples": self.samples, "snr_db": snr_db, "max_error": self.max_error}


def errors_of(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
  """Returns how far off each value is. A NaN on one side alone is infinitely far."""
  if not dtypes.is_inexact(expected.dtype):
    return np.asarray(expected != actual, np.float64)
  wide = np.complex128 if expected.dtype.kind == "c" else np.float64
  right, given = expected.astype(wide), actual.astype(wide)
  are_the_same = (right == given) | (np.isnan(right) & np.isnan(given))
  with np.errstate(invalid="ignore"):
    errors = np.nan_to_num(np.abs(right - given), nan=np.inf, posinf=np.inf)
  return np.where(are_the_same, 0.0, errors)


class ErrorGrowth:
  """One target's error in each output, by the call's number within a sample.

  Attributes:
    samples: How many it has seen.
    other_counts: On how many the loop made another number of calls than on the reference.
    other_lengths: On how many it returned another length.
  """

  def __init__(self) -> None:
    self._sums: dict[str, dict[int, _StepSums]] = {}
    self.samples = 0
    self.other_counts = 0
    self.other_lengths = 0

  def add(self, output: str, number: int, expected: np.ndarray, actual: np.ndarray) -> None:
    """Takes one output of the call of this number, from 0, unless its two sides are unlike."""
    if expected.size and (expected.shape, expected.dtype) == (actual.shape, actual.dtype):
      by_number = self._sums.setdefault(output, {})
      by_number.setdefault(number, _StepSums()).add(expected, actual)

  def series(self) -> dict[str, list[dict[str, float]]]:
    """Returns the figures of each output at each `step`, which counts from 1."""
    return {
      output: [{"step": number + 1, **sums[number].figures()} for number in sorted(sums)]
      for output, sums in self._sums.items()
    }

  def summary(self, target_id: str) -> ErrorByStep | None:
    """Returns a few steps of the output that gets worst, or None if all agree or have one."""
    differing = {
      output: steps
      for output, steps in self.series().items()
      if len(steps) > 1 and any(_figure(step).is_off for step in steps)
    }
    if not differing:
      return None
    floats = [output for output, steps in differing.items() if "snr_db" in steps[0]]
    lowest = {name: min(_figure(step).value for step in differing[name]) for name in differing}
    worst = min(floats or differing, key=lambda name: lowest[name])
    steps = differing[worst]
    # An error mostly grows fastest at first, so the places are spaced by a factor.
    places = np.unique(np.geomspace(1, len(steps), _SHOWN_STEPS).round().astype(int)) - 1
    return ErrorByStep(target_id, worst, tuple(_figure(steps[place]) for place in places))


def _figure(step: dict[str, float]) -> StepFigure:
  is_snr = "snr_db" in step
  return StepFigure(int(step["step"]), step["snr_db" if is_snr else "agreement"], is_snr)
