"""The warnings on a pass that says little, which must hold for the whole data set."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.file_test_utils import validate
from tests import stock_tools as stock
from tests.harness import module_of
from tests.small_files import ROW, WEIGHTS, X


@pytest.mark.parametrize(("zeros", "warns"), [(199, False), (200, True)])
def test_outputs_are_called_zero_only_if_all_are(zeros, warns):
  stock.tflite(module_of(tf.nn.relu, ROW)(), Path("relu.tflite"))
  samples = np.concatenate([-X[:zeros], X[zeros:]])
  report = validate("relu.tflite", samples, expected=np.maximum(samples, 0))
  assert ("Every output is zero" in report.summary()) == warns


@pytest.mark.parametrize("io", [None, "int8"])
@pytest.mark.parametrize(("largest", "warns"), [(1, True), (4, False)])
def test_samples_that_span_a_step_of_the_input_get_a_warning(io, largest, warns):
  model = module_of(lambda x: tf.sigmoid((x / 255) @ WEIGHTS[:, :1] / 10 - 1), ROW)()
  stock.tflite(model, Path("pixels.tflite"))
  stock.tflite(model, Path("pixels_int8.tflite"), samples=255 * X, io=io)
  report = validate("pixels_int8.tflite", largest * X, reference="pixels.tflite")
  assert report, report
  assert ("Are they scaled as in training?" in report.summary()) == warns
