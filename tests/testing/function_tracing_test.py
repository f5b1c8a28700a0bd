import io

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import flagsaver
from ai_edge_litert import interpreter as litert
from iree import runtime as rt

from pyiree_tf_support import module_utils, tf_test_utils, trace_utils
from pyiree_tf_support.tf_test_utils import exclude_from_trace, trace

X = np.array([1.0, -2.0, 3.0], np.float32)
FAST = "tflite_reference"  # It compiles in a fraction of IREE's time.


class Faulty(module_utils.LiteRtBackend):
  """Adds 1 to the results of the methods whose names start with a prefix."""

  def __init__(self, prefix):
    super().__init__(delegates=False)
    self.prefix = prefix

  def rewrite(self, graph):
    if graph.name.startswith(self.prefix):
      return lambda *tensors: [result + 1 for result in graph.function(*tensors)]


module_utils.register_backend("wrong_result", Faulty("negate"), by_default=False)
module_utils.register_backend("wrong_state", Faulty("changed"), by_default=False)


def backends_used(function):
  return [call["backend"] for call in function.get_profile()["profiler"]["calls"]]


def test_is_traced_once_for_each_set_of_shapes():
  traces = 0

  @trace(backend=FAST, profiling=True)
  def negate(x):
    nonlocal traces
    traces += 1
    return {"minus": -x, "nothing": None}

  for x in (X, X + 1, X[:2], tf.constant(X), X.astype(">f4")):
    result = negate(x)
    np.testing.assert_array_equal(result["minus"].numpy(), -np.array(x))
    assert result["nothing"] is None
  profile = negate.get_profile()["profiler"]
  assert traces == profile["traces"] == 2
  assert backends_used(negate) == [FAST] * 5
  assert profile["compile"]["convert"] > 0 and all(c["seconds"] > 0 for c in profile["calls"])


def test_really_runs_on_the_backend_and_check_catches_it():
  def negate(x):
    return -x

  np.testing.assert_array_equal(trace(negate, backend="wrong_result")(X), 1 - X)
  checked = trace(negate, backend="wrong_result", check=True)
  with pytest.raises(AssertionError, match="disagrees with tf_eager") as raised:
    checked(X)
  assert raised.value.report is checked.report
  assert checked.report["wrong_result"].status == "mismatch"
  trace(negate, backend="wrong_result", check=True, atol=1.5)(X)


def test_check_compares_the_variables_too_and_a_failure_leaves_them_alone():
  total = tf.Variable(5.0)

  @trace(backend="wrong_state", check=True)
  def add(x):
    total.assign_add(x[0])
    return x

  with pytest.raises(AssertionError, match="changed_variables"):
    add(X)
  assert total.numpy() == 5.0


@pytest.mark.parametrize("backend", [FAST, "iree_vmvx"])
def test_captured_variables_are_live(backend):
  total, step = tf.Variable(0.0), tf.Variable(1.0)

  @trace(backend=backend, check=True)
  def advance():
    return total.assign_add(step) * 10

  assert advance().numpy() == 10
  step.assign(5.0)
  assert advance().numpy() == 60
  total.assign(-5.0)
  assert advance().numpy() == 0
  assert (total.numpy(), step.numpy()) == (0, 5)
  assert advance.report[backend].status == "match"


def test_a_variable_that_is_only_assigned_is_state_too():
  last = tf.Variable(0.0)

  @trace(backend=FAST)
  def remember(x):
    last.assign(x[2], read_value=False)

  remember(X)
  assert last.numpy() == 3


def test_capture_as_const_freezes_and_the_default_follows():
  weight, offset, scale = tf.Variable(2.0), np.ones(1, np.float32), 1.0

  def affine(x):
    return (x * weight + offset) * scale

  live = trace(affine, backend=FAST)
  frozen = trace(affine, backend=FAST, capture_as_const=True, check=True)
  for function in (live, frozen):
    np.testing.assert_array_equal(function(X), X * 2 + 1)
  weight.assign(3.0)
  np.testing.assert_array_equal(frozen(X[:2]), X[:2] * 2 + 1)
  offset[0], scale = 7, 2.0
  np.testing.assert_array_equal(live(X), (X * 3 + 7) * 2)
  np.testing.assert_array_equal(frozen(X), X * 2 + 1)
  assert weight.numpy() == 3


def test_check_catches_a_stale_attribute_and_leaves_the_generators_alone():
  class Scaler:
    factor = 2.0

    @trace(backend=FAST, check=True)
    def scale(self, x):
      return x * self.factor

  scaler, drawn = Scaler(), set()
  for _ in range(3):
    drawn.add(np.random.random())
    np.testing.assert_array_equal(scaler.scale(X), X * 2)
  assert len(drawn) == 3
  scaler.factor = 3.0
  with pytest.raises(AssertionError):
    scaler.scale(X)


def test_python_arguments_tensor_conditions_and_nesting():
  @trace(backend="wrong_result")
  def negate(x):
    return -x

  @trace(backend=FAST, check=True)
  def outer(x, factor):
    if tf.reduce_sum(x) > 0:
      x = negate(x)
    return x * factor

  np.testing.assert_array_equal(outer(X, factor=2), -2 * X)
  np.testing.assert_array_equal(outer(-X, factor=2), -2 * X)
  np.testing.assert_array_equal(outer(X, factor=3), -3 * X)


