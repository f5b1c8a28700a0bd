"""A small program for each bug that hunts have found in LiteRT 2.4 on `gpu` and on `fp16`.

Each is right on the CPU. A test fails once a release has fixed its bug, and docs/hunting.md
should then say so.
"""

import numpy as np
import pytest
import tensorflow as tf

from tests.harness import compare, module_of

pytestmark = pytest.mark.slow


def values(*shape, dtype=np.float32):
  return np.random.default_rng(0).uniform(1, 9, shape).round(2).astype(dtype)


def rows(x):
  return tf.reshape(x, [1, -1])


def depthwise(x, filters):
  return tf.nn.depthwise_conv2d(x, filters, [1, 1, 1, 1], "SAME")


def pad_first(x):
  return tf.pad(x, [[1, 1]] + [[0, 0]] * (x.shape.rank - 1), constant_values=1)


ON_GPU = {
  "constant_rows": ("mismatch", lambda x: x - values(3, 4), -values(3, 4)),
  "softmax_of_a_vector": ("mismatch", tf.nn.softmax, values(5)),
  "matmul_of_a_vector": ("mismatch", lambda x: rows(x) @ values(15, 1), values(15)),
  "matmul_of_rsqrt": ("mismatch", lambda x: tf.math.rsqrt(x) @ values(3, 2), values(1, 3)),
  "reverse_cumsum": (
    "mismatch",
    lambda x: tf.cumsum(x, 3, exclusive=True, reverse=True),
    values(3, 2, 1, 3),
  ),
  "constant_over_int32": (
    "mismatch",
    lambda x: tf.truncatediv(np.int32([[[[70, 80]]]]), x),
    values(1, 1, 1, 2, dtype=np.int32),
  ),
  "result_with_two_shapes": ("mismatch", lambda x: (x * 2, (x * 2)[None]), values(1, 1)),
  "pad_with_a_value": ("mismatch", pad_first, values(2, 4, 2)),
  "pad_of_int32": (
    "error",
    lambda x: tf.pad(x, [[0, 0], [0, 0], [0, 1], [0, 0]]),
    values(1, 2, 1, 3, dtype=np.int32),
  ),
  "pad_of_uint8": ("crash", pad_first, values(1, 2, 2, 3, dtype=np.uint8)),
  "concat_of_uint8": (
    "crash",
    lambda x: tf.concat([x, values(3, 2, 2, dtype=np.uint8)], 0),
    values(2, 2, 2, dtype=np.uint8),
  ),
  "where_of_one_tensor": ("crash", lambda c, x: tf.where(c, x, x), values(4) > 4, values(4)),
  "sort_of_three": ("crash", tf.sort, values(3)),
  "filter_as_an_input": ("crash", depthwise, values(3, 2, 1, 3), values(3, 1, 3, 2)),
}


@pytest.mark.usefixtures("gpu_driver")
@pytest.mark.parametrize("name", ON_GPU)
def test_on_the_gpu(name):
  status, function, *inputs = ON_GPU[name]
  source = module_of(function, *(tf.TensorSpec(x.shape, x.dtype) for x in inputs))
  report = compare(source, lambda m: m.f(*inputs), "gpu,tflite")
  assert (report["gpu"].status, report["tflite"].status) == (status, "match")


@pytest.mark.usefixtures("gpu_driver")
def test_a_slice_of_an_open_batch_on_the_gpu():
  source = module_of(lambda x: x[None, 1:, :], tf.TensorSpec([None, 1], tf.int32))
  report = compare(source, lambda m: m.f(values(4, 1, dtype=np.int32)), "gpu,tflite")
  assert (report["gpu"].status, report["tflite"].status) == ("crash", "match")


def test_an_assigned_variable_in_half_precision():
  class Assigning(tf.Module):
    def __init__(self):
      self.v = tf.Variable(0.35)

    @tf.function(input_signature=[tf.TensorSpec([]), tf.TensorSpec([2, 4])])
    def f(self, factor, x):
      return self.v.assign(factor) * x

  report = compare(Assigning, lambda m: m.f(np.float32(1.47), values(2, 4)), "fp16,tflite")
  assert (report["fp16"].status, report["tflite"].status) == ("mismatch", "match")
