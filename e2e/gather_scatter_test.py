"""Reading and writing tensors at indices that are data."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

TABLE = [5, 4]


def table_and_indices(*shape):
  return [tf.TensorSpec(TABLE), tf.TensorSpec(shape, tf.int32)]


class Gathers(tf.Module):
  @tf.function(input_signature=table_and_indices(2, 3))
  def rows_and_columns(self, table, indices):
    return tf.gather(table, indices), tf.gather(table, indices, axis=1)

  @tf.function(input_signature=table_and_indices(5, 2))
  def within_each_row(self, table, indices):
    return tf.gather(table, indices, batch_dims=1)

  @tf.function(input_signature=table_and_indices(3, 2))
  def elements(self, table, coordinates):
    return tf.gather_nd(table, coordinates)


@tf_test_utils.compile_module(Gathers)
class GatherTest(tf_test_utils.TracedModuleTestCase):
  def test_rows_and_columns(self):
    def rows_and_columns(module):
      module.rows_and_columns(tf_utils.uniform(TABLE), [[3, 0, 3], [1, 2, 0]])

    self.compare_backends(rows_and_columns)

  def test_batch_dimension(self):
    def within_each_row(module):
      module.within_each_row(tf_utils.uniform(TABLE), tf_utils.uniform([5, 2], tf.int32, 0, 4))

    self.compare_backends(within_each_row)

  def test_gather_nd(self):
    def elements(module):
      module.elements(tf_utils.uniform(TABLE), [[4, 3], [0, 1], [2, 0]])

    self.compare_backends(elements)


class Scatters(tf.Module):
  @tf.function(input_signature=[*table_and_indices(2, 1), tf.TensorSpec([2, 4])])
  def replace_rows(self, table, indices, rows):
    return tf.tensor_scatter_nd_update(table, indices, rows)

  @tf.function(input_signature=[tf.TensorSpec([4, 2], tf.int32), tf.TensorSpec([4])])
  def accumulate(self, coordinates, amounts):
    return tf.scatter_nd(coordinates, amounts, TABLE)


@tf_test_utils.compile_module(Scatters)
class ScatterTest(tf_test_utils.TracedModuleTestCase):
  def test_update(self):
    def replace_rows(module):
      module.replace_rows(tf_utils.uniform(TABLE), [[4], [1]], tf_utils.uniform([2, 4]))

    self.compare_backends(replace_rows)

  def test_repeated_indices_add_up(self):
    def accumulate(module):
      module.accumulate([[1, 2], [4, 0], [1, 2], [0, 3]], tf_utils.uniform([4]))

    self.compare_backends(accumulate)


if __name__ == "__main__":
  tf.test.main()
