"""Ragged and sparse arguments and results."""

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, tf_test_utils, trace_utils
from tests.harness import compare, module_of, statuses

ROWS = [[1.0, 2.0, 3.0], [], [4.0]]
RAGGED = tf.RaggedTensorSpec([None, None])


@pytest.mark.parametrize("specs", [(RAGGED,), ()], ids=["declared", "traced by the call"])
def test_a_ragged_result_can_be_fed_back_and_is_stored(specs):
  def build():
    module = tf.Module()
    module.f = tf.function(lambda rows: {"twice": rows * 2}, input_signature=specs or None)
    return module

  def calls(module):
    once = module.f(tf.ragged.constant(ROWS))["twice"]
    assert module.f(once)["twice"].to_list() == [[4, 8, 12], [], [16]]

  report = compare(build, calls, "tf_eager,tflite,iree_vmvx")
  assert set(statuses(report).values()) == {"match"}
  stored = trace_utils.Trace.load(report["tflite"].trace_dir)
  assert stored.calls[0].result["twice"].nested_row_splits[0].tolist() == [0, 3, 3, 4]
  assert compare(build, lambda m: m.f(*stored.calls[1].inputs), "tf_eager")


class Regroups(module_utils.TensorFlowBackend):
  def rewrite(self, graph):
    def function(*inputs):
      values, splits = graph.function(*inputs)
      return [values, tf.minimum(splits * 2, splits[-1])]

    return function


def test_the_same_values_in_other_rows_are_a_mismatch():
  module_utils.register_backend("regroups", Regroups(), by_default=False)
  report = compare(module_of(lambda rows: rows + 1, RAGGED), lambda m: m.f(ROWS), "regroups")
  assert "output.nested_row_splits[0]" in report["regroups"].details[0]


def test_sparse_both_ways_and_a_wrong_kind():
  source = module_of(
    lambda s: (tf.sparse.map_values(tf.abs, s), tf.sparse.to_dense(s) @ tf.ones([3, 1])),
    tf.SparseTensorSpec([None, 3]),
  )
  given = tf.sparse.from_dense([[0, -2.0, 0], [3.0, 0, 0]])

  def calls(module):
    sparse, sums = module.f(given)
    assert sparse.values.numpy().tolist() == [2, 3] and sums.tolist() == [[-2], [3]]

  assert statuses(compare(source, calls, "tf_eager,tflite")) == {
    "tf_eager": "match",
    "tflite": "match",
  }
  assert "must be a tf.SparseTensor" in str(compare(source, lambda m: m.f(np.eye(3)), "tf_eager"))
  assert isinstance(tf_test_utils.compile_tf_module(source).ref_module.f(given)[0], tf.SparseTensor)
