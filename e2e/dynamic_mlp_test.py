"""A multilayer perceptron whose batch size is not known when compiling."""

import itertools

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

WIDTHS = [12, 16, 8, 5]


class Mlp(tf.Module):
  def __init__(self, activation, head):
    super().__init__()
    self.activation, self.head = activation, head
    self.kernels = [tf.Variable(tf_utils.uniform(shape)) for shape in itertools.pairwise(WIDTHS)]
    self.biases = [tf.Variable(tf_utils.uniform([width])) for width in WIDTHS[1:]]

  @tf.function(input_signature=[tf.TensorSpec([None, WIDTHS[0]])])
  def predict(self, x):
    for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
      x = self.activation(x @ kernel + bias)
    return self.head(x @ self.kernels[-1] + self.biases[-1])


def relu_regressor():
  return Mlp(tf.nn.relu, tf.identity)


def sigmoid_classifier():
  return Mlp(tf.sigmoid, tf.nn.softmax)


def two_batch_sizes(module):
  for batch_size in (3, 1):
    module.predict(tf_utils.uniform([batch_size, WIDTHS[0]]))


class DynamicMlpTest(tf_test_utils.TracedModuleTestCase):
  def test_with_relu(self):
    self.compare_backends(two_batch_sizes, tf_test_utils.compile_tf_module(relu_regressor))

  def test_without_relu(self):
    self.compare_backends(two_batch_sizes, tf_test_utils.compile_tf_module(sigmoid_classifier))


if __name__ == "__main__":
  tf.test.main()
