"""Matrix products, with static and with dynamic shapes."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils


def specs(*shapes):
  return [tf.TensorSpec(shape) for shape in shapes]


def operands(*shapes):
  return [tf_utils.uniform(shape) for shape in shapes]


class StaticProducts(tf.Module):
  @tf.function(input_signature=specs([3, 4], [4, 5]))
  def plain(self, a, b):
    return a @ b

  @tf.function(input_signature=specs([4, 3], [5, 4]))
  def both_transposed(self, a, b):
    return tf.matmul(a, b, transpose_a=True, transpose_b=True)

  @tf.function(input_signature=specs([2, 1, 3, 4], [3, 4, 5]))
  def broadcast_batches(self, a, b):
    return a @ b

  @tf.function(input_signature=specs([3, 4], [4]))
  def with_vector(self, matrix, vector):
    return tf.linalg.matvec(matrix, vector)


@tf_test_utils.compile_module(StaticProducts)
class StaticMatrixOpsTest(tf_test_utils.TracedModuleTestCase):
  def test_matmul(self):
    def plain(module):
      module.plain(*operands([3, 4], [4, 5]))

    self.compare_backends(plain)

  def test_transposed_operands(self):
    def both_transposed(module):
      module.both_transposed(*operands([4, 3], [5, 4]))

    self.compare_backends(both_transposed)

  def test_batches_broadcast(self):
    def broadcast_batches(module):
      module.broadcast_batches(*operands([2, 1, 3, 4], [3, 4, 5]))

    self.compare_backends(broadcast_batches)

  def test_matvec(self):
    def with_vector(module):
      module.with_vector(*operands([3, 4], [4]))

    self.compare_backends(with_vector)


class DynamicProduct(tf.Module):
  @tf.function(input_signature=specs([None, None, None], [None, None, None]))
  def batched(self, a, b):
    return a @ b


@tf_test_utils.compile_module(DynamicProduct)
class DynamicMatrixOpsTest(tf_test_utils.TracedModuleTestCase):
  def test_equal_batches(self):
    def equal_batches(module):
      module.batched(*operands([2, 3, 4], [2, 4, 5]))

    self.compare_backends(equal_batches)

  def test_a_batch_turns_out_to_be_one(self):
    def one_batch(module):
      module.batched(*operands([1, 2, 6], [3, 6, 4]))

    self.compare_backends(one_batch)


if __name__ == "__main__":
  tf.test.main()
