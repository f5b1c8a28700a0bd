"""Outputs that predict numbers. Each column, a place on the last axis, is judged on its own."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis import regression_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks import number_labels
from pyiree_tf_support.engine.tasks.one_output import only_float_output
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values.channel_sums import CENTRED_FROM
from pyiree_tf_support.values.fits import FitSums, fit_of
from pyiree_tf_support.values.intervals import Interval

# Each column keeps about 6 kB of sums, so these take 100 MB.
MOST_COLUMNS = 16_384
# Against the reference, an error of half the column's spread: 6 dB, as for a lost channel.
LOST_BELOW_R2 = 0.75
# An error of a third of its spread: 10 dB, the floor of any output with its offset taken out.
R2_FLOOR = 0.9
# As for accuracy, two points are a large drop.
LARGE_R2_DROP = 0.02
# A model that is nearly exact has little R² to lose, so its error may not grow so many times.
LARGE_RMSE_RATIO = 2.0
# Unless it loses less R² than this. That is an error of 23 dB, and sound int8 files have 26 or more.
NEGLIGIBLE_R2_DROP = 0.005
# How often chance may make some column's drop significant, as it may one drop's by its interval.
_FALSE_ALARMS = 0.025
# The positions of the two sides in a `FitSums`.
_TARGET = 0
_REFERENCE = 1  # It is there only against labels.


class RegressionTask(Task):
  """MAE, RMSE and R². Each is the mean over the columns, as in scikit-learn."""

  name = "regression"
  metrics = ("rmse", "mae", "r2")
  less_is_better = ("rmse", "mae")

  def __init__(self, setup: TaskSetup) -> None:
    self._output = only_float_output(setup, self.name)
    self.outputs = [self._output]
    if setup.options:
      raise UsageError(f"--task regression takes no options. Leave out {', '.join(setup.options)}.")
    shape = setup.first[self._output].shape[1:]
    self._columns = shape[-1] if shape else 1
    if not 0 < self._columns <= MOST_COLUMNS:
      raise UsageError(
        f"--task regression judges each place on an output's last axis on its own, and takes 1 to "
        f"{MOST_COLUMNS:,} of them. {self._output} has {self._columns:,}. If it is an image or a "
        "signal, give it a last axis of channels."
      )
    self._to_reference = FitSums()
    self._to_labels = FitSums()
    self._first_samples = number_labels.FirstSamples()

  @classmethod
  def looks_like(cls, setup: TaskSetup) -> bool:
    """Whether the only output is one float for each sample, and no score of a class."""
    if len(setup.first) != 1:
      return False
    ((name, rows),) = setup.first.items()
    origin = setup.origins.get(name)
    if origin is None or origin.may_be_probabilities:
      return False
    return rows.dtype.kind == "f" and rows.size == len(rows)

  @classmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    return number_labels.rows_of(given, count)

  def add(self, batch: TaskBatch) -> None:
    actual = self._by_column(batch.actual[self._output])
    sides = [actual]
    is_counted = np.ones(actual.shape, bool)
    if batch.expected is not None:
      expected = self._by_column(batch.expected[self._output])
      sides.append(expected)
      is_counted = np.isfinite(expected)
      self._to_reference.add(expected, [actual], is_counted)
    if batch.labels is not None:
      labels = number_labels.shaped_like(actual, batch.labels, self._output)
      self._to_labels.add(labels, sides, is_counted)
      self._first_samples.add(answers=sides[-1], labels=labels)

  def _by_column(self, rows: np.ndarray) -> np.ndarray:
    """Returns an output by sample, position and column."""
    if rows.ndim > 1 and rows.shape[-1] != self._columns:
      raise UsageError(
        f"The last axis of {self._output} was {self._columns} long, and is now {rows.shape[-1]}. "
        "--task regression needs the predicted quantities there, so add an axis for them."
      )
    return rows.astype(np.float64).reshape(len(rows), -1, self._columns)

  @property
  def _has_labels(self) -> bool:
    return self._to_labels.sums.samples > 0

  @property
  def _has_reference(self) -> bool:
    return self._to_reference.sums.samples > 0

  def results(self) -> dict[str, float]:
    fits = self._to_labels if self._has_labels else self._to_reference
    if not fits.sums.samples:
      return {}
    total = fits.sums.total
    found = {}
    for metric in self.metrics:
      found[metric] = _figure(total, metric, _TARGET)
      if self._has_labels and self._has_reference:
        found[f"reference_{metric}"] = _figure(total, metric, _REFERENCE)
        found[f"{metric}_drop"] = _drop(total, metric)
    return found

  def intervals(self) -> dict[str, Interval]:
    if not (self._has_labels and self._has_reference):
      return {}
    sums = self._to_labels.sums
    return {
      f"{metric}_drop": sums.interval(functools.partial(_drop, metric=metric))
      for metric in self.metrics
    }

  def require_sound_labels(self) -> None:
    if self._to_labels.sums.samples < CENTRED_FROM:
      return
    number_labels.require_sound(
      self._first_samples,
      r2=self._to_labels.fit(_REFERENCE if self._has_reference else _TARGET).r2,
      varies=self._to_labels.varies,
      output=self._output,
      has_reference=self._has_reference,
    )

  def lost_parts(self) -> Sequence[Objection]:
    if not self._has_reference:
      # The least number above zero, so that a file which gives the mean itself is lost too.
      lost = self._columns_below(self._to_labels, math.ulp(0))
      return [facts.ColumnsNoBetterThanMean(self._output, lost)] if lost else []
    lost = self._columns_below(self._to_reference, LOST_BELOW_R2)
    if not lost or self._columns == 1:  # A lone column is the whole, which the floors are for.
      return []
    return [facts.LostColumns(self._output, lost, least=LOST_BELOW_R2)]

  def missed_floors(self) -> Sequence[Objection]:
    found: list[Objection] = []
    missed = self._columns_below(self._to_reference, R2_FLOOR)
    if missed:
      found.append(facts.ColumnsBelowFloor(self._output, missed, R2_FLOOR, may_be_replaced=True))
    grown = self._grown_error() if self._has_labels and self._has_reference else None
    if grown:
      found.append(grown)
    return found

  def _columns_below(self, fits: FitSums, least: float) -> tuple[facts.ColumnFit, ...]:
    """Returns the columns whose R² is less, worst first. Few samples show no spread to go by."""
    if fits.sums.samples < CENTRED_FROM:
      return ()
    r2 = fits.fit(_TARGET).r2
    below = sorted(np.flatnonzero(fits.varies & (r2 < least)).tolist(), key=lambda each: r2[each])
    return tuple(facts.ColumnFit(self._shown(column), float(r2[column])) for column in below)

  def _grown_error(self) -> facts.ColumnErrorGrew | None:
    """Returns the worst column whose error has grown by much, and by more than chance."""
    now, before = self._to_labels.fit(_TARGET), self._to_labels.fit(_REFERENCE)
    drops = before.r2 - now.r2
    has_multiplied = (now.rmse > LARGE_RMSE_RATIO * before.rmse) & (drops > NEGLIGIBLE_R2_DROP)
    is_large = self._to_labels.varies & ((drops > LARGE_R2_DROP) | has_multiplied)
    for column in sorted(np.flatnonzero(is_large).tolist(), key=lambda each: -drops[each]):
      if self._is_significant(column):
        return facts.ColumnErrorGrew(
          output=self._output,
          column=self._shown(column),
          reference_rmse=float(before.rmse[column]),
          rmse=float(now.rmse[column]),
          reference_r2=float(before.r2[column]),
          r2=float(now.r2[column]),
          may_be_replaced=True,
        )
    return None

  def _is_significant(self, column: int) -> bool:
    """Whether a column's RMSE or its MAE has grown by more than chance would make any column's.

    A few huge errors widen the interval of the RMSE as fast as they raise it, so both are tried.
    """
    normal = statistics.NormalDist()
    widened = normal.inv_cdf(_FALSE_ALARMS / self._columns) / normal.inv_cdf(_FALSE_ALARMS)
    sums = self._to_labels.sums.only(column)
    for metric in self.less_is_better:
      interval = sums.interval(functools.partial(_drop, metric=metric))
      drop = _drop(sums.total, metric)
      if drop > widened * (drop - interval.low):
        return True
    return False

  def _shown(self, column: int) -> int | None:
    return column if self._columns > 1 else None


def _figure(sums: np.ndarray, metric: str, side: int) -> float:
  return float(np.mean(getattr(fit_of(sums, side), metric)))


def _drop(sums: np.ndarray, metric: str) -> float:
  """Returns by how much the target is worse than the reference."""
  rise = _figure(sums, metric, _TARGET) - _figure(sums, metric, _REFERENCE)
  return rise if metric in RegressionTask.less_is_better else 0.0 - rise
