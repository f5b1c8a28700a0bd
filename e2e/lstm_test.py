"""A Keras LSTM, with static shapes and with a dynamic batch size and length."""

import keras
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

FEATURES, UNITS = 4, 6


def lstm(batch_size, length):
  sequences = keras.Input([length, FEATURES], batch_size)
  layer = keras.layers.LSTM(UNITS, return_sequences=True, return_state=True)
  return keras.Model(sequences, layer(sequences))


def static_lstm():
  return lstm(2, 5)


def dynamic_lstm():
  return lstm(None, None)


class LstmTest(tf_test_utils.TracedModuleTestCase):
  def test_static(self):
    def predict(module):
      module.predict(tf_utils.uniform([2, 5, FEATURES]))

    self.compare_backends(predict, tf_test_utils.compile_tf_module(static_lstm))

  def test_dynamic(self):
    def two_sizes(module):
      module.predict(tf_utils.uniform([2, 5, FEATURES]))
      module.predict(tf_utils.uniform([3, 2, FEATURES]))

    self.compare_backends(two_sizes, tf_test_utils.compile_tf_module(dynamic_lstm))


if __name__ == "__main__":
  tf.test.main()
