"""`--task embedding`."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.neighbors import NearestNeighbors

from pyiree_tf_support.engine.tasks import embedding
from pyiree_tf_support.engine.tasks.embedding import EmbeddingTask
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import UsageError
from tests import stock_tools as stock
from tests.harness import module_of
from tests.tasks.made_up import fed, kinds_of

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(0, 6, 300)
X = np.float32(RANDOM.standard_normal((6, 24))[LABELS] + RANDOM.standard_normal((300, 24)))
NOISE = RANDOM.standard_normal(X.shape)
# Each element has a near twin, so rounding often changes which is the largest.
WEIGHTS = np.float32(
  np.tile(RANDOM.standard_normal((24, 16)), 2) + RANDOM.normal(0, 0.01, (24, 32))
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("embedding")
  model = module_of(lambda x: tf.nn.l2_normalize(x @ WEIGHTS, 1), tf.TensorSpec([None, 24]))()
  saved = stock.saved(model, folder / "saved")
  stock.tflite(saved, folder / "float.tflite")
  stock.tflite(saved, folder / "sound.tflite", X)
  stock.tflite(saved, folder / "ruined.tflite", X * 60)
  return folder


def judged(files, name, **options):
  options.setdefault("reference", files / "float.tflite")
  (outcome,) = validate(files / name, X, task="embedding", **options).values()
  return outcome


def nearest(rows, count):
  return NearestNeighbors(n_neighbors=count, metric="cosine").fit(rows).kneighbors()[1]


def test_the_figures_are_scikit_learns():
  actual = X + 0.5 * NOISE
  found = fed(EmbeddingTask, X, actual, LABELS).results()
  before, now = (np.mean(LABELS[nearest(rows, 1)[:, 0]] == LABELS) for rows in (X, actual))
  common = [len({*a} & {*b}) for a, b in zip(nearest(X, 10), nearest(actual, 10), strict=True)]
  assert found == pytest.approx(
    {
      "recall_at_1": now,
      "reference_recall_at_1": before,
      "recall_at_1_drop": before - now,
      "neighbor_overlap": np.mean(common) / 10,
    }
  )


@pytest.mark.parametrize("labels", [None, LABELS, np.array(list("abcdef"))[LABELS]])
def test_a_file_is_judged_by_its_neighbours_and_not_its_largest_element(files, labels):
  sound = judged(files, "sound.tflite", labels=labels)
  assert sound.status == "match" and sound.metrics["output"]["neighbor_overlap"] > 0.9
  assert not {"top1_agreement", "accuracy"} & set(sound.metrics["output"])
  ruined = judged(files, "ruined.tflite", labels=labels)
  assert ruined.status == "mismatch" and "neighbor_overlap" in ruined.summary


def test_the_task_is_suggested(files):
  report = validate(files / "sound.tflite", X, reference=files / "float.tflite")
  assert "--task embedding" in str(report)


def test_labels_alone_need_a_requirement(files):
  alone = {"labels": LABELS, "reference": None}
  assert judged(files, "sound.tflite", **alone).status == "inconclusive"
  assert judged(files, "sound.tflite", require={"recall_at_1": 0.7}, **alone)
  assert not judged(files, "ruined.tflite", require={"recall_at_1": 0.7}, **alone)
  alone["labels"] = RANDOM.permutation(LABELS)
  shuffled = judged(files, "sound.tflite", require={"recall_at_1": 0.01}, **alone)
  assert "shuffled labels" in shuffled.summary


@pytest.mark.parametrize("value", [0, 1])
def test_one_answer_to_everything_scores_as_chance_in_sorted_samples(value):
  order = np.argsort(LABELS)
  found = fed(EmbeddingTask, X[order], np.full_like(X, value), LABELS[order]).results()
  assert found["neighbor_overlap"] == pytest.approx(10 / 299)
  assert found["recall_at_1"] == pytest.approx(1 / 6, abs=0.01)


def test_copies_neither_blame_a_sound_file_nor_hide_a_ruined_one():
  copies, noise = np.tile(X[:30], (12, 1)), np.tile(NOISE[:30], (12, 1))
  sound = fed(EmbeddingTask, copies, copies + 1e-6 * RANDOM.standard_normal(copies.shape))
  assert sound.results()["neighbor_overlap"] == 1
  assert "360 samples had the very embedding" in sentences.sentence(*sound.notes())
  assert fed(EmbeddingTask, copies, noise).results()["neighbor_overlap"] < 0.2


@pytest.mark.parametrize("rows", [X[:2], np.tile(X[:2], (20, 1))])
def test_too_few_different_samples_are_a_doubt(rows):
  (doubt,) = fed(EmbeddingTask, rows, rows).lost_parts()
  assert doubt.is_doubt and "no neighbours to rank" in sentences.sentence(doubt)
  assert not fed(EmbeddingTask, X[:3], X[:3]).lost_parts()


@pytest.mark.parametrize(
  ("noise", "objections"), [(0.2, []), (1.2, ["BelowMetricFloors", "RecallDropped"])]
)
def test_the_floors(noise, objections):
  found = fed(EmbeddingTask, X, X + noise * NOISE, LABELS).missed_floors()
  assert kinds_of(found) == objections
  assert all("below the floor" in sentences.sentence(each) for each in found)


def test_a_class_that_is_scattered_is_lost_and_heads_the_table():
  scattered = np.where(LABELS[:, None] == 4, X[::-1] + 0.3 * NOISE, X)
  task = fed(EmbeddingTask, X, scattered, LABELS)
  assert "has lost class 4 (" in sentences.sentence(*task.lost_parts())
  table = task.class_table()
  assert table.rows[0].name == "class 4"
  assert "class 4" in (table.confusions[0].truth, table.confusions[0].taken_for)


@pytest.mark.parametrize(
  ("labels", "cause"),
  [
    (np.roll(LABELS, 1), "shifted, since each fits the sample 1 earlier"),
    (RANDOM.permutation(LABELS), "shuffled labels"),
    (np.arange(300), "a label of its own"),
    (np.zeros(300, int), "the same label"),
    (NOISE[:, 0], "the number of its class"),
  ],
)
def test_wrong_labels_are_refused_with_their_cause(labels, cause):
  with pytest.raises(UsageError, match=cause):
    fed(EmbeddingTask, X, X, labels).require_sound_labels()


def test_some_queries_stand_for_all_whatever_the_batches():
  one, other = (fed(EmbeddingTask, X, X + NOISE, LABELS, size, queries="100") for size in (7, 300))
  assert one.results() == other.results() and one.intervals()["recall_at_1_drop"].samples == 100
  assert "for 100 of the 300 samples" in sentences.sentence(*one.notes())
  with pytest.raises(UsageError, match="has one option"):
    fed(EmbeddingTask, X, X, queries="many")


def test_what_is_kept_has_a_limit(monkeypatch):
  monkeypatch.setattr(embedding, "MOST_VALUES", X[1:].size)
  assert fed(EmbeddingTask, X[1:], X[1:]).results() == {"neighbor_overlap": 1}
  with pytest.raises(UsageError, match="has room for 299 of 24 values"):
    fed(EmbeddingTask, X, X)
