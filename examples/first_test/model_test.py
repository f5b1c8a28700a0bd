"""Does a model give TensorFlow's answers once it is compiled?"""

import keras
import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils


def is_inside(points):
  return np.linalg.norm(points, axis=1) < 0.8


def trained_model():
  """Returns a model that tells whether a point lies inside a circle."""
  points = np.random.uniform(-1, 1, (2000, 2)).astype(np.float32)
  layers = [keras.layers.Dense(16, "relu"), keras.layers.Dense(1, "sigmoid")]
  model = keras.Sequential([keras.Input([2]), *layers])
  model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
  model.fit(points, is_inside(points), batch_size=100, epochs=5, verbose=0)
  return model


@tf_test_utils.compile_module(trained_model)
class CircleTest(tf_test_utils.TracedModuleTestCase):
  def test_predict(self):
    # This runs once on TensorFlow and once on each backend, and every result is compared.
    def predicts(module):
      points = tf_utils.uniform([200, 2])
      scores = module.predict(points)
      accuracy = np.mean((scores[:, 0] > 0.5) == is_inside(points))
      self.assertGreater(accuracy, 0.9)

    report = self.compare_backends(predicts)  # It raises if a backend differs.
    print(report)


if __name__ == "__main__":
  tf.test.main()
