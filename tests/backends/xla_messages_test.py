"""The line that a report shows for one of XLA's refusals."""

import pytest
import tensorflow as tf

from pyiree_tf_support.backends.tensorflow.xla_runtime import summarize_xla_error


@pytest.mark.parametrize(
  ("function", "summary"),
  [
    (lambda ids: tf.gather(["a", "b"], ids), "XLA has no strings"),
    (lambda ids: tf.math.segment_mean(ids, ids), "XLA has no kernel for SegmentMean"),
  ],
)
def test_names_the_cause(function, summary):
  with pytest.raises(tf.errors.InvalidArgumentError) as refusal:
    tf.function(function, jit_compile=True, autograph=False)(tf.constant([0, 1]))
  assert summarize_xla_error(refusal.value) == summary
