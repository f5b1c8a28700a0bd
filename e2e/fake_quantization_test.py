"""Fake quantisation, which rounds floats to the values that an integer model could hold."""

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

VALUES = [4, 8]


class FakeQuantization(tf.Module):
  def __init__(self):
    super().__init__()
    self.low, self.high = tf.Variable(-0.7), tf.Variable(1.2)

  @tf.function(input_signature=[tf.TensorSpec(VALUES)])
  def fixed_range(self, x):
    return tf.quantization.fake_quant_with_min_max_args(x, min=-1.0, max=1.5)

  @tf.function(input_signature=[tf.TensorSpec(VALUES)])
  def learned_range(self, x):
    return tf.quantization.fake_quant_with_min_max_vars(x, self.low, self.high, num_bits=4)


@tf_test_utils.compile_module(FakeQuantization)
class FakeQuantizationTest(tf_test_utils.TracedModuleTestCase):
  def test_eight_bits_in_a_fixed_range(self):
    def fixed_range(module):
      module.fixed_range(tf_utils.uniform(VALUES, low=-2, high=2))

    self.compare_backends(fixed_range)

  def test_four_bits_in_a_learned_range(self):
    def learned_range(module):
      module.learned_range(tf_utils.uniform(VALUES, low=-2, high=2))

    self.compare_backends(learned_range)


if __name__ == "__main__":
  tf.test.main()
