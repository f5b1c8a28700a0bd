"""Recording a reference's outputs, and comparing with them later."""

import os
import pathlib

import numpy as np
import PIL
import pytest
import tensorflow as tf
from PIL import Image

from pyiree_tf_support.datasets import recordings
from pyiree_tf_support.file_test_utils import validate
from tests import harness
from tests.harness import statuses
from tests.small_files import CUBES, IMAGES, LABELS, X, classify, mix

SAMPLE = pathlib.Path(__file__).parents[1] / "samples" / "recording_format_1.npz"
FILES = ["int8.tflite", "triple.tflite", "float.vmfb", "blind.tflite"]
PIXELS = np.uint8(X * 255)


def record(dataset, reference="float.tflite", **options):
  report = validate([], dataset, reference=reference, save_expected="rec.npz", **options)
  assert report and "are in rec.npz" in report.notes[-1]


def figures(report):
  return {name: (outcome.status, outcome.metrics) for name, outcome in report.items()}


@pytest.mark.parametrize(
  "reference",
  [{"reference": "saved"}, {"reference": "single.tflite"}, {"expected": classify}],
)
def test_a_recording_gives_the_verdicts_and_figures_of_its_reference(reference, monkeypatch):
  monkeypatch.setattr(recordings, "_BLOCK_BYTES", 5000)
  with harness.flags_set(diagnose=False):
    live = validate(FILES[:2], X, labels=LABELS, save_expected="rec.npz", **reference)
  assert figures(validate(FILES[:2], X, labels=LABELS, expected="rec.npz")) == figures(live)
  later = validate(FILES, np.float64(X), expected="rec.npz", batch_size=7)
  assert list(statuses(later).values()) == ["match", "match", "match", "mismatch"]


def test_the_stored_sample_opens():
  samples = np.arange(80, dtype=np.float32).reshape(10, 8) % 7 / 7
  report = validate("float.tflite", samples, expected=SAMPLE)
  assert report and report["float.tflite"].metrics["output_0"]["samples"] == 10


def test_a_recording_knows_its_models_order_for_a_file_with_no_names():
  data = {"a": X[:20], "b": X[20:40]}
  record(data, "saved_pair")
  report = validate(["pair.vmfb", "bare_pair.tflite"], data, expected="rec.npz")
  assert report and set(report["pair.vmfb"].metrics) == {"gap", "sum"}


def changed_once(samples):
  changed = samples.copy()
  changed[150, 3] += 0.001
  return changed


@pytest.mark.parametrize(
  ("samples", "cause"),
  [
    (X[:-1], "count of samples differs.*200 samples.*has 199"),
    (iter(X[:-1]), "count of samples differs"),
    (iter(X[[*range(200), 0]]), "count of samples differs.*has more"),
    (X[::-1], "another order.*sample #0 was #199"),
    (changed_once(X), "on other samples: sample #150"),
    (X * 2 - 1, r"another preprocessing.*0.5 \* x \+ 0.5"),
  ],
)
def test_other_samples_are_named(samples, cause):
  record(X)
  with pytest.raises(ValueError, match=cause):
    validate("float.tflite", samples, expected="rec.npz")


@pytest.mark.parametrize(
  ("options", "cause"),
  [
    ({"pixel_range": (-1, 1)}, "--pixel_range was 0,1, and is now -1,1"),
    ({"pixel_range": None}, "--pixel_range was 0,1, and is now not given"),
    ({"mean": 0.5}, "--mean was not given, and is now 0.5"),
    ({"std": 2}, "--std was not given, and is now 2"),
    ({"reset_state": True}, "--reset_state was not given"),
    ({"method": "decode"}, "for the method serving_default, and --method is decode"),
  ],
)
def test_other_options_are_named(options, cause):
  record(PIXELS, pixel_range=(0, 1))
  with pytest.raises(ValueError, match=cause):
    validate("float.tflite", PIXELS, expected="rec.npz", **{"pixel_range": (0, 1), **options})


def test_other_sizes_and_channels_are_named():
  record(CUBES, "mix.tflite")
  for samples, cause in (
    (IMAGES, "has been resized"),
    (np.moveaxis(CUBES, -1, 1), "has channels first"),
    (CUBES[..., ::-1], "BGR"),
  ):
    with pytest.raises(ValueError, match=cause):
      validate("mix.tflite", samples, expected="rec.npz")
  record(IMAGES, "image.tflite")
  with pytest.raises(ValueError, match="resized in another way"):
    validate("single.tflite", IMAGES, expected="rec.npz")


