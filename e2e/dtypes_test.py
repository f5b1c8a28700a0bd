"""Every numeric dtype reaches a backend and comes back, bit for bit."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils


def specs(*dtypes):
  return {dtype.name: tf.TensorSpec([5], dtype) for dtype in dtypes}


SIGNED = specs(tf.int8, tf.int16, tf.int32, tf.int64)
UNSIGNED = specs(tf.uint8, tf.uint16, tf.uint32, tf.uint64)
FLOATS = specs(tf.float16, tf.bfloat16, tf.float32, tf.float64)
COMPLEX = specs(tf.complex64, tf.complex128)
BOOLEANS = tf.TensorSpec([5], tf.bool)


class Dtypes(tf.Module):
  @tf.function(input_signature=[SIGNED])
  def signed(self, values):
    return values

  @tf.function(input_signature=[UNSIGNED])
  def unsigned(self, values):
    return values

  @tf.function(input_signature=[FLOATS])
  def floats(self, values):
    return values

  @tf.function(input_signature=[COMPLEX])
  def complex(self, values):
    return values

  @tf.function(input_signature=[BOOLEANS, BOOLEANS])
  def logic(self, a, b):
    return a & b, a | b, ~a

  @tf.function(input_signature=[tf.TensorSpec([5], tf.uint8), tf.TensorSpec([5], tf.int8)])
  def widen(self, unsigned, signed):
    return tf.cast(unsigned, tf.float32), tf.cast(signed, tf.int32)


def extremes(shape, dtype):
  limits = np.iinfo(dtype)
  return np.resize(np.array([limits.min, limits.max, 0, 1, limits.max - 1], dtype), shape)


def thirds(shape, dtype):
  """Values that use every bit of the dtype, so that a detour through a narrower one shows."""
  scale = 1 - 2j if np.dtype(dtype).kind == "c" else 1
  return ((tf_utils.ndarange(shape, np.float64) * 3 - 7) / 3 * scale).astype(dtype)


@tf_test_utils.compile_module(Dtypes)
class DtypesTest(tf_test_utils.TracedModuleTestCase):
  def test_signed_integers(self):
    def signed(module):
      module.signed(tf_utils.generate_inputs(SIGNED, extremes))

    self.compare_backends(signed)

  def test_unsigned_integers(self):
    def unsigned(module):
      module.unsigned(tf_utils.generate_inputs(UNSIGNED, extremes))

    self.compare_backends(unsigned)

  def test_floats(self):
    def floats(module):
      module.floats(tf_utils.generate_inputs(FLOATS, thirds), rtol=0, atol=0)

    self.compare_backends(floats)

  def test_complex_numbers(self):
    def complex_numbers(module):
      module.complex(tf_utils.generate_inputs(COMPLEX, thirds), rtol=0, atol=0)

    self.compare_backends(complex_numbers)

  def test_booleans(self):
    def logic(module):
      module.logic([True, True, False, False, True], [True, False, True, False, True])

    self.compare_backends(logic)

  def test_widening_keeps_the_sign(self):
    def widen(module):
      module.widen(extremes([5], np.uint8), extremes([5], np.int8))

    self.compare_backends(widen)


if __name__ == "__main__":
  tf.test.main()
