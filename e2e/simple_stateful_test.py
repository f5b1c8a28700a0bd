"""A counter: the smallest module whose state carries from one call to the next."""

import numpy as np
import tensorflow as tf

from pyiree_tf_support import tf_test_utils


class Counter(tf.Module):
  def __init__(self):
    super().__init__()
    self.count = tf.Variable([0.0])

  @tf.function(input_signature=[])
  def increment(self):
    self.count.assign_add([1.0])

  @tf.function(input_signature=[])
  def decrement(self):
    self.count.assign_sub([1.0])

  @tf.function(input_signature=[tf.TensorSpec([1])])
  def increment_by(self, value):
    self.count.assign_add(value)

  @tf.function(input_signature=[tf.TensorSpec([1]), tf.TensorSpec([1])])
  def increment_by_max(self, a, b):
    larger = tf.maximum(a, b)
    self.count.assign_add(larger)
    return larger

  @tf.function(input_signature=[])
  def get_count(self):
    return self.count


class CounterTest(tf_test_utils.TracedModuleTestCase):
  def __init__(self, *args, **kwargs):
    super().__init__(*args, **kwargs)
    self._modules = tf_test_utils.compile_tf_module(Counter)

  def test_counts_up_and_down(self):
    def counts(module):
      module.increment()
      module.increment()
      module.decrement()
      module.increment_by(np.array([81.0], np.float32))
      self.assertAllEqual(module.get_count(rtol=1e-6), [82.0])

    self.compare_backends(counts, self._modules)

  def test_feeds_results_back(self):
    def feeds_back(module):
      larger = module.increment_by_max([3.5], b=[-2.0])
      module.increment_by(larger)
      module.increment_by(module.get_count())
      self.assertAllEqual(module.get_count(), [14.0])

    self.compare_backends(feeds_back, self._modules)


if __name__ == "__main__":
  tf.test.main()
