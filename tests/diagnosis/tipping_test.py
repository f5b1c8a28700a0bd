"""A choice that rounding tips is named, and a wrong one is not excused by that."""

import re

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.seeded_faults import Fault, faulty, scaled
from pyiree_tf_support.module_utils import LiteRtBackend

NEARLY_TIED = np.float32([[1, 4, np.nextafter(np.float32(4), 5) + 4e-7]])
# The second element is rounded up by a few places, as another square root might be.
ROUNDS_UP = Fault("root", lambda op, x: op(x) * np.float32([1, 1 + 3e-7, 1]))
CHOICES = {
  "Greater": lambda y: y > 2,
  "ArgMax": lambda y: tf.argmax(y, -1),
  "TopKV2": lambda y: tf.math.top_k(y, 1).indices,
}


@pytest.mark.parametrize("op", CHOICES)
def test_the_op_is_named_with_both_of_its_sides(call_once, op):
  def function(x):
    return CHOICES[op](tf.sqrt(x, name="root"))

  outcome = call_once(
    function, [NEARLY_TIED], faulty(LiteRtBackend(), ROUNDS_UP), accept_rounding=True
  )
  found = outcome.diagnosis
  assert not outcome and (found.verdict, found.op_type) == ("undetermined", op)
  assert found.lines[0].startswith(f"Rounding tipped {op}") and "tipping_test.py" in found.source
  theirs, ours = (set(re.findall(r"2\.0\d*", line)) for line in found.lines[2:4])
  assert "2.0" in theirs and "2.0000007" in ours - theirs and "apart" in found.lines[3]


def doubling(x):
  count = tf.zeros_like(x, tf.int32)
  for _ in tf.range(3000):
    count += tf.cast(x > 0.5, tf.int32)
    x = tf.multiply(3.9 * x, 1 - x, name="step")
  return count


@pytest.mark.parametrize(("factor", "op"), [(1 + 1.2e-7, "Greater"), (1.001, "Mul")])
def test_a_long_loop_is_left_at_its_first_tip_and_a_fault_in_it_is_still_found(
  call_once, factor, op
):
  x = np.concatenate([np.zeros(30), [0.3]]).astype(np.float32)
  backend = faulty(LiteRtBackend(), scaled("while/step", factor))
  found = call_once(doubling, [x], backend).diagnosis
  assert (found.op_type, found.verdict) == (op, "fault" if op == "Mul" else "undetermined")
  assert ("in iteration" in found.lines[0]) == (op == "Greater")
