"""An end-to-end file with tests that pass and tests that fail, for each runner to judge.

Its name keeps it out of the project's own test run.
"""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from pyiree_tf_support import module_utils, tf_test_utils


class DropsSigns(module_utils.IreeBackend):
  def rewrite(self, graph):
    return lambda *inputs: [tf.abs(output) for output in graph.function(*inputs)]


module_utils.register_backend("drops_signs", DropsSigns("vmvx"), by_default=False)


class Doubler(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([])])
  def double(self, x):
    return x + x


@tf_test_utils.compile_module(Doubler)
class DoublerTest(tf_test_utils.TracedModuleTestCase, parameterized.TestCase):
  @parameterized.named_parameters(("positive", 1), ("negative", -1), ("tiny", 1e-9))
  def test_doubles(self, value):
    self.compare_backends(lambda module: module.double(np.float32(value)))

  def test_known_failure(self):
    self.compare_backends(lambda module: module.double(np.float32(-2)))

  def test_stale_known_failure(self):
    self.compare_backends(lambda module: module.double(np.float32(2)))


if __name__ == "__main__":
  tf.test.main()
