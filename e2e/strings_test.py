"""Strings, which most backends do not have: those must say so."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils

WORDS = tf.TensorSpec([3], tf.string)


class Strings(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([4], tf.int32)])
  def decode(self, ids):
    return tf.gather(["", "one", "twö", "three"], ids)

  @tf.function(input_signature=[WORDS])
  def join(self, words):
    return tf.strings.reduce_join(words, separator=" "), tf.strings.length(words)


@tf_test_utils.compile_module(Strings)
class StringsTest(tf_test_utils.TracedModuleTestCase):
  def test_ids_to_words(self):
    def decode(module):
      self.assertAllEqual(module.decode([3, 0, 2, 3]), [b"three", b"", "twö".encode(), b"three"])

    self.compare_backends(decode)

  def test_join(self):
    def join(module):
      module.join(["naïve", "", "text"])

    self.compare_backends(join)


if __name__ == "__main__":
  tf.test.main()
