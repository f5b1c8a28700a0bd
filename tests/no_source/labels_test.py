"""Labels alone, and a retrained model."""

from pathlib import Path

import numpy as np
import pytest

from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import classes
from pyiree_tf_support.values.accuracy import Accuracy
from tests import harness
from tests import stock_tools as stock
from tests.harness import statuses
from tests.small_files import LABELS, OTHER_WEIGHTS, ROW, WEIGHTS, X, classifier, classify

NUDGED = classify(X, bias=[0.2, 0, 0, -0.1]).argmax(axis=1)
BLIND = classify(X, bias=[0, 0, -30, 0]).argmax(axis=1)


def test_labels_alone_need_a_requirement():
  report = validate("nudged.tflite", X, labels=LABELS, require={"size_bytes": 1e6})
  outcome = report["nudged.tflite"]
  assert outcome.status == "inconclusive" and "--require accuracy=" in str(report)
  assert set(outcome.metrics["output"]) == {
    "samples",
    "accuracy",
    "worst_class_accuracy",
    "size_bytes",
  }
  accuracy = np.mean(NUDGED == LABELS)
  assert outcome.worst_samples["output"] == f"#{np.argmax(NUDGED != LABELS)}"
  assert validate("nudged.tflite", (X, LABELS), require={"accuracy": accuracy})
  assert not validate("nudged.tflite", (X, LABELS), require={"accuracy": accuracy + 0.001})
  own = {"metrics": {"chance": lambda label, scores: scores[label]}, "require": {"chance": ">=0.5"}}
  assert validate("float.vmfb", X, labels=LABELS, **own)


def test_a_class_that_is_never_right_is_lost():
  report = validate("blind.tflite", X, labels=LABELS, require={"accuracy": 0.1})
  assert "has lost class 2 (right in 0 of" in report["blind.tflite"].summary
  assert validate("blind.tflite", X, labels=LABELS, require={"worst_class_accuracy": 0})


@pytest.mark.parametrize(
  ("samples", "right", "is_lost"), [(1, 0, False), (15, 0, True), (15, 1, False)]
)
def test_a_class_is_lost_only_beyond_chance(samples, right, is_lost):
  assert bool(classes.never_right(["a", "b"], [100, samples], [90, right])) == is_lost


@pytest.mark.parametrize(
  ("options", "cause"),
  [
    ({}, "Nothing says what is right"),
    ({"labels": LABELS, "retrained": True}, "Nothing says what is right"),
    ({"labels": LABELS, "require": {"snr_db": 30}}, "snr_db cannot be computed"),
    ({"labels": LABELS, "require": {"accuracy_drop": 0.1}}, "accuracy_drop cannot be computed"),
    ({"labels": LABELS, "atol": 1}, "no values to hold to"),
    ({"labels": LABELS + 1}, "The labels fit no output"),
    ({"reference": "float.tflite", "retrained": True}, "--retrained compares the accuracy"),
    ({"reference": "stale.tflite", "retrained": True, "labels": np.arange(200) % 4}, "near chance"),
  ],
)
def test_bad_use(options, cause):
  with pytest.raises(ValueError, match=cause):
    validate("nudged.tflite", X, **options)


def test_a_retrained_file_is_judged_by_the_labels_and_its_changes_are_named():
  labels = np.where(np.arange(200) % 2, LABELS, NUDGED)
  options = {"reference": "float.tflite", "labels": labels, "retrained": True}
  report = validate(["nudged.tflite", "blind.tflite"], X, **options)
  assert list(statuses(report).values()) == ["match", "mismatch"]
  changes = report["nudged.tflite"].changes["output"]
  for key, right, wrong in (("now_wrong", LABELS, NUDGED), ("now_right", NUDGED, LABELS)):
    names = [f"#{index}" for index in np.flatnonzero((right == labels) & (wrong != labels))]
    assert names and [each["sample"] for each in changes[key]] == names
    assert f"{key.replace('_', ' ').capitalize()}: {names[0]} (was" in str(report)
  assert "overall (from" in report["blind.tflite"].summary
  assert "in class 2 (from" in report["blind.tflite"].summary
  report = validate("blind.tflite", X, **options, require={"accuracy": 0.5})
  assert report and "meets its requirements, but it is worse" in report.warnings[0]
  assert not validate("blind.tflite", X, **options, require={"size_bytes": 1e6})
  assert validate("float.tflite", X, **options | {"reference": "stale.tflite"})


