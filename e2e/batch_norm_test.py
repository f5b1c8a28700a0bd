"""Batch normalisation, with given statistics and with moving ones."""

import keras
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

IMAGES, CHANNELS = [2, 3, 5, 4], [4]


class BatchNorm(tf.Module):
  def __init__(self):
    super().__init__()
    self.layer = keras.layers.BatchNormalization(momentum=0.5)
    self.layer.build(IMAGES)

  @tf.function(input_signature=[tf.TensorSpec(IMAGES), *[tf.TensorSpec(CHANNELS)] * 4])
  def fused(self, images, scale, offset, mean, variance):
    return tf.compat.v1.nn.fused_batch_norm(
      images, scale, offset, mean, variance, is_training=False
    )[0]

  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def train(self, images):
    return self.layer(images, training=True)

  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def infer(self, images):
    return self.layer(images, training=False)


@tf_test_utils.compile_module(BatchNorm)
class BatchNormTest(tf_test_utils.TracedModuleTestCase):
  def test_given_statistics(self):
    def fused(module):
      scale, offset, mean = (tf_utils.uniform(CHANNELS) for _ in range(3))
      variance = tf_utils.uniform(CHANNELS, low=0.1, high=2)
      module.fused(tf_utils.uniform(IMAGES), scale, offset, mean, variance)

    self.compare_backends(fused)

  def test_training_moves_the_statistics(self):
    def train_then_infer(module):
      images = tf_utils.uniform(IMAGES)
      before = module.infer(images)
      for _ in range(2):
        module.train(tf_utils.uniform(IMAGES, low=0, high=4))
      self.assertNotAllClose(module.infer(images), before)

    self.compare_backends(train_then_infer)


if __name__ == "__main__":
  tf.test.main()
