"""Joining tensors and splitting them again."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

BLOCK = [2, 3, 4]


class Joins(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(BLOCK), tf.TensorSpec(BLOCK)])
  def along_each_axis(self, a, b):
    return [tf.concat([a, b], axis) for axis in (0, 1, -1)]

  @tf.function(input_signature=[tf.TensorSpec([2, 0]), tf.TensorSpec([2, 3])])
  def with_empty(self, empty, x):
    return tf.concat([x, empty, -x], axis=1), empty

  @tf.function(input_signature=[tf.TensorSpec([2, 6], tf.int32)])
  def split_and_stack(self, x):
    return tf.stack(tf.split(x, 3, axis=1)[::-1], axis=1)

  @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([None, 3])])
  def append_rows(self, rows, more):
    return tf.concat([rows, more], axis=0)


@tf_test_utils.compile_module(Joins)
class ConcatTest(tf_test_utils.TracedModuleTestCase):
  def test_each_axis(self):
    def along_each_axis(module):
      module.along_each_axis(tf_utils.uniform(BLOCK), tf_utils.uniform(BLOCK))

    self.compare_backends(along_each_axis)

  def test_empty_operand(self):
    def with_empty(module):
      module.with_empty(tf_utils.uniform([2, 0]), tf_utils.uniform([2, 3]))

    self.compare_backends(with_empty)

  def test_split_and_stack(self):
    def split_and_stack(module):
      module.split_and_stack(tf_utils.ndarange([2, 6], tf.int32))

    self.compare_backends(split_and_stack)

  def test_dynamic_result_fed_back(self):
    def grow(module):
      rows = module.append_rows(tf_utils.uniform([1, 3]), tf_utils.uniform([2, 3]))
      self.assertEqual(module.append_rows(rows, rows).shape, (6, 3))

    self.compare_backends(grow)


if __name__ == "__main__":
  tf.test.main()
