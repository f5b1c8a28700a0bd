"""Models and inputs as people keep them work with no further options."""

import json
import re
import runpy
import warnings
from pathlib import Path

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from pyiree_tf_support import trace_utils

ON_TF, ON_LITERT = "--target_backends=tf_eager", "--target_backends=tflite"
CUSTOM = """
import keras


class Doubler(keras.layers.Layer):
  def call(self, x):
    return 2 * x
"""


def module_file(signature, body):
  Path("m.py").write_text(
    "import tensorflow as tf\nS = tf.TensorSpec\nclass M(tf.Module):\n"
    f"  @tf.function(input_signature=[{', '.join(signature.values())}])\n"
    f"  def f(self, {', '.join(signature)}):\n    return {body}\n"
  )
  return "m.py:M"


def calls_of(ran):
  assert ran.code == 0, ran
  return trace_utils.Trace.load(ran.json["reference"]["trace_dir"]).calls


def test_ids_fit_each_table_and_a_mask_is_a_mask(cli):
  ids = "S([None, None], tf.int32)"
  looked_up = "tf.gather(tf.range(300.0), ids) + tf.gather([1.0, 2.0], types)"
  body = f"tf.nn.softmax({looked_up} + (1 - tf.cast(keep, tf.float32)) * -1e4)"
  ran = cli(
    "check", module_file({"ids": ids, "types": ids, "keep": ids}, body), ON_LITERT, "--json"
  )
  ids, types, keep = calls_of(ran)[0].inputs
  assert ids.shape == types.shape == keep.shape == (2, 16) and ran.json["warnings"] == []
  assert ids.min() >= 0 and 200 < ids.max() < 300 and set(types.flat) == {0, 1}
  assert keep[:, :8].all() and set(keep.flat) == {0, 1} and (np.diff(keep) <= 0).all()


def test_an_embedding_behind_a_float_input_gets_ids_or_else_a_warning(cli):
  keras.Sequential([keras.Input([6]), layers.Embedding(50, 4), layers.Dense(2)]).save("m.keras")
  ran = cli("check", "m.keras", ON_TF, "--json")
  (ids,) = calls_of(ran)[0].inputs
  assert np.array_equal(ids, ids.astype(int)) and len(np.unique(ids)) > 6 and ids.max() < 50
  assert ran.json["warnings"] == []
  assert "reach almost none" in cli("check", "m.keras", ON_TF, "--range=0,1").out


def test_an_image_is_large_enough_and_uses_every_value(cli):
  body = [layers.Rescaling(1 / 255), layers.Conv2D(2, 7, 4), layers.Conv2D(2, 17)]
  keras.Sequential([keras.Input([None, None, 3], dtype="uint8"), *body]).save("m.keras")
  (image,) = calls_of(cli("check", "m.keras", ON_TF, "--json"))[0].inputs
  assert image.shape == (2, 128, 128, 3) and (image.min(), image.max()) == (0, 255)


def test_dimensions_that_must_agree_do(cli):
  model = module_file({"a": "S([None, None])", "b": "S([None])"}, "a @ tf.ones([5, 7]) + b")
  assert [x.shape for x in calls_of(cli("check", model, ON_TF, "--json"))[0].inputs] == [
    (2, 5),
    (7,),
  ]


def test_nothing_is_compiled_for_inputs_that_the_reference_rejects(cli):
  ran = cli("check", "models.py:Lookup", "--range=5,9", ON_LITERT, "--json")
  assert (ran.code, ran.statuses) == (1, {"tflite": "inconclusive"})
  assert not list(Path(ran.json["artifacts_dir"]).rglob("*.tflite"))


@pytest.mark.parametrize("shapes", [["--shape=a=1,4/9"], ["--shape=a=1,4", "--shape=a=1,9"]])
def test_a_sweep_of_lengths(cli, shapes):
  model = module_file({"a": "S([None, None])", "b": "S([None, None])"}, "a * b")
  calls = calls_of(cli("check", model, *shapes, ON_TF, "--json", "--rounds=1"))
  assert [[x.shape for x in call.inputs] for call in calls] == [[(1, 4)] * 2, [(1, 9)] * 2]
  cli("check", model, *shapes, "--shape=b=1,1/2/3").refused("as many as the others")


