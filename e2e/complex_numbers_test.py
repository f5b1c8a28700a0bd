"""Arithmetic on complex numbers."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

REAL, COMPLEX = tf.TensorSpec([5]), tf.TensorSpec([5], tf.complex64)


class ComplexNumbers(tf.Module):
  @tf.function(input_signature=[COMPLEX, COMPLEX])
  def multiply(self, a, b):
    return a * b

  @tf.function(input_signature=[COMPLEX])
  def parts(self, z):
    return tf.math.real(z), tf.math.imag(z), tf.abs(z)

  @tf.function(input_signature=[REAL, REAL])
  def exponential(self, real, imaginary):
    return tf.exp(tf.complex(real, imaginary))


@tf_test_utils.compile_module(ComplexNumbers)
class ComplexNumbersTest(tf_test_utils.TracedModuleTestCase):
  def test_product(self):
    def multiply(module):
      module.multiply(tf_utils.uniform([5], np.complex64), tf_utils.uniform([5], np.complex64))

    self.compare_backends(multiply)

  def test_parts_and_magnitude(self):
    def parts(module):
      module.parts(tf_utils.uniform([5], np.complex64))

    self.compare_backends(parts)

  def test_exponential(self):
    def exponential(module):
      module.exponential(tf_utils.uniform([5]), tf_utils.uniform([5], low=-3, high=3))

    self.compare_backends(exponential)


if __name__ == "__main__":
  tf.test.main()
