"""A streaming filter, which keeps the end of one chunk for the start of the next."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

TAPS = [0.5, -0.25, 1.0]
CHUNK = 4


class StreamingFilter(tf.Module):
  def __init__(self):
    super().__init__()
    self.history = tf.Variable(tf.zeros([len(TAPS) - 1]))

  @tf.function(input_signature=[tf.TensorSpec([CHUNK])])
  def feed(self, chunk):
    samples = tf.concat([self.history, chunk], axis=0)
    self.history.assign(samples[CHUNK:])
    windows = tf.signal.frame(samples, len(TAPS), frame_step=1)
    return tf.reduce_sum(windows * TAPS, axis=1)

  @tf.function(input_signature=[])
  def reset(self):
    self.history.assign(tf.zeros_like(self.history))


@tf_test_utils.compile_module(StreamingFilter)
class SlidingWindowTest(tf_test_utils.TracedModuleTestCase):
  def test_chunks_give_what_the_whole_signal_would(self):
    def stream(module):
      chunks = tf_utils.uniform([3, CHUNK])
      filtered = np.concatenate([module.feed(chunk) for chunk in chunks])
      self.assertAllClose(filtered, np.convolve(chunks.ravel(), TAPS[::-1])[: chunks.size])

    self.compare_backends(stream)

  def test_reset_forgets_the_history(self):
    def reset(module):
      chunk = tf_utils.uniform([CHUNK])
      first = module.feed(chunk)
      module.reset()
      self.assertAllEqual(module.feed(chunk), first)

    self.compare_backends(reset)


if __name__ == "__main__":
  tf.test.main()