def test_files_of_whole_floats_and_of_bfloat16(cli):
  model = module_file({"i": "S([2], tf.int32)", "h": "S([2], tf.bfloat16)"}, "i + 1, h * 2")
  np.save("h.npy", np.array([0.5, 3], ml_dtypes.bfloat16))
  np.save("i.npy", [1.0, 2.0])
  words = ("check", model, "--input=i.npy", "--input=h.npy", ON_TF)
  first, second = calls_of(cli(*words, "--json"))[0].outputs
  assert (first.tolist(), second.tolist()) == ([2, 3], [1, 6])
  np.save("i.npy", [1.5, 2.0])
  cli(*words).refused("must be int32[2]")


def test_an_h5_file_and_one_of_weights_alone(cli):
  model = keras.Sequential([keras.Input([3]), layers.Dense(2)])
  model.save("m.h5")
  (call, _) = calls_of(cli("check", "m.h5", ON_LITERT, "--json"))
  np.testing.assert_allclose(call.result, model(call.inputs[0]), 1e-5)
  model.save_weights("m.weights.h5")
  cli("check", "m.weights.h5").refused("weights and no model")


def test_a_frozen_graph_and_its_written_test(cli):
  with tf.Graph().as_default() as graph:
    x = tf.compat.v1.placeholder(tf.float32, [None, 3], "in/x")
    tf.nn.softmax(tf.matmul(x, np.eye(3, dtype="f") * 2, name="logits"), name="probs")
  Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
  assert np.allclose(calls_of(cli("check", "frozen.pb", ON_LITERT, "--json"))[0].result.sum(1), 1)
  call = calls_of(cli("check", "frozen.pb:logits,probs", ON_TF, "--json", "--write_test=t.py"))[0]
  assert np.array_equal(call.result["logits"], 2 * call.inputs[0])
  assert set(runpy.run_path("t.py")["model"]().predict(call.inputs[0])) == {"logits", "probs"}
  cli("check", "frozen.pb:scores").refused("has no op scores", "probs")
  with graph.as_default():
    tf.add(x, tf.compat.v1.Variable([1.0], name="bias"), name="thawed")
  Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
  cli("check", "frozen.pb:thawed").refused("is not frozen", "bias")


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_a_custom_layer_is_named_and_its_file_is_taken(cli, file):
  Path("own_layers.py").write_text(CUSTOM)
  own = runpy.run_path("own_layers.py", run_name="gone")["Doubler"](name="twice")
  keras.Sequential([keras.Input([3]), own]).save(file)
  cli("check", file).refused("Doubler 'twice'", "--custom_objects")
  call = calls_of(cli("check", file, "--custom_objects=own_layers.py", ON_TF, "--json"))[0]
  assert np.array_equal(call.result, 2 * call.inputs[0])


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_code_inside_a_model_runs_only_when_that_is_asked_for(cli, file):
  touching = layers.Lambda(lambda x: (open("ran", "w").close(), x * 3)[1], (3,), name="own")
  with warnings.catch_warnings(action="ignore"):
    keras.Sequential([keras.Input([3]), touching]).save(file)
  Path("ran").unlink(missing_ok=True)
  cli("check", file, ON_TF).refused("Lambda 'own'", "--allow_code")
  assert not Path("ran").exists()
  assert cli("check", file, ON_TF, "--allow_code").code == 0 and Path("ran").exists()


