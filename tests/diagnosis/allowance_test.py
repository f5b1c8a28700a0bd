"""What each kind of op is allowed: a fault must not hide in it, nor a sound result fall outside."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.seeded_faults import Fault, faulty, is_fused, scaled
from pyiree_tf_support.module_utils import TensorFlowBackend

pytestmark = pytest.mark.usefixtures("without_tensorflow_reproducers")
GENERATOR = np.random.default_rng(0)
X = GENERATOR.standard_normal((4, 16), np.float32)
BFLOAT16 = tf.bfloat16.as_numpy_dtype
LOGITS = np.float32([[0, -1e9, 1], [1, 2, 3], [3, 1, 2]])


@pytest.fixture
def with_fault(call_once):
  """Diagnoses a function whose op `o` is changed."""

  def run(function, arguments, fault):
    fault = fault if isinstance(fault, Fault) else Fault("o", fault)
    outcome = call_once(function, arguments, faulty(TensorFlowBackend(), fault), 0)
    assert outcome.status == "mismatch"
    return outcome.diagnosis

  return run


def all_but_largest_doubled(op, *inputs):
  result, *others = tf.nest.flatten(op(*inputs))
  is_largest = tf.abs(result) == tf.reduce_max(tf.abs(result))
  return [tf.where(is_largest, result, result * 2), *others]


@pytest.mark.parametrize(
  "function, argument",
  [
    (lambda x: tf.math.cumprod(x, name="o"), np.float32([1, 2, 3, 1e10])),
    (lambda x: tf.reduce_prod(x, 1, name="o"), np.float32([[1e5] * 2] + [[2, 3]] * 7)),
    (lambda x: tf.raw_ops.RsqrtGrad(y=x, dy=x, name="o"), np.float32([1000, 1, 2])),
    (lambda x: tf.linalg.det(x, name="o"), np.float32([np.eye(4) * k for k in (100, 1, 2)])),
    (
      lambda x: tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
        features=x, labels=[1, 1, 1], name="o"
      )[0],
      LOGITS,
    ),
  ],
  ids=["Cumprod", "Prod", "RsqrtGrad", "determinant", "cross-entropy"],
)
def test_a_huge_element_does_not_excuse_the_others(with_fault, function, argument):
  found = with_fault(function, [argument], all_but_largest_doubled)
  assert (found.verdict, found.op_name) == ("fault", "o"), found


def test_a_huge_element_of_an_unknown_op_leaves_the_others_in_doubt(with_fault):
  matrices = np.float32([[[1e-9]], [[1]], [[2]]])
  found = with_fault(lambda x: tf.linalg.inv(x, name="o"), [matrices], all_but_largest_doubled)
  assert found.verdict == "undetermined" and "MatrixInverse 'o' is further off" in found.reason


def test_a_transform_spreads_the_rounding_of_a_huge_element(call_once):
  outcome = call_once(lambda x: tf.abs(tf.signal.rfft(x)), [X + 100], "iree_llvmcpu", 0)
  assert outcome.diagnosis.verdict == "rounding", outcome.diagnosis


def test_small_results_that_only_the_target_loses_are_not_rounding(with_fault):
  found = with_fault(
    lambda x: tf.sigmoid(x, name="o") * 1e8,
    [np.float32([5, 6, -17])],
    lambda op, x: tf.where(x < -10, 0.0, op(x)),
  )
  assert found.verdict == "undetermined" and "has small elements" in found.reason


@pytest.mark.parametrize(
  "factor, verdict", [(1 + 2**-7, "rounding"), (1.05, "undetermined"), (1.3, "fault")]
)
def test_bfloat16_is_allowed_a_step_and_not_five_percent(with_fault, factor, verdict):
  x = np.linspace(1, 2, 8).astype(BFLOAT16)
  assert with_fault(lambda x: tf.exp(x, name="o"), [x], scaled("o", factor)).verdict == verdict


def test_a_float16_sum_may_not_drop_one_term_in_400(with_fault):
  found = with_fault(
    lambda x: tf.reduce_sum(x, 1, name="o"),
    [np.ones((8, 400), np.float16)],
    lambda op, x, axis: op(x[:, 1:], axis),
  )
  assert (found.verdict, found.op_type) == ("fault", "Sum")


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize(
  "change, verdict",
  [
    (scaled("o", 1 + 1e-9), "fault"),
    (scaled("o", 1 + 1e-9, when=is_fused), "fault"),
    (Fault("o", lambda op, x, axis: op(x[:, ::-1] * 3, axis) / 3), "rounding"),
  ],
  ids=["fault", "fused fault", "another order"],
)
def test_float64_is_judged_alike_where_its_square_is_out_of_range(
  with_fault, size, change, verdict
):
  x = np.random.default_rng(0).standard_normal((8, 16)) * size
  found = with_fault(lambda x: tf.reduce_sum(-x, 1, name="o"), [x], change)
  assert found.verdict == verdict, found


@pytest.mark.parametrize("x, is_fault", [(3000001, True), (np.nextafter(np.float32(6), 0), False)])
def test_floor_division_may_be_one_off_only_at_a_whole_number(with_fault, x, is_fault):
  found = with_fault(
    lambda x: tf.math.floordiv(x, 2.0, name="o"), [np.float32([x])], lambda op, x, y: op(x, y) + 1
  )
  assert (found.verdict == "fault") == is_fault, found


@pytest.mark.parametrize(
  "x, error", [(6, 1), (6, -1), (2000, 1), (np.nextafter(np.float32(2000), 0), -1)]
)
def test_floor_division_may_not_err_where_rounding_cannot_take_it(with_fault, x, error):
  found = with_fault(
    lambda x: tf.math.floordiv(x, 2.0, name="o"),
    [np.float32([x])],
    lambda op, x, y: op(x, y) + error,
  )
  assert (found.verdict, found.op_type) == ("fault", "FloorDiv"), found


@pytest.mark.parametrize("product", [tf.reduce_prod, tf.math.cumprod])
def test_a_long_product_does_not_hide_a_small_fault(with_fault, product):
  factors = np.linspace(0.99, 1.01, 512, dtype=np.float32)
  found = with_fault(lambda x: product(x, 0, name="o"), [factors], scaled("o", 1.00005))
  assert found.verdict != "rounding", found


def test_a_float_range_does_not_stop_the_search(with_fault):
  def function(x):
    return tf.tanh(x * tf.range(0, 1.6, 0.1), name="o")

  assert with_fault(function, [X], scaled("o")).op_name == "o"


def test_a_variance_taken_in_one_pass_is_not_called_a_fault(call_once):
  def function(x):
    return tf.compat.v1.nn.fused_batch_norm(x, tf.ones(2), tf.zeros(2))[0]

  found = call_once(function, [X.reshape(2, 4, 4, 2) + 30], "tf_xla").diagnosis
  assert found.verdict == "undetermined", found


@pytest.mark.parametrize("factor, verdict", [(1, "rounding"), (1 + 1e-4, "fault")])
def test_a_product_may_go_into_a_sum_unrounded(call_once, factor, verdict):
  def fused(op, product, addend):
    wide = [tf.cast(x, tf.float64) for x in (*product.op.inputs, addend)]
    return tf.cast((wide[0] * wide[1] + wide[2]) * factor, tf.float32)

  fault = Fault("o", fused, lambda op: op.inputs[0].op.type == "Mul")
  backend = faulty(TensorFlowBackend(), fault)
  found = call_once(lambda x, y: tf.add(x * 0.7, y, name="o"), [X, X[::-1]], backend, 0).diagnosis
  assert found.verdict == verdict, found
