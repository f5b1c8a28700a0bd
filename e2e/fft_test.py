"""Fourier transforms."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

SIGNALS = [2, 8]


class RealTransform(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(SIGNALS)])
  def spectrum(self, signals):
    spectrum = tf.signal.rfft(signals)
    return tf.math.real(spectrum), tf.math.imag(spectrum)


@tf_test_utils.compile_module(RealTransform)
class RealFftTest(tf_test_utils.TracedModuleTestCase):
  def test_forward(self):
    def spectrum(module):
      module.spectrum(tf_utils.uniform(SIGNALS))

    self.compare_backends(spectrum)


class ComplexTransform(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec(SIGNALS, tf.complex64)])
  def spectrum(self, signals):
    return tf.signal.fft(signals)

  @tf.function(input_signature=[tf.TensorSpec(SIGNALS, tf.complex64)])
  def signals(self, spectrum):
    return tf.signal.ifft(spectrum)


@tf_test_utils.compile_module(ComplexTransform)
class ComplexFftTest(tf_test_utils.TracedModuleTestCase):
  def test_forward(self):
    def spectrum(module):
      module.spectrum(tf_utils.uniform(SIGNALS, np.complex64))

    self.compare_backends(spectrum)

  def test_inverse(self):
    def signals(module):
      module.signals(tf_utils.uniform(SIGNALS, np.complex64))

    self.compare_backends(signals)


if __name__ == "__main__":
  tf.test.main()
