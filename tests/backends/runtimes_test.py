"""A runtime from outside the package validates a file, and is judged on its own answers."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils
from tests import stock_tools as stock
from tests.harness import ROOT, module_of, shipped, validate
from tests.samples import vendor_package
from tests.samples import vendor_runtime as vendor

RANDOM = np.random.default_rng(0)
WEIGHTS = np.float32(RANDOM.normal(size=[3, 4]))
SAMPLES = np.float32(RANDOM.uniform(-1, 1, [40, 3]))


def dense(weights=WEIGHTS):
  return module_of(lambda x: x @ weights + 0.25, tf.TensorSpec([None, 3], name="x"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("runtimes")
  one_sample = module_of(lambda x: x @ WEIGHTS + 0.25, tf.TensorSpec([1, 3], name="x"))
  saved = stock.saved(one_sample(), folder / "saved")
  return {
    "float": stock.tflite(saved, folder / "float.tflite"),
    "int8": stock.tflite(saved, folder / "int8.tflite", samples=SAMPLES, io="int8"),
    "vmfb": stock.vmfb(saved, folder / "float.vmfb"),
  }


def validated(path, runtime, source=None, **options):
  target = shipped(path, runtime=runtime)
  return validate(source or dense(), SAMPLES, target, **options)[target]


def test_a_sound_file_passes_on_a_runtime_that_is_registered_by_a_call(files):
  module_utils.register_runtime("NPU", vendor.Npu())
  assert validated(files["float"], "npu").status == "match"
  assert module_utils.PrebuiltBackend(files["float"], runtime="npu").version() == "npu 1.0"


def test_a_package_adds_a_runtime_by_an_entry_point(files, tmp_path, monkeypatch):
  vendor_package.install(tmp_path, monkeypatch)
  assert validated(files["float"], "plugged").status == "match"
  with pytest.raises(ValueError, match="Cannot load the runtime broken from missing:Npu"):
    module_utils.PrebuiltBackend(files["float"], runtime="broken")


def test_it_gets_the_files_own_names_integers_and_batch_size(files):
  outcome = validated(files["int8"], vendor.Strict())
  assert outcome.status == "match", outcome
  assert not outcome.diagnosis.layers  # Those would be the figures of LiteRT's own kernels.


def test_a_slightly_wrong_runtime_gets_its_own_kernel_blamed(files):
  outcome = validated(files["float"], vendor.WrongProducts(1.01))
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "fault")
  assert outcome.diagnosis.op_type == "MatMul"


def test_a_wrong_runtime_fails_though_no_fresh_build_runs_on_it(files):
  outcome = validated(files["float"], vendor.OneAtATime(1.01))
  assert outcome.status == "mismatch"
  assert outcome.diagnosis.verdict == "fault"  # The file is sound, so it is no different model.


def test_a_float_file_fails_though_the_search_on_its_runtime_settles_nothing(tmp_path):
  spec = tf.TensorSpec([None, 3], name="x")
  source = module_of(lambda x: tf.nn.relu(x @ WEIGHTS + 0.1) @ WEIGHTS.T, spec)
  path = stock.tflite(source(), tmp_path / "two_layers.tflite")
  outcome = validated(path, vendor.WrongWhenFused(1.03), source)
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "fault")


def test_instances_with_other_options_share_no_process(files):
  assert validated(files["float"], vendor.SetUpOnce(1)).status == "match"
  assert validated(files["float"], vendor.SetUpOnce(2)).status == "mismatch"


def test_swapped_outputs_are_blamed_on_the_side_that_swaps_them(tmp_path):
  spec = tf.TensorSpec([None, 3], name="x")
  source = module_of(lambda x: {"a": x + 1, "b": x * -2}, spec)
  path = stock.tflite(source(), tmp_path / "two_outputs.tflite")
  diagnosis = validated(path, vendor.Swaps(), source).diagnosis
  assert diagnosis.verdict == "fault" and "this runtime swaps the outputs" in diagnosis.reason
  other_order = module_of(lambda x: {"b": x + 1, "a": x * -2}, spec)
  assert validated(path, vendor.Npu(), other_order).diagnosis.verdict == "different_model"


def test_wrong_integers_are_not_excused_as_quantization(files):
  outcome = validated(files["int8"], vendor.Scales(0.5))
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "fault")


def test_a_crash_stays_in_its_worker(files):
  assert validated(files["float"], vendor.Crashes()).status == "crash"


def test_the_weights_are_still_compared(files):
  changed = WEIGHTS.copy()
  changed[:, 0] *= 1.1
  outcome = validated(files["int8"], vendor.Npu(), dense(changed), require={"snr_db": 10})
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "different_model")


def test_a_vmfb_has_its_values_by_number(files):
  assert validated(files["vmfb"], vendor.OnIree()).status == "match"
  outcome = validated(files["vmfb"], vendor.OnIree(offset=1))
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "undetermined")


@pytest.mark.parametrize(
  ("runtime", "words"),
  [
    (vendor.ReturnsAList(), "must return a dict with ['output_0'], and gave a list"),
    (vendor.Dequantizes(), "returned float32 for output_0, and not the file's own int8"),
  ],
)
def test_outputs_in_another_form_are_named(files, runtime, words):
  outcome = validated(files["int8"], runtime)
  assert not outcome and words in outcome.summary


def test_bad_use_is_refused_at_once():
  class Local(vendor.Npu):
    pass

  module_utils.register_runtime("npu", vendor.Npu())
  for path, options, words in [
    ("m.tflite", {"runtime": "npuu"}, "no runtime 'npuu'. Did you mean npu. The runtimes are cpu"),
    ("m.vmfb", {"runtime": "npu"}, "npu takes .tflite files, and m.vmfb is none"),
    ("m.tflite", {"runtime": "npu", "delegates": False}, "an option of the runtime cpu"),
    ("m.tflite", {"runtime": Local()}, "cannot import the runtime Local"),
    ("m.tflite", {"runtime": vendor.Scales(lambda: 1)}, "cannot be sent to a worker"),
  ]:
    with pytest.raises(ValueError, match=words):
      module_utils.PrebuiltBackend(path, **options)
  with pytest.raises(ValueError, match="built-in"):
    module_utils.register_runtime("cpu", vendor.Npu())
  with pytest.raises(TypeError, match="must be an instance"):
    module_utils.register_runtime("npu", vendor.Npu)
  with pytest.raises(TypeError, match="must implement both"):
    module_utils.register_runtime("npu", module_utils.Runtime())


def test_it_says_why_it_is_unavailable():
  backend = module_utils.PrebuiltBackend("m.tflite", runtime=vendor.Unplugged())
  assert backend.unavailable_reason() == "no NPU is plugged in"


def test_module_utils_the_readers_and_the_runtimes_load_no_tensorflow(files):
  code = """
import sys
from pyiree_tf_support import module_utils
from pyiree_tf_support.backends.iree import runtime
from pyiree_tf_support.backends.litert import opened, runtime
from pyiree_tf_support.backends.runtimes import host
from tests.samples import vendor_runtime

for path in sys.argv[1:]:
  assert "serving_default" in module_utils.PrebuiltBackend(path).read().functions
assert "BackendInfo" in dir(module_utils)
sys.exit("tensorflow" in sys.modules)
"""
  command = [sys.executable, "-c", code, files["int8"], files["vmfb"]]
  assert subprocess.run(command, cwd=ROOT).returncode == 0
