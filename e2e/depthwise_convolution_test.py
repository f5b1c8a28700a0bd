"""Depthwise convolutions, which filter each channel by itself."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

IMAGES = [2, 7, 8, 4]
ONE_PER_CHANNEL, TWO_PER_CHANNEL = [3, 2, 4, 1], [3, 2, 4, 2]


class DepthwiseConvolutions(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(IMAGES), tf.TensorSpec(ONE_PER_CHANNEL)])
  def same_strided(self, images, kernel):
    return tf.nn.depthwise_conv2d(images, kernel, [1, 2, 2, 1], "SAME")

  @tf.function(input_signature=[tf.TensorSpec(IMAGES), tf.TensorSpec(ONE_PER_CHANNEL)])
  def dilated(self, images, kernel):
    return tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "VALID", dilations=[2, 2])

  @tf.function(input_signature=[tf.TensorSpec(IMAGES), tf.TensorSpec(TWO_PER_CHANNEL)])
  def multiplied(self, images, kernel):
    return tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "VALID")


@tf_test_utils.compile_module(DepthwiseConvolutions)
class DepthwiseConvolutionTest(tf_test_utils.TracedModuleTestCase):
  def test_same_padding_with_stride(self):
    def same_strided(module):
      module.same_strided(tf_utils.uniform(IMAGES), tf_utils.uniform(ONE_PER_CHANNEL))

    self.compare_backends(same_strided)

  def test_dilation(self):
    def dilated(module):
      module.dilated(tf_utils.uniform(IMAGES), tf_utils.uniform(ONE_PER_CHANNEL))

    self.compare_backends(dilated)

  def test_channel_multiplier(self):
    def multiplied(module):
      module.multiplied(tf_utils.uniform(IMAGES), tf_utils.uniform(TWO_PER_CHANNEL))

    self.compare_backends(multiplied)


if __name__ == "__main__":
  tf.test.main()
