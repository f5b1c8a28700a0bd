"""Tensors made from scalars, where an argument's value may decide the result's shape."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils

FLOAT, INTEGER = tf.TensorSpec([]), tf.TensorSpec([], tf.int32)


class Sequences(tf.Module):
  @tf.function(input_signature=[INTEGER, INTEGER, INTEGER])
  def range(self, start, limit, step):
    return tf.range(start, limit, step)

  @tf.function(input_signature=[tf.TensorSpec([2], tf.int32), FLOAT])
  def fill(self, shape, value):
    return tf.fill(shape, value)

  @tf.function(input_signature=[FLOAT, FLOAT])
  def linspace(self, start, stop):
    return tf.linspace(start, stop, 7)


@tf_test_utils.compile_module(Sequences)
class RangeFillLinspaceTest(tf_test_utils.TracedModuleTestCase):
  def test_rising_ranges_of_two_lengths(self):
    def rising(module):
      self.assertAllEqual(module.range(3, 12, 4), [3, 7, 11])
      self.assertAllEqual(module.range(-2, 3, 1), [-2, -1, 0, 1, 2])

    self.compare_backends(rising)

  def test_falling_range(self):
    def falling(module):
      self.assertAllEqual(module.range(5, -3, -2), [5, 3, 1, -1])

    self.compare_backends(falling)

  def test_fill_two_shapes(self):
    def fills(module):
      module.fill([2, 3], 9.5)
      module.fill([4, 1], -1.0)

    self.compare_backends(fills)

  def test_linspace(self):
    def linspace(module):
      module.linspace(-1.0, 2.5)
      module.linspace(10.0, 4.0)

    self.compare_backends(linspace)


if __name__ == "__main__":
  tf.test.main()
