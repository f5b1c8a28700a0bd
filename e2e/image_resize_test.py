"""Resizing images by factors that are not whole numbers."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

IMAGES = [1, 5, 6, 3]
# Taller and narrower, so that one call both enlarges and shrinks.
NEW_SIZE = [8, 4]


class Resizes(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def bilinear(self, images):
    return tf.image.resize(images, NEW_SIZE, "bilinear")

  @tf.function(input_signature=[tf.TensorSpec(IMAGES)])
  def nearest(self, images):
    return tf.image.resize(images, NEW_SIZE, "nearest")


@tf_test_utils.compile_module(Resizes)
class ImageResizeTest(tf_test_utils.TracedModuleTestCase):
  def test_bilinear(self):
    def bilinear(module):
      module.bilinear(tf_utils.uniform(IMAGES))

    self.compare_backends(bilinear)

  def test_nearest_neighbour(self):
    def nearest(module):
      module.nearest(tf_utils.ndarange(IMAGES))

    self.compare_backends(nearest)


if __name__ == "__main__":
  tf.test.main()
