import numpy as np
import pytest
import tensorflow.compat.v2 as tf

from pyiree.tf.support import tf_test_utils
from pyiree_tf_support.backends import registry
from pyiree_tf_support.compat.fan_out import FanOut, MultiResults
from pyiree_tf_support.support.run import RUN
from tests import harness
from tests.compat.models import Tally, X, bare_module

BackendInfo = tf_test_utils.BackendInfo


@pytest.fixture(autouse=True)
def only_built_in_and_wrong_backends(monkeypatch):
  kept = {*registry.BUILT_IN, "off_by_one"}
  for name in registry.registrations().keys() - kept:
    monkeypatch.delitem(RUN.part(registry.Registry), name)
  yield
  for name in registry.registrations().keys() - kept:
    del RUN.part(registry.Registry)[name]


def tally_test(backends):
  @tf_test_utils.compile_modules(backends, tally=Tally, bare=(bare_module, ["apply"]))
  class TallyTest(tf_test_utils.SavedModelTestCase):
    def test_adds(self):
      tally = self.modules.tally.all
      tally.add(tf.constant(X))
      results = tally.read().print().assert_all_close().assert_all_equal()
      self.assertAllEqual(results.tf, X)

    def test_each_backend_has_its_own_fresh_state(self):
      self.modules.tally.tf.add(X)
      first, second, *_ = self.modules.tally.all.read()
      self.assertNotAllClose(first, second)

    def test_factory(self):
      self.modules.bare.all.apply(X).assert_all_close(rtol=1e-5)

  return TallyTest


def backends_of(run, declared, **flag_values):
  @tf_test_utils.compile_modules(declared, tally=Tally)
  class Test(tf_test_utils.SavedModelTestCase):
    def test_keeps_its_modules(self):
      Test.seen = self.modules.tally

  assert run(Test, **flag_values) == []
  assert Test.seen._fields == tuple(Test.compiled_modules["tally"])
  return Test.seen


def test_passes_on_iree_and_keeps_flat_artifacts(run, tmp_path):
  assert run(tally_test(["tf", "iree_vmla"]), artifacts_dir=None, debug_dir=str(tmp_path)) == []
  kept = {path.name for path in (tmp_path / "TallyTest").iterdir()}
  assert {"raw_vmvx.mlir", "input_vmvx.mlir", "compiled_vmvx.vmfb"} <= kept


def test_fails_on_a_wrong_backend(run):
  problems = run(tally_test(["tf", "off_by_one"]))
  assert len(problems) == 2
  assert all("off_by_one against tf, at output: 4 of 4 elements differ" in p for p in problems)


@pytest.mark.parametrize(
  "declared, flag_values, environment, expected",
  [
    (["tf"], {}, {}, "tf tf_also"),
    (["tf", "iree_vmla", "tf", "iree_vmla"], {}, {}, "tf iree_vmla"),
    (["iree_vmla"], {}, {}, "iree_vmla tf"),
    (["tf"], {}, {"IREE_OVERRIDE_BACKENDS": "tf,iree_vmla"}, "tf iree_vmla"),
    (None, {"override_backends": ["tf"]}, {"IREE_OVERRIDE_BACKENDS": "iree_vmla"}, "tf tf_also"),
    (None, {"target_backends": ["iree_vmvx", "tf_eager"]}, {}, "tf iree_vmvx tf_eager"),
    (None, {}, {"IREE_AVAILABLE_BACKENDS": "tf,iree_vmla"}, "tf iree_vmla"),
    (
      ["tf", "iree_vmla", "iree_cuda"],
      {},
      {"IREE_AVAILABLE_BACKENDS": "tf,iree_vmvx"},
      "tf iree_vmla",
    ),
  ],
)
def test_chooses_backends(run, monkeypatch, declared, flag_values, environment, expected):
  for name, value in environment.items():
    monkeypatch.setenv(name, value)
  assert backends_of(run, declared, **flag_values)._fields == tuple(expected.split())


def test_the_default_backends_are_those_of_the_time():
  assert tf_test_utils.get_override_backends() is None
  names = [info.name for info in tf_test_utils.get_available_backends()]
  assert names[:4] == ["tf", "tf_also", "iree_vmla", "iree_llvmjit"]


