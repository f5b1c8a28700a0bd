"""Models in the idioms of the time."""

import numpy as np
import tensorflow.compat.v2 as tf

X = np.array([1.0, -2.0, 3.0, 0.5], np.float32)


class Tally(tf.Module):
  def __init__(self):  # It never calls `super()`.
    self.total = tf.Variable([0.0, 0.0, 0.0, 0.0])

  @tf.function(input_signature=[tf.TensorSpec([4])])
  def add(self, x):
    self.total.assign_add(x)

  @tf.function(input_signature=[])
  def read(self):
    return self.total


def bare_module():
  module = tf.Module()
  module.scale = tf.Variable(2.0)
  module.apply = tf.function(input_signature=[tf.TensorSpec([4])])(lambda x: x * module.scale)
  return module
