"""A SavedModel reaches the tools as it is, and wherever our own export helps, we say so."""

import os
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, tf_test_utils
from pyiree_tf_support.cli.main import main
from tests.harness import compare, flagfile_option, module_of, statuses

BOTH = "iree_vmvx,tflite"
VECTOR = tf.TensorSpec([3])


def dense():
  bias = keras.initializers.Constant(0.5)
  layer = keras.layers.Dense(2, kernel_initializer="ones", bias_initializer=bias)
  return keras.Sequential([keras.Input([3], batch_size=1), layer])


class Wrapper(tf.Module):
  def __init__(self):
    self.model = dense()

  @tf.function(input_signature=[tf.TensorSpec([1, 3])])
  def predict(self, x):
    return self.model(x)


class Mixer(tf.Module):
  def __init__(self):
    self.total = tf.Variable([1.0, 2.0, 3.0])

  @tf.function(input_signature=[VECTOR, VECTOR])
  def mix(self, y, x):
    return {"z": y - x, "a": x * self.total, "m": x + 2, "k": y / 4}

  @tf.function(input_signature=[{"z": VECTOR, "a": VECTOR}])
  def add(self, given):
    return self.total.assign_add(given["z"] - 2 * given["a"]) + 0, given["a"] + 1

  @tf.function(input_signature=[VECTOR])
  def scale(self, by):
    return self.total.assign(self.total * by) + 0


@pytest.fixture
def mixer(tmp_path):
  module = Mixer()
  signatures = {"serving_default": module.mix, "rescale": module.scale}
  tf.saved_model.save(module, str(tmp_path / "mixer"), signatures=signatures)
  return tmp_path / "mixer"


def test_the_weights_that_the_stock_tools_lose_are_lost_here_too(tmp_path):
  tf.saved_model.save(dense(), str(tmp_path / "saved"))
  dense().export(str(tmp_path / "exported"), verbose=False)

  def serves(module):
    module.serving_default([[1, 2, 3]])

  report = compare(tmp_path / "saved", serves, BOTH, diagnose=True)
  assert statuses(report) == {"iree_vmvx": "mismatch", "tflite": "mismatch"}
  assert "write it with model.export" in str(report)
  run = f"{report['iree_vmvx'].diagnosis.reproducer}/run.sh"
  assert subprocess.run([run], capture_output=True).returncode == 1
  report = compare(tmp_path / "exported", serves, "tflite")
  assert report and not report.warnings


def test_check_calls_the_signatures_before_another_method_takes_the_state_away(tmp_path):
  model = Wrapper()
  model.shift = tf.Variable(0.0)
  model.calibrate = tf.function(model.shift.assign, input_signature=[tf.TensorSpec([])])
  serve = tf.function(lambda x: model.model(x) + model.shift).get_concrete_function(tf.ones([1, 3]))
  tf.saved_model.save(model, str(tmp_path / "saved"), signatures=serve)
  flags = ["--target_backends=tflite", f"--artifacts_dir={tmp_path}/out", "--nodiagnose"]
  assert main(["check", str(tmp_path / "saved"), *flags]) == 1


def test_files_of_our_names_in_the_callers_own_folder_are_left_alone(tmp_path):
  (mine := tmp_path / "tflite/model.tflite").parent.mkdir()
  mine.write_text("mine")
  for _ in range(2):
    for name in ("iree_vmvx", "tflite"):
      module = module_utils.BackendInfo(name).compile_from_class(Mixer, ["scale"], tmp_path)
      assert module.compiled_path.startswith(f"{tmp_path}/Mixer/{name}/")
  assert mine.read_text() == "mine"
  module = module_utils.BackendInfo("tflite").compile_from_class(Mixer, ["scale"], tmp_path / "new")
  assert module.compiled_path == f"{tmp_path}/new/tflite/model.tflite"


def test_a_function_that_a_signature_only_renames_runs_on_the_users_folder(tmp_path):
  module = Wrapper()
  tf.saved_model.save(module, str(tmp_path), signatures={"predict": module.predict})
  assert statuses(compare(tmp_path, lambda m: m.predict([[1, 2, 3]]), "tflite")) == {
    "tflite": "mismatch"
  }


