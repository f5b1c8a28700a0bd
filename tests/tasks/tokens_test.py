"""`--task tokens`, on scores over a vocabulary and on generated ids."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import log_loss

from pyiree_tf_support.engine.tasks.task import TaskBatch, TaskSetup
from pyiree_tf_support.engine.tasks.tokens import TokensTask
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.errors import UsageError
from tests import stock_tools as stock
from tests.diagnosis import other_quantizers
from tests.harness import module_of

RANDOM = np.random.default_rng(0)
WORDS, LENGTH = 200, 10
EMBEDDINGS = np.float32(RANDOM.standard_normal((WORDS, 32)))
HEAD = np.float32(0.7 * RANDOM.standard_normal((32, WORDS)))
TABLE = EMBEDDINGS @ HEAD  # The logits after each token.
TEXT = RANDOM.integers(1, WORDS, (40, LENGTH + 1)).astype(np.int32)
for position in range(LENGTH):
  drawn = TABLE[TEXT[:, position]] + RANDOM.gumbel(size=(40, WORDS))
  TEXT[:, position + 1] = 1 + drawn[:, 1:].argmax(1)
IDS, NEXT = TEXT[:, :-1], TEXT[:, 1:]
LOGITS = TABLE[IDS]
NOISE = np.float32(RANDOM.standard_normal(LOGITS.shape))
NOISY = LOGITS + 0.2 * NOISE


def perplexity(logits, labels):
  return np.exp(
    log_loss(
      labels.ravel(), softmax(np.float64(logits).reshape(-1, WORDS), -1), labels=range(WORDS)
    )
  )


def scored(expected, actual, labels=None, inputs=(IDS,), **options):
  first = actual if expected is None else expected
  task = TokensTask(TaskSetup({"y": first[:7]}, {}, options))
  for start in range(0, len(actual), 7):
    rows = slice(start, start + 7)
    given = None if labels is None else task.labels_of(labels[rows], len(labels[rows]))
    reference = None if expected is None else {"y": expected[rows]}
    task.add(TaskBatch(reference, {"y": actual[rows]}, given, [each[rows] for each in inputs], str))
  task.require_sound_labels()
  return task


@pytest.mark.parametrize("form", [lambda logits: logits, lambda logits: softmax(logits, -1)])
@pytest.mark.parametrize("at", [slice(None), -1])
def test_the_figures_are_those_of_scipy_and_scikit_learn(form, at):
  expected, actual, labels = LOGITS[:, at], NOISY[:, at], NEXT[:, at]
  before, after = perplexity(expected, labels), perplexity(actual, labels)
  task = scored(form(expected), form(actual), labels)
  right = {
    "kl": entropy(softmax(expected, -1), softmax(actual, -1), axis=-1).mean(),
    "perplexity": after,
    "reference_perplexity": before,
    "perplexity_drop": after - before,
  }
  assert task.results() == pytest.approx(right, rel=1e-3)
  interval = task.intervals()["perplexity_drop"]
  assert interval.low < after - before < interval.high


IS_TEXT = np.broadcast_to(np.arange(LENGTH) < 6, IDS.shape)


@pytest.mark.parametrize(
  ("labels", "options", "scored_positions"),
  [
    (TEXT, {}, LENGTH),
    (IDS, {}, LENGTH - 1),
    (np.where(IS_TEXT, NEXT, -100), {}, 6),
    (np.where(IS_TEXT, IDS, -100), {}, 5),
    (np.where(IS_TEXT, NEXT, 0), {"pad": "0"}, 6),
    (np.where(IS_TEXT, NEXT, 0), {"inputs": (IDS, np.int32(IS_TEXT))}, 6),
    (IDS, {"inputs": (IDS, np.int32(IS_TEXT))}, 5),
  ],
)
def test_shifts_and_padding(labels, options, scored_positions):
  right = perplexity(LOGITS[:, :scored_positions], NEXT[:, :scored_positions])
  assert scored(None, LOGITS, labels, **options).results() == pytest.approx({"perplexity": right})


@pytest.mark.parametrize(
  ("labels", "cause"),
  [
    (np.roll(NEXT, 1, axis=0), "shifted by a sample"),
    (np.roll(NEXT, -1, axis=0), "shifted by a sample"),
    (np.roll(NEXT, 9, axis=0), "samples' order"),
    (np.roll(NEXT, -1, axis=1), "one position ahead"),
    (np.roll(NEXT, 1, axis=1), "one position behind"),
    (np.minimum(NEXT + 1, WORDS - 1), "count from 1"),
    (NEXT + WORDS, "tokenizer"),
    (np.where(IS_TEXT, NEXT, 0), "tokens:pad=0"),
    (NEXT[:, 0], "1 labels"),
    (NEXT / 7, "needs ids"),
    (0 * NEXT - 100, "Every label is padding"),
  ],
)
def test_wrong_labels_get_their_cause(labels, cause):
  with pytest.raises(UsageError, match=cause):
    scored(LOGITS, LOGITS, labels)


@pytest.mark.parametrize(
  ("expected", "actual", "passes"),
  [
    (LOGITS, NOISY + 50, True),
    (LOGITS, LOGITS + NOISE, False),
    (LOGITS, np.nan * LOGITS, False),
    (LOGITS / 100, NOISY / 100, True),
    (LOGITS / 100, NOISE / 100, False),
    (softmax(LOGITS, -1), np.round(256 * softmax(LOGITS, -1)) / 256, True),
  ],
)
def test_the_floor_on_the_divergence(expected, actual, passes):
  task = scored(expected, actual)
  assert (not task.missed_floors() and not task.lost_parts()) == passes


def test_a_lost_token_and_a_lost_position_are_named():
  common = np.bincount(LOGITS.argmax(-1).ravel()).argmax()
  mute = LOGITS - 30 * (np.arange(WORDS) == common)
  assert f"has lost token {common}" in sentence(scored(LOGITS, mute).lost_parts()[0])
  late = np.concatenate([LOGITS[:, :-1], NOISE[:, -1:]], axis=1)
  assert "has lost position 9" in sentence(scored(LOGITS, late).lost_parts()[-1])


@pytest.mark.parametrize(("parted", "said"), [(5, None), (19, "more samples"), (36, "10.0% of")])
def test_generations_are_judged_by_where_they_part(parted, said):
  actual = NEXT.copy()
  actual[:parted, 6:] += 1
  task = scored(NEXT, actual, inputs=())
  assert task.results() == pytest.approx({"same_generations": 1 - parted / 40})
  assert "half of them by position 6" in sentence(*task.notes())
  floors = [sentence(each) for each in task.missed_floors()]
  assert said in floors[0] if said else not floors


def test_generations_with_labels():
  actual = np.concatenate([NEXT[:30], NEXT[30:] + 1])
  figures = scored(NEXT, actual, NEXT, inputs=()).results()
  assert (figures["exact_match"], figures["exact_match_drop"]) == (0.75, 0.25)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("language")

  def predict(ids):
    return (tf.gather(EMBEDDINGS, ids[0]) @ HEAD)[None]

  saved = stock.saved(module_of(predict, tf.TensorSpec([1, LENGTH], tf.int32))(), folder / "saved")
  stock.tflite(saved, folder / "float.tflite")
  stock.tflite(saved, folder / "int8.tflite", optimizations=[tf.lite.Optimize.DEFAULT])
  other_quantizers.quantized(folder / "float.tflite", folder / "int4.tflite", "nearest")
  return folder


@pytest.mark.parametrize("labels", [None, NEXT])
def test_a_sound_int8_file_passes(files, labels):
  report = validate(
    files / "int8.tflite", IDS, reference=files / "float.tflite", labels=labels, task="tokens"
  )
  assert report and 0 < report["int8.tflite"].metrics["output"]["kl"] < 0.01


def generate(module, prompt):
  ids = np.zeros((1, LENGTH), np.int32)
  ids[0, 0] = prompt[0]
  for position in range(1, LENGTH):
    ids[0, position] = module.f(ids)[0, position - 1].argmax()
  return ids[0, 1:]


def test_a_stale_float_file_gets_no_allowance_for_quantisation(files):
  def passes(**options):
    return bool(validate(files / "float.tflite", task="tokens", **options))

  assert passes(dataset=IDS, expected=LOGITS)
  assert not passes(dataset=IDS, expected=NOISY)
  assert passes(dataset=IDS, expected=NOISY, require={"kl": 0.1})
  texts = [IDS[:, 0]]
  for _ in range(1, LENGTH):
    texts.append(TABLE[texts[-1]].argmax(1))
  right = np.stack(texts[1:], axis=1)
  other = right.copy()
  other[:4, 4:] += 1
  assert passes(dataset=IDS[:, :1], expected=right, run=generate)
  assert not passes(dataset=IDS[:, :1], expected=other, run=generate)


def test_int4_is_close_at_each_token_and_equal_in_few_generations(files):
  options = {"reference": files / "float.tflite", "task": "tokens"}
  targets = [files / "int8.tflite", files / "int4.tflite"]
  by_token = validate(files / "int4.tflite", IDS, **options)["int4.tflite"]
  assert by_token.status == "match" and by_token.metrics["output"]["kl"] < 0.1
  report = validate(targets, IDS[:, :1], run=generate, **options)
  assert report["int8.tflite"].status == "match" and report["int4.tflite"].status == "mismatch"
  (figures,) = report["int4.tflite"].metrics.values()
  assert figures["same_generations"] < 0.5 and "generations of" in str(report)
