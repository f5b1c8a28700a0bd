"""A backend's refusal is traced to its ops."""

import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from pyiree_tf_support.diagnosis.inquiries import refusal
from pyiree_tf_support.module_utils import IreeBackend
from pyiree_tf_support.support.run import RUN

X = np.float32([[2, 1], [1, 3]])


@pytest.fixture(autouse=True)
def as_the_first_of_a_run():
  RUN.part(refusal._Searches).clear()


def said(outcome):
  assert outcome.status == "unsupported"
  return "\n".join(outcome.diagnosis.lines)


def exit_code_of(found):
  return subprocess.run([f"{found.reproducer}/run.sh"], capture_output=True).returncode


def three_bad_ops(x):
  return tf.linalg.eigvalsh(tf.tanh(x)) + tf.math.digamma(x)[0] + tf.linalg.det(x)


def test_every_refused_op_is_listed_with_its_line_and_one_is_reproduced(call_once):
  outcome = call_once(three_bad_ops, [X], "tflite")
  found = outcome.diagnosis
  assert found.refused == ("SelfAdjointEigV2", "Digamma", "MatrixDeterminant")
  assert found.verdict == "unsupported" and "refusal_test.py" in found.source
  assert "The rest of the model is accepted" in said(outcome) and "A way out" not in said(outcome)
  assert exit_code_of(found) == 1


def test_float16_is_named_as_the_cause(compare):
  convolutions = [layers.Conv2D(2, 3, dtype="mixed_float16", name=name) for name in "ab"]
  model = keras.Sequential([keras.Input([6, 6, 1], batch_size=1), *convolutions])
  outcome = compare(model, lambda m: m.predict(np.ones([1, 6, 6, 1])), "tflite")
  assert (outcome.diagnosis.op_type, outcome.diagnosis.layer) == ("Conv2D", "Conv2D 'a'")
  for phrase in ("float16 is the cause", "in layer Conv2D 'b'", "A way out: compute in float32"):
    assert phrase in said(outcome)


def test_an_op_between_layers_is_not_said_to_be_in_the_model_as_a_layer(compare):
  inputs = keras.Input([2])
  model = keras.Model(inputs, keras.ops.erf(layers.Dense(2)(inputs)))
  outcome = compare(model, lambda m: m.predict(X), "tflite")
  assert (outcome.diagnosis.op_type, outcome.diagnosis.layer) == ("Erf", None)
  assert "Refused: Erf" in said(outcome) and "in layer" not in said(outcome)


def test_a_recurrent_layer_needs_static_shapes_and_those_work(compare):
  model = keras.Sequential([keras.Input([5, 3]), layers.GRU(4, name="memory"), layers.Dense(2)])

  def calls(module):
    module.predict(np.ones([2, 5, 3]))

  outcome = compare(model, calls, "tflite")
  assert outcome.diagnosis.layer == "GRU 'memory'" and "A way out: --static_shapes" in said(outcome)
  assert compare(model, calls, "tflite", static_shapes=True).status == "match"


def test_a_way_out_that_leaves_another_refusal_is_not_suggested_but_its_message_is_shown(compare):
  video = [layers.MaxPool3D(), layers.Reshape([2, 4]), layers.GRU(2)]
  model = keras.Sequential([keras.Input([4, 4, 4, 1]), *video])
  outcome = compare(model, lambda m: m.predict(np.ones([2, 4, 4, 4, 1])), "tflite")
  assert "MaxPool3D" in outcome.diagnosis.refused and "A way out" not in said(outcome)
  assert "MaxPool3D" in said(outcome).partition("With --static_shapes, the tool says instead")[2]
  report = Path(outcome.diagnosis.reproducer, "report.md").read_text()
  assert outcome.diagnosis.op_type in report.splitlines()[0] and "the first of these" in report


def test_ops_that_are_taken_singly_and_refused_together_are_the_converters_fault(compare):
  module = tf.Module()
  module.s, module.k, module.w = map(tf.Variable, ([1.5], [2.0], np.float32(np.tile(X, [2, 2]))))

  def f(x):
    return tf.tanh(tf.matmul((tf.sin(x) + module.s) * module.k, module.w) + 1)

  module.f = tf.function(f, input_signature=[tf.TensorSpec([2, 4])])
  outcome = compare(module, lambda m: m.f(np.ones([2, 4])), "tflite")
  found = outcome.diagnosis
  assert (found.verdict, found.scope) == ("fault", "fused") and found.reproducer
  assert "MatMul 'MatMul' at" in said(outcome) and "Tanh" not in said(outcome)
  assert "its own rewriting of them is at fault" in said(outcome)


def test_the_other_route_into_iree_is_tried(call_once):
  def function(x):
    return tf.scan(lambda a, b: a + b, x)

  outcome = call_once(function, [X], IreeBackend("vmvx"), iree_import="saved_model")
  assert "A way out: --iree_import=xla" in said(outcome)
  assert outcome.diagnosis.op_type.startswith("TensorList") and exit_code_of(outcome.diagnosis) == 1


def test_after_a_few_alike_only_the_message_is_read(call_once, monkeypatch):
  monkeypatch.setattr(refusal, "MOST_ALIKE", 1)
  first, second = (call_once(lambda x: tf.linalg.det(x), [X], "tflite") for _ in range(2))
  assert first.diagnosis.reproducer and not second.diagnosis.reproducer
  assert second.diagnosis.op_type == "MatrixDeterminant" and "not confirmed" in said(second)
