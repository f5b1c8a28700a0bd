"""Branches and loops whose course depends on the data."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

INTEGER = tf.TensorSpec([], tf.int32)
VECTOR = tf.TensorSpec([4])


class ControlFlow(tf.Module):
  @tf.function(input_signature=[VECTOR, tf.TensorSpec([])])
  def limit_norm(self, x, limit):
    norm = tf.norm(x)
    if norm > limit:
      x *= limit / norm
    return x

  @tf.function(input_signature=[INTEGER, INTEGER])
  def greatest_common_divisor(self, a, b):
    while b != 0:
      a, b = b, a % b
    return a

  @tf.function(input_signature=[VECTOR, INTEGER])
  def power_by_squaring(self, base, exponent):
    result = tf.ones_like(base)
    while exponent > 0:
      if exponent % 2 == 1:
        result *= base
      base *= base
      exponent //= 2
    return result

  @tf.function(input_signature=[INTEGER])
  def sum_of_triangles(self, count):
    total = 0
    for row in tf.range(count):
      for column in tf.range(row + 1):
        total += column
    return total


@tf_test_utils.compile_module(ControlFlow)
class ControlFlowTest(tf_test_utils.TracedModuleTestCase):
  def test_takes_both_branches(self):
    def both_branches(module):
      x = [3.0, 0.0, -4.0, 12.0]
      self.assertAllClose(module.limit_norm(x, 20.0), x)
      self.assertAllClose(module.limit_norm(x, 6.5), [1.5, 0.0, -2.0, 6.0])

    self.compare_backends(both_branches)

  def test_loop(self):
    def loop(module):
      self.assertEqual(module.greatest_common_divisor(1071, 462), 21)

    self.compare_backends(loop)

  def test_loop_that_never_runs(self):
    def no_iterations(module):
      self.assertEqual(module.greatest_common_divisor(17, 0), 17)

    self.compare_backends(no_iterations)

  def test_branch_inside_loop(self):
    def branch_inside_loop(module):
      for exponent in (0, 1, 6, 11):
        module.power_by_squaring(tf_utils.uniform([4], low=0.8, high=1.3), exponent)

    self.compare_backends(branch_inside_loop)

  def test_nested_loops(self):
    def nested_loops(module):
      self.assertEqual(module.sum_of_triangles(6), 35)

    self.compare_backends(nested_loops)


if __name__ == "__main__":
  tf.test.main()
