"""Training steps, in which the weights and the optimiser's own state change on the backend."""

import keras
import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

BATCH, FEATURES, STEPS = 8, 3, 5


class Trainer(tf.Module):
  def __init__(self, optimizer):
    super().__init__()
    self.model = keras.Sequential(
      [keras.Input([FEATURES]), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)]
    )
    self.optimizer = optimizer
    self.optimizer.build(self.model.trainable_variables)

  @tf.function(input_signature=[tf.TensorSpec([BATCH, FEATURES]), tf.TensorSpec([BATCH, 2])])
  def step(self, inputs, targets):
    with tf.GradientTape() as tape:
      loss = tf.reduce_mean(tf.square(self.model(inputs) - targets))
    weights = self.model.trainable_variables
    self.optimizer.apply(tape.gradient(loss, weights), weights)
    return loss

  @tf.function(input_signature=[])
  def weights(self):
    return [tf.identity(weight) for weight in self.model.trainable_variables]


def sgd_trainer():
  return Trainer(keras.optimizers.SGD(0.05, momentum=0.5))


def adam_trainer():
  return Trainer(keras.optimizers.Adam(0.02))


class TrainingTest(tf_test_utils.TracedModuleTestCase):
  def _check(self, build):
    def train(module):
      inputs = tf_utils.uniform([BATCH, FEATURES])
      targets = np.sin(inputs @ tf_utils.uniform([FEATURES, 2]))
      losses = [module.step(inputs, targets) for _ in range(STEPS)]
      module.weights()
      self.assertLess(losses[-1], losses[0])

    self.compare_backends(train, tf_test_utils.compile_tf_module(build))

  def test_sgd_with_momentum(self):
    self._check(sgd_trainer)

  def test_adam(self):
    self._check(adam_trainer)


if __name__ == "__main__":
  tf.test.main()
