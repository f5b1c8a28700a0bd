"""Transposed convolutions, which make an image larger."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

IMAGES, KERNEL = [1, 4, 5, 6], [3, 2, 4, 6]
OPERANDS = [tf.TensorSpec(IMAGES), tf.TensorSpec(KERNEL)]


class TransposedConvolutions(tf.Module):
  @tf.function(input_signature=OPERANDS)
  def valid(self, images, kernel):
    return tf.nn.conv2d_transpose(images, kernel, [1, 6, 6, 4], 1, "VALID")

  @tf.function(input_signature=OPERANDS)
  def same_strided(self, images, kernel):
    return tf.nn.conv2d_transpose(images, kernel, [1, 8, 10, 4], 2, "SAME")


@tf_test_utils.compile_module(TransposedConvolutions)
class TransposedConvolutionTest(tf_test_utils.TracedModuleTestCase):
  def test_valid_padding(self):
    def valid(module):
      module.valid(tf_utils.uniform(IMAGES), tf_utils.uniform(KERNEL))

    self.compare_backends(valid)

  def test_same_padding_with_stride(self):
    def same_strided(module):
      module.same_strided(tf_utils.uniform(IMAGES), tf_utils.uniform(KERNEL))

    self.compare_backends(same_strided)


if __name__ == "__main__":
  tf.test.main()
