"""`--task` on compiled files: its choices, the table by class, intervals and the rule."""

import json

import numpy as np
import pytest
from sklearn import metrics

from pyiree_tf_support.engine.pass_rule import requirements
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.validation.target import TargetAnswer
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.reports import results
from tests.engine.numpy_references import FunctionReference, FunctionTarget, run
from tests.small_files import LABELS, X, classify, pair

NUDGE = [0.2, 0, 0, -0.1]  # The bias of nudged.tflite.
PAIRS = {"a": X[:100], "b": X[100:200]}
SUMS = pair(**PAIRS)["sum"]


def one_class_falls():
  """Returns 100 samples of each class. Only class 3 is ever wrong: 16 times, and 24 if nudged."""
  x = np.float32(np.random.default_rng(0).random((20_000, X.shape[1])))
  old, new = classify(x).argmax(1), classify(x, bias=NUDGE).argmax(1)
  groups = [(0, 0, 100), (1, 1, 100), (2, 2, 100), (3, 3, 76), (3, 0, 8), (1, 1, 16)]
  rows = [np.flatnonzero((old == before) & (new == after))[:n] for before, after, n in groups]
  return x[np.concatenate(rows)], np.repeat(range(4), 100)


def test_one_class_falls_from_84_to_76_percent(tmp_path):
  x, labels = one_class_falls()
  names = np.array(["ant", "bee", "cat", "dog"])[labels]
  options = {"reference": "float.tflite", "labels": names, "retrained": True}
  report = validate("nudged.tflite", x, require={"accuracy_drop": 0.03}, **options)
  outcome = report["nudged.tflite"]
  table = outcome.classes["output"]
  assert table["rows"][0] == {"name": "dog", "count": 100, "score": 0.76, "reference": 0.84}
  assert table["confusions"] == [{"truth": "dog", "taken_for": "ant", "count": 8}]
  recalls = metrics.recall_score(labels, classify(x, bias=NUDGE).argmax(1), average=None)
  assert [row["score"] for row in sorted(table["rows"], key=str)] == list(recalls)
  interval = outcome.intervals["output"]["accuracy_drop"]
  assert 0 < interval["low"] < 0.02 < 0.03 < interval["high"]
  shown = " ".join(str(report).split())
  assert "dog 100 76.0% 84.0% Added confusions: dog taken for ant (+8)." in shown
  assert "2.0% (1.0% to 3.9%)" in shown
  assert report and "too few samples to decide the limit of 0.03" in shown
  results.save(report, tmp_path / "saved.json")
  assert str(results.load(tmp_path / "saved.json")) == str(report)
  decided = validate("nudged.tflite", x, require={"accuracy_drop": 0.05}, **options)
  assert "too few" not in str(decided)
  assert not validate("nudged.tflite", x, require={"worst_class_accuracy_drop": 0.05}, **options)


def test_classification_has_a_table_with_no_labels_and_refuses_shifted_ones():
  options = {"reference": "float.tflite", "task": "classification"}
  report = validate(["int8.tflite", "stale.tflite"], X, **options)
  assert report["int8.tflite"] and not report["stale.tflite"]
  table = report["int8.tflite"].classes["output"]
  assert table["metric"] == "agreement" and sum(row["count"] for row in table["rows"]) == len(X)
  with pytest.raises(ValueError, match="labels do not go with the samples"):
    validate("int8.tflite", X, labels=np.roll(LABELS, 1), **options)


def test_with_labels_alone_a_classifier_at_chance_meets_no_requirement():
  options = {"task": "classification", "require": {"worst_class_accuracy": 0}}
  assert validate("int8.tflite", X, labels=LABELS, **options)
  report = validate("int8.tflite", X, labels=np.roll(LABELS, 1), **options)
  assert report["int8.tflite"].status == "inconclusive"
  assert "shuffled labels might give too" in report["int8.tflite"].summary


@pytest.mark.parametrize(
  ("given", "name", "outputs", "options"),
  [
    (" Detection ", "detection", (), {}),
    ("Identity:0=regression", "regression", ("Identity:0",), {}),
    ("tokens=tokens", "tokens", ("tokens",), {}),
    ("a,b=detection:size=4,3,x=tokens", "detection", ("a", "b"), {"size": "4,3", "x": "tokens"}),
    ({"mask": "segmentation:x=1"}, "segmentation", ("mask",), {"x": "1"}),
  ],
)
def test_a_choice_is_read(given, name, outputs, options):
  (choice,) = kinds.parse(given)
  assert (choice.name, choice.outputs, choice.options) == (name, outputs, options)


@pytest.mark.parametrize(
  ("options", "message"),
  [
    ({"task": "detect"}, "names no task.*detection"),
    ({"task": ["regression", "embedding"]}, "Two tasks are given for the whole file"),
    ({"task": "regression:fast"}, "Cannot read the task's options"),
    ({"task": "total=regression"}, "no output 'total' for --task. There are: gap, sum"),
    ({"require": {"mae_drop": 1}}, "Add --task regression"),
    ({"task": "detection", "require": {"map": 50}}, "map is at most 1"),
    ({"task": "sum=regression", "require": {"mae_drop": 1}}, "need labels"),
    ({"labels": SUMS}, "say what they are with --task"),
    (
      {"task": ["sum=regression", "gap=classification"], "labels": LABELS[:100]},
      "could be for classification or for regression",
    ),
  ],
)
def test_bad_use_names_its_cause(options, message):
  with pytest.raises(ValueError, match=message):
    validate("bare_pair.tflite", PAIRS, reference="pair.tflite", **options)


