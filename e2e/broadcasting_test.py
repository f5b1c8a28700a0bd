"""Broadcasting, between shapes that are known when compiling and shapes that are not."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils


class StaticBroadcasts(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([2, 1, 4]), tf.TensorSpec([3, 1]), tf.TensorSpec([])])
  def three_ranks(self, a, b, scale):
    return (a - b) * scale

  @tf.function(input_signature=[tf.TensorSpec([3, 1], tf.bool), tf.TensorSpec([4])])
  def mask_rows(self, keep, row):
    return tf.where(keep, row, -2.0)

  @tf.function(input_signature=[tf.TensorSpec([3, 1])])
  def stretch(self, column):
    return tf.broadcast_to(column, [2, 3, 4])


@tf_test_utils.compile_module(StaticBroadcasts)
class StaticBroadcastingTest(tf_test_utils.TracedModuleTestCase):
  def test_operands_of_three_ranks(self):
    def three_ranks(module):
      module.three_ranks(tf_utils.uniform([2, 1, 4]), tf_utils.uniform([3, 1]), 1.5)

    self.compare_backends(three_ranks)

  def test_where(self):
    def mask_rows(module):
      module.mask_rows([[True], [False], [True]], tf_utils.uniform([4]))

    self.compare_backends(mask_rows)

  def test_broadcast_to(self):
    def stretch(module):
      module.stretch(tf_utils.uniform([3, 1]))

    self.compare_backends(stretch)


class DynamicBroadcasts(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([None, None]), tf.TensorSpec([None])])
  def subtract(self, matrix, row):
    return matrix - row


@tf_test_utils.compile_module(DynamicBroadcasts)
class DynamicBroadcastingTest(tf_test_utils.TracedModuleTestCase):
  def test_only_the_rank_differs(self):
    def equal_sizes(module):
      module.subtract(tf_utils.uniform([3, 4]), tf_utils.uniform([4]))

    self.compare_backends(equal_sizes)

  def test_a_dimension_turns_out_to_be_one(self):
    def size_one(module):
      module.subtract(tf_utils.uniform([3, 1]), tf_utils.uniform([4]))

    self.compare_backends(size_one)


if __name__ == "__main__":
  tf.test.main()
