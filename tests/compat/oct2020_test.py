import numpy as np
import pytest
import tensorflow.compat.v2 as tf

from pyiree.tf.support import tf_test_utils, tf_utils
from tests import harness
from tests.compat.models import Tally, X, bare_module


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
  folder = str(tmp_path_factory.mktemp("saved_model"))
  specs = [tf.TensorSpec([4], name="b"), tf.TensorSpec([4], name="a")]

  def subtract(b, a):
    return {"difference": b - a}

  module = tf.Module()
  module.subtract = tf.function(subtract, input_signature=specs)
  tf.saved_model.save(module, folder, signatures={"subtract": module.subtract})
  return folder


def tally_test(saved_model):
  class TallyTest(tf_test_utils.TracedModuleTestCase):
    def __init__(self, *args, **kwargs):
      super().__init__(*args, **kwargs)
      self._modules = tf_test_utils.compile_tf_module(Tally)

    def test_adds(self):
      def adds(module):
        module.add(X)
        module.read()

      self.compare_backends(adds, self._modules)

    def test_signature(self):
      modules = tf_test_utils.compile_tf_signature_def_saved_model(
        saved_model, {"serve"}, "Subtract", "subtract", ["b", "a"], ["difference"]
      )
      self.compare_backends(lambda module: module.subtract(a=X, b=3 * X), modules)

  return TallyTest


def test_passes_on_iree(run, saved_model):
  assert run(tally_test(saved_model), target_backends="iree_vmla") == []


def test_fails_on_a_wrong_backend(run, saved_model):
  problems = run(tally_test(saved_model), target_backends="off_by_one")
  assert [("off_by_one disagrees" in problem) for problem in problems] == [True, True]


def invoke(interpreter, *inputs):
  interpreter.allocate_tensors()
  for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
    interpreter.set_tensor(details["index"], value)
  interpreter.invoke()
  return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_converts_each_method_for_tflite(tmp_path):
  flatbuffers = tf_utils.tf_module_to_tflite_module_bytes(bare_module)
  interpreters, paths = tf_utils.tflite_module_bytes_to_tflite_interpreters(flatbuffers, tmp_path)
  assert paths == {"apply": str(tmp_path / "tflite" / "apply.tflite")}
  assert (tmp_path / "tflite" / "apply.tflite").read_bytes() == flatbuffers["apply"]
  np.testing.assert_array_equal(invoke(interpreters["apply"], X), 2 * X)


def test_converts_a_signature_for_tflite(saved_model):
  flatbuffers = tf_utils.tf_signature_def_saved_model_to_tflite_module_bytes(
    saved_model, {"serve"}, "subtract", ["b", "a"], ["difference"]
  )
  interpreters, paths = tf_utils.tflite_module_bytes_to_tflite_interpreters(flatbuffers)
  assert paths is None
  results = interpreters["subtract"].get_signature_runner()(input_0=3 * X, input_1=X)
  np.testing.assert_array_equal(results["output_0"], 2 * X)


def test_wraps_a_signature_as_a_module(saved_model):
  wrapper = tf_utils.SignatureDefSavedModelWrapper(saved_model, {"serve"}, "subtract")
  np.testing.assert_array_equal(wrapper.subtract(a=X, b=3 * X)["difference"], 2 * X)
  report = harness.compare(wrapper, lambda module: module.subtract(a=X, b=3 * X), "iree_vmla")
  assert report and report["iree_vmla"].route == "saved_model"
  with pytest.raises(ValueError, match="has no signature 'add'"):
    tf_utils.SignatureDefSavedModelWrapper(saved_model, {"serve"}, "add")


def test_traces_a_subclass_that_brings_its_own_methods():
  class ByHand(tf_utils.CompiledModule):
    def apply(self, x):
      return 2 * x

  module = ByHand("ByHand", tf_utils.BackendInfo("tf", "by_hand"), {"apply": "apply.bin"})
  trace = tf_test_utils.Trace(module, print)
  tf_test_utils.TracedModule(module, trace).apply(X)
  np.testing.assert_array_equal(trace.calls[0].outputs, [2 * X])
  assert (trace.module_name, trace.compiled_paths) == ("ByHand", {"apply": "apply.bin"})
