"""Arguments and results that are dicts, lists, tuples and named tuples."""

import collections

import tensorflow as tf

from pyiree_tf_support import tf_test_utils, tf_utils

Interval = collections.namedtuple("Interval", ["start", "end"])

VECTOR = tf.TensorSpec([3])
BATCH = {"weights": VECTOR, "features": [VECTOR, (VECTOR, tf.TensorSpec([], tf.int32))]}


class NestedValues(tf.Module):
  @tf.function(input_signature=[{"minuend": VECTOR, "deducted": VECTOR}])
  def subtract(self, terms):
    return {"result": terms["minuend"] - terms["deducted"], "first": terms["minuend"]}

  @tf.function(input_signature=[Interval(VECTOR, VECTOR), tf.TensorSpec([])])
  def extend(self, interval, amount):
    return Interval(interval.start, interval.end + amount)

  @tf.function(input_signature=[BATCH])
  def weigh(self, batch):
    first, (second, count) = batch["features"]
    return [{"weighted": (first * batch["weights"], second * batch["weights"])}, count + 1]

  @tf.function(input_signature=[tf.TensorSpec([12])])
  def unstack(self, x):
    return tf.unstack(x)


@tf_test_utils.compile_module(NestedValues)
class NestedValuesTest(tf_test_utils.TracedModuleTestCase):
  def test_dict_in_any_order(self):
    def subtract(module):
      large, small = [5.0, 7.0, 9.0], [1.0, 2.0, 3.0]
      for terms in ({"minuend": large, "deducted": small}, {"deducted": small, "minuend": large}):
        self.assertAllEqual(module.subtract(terms)["result"], [4.0, 5.0, 6.0])

    self.compare_backends(subtract)

  def test_named_tuple_fed_back(self):
    def extend(module):
      interval = module.extend(Interval(tf_utils.uniform([3]), tf_utils.uniform([3])), 2.0)
      self.assertIsInstance(module.extend(amount=0.5, interval=interval), Interval)

    self.compare_backends(extend)

  def test_mixed_nesting(self):
    def weigh(module):
      module.weigh(tf_utils.generate_inputs(BATCH, tf_utils.uniform))

    self.compare_backends(weigh)

  def test_more_than_ten_results_keep_their_order(self):
    def unstack(module):
      self.assertAllEqual(module.unstack(tf_utils.ndarange([12])), range(12))

    self.compare_backends(unstack)


if __name__ == "__main__":
  tf.test.main()