def test_a_retrained_file_may_have_other_weights_than_its_source():
  options = {"labels": NUDGED, "files": ["nudged.tflite", "blind.tflite"]}
  model = classifier()
  assert statuses(harness.validate(model, X, None, **options))["nudged.tflite"] == "mismatch"
  report = harness.validate(model, X, None, retrained=True, **options)
  assert list(statuses(report).values()) == ["match", "mismatch"]
  assert report["nudged.tflite"].diagnosis is None and "weights" not in str(report)


@pytest.mark.slow
def test_a_fault_fails_a_retrained_model():
  report = harness.validate(classifier(), X, "off_by_one", labels=LABELS, retrained=True)
  assert report["off_by_one"].metrics["output"]["accuracy"] == 1
  assert not report and report["off_by_one"].diagnosis.verdict == "fault"


def changes_of(before, after, labels):
  accuracy = Accuracy()
  accuracy.add(before, after, labels, str)
  return accuracy.changes()


@pytest.mark.parametrize(
  ("class_count", "lost", "overall", "in_class"),
  [
    (2, 6, False, False),
    (2, 7, True, False),
    (2, 8, True, True),
    (100, 13, True, False),
    (1000, 15, True, True),
  ],
)
def test_the_classes_share_the_chance_of_a_false_alarm(class_count, lost, overall, in_class):
  labels = np.repeat(np.arange(class_count), 20)
  changes = changes_of(labels, np.where(np.arange(len(labels)) < lost, 1, labels), labels)
  assert (changes.overall.has_dropped, changes.classes[0].has_dropped) == (overall, in_class)


def test_a_drop_in_one_class_shows_beside_a_gain_in_the_others():
  labels = np.repeat([0, 1], 100)
  before = np.concatenate([np.zeros(130, int), np.ones(70, int)])
  after = np.concatenate([np.zeros(80, int), np.ones(120, int)])
  changes = changes_of(before, after, labels)
  assert not changes.overall.has_dropped
  assert [(each.label, each.has_dropped) for each in changes.classes] == [(0, True), (1, False)]


def test_each_kind_of_fact_has_words():
  found = [each for each in vars(reference_facts).values() if isinstance(each, type)]
  kinds = [each for each in found if issubclass(each, Fact) and not each.__subclasses__()]
  assert kinds and [kind for kind in kinds if kind not in words_for.registry] == []


@pytest.mark.parametrize(("count", "accuracy"), [(1, 0.4), (2, 0.4), (2, 0.7), (5, 0.55)])
def test_a_hard_task_with_rare_classes_loses_none_by_chance(count, accuracy):
  right = np.random.default_rng(0).binomial(count, accuracy, 1000).tolist()
  assert not classes.never_right([str(each) for each in range(1000)], [count] * 1000, right)


def test_many_rare_classes_that_are_never_right_are_lost():
  right = [0] * 200 + [3] * 800
  assert len(classes.never_right([str(each) for each in range(1000)], [3] * 1000, right)) == 200


def test_a_ruined_output_does_not_hide_behind_a_sound_one():
  def heads(x):
    return {
      "aux": (x - 0.5) @ WEIGHTS,
      "main": (x - 0.5) @ OTHER_WEIGHTS,
      "twin": (2 * x - 1) @ WEIGHTS,
    }

  saved = stock.saved(harness.module_of(heads, ROW)(), Path("heads"))
  stock.tflite(saved, Path("heads.tflite"))

  def status(require):
    return validate("heads.tflite", X, labels=LABELS, require=require)["heads.tflite"].status

  with pytest.raises(ValueError, match="could be for aux or for main"):
    status({"accuracy": 0.5})
  limits = {"aux.accuracy": 0.9, "twin.worst_class_accuracy": 0}
  assert status(limits) == "match"
  assert status(limits | {"main.accuracy": 0.9}) == "mismatch"
  assert status({"twin.worst_class_accuracy": 0}) == "inconclusive"


def test_a_retrained_model_needs_enough_samples_to_fail_on():
  rows = np.flatnonzero(LABELS == 2)

  def retrained(count, **options):
    options |= {"reference": "float.tflite", "labels": LABELS[rows[:count]], "retrained": True}
    return validate("blind.tflite", X[rows[:count]], **options)

  with pytest.raises(ValueError, match="right on only 6 samples"):
    retrained(6)
  assert not retrained(7)
  assert not retrained(6, require={"accuracy_drop": 0.1})


@pytest.mark.parametrize(("file", "passes"), [("nudged.tflite", True), ("blind.tflite", False)])
def test_the_worst_class_can_be_limited_beside_a_reference(file, passes):
  options = {"reference": "float.tflite", "labels": LABELS, "retrained": True}
  assert bool(validate(file, X, **options, require={"worst_class_accuracy": 0.5})) == passes
