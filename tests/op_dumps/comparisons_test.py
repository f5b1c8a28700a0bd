"""Op dumps of a comparison."""

import pathlib

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, tf_test_utils
from tests import harness

NEGATIVE = np.float32([-1])


@tf.function
def shared_root(x):
  """Its traces outlive any one model, so an instrumented one could leak through it."""
  return tf.sqrt(x)


class Roots(tf.Module):
  def __init__(self):
    self.total = tf.Variable([3.0])

  @tf.function(input_signature=[tf.TensorSpec([1])])
  def add(self, x):
    self.total.assign_add(x)
    return shared_root(self.total.read_value())

  @tf.function
  def of(self, x):
    return shared_root(x)


def goes_negative(module):
  module.add(np.float32([1]))
  module.add(np.float32([-5]))
  module.of(np.float32([4, 9]))


def health_of_roots(folder):
  return [op.finite for op in tf_test_utils.read_op_dump(folder) if op.op_type == "Sqrt"]


def folder_of(outcome):
  return pathlib.Path(outcome.trace_dir, "op_dump")


def assert_nothing_is_instrumented(*folders):
  files = [path for folder in folders for path in pathlib.Path(folder).rglob("*") if path.is_file()]
  assert any(path.name == "saved_model.pb" for path in files)
  for path in files:
    assert "op_dump" in path.parts or b"DebugIdentity" not in path.read_bytes(), path


def test_the_flag_dumps_the_reference_once_beside_its_trace(tmp_path, capsys):
  options = {"dump_ops": "CONCISE_HEALTH", "compile_cache_dir": str(tmp_path)}
  report = harness.compare(Roots, goes_negative, "tf_eager,iree_vmvx", **options)
  assert harness.statuses(report) == {"tf_eager": "match", "iree_vmvx": "match"}
  assert health_of_roots(folder_of(report.reference)) == [True, False, True]
  assert f"Sqrt 'Sqrt' in shared_root at {__file__}:" in capsys.readouterr().err
  assert_nothing_is_instrumented(tmp_path, report.artifacts_dir)


@pytest.mark.parametrize(("target", "route"), [("iree_vmvx", "xla"), ("tflite", "auto")])
def test_a_block_dumps_the_reference_once_and_wins_over_the_flag(tmp_path, target, route):
  options = {"dump_ops": "SHAPE", "compile_cache": False, "iree_import": route}
  with tf_test_utils.dump_ops(tmp_path):
    report = harness.compare(Roots(), goes_negative, f"tf,{target}", **options)
  assert harness.statuses(report) == {"tf": "match", target: "match"}
  assert health_of_roots(tmp_path) == [True, False, True]
  assert not folder_of(report.reference).exists()


def test_modules_used_directly_in_a_block(tmp_path):
  on_tf = module_utils.BackendInfo("tf").compile_from_class(Roots)
  on_tf.add(np.float32([-3]))
  with tf_test_utils.dump_ops(tmp_path / "op_dump"), harness.flags_set(compile_cache=False):
    assert np.isnan(on_tf.add(NEGATIVE))
    on_iree = module_utils.BackendInfo("iree_vmvx").compile_from_class(Roots, ["add"], tmp_path)
    assert on_iree.add(np.float32([1])) == 2
  assert on_tf.add(np.float32([5])) == 2
  assert health_of_roots(tmp_path / "op_dump") == [False]
  assert_nothing_is_instrumented(tmp_path)


def test_a_dump_does_not_hide_a_mismatch_or_upset_its_diagnosis(tmp_path):
  with tf_test_utils.dump_ops(tmp_path):
    report = harness.compare(Roots, lambda m: m.of(-NEGATIVE), "off_by_one", diagnose=True)
  assert report["off_by_one"].status == "mismatch"
  assert report["off_by_one"].diagnosis.verdict == "fault"
  assert health_of_roots(tmp_path) == [True]


def test_the_flags_filter_and_limit_the_dump():
  report = harness.compare(
    Roots,
    goes_negative,
    "tf",
    reference_backend="tf_eager",
    dump_ops="shape",
    dump_op_regex="Sqrt",
    dump_tensor_dtypes=["float32"],
    dump_circular_buffer_size=2,
  )
  dump = tf_test_utils.read_op_dump(folder_of(report.reference))
  assert [(op.op_type, op.shape) for op in dump] == [("Sqrt", (1,)), ("Sqrt", (2,))]


def test_the_dump_is_kept_and_dumping_ends_when_the_trace_function_raises():
  def raises(module):
    module.of(NEGATIVE)
    raise KeyError

  failed = harness.compare(Roots, raises, "tf", dump_ops="CURT_HEALTH")
  after = harness.compare(Roots, goes_negative, "tf")
  assert not failed
  assert health_of_roots(folder_of(failed.reference)) == [False]
  assert not folder_of(after.reference).exists()


@pytest.mark.parametrize(
  ("options", "message"),
  [
    ({"dump_ops": "ALL"}, "'ALL' is not a mode"),
    ({"dump_ops": "SHAPE", "dump_tensor_dtypes": ["real"]}, "'real' in tensor_dtypes"),
    ({"dump_ops": "SHAPE", "reference_backend": "tflite"}, "need tf or tf_eager"),
  ],
)
def test_a_bad_request_is_an_error_and_not_a_finding(options, message):
  with pytest.raises(ValueError, match=message):
    harness.compare(Roots, goes_negative, "tflite", **options)
