"""A file that differs in one setting is told by the two values, and not only by its error."""

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.file_test_utils import validate
from tests import stock_tools as stock

X = np.float32(np.random.default_rng(0).uniform(-1, 1, (20, 4)))


def module_of(function):
  module = tf.Module()
  module.f = tf.function(
    lambda x: function(x), input_signature=[tf.TensorSpec([None, 4])], autograph=False
  )
  return module


def leaky(slope):
  return module_of(lambda x: tf.nn.leaky_relu(x, slope))


def logarithm(epsilon):
  return module_of(lambda x: tf.math.log(tf.abs(x) + epsilon))


@pytest.mark.parametrize("model", [leaky, logarithm])
@pytest.mark.parametrize("other", ["reference", "source"])
def test_both_values_are_named(tmp_path, model, other):
  old = model(0.3)
  if other == "source":
    reference = stock.saved(old, tmp_path / "old", serving_default=old.f)
  else:
    reference = stock.tflite(old, tmp_path / "old.tflite")
  new = stock.tflite(model(0.2), tmp_path / "new.tflite")
  outcome = validate(new, X, reference=reference)["new.tflite"]
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "different_model")
  assert f"is 0.2 in the file, and 0.3 in the {other}" in " ".join(outcome.diagnosis.lines)