def test_labels_go_to_one_of_several_outputs_and_requirements_face_the_right_way():
  options = {"reference": "pair.tflite", "labels": SUMS + 0.01}
  options["task"] = {"sum": "regression", "gap": "regression:labels=no"}
  report = validate("bare_pair.tflite", PAIRS, require={"sum.mae": 0.02, "r2": 0.9}, **options)
  figures = report["bare_pair.tflite"].metrics
  assert report and figures["sum"]["reference_mae"] == pytest.approx(0.01, abs=1e-6)
  assert figures["gap"]["mae"] == 0 and "mae_drop" not in figures["gap"]
  assert "0.01 (reference 0.01)" in str(report) and "top-1" not in str(report)
  json.dumps(results.to_json(report), allow_nan=False)
  assert not validate("bare_pair.tflite", PAIRS, require={"sum.mae": 0.005}, **options)
  own = {"metrics": {"mae": lambda expected, actual: 7}, "require": {"mae": ">=7"}}
  assert validate("bare_pair.tflite", PAIRS, **own, **options)


def test_a_drop_at_its_limit_holds_and_an_unknown_one_does_not():
  stated = requirements.parse({"map_drop": 0.01}, (), of_tasks={"map_drop": True})
  assert not requirements.unmet(stated, {"boxes": {"map_drop": 0.98 - 0.97}})
  for drop in (0.0101, np.nan):
    assert requirements.unmet(stated, {"boxes": {"map_drop": drop}})


def test_labels_alone_need_a_requirement_on_the_task():
  options = {"labels": classify(X), "task": "regression"}
  report = validate("int8.tflite", X, **options)
  assert report["int8.tflite"].status == "inconclusive" and "--require rmse=" in str(report)
  assert validate("int8.tflite", X, require={"r2": 0.99}, **options)
  assert not validate("nudged.tflite", X, require={"mae": 0.005}, **options)


def test_a_retrained_model_is_judged_by_its_tasks_drop():
  options = {"labels": classify(X), "task": "regression", "retrained": True}
  worse = validate("nudged.tflite", X, reference="float.tflite", **options)
  assert not worse and "worse than the old model: rmse of output" in str(worse)
  assert validate("float.tflite", X, reference="nudged.tflite", **options)
  limit = {"mae_drop": 0.5}
  allowed = validate("nudged.tflite", X, reference="float.tflite", require=limit, **options)
  assert allowed and "meets its requirements, but" in str(allowed)


def test_other_weights_fail_whatever_the_task_says():
  options = {"reference": "float.tflite", "task": "regression", "require": {"mae": 1}}
  report = validate("nudged.tflite", X, **options)
  assert not report and report["nudged.tflite"].diagnosis.verdict == "different_model"


def test_an_embedding_has_no_classes():
  options = {"reference": "float.tflite", "labels": LABELS, "task": "embedding"}
  figures = validate("int8.tflite", X, **options)["int8.tflite"].metrics["output"]
  assert "recall_at_1_drop" in figures
  assert not {"top1_agreement", "accuracy", "worst_class_agreement"} & figures.keys()


def detect(x):
  """Returns three boxes for each sample, with their scores and classes."""
  corners = np.float32(x[:, :3, None] * 0.1 + [[0.0, 0.0], [0.3, 0.3], [0.6, 0.6]])
  return {
    "boxes": np.concatenate([corners, corners + np.float32(0.2)], axis=-1),
    "scores": np.float32(0.6 + 0.3 * x[:, :3]),
    "classes": np.tile(np.int32([0, 1, 2]), (len(x), 1)),
  }


def backwards(x):
  return {name: rows[:, ::-1] for name, rows in detect(x).items()}


def without_class_2(x):
  return detect(x) | {"scores": detect(x)["scores"] * np.float32([1, 1, 0])}


class Detector(FunctionReference):
  def answer(self, call):
    return detect(*call.inputs)


class OtherDetector(FunctionTarget):
  def answer(self, call):
    return TargetAnswer(self._function(*call.inputs))


def test_elements_give_way_to_detections_and_the_task_is_suggested():
  targets = [OtherDetector("backwards", backwards), OtherDetector("lossy", without_class_2)]
  options = {"reference": Detector(detect), "dataset": np.random.default_rng(0).random((60, 6))}
  by_elements = run(*targets, **options)
  assert not by_elements["backwards"] and "add --task detection" in str(by_elements)
  options["task"] = "detection:boxes=xyxy"
  by_task = run(*targets, **options)
  assert by_task["backwards"] and not by_task["lossy"] and "add --task" not in str(by_task)
  assert not run(*targets, require={"map": 0.5}, **options)["lossy"]
  assert run(*targets, require={"map": 0.5, "worst_class_agreement": 0}, **options)


def test_each_method_has_a_task_of_its_own_though_their_outputs_have_one_name():
  data = {"x": X, "code": X[:, :4]}
  options = {"reference": "two.tflite", "method": ["encode", "decode"]}
  task = {"encode/output": "embedding:queries=50", "decode/output": "regression"}
  tasks = validate("two.tflite", data, task=task, **options)["two.tflite"].tasks
  assert {name: each["task"] for name, each in tasks.items()} == {
    "encode/output": "embedding",
    "decode/output": "regression",
  }
  with pytest.raises(ValueError, match="no output 'encoder/output'"):
    validate("two.tflite", data, task="encoder/output=embedding", **options)
