"""Elementwise arithmetic, comparisons and reductions."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

FLOATS = tf.TensorSpec([7])
INTEGERS = tf.TensorSpec([7], tf.int32)


class Arithmetic(tf.Module):
  @tf.function(input_signature=[FLOATS, FLOATS])
  def floats(self, a, b):
    return a + b, a - b, a * b, a / b

  @tf.function(input_signature=[INTEGERS, INTEGERS])
  def integers(self, a, b):
    return a + b, a * b, a // b, a % b

  @tf.function(input_signature=[FLOATS])
  def functions(self, x):
    return tf.exp(x), tf.math.log(x), tf.sqrt(x), tf.tanh(x)

  @tf.function(input_signature=[FLOATS, FLOATS])
  def smaller(self, a, b):
    return a < b, tf.where(a < b, a, b)

  @tf.function(input_signature=[tf.TensorSpec([3, 5])])
  def reductions(self, x):
    return tf.reduce_sum(x), tf.reduce_mean(x, axis=0), tf.reduce_max(x, axis=1)


@tf_test_utils.compile_module(Arithmetic)
class ArithmeticTest(tf_test_utils.TracedModuleTestCase):
  def test_floats(self):
    def floats(module):
      module.floats(tf_utils.uniform([7]), tf_utils.uniform([7], low=0.5, high=2))

    self.compare_backends(floats)

  def test_integer_division_rounds_down(self):
    def integers(module):
      a = np.array([7, -7, 7, -7, 0, 12, 1000], np.int32)
      b = np.array([2, 2, -2, -2, 5, 4, 33], np.int32)
      self.assertAllEqual(module.integers(a, b)[2], a // b)

    self.compare_backends(integers)

  def test_functions(self):
    def functions(module):
      module.functions(tf_utils.uniform([7], low=0.1, high=4))

    self.compare_backends(functions)

  def test_comparison_and_selection(self):
    def smaller(module):
      module.smaller(tf_utils.random_permutation([7]), tf_utils.ndarange([7]))

    self.compare_backends(smaller)

  def test_reductions(self):
    def reductions(module):
      module.reductions(tf_utils.uniform([3, 5]))

    self.compare_backends(reductions)

  def test_strided_arguments(self):
    def strided(module):
      values = tf_utils.uniform([14], low=0.5, high=2)
      module.floats(values[::2], b=values[:6:-1])
      module.reductions(tf_utils.uniform([5, 3]).T)

    self.compare_backends(strided)


if __name__ == "__main__":
  tf.test.main()
