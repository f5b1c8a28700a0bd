"""A user's metric that keeps state."""

import threading

import keras
import numpy as np
import pytest
from sklearn.metrics import f1_score

from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.support.errors import UsageError
from tests.small_files import LABELS, X, classify

NUDGED = classify(X, bias=[0.2, 0, 0, -0.1])


class MacroF1:
  def __init__(self):
    self.labels, self.chosen = [], []

  def update_state(self, expected, actual, labels):
    self.labels += labels.tolist()
    self.chosen += actual.argmax(axis=1).tolist()
    actual[:] = 0  # It must not reach the built-in metrics.

  def result(self):
    assert self.labels == LABELS.tolist(), "It gets all the samples, once and in order."
    return f1_score(self.labels, self.chosen, average="macro")


@pytest.mark.parametrize("metric", [MacroF1, MacroF1()])
@pytest.mark.parametrize("options", [{"expected": classify}, {"expected": classify, "jobs": 2}, {}])
def test_each_file_gets_a_fresh_copy_and_the_samples_in_order(small, metric, options):
  files = [small / "float.tflite", small / "nudged.tflite"]
  report = validate(
    files, X, labels=LABELS, batch_size=16, metrics={"f1": metric}, require={"f1": ">=1"}, **options
  )
  right, nudged = report.values()
  assert right and right.metrics["output"]["f1"] == right.metrics["output"]["accuracy"] == 1
  assert not nudged
  assert nudged.metrics["output"]["f1"] == f1_score(LABELS, NUDGED.argmax(axis=1), average="macro")


def test_a_keras_metric_is_one_and_stands_beside_a_function(small):
  used = keras.metrics.RootMeanSquaredError()
  used.update_state([0.0], [9.0])
  own = {"rms": used, "gap": lambda expected, actual: np.abs(expected - actual).mean()}
  (outcome,) = validate(small / "nudged.tflite", X, expected=classify, metrics=own).values()
  errors = NUDGED - classify(X)
  assert outcome.metrics["output"]["rms"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
  assert outcome.metrics["output"]["gap"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
  assert used.result() == 9


class GivesMany:
  def __init__(self, held=None):
    self.held = held

  def update_state(self, expected, actual):
    self.held = actual

  def result(self):
    return self.held


@pytest.mark.parametrize(
  ("metric", "cause"),
  [
    (MacroF1, "takes labels, and the samples have none"),
    (GivesMany, "must return one number"),
    (GivesMany(threading.Lock()), "needs its own copy"),
    (dict, "has update_state"),
    (3, "Give a function"),
  ],
)
def test_a_metric_that_cannot_be_used_is_refused(small, metric, cause):
  with pytest.raises(UsageError, match=cause):
    validate(small / "float.tflite", X, expected=classify, metrics={"mine": metric})
