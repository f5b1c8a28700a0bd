"""`tf.TensorArray`, which loops use to collect their results."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

ROWS = [5, 3]


class TensorArrays(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(ROWS)])
  def running_totals(self, rows):
    totals = tf.TensorArray(tf.float32, size=ROWS[0], element_shape=ROWS[1:])
    total = tf.zeros(ROWS[1:])
    for index in tf.range(ROWS[0]):
      total += rows[index]
      totals = totals.write(index, total)
    return totals.stack()

  @tf.function(input_signature=[tf.TensorSpec(ROWS), tf.TensorSpec([], tf.int32)])
  def swap_with_first(self, rows, index):
    array = tf.TensorArray(tf.float32, size=ROWS[0], clear_after_read=False).unstack(rows)
    first, other = array.read(0), array.read(index)
    return array.write(0, other).write(index, first).stack()


@tf_test_utils.compile_module(TensorArrays)
class TensorArrayTest(tf_test_utils.TracedModuleTestCase):
  def test_written_in_a_loop(self):
    def running_totals(module):
      rows = tf_utils.uniform(ROWS)
      self.assertAllClose(module.running_totals(rows), np.cumsum(rows, axis=0))

    self.compare_backends(running_totals)

  def test_read_and_written_at_a_given_index(self):
    def swaps(module):
      swapped = module.swap_with_first(tf_utils.ndarange(ROWS), 3)
      module.swap_with_first(swapped, 1)

    self.compare_backends(swaps)


if __name__ == "__main__":
  tf.test.main()
