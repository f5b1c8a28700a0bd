"""The Mandelbrot set: a loop over a whole image, whose result is exact."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils

HEIGHT, WIDTH = 12, 16
FLOAT = tf.TensorSpec([])


class Mandelbrot(tf.Module):
  @tf.function(input_signature=[FLOAT, FLOAT, FLOAT, tf.TensorSpec([], tf.int32)])
  def escape_times(self, left, top, pixel_size, iterations):
    real = left + pixel_size * tf.range(WIDTH, dtype=tf.float32)[tf.newaxis, :]
    imaginary = top - pixel_size * tf.range(HEIGHT, dtype=tf.float32)[:, tf.newaxis]
    x = y = tf.zeros([HEIGHT, WIDTH])
    times = tf.zeros([HEIGHT, WIDTH], tf.int32)
    for _ in tf.range(iterations):
      inside = x * x + y * y <= 4.0
      times += tf.cast(inside, tf.int32)
      # A point that has escaped stays where it is, so that nothing overflows.
      x, y = tf.where(inside, x * x - y * y + real, x), tf.where(inside, 2 * x * y + imaginary, y)
    return times


# Rounding, such as a fused multiply-add's, grows with each iteration until it moves pixels on the
# boundary. These counts are low enough that no pixel is that close to escaping.
@tf_test_utils.compile_module(Mandelbrot)
class MandelbrotTest(tf_test_utils.TracedModuleTestCase):
  def test_whole_set(self):
    def whole_set(module):
      self.assertGreater(len(np.unique(module.escape_times(-2.1, 1.1, 0.19, 16))), 8)

    self.compare_backends(whole_set)

  def test_close_up(self):
    def close_up(module):
      self.assertGreater(len(np.unique(module.escape_times(-0.85, 0.33, 0.015, 24))), 8)

    self.compare_backends(close_up)


if __name__ == "__main__":
  tf.test.main()
