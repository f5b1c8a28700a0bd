"""The 95% intervals, and the note on too few samples."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import tasks
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.values import intervals
from pyiree_tf_support.values.intervals import Interval, PairedMean, paired_proportions
from pyiree_tf_support.values.undecided import too_few_to_decide

VALUES = np.random.default_rng(0).standard_normal(500)


def mean_of(values, size):
  mean = PairedMean()
  for start in range(0, len(values), size):
    mean.add(values[start : start + size])
  return mean


def test_sides_that_never_differ_still_leave_room():
  square = stats.norm.ppf(0.975) ** 2
  interval = paired_proportions(0, 0, 100)
  assert (-interval.low, interval.high) == pytest.approx([square / (100 + square)] * 2)


@pytest.mark.parametrize(("lost", "is_significant"), [(3, False), (4, True)])
def test_a_drop_is_significant_as_by_mcnemars_test(lost, is_significant):
  assert paired_proportions(lost, 0, 100).is_significant == is_significant


@pytest.mark.parametrize(("samples", "lost", "gained"), [(100, 0.03, 0.01), (1000, 0.005, 0.001)])
def test_shares_are_held_with_few_differences(samples, lost, gained):
  held = 0
  for counts in np.ndindex(20, 12):
    interval = paired_proportions(*counts, samples)
    if interval.low <= lost - gained <= interval.high:
      rates = [lost, gained, 1 - lost - gained]
      held += stats.multinomial.pmf([*counts, samples - sum(counts)], samples, rates)
  assert 0.92 <= held <= 0.98


@pytest.mark.parametrize("count", [2, 5, 6, 20, intervals.GROUPS])
def test_a_mean_of_few_samples_has_students_interval(count):
  interval = mean_of(VALUES[:count], 7).interval()
  right = stats.ttest_1samp(VALUES[:count], 0).confidence_interval()
  assert (interval.low, interval.high) == pytest.approx(right, abs=2e-3)


def test_the_batches_do_not_matter():
  assert len({mean_of(VALUES, size).interval() for size in (1, 7, 61, 500)}) == 1


@pytest.mark.parametrize("values", [[], [1.0], [1.0, math.nan], [1.0, math.inf]])
def test_what_cannot_be_bounded_is_never_significant(values):
  interval = mean_of(np.array(values), 1).interval()
  assert not interval.is_bounded and not interval.is_significant


@pytest.mark.parametrize(
  ("name", "trials"),
  [
    ("classification", 300),
    ("regression", 1000),
    ("embedding", 300),
    pytest.param("segmentation", 300, marks=pytest.mark.slow),
    pytest.param("tokens", 300, marks=pytest.mark.slow),
    pytest.param("detection", 300, marks=pytest.mark.slow),
  ],
)
def test_each_tasks_intervals_hold_the_true_drop(name, trials):
  held = tasks.coverage(name, samples=50, trials=trials)
  assert held and all(0.92 <= share <= 0.98 for share in held.values()), held


def note(value, limit, interval):
  where = {"target": "a.tflite", "output": "y", "metric": "accuracy_drop"}
  return too_few_to_decide(**where, value=value, limit=limit, interval=interval)


def test_a_limit_inside_the_interval_gets_a_number_of_samples():
  fact = note(0, 0.01, paired_proportions(0, 0, 100))
  assert "About 400 samples would decide it" in sentences.sentence(fact)
  assert note(0, 0.01, paired_proportions(0, 0, 300))
  assert note(0, 0.01, paired_proportions(0, 0, 400)) is None
  assert note(1, 1.3, Interval(0, 2, samples=100)).enough == 1200


def test_no_number_of_samples_is_promised_without_ground():
  assert "may never decide" in sentences.sentence(note(1, 1, Interval(0, 2, samples=100)))
  unbounded = Interval(-math.inf, math.inf, samples=1)
  assert "has no 95% interval" in sentences.sentence(note(1, 2, unbounded))
