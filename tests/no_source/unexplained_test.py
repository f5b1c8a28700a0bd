"""Differences that clear the floors, and that no loss of precision explains."""

import pathlib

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


def with_weights_off_by(share):
  """Writes the float file with each weight and bias so much larger, and returns its name."""
  file = flatbuffer.Flatbuffer("float.tflite")
  for tensor in file.model.subgraphs[0].tensors:
    if file.has_data(tensor) and flatbuffer.dtype_of(tensor) == "float32":
      values = file.stored(tensor) * np.float32(1 + share)
      file.model.buffers[tensor.buffer].data = values.reshape(-1).view(np.uint8)
  pathlib.Path(f"off_{share}.tflite").write_bytes(flatbuffer.packed(file.model))
  return f"off_{share}.tflite"


def test_a_slightly_stale_float_file_does_not_pass_against_a_recording_of_float32():
  assert validate("float.tflite", X, reference="float.tflite", save_expected="rec.npz")
  assert validate(["float.tflite", "float.vmfb", "int8.tflite"], X, expected="rec.npz")
  assert validate(with_weights_off_by(1e-5), X, expected="rec.npz")
  stale = with_weights_off_by(5e-4)
  (outcome,) = validate(stale, X, expected="rec.npz").values()
  (figures,) = outcome.metrics.values()
  assert 50 < figures["snr_db"] < 80
  assert not outcome and NEEDS_ONE in outcome.summary
  assert validate(stale, X, expected="rec.npz", require={"snr_db": 50})
  assert validate(stale, X, expected=classify(X))  # Those may have been computed in TF32.
