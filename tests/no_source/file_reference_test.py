"""Another compiled file as the reference."""

import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, trace_utils
from pyiree_tf_support.backends import file_ranges
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.engine.pass_rule import origins
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile, ReadFile
from pyiree_tf_support.file_test_utils import PrebuiltBackend, validate
from pyiree_tf_support.models.model import Model
from tests import stock_tools as stock
from tests.harness import flags_set, module_of, statuses
from tests.samples import vendor_package
from tests.small_files import LABELS, ROW, WEIGHTS, Running, X, classify

PIXELS = np.uint8(X * 255)
SOUND = ["int8", "uint8", "single", "triple", "bare_float"]


@pytest.mark.parametrize("reference", ["float.vmfb", *(f"{name}.tflite" for name in SOUND)])
def test_each_kind_of_file_is_a_reference_and_a_target(reference):
  files = ["float.tflite", reference, "stale.tflite"]
  report = validate(files, X[:50], reference=reference, labels=LABELS[:50])
  assert list(statuses(report).values()) == ["match", "match", "mismatch"]
  assert report["float.tflite"].metrics["output"]["samples"] == 50
  assert f"{reference} is the reference's own file" in report.warnings[-1]
  assert validate(reference, X[:50], reference="float.tflite")


def test_the_figures_are_those_of_a_plain_loop_and_are_saved():
  report = validate("nudged.tflite", X, reference="float.tflite", labels=LABELS)
  expected, actual = classify(X), classify(X, bias=[0.2, 0, 0, -0.1])
  figures = report["nudged.tflite"].metrics["output"]
  snr_db = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
  assert figures["snr_db"] == pytest.approx(snr_db, abs=1e-3)
  assert figures["accuracy"] == np.mean(actual.argmax(1) == LABELS)
  assert "(reference 100.0%)" in str(report) and not report.notes
  assert report["nudged.tflite"].diagnosis.verdict == "different_model"
  worst = np.abs(actual - expected).max(axis=1).argmax()
  trace = trace_utils.Trace.load(report["nudged.tflite"].trace_dir)
  np.testing.assert_array_equal(trace.calls[0].inputs[0], X[[worst]])
  (result,) = pathlib.Path(report.artifacts_dir).glob("results/*.json")
  assert json.loads(result.read_text())["reference_kind"] == "file"


def test_tensors_go_by_name_and_an_unclear_order_is_refused():
  data = {"b": X[:20], "a": X[20:40]}
  assert validate("bare_pair.tflite", data, reference="pair.tflite")
  for file, reference in (("pair.vmfb", "pair.tflite"), ("pair.tflite", "pair.vmfb")):
    with pytest.raises(ValueError, match="nothing says which value is which.*--map_input"):
      validate(file, data, reference=reference)
  with pytest.raises(ValueError, match="Cannot tell which array is"):
    validate("pair.tflite", (X, X), reference="pair.tflite")
  passed = []
  for a, gap in np.ndindex(2, 2):
    file = PrebuiltBackend("pair.vmfb", inputs={"a": a}, outputs={"gap": gap})
    report = validate(file, data, reference="pair.tflite")
    passed += [(a, gap)] if report else []
    passed += ["swapped"] if "the outputs look swapped" in str(report) else []
  assert len(passed) >= 2 and sum(each != "swapped" for each in passed) == 1
  ((a, gap),) = [each for each in passed if each != "swapped"]
  back = PrebuiltBackend("pair.tflite", inputs={a: "a"}, outputs={gap: "gap"})
  assert validate(back, data, reference="pair.vmfb")


def test_several_signatures():
  data = {"x": X, "code": X[:9, :4]}
  with pytest.raises(ValueError, match="Say which function.*--method"):
    validate("two.tflite", data, reference="two.tflite")
  with pytest.raises(ValueError, match="has no function encoder"):
    validate("two.tflite", data, reference="two.tflite", method="encoder")
  one = validate("two.tflite", X, reference="two.tflite", method="encode")
  assert one and "two.tflite also has decode" in str(one)
  both = validate("two.tflite", data, reference="two.tflite", method=["encode", "decode"])
  counts = {name: figures["samples"] for name, figures in both["two.tflite"].metrics.items()}
  assert both and counts == {"encode/output": 200, "decode/output": 9}


def test_state_is_kept_on_both_sides_unless_the_app_resets_it(tmp_path):
  plain = stock.tflite(module_of(lambda x: x * 1.5, ROW)(), tmp_path / "plain.tflite")
  after_zeros = np.vstack([np.zeros((1, 8)), X[:20]])
  assert validate("running.tflite", after_zeros, reference="running.tflite")
  assert (
    "it keeps state" in validate("running.tflite", X, reference=plain)["running.tflite"].summary
  )
  assert not validate(plain, after_zeros, reference="running.tflite")
  assert validate("running.tflite", X[:20], reference=plain, reset_state=True)
  assert validate(plain, X[:20], reference="running.tflite", reset_state=True)