def test_ragged_and_sparse_inputs_are_generated(cli):
  specs = {"r": "tf.RaggedTensorSpec([None, None])", "s": "tf.SparseTensorSpec([None, 4])"}
  model = module_file(specs, "r * 2, tf.sparse.to_dense(s)")
  ran = cli("check", model, ON_TF, "--json", "--write_test=t.py")
  call = calls_of(ran)[0]
  assert np.array_equal(call.result[0].flat_values, 2 * call.inputs[0].flat_values)
  assert call.result[1].shape == (2, 4) and ran.json["warnings"] == []
  assert "tf.RaggedTensor.from_nested_row_splits(" in Path("t.py").read_text()


def test_each_method_has_its_own_verdict(cli):
  Path("m.py").write_text(
    "import tensorflow as tf\n"
    "def method(f):\n  return staticmethod(tf.function(f, [tf.TensorSpec([2, 2])]))\n".replace(
      ", [tf", ", input_signature=[tf"
    )
    + "class M(tf.Module):\n"
    "  a = method(lambda x: tf.linalg.det(x))\n"
    "  b = method(lambda x: x * 2)\n"
    "  c = method(lambda x: 1.5 - tf.transpose(x))\n"
  )
  methods = cli("check", "m.py:M", ON_LITERT, "--json").json["outcomes"]["tflite"]["methods"]
  verdicts = {n: (m["status"], (m["diagnosis"] or {}).get("verdict")) for n, m in methods.items()}
  assert verdicts == {"a": ("unsupported",) * 2, "b": ("match", None), "c": ("mismatch", "fault")}
  ran = cli("check", "m.py:M", ON_LITERT, "--nodiagnose", "--verbose")
  assert ran.code == 1 and re.search(r"\n    b +match\n    c +mismatch", ran.out)


def test_a_match_by_the_xla_route_says_that_the_stock_tools_fail(cli):
  keras.Sequential([keras.Input([3]), layers.Dense(2, "softmax")]).save("m.keras")
  words = ("check", "m.keras", "--target_backends=iree_vmvx")
  assert "Warning: On iree_vmvx, the stock tools" in cli(*words).out
  ran = cli(*words, "--verbose")
  assert ran.code == 0 and "the stock tools" in ran.out and "stablehlo.dynamic_" in ran.out
  assert "would ship" in ran.out
  fixed = cli(*words, "--static_shapes", "--json").json["outcomes"]["iree_vmvx"]
  assert (fixed["status"], fixed["route"]) == ("match", "saved_model")


def statuses_of_methods(ran):
  (outcome,) = ran.json["outcomes"].values()
  return {name: each["status"] for name, each in outcome["methods"].items()}


def test_a_method_that_is_wrong_only_after_another_is_no_match(cli):
  Path("m.py").write_text(
    "import tensorflow as tf\n"
    "class M(tf.Module):\n"
    "  def __init__(self):\n    self.v = tf.Variable(2.0)\n"
    "  @tf.function(input_signature=[tf.TensorSpec([])])\n"
    "  def a(self, x):\n    return tf.pow(self.v.assign(-2.0), tf.round(x / 9) + 2)\n"
    "  @tf.function(input_signature=[tf.TensorSpec([])])\n"
    "  def b(self, x):\n    return tf.pow(self.v, tf.round(x / 9) + 3)\n"
    "  @tf.function(input_signature=[tf.TensorSpec([])])\n"
    "  def c(self, x):\n    return self.v + x\n"
  )
  ran = cli("check", "m.py:M", "--target_backends=iree_llvmcpu", "--json", "--nodiagnose")
  assert statuses_of_methods(ran) == {"a": "mismatch", "b": "mismatch", "c": "match"}
  assert "after the calls to a" in ran.json["outcomes"]["iree_llvmcpu"]["methods"]["b"]["summary"]


def test_one_method_does_not_get_the_diagnosis_of_another(cli):
  Path("m.py").write_text(
    "import tensorflow as tf\n"
    "class M(tf.Module):\n"
    "  @tf.function(input_signature=[tf.TensorSpec([8, 99])])\n"
    "  def a(self, x):\n    return tf.tanh(x @ tf.transpose(x) / 50)\n"
    "  @tf.function(input_signature=[tf.TensorSpec([2, 2])])\n"
    "  def b(self, x):\n    return 1.5 - tf.transpose(x)\n"
  )
  ran = cli("check", "m.py:M", ON_LITERT, "--json", "--rtol=0", "--atol=0")
  methods = ran.json["outcomes"]["tflite"]["methods"]
  assert [methods[name]["diagnosis"]["verdict"] for name in "ab"] == ["rounding", "fault"]