def test_selects_backends_by_either_name_or_by_pattern(run):
  tally = backends_of(run, ["tf", "tf_also", "iree_vmla"])
  assert tally.iree_vmvx is tally.iree_vmla
  assert tally.multi("^tf").read().assert_all_equal()._fields == ("tf", "tf_also")
  with pytest.raises(AssertionError, match="Nothing was compared"):
    tally.multi("iree").read().assert_all_close()
  with pytest.raises(AttributeError, match="matches none"):
    tally.multi("cuda")
  with pytest.raises(AttributeError, match="tflite is not among"):
    _ = tally.tflite
  with pytest.raises(ValueError, match="does not fit"):  # Every backend rejects it.
    tally.all.add(X[:2])


def test_an_expected_error_cannot_hide_a_backend_that_disagrees():
  def reject():
    raise ValueError("no")

  with pytest.raises(AssertionError, match="b: returned a result"):
    FanOut({"a": reject, "b": lambda: X})()


def test_a_method_may_have_the_name_of_one_of_ours():
  def build():
    module = tf.Module()
    module.reinitialize = tf.function(lambda: 7, input_signature=[])
    return module

  assert FanOut({"tf": BackendInfo("tf").compile(build)}).reinitialize().tf == 7


@pytest.mark.parametrize(
  "values",
  [
    [X, X + np.float32(5e-6)],  # Within the dtype's default, but not apr2020's.
    [np.ones(3), np.float64(1)],
    [X, X.astype(np.float64)],
    [np.float64(1), np.float64(1 + 1.5e-6), np.float64(1 - 1.5e-6)],  # Only the last pair.
  ],
)
def test_every_pair_is_compared_strictly(values):
  with pytest.raises(AssertionError, match="disagree"):
    MultiResults.of(dict(zip("abc", values, strict=False))).assert_all_close()


def test_equal_means_equal():
  results = MultiResults.of({"a": X, "b": np.nextafter(X, 9)}).assert_all_close()
  with pytest.raises(AssertionError, match="disagree"):
    results.assert_all_equal()


def test_adds_a_backend_from_the_old_fields(run):
  BackendInfo.add(
    name="mine",
    CompiledModule=tf_test_utils.IreeCompiledModule,
    iree_driver="vmla",
    iree_compiler_targets=["vmla"],
  )
  assert tuple(BackendInfo.ALL["mine"]) == (
    "mine",
    tf_test_utils.IreeCompiledModule,
    "local-task",
    ["vmvx"],
  )
  assert BackendInfo.ALL["mine"] in tf_test_utils.get_available_backends()
  assert run(tally_test(["tf", BackendInfo.ALL["mine"]])) == []


def test_an_added_class_is_really_used(run):
  class Doubling(tf_test_utils.TfCompiledModule):
    def instantiate(self):
      instance = super().instantiate()
      if self.ctor is bare_module:
        instance.apply = lambda x: 4 * x
      return instance

  BackendInfo.add(
    name="doubling", CompiledModule=Doubling, iree_driver=None, iree_compiler_targets=None
  )
  (problem,) = run(tally_test(["tf", "doubling"]))
  assert "doubling against tf" in problem
  with pytest.raises(TypeError, match="only @compile_modules can run"):
    harness.compare(bare_module, lambda module: module.apply(X), "doubling")


def test_saves_loads_and_compiles(tmp_path, monkeypatch):
  tf.saved_model.save(bare_module(), str(tmp_path / "saved"))
  loaded = tf_test_utils.load_tf_module(tmp_path / "saved")
  assert getattr(loaded, tf_test_utils.ORIGNAL_SAVED_MODEL_PATH_ATTR) == str(tmp_path / "saved")
  monkeypatch.setattr(tf_test_utils, "global_debug_dir", str(tmp_path))
  blob = tf_test_utils.save_and_compile_tf_module(loaded, ["apply"], ["vmla"])
  assert (tmp_path / "compiled_vmla.vmfb").read_bytes() == blob
  assert "stablehlo.multiply" in (tmp_path / "input_vmla.mlir").read_text()


def test_mistakes_in_the_decorator_are_named():
  with pytest.raises(TypeError, match="Give each module a name"):
    tf_test_utils.compile_modules(Tally)
  with pytest.raises(TypeError, match="subclass of SavedModelTestCase"):
    tf_test_utils.compile_modules(tally=Tally)(tf.test.TestCase)
  with pytest.raises(ValueError, match="two modules named tally"):
    tf_test_utils.compile_modules(tally=Tally)(tally_test(None))
