"""Maximum and average pooling."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

IMAGES = [2, 6, 7, 3]


class Pools(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def max_valid(self, images):
    return tf.nn.max_pool2d(images, [2, 3], 2, "VALID")

  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def max_same(self, images):
    return tf.nn.max_pool2d(images, 3, 2, "SAME")

  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def average_same(self, images):
    return tf.nn.avg_pool2d(images, 3, 2, "SAME")


@tf_test_utils.compile_module(Pools)
class PoolingTest(tf_test_utils.TracedModuleTestCase):
  def test_maximum(self):
    def max_valid(module):
      module.max_valid(tf_utils.uniform(IMAGES))

    self.compare_backends(max_valid)

  def test_maximum_ignores_the_padding(self):
    def max_of_negatives(module):
      module.max_same(tf_utils.uniform(IMAGES, low=-2, high=-1))

    self.compare_backends(max_of_negatives)

  def test_average_ignores_the_padding(self):
    def average_same(module):
      module.average_same(tf_utils.uniform(IMAGES, low=1, high=2))

    self.compare_backends(average_same)


if __name__ == "__main__":
  tf.test.main()
