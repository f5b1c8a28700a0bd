"""Differences that TensorFlow or the user has allowed are no fault, and are not rounding either."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.seeded_faults import Fault, faulty, scaled
from pyiree_tf_support.module_utils import LiteRtBackend, TensorFlowBackend

pytestmark = pytest.mark.usefixtures("without_tensorflow_reproducers")
X = np.random.default_rng(0).standard_normal((16, 64), np.float32)
QUANTISE = {"optimizations": [tf.lite.Optimize.DEFAULT]}


def assert_undetermined(outcome, reason):
  found = outcome.diagnosis
  assert (found.verdict, found.op_type) == ("undetermined", None), found
  assert reason in found.reason


def test_a_backend_may_choose_its_stateless_generator(call_once):
  def dropout(x):
    return tf.nn.experimental.stateless_dropout(x, 0.5, seed=[1, 2])

  outcome = call_once(dropout, [X], "tf_xla")
  assert_undetermined(outcome, "may choose its own generator")
  assert outcome.diagnosis.reproducer is None


def top_five(x):
  return tf.math.top_k(x, 5, sorted=False, name="top")


def reordered(op, x, k):
  return [result[:, ::-1] for result in op(x, k)]


@pytest.mark.parametrize("results", [slice(0, 1), slice(1, 2), slice(0, 2)])
def test_an_unsorted_top_k_may_take_any_order_but_no_other_elements(call_once, results):
  def function(x):
    return tuple(top_five(x))[results]

  backend = faulty(TensorFlowBackend(), Fault("top", reordered))
  assert_undetermined(call_once(function, [X], backend), "in any order")
  backend = faulty(TensorFlowBackend(), Fault("top", lambda op, x, k: op(-x, k)))
  assert call_once(function, [X], backend).diagnosis.op_type == "TopKV2"


def test_an_order_that_makes_no_difference_hides_neither_rounding_nor_a_fault(call_once):
  def function(x):
    return tf.tanh(tf.reduce_mean(top_five(x).values, 1), name="tanh")

  assert call_once(function, [X], "tflite", 0).diagnosis.verdict == "rounding"
  backend = faulty(LiteRtBackend(), scaled("tanh"))
  assert call_once(function, [X], backend).diagnosis.op_name == "tanh"


@pytest.mark.parametrize("x, verdict", [(127.9, "fault"), (128, "undetermined")])
def test_a_cast_is_free_only_out_of_range(call_once, x, verdict):
  backend = faulty(TensorFlowBackend(), Fault("cast", lambda op, x: op(x * 0)))
  outcome = call_once(lambda x: tf.cast(x, tf.int8, "cast"), [np.float32([0, x])], backend)
  assert outcome.diagnosis.verdict == verdict
  assert ("which is undefined" in (outcome.diagnosis.reason or "")) == (verdict != "fault")


def test_quantisation_is_not_called_a_fault(call_once):
  backend = LiteRtBackend(converter_options=QUANTISE)
  outcome = call_once(lambda x: x @ (X.T @ X), [X], backend, accept_rounding=True)
  assert not outcome
  assert outcome.diagnosis.verdict == "quantization"
  assert [row["op"] for row in outcome.diagnosis.layers] == ["FULLY_CONNECTED"]


def test_a_backend_that_quantises_and_cannot_show_its_tensors_is_undetermined(call_once):
  class Closed(LiteRtBackend):
    def fresh_build(self):
      return None

  outcome = call_once(lambda x: x @ (X.T @ X), [X], Closed(converter_options=QUANTISE))
  assert_undetermined(outcome, "asked to quantise")
  assert any("first op beyond rounding: MatMul" in line for line in outcome.diagnosis.lines)


def test_quantisation_does_not_excuse_a_lost_nan(call_once):
  backend = LiteRtBackend(converter_options=QUANTISE)
  found = call_once(lambda x: tf.reduce_max(x), [np.float32([1, np.nan, 6, 2])], backend).diagnosis
  assert (found.verdict, found.op_type) == ("fault", "Max")
