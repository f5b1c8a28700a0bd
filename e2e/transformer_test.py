"""A transformer block: causal self-attention, layer normalisation and a feed-forward network."""

import keras
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

BATCH, LENGTH, WIDTH, HEADS = 2, 5, 8, 2


def transformer_block():
  layers = keras.layers
  tokens = keras.Input([LENGTH, WIDTH], BATCH)
  normalized = layers.LayerNormalization()(tokens)
  attention = layers.MultiHeadAttention(HEADS, WIDTH // HEADS)
  attended = tokens + attention(normalized, normalized, use_causal_mask=True)
  hidden = layers.Dense(2 * WIDTH, "gelu")(layers.LayerNormalization()(attended))
  return keras.Model(tokens, attended + layers.Dense(WIDTH)(hidden))


@tf_test_utils.compile_module(transformer_block)
class TransformerTest(tf_test_utils.TracedModuleTestCase):
  def test_predict(self):
    def predict(module):
      module.predict(tf_utils.uniform([BATCH, LENGTH, WIDTH]))

    self.compare_backends(predict)

  def test_no_token_sees_a_later_one(self):
    def change_the_last_token(module):
      tokens = tf_utils.uniform([BATCH, LENGTH, WIDTH])
      before = module.predict(tokens)
      tokens[:, -1] = tf_utils.uniform([BATCH, WIDTH])
      self.assertAllClose(module.predict(tokens)[:, :-1], before[:, :-1])

    self.compare_backends(change_the_last_token)


if __name__ == "__main__":
  tf.test.main()
