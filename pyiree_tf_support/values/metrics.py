"""How near one output is to the reference's, summed up over any number of samples."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes, elements
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

# Takes one sample's output from the reference and from the target.
Metric = Callable[[np.ndarray, np.ndarray], float]

SHARES = ("top1_agreement", "agreement", "accuracy", "reference_accuracy", "accuracy_drop")
NAMES = ("samples", "samples_out_of_tolerance", "max_error", "snr_db", "cosine", *SHARES)
MAX_SNR_DB = 300.0  # Stands for no error at all, since JSON has no infinity.
_LABELLED = ("accuracy", "reference_accuracy")


class OutputMetrics:
  """Holds sums only, so its size does not grow with the samples.

  Attributes:
    inexact: How many samples have an element beyond the default tolerance.
    non_finite: How many have a NaN or an infinity that the reference lacks, or the other way round.
    classes: How many classes the output chooses from, if it is a vector of scores.
  """

  def __init__(self, tolerance: Tolerance, own: Mapping[str, Metric]) -> None:
    self._tolerance, self._own = tolerance, own
    self._sums: dict[Any, Any] = collections.defaultdict(int)
    self._max_error, self._dtype = 0.0, np.dtype(bool)
    self.samples = self.values = self.inexact = self.non_finite = 0
    self.classes: int | None = None
    self.are_probabilities = self._within_unit = self._is_vector = self._is_labelled = True

  def add(self, expected: np.ndarray, actual: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Takes samples along the first axis.
    Returns:
      For each: whether it is out of tolerance, its largest error, and that relative to its size.
    """
    count, self._dtype = len(expected), expected.dtype
    is_vector = sum(size != 1 for size in expected.shape[1:]) == 1
    for name, metric in self._own.items():
      self._sums["own", name] += sum(float(metric(*s)) for s in zip(expected, actual, strict=True))
    size = expected.size // count
    expected, actual = expected.reshape(count, size), actual.reshape(count, size)
    inexact = self._beyond(expected, actual, BY_DTYPE)
    own = (
      inexact if self._tolerance == BY_DTYPE else self._beyond(expected, actual, self._tolerance)
    )
    sizes: Any = 0
    if dtypes.is_inexact(expected.dtype):
      expected, actual = dtypes.widen(expected), dtypes.widen(actual)
      errors = self._add_floats(expected, actual)
      sizes = np.abs(expected).max(axis=1, initial=0, where=np.isfinite(expected))
      self._add_scores(expected, actual, is_vector and size > 1)
    else:
      errors = elements.excess(expected, actual, 0, 0).max(axis=1, initial=0)
      self._sums["equal"] += int(np.count_nonzero(expected == actual))
    self._add_labels(expected, actual, labels, is_vector)
    self._sums["beyond"] += int(own.sum())
    self._max_error = max(self._max_error, float(errors.max()))
    self.inexact += int(inexact.sum())
    self.samples, self.values = self.samples + count, self.values + expected.size
    return np.stack([inexact | own, errors, errors / (1 + sizes)], axis=1)

  def _beyond(self, expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    limits = tolerance.resolve(expected.dtype) if dtypes.is_inexact(expected.dtype) else (0, 0)
    return np.asarray(elements.excess(expected, actual, *limits) > 0).any(axis=1)  # type: ignore[return-value]

  def _add_floats(self, expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    finite = np.isfinite(expected) & np.isfinite(actual)
    wrong = np.zeros(len(expected), bool)
    if not finite.all():
      same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
      wrong = (~finite & ~same).any(axis=1)
      expected, actual = np.where(finite, expected, 0), np.where(finite, actual, 0)
    self.non_finite += int(wrong.sum())
    error = np.abs(actual - expected)
    products = {"signal": (expected, expected), "target": (actual, actual), "noise": (error, error)}
    for name, pair in (products | {"product": (expected, actual)}).items():
      self._sums[name] += float(np.vdot(*pair).real)
    return np.where(wrong, np.inf, error.max(axis=1, initial=0))

  def _add_scores(self, expected: np.ndarray, actual: np.ndarray, is_vector: bool) -> None:
    self._within_unit &= expected.dtype.kind == "f" and bool(
      np.all((expected >= 0) & (expected <= 1))
    )
    self._is_vector &= is_vector and expected.dtype.kind == "f"
    self.are_probabilities &= self._is_vector and self._within_unit
    if self._is_vector:
      self.classes = expected.shape[1]
      self.are_probabilities &= bool(np.all(np.abs(expected.sum(axis=1) - 1) < 0.02))
      self._sums["top1"] += int(np.count_nonzero(_top1(expected) == _top1(actual)))

  def _add_labels(self, expected: Any, actual: Any, labels: Any, is_vector: bool) -> None:
    is_float, width = expected.dtype.kind == "f", expected.shape[1]
    if labels is None or dtypes.is_string(labels.dtype) != dtypes.is_string(expected.dtype):
      self._is_labelled = False
    elif is_float:
      self._is_labelled &= (is_vector or width == 1) and width > 0 and labels.max() < max(width, 2)
    else:
      self._is_labelled &= width == 1
    for name, values in (
      zip(_LABELLED, (actual, expected), strict=True) if self._is_labelled else ()
    ):
      if is_float and width == 1:  # Whether it is a probability or a logit shows only at the end.
        for threshold in (0.0, 0.5):
          self._sums[name, threshold] += int(np.sum((values[:, 0] > threshold) == labels))
      else:
        self._sums[name, None] += int(
          np.sum((_top1(values) if is_float else values[:, 0]) == labels)
        )

  def results(self) -> dict[str, float]:
    sums, count = self._sums, self.samples
    if not count:
      return {}
    found = {"samples": count, "samples_out_of_tolerance": sums["beyond"]}
    if not dtypes.is_string(self._dtype):
      found["max_error"] = self._max_error
    if not self.values:
      return found
    if dtypes.is_inexact(self._dtype):
      found |= self._closeness()
      found |= {"top1_agreement": sums["top1"] / count} if self._is_vector else {}
    else:
      found["agreement"] = sums["equal"] / self.values
    if self._is_labelled:
      threshold = None if ("accuracy", None) in sums else 0.5 * self._within_unit
      ours, theirs = (sums[name, threshold] for name in _LABELLED)
      found |= {"accuracy": ours / count, "reference_accuracy": theirs / count}
      found["accuracy_drop"] = (theirs - ours) / count
    return found | {name: sums["own", name] / count for name in self._own}

  def _closeness(self) -> dict[str, float]:
    signal, target, noise = (self._sums[name] for name in ("signal", "target", "noise"))
    if not noise and not self.non_finite:
      return {"snr_db": MAX_SNR_DB, "cosine": 1.0}
    if self.non_finite or not signal or not math.isfinite(signal + target + noise):
      return {"snr_db": -MAX_SNR_DB, "cosine": 0.0}
    snr = 10 * (math.log10(signal) - math.log10(noise))
    cosine = self._sums["product"] / math.sqrt(signal) / math.sqrt(target) if target else 0.0
    return {"snr_db": max(-MAX_SNR_DB, min(snr, MAX_SNR_DB)), "cosine": min(cosine, 1.0)}


def _top1(scores: np.ndarray) -> np.ndarray:
  """A row with a NaN has chosen no class."""
  return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))