def test_one_column_of_ids_leaves_the_others_fractions_and_signs(cli):
  body = "tf.gather([1.0, 2.0, 3.0], tf.cast(x[:, 0], tf.int32)) * tf.reduce_sum(x[:, 1:], 1)"
  ran = cli("check", module_file({"x": "S([8, 4])"}, body), ON_TF, "--json", "--rounds=1")
  ids, numbers = (call.inputs[0] for call in calls_of(ran))
  assert set(ids.flat) == {0, 1, 2} and -1 < numbers.min() < -0.5 and numbers.max() < 1


def test_a_nan_constant_is_no_offset(cli):
  model = module_file({"x": "S([4])"}, "x, x + float('nan')")
  assert np.isnan(calls_of(cli("check", model, ON_TF, "--json"))[0].result[1]).all()


@pytest.mark.parametrize("is_old", [False, True])
def test_a_frozen_graph_with_a_loop(cli, is_old):
  tf.compat.v1.disable_control_flow_v2() if is_old else None
  try:
    with tf.Graph().as_default() as graph:
      x = tf.compat.v1.placeholder_with_default([1.0, 2.0, 3.0], [3], "x")
      doubled = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 2), (0, x))[1]
      tf.math.top_k(doubled, 2, name="best")
  finally:
    tf.compat.v1.enable_control_flow_v2()
  Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
  ran = cli("check", "frozen.pb:best", ON_TF, "--json")
  call = calls_of(ran)[0]
  assert np.array_equal(call.result["best"], 8 * call.inputs[0][call.result["best:1"]])
  assert "Logging error" not in ran.err and "deprecated" not in ran.err


@pytest.mark.parametrize(
  ("spec", "function"),
  [
    (tf.RaggedTensorSpec([None, None]), lambda x: x * 2),
    (tf.SparseTensorSpec([None, 4]), tf.sparse.to_dense),
  ],
)
def test_a_saved_model_with_a_ragged_or_sparse_argument(cli, spec, function):
  module = tf.Module()
  module.f = tf.function(lambda x: function(x), input_signature=[spec])
  tf.saved_model.save(module, "saved")
  ran = cli("check", "saved", ON_TF, "--json")
  assert ran.code == 0 and {call.method for call in calls_of(ran)} >= {"f"}


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_a_file_that_keras_2_saved(cli, file):
  import tf_keras

  x = tf_keras.Input([4, 3], batch_size=2)
  model = tf_keras.Model(x, tf.abs(tf_keras.layers.GRU(2)(x)))
  with warnings.catch_warnings(action="ignore"):
    model.save(file)
  call = calls_of(cli("check", file, ON_TF, "--json"))[0]
  np.testing.assert_allclose(call.result, model(call.inputs[0]), 1e-5)


def test_code_is_found_in_a_layer_that_lacks_the_usual_keys(cli):
  layer = {"class_name": "Lambda", "config": {"name": "bare", "function_type": "lambda"}}
  with h5py.File("m.h5", "w") as file:
    file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": [layer]})
  cli("check", "m.h5").refused("Lambda 'bare'", "--allow_code")


def test_a_model_that_changes_with_static_shapes_is_not_the_backends_fault(cli):
  model = module_file({"x": "S([None])"}, "x * (2 if x.shape[0] else 3)")
  ran = cli("check", model, ON_LITERT, "--static_shapes", "--json")
  found = ran.json["outcomes"]["tflite"]["diagnosis"]
  assert (ran.code, found["verdict"]) == (1, "undetermined") and "shapes are fixed" in found[
    "reason"
  ]
