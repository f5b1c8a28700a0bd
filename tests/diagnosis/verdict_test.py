"""When a difference is called rounding, and above all when it is not."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.diagnosis_harness import module_of
from benchmarks.seeded_faults import Fault, faulty, is_fused, scaled
from pyiree_tf_support.diagnosis.search import mismatches
from pyiree_tf_support.module_utils import LiteRtBackend, TensorFlowBackend, register_backend
from tests import harness

pytestmark = pytest.mark.usefixtures("without_tensorflow_reproducers")
GENERATOR = np.random.default_rng(0)
A, B = (GENERATOR.standard_normal(shape, np.float32) for shape in ((8, 512), (512, 8)))


def reversed_sum(name):
  """No fault at all: the same sum, in another order."""
  return Fault(name, lambda op, a, b: op(a[:, ::-1], b[::-1]))


def one_step_up(name):
  """No fault either: a result that is rounded the other way."""
  return Fault(name, lambda op, *inputs: tf.math.nextafter(op(*inputs), np.inf))


def in_process(*faults):
  return faulty(TensorFlowBackend(), *faults)


def product(a, b):
  return tf.matmul(a, b, name="product")


def test_rounding_comes_with_the_least_tolerance_that_passes(call_once):
  found = call_once(product, [A, B], "iree_llvmcpu", tolerance=0).diagnosis
  assert (found.verdict, found.op_type, found.reproducer) == ("rounding", None, None)
  assert found.reason
  assert call_once(product, [A, B], "iree_llvmcpu", found.tolerance).status == "match"
  lower = call_once(product, [A, B], "iree_llvmcpu", found.tolerance * 0.9, diagnose=False)
  assert lower.status == "mismatch"


def test_the_target_may_be_the_more_accurate_side(call_once):
  def in_float64(op, a, b):
    return tf.cast(tf.cast(a, tf.float64) @ tf.cast(b, tf.float64), tf.float32)

  found = call_once(product, [A, B], in_process(Fault("product", in_float64)), 0).diagnosis
  assert found.verdict == "rounding"
  exact = A.astype(np.float64) @ B.astype(np.float64)
  assert found.target_error == pytest.approx(np.abs(exact.astype(np.float32) - exact).max())
  assert found.target_error < found.reference_error


@pytest.mark.parametrize(
  "function",
  [
    lambda a, b: tf.nn.softmax(a @ b),
    lambda a, b: tf.exp(a * 10) * tf.sin(a),
    lambda a, b: tf.nn.l2_normalize(tf.tanh(a) * a + a, axis=1),
    lambda a, b: tf.math.reduce_std(tf.nn.softplus(a * 4), axis=1),
  ],
  ids=["softmax", "library functions", "fused multiply-add", "moments"],
)
@pytest.mark.parametrize("backend", ["iree_llvmcpu", "tflite"])
def test_a_clean_run_with_no_tolerance_is_rounding(call_once, function, backend):
  found = call_once(function, [A, B], backend, tolerance=0).diagnosis
  assert found.verdict == "rounding", found


def test_accepting_rounding_passes_and_keeps_the_status(call_once):
  backend = in_process(reversed_sum("product"))
  assert not call_once(product, [A, B], backend, 0)
  outcome = call_once(product, [A, B], backend, 0, accept_rounding=True)
  assert outcome and outcome.status == "mismatch"


def test_rounding_in_one_output_does_not_cover_a_fault_in_another(call_once):
  def function(a, b):
    return product(a, b), tf.exp(a, name="exp")

  backend = faulty(LiteRtBackend(), reversed_sum("product"), scaled("exp"))
  outcome = call_once(function, [A, B], backend, 0, accept_rounding=True)
  assert not outcome
  assert (outcome.diagnosis.verdict, outcome.diagnosis.op_name) == ("fault", "exp")


def test_rounding_in_one_call_does_not_cover_a_fault_in_a_later_one(compare):
  module = module_of(lambda a, b: tf.abs(product(a, b), name="size"), A, B)
  backend = faulty(
    LiteRtBackend(), reversed_sum("product"), Fault("size", lambda op, x: tf.minimum(op(x), 500.0))
  )

  def trace(m):
    m.f(A, B, rtol=0, atol=0)
    m.f(A * 100, B)

  outcome = compare(module, trace, backend, accept_rounding=True)
  assert not outcome
  assert (outcome.diagnosis.op_name, outcome.diagnosis.call) == ("size", 2)


def test_rounding_does_not_cover_calls_that_part_later(compare):
  runs = []

  def trace(m):
    runs.append(m.f(A, B, rtol=0, atol=0))
    m.f(A * len(runs), B)

  backend = faulty(LiteRtBackend(), reversed_sum("product"))
  outcome = compare(module_of(product, A, B), trace, backend, accept_rounding=True)
  assert not outcome
  assert "call 2" in undetermined(outcome)


def test_rounding_does_not_cover_a_failure_after_outputs_were_fed_back(compare):
  def trace(m):
    x = m.f(m.f(A, rtol=0, atol=0), rtol=0, atol=0)
    m.f(x + 5, rtol=0, atol=0)

  def fails_on_large(op, x):
    return tf.math.nextafter(op(x), np.inf) + 0 * tf.debugging.check_numerics(tf.sqrt(4 - x), "")

  module = module_of(lambda x: tf.tanh(x, name="tanh"), A)
  outcome = compare(module, trace, in_process(Fault("tanh", fails_on_large)), accept_rounding=True)
  assert not outcome
  assert "call 3" in undetermined(outcome)


def test_rounding_is_accepted_when_outputs_are_fed_back(compare):
  def trace(m):
    x = A
    for _ in range(3):
      x = m.f(x, rtol=0, atol=0)

  module = module_of(lambda x: tf.tanh(x, name="tanh"), A)
  outcome = compare(module, trace, in_process(one_step_up("tanh")), accept_rounding=True)
  assert outcome and outcome.accepted


def test_rounding_does_not_cover_a_call_that_each_side_traced_in_its_own_way(compare):
  module = module_of(lambda x: tf.tanh(x, name="tanh"), A)
  module.g = tf.function(lambda x, factor: tf.multiply(x, factor, name="times"))

  def trace(m):
    factor = float(m.f(A, rtol=0, atol=0)[0, 0])
    m.g(A * 1e-9, factor, rtol=0, atol=0)

  backend = in_process(one_step_up("tanh"), scaled("times", 2.0))
  outcome = compare(module, trace, backend, accept_rounding=True)
  assert not outcome
  assert "call 2" in undetermined(outcome)


def test_rounding_is_followed_through_state(compare):
  class Running(tf.Module):
    def __init__(self):
      self.total = tf.Variable(tf.zeros((8, 8)))

    @tf.function(input_signature=[tf.TensorSpec(A.shape), tf.TensorSpec(B.shape)])
    def add(self, a, b):
      self.total.assign_add(product(a, b))

    @tf.function(input_signature=[])
    def get(self):
      return self.total.read_value()

  def trace(m):
    for scale in (1, 2, 3):
      m.add(A * scale, B)
    m.get(rtol=0, atol=0)

  found = compare(Running, trace, in_process(reversed_sum("product"))).diagnosis
  assert found.verdict == "rounding", found


def test_a_small_fault_that_needs_fusion_is_not_rounding(call_once):
  backend = faulty(LiteRtBackend(), scaled("product", 1.00001, when=is_fused))
  found = call_once(lambda a, b: product(tf.abs(a), b), [A, B], backend, 0).diagnosis
  assert found.verdict != "rounding", found


@pytest.mark.parametrize("outputs", [1, 16])
def test_a_fused_fault_after_a_long_sum_is_not_rounding(call_once, outputs):
  def function(x):
    return tf.multiply(tf.reduce_sum(x, 1), 3.0, name="scaled")

  x = GENERATOR.random((outputs, 10**6), np.float32)
  backend = faulty(LiteRtBackend(), scaled("scaled", 1.0001, when=is_fused))
  outcome = call_once(function, [x], backend, accept_rounding=True)
  assert not outcome and outcome.diagnosis.verdict != "rounding", outcome.diagnosis


def undetermined(outcome):
  assert outcome.diagnosis.verdict == "undetermined", outcome.diagnosis
  assert outcome.diagnosis.op_type is None
  return outcome.diagnosis.reason


def test_rounding_errors_that_all_point_one_way_are_undetermined(call_once):
  tenths = np.full(10**6, 0.1, np.float32)
  outcome = call_once(lambda x: tf.reduce_sum(x), [tenths], "iree_llvmcpu")
  assert "point one way" in undetermined(outcome)


def test_an_ill_conditioned_result_is_undetermined(call_once):
  def function(a, b):
    return tf.sin(product(a, b) * 1e4)

  backend = faulty(LiteRtBackend(), reversed_sum("product"))
  assert "ill-conditioned" in undetermined(call_once(function, [A, B], backend))


def test_an_integer_that_rounding_flips_is_undetermined(call_once):
  below_three = np.nextafter(np.array([3], np.float32), 0)

  def function(x):
    return tf.cast(tf.add(x, 1e-30, name="sum"), tf.int32)

  backend = faulty(LiteRtBackend(), Fault("sum", lambda op, x, y: op(x, y) + 2e-7))
  found = call_once(function, [below_three], backend).diagnosis
  assert (found.verdict, found.op_type) == ("undetermined", "Cast")
  assert "tipped a comparison" in found.reason


def test_a_shape_that_is_another_in_float64_is_undetermined(call_once):
  def function(x):
    return tf.tanh(x[: tf.cast(tf.constant(10.0) * 0.7, tf.int32)], name="tanh")

  outcome = call_once(function, [A], in_process(one_step_up("tanh")), 0)
  assert "has another shape in float64" in undetermined(outcome)


def test_an_op_with_no_float64_kernel_is_undetermined(call_once):
  def function(x):
    return tf.nn.local_response_normalization(tf.exp(x, name="exp"))

  outcome = call_once(function, [A.reshape(1, 8, 8, 64)], "tflite", 0)
  assert "no float64 kernel for LRN" in undetermined(outcome)


def test_fused_batch_norm_has_a_float64_replay(call_once):
  def function(x):
    ones = tf.ones(64)
    return tf.compat.v1.nn.fused_batch_norm(tf.exp(x, name="exp"), ones * 3, ones)[0]

  backend = in_process(one_step_up("exp"))
  found = call_once(function, [A.reshape(1, 8, 8, 64)], backend, 0).diagnosis
  assert found.verdict == "rounding", found


def test_a_graph_that_draws_random_numbers_is_undetermined(call_once):
  backend = in_process(scaled("sum", 2.0))
  outcome = call_once(lambda x: tf.add(x, tf.random.uniform([]), name="sum"), [A], backend)
  assert "draws random numbers" in undetermined(outcome)
  assert outcome.diagnosis.reproducer is None


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 1.2e-7, "rounding"), (1 + 1e-5, "fault")])
def test_a_large_model_as_near_float64_as_tensorflow_is_not_stepped(
  compare, monkeypatch, factor, verdict
):
  monkeypatch.setattr(mismatches, "LARGE_MODEL", 64 * 64 * 4)
  module, x = tf.Module(), np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
  module.w = tf.Variable(x.T / 8)
  module.f = tf.function(
    lambda x: tf.matmul(x, module.w, name="product"), input_signature=[tf.TensorSpec([64, 64])]
  )
  backend = faulty(LiteRtBackend(), scaled("product", factor))
  found = compare(module, lambda m: m.f(x, rtol=0, atol=0), backend).diagnosis
  assert found.verdict == verdict
  assert ("not checked one by one" in found.lines[0]) == (verdict == "rounding")


def test_one_tolerance_is_given_for_all_backends():
  x = np.linspace(1, 2, 8, dtype=np.float32)
  for name, factor in (("near", 1 + 1.2e-7), ("further", 1 + 3.6e-7)):
    register_backend(name, faulty(TensorFlowBackend(), scaled("root", factor)), by_default=False)
  source = harness.module_of(lambda x: tf.sqrt(x, name="root"), tf.TensorSpec([8]))

  def compared(tolerance):
    return harness.compare(
      source, lambda m: m.f(x, rtol=tolerance, atol=tolerance), "near,further", diagnose=True
    )

  report = compared(0)
  (tolerance,) = {outcome.diagnosis.tolerance for outcome in report.values()}
  assert str(report).count(f"It would pass with rtol={tolerance:g},") == 2
  assert compared(tolerance) and not compared(tolerance * 0.8)
