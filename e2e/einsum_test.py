"""Einstein summation, with static and with dynamic shapes."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils


def specs(*shapes):
  return [tf.TensorSpec(shape) for shape in shapes]


def operands(*shapes):
  return [tf_utils.uniform(shape) for shape in shapes]


class BinaryEinsums(tf.Module):
  @tf.function(input_signature=specs([3], [4]))
  def outer(self, a, b):
    return tf.einsum("i,j->ij", a, b)

  @tf.function(input_signature=specs([2, 3, 4, 6], [2, 5, 4, 6]))
  def attention_scores(self, queries, keys):
    return tf.einsum("bqhd,bkhd->bhqk", queries, keys)


@tf_test_utils.compile_module(BinaryEinsums)
class BinaryEinsumTest(tf_test_utils.TracedModuleTestCase):
  def test_outer_product(self):
    def outer(module):
      module.outer(*operands([3], [4]))

    self.compare_backends(outer)

  def test_batched_contraction(self):
    def attention_scores(module):
      module.attention_scores(*operands([2, 3, 4, 6], [2, 5, 4, 6]))

    self.compare_backends(attention_scores)


class UnaryEinsums(tf.Module):
  @tf.function(input_signature=specs([4, 4]))
  def rearrange(self, matrix):
    return [tf.einsum(equation, matrix) for equation in ("ij->ji", "ij->j", "ii->i")]


@tf_test_utils.compile_module(UnaryEinsums)
class UnaryEinsumTest(tf_test_utils.TracedModuleTestCase):
  def test_transpose_sum_and_diagonal(self):
    def rearrange(module):
      module.rearrange(tf_utils.uniform([4, 4]))

    self.compare_backends(rearrange)


class DynamicEinsum(tf.Module):
  @tf.function(input_signature=specs([None, None, 4], [None, 4, 5]))
  def batched(self, a, b):
    return tf.einsum("bij,bjk->bik", a, b)


@tf_test_utils.compile_module(DynamicEinsum)
class DynamicEinsumTest(tf_test_utils.TracedModuleTestCase):
  def test_two_sets_of_sizes(self):
    def batched(module):
      module.batched(*operands([2, 3, 4], [2, 4, 5]))
      module.batched(*operands([3, 1, 4], [3, 4, 5]))

    self.compare_backends(batched)


if __name__ == "__main__":
  tf.test.main()