def test_photographs_that_tensorflow_recorded_have_the_same_pixels_later(monkeypatch):
  def save_photos(shift):
    for number, image in enumerate(np.uint8(IMAGES[:12].repeat(4, 1).repeat(4, 2) * 250)):
      Image.fromarray(image + shift * (image % 2)).save(f"photos/{number}.jpg", quality=100)

  pathlib.Path("photos").mkdir()
  save_photos(shift=0)
  record("photos", "saved_image", pixel_range=(0, 1))
  options = {"expected": "rec.npz", "pixel_range": (0, 1)}
  assert validate("image.tflite", "photos", **options, rtol=1e-5, atol=1e-5)
  save_photos(shift=1)
  with pytest.raises(ValueError, match="other samples: sample 0.jpg"):
    validate("image.tflite", "photos", **options)
  monkeypatch.setattr(PIL, "__version__", "99.0")
  report = validate("image.tflite", "photos", **options)
  assert statuses(report) == {"image.tflite": "inconclusive"} and "on other pixels" in str(report)
  report = validate("image.tflite", "photos", **options, require={"snr_db": 20})
  unexplained, of_pillow = report.warnings
  assert "passes on its figures, but even in float32" in unexplained
  assert "99.0 gives slightly other pixels" in of_pillow


def test_state_and_the_lack_of_it_are_recorded():
  record(X[:30], "saved_running")
  assert validate("running.tflite", X[:30], expected="rec.npz")
  times = harness.module_of(lambda x: 1.5 * x, tf.TensorSpec([None, 8]))
  assert not harness.validate(times, X, None, files=[], save_expected="rec.npz").outcomes
  report = validate("running.tflite", X, expected="rec.npz")
  assert "it keeps state" in report["running.tflite"].summary


def test_several_methods_share_a_recording():
  data = {"x": X, "code": X[:9, :4]}
  record(data, "two.tflite", method=["encode", "decode"])
  assert validate("two.tflite", data, expected="rec.npz").methods == ["decode", "encode"]
  assert validate("two.tflite", data["code"], expected="rec.npz", method="decode")


def test_samples_of_several_shapes_and_a_model_with_no_signature():
  module = tf.Module()
  module.f = tf.function(lambda x: tf.tensordot(x, mix(np.eye(3, dtype=np.float32)), 1))
  samples = [IMAGES[0], CUBES[0], CUBES[1]]
  assert harness.validate(module, samples, None, files=[], save_expected="rec.npz")
  assert validate("mix.tflite", samples, expected="rec.npz")


def test_only_a_whole_recording_is_written_and_only_over_a_recording():
  def interrupted():
    yield from X
    raise KeyboardInterrupt

  record(X[:10])
  before, names = pathlib.Path("rec.npz").read_bytes(), os.listdir()
  with pytest.raises(KeyboardInterrupt):
    record(interrupted)
  with pytest.raises(ValueError, match="reversed"):
    validate("float.tflite", X, expected=classify(X)[::-1], save_expected="rec.npz")
  assert (pathlib.Path("rec.npz").read_bytes(), os.listdir()) == (before, names)
  assert not validate("running.tflite", X, reference="float.tflite", save_expected="rec.npz")
  assert validate("float.tflite", X, expected="rec.npz")
  np.savez("rec.npz", mine=X)
  with pytest.raises(ValueError, match="did not write it"):
    record(X)
  assert list(np.load("rec.npz")) == ["mine"]


def test_a_damaged_or_newer_recording_is_named(monkeypatch):
  record(X)
  content = bytearray(pathlib.Path("rec.npz").read_bytes())
  content[1000] ^= 1
  pathlib.Path("flipped.npz").write_bytes(content)
  with pytest.raises(ValueError, match="flipped.npz is damaged"):
    validate("float.tflite", X, expected="flipped.npz")
  monkeypatch.setattr(recordings, "FORMAT_VERSION", 0)
  with pytest.raises(ValueError, match="format version 1.*Upgrade"):
    validate("float.tflite", X, expected="rec.npz")