def test_a_vmfbs_state_is_kept_although_the_first_sample_hides_it(tmp_path):
  vmfb = stock.vmfb(stock.saved(Running(), tmp_path / "with_state"), tmp_path / "running.vmfb")
  after_zeros = np.vstack([np.zeros((1, 8)), X[:100]])
  for jobs in (1, 2):
    report = validate([vmfb, "running.tflite"], after_zeros, reference=vmfb, jobs=jobs)
    assert all(each.metrics["output"]["snr_db"] > 100 for each in report.values()) and report


def test_a_reference_that_takes_bytes(tmp_path):
  def scores(x):
    return tf.cast(x, tf.float32) / 255 @ WEIGHTS

  saved = stock.saved(module_of(scores, tf.TensorSpec([1, 8], tf.uint8))(), tmp_path / "of_bytes")
  tflite = stock.tflite(saved, tmp_path / "bytes.tflite")
  assert validate(tflite, PIXELS, reference=stock.vmfb(saved, tmp_path / "bytes.vmfb"))
  of_floats = module_of(scores, tf.TensorSpec([1, 8]))()
  quantized = stock.tflite(of_floats, tmp_path / "q.tflite", [*PIXELS, np.full(8, 255)], "int8")
  # It lacks the reference's cast, so its weights are not confirmed, and it needs a requirement.
  assert validate(quantized, PIXELS, reference=tflite, require={"snr_db": 30})


def test_a_state_that_was_not_fed_back_is_inconclusive():
  report = validate("pair.tflite", {"a": X, "b": 0 * X}, reference="pair.tflite")
  assert statuses(report) == {"pair.tflite": "inconclusive"}


def test_bytes_go_in_unchanged_only_where_they_have_one_meaning():
  for file, reference in (("uint8", "float"), ("float", "uint8"), ("int8", "uint8")):
    with pytest.raises(ValueError, match="--pixel_range"):
      validate(f"{file}.tflite", PIXELS, reference=f"{reference}.tflite")
  assert validate("uint8.tflite", PIXELS, reference="float.tflite", pixel_range=(0, 1))
  report = validate("uint8.tflite", PIXELS, reference="uint8.tflite", labels=LABELS)
  assert report["uint8.tflite"].metrics["output"]["accuracy"] > 0.95
  assert "went in unchanged" in report.notes[0]


def test_with_no_data_set_only_a_float_file_can_pass():
  report = validate(["single.tflite", "int8.tflite", "stale.tflite"], reference="float.vmfb")
  assert list(statuses(report).values()) == ["match", "inconclusive", "inconclusive"]
  assert report["int8.tflite"].clipped_inputs == 0


def test_a_crash_of_one_file_is_not_blamed_on_another(tmp_path, monkeypatch):
  vendor_package.install(tmp_path, monkeypatch)
  files = {"crashing": PrebuiltBackend("float.tflite", runtime="crashes"), "sound": "int8.tflite"}
  report = validate(files, X, reference="float.tflite")
  assert report.reference and statuses(report) == {"crashing": "crash", "sound": "match"}


def test_each_file_is_timed():
  with flags_set(benchmark=True):
    report = validate("single.tflite", X, reference="float.tflite")
  assert report.reference.timings and report["single.tflite"].timings[0]["median"] > 0


FEATURES = np.ones([4, 20], np.float32)
SCALES = np.linspace(1, 2, 20, dtype=np.float32)


def heads(x):
  logits = x @ WEIGHTS
  features = tf.nn.relu(logits @ FEATURES)
  return {
    "logits": logits,
    "probabilities": tf.nn.softmax(logits),
    "percent": 100 * tf.sigmoid(logits),
    "features": features,
    "normalised": tf.nn.batch_normalization(features, SCALES, SCALES, SCALES, SCALES, 1e-3),
    "scaled": features * SCALES,
    "joined": tf.concat([logits, tf.tanh(logits)], 1),
    "chosen": tf.argmax(logits, 1),
    "points": tf.reshape(logits, [-1, 2, 2]),
    "same": logits @ WEIGHTS.T,
  }


def test_a_file_says_of_its_outputs_what_its_source_does(tmp_path):
  module = module_of(heads, ROW)()
  of_the_source = origins.origins_of(Model(module).methods["f"].declared_graph())
  backend = PrebuiltBackend(stock.tflite(module, tmp_path / "heads.tflite"))
  file = ReadFile.of(NamedBackend("file", "file", backend))
  bound = BoundFile(file, file.own_ends(None), module_utils.Job())
  outline = file_ranges.outline_of(bound.function)
  assert dict(zip(bound.ends.output_names, outline.origins, strict=True)) == of_the_source
  assert not outline.writes_state
