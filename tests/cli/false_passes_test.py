"""No command passes having compared nothing, and none loses what the user had."""

import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from e2e.simple_stateful_test import Counter
from pyiree_tf_support import module_utils, trace_utils
from tests.backends.saved_models_test import Mixer
from tests.harness import compare, module_of

MORE_MODELS = """
import tensorflow as tf

class Stores(tf.Module):
  def __init__(self):
    self.kept = tf.Variable([0.0] * 3)

  @tf.function(input_signature=[tf.TensorSpec([3])] * 2)
  def store(self, x, y):
    self.kept.assign(tf.pow(-1 - tf.abs(x), tf.round(y) + 3))

class StoresAndForgets(Stores):
  @tf.function(input_signature=[])
  def zero(self):
    return self.kept.assign(tf.zeros([3])) + 1

class Idles(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([3])])
  def idle(self, x):
    pass
"""
OUT = "--artifacts_dir=out"


@pytest.fixture(autouse=True)
def more_models(cli):
  pathlib.Path("more.py").write_text(MORE_MODELS)


@pytest.mark.parametrize("model", ["Stores", "StoresAndForgets"])
def test_state_is_compared(cli, model):
  ran = cli("check", f"more.py:{model}", "--target_backends=iree_llvmcpu,tflite,tf", "--json")
  assert ran.statuses == {"iree_llvmcpu": "mismatch", "tflite": "match", "tf": "match"}
  wrong = ran.json["outcomes"]["iree_llvmcpu"]
  assert "output['kept']" in wrong["details"][0] and wrong["diagnosis"]["op_type"] == "Pow"
  assert ran.json["outcomes"]["tflite"]["values_compared"] >= 6


def test_state_is_compared_in_a_bundle_and_in_the_written_test(cli):
  cli("bundle", "more.py:Stores", "--target_backends=iree_llvmcpu,tflite", "-o", "bundle")
  assert cli("replay", "bundle", "--json").statuses == {
    "iree_llvmcpu": "mismatch",
    "tflite": "match",
  }
  cli("check", "more.py:Stores", "--target_backends=tf", "--write_test=written_test.py")
  assert "module.read_variables()" in pathlib.Path("written_test.py").read_text()


def test_a_trace_that_returns_nothing_has_its_state_compared():
  assert not compare(Counter, lambda m: m.increment(), "tflite").warnings
  stores = {}
  exec(MORE_MODELS, stores)
  assert not compare(stores["Stores"], lambda m: m.store([1] * 3, [0] * 3))


def test_no_command_passes_on_no_values(cli):
  ran = cli("check", "more.py:Idles", "--target_backends=iree_vmvx", OUT)
  assert ran.code == 1 and "Nothing was compared" in ran.out
  reference, target = (f"out/Idles/{name}/traces/check" for name in ("tf_ref", "iree_vmvx"))
  assert cli("compare", reference, target).code == 1
  assert cli("replay", reference, "--program=out/Idles/iree_vmvx/compiled.vmfb").code == 1
  assert cli("bundle", "more.py:Idles", "--target_backends=iree_vmvx", "-o", "bundle").code == 1


def test_a_trace_is_not_compared_with_a_copy_of_itself(cli):
  cli("check", "models.py:Difference", "--target_backends=tf", OUT)
  trace = "out/Difference/tf_ref/traces/check"
  shutil.copytree(trace, "copy")
  trace_utils.Trace.load(trace).serialize("saved again")
  for copy in ("copy", "saved again"):
    cli("compare", trace, copy).refused("copies of one recording")
  ran = cli("compare", trace, "out/Difference/tf/traces/check", "--verbose")
  assert ran.code == 0 and "Compared 14 values." in ran.out


def test_state_that_the_converter_added_is_found_and_named(cli):
  import tf_keras

  model = tf_keras.Sequential([tf_keras.Input([4, 3], batch_size=1), tf_keras.layers.LSTM(2)])
  serve = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([1, 4, 3])])
  tf.saved_model.save(model, "lstm", signatures=serve)
  ran = cli("check", "lstm", "--method=serving_default", "--target_backends=tflite", "--json")
  diagnosis = ran.json["outcomes"]["tflite"]["diagnosis"]
  assert ran.code == 1 and diagnosis["verdict"] == "fault"
  assert "keeps state which the model does not have" in diagnosis["reason"]
  assert subprocess.run([f"{diagnosis['reproducer']}/run.sh"], capture_output=True).returncode == 1
  once = compare(model, lambda m: m.predict(np.ones((1, 4, 3))), "tflite")
  assert "the converter has added state" in once.warnings[0]


def test_edge_values_stay_within_a_range_and_reach_its_ends(cli):
  words = ["--shape=24", "--range", "0,10", "--edge_values", "--rounds=1", "--target_backends=tf"]
  cli("check", "models.py:Power", *words, OUT)
  _, edges = trace_utils.Trace.load("out/Power/tf_ref/traces/check")
  values = edges.inputs[0]
  assert {0, 0.5, 2.5, 10} <= set(values) and (values.min(), values.max()) == (0, 10)
  assert cli("check", "models.py:Lookup", "--range=0,3", "--edge_values", words[-1]).code == 0


