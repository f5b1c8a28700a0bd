"""Plain convolutions: paddings, strides, dilation and a fused bias."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

# No two sizes are equal, so a backend that confuses two dimensions cannot pass.
IMAGES, KERNEL = [2, 8, 9, 4], [3, 2, 4, 5]
OPERANDS = [tf.TensorSpec(IMAGES), tf.TensorSpec(KERNEL)]


class Convolutions(tf.Module):
  def __init__(self):
    super().__init__()
    self.kernel = tf.Variable(tf_utils.uniform(KERNEL))
    self.bias = tf.Variable(tf_utils.uniform(KERNEL[-1:]))

  @tf.function(input_signature=OPERANDS)
  def valid(self, images, kernel):
    return tf.nn.conv2d(images, kernel, 1, "VALID")

  @tf.function(input_signature=OPERANDS)
  def same_strided(self, images, kernel):
    return tf.nn.conv2d(images, kernel, 2, "SAME")

  @tf.function(input_signature=OPERANDS)
  def dilated(self, images, kernel):
    return tf.nn.conv2d(images, kernel, 1, "VALID", dilations=[2, 3])

  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def layer(self, images):
    return tf.nn.relu(tf.nn.conv2d(images, self.kernel, 1, "SAME") + self.bias)


@tf_test_utils.compile_module(Convolutions)
class ConvolutionTest(tf_test_utils.TracedModuleTestCase):
  def test_valid_padding(self):
    def valid(module):
      module.valid(tf_utils.uniform(IMAGES), tf_utils.uniform(KERNEL))

    self.compare_backends(valid)

  def test_same_padding_with_stride(self):
    def same_strided(module):
      module.same_strided(tf_utils.uniform(IMAGES), tf_utils.uniform(KERNEL))

    self.compare_backends(same_strided)

  def test_dilation(self):
    def dilated(module):
      module.dilated(tf_utils.uniform(IMAGES), tf_utils.uniform(KERNEL))

    self.compare_backends(dilated)

  def test_weights_bias_and_relu(self):
    def layer(module):
      module.layer(tf_utils.uniform(IMAGES))

    self.compare_backends(layer)


if __name__ == "__main__":
  tf.test.main()
