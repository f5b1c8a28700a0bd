"""A small program for each compiler bug that `pyiree-tf hunt` has found on ordinary inputs."""

import numpy as np
import tensorflow as tf
from absl.testing import flagsaver

from pyiree_tf_support import tf_test_utils


def values(*shape, dtype=np.float32):
  return np.random.default_rng(0).uniform(-2, 2, shape).round(2).astype(dtype)


def module_of(function, inputs, open_batch=False, variable=None):
  def build():
    module = tf.Module()
    module.v = None if variable is None else tf.Variable(variable)
    state = [] if variable is None else [module.v]
    shapes = ([None, *x.shape[1:]] if open_batch else x.shape for x in inputs)
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, inputs, strict=True)]
    module.f = tf.function(lambda *given: function(*state, *given), input_signature=specs)
    return module

  return tf_test_utils.compile_tf_module(build)


class FoundBugsTest(tf_test_utils.TracedModuleTestCase):
  def check(self, function, *inputs, **options):
    self.compare_backends(lambda module: module.f(*inputs), module_of(function, inputs, **options))

  def test_normalising_a_whole_tensor(self):
    self.check(tf.math.l2_normalize, values(2, 3))

  def test_constant_minus_a_transpose(self):
    self.check(lambda x: tf.constant([[1.5, 0.5, 1.0]]) - tf.transpose(x), values(3, 1))

  def test_times_zero_with_an_open_batch(self):
    self.check(lambda x: x * 0.0, values(2, 3), open_batch=True)

  def test_divide_no_nan_by_zero(self):
    self.check(lambda x: tf.math.divide_no_nan(x, 0.0), values(1))

  def test_mean_of_uint8(self):
    self.check(lambda x: tf.reduce_mean(x, keepdims=True), np.uint8([[10, 20], [30, 40]]))

  def test_equal_of_uint8(self):
    self.check(lambda x: tf.equal(x, 2), np.uint8([1, 2, 3]))

  def test_matmul_of_float16(self):
    x = np.float16([[1, 2], [3, 4]])
    self.check(lambda x, y: tf.matmul(x, y, transpose_b=True), x, x)

  def test_transposed_ones_times_a_matrix(self):
    self.check(lambda x: tf.matmul(tf.ones([2, 3, 1]), x, transpose_a=True), values(2, 3, 3))

  def test_relu_of_a_transposed_matmul(self):
    def function(x, y):
      return tf.nn.relu(tf.matmul(x, y, transpose_a=True))

    self.check(function, values(3, 3), -values(3, 3), open_batch=True)

  def test_sum_of_a_broadcast(self):
    self.check(lambda x: tf.reduce_sum(tf.broadcast_to(x, [2, 3, 3, 3, 2]), 0), values(3, 1, 3, 2))

  def test_square_of_an_assigned_variable(self):
    def function(v, x):
      assigned = tf.identity(v.assign(x))
      return assigned * assigned

    self.check(function, values(3, 4), variable=values(3, 4))

  def test_concat_of_an_assigned_variable(self):
    def function(v, x, y):
      assigned = tf.identity(v.assign_sub(x))
      return tf.concat([y, assigned, assigned], -1)

    self.check(function, values(2), values(1), variable=values(2) + 1)

  def test_maximum_with_broadcasting_zeros(self):
    self.check(lambda x, y: tf.maximum(tf.zeros_like(x)[:, None], y), values(5), values(1, 3))

  def test_relu_of_gelu(self):
    self.check(lambda x: tf.nn.relu(tf.nn.gelu(x)), values(2, 2))

  def test_gather_of_a_cast(self):
    self.check(lambda x: tf.gather(tf.cast(x, tf.int64), [1, 2, 0]), np.float16([3, 4, 5, 6]))

  def test_unstack_with_an_open_batch(self):
    self.check(lambda x: tf.unstack(x, 2, 1)[-1], values(3, 2), open_batch=True)

  def test_reverse_of_top_k(self):
    self.check(lambda x: tf.reverse(tf.math.top_k(x, 1)[0], [0, 1, 2, 3]), values(2, 1, 2, 2))

  def test_pooling_one_element_of_a_sum(self):
    def function(x):
      first = tf.split(tf.reduce_sum(x, -1), [1, -1], -1)[0]
      return tf.nn.max_pool2d(tf.reshape(first, [1, 1, 1, 1]), 2, 2, "SAME")

    with flagsaver.flagsaver(iree_import="xla"):
      self.check(function, values(2, 8))

  def test_product_of_one_repeated_value(self):
    def function(x):
      mean = tf.reduce_mean(x, keepdims=True)
      return tf.reduce_prod(tf.pad(mean, [[0, 1]] * 5, "SYMMETRIC"), keepdims=True)

    self.check(function, np.full([2, 2, 2, 3, 2], -1.03, np.float32))

  def test_diagonal_matrix_in_int8(self):
    """It cannot be a known failure: those are not diagnosed, and a sound file would fail too."""
    samples = values(8, 3) + 1
    with (
      flagsaver.flagsaver(target_backends=["tflite_int8"]),
      self.assertRaises(AssertionError) as e,
    ):
      modules = module_of(tf.linalg.diag, [samples], open_batch=True)
      self.validate_backends(samples, modules, calibration=samples)
    self.assertEqual(e.exception.report["tflite_int8"].diagnosis.verdict, "fault")


if __name__ == "__main__":
  tf.test.main()
