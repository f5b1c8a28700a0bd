"""A ring buffer: state that is written at a position which is itself state."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

CAPACITY, WIDTH = 4, 3


class RingBuffer(tf.Module):
  def __init__(self):
    super().__init__()
    self.slots = tf.Variable(tf.zeros([CAPACITY, WIDTH]))
    self.pushes = tf.Variable(0)

  @tf.function(input_signature=[tf.TensorSpec([WIDTH])])
  def push(self, frame):
    position = self.pushes % CAPACITY
    self.slots.assign(tf.tensor_scatter_nd_update(self.slots, [[position]], [frame]))
    return self.pushes.assign_add(1)

  @tf.function(input_signature=[])
  def oldest_first(self):
    return tf.gather(self.slots.read_value(), (self.pushes + tf.range(CAPACITY)) % CAPACITY)


@tf_test_utils.compile_module(RingBuffer)
class RingBufferTest(tf_test_utils.TracedModuleTestCase):
  def test_partly_filled(self):
    def partly_filled(module):
      frame = tf_utils.uniform([WIDTH])
      self.assertEqual(module.push(frame), 1)
      self.assertAllEqual(module.oldest_first()[-1], frame)

    self.compare_backends(partly_filled)

  def test_wraps_around(self):
    def wraps_around(module):
      frames = tf_utils.uniform([CAPACITY + 2, WIDTH])
      for frame in frames:
        module.push(frame)
        contents = module.oldest_first()
      self.assertAllEqual(contents, frames[-CAPACITY:])

    self.compare_backends(wraps_around)


if __name__ == "__main__":
  tf.test.main()
