"""Differences that clear the floors, and that no loss of precision explains."""

import numpy as np
import pytest

from benchmarks import faulty_kernels
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.file_test_utils import PrebuiltBackend, validate
from tests.small_files import X, classify, running

NEEDS_ONE = "nothing explains the differences, and no requirement says what is good enough"


def with_a_wrong_kernel(snr_db):
  """Returns the file with variables, on a runtime that leaves its output with this ratio."""
  graph = flatbuffer.Flatbuffer("running.tflite").model.subgraphs[0]
  name = graph.tensors[graph.outputs[0]].name.decode()
  error = float(np.sqrt(np.mean(running(X) ** 2)) * 10 ** (-snr_db / 20))
  return faulty_kernels.with_fault(PrebuiltBackend("running.tflite"), tensor=name, steps=error)


@pytest.mark.parametrize("require", [None, {"snr_db": 30}])
def test_float_files_with_the_same_weights_may_differ_only_as_rounding_does(require):
  options = {"reference": "running.tflite", "require": require}
  (outcome,) = validate(with_a_wrong_kernel(79), X, **options).values()
  assert outcome.status == "inconclusive" and outcome.diagnosis.weights == "confirmed"
  assert "has 79.0 dB, where rounding usually leaves 80 dB or more" in outcome.summary
  assert validate(with_a_wrong_kernel(81), X, **options)


def test_a_stale_quantised_file_does_not_pass_on_the_floors():
  assert validate("int8.tflite", X, expected=classify(X))
  newer = classify(X) * np.float32(1.06)
  report = validate("int8.tflite", X, expected=newer)
  assert not report and NEEDS_ONE in str(report)
  report = validate("int8.tflite", X, expected=newer, require={"snr_db": 20})
  assert report and "passes on its figures, but even in float32" in report.warnings[0]


@pytest.mark.parametrize("file", ["float.tflite", "int8.tflite"])
def test_a_stale_file_does_not_pass_against_float16_answers(file):
  def newer(snr_db):
    return np.float16(classify(X) * (1 + 10 ** (-snr_db / 20)))

  assert validate(file, X, expected=np.float16(classify(X)))
  assert validate(file, X, expected=newer(31))
  report = validate(file, X, expected=newer(26), save_expected="rec.npz")
  assert not report and NEEDS_ONE in str(report)
  assert NEEDS_ONE in str(validate(file, X, expected="rec.npz"))
  assert validate(file, X, expected="rec.npz", require={"snr_db": 20})
