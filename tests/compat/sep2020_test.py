import numpy as np
import pytest
import tensorflow.compat.v2 as tf
from iree import runtime

from pyiree.tf.support import module_utils, tf_test_utils, tf_utils
from tests import harness
from tests.compat.models import Tally, X, bare_module


def tally_test():
  @tf_test_utils.compile_module(Tally, exported_names=["add", "read"])
  class TallyTest(tf_test_utils.TracedModuleTestCase):
    def test_adds(self):
      def adds(module):
        module.add(tf_utils.uniform([4]))
        module.read(atol=1e-6)

      self.compare_backends(adds)

  return TallyTest


def test_passes_on_iree(run):
  assert run(tally_test(), target_backends="tf,iree_vmla") == []


def test_fails_on_a_wrong_backend(run):
  (problem,) = run(tally_test(), target_backends="off_by_one")
  assert "off_by_one disagrees with tf on call 2" in problem


@pytest.mark.parametrize(
  "names, file",
  [
    (["iree_vmla"], "iree_vmla/compiled.vmfb"),
    (["iree_vmla", "iree_llvmjit"], "compiled__iree_vmla__iree_llvmjit.vmfb"),
  ],
)
def test_compiles_an_instance_to_a_program_that_runs(names, file, tmp_path):
  module = bare_module()
  module.scale.assign(3.0)
  infos = [tf_utils.BackendInfo(name) for name in names]
  blob, path = tf_utils.compile_tf_module(module, infos, artifacts_dir=str(tmp_path))
  assert path == str(tmp_path / file)
  assert (tmp_path / file).read_bytes() == blob
  assert (tmp_path / "tf_input.mlir").exists() and (tmp_path / "iree_input.mlir").exists()
  assert (b"embedded-elf" in blob) == ("iree_llvmjit" in names)
  loaded = runtime.load_vm_flatbuffer(blob, driver="local-sync")
  np.testing.assert_array_equal(loaded.apply(X).to_host(), 3 * X)


def test_a_program_needs_iree_a_signature_and_ops_that_compile():
  vmla = [tf_utils.BackendInfo("iree_vmla")]
  with pytest.raises(ValueError, match="tf is not an IREE backend"):
    tf_utils.compile_tf_module(Tally(), [tf_utils.BackendInfo("tf")])
  module = tf.Module()
  module.f = tf.function(lambda x: x)
  with pytest.raises(ValueError, match="Give it an input_signature"):
    tf_utils.compile_tf_module(module, vmla)
  with pytest.raises(module_utils.BackendError, match="unsupported"):
    tf_utils.compile_tf_module(harness.module_of(tf.as_string, tf.TensorSpec([]))(), vmla)


def test_traces_by_hand():
  def adds(module):
    module.add(X)
    module.read()

  traces = []
  for cls, name in [
    (tf_utils.TfCompiledModule, "tf"),
    (tf_utils.IreeCompiledModule, "iree_vmla"),
    (tf_utils.IreeCompiledModule, "off_by_one"),
  ]:
    module = cls(Tally, tf_utils.BackendInfo(name)).create_reinitialized()
    traces.append(tf_test_utils.Trace(module, adds))
    adds(tf_test_utils.TracedModule(module, traces[-1]))
  assert tf_test_utils.Trace.compare_traces(traces[0], traces[1])
  assert not tf_test_utils.Trace.compare_traces(traces[0], traces[2])
