"""A suite for the report page: two bugs, two roundings, a refusal and a pass.

Its name keeps it out of the project's own test run.
"""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

FEATURES = tf.TensorSpec([12, 48])


class Features(tf.Module):
  @tf.function(input_signature=[FEATURES, FEATURES])
  def polynomial(self, x, degree):
    centred = x - tf.reduce_mean(x, axis=0)
    return tf.pow(centred, degree) + 1.0

  @tf.function(input_signature=[FEATURES])
  def probabilities(self, x):
    return tf.nn.softmax(x)


class Smooth(tf.Module):
  @tf.function(input_signature=[FEATURES])
  def error_function(self, x):
    return tf.math.erf(x)


@tf_test_utils.compile_module(Features)
class FeaturesTest(tf_test_utils.TracedModuleTestCase):
  def test_cubes(self):
    def cubes(module):
      module.polynomial(tf_utils.uniform([12, 48]), np.full([12, 48], 3.0, np.float32))

    self.compare_backends(cubes)

  def test_squares(self):
    def squares(module):
      module.polynomial(tf_utils.uniform([12, 48]), np.full([12, 48], 2.0, np.float32))

    self.compare_backends(squares)

  def test_classes(self):
    self.compare_backends(lambda module: module.probabilities(tf_utils.uniform([12, 48])))

  def test_classes_exactly(self):
    self.compare_backends(lambda m: m.probabilities(tf_utils.uniform([12, 48]), rtol=0, atol=0))

  def test_sharp_classes_exactly(self):
    self.compare_backends(lambda m: m.probabilities(9 * tf_utils.uniform([12, 48]), rtol=0, atol=0))


@tf_test_utils.compile_module(Smooth)
class SmoothTest(tf_test_utils.TracedModuleTestCase):
  def test_smooth(self):
    self.compare_backends(lambda module: module.error_function(tf_utils.uniform([12, 48])))
