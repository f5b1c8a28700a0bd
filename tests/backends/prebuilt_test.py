"""A user's own file runs as it is, matched to its source by names and never by values."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils
from pyiree_tf_support.cli.main import main
from tests import stock_tools as stock
from tests.harness import compare, module_of, shipped

PAIR = tf.TensorSpec([2, 3])
X, Y = np.arange(6, dtype="f").reshape(2, 3), np.float32([[9, 1, 4], [2, 7, 5]])
RANGE = np.linspace(-1, 1, 60).reshape(20, 3)


class Two(tf.Module):
  @tf.function(input_signature=[PAIR, PAIR])
  def f(self, a, b):
    return {"z": a - b, "a": a * 2, "m": b + 1}

  @tf.function(input_signature=[PAIR, PAIR])
  def g(self, a, b):
    return a / b, a + 2 * b


def halves(batch=None):
  return module_of(lambda x: x * 0.5 + 0.125, tf.TensorSpec([batch, 3]))


def outcome(source, call, path, flags=None, **options):
  return compare(source, call, shipped(path, **options), **flags or {})["shipped"]


@pytest.mark.parametrize("method", ["f", "g"])
@pytest.mark.parametrize("how", ["tflite", "no signature", "vmfb of a signature", "vmfb"])
def test_values_of_one_shape_are_told_apart_in_a_test_and_in_a_replay(tmp_path, method, how):
  module = Two()
  folder = stock.saved(module, tmp_path / "saved", serving_default=getattr(module, method))
  if how == "no signature":
    concrete, path = getattr(module, method).get_concrete_function(), tmp_path / "m.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
  elif how == "tflite":
    path = stock.tflite(folder, tmp_path / "m.tflite")
  else:
    path = stock.vmfb(folder, tmp_path / "m.vmfb", method if how == "vmfb" else "serving_default")
  for source in (Two, folder):
    report = compare(source, lambda m: getattr(m, method)(X, b=Y), shipped(path))
    assert report, report
  assert main(["replay", report.reference.trace_dir, "--program", str(path)]) == 0


def test_a_keras_model_with_lists_is_matched_to_its_export(tmp_path):
  a, b = (keras.Input([3], batch_size=2, name=name) for name in "ab")
  model = keras.Model([a, b], [keras.layers.Dense(2)(a), keras.layers.Dense(2)(b)])
  model.export(tmp_path / "saved", verbose=False)
  paths = [stock.tflite(tmp_path / "saved", tmp_path / "m.tflite")]
  paths += [
    stock.vmfb(tmp_path / "saved", tmp_path / f"{n}.vmfb", n) for n in ("serve", "serving_default")
  ]
  for path in paths:
    assert outcome(model, lambda m: m.predict([X, Y]), path).status == "match"


def test_ambiguity_shows_both_sides_and_a_mapping_settles_it(tmp_path):
  renamed = module_of(lambda p, q: {"left": p / q, "right": p + 2 * q}, PAIR, PAIR)()
  path, call = stock.tflite(renamed, tmp_path / "m.tflite"), lambda m: m.g(X, Y)
  found = outcome(Two, call, path)
  assert found.status == "error" and "--map_input a=" in found.summary
  assert "a (float32[2,3]), b (float32[2,3])" in found.summary and "q (float32" in found.summary
  assert "--map_output output_0=" in outcome(Two, call, path, inputs={"a": "p"}).summary
  assert outcome(Two, call, path, inputs={0: "p"}, outputs={"output_0": "left"})
  assert "cannot map the input a to r" in outcome(Two, call, path, inputs={"a": "r"}).summary
  swapped = outcome(Two, call, path, {"diagnose": True}, inputs={0: "p"}, outputs={0: "right"})
  assert swapped.status == "mismatch" and "look swapped" in swapped.diagnosis.reason


def test_one_function_stands_for_no_other_method(tmp_path):
  module = Two()
  path = stock.tflite(stock.saved(module, tmp_path / "saved", g=module.g), tmp_path / "m.tflite")
  assert outcome(Two, lambda m: m.g(X, Y), path)
  assert "has no function f. It has: g" in outcome(Two, lambda m: m.f(X, Y), path).summary


def test_signatures_share_the_files_state(tmp_path):
  class Total(tf.Module):
    def __init__(self):
      self.total = tf.Variable(X)

    @tf.function(input_signature=[PAIR])
    def add(self, x):
      return self.total.assign_add(x) * 2

    @tf.function(input_signature=[PAIR])
    def less(self, x):
      return self.total - x

  module = Total()
  folder = stock.saved(module, tmp_path / "saved", add=module.add, less=module.less)
  path = stock.tflite(folder, tmp_path / "m.tflite")
  assert outcome(Total, lambda m: (m.add(Y), m.less(X), m.reinitialize(), m.less(Y)), path)
  assert "does not show its variables" in outcome(Total, lambda m: m.read_variables(), path).summary
  assert main(["check", str(folder), "--program", str(path), f"--artifacts_dir={tmp_path}/o"]) == 0


@pytest.mark.parametrize("io", ["int8", "uint8", "int16"])
def test_quantised_values_are_converted_and_clipped_ones_counted(tmp_path, io):
  path = stock.tflite(halves()(), tmp_path / "m.tflite", RANGE, io)
  inside = compare(halves(), lambda m: m.f(RANGE * 0.9, atol=0.01), shipped(path))
  assert inside and not inside.warnings
  assert not compare(halves(), lambda m: m.f(RANGE * 0.9), "shipped")
  outside = compare(halves(), lambda m: m.f([[0, 5, -5]], atol=0.01), "shipped")
  assert outside["shipped"].clipped_inputs == 2 and "2 of 3 input values" in outside.warnings[0]


@pytest.mark.parametrize("count", [1, 4, 9])
def test_a_fixed_batch_size_is_served(tmp_path, count):
  path = stock.vmfb(stock.saved(halves(4)(), tmp_path / "saved"), tmp_path / "m.vmfb")
  assert outcome(halves(), lambda m: m.f(RANGE[:count]), path)


def test_the_file_is_read_again_once_it_has_changed(tmp_path):
  source, path = halves(), stock.tflite(halves()(), tmp_path / "m.tflite")
  assert compare(source, lambda m: m.f(X), shipped(path))
  stock.tflite(module_of(lambda x: x * 3, tf.TensorSpec([None, 3]))(), path)
  assert compare(source, lambda m: m.f(X), "shipped")["shipped"].status == "mismatch"


def test_a_file_that_cannot_run_gets_one_line(tmp_path):
  def summary(path, **options):
    found = outcome(source, lambda m: m.f(np.eye(3)[None]), path, **options)
    assert found.status == "error" and "\n" not in found.summary
    return found.summary

  source = module_of(lambda x: tf.linalg.det(x), tf.TensorSpec([1, 3, 3]))
  flex = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
  path = stock.tflite(source(), tmp_path / "m.tflite", supported_ops=flex)
  assert "needs the Flex op MatrixDeterminant" in summary(path)
  assert "no_such.so" in summary(path, delegate="no_such.so")
  path = stock.tflite(source(), path, allow_custom_ops=True)
  assert "needs the custom op MatrixDeterminant" in summary(path)
  path.write_bytes(path.read_bytes()[:200])
  assert "cannot read" in summary(path)
  assert "does not exist" in summary(tmp_path / "gone.vmfb")
  source = module_of(lambda x: x * x, tf.TensorSpec([1, 3, 3]))
  arm = ["--iree-llvmcpu-target-triple=aarch64-linux-gnu"]
  path = stock.vmfb(
    stock.saved(source(), tmp_path / "saved"), tmp_path / "m.vmfb", "f", "llvm-cpu", arm
  )
  assert "built for another CPU (llvm-cpu, embedded-elf-arm_64)" in summary(path)
  with pytest.raises(ValueError, match="Give a .tflite or a .vmfb"):
    module_utils.PrebuiltBackend("model.onnx")


WEIGHTS = np.random.default_rng(0).standard_normal((512, 4)).astype("f")


@pytest.mark.parametrize(
  ("shipped_function", "verdict"),
  [
    (lambda x: x[:, :256] @ WEIGHTS[:256] + x[:, 256:] @ WEIGHTS[256:], "rounding"),
    (lambda x: x @ (WEIGHTS * np.float32(1.001)), "different_model"),
  ],
)
def test_a_file_is_held_against_float64(tmp_path, shipped_function, verdict):
  spec, x = tf.TensorSpec([2, 512]), np.random.default_rng(1).random((2, 512))
  folder = stock.saved(module_of(shipped_function, spec)(), tmp_path / "saved")
  path, source = stock.vmfb(folder, tmp_path / "m.vmfb"), module_of(lambda x: x @ WEIGHTS, spec)
  found = outcome(source, lambda m: m.f(x, rtol=0, atol=0), path, {"diagnose": True}).diagnosis
  assert (found.verdict, found.scope, found.op_type) == (verdict, None, None)


def test_a_file_that_is_wrong_as_a_fresh_build_is_gets_the_op(tmp_path):
  source = module_of(lambda x, y: tf.pow(x, y), PAIR, PAIR)
  path = stock.vmfb(stock.saved(source(), tmp_path / "s"), tmp_path / "m.vmfb", "f", "llvm-cpu")
  found = outcome(source, lambda m: m.f(-Y, X), path, {"diagnose": True}).diagnosis
  assert (found.verdict, found.op_type) == ("fault", "Pow") and found.reproducer


@pytest.mark.parametrize("form", [lambda x: [x], lambda x: {"x": x}, lambda x: ("f", {"x": x})])
def test_our_own_conversion_takes_integer_inputs_and_samples_by_name(form):
  options = {
    "optimizations": [tf.lite.Optimize.DEFAULT],
    "representative_dataset": lambda: (form(np.float32(row)[None]) for row in RANGE),
    "target_spec.supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS_INT8],
    "inference_input_type": tf.int8,
    "inference_output_type": tf.int8,
  }
  backend = module_utils.LiteRtBackend(converter_options=options)
  module_utils.register_backend("integers", backend, by_default=False)
  assert compare(halves(), lambda m: m.f(RANGE, atol=0.01), "integers")
  assert not compare(halves(), lambda m: m.f(RANGE), "integers")


def test_a_numbering_that_starts_elsewhere_is_never_paired_crosswise(tmp_path):
  specs = [tf.TensorSpec([2, 3], name=f"input_{n}") for n in (1, 2)]
  swapped = module_of(lambda p, q: {"output_2": q / p, "output_1": q + 2 * p}, *specs)()
  path, call = stock.tflite(swapped, tmp_path / "m.tflite"), lambda m: m.g(X, Y)
  assert "nothing says which value is which" in outcome(Two, call, path).summary
  assert outcome(Two, call, path, inputs={"a": "input_2"}).status == "mismatch"


def test_keras_inputs_with_no_names_go_by_their_numbers(tmp_path):
  a, b = keras.Input([3]), keras.Input([3])
  model = keras.Model([b, a], keras.layers.Dense(2)(a - 2 * b))
  (path := tmp_path / "m.tflite").write_bytes(
    tf.lite.TFLiteConverter.from_keras_model(model).convert()
  )
  model.save(tmp_path / "m.keras")
  assert outcome(keras.models.load_model(tmp_path / "m.keras"), lambda m: m.predict([X, Y]), path)