def test_values_that_begin_with_a_dash_are_passed_as_typed(cli):
  flags = "--iree-opt-level=O1 --iree-llvmcpu-debug-symbols=false"
  words = ["--range", "-1,1", "--iree-compiler-flags", flags, "--target-backends", "iree_llvmcpu"]
  assert cli("check", "models.py:Difference", *words, OUT).code == 0
  assert flags in pathlib.Path("out/Difference/iree_llvmcpu/compile.sh").read_text()
  cli("check", "models.py:Difference", "--range", "--edge_values").refused("expected one argument")


def contents(folder):
  return {path: path.is_file() and path.read_bytes() for path in pathlib.Path(folder).rglob("*")}


def test_nothing_is_written_in_the_users_own_folder(cli):
  module = module_of(tf.abs, tf.TensorSpec([2]))()
  tf.saved_model.save(module, "mymodel")
  os.mkdir("mymodel/tflite")
  pathlib.Path("mymodel/tflite/f.tflite").write_text("mine")
  before = contents("mymodel")
  for _ in range(2):
    ran = cli("check", "mymodel", "--artifacts_dir=.", "--target_backends=tflite", "--json")
    assert ran.code == 0 and ran.json["artifacts_dir"].startswith(os.path.abspath("mymodel_"))
  module_utils.TfLiteCompiledModule(module, module_utils.BackendInfo("tflite"), (), "mine")
  os.unlink("mine/tflite/f.tflite")
  pathlib.Path("mine/tflite/f.tflite").write_text("mine")
  module_utils.TfLiteCompiledModule(module, module_utils.BackendInfo("tflite"), (), "mine")
  assert contents("mymodel") == before and not os.path.islink("mine/tflite/f.tflite")
  cli("check", "mymodel", "--timeline=models.py").refused("is not a timeline")


def test_a_second_check_keeps_the_firsts_failure_and_has_no_reproducer(cli):
  words = ["check", "models.py:Power", "--target_backends=iree_llvmcpu", OUT, "--json"]
  for name, base in (("negative", -2), ("positive", 2)):
    np.savez(name, base=[base], exponent=[3])
  first, second = (
    cli(*words, f"--input={name}.npz").json["outcomes"]["iree_llvmcpu"]
    for name in ("negative", "positive")
  )
  assert (first["status"], second["status"]) == ("mismatch", "match")
  assert os.path.exists(first["diagnosis"]["reproducer"])
  assert not os.path.exists(f"{second['trace_dir']}/reproducer")
  assert cli("report", "out").code == 1


def resets(module):
  module.increment()
  module.get_count()
  module.reinitialize()
  module.increment_by([2.0])
  assert module.get_count() == 2


def test_reinitialize_is_recorded_and_replayed(cli):
  report = compare(Counter, resets, "iree_vmvx,tflite", benchmark=True)
  reference = report.reference.trace_dir
  assert report and "after reinitialize()" in cli("show", reference).out
  assert cli("replay", report["iree_vmvx"].trace_dir).code == 0
  assert cli("replay", reference, f"--program={report.artifacts_dir}/tflite/model.tflite").code == 0
  tf.saved_model.save(Counter(), "counter")
  words = ["counter", f"--trace={reference}", "--target_backends=iree_vmvx"]
  assert cli("bundle", *words, "-o", "bundle").code == cli("replay", "bundle").code == 0
  assert cli("check", *words, OUT).code == 0
  assert cli("compare", reference, "out/counter/iree_vmvx/traces/check").code == 0


def test_a_diagnosis_starts_afresh_after_reinitialize():
  def drifts(module):
    module.increment_by([1000.0])
    module.reinitialize()
    module.increment()
    module.get_count()

  diagnosis = compare(Counter, drifts, "off_by_one", diagnose=True)["off_by_one"].diagnosis
  assert diagnosis.verdict == "fault" and diagnosis.reference_error == 0


def test_a_stock_program_can_be_bundled_and_replayed(cli):
  module = Mixer()
  signatures = {"serving_default": module.mix, "rescale": module.scale}
  tf.saved_model.save(module, "mixer", signatures=signatures)
  targets = "--target_backends=iree_vmvx,tflite"
  assert cli("bundle", "mixer", targets, "-o", "bundle").code == cli("replay", "bundle").code == 0
  assert cli("check", "mixer", "--method=serving_default", targets, OUT).code == 0
  for program in ("iree_vmvx/compiled.vmfb", "tflite/model.tflite"):
    ran = cli("replay", "out/mixer/tf_ref/traces/check", f"--program=out/mixer/{program}")
    assert ran.code == 0, ran


def test_a_limit_on_file_size_names_the_file_and_the_cause(tmp_path):
  code = """
import resource, sys, numpy
from pyiree_tf_support import trace_utils
from pyiree_tf_support.backends.iree import flagfiles
resource.setrlimit(resource.RLIMIT_FSIZE, (25600, 25600))
values = numpy.ones(10000, "float32")
for write in (
  lambda: flagfiles.spell_array(values, "argument_0", ""),
  lambda: trace_utils.ModuleCall("f", (values,), None).serialize("call"),
):
  try:
    write()
  except OSError as error:
    print(error.filename, error.strerror)
"""
  done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
  assert done.stdout == "argument_0.npy File too large\ncall/input_0.pkl File too large\n"