def test_values_can_be_read_when_it_is_not_symbolic():
  seen = []

  def peek(x):
    seen.append((-x).numpy())
    return x

  unsymbolic = trace(peek, symbolic=False, profiling=True)
  unsymbolic(X), unsymbolic(X + 1)
  np.testing.assert_array_equal(seen, [-X, -X - 1])
  assert backends_used(unsymbolic) == ["tf_eager"] * 2
  with pytest.raises(AttributeError, match="numpy"):
    trace(peek, backend=FAST)(X)


@pytest.mark.parametrize("check", [False, True])
def test_an_excluded_block_runs_once_on_every_call(check):
  calls = []

  @trace(backend=FAST, check=check, profiling=True)
  def alternate(x):
    with exclude_from_trace():
      calls.append(None)
      if len(calls) % 2:
        x = -x
    return x * 2

  assert [alternate(X).numpy()[0] for _ in range(4)] == [-2, 2, -2, 2]
  assert backends_used(alternate) == [FAST] * 4
  with pytest.raises(RuntimeError, match="one branch"):
    alternate.dump(io.BytesIO())


def reads_a_value(x):
  with exclude_from_trace():
    return -x if x.numpy()[0] > 0 else x


def uses_a_refused_op(x):
  with exclude_from_trace():
    return -tf.abs(tf.strings.to_number(tf.strings.as_string(x[:1]))) + x * 0


@tf.function
def inner(x):
  with exclude_from_trace():
    return -tf.abs(x)


@pytest.mark.parametrize("function", [reads_a_value, uses_a_refused_op, inner])
def test_a_block_that_cannot_be_compiled_says_so_and_claims_no_match(function):
  traced = trace(lambda x: function(x), backend=FAST, check=True, profiling=True)
  for x in (X, -X):
    with pytest.warns(RuntimeWarning, match="op by op.*nothing was compared"):
      assert traced(x).numpy()[0] == -1
    assert not traced.report and traced.report[FAST].status == "inconclusive"
  assert FAST not in backends_used(traced)


def test_a_plain_tf_function_may_not_bake_a_block_in():
  with pytest.raises(RuntimeError, match="runs only once"):
    inner(X)


def test_a_refusal_outside_any_block_raises():
  with pytest.raises(module_utils.BackendError, match="unsupported"):
    trace(lambda x: tf.strings.as_string(tf.linalg.eigvalsh(x)), backend=FAST)(np.eye(2))


class Counter(tf.Module):
  def __init__(self):
    self.count = tf.Variable(0.0)

  @tf.function(input_signature=[tf.TensorSpec([])])
  def add(self, amount):
    return self.count.assign_add(amount)


class ExcludedCallsTest(tf_test_utils.TracedModuleTestCase):
  def test_they_change_the_state_but_are_not_recorded(self):
    def warms_up(module):
      with exclude_from_trace():
        for _ in range(2 if module.backend == "tf_ref" else 4):
          module.add(2.0 if module.backend == "tf_ref" else 1.0)
      module.add(1.0)

    with flagsaver.flagsaver(target_backends=[FAST]):
      report = self.compare_backends(warms_up, tf_test_utils.compile_tf_module(Counter))
    (call,) = trace_utils.Trace.load(report[FAST].trace_dir)
    self.assertEqual(call.result, 5.0)


@pytest.mark.parametrize("route", ["saved_model", "xla"])
def test_a_dump_runs_on_iree_alone(route, tmp_path):
  weight, offset = tf.Variable(2.0), tf.constant(np.arange(3, dtype=np.float32))

  @trace(backend="iree_vmvx")
  def affine(x):
    return x * weight + offset

  with flagsaver.flagsaver(iree_import=route):
    affine(X)
  weight.assign(3.0)
  name = affine.dump(tmp_path / "a b.vmfb")
  module = rt.load_vm_flatbuffer((tmp_path / "a b.vmfb").read_bytes(), driver="local-sync")
  np.testing.assert_array_equal(module[name](-X).to_host(), -X * 3 + [0, 1, 2])
  with pytest.raises(FileExistsError, match="overwrite=True"):
    affine.dump(tmp_path / "a b.vmfb")
  affine.dump(tmp_path / "a b.vmfb", overwrite=True)


def test_a_dump_to_a_file_object_runs_on_litert_alone():
  negate, file = trace(lambda x: -x, backend=FAST), io.BytesIO()
  negate(X)
  name = negate.dump(file)
  runner = litert.Interpreter(model_content=file.getvalue()).get_signature_runner(name)
  np.testing.assert_array_equal(runner(input_0=X)["output_0"], -X)


def test_bad_use_names_the_fix():
  count = tf.Variable(0.0)
  on_tf = trace(lambda x: -x, backend="tf")
  with pytest.raises(RuntimeError, match="Call it first"):
    on_tf.dump(io.BytesIO())
  on_tf(X)
  for error, message, misuse in [
    (ValueError, "compiles to no file", lambda: on_tf.dump(io.BytesIO())),
    (RuntimeError, "profiling=True", on_tf.get_profile),
    (ValueError, "nothing to check", lambda: trace(symbolic=False, check=True)),
    (TypeError, "by keyword", lambda: trace("iree_vmvx")),
    (ValueError, "Did you mean iree_vmvx", lambda: trace(abs, backend="iree_vmv")(X)),
    (ValueError, "would freeze", trace(lambda: count.assign_add(1), capture_as_const=True)),
  ]:
    with pytest.raises(error, match=message):
      misuse()
