"""The runtime `fp16`: rounding passes, and an overflow or a wrong kernel fails for its reason."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import file_test_utils
from pyiree_tf_support.backends.litert_runtimes import half
from tests import half_runtimes
from tests.harness import compare, flags_set, module_of, validate

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.standard_normal((24, 16)))
WEIGHTS = np.float32(RANDOM.standard_normal((16, 16)) / 4)
ROWS = tf.TensorSpec([None, 16])


def normalized(x, epsilon=1e-3):
  mean, variance = tf.nn.moments(x @ WEIGHTS, [-1], keepdims=True)
  return (x @ WEIGHTS - mean) * tf.math.rsqrt(variance + epsilon)


def file_of(function, folder):
  module = module_of(lambda x: function(x), ROWS)()
  functions = [module.f.get_concrete_function()]
  path = folder / "model.tflite"
  path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions(functions, module).convert())
  return path


def against_cpu(path, samples, runtime="fp16", **options):
  file = file_test_utils.PrebuiltBackend(path, runtime=runtime)
  with flags_set(diagnose=True):
    return file_test_utils.validate({"file": file}, samples, reference=path, **options)["file"]


@pytest.fixture(scope="module")
def normalizing(tmp_path_factory):
  return file_of(normalized, tmp_path_factory.mktemp("half"))


def test_layer_normalization_of_large_inputs_overflows_only_in_half_precision():
  def model():
    tf.keras.utils.set_random_seed(0)
    layers = [tf.keras.layers.Dense(32), tf.keras.layers.LayerNormalization(name="norm")]
    return tf.keras.Sequential([tf.keras.Input([16], batch_size=1), *layers])

  report = validate(model, 300 * X, "tflite,fp16")
  assert report["tflite"].status == "match"
  assert report["fp16"].status == "mismatch"
  diagnosis = report["fp16"].diagnosis
  assert (diagnosis.verdict, diagnosis.layer) == ("overflow", "LayerNormalization 'norm'")
  assert "float16 holds no more than 65504" in diagnosis.lines[1]


def test_rounding_passes_with_a_source():
  outcome = validate(module_of(normalized, ROWS), X, "fp16")["fp16"]
  assert (outcome.status, outcome.diagnosis.verdict) == ("match", "rounding")


def test_a_trace_has_a_tolerance_that_hides_no_overflow_and_no_small_output():
  source = module_of(normalized, ROWS)
  assert compare(source, lambda m: m.f(X), "fp16")["fp16"].status == "match"
  diagnosis = compare(source, lambda m: m.f(500 * X), "fp16", diagnose=True)["fp16"].diagnosis
  assert diagnosis.verdict == "overflow"
  assert "half_precision_test.py" in diagnosis.source
  tiny = module_of(lambda x: x * 1e-9, ROWS)
  assert compare(tiny, lambda m: m.f(X), "fp16")["fp16"].status == "inconclusive"


def test_one_sample_fails_a_file_whatever_is_required(normalizing):
  samples = X.copy()
  samples[7] *= 500
  outcome = against_cpu(normalizing, samples, require={"snr_db": 3})
  assert (outcome.status, outcome.diagnosis.op_type) == ("mismatch", "SQUARED_DIFFERENCE")


def rms_normalized(x):
  return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-3)


def test_a_rare_overflow_is_found_in_an_op_that_may_stay_in_float32(tmp_path):
  path = file_of(lambda x: rms_normalized(x @ WEIGHTS) @ WEIGHTS, tmp_path)
  samples = np.tile(X, (40, 1))
  assert against_cpu(path, samples).status == "match"
  samples[707] *= 500
  outcome = against_cpu(path, samples)
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "overflow")


def test_it_is_found_where_no_input_or_output_is_large(tmp_path):
  path = file_of(lambda x: rms_normalized(1 / (tf.abs(x) + 1e-3)) @ WEIGHTS, tmp_path)
  samples = np.abs(X) + 0.1
  assert against_cpu(path, samples).status == "match"
  samples[7, :4] = 0
  assert against_cpu(path, samples).diagnosis.verdict == "overflow"


def test_generated_inputs_are_no_ground_for_an_overflow(tmp_path):
  outcome = against_cpu(file_of(lambda x: tf.exp(x * x + 12), tmp_path), None)
  assert outcome.status == "inconclusive"
  assert "on generated inputs, it has an overflow in half precision at EXP" in outcome.summary
  assert outcome.diagnosis.layers[-1]["own_snr_db"] < 0


def test_a_loose_requirement_hides_no_overflow_without_a_diagnosis(normalizing):
  def outcome_of(samples):
    file = file_test_utils.PrebuiltBackend(normalizing, runtime="fp16")
    with flags_set(diagnose=False):
      options = {"reference": normalizing, "require": {"snr_db": 3}}
      return file_test_utils.validate({"file": file}, samples, **options)["file"]

  samples = X.copy()
  assert outcome_of(samples).status == "match"
  samples[7] *= 500
  outcome = outcome_of(samples)
  assert outcome.status == "inconclusive"
  assert "for sample #7, output is off by over a tenth of its size" in outcome.summary


def test_an_epsilon_underflows_only_where_it_counts(tmp_path):
  path = file_of(lambda x: normalized(x, epsilon=1e-12), tmp_path)
  assert against_cpu(path, X).status == "match"
  diagnosis = against_cpu(path, np.concatenate([X, 0 * X[:1]])).diagnosis
  assert (diagnosis.verdict, diagnosis.op_type) == ("underflow", "ADD")
  assert "the constant 1e-12" in diagnosis.lines[1]


def test_a_wrong_kernel_is_a_fault(normalizing):
  worker = "tests.half_runtimes:WrongLastOp"
  runtime = dataclasses.replace(half.on_half_precision(), worker_class=worker)
  diagnosis = against_cpu(normalizing, X, runtime).diagnosis
  assert (diagnosis.verdict, diagnosis.op_type) == ("fault", "MUL")


@pytest.mark.parametrize(
  ("gain", "spread", "verdict"), [(1, 1, "rounding"), (1, 500, "overflow"), (1.08, 1, "fault")]
)
def test_a_vendors_runtime_gets_the_same_verdicts(normalizing, gain, spread, verdict):
  outcome = against_cpu(normalizing, spread * X, half_runtimes.VendorInHalf(gain))
  assert outcome.diagnosis.verdict == verdict
  assert bool(outcome) == (verdict == "rounding")


def test_a_file_that_stayed_in_float32_does_not_pass(tmp_path):
  outcome = against_cpu(file_of(lambda x: tf.cumsum(x, 1), tmp_path), X)
  assert outcome.status == "inconclusive"
  assert "nothing ran in half precision" in outcome.summary


def in_a_loop(x):
  def step(count, state):
    return count + 1, rms_normalized(state @ WEIGHTS + x)

  return tf.while_loop(lambda count, _: count < 3, step, (0, x))[1]


def to_classes(x):
  return tf.argmax(rms_normalized(x @ WEIGHTS) @ WEIGHTS, -1)


@pytest.mark.parametrize("function", [in_a_loop, to_classes])
def test_an_overflow_is_found_inside_a_loop_and_behind_exact_answers(function, tmp_path):
  path = file_of(function, tmp_path)
  samples = X.copy()
  assert against_cpu(path, samples).status == "match"
  samples[7] *= 500
  outcome = against_cpu(path, samples, require={"samples": 1})
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "overflow")
  assert "for sample #7, a value beyond 65504 spoils output" in outcome.diagnosis.lines[0]


def test_an_overflow_is_found_in_any_one_of_many_samples(tmp_path):
  path = file_of(lambda x: rms_normalized(1 / (tf.abs(x) + 1e-3)) @ WEIGHTS, tmp_path)
  samples = np.tile(np.abs(X) + 0.1, (80, 1))
  samples[1507, :4] = 0
  diagnosis = against_cpu(path, samples).diagnosis
  assert (diagnosis.verdict, diagnosis.op_type) == ("overflow", "MUL")


class Summing(tf.Module):
  def __init__(self):
    self.total = tf.Variable(tf.zeros([1, 16]))

  @tf.function(input_signature=[tf.TensorSpec([1, 16])])
  def f(self, x):
    total = self.total + x
    self.total.assign(total)
    return rms_normalized(total)


def test_an_overflow_that_builds_up_in_a_variable_is_found():
  samples = np.full((24, 16), 20, np.float32) + X
  assert validate(Summing, samples[:10], "fp16")["fp16"].status == "match"
  assert validate(Summing, samples, "fp16", reset_state=True)["fp16"].status == "match"
  outcome = validate(Summing, samples, "fp16")["fp16"]
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "overflow")


@pytest.mark.parametrize(("calls", "status"), [(10, "match"), (14, "mismatch")])
def test_an_overflow_is_found_in_the_calls_of_a_users_loop(calls, status):
  def run(module, x):
    return [module.f(x[None] + 20) for _ in range(calls)][-1]

  assert validate(Summing, X[:12], "fp16", run=run)["fp16"].status == status


def test_an_overflow_that_does_no_harm_in_a_loop_passes(tmp_path):
  def saturating(x):
    def step(count, state):
      return count + 1, state + tf.sigmoid(tf.square(x)) + x / 300

    return tf.while_loop(lambda count, _: count < 3, step, (0, x))[1]

  assert against_cpu(file_of(saturating, tmp_path), 300 * X).status == "match"


@pytest.mark.parametrize("function", [rms_normalized, in_a_loop])
def test_a_trace_that_matches_only_thanks_to_float32_fails(function):
  source = module_of(lambda x: function(x), ROWS)
  assert compare(source, lambda m: m.f(X), "fp16", diagnose=True)["fp16"].status == "match"
  report = compare(source, lambda m: [m.f(X), m.f(500 * X)], "fp16", diagnose=True)
  assert (report["fp16"].status, report["fp16"].diagnosis.verdict) == ("mismatch", "overflow")
  assert "in call 2, a value beyond 65504 spoils what f returns" in str(report)


def test_random_numbers_are_not_taken_for_an_overflow(tmp_path):
  def dithered(x):
    return rms_normalized((x + 0.01 * tf.random.normal(tf.shape(x))) @ WEIGHTS)

  path = file_of(dithered, tmp_path)
  samples = np.tile(X, (4, 1))
  assert against_cpu(path, samples).status == "match"
  samples[7] *= 500
  assert against_cpu(path, samples).diagnosis.verdict == "overflow"


def test_an_overflow_quotes_no_value_of_a_sample(tmp_path):
  samples = X.copy()
  samples[3, 2] = 123456
  diagnosis = against_cpu(file_of(lambda x: x @ WEIGHTS / 100, tmp_path), samples).diagnosis
  assert diagnosis.verdict == "overflow"
  assert "It is given too large a value" in diagnosis.lines[1]
  assert "123456" not in "".join(diagnosis.lines)
