"""Finding the op, in faults that are seeded in the real compilers' input."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks import diagnosis_models
from benchmarks.diagnosis_harness import module_of
from benchmarks.seeded_faults import Fault, faulty, is_fused, scaled, tanh_gelu
from pyiree_tf_support.module_utils import IreeBackend, LiteRtBackend, XlaBackend

X = np.linspace(0.1, 2, 8, dtype=np.float32)


def litert(*faults):
  return faulty(LiteRtBackend(), *faults)


def line_of(function, text):
  lines, first = inspect.getsourcelines(function)
  return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def message(outcome):
  return "\n".join(outcome.diagnosis.lines)


@tf.function
def root(x):
  return tf.sqrt(x, name="root")


def loop_with_branch(x):
  for i in tf.range(4):
    x = root(x * 5) if i == 2 else x + 1
  return x


@pytest.mark.parametrize(
  "backend",
  [
    IreeBackend(route="saved_model"),
    IreeBackend(route="xla"),
    pytest.param(XlaBackend(), marks=pytest.mark.slow),
    LiteRtBackend(),
  ],
  ids=["iree saved_model", "iree xla", "xla", "litert"],
)
def test_finds_an_op_in_a_function_in_a_branch_in_a_loop(call_once, backend):
  outcome = call_once(loop_with_branch, [X], faulty(backend, scaled("root")))
  found = outcome.diagnosis
  assert (found.verdict, found.op_type, found.op_name) == ("fault", "Sqrt", "root"), found
  assert found.source == line_of(root.python_function, "tf.sqrt")
  assert "in the true branch of" in message(outcome)
  assert "in iteration 3 of" in message(outcome)
  assert found.reproducer


def test_names_the_first_of_two_faults_and_shows_its_values(call_once):
  def function(x):
    return tf.exp(tf.square(x, name="first"), name="second")

  backend = litert(scaled("second", 2.0), scaled("first", 2.0))
  outcome = call_once(function, [np.array([3], np.float32)], backend)
  assert outcome.diagnosis.op_name == "first"
  assert "in:  float32[1] [3.0]" in message(outcome)
  assert "out: float32[1] at [0]: 18.0, expected 9.0" in message(outcome)


def test_blames_the_side_branch_and_not_the_op_that_joins_it(call_once):
  def function(x):
    side = tf.sin(x, name="side")
    return tf.tanh(tf.exp(x) * 2) + side

  assert call_once(function, [X], litert(scaled("side"))).diagnosis.op_name == "side"


def test_an_ill_conditioned_graph_excuses_no_faulty_op(call_once):
  def function(x):
    return (tf.exp(x, name="exp") + 1e6) - 1e6

  found = call_once(function, [X], litert(scaled("exp", 1.01))).diagnosis
  assert (found.verdict, found.op_name) == ("fault", "exp")


def test_an_integer_that_is_off_by_one_is_a_fault(call_once):
  backend = litert(Fault("twice", lambda op, *inputs: op(*inputs) + 1))
  large = np.array([2**29], np.int32)
  found = call_once(lambda n: tf.multiply(n, 2, name="twice"), [large], backend).diagnosis
  assert (found.verdict, found.op_type) == ("fault", "Mul")


def test_a_fault_smaller_than_a_long_sums_rounding_is_found(call_once):
  terms = np.random.default_rng(0).random(10**6, np.float32)
  outcome = call_once(lambda x: tf.reduce_sum(x), [terms], litert(scaled("Sum", 1.00005)))
  assert (outcome.diagnosis.verdict, outcome.diagnosis.op_type) == ("fault", "Sum")
  assert "whole numbers" in message(outcome)


def multiply_add(x):
  return tf.sin(tf.add(tf.multiply(tf.abs(x), 3.0, name="product"), 1.0, name="sum")) * 2


def test_a_fault_that_needs_the_op_before_says_so(call_once):
  fault = scaled("sum", when=lambda op: op.inputs[0].op.type == "Mul")
  outcome = call_once(multiply_add, [X], litert(fault))
  assert (outcome.diagnosis.op_name, outcome.diagnosis.scope) == ("sum", "fused")
  assert "right alone, and wrong when compiled with Mul 'product'" in message(outcome)


def test_a_fault_that_needs_fusion_blames_no_op(call_once):
  outcome = call_once(multiply_add, [X], litert(scaled("sum", when=is_fused)))
  found = outcome.diagnosis
  assert (found.verdict, found.op_type, found.scope) == ("fault", None, "fused")
  assert "only with ops fused" in found.reason
  smallest = next(line for line in found.lines if "smallest program" in line)
  assert "'product'" in smallest and "'sum'" in smallest
  assert "Abs" not in smallest and "Sin" not in smallest


def test_a_fault_of_the_whole_module_blames_no_op(call_once):
  class WrongForOneMethod(LiteRtBackend):
    def rewrite(self, graph):
      return (lambda x: [graph.function(x)[0] + 1]) if graph.name == "f" else None

  found = call_once(multiply_add, [X], WrongForOneMethod()).diagnosis
  assert (found.verdict, found.op_type, found.scope) == ("fault", None, "module")
  with open(f"{found.reproducer}/report.md") as report:
    title = report.readline()
  assert "wrong values for " in title and "Mul + AddV2" in title


def test_no_op_is_blamed_for_a_backend_that_spoils_every_result(call_once):
  class SpoilsEveryResult(LiteRtBackend):
    def rewrite(self, graph):
      return lambda *tensors: [result * 2 for result in graph.function(*tensors)]

  outcome = call_once(multiply_add, [X], SpoilsEveryResult())
  found = outcome.diagnosis
  assert (found.verdict, found.op_type, found.source) == ("fault", None, None)
  assert "only returns its argument is wrong too" in message(outcome)
  assert found.reproducer


def test_no_op_is_blamed_for_a_bad_compiler_flag(call_once):
  outcome = call_once(multiply_add, [X], IreeBackend(flags="--no-such-flag"))
  found = outcome.diagnosis
  assert (outcome.status, found.verdict, found.op_type) == ("error", "undetermined", None)
  assert "the simplest programs fail in the same way" in found.reason


def test_a_failing_op_is_blamed_although_a_control_has_it_too(call_once):
  class FailsOnNeg(LiteRtBackend):
    def compile(self, unit, job):
      if 'op: "Neg"' in str(unit.graphs[0].concrete.graph.as_graph_def()):
        raise RuntimeError("out of order")
      return super().compile(unit, job)

  found = call_once(lambda x: tf.exp(-tf.sin(x)), [X], FailsOnNeg()).diagnosis
  assert (found.verdict, found.op_type) == ("fault", "Neg")


class Accumulator(tf.Module):
  def __init__(self):
    self.total = tf.Variable(tf.ones(1))

  @tf.function(input_signature=[tf.TensorSpec([1])])
  def add(self, x):
    self.total.assign_add(x)

  @tf.function(input_signature=[tf.TensorSpec([None])])
  def scale(self, x):
    return tf.sqrt(self.total, name="root") * x


def accumulate(module):
  module.add(np.array([3], np.float32))
  module.scale(X)
  module.add(np.array([12], np.float32))
  module.scale(X[:2])


@pytest.mark.parametrize("backend", [IreeBackend, LiteRtBackend])
def test_a_later_call_starts_from_the_state_before_it(compare, backend):
  fault = Fault("root", lambda op, x: tf.minimum(op(x), 3.0))
  outcome = compare(Accumulator, accumulate, faulty(backend(), fault))
  assert (outcome.diagnosis.op_name, outcome.diagnosis.call) == ("root", 4)
  assert "in:  float32[1] [16.0]" in message(outcome)


def test_names_the_earlier_call_that_spoiled_the_state(compare):
  fault = Fault("AssignAddVariableOp", lambda op, total, x: op(total, tf.minimum(x, 10.0)))
  outcome = compare(Accumulator, accumulate, litert(fault))
  assert (outcome.diagnosis.op_type, outcome.diagnosis.call) == ("AssignAddVariableOp", 3)
  assert "The state went wrong earlier, in call 3, add(" in message(outcome)


def test_finds_an_op_of_a_recurrent_layer(compare):
  layer, x = keras.layers.SimpleRNN(4, name="rnn"), X.reshape(1, 4, 2)
  layer.build(x.shape)
  module = module_of(lambda x: layer(x), x)
  module.layer = layer
  backend = faulty(IreeBackend(), scaled("Tanh", 1.01))
  found = compare(module, lambda m: m.f(x), backend).diagnosis
  assert (found.op_type, found.layer) == ("Tanh", "SimpleRNNCell 'simple_rnn_cell'")


@pytest.fixture(scope="module")
def transformer():
  return diagnosis_models.transformer(blocks=1, width=16, length=4)


@pytest.mark.parametrize(
  "kind, layer",
  [
    ("scaled by 1.0001", "Dense 'project0'"),
    ("wrong epsilon", "LayerNormalization 'second_norm0'"),
    ("tanh GELU", "Dense 'expand0'"),
    ("dropped term", "Add 'second_add0'"),
  ],
)
@pytest.mark.slow
def test_finds_each_kind_of_fault_in_a_transformer(compare, transformer, kind, layer):
  fault, x = diagnosis_models.faults_for(transformer)[kind][-1], transformer.input(0)
  found = compare(transformer.module, lambda m: m.f(x, rtol=0, atol=0), litert(fault)).diagnosis
  assert (found.verdict, found.op_name, found.layer) == ("fault", fault.name, layer), found


def test_finds_an_op_inside_a_pattern_that_compiles_only_whole(call_once):
  def function(x):
    return tf.nn.gelu(tf.nn.gelu(x, name="first"), name="second")

  backend = litert(tanh_gelu("first/Erfc", complement=True))
  assert call_once(function, [X], backend).diagnosis.op_name == "first/Erfc"


def test_the_clean_transformer_is_rounding(compare, transformer):
  x = transformer.input(0)
  found = compare(transformer.module, lambda m: m.f(x, rtol=0, atol=0), "tflite").diagnosis
  assert found.verdict == "rounding", found
