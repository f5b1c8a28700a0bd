"""`--task regression`, and numbers as labels."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

from pyiree_tf_support.engine.tasks import regression
from pyiree_tf_support.engine.tasks.regression import RegressionTask
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import UsageError
from tests import stock_tools as stock
from tests.harness import module_of
from tests.tasks.made_up import fed, kinds_of

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.uniform(-1, 1, (300, 4)))
WEIGHTS = np.float32(RANDOM.standard_normal((4, 2)))
ANSWERS = X @ WEIGHTS + 3
NOISE = RANDOM.standard_normal(ANSWERS.shape) * ANSWERS.std(axis=0)
LABELS = ANSWERS + 0.3 * RANDOM.standard_normal(ANSWERS.shape) * ANSWERS.std(axis=0)
SCORES = {
  "mae": metrics.mean_absolute_error,
  "rmse": metrics.root_mean_squared_error,
  "r2": metrics.r2_score,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("regression")
  model = module_of(lambda x: x @ WEIGHTS + 3, tf.TensorSpec([None, 4]))()
  saved = stock.saved(model, folder / "saved")
  stock.tflite(saved, folder / "float.tflite")
  stock.tflite(saved, folder / "sound.tflite", X)
  stock.tflite(saved, folder / "ruined.tflite", X / 4)
  return folder


def judged(files, name, dataset=X, **options):
  options.setdefault("reference", files / "float.tflite")
  (outcome,) = validate(files / name, dataset, task="regression", **options).values()
  return outcome


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("shape", [(-1,), (-1, 2), (-1, 3, 2)])
def test_the_figures_are_scikit_learns(shape, offset):
  sides = [
    (np.float64(each) + offset).reshape(shape) for each in (ANSWERS, ANSWERS + NOISE, LABELS)
  ]
  expected, actual, labels = (each.reshape(-1, 2) if len(shape) > 1 else each for each in sides)
  found, unlabelled = (
    fed(RegressionTask, *sides).results(),
    fed(RegressionTask, *sides[:2]).results(),
  )
  for name, score in SCORES.items():
    now, before = score(labels, actual), score(labels, expected)
    assert (found[name], found[f"reference_{name}"]) == pytest.approx((now, before))
    assert found[f"{name}_drop"] == pytest.approx(abs(now - before))
    assert unlabelled[name] == pytest.approx(score(expected, actual))


@pytest.mark.parametrize("labels", [None, LABELS])
def test_a_sound_file_passes_and_a_ruined_one_fails(files, labels):
  assert judged(files, "sound.tflite", labels=labels).status == "match"
  assert judged(files, "ruined.tflite", labels=labels).status == "mismatch"


def test_labels_alone_need_a_requirement(files):
  alone = {"labels": LABELS, "reference": None}
  assert judged(files, "sound.tflite", **alone).status == "inconclusive"
  assert judged(files, "sound.tflite", require={"r2": 0.8}, **alone)
  assert not judged(files, "ruined.tflite", require={"r2": 0.8}, **alone)
  alone["labels"] = RANDOM.permutation(LABELS)
  assert "than their mean" in judged(files, "sound.tflite", require={"mae": 99}, **alone).summary


def test_numbers_in_tables_are_labels(files, tmp_path):
  def table(name, rows, header):
    np.savetxt(tmp_path / name, rows, "%.12g", ",", header=header, comments="")
    return tmp_path / name

  right = judged(files, "sound.tflite", labels=LABELS).metrics["output"]
  both = table("both.csv", np.hstack([X, LABELS]), "a,b,c,d,price,area")
  indexed = np.hstack([np.arange(len(X))[:, None], LABELS])
  for dataset, labels in [
    (both, "price,area"),
    (X, table("bare.csv", LABELS, "")),
    (X, table("named.csv", LABELS, "x,y")),
    (X, table("indexed.csv", indexed, ",price,area")),
    ((X, LABELS), None),
  ]:
    found = judged(files, "sound.tflite", dataset, labels=labels).metrics["output"]
    assert found["rmse"] == pytest.approx(right["rmse"])
  with pytest.raises(UsageError, match="label is 1 number, and output has 2"):
    judged(files, "sound.tflite", both, labels="price", columns="a,b,c,d")


@pytest.mark.parametrize(
  ("labels", "cause"),
  [
    (np.roll(LABELS, 1, axis=0), "shifted, since each fits the sample 1 earlier"),
    (np.roll(LABELS, -1, axis=0), "shifted, since each fits the sample 1 later"),
    (LABELS[:, ::-1], "columns seem to be in another order"),
    (LABELS * 100, "in other units"),
    (RANDOM.permutation(LABELS), "no better than their mean"),
    (np.ones_like(LABELS), "the same label"),
    (np.arange(300) % 3, "If the labels are classes"),
    (np.full(300, "cat"), "the numbers that the model should predict"),
    (np.where(LABELS > 4, np.nan, LABELS), "NaN"),
  ],
)
def test_wrong_labels_are_refused_with_their_cause(labels, cause):
  with pytest.raises(UsageError, match=cause):
    fed(RegressionTask, ANSWERS, ANSWERS, labels).require_sound_labels()


def test_counts_from_1_are_refused():
  counts = np.arange(300) % 10
  with pytest.raises(UsageError, match="count from 1"):
    fed(RegressionTask, counts + 0.1, counts + 0.1, counts + 1).require_sound_labels()


def test_a_forecast_that_repeats_the_last_step_is_not_taken_for_shifted_labels():
  walk = np.cumsum(NOISE[:, 0])
  task = fed(RegressionTask, walk[:-1], walk[:-1], walk[1:])
  task.require_sound_labels()
  assert task.results()["r2"] > 0.5


@pytest.mark.parametrize(
  ("noise", "objections"),
  [(0.29, []), (0.34, ["ColumnsBelowFloor"]), (0.55, ["LostColumns", "ColumnsBelowFloor"])],
)
def test_a_small_column_is_judged_beside_a_large_one(noise, objections):
  task = fed(RegressionTask, ANSWERS * [1e4, 1], (ANSWERS + NOISE * [0, noise]) * [1e4, 1])
  found = [*task.lost_parts(), *task.missed_floors()]
  assert kinds_of(found) == objections
  assert all("y[..., 1] (r2 " in sentences.sentence(each) for each in found)


@pytest.mark.parametrize(
  ("labels", "noise", "has_grown"),
  [(LABELS, 0.1, False), (LABELS, 0.25, True), (ANSWERS, 0.06, False), (ANSWERS, 0.09, True)],
)
def test_a_large_and_significant_drop_is_below_the_floor(labels, noise, has_grown):
  found = fed(RegressionTask, ANSWERS, ANSWERS + NOISE * [0, noise], labels).missed_floors()
  assert len(found) == has_grown
  assert all("rmse of y[..., 1] rises" in sentences.sentence(each) for each in found)


def test_a_nan_of_the_target_alone_is_the_worst_error():
  broken = np.where(ANSWERS > 4, np.nan, ANSWERS)
  assert fed(RegressionTask, ANSWERS, broken).results()["mae"] == np.inf
  assert fed(RegressionTask, broken, broken).results()["mae"] == 0


def test_the_columns_are_limited():
  rows = np.zeros((1, regression.MOST_COLUMNS + 1))
  assert fed(RegressionTask, rows[:, 1:], rows[:, 1:]).results()["mae"] == 0
  with pytest.raises(UsageError, match="takes 1 to 16,384"):
    fed(RegressionTask, rows, rows)
