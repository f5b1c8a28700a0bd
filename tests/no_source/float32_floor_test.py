"""With no weights to compare, a float32 file must be much nearer than a quantised one."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.file_test_utils import validate
from tests import stock_tools as stock
from tests.harness import module_of, statuses
from tests.small_files import LABELS, ROW, WEIGHTS, X, classify, running

Y = classify(X)
FLOATS = ["float.tflite", "float.vmfb"]


def off_by(values, snr_db):
  return np.float32(values * (1 + 10 ** (-snr_db / 20)))


def verdicts(files, samples=X, **options):
  return list(statuses(validate(files, samples, **options)).values())


def test_the_floor_is_50_db_for_float32_files_alone():
  report = validate([*FLOATS, "int8.tflite"], X, expected=off_by(Y, 51))
  assert list(statuses(report).values()) == ["match"] * 3
  assert report["int8.tflite"].metrics["output"]["snr_db"] < 50
  report = validate(FLOATS, X, expected=off_by(Y, 49.5))
  assert list(statuses(report).values()) == ["mismatch", "mismatch"]
  assert "floor for float32: snr_db of output is 49.5" in report["float.vmfb"].summary
  assert "--require output.snr_db=49" in str(report)
  assert validate(FLOATS, X, expected=off_by(Y, 49.5), require={"output.snr_db": 49})


def test_a_stale_file_fails_against_a_function_a_vmfb_and_a_recording():
  assert verdicts("nudged.tflite", expected=classify) == ["mismatch"]
  report = validate("nudged.tflite", X, reference="float.vmfb", save_expected="rec.npz")
  assert not report and "floor for float32" in str(report)
  assert verdicts(["nudged.tflite", "float.tflite"], expected="rec.npz") == ["mismatch", "match"]


def test_a_retrained_file_may_differ():
  assert validate("nudged.tflite", X, expected=Y, labels=LABELS, retrained=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_arrays_in_half_precision_keep_the_ordinary_floor(dtype):
  expected = off_by(Y, 40).astype(dtype)
  assert validate("float.tflite", X, expected=expected, save_expected="rec.npz")
  assert validate("float.tflite", X, expected="rec.npz")


def test_a_quantised_reference_keeps_the_ordinary_floor():
  report = validate("float.vmfb", X, reference="int8.tflite", save_expected="rec.npz")
  (figures,) = report["float.vmfb"].metrics.values()
  assert report and figures["snr_db"] < 50
  assert validate(FLOATS, X, expected="rec.npz")


@pytest.mark.parametrize(("count", "status"), [(2, "inconclusive"), (3, "mismatch")])
def test_a_few_samples_that_jump_blame_no_file(count, status):
  expected = Y.copy()
  expected[:count] = off_by(Y[:count], 15)
  report = validate("float.tflite", X, expected=expected)
  assert statuses(report) == {"float.tflite": status}
  assert ("only 2 of 200 samples" in str(report)) == (count == 2)


@pytest.mark.parametrize(("agreeing", "status"), [(10, "inconclusive"), (9, "mismatch")])
def test_a_state_that_drifts_late_blames_no_file(agreeing, status):
  expected = running(X[:40])
  expected[agreeing:] = off_by(expected[agreeing:], 40)
  report = validate("running.tflite", X[:40], expected=expected)
  assert statuses(report) == {"running.tflite": status}
  assert ("agrees on the first 10 samples" in str(report)) == (agreeing == 10)


def test_an_offset_hides_no_stale_file(tmp_path):
  stock.tflite(module_of(lambda x: x + 100, ROW)(), tmp_path / "offset.tflite")
  assert validate("offset.tflite", X, expected=100.5 + off_by(X - 0.5, 41))
  report = validate("offset.tflite", X, expected=100.5 + off_by(X - 0.5, 39))
  assert statuses(report) == {"offset.tflite": "inconclusive"}
  assert "offset taken out output has 39" in str(report)


def test_decisions_that_are_cast_to_floats_may_flip_as_integers_may(tmp_path):
  stock.tflite(module_of(lambda x: tf.round(x @ WEIGHTS * 4), ROW)(), tmp_path / "whole.tflite")
  for flipped, status in [(8, "match"), (9, "mismatch")]:
    expected = np.round(X @ WEIGHTS * 4)
    expected[:flipped, 0] += 2
    assert verdicts("whole.tflite", expected=expected) == [status]
