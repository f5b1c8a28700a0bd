"""`--task segmentation`, and masks as labels."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import jaccard_score

from pyiree_tf_support.datasets import masks
from pyiree_tf_support.engine.tasks.segmentation import SegmentationTask
from pyiree_tf_support.engine.tasks.task import TaskBatch, TaskSetup
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.errors import UsageError
from tests import stock_tools as stock
from tests.harness import module_of

RANDOM = np.random.default_rng(0)
COLOURS = np.float32([[0.3, 0.3, 0.3], [0.8, 0.3, 0.3], [0.3, 0.8, 0.3], [0.3, 0.3, 0.8]])
MASKS = np.zeros((24, 16, 20), np.uint8)
for mask in MASKS:
  for number, side in ((1, 8), (2, 6), (3, 2)):  # Class 3 has about 1% of the pixels.
    top, left = RANDOM.integers(0, 16 - side, 2)
    mask[top : top + side, left : left + side] = number
PIXELS = np.uint8(255 * np.clip(COLOURS[MASKS] + RANDOM.normal(0, 0.07, (24, 16, 20, 3)), 0, 1))
IMAGES = np.float32(PIXELS / 255)
KERNEL, BIAS = 20 * COLOURS.T, -10 * np.sum(COLOURS**2, axis=1)
SCORES = IMAGES @ KERNEL + BIAS
NOISY = np.float32(SCORES + RANDOM.normal(0, 0.7, SCORES.shape))


def miou(truth, chosen):
  return jaccard_score(truth.ravel(), chosen.ravel(), average="macro")


def scored(expected, actual, labels=None, **options):
  first = actual if expected is None else expected
  task = SegmentationTask(TaskSetup({"y": first[:5]}, {}, options))
  for start in range(0, len(actual), 5):
    rows = slice(start, start + 5)
    given = None if labels is None else task.labels_of(labels[rows], len(labels[rows]))
    reference = None if expected is None else {"y": expected[rows]}
    task.add(TaskBatch(reference, {"y": actual[rows]}, given, [], str))
  task.require_sound_labels()
  return task


@pytest.mark.parametrize(
  "form",
  [
    lambda scores: scores,
    lambda scores: np.moveaxis(scores, -1, 1),
    lambda scores: scores[:, None],
    lambda scores: scores.argmax(-1),
    lambda scores: np.uint8(scores.argmax(-1))[..., None],
    lambda scores: np.float32(scores.argmax(-1)),
  ],
)
def test_each_form_of_output_gives_the_miou_of_scikit_learn(form):
  labels = np.where(np.arange(20) == 7, 255, MASKS)
  kept = labels != 255
  before, after = (miou(labels[kept], each.argmax(-1)[kept]) for each in (SCORES, NOISY))
  task = scored(form(SCORES), form(NOISY), labels)
  right = {"miou": after, "reference_miou": before, "miou_drop": before - after}
  assert task.results() == pytest.approx(right)
  assert task.intervals()["miou_drop"].low < before - after < task.intervals()["miou_drop"].high
  alone = scored(form(SCORES), form(NOISY)).results()
  assert alone == pytest.approx({"miou": miou(SCORES.argmax(-1), NOISY.argmax(-1))})


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("squash", [lambda x: x, lambda x: 1 / (1 + np.exp(-x))])
def test_one_channel_is_a_logit_or_a_probability(white, squash):
  logits = NOISY[..., 1:2] - NOISY[..., :1]
  task = scored(None, squash(logits), np.where(MASKS == 1, white, 0))
  assert task.results() == pytest.approx({"miou": miou(MASKS == 1, logits > 0)})


def test_a_small_lost_class_is_named_with_what_it_is_taken_for():
  blind = SCORES - np.float32([0, 0, 0, 30])
  task = scored(SCORES, blind, MASKS)
  assert "has lost class 3" in sentence(*task.lost_parts())
  table = task.class_table()
  assert (table.rows[0].name, table.rows[0].score, table.confusions[0].truth) == ("3", 0, "3")
  assert "has lost class 3" in sentence(*scored(None, blind, MASKS).lost_parts())
  assert not scored(SCORES, NOISY, MASKS).lost_parts()


@pytest.mark.parametrize(
  ("noise", "labels", "missed"), [(0.7, None, 0), (3, None, 1), (0.1, MASKS, 0), (3, MASKS, 2)]
)
def test_the_floors(noise, labels, missed):
  actual = SCORES + np.random.default_rng(1).normal(0, noise, SCORES.shape)
  floors = scored(SCORES, actual, labels).missed_floors()
  assert ["mean IoU" in sentence(each) for each in floors] == [True] * missed


@pytest.mark.parametrize(
  ("labels", "cause"),
  [
    (np.roll(MASKS, 1, axis=0), "shifted by a sample"),
    (np.roll(MASKS, -1, axis=0), "shifted by a sample"),
    (np.roll(MASKS, 7, axis=0), "no better than"),
    (MASKS + 1, "count from 1"),
    (MASKS / 3, "fractions"),
    (0 * MASKS, "fewer than two classes"),
    (np.where(MASKS, 255, 0), "only 0 and 255"),
    (PIXELS, "RGB"),
    (np.arange(24), "needs a mask"),
  ],
)
def test_wrong_labels_get_their_cause(labels, cause):
  with pytest.raises(UsageError, match=cause):
    scored(SCORES, SCORES, labels)


def test_masks_are_resized_as_tensorflow_does():
  right = tf.image.resize(MASKS[0, ..., None], (7, 33), "nearest")[..., 0]
  np.testing.assert_array_equal(masks.resized(MASKS[0], 7, 33), right)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("segmenter")

  def segment(x):
    return tf.nn.conv2d(x, KERNEL[None, None], 1, "SAME") + BIAS

  saved = stock.saved(module_of(segment, tf.TensorSpec([1, 16, 20, 3]))(), folder / "saved")
  stock.tflite(saved, folder / "float.tflite")
  stock.tflite(saved, folder / "int8.tflite", IMAGES, "int8")
  stock.tflite(saved, folder / "ruined.tflite", IMAGES / 3, "int8")
  return folder


def run(files, name, dataset, **options):
  reference = files / "float.tflite"
  return validate(files / name, dataset, reference=reference, task="segmentation", **options)


@pytest.mark.parametrize("labels", [None, MASKS])
def test_a_sound_file_passes_and_a_ruined_one_fails(files, labels):
  assert run(files, "int8.tflite", IMAGES, labels=labels)
  report = run(files, "ruined.tflite", IMAGES, labels=labels)
  assert not report and "mean IoU" in str(report)


def folder_of(root, mode):
  for name in ("images", "masks"):
    (root / name).mkdir()
  for number, (pixels, mask) in enumerate(zip(PIXELS, MASKS, strict=True)):
    Image.fromarray(pixels).save(root / "images" / f"{number}.png")
    picture = Image.fromarray(mask.repeat(2, 0).repeat(2, 1))
    if mode != "L":
      picture.putpalette(np.uint8(COLOURS * 255).tobytes())
    picture.convert(mode).save(root / "masks" / f"{number:03}_mask.png")
  return {"labels": root / "masks", "pixel_range": (0, 1)}


@pytest.mark.parametrize(("mode", "dataset"), [("L", "images"), ("P", ".")])
def test_png_masks_are_matched_by_name_and_resized(files, tmp_path, mode, dataset):
  report = run(files, "int8.tflite", tmp_path / dataset, **folder_of(tmp_path, mode))
  (figures,) = report["int8.tflite"].metrics.values()
  assert report and figures["samples"] == 24 and "resized to the output's 16x20" in str(report)
  assert figures["reference_miou"] == pytest.approx(miou(MASKS, SCORES.argmax(-1)))


def test_folders_that_cannot_be_read_as_masks(files, tmp_path):
  options = folder_of(tmp_path, "RGB")
  with pytest.raises(UsageError, match="RGB colours"):
    run(files, "int8.tflite", tmp_path / "images", **options)
  with pytest.raises(UsageError, match="seems to hold labels"):
    run(files, "int8.tflite", tmp_path, pixel_range=(0, 1))
  with pytest.raises(UsageError, match="folder of their own"):
    run(files, "int8.tflite", tmp_path / "masks", **options)
  (tmp_path / "masks" / "000_mask.png").unlink()
  with pytest.raises(UsageError, match="no one file for the sample '0.png'"):
    run(files, "int8.tflite", tmp_path / "images", **options)


def test_a_folder_of_one_tasks_labels_names_that_task(files, tmp_path):
  options = folder_of(tmp_path, "L")
  with pytest.raises(UsageError, match="labels are masks. Add --task segmentation"):
    validate(files / "int8.tflite", tmp_path / "images", require={"accuracy": 0.5}, **options)
  (tmp_path / "boxes").mkdir()
  (tmp_path / "boxes" / "0.txt").write_text("0 0.5 0.5 0.2 0.2")
  with pytest.raises(UsageError, match="labels are boxes. Add --task detection"):
    run(files, "int8.tflite", tmp_path / "images", labels=tmp_path / "boxes", pixel_range=(0, 1))
