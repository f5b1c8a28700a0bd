"""The user's own metrics: functions of one sample, and objects that keep state over all of them."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Protocol, cast

import numpy as np

from pyiree_tf_support.support.errors import UsageError, summarize_exception

# It takes one sample's output from the reference and from the target.
SampleMetric = Callable[[np.ndarray, np.ndarray], float]


class StatefulMetric(Protocol):
  """A score over a whole data set. Keras's metrics have this form."""

  @property
  def update_state(self) -> Callable[..., object]:
    """Takes a batch's `expected` and `actual`, and its `labels` if a parameter has that name."""

  def result(self) -> float:
    """Returns the score of all the batches."""


Metric = SampleMetric | StatefulMetric | Callable[[], StatefulMetric]


def check(metrics: Mapping[str, Metric]) -> None:
  """Raises `UsageError` for a metric that has neither form, or that cannot be copied."""
  OwnMetrics(metrics)


def keep_state(metrics: Mapping[str, Metric]) -> bool:
  """Whether any is a score over a whole data set, which may have no value for a part of it."""
  return any(_keeps_state(metric) for metric in metrics.values())


def _keeps_state(metric: Metric) -> bool:
  return hasattr(metric, "update_state") and hasattr(metric, "result")


class OwnMetrics:
  """The user's metrics for one output of one target, each with a state of its own."""

  def __init__(self, metrics: Mapping[str, Metric]) -> None:
    self._states = {name: _fresh(name, metric) for name, metric in metrics.items()}
    self._results: dict[str, float] | None = None

  def add(self, expected: np.ndarray, actual: np.ndarray, labels: np.ndarray | None) -> None:
    """Takes samples along the first axis. The metrics get copies, which they may keep or change."""
    self._results = None
    for name, state in self._states.items():
      if "labels" not in inspect.signature(state.update_state).parameters:
        state.update_state(expected.copy(), actual.copy())
      elif labels is not None:
        state.update_state(expected.copy(), actual.copy(), labels=labels.copy())
      else:
        raise UsageError(f"Your metric {name} takes labels, and the samples have none. Give them.")

  def results(self) -> dict[str, float]:
    if self._results is None:
      self._results = {name: _result(name, state) for name, state in self._states.items()}
    return dict(self._results)


class _MeanOverSamples:
  """The mean of a function of one sample."""

  def __init__(self, metric: Callable[..., float]) -> None:
    self._metric = metric
    self._sum = 0.0
    self._samples = 0

  def update_state(self, expected: np.ndarray, actual: np.ndarray) -> None:
    self._sum += sum(float(self._metric(*pair)) for pair in zip(expected, actual, strict=True))
    self._samples += len(actual)

  def result(self) -> float:
    return self._sum / self._samples


def _fresh(name: str, metric: Metric) -> StatefulMetric:
  """Returns a metric that has seen no sample, and leaves the user's object as it is."""
  if not _keeps_state(metric):
    if callable(metric) and not inspect.isclass(metric):
      return _MeanOverSamples(metric)
    raise UsageError(
      f"Your metric {name} is {metric!r:.60}. Give a function of one sample's expected and actual "
      "output, or a class or an object with the methods update_state(expected, actual) and result()."
    )
  try:
    state = metric() if inspect.isclass(metric) else copy.deepcopy(metric)
  except Exception as error:
    raise UsageError(
      f"Each file and output needs its own copy of your metric {name}, and making one failed: "
      f"{summarize_exception(error)}. Give a class that takes no arguments."
    ) from error
  if hasattr(state, "reset_state"):  # A Keras metric may still hold the sums of its training.
    state.reset_state()
  return cast(StatefulMetric, state)


def _result(name: str, state: StatefulMetric) -> float:
  result = state.result()
  value = np.asarray(result)
  if value.size != 1 or value.dtype.kind not in "biuf":
    raise UsageError(f"result() of your metric {name} must return one number, not {result!r:.60}.")
  return float(value.item())