def test_values_are_matched_by_name_and_flagfiles_are_in_the_files_order(mixer):
  def mixes(module):
    module.serving_default(x=[1, 2, 3], y=[7, 5, 4])
    module.mix([7, 5, 4], [1, 2, 3])

  before = sorted(mixer.rglob("*"))
  report = compare(mixer, mixes, BOTH)
  assert report and not report.warnings and sorted(mixer.rglob("*")) == before
  for call in ("call_0", "call_1"):
    flagfile = flagfile_option(f"{report['iree_vmvx'].trace_dir}/{call}/flagfile")
    done = subprocess.run(["iree-run-module", flagfile], capture_output=True, text=True)
    assert "all function outputs matched" in done.stdout, done


def test_what_a_tool_cannot_take_runs_on_our_export_with_its_state_and_a_warning(mixer):
  def mixes_routes(module):
    module.rescale(by=[2, 2, 2])
    module.add({"z": [5, 5, 5], "a": [1, 2, 0]})
    assert module.serving_default(x=[1, 1, 1], y=[0, 0, 0])["a"].tolist() == [5, 5, 11]

  report = compare(mixer, mixes_routes, BOTH)
  assert report, report
  warned = "\n".join(report.warnings)
  assert "tflite ran add on this library's own export" in warned and "it is no signature" in warned
  assert "tflite ran serving_default on" in warned and "ran rescale" not in warned
  assert not compare(mixer, lambda m: [m.rescale(by=[2, 3, 4]) for _ in "ab"], BOTH).warnings


def test_a_folder_is_read_again_when_only_its_bytes_have_changed(tmp_path):
  seen = []
  for offset in (1.0, 2.0):
    module = module_of(lambda x, n=offset: x + n, tf.TensorSpec([]))()
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    tf.saved_model.save(module, str(tmp_path))
    for path, time in times.items():
      os.utime(path, ns=(time, time))
    assert compare(tmp_path, lambda m: seen.append(float(m.f(0))), "tflite")
  assert seen == [1, 1, 2, 2]


def untracked():
  weight = tf.Variable([2.0, 3.0, 4.0])
  return module_of(lambda x: x * weight, VECTOR)()


@pytest.mark.parametrize(
  ("source", "call", "targets", "warning"),
  [
    (Wrapper, lambda m: m.predict([[1, 2, 3]]), "tflite", "converter loses their values"),
    (Wrapper, lambda m: m.predict([[1, 2, 3]]), "iree_vmvx", None),
    (dense, lambda m: m.predict([[1, 2, 3]]), "tflite", None),
    (untracked, lambda m: m.f([1, 2, 3]), "iree_vmvx", "tf.saved_model.save would refuse"),
    (Mixer, lambda m: m.scale([1, 2, 3]), BOTH, None),
  ],
)
def test_an_export_that_does_more_than_a_stock_one_warns(source, call, targets, warning):
  report = compare(source, call, targets)
  assert report and [warning in line for line in report.warnings] == [True] * bool(warning)


def test_a_loaded_model_is_exported_again_with_a_warning(mixer):
  report = compare(tf.saved_model.load(str(mixer)), lambda m: m.scale([1, 2, 3]), "tflite")
  assert report and "give its path as the model" in report.warnings[0]


def test_the_order_of_a_litert_files_outputs_is_noted():
  def four_heads():
    x = keras.Input([3], batch_size=1)
    return keras.Model(x, [keras.layers.Dense(2)(x) for _ in range(4)])

  report = compare(four_heads, lambda m: m.predict(np.ones((1, 3))), "tflite")
  (note,) = report["tflite"].notes
  assert report and note in str(report)

  from ai_edge_litert.interpreter import Interpreter

  interpreter = Interpreter(f"{report.artifacts_dir}/tflite/model.tflite")
  (name,) = interpreter.get_signature_list()
  by_name = interpreter.get_signature_runner(name).get_output_details()
  position = {output["index"]: key.removeprefix("output_") for key, output in by_name.items()}
  order = [position[output["index"]] for output in interpreter.get_output_details()]
  assert f"in the order {', '.join(order)}" in note
  assert not compare(dense, lambda m: m.predict([[1, 2, 3]]), "tflite")["tflite"].notes


def test_a_signature_by_name_is_converted_from_the_folder(tmp_path):
  tf.saved_model.save(dense(), str(tmp_path))
  modules = tf_test_utils.compile_tf_signature_def_saved_model(
    tmp_path, {"serve"}, "Dense", "serving_default", ["inputs"], ["output_0"]
  )
  assert not compare(modules, lambda m: m.serving_default([[1, 2, 3]]), "tflite")


def test_a_warning_about_the_export_is_given_once_for_all_backends():
  report = compare(untracked, lambda m: m.f([1, 2, 3]), BOTH)
  (warning,) = report.warnings
  assert report and warning.startswith("tf.saved_model.save would refuse this model")
