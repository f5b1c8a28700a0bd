"""A comparison tests the model as it is now, and the compiler that is installed now."""

import itertools
import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from e2e.simple_stateful_test import Counter
from pyiree_tf_support import module_utils, tf_test_utils
from pyiree_tf_support.backends.iree import tools
from tests.harness import compare, module_of, statuses

X = np.float32([[-1, 2, -3]])


def answers(source, call=lambda m: m.f(X), targets="iree_vmvx"):
  """Returns what the reference and then the target gave, once each."""
  seen = []
  report = compare(source, lambda m: seen.append(call(m)), targets)
  assert len(seen) == 2, report
  return seen


def sequential():
  return keras.Sequential([keras.Input([3], batch_size=1), keras.layers.Dense(8)])


@pytest.mark.parametrize(
  "change",
  [
    lambda model: setattr(model.layers[0], "activation", keras.activations.relu),
    lambda model: model.quantize("int8"),
  ],
  ids=["activation", "quantize"],
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_keras_instance_is_followed(change, wrapped):
  model = sequential()
  source, call = model, lambda m: m.predict(X)
  if wrapped:  # A `tf.function` would keep the trace that the first comparison caused.
    source, call = module_of(lambda x: model(x), tf.TensorSpec([1, 3]))(), lambda m: m.f(X)
  before = answers(source, call)[0]
  change(model)
  for answer in answers(source, call):
    assert not np.array_equal(answer, before)
    np.testing.assert_allclose(answer, model(X), atol=1e-5)


class Configured(tf.Module):
  weight, constant, shared = 1.0, 0.0, True

  def __init__(self):
    self.first = tf.Variable(self.weight)
    self.second = self.first if self.shared else tf.Variable(self.weight)

  @tf.function(input_signature=[])
  def bump(self):
    self.second.assign_add(1.0)

  @tf.function(input_signature=[])
  def read(self):
    return self.first + self.constant

  @tf.function
  def plus(self, x):
    return x + self.constant


@pytest.mark.parametrize(
  ("name", "value", "expected"), [("weight", 5.0, 6), ("constant", 7.0, 9), ("shared", False, 1)]
)
def test_a_class_is_built_again(monkeypatch, name, value, expected):
  def call(module):
    module.bump()
    return module.read()

  assert answers(Configured, call) == [2, 2]
  monkeypatch.setattr(Configured, name, value)
  assert answers(Configured, call) == [expected] * 2


def test_a_method_that_the_first_comparison_did_not_call_is_checked_too(monkeypatch):
  modules = tf_test_utils.compile_tf_module(type("Own", (Configured,), {}))
  answers(modules, lambda m: m.bump())
  monkeypatch.setattr(Configured, "constant", 3.0)
  assert answers(modules, lambda m: m.plus(np.float32(1))) == [4, 4]


def test_a_dtype_policy_is_followed():
  assert answers(sequential, lambda m: m.predict(X))[1].dtype == np.float32
  keras.config.set_dtype_policy("float64")
  try:
    assert answers(sequential, lambda m: m.predict(X), "tf_eager")[0].dtype == np.float64
  finally:
    keras.config.set_dtype_policy("float32")


def test_a_model_that_has_not_changed_keeps_its_programs():
  first, second = (compare(Counter, lambda m: m.get_count(), "iree_vmvx") for _ in range(2))
  assert first.artifacts_dir == second.artifacts_dir


def test_modules_that_are_called_directly_follow_the_class(monkeypatch):
  own = type("Own", (Configured,), {})
  assert tf_test_utils.compile_tf_module(own).ref_module.read() == 1
  monkeypatch.setattr(own, "weight", 4.0)
  modules = tf_test_utils.compile_tf_module(own)
  modules.ref_module.bump()
  assert modules.ref_module.read() == 5


def test_a_trace_that_the_owner_made_is_the_one_that_is_tested():
  module = Configured()
  module.read()
  module.constant = 100.0  # TensorFlow ignores this now, and would export the graph without it.
  assert answers(module, lambda m: m.read()) == [module.read()] * 2 == [1, 1]


@pytest.mark.parametrize("how", ["restores", "restores and undoes", "resets", "changes a layer"])
def test_a_trace_function_that_changes_the_model_is_refused(tmp_path, how):
  counter, model = Counter(), sequential()
  checkpoint = tf.train.Checkpoint(counter)
  initial = checkpoint.write(str(tmp_path / "initial"))
  counter.count.assign([9.0])
  trained = checkpoint.write(str(tmp_path / "trained"))
  checkpoint.read(initial)

  def meddles(module):
    if how == "changes a layer":
      module.predict(X)
      model.layers[0].activation = keras.activations.relu
      return module.predict(X)
    module.increment()
    checkpoint.read(initial if how == "resets" else trained)
    module.get_count()
    if how == "restores and undoes":
      checkpoint.read(initial)

  report = compare(model if how == "changes a layer" else counter, meddles, "iree_vmvx")
  assert statuses(report) == {"iree_vmvx": "inconclusive"}
  assert "before compare_backends" in report.problems[0]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("restores", [False, True])
def test_a_restore_shows_in_a_scalar_and_after_a_sparse_update(tmp_path, sparse, restores):
  def step():
    if sparse:
      model.count.scatter_add(tf.IndexedSlices([1.0], [0]))
    else:
      model.count.assign_add(1.0)
    return model.count + 0

  model = module_of(step)()
  model.count = tf.Variable([1.0, 1.0] if sparse else 1.0)
  checkpoint = tf.train.Checkpoint(model)
  path = checkpoint.write(str(tmp_path / "initial"))
  report = compare(model, lambda m: (m.f(), restores and checkpoint.read(path), m.f()), "tf_eager")
  assert statuses(report) == {"tf_eager": "inconclusive" if restores else "match"}


def test_the_instance_may_be_called_after_the_last_recorded_call():
  counter = Counter()

  def with_an_oracle(module):
    counter.count.assign([0.0])
    module.increment()
    found = module.get_count()
    counter.increment()
    assert found == counter.get_count()

  assert compare(counter, with_an_oracle, "tf_eager")


def test_a_change_of_state_that_nothing_reads_gets_a_warning():
  def warnings(then):
    calls = lambda m: (m.increment(), m.get_count(), m.increment(), then(m))  # noqa: E731
    return compare(Counter, calls, "tf_eager").warnings

  assert "increment returns nothing, and no later call reads" in warnings(lambda m: None)[0]
  assert warnings(lambda m: m.get_count()) == warnings(lambda m: m.read_variables()) == []


def test_restoring_the_weights_that_it_already_has_is_harmless(tmp_path):
  counter = Counter()
  checkpoint = tf.train.Checkpoint(counter)
  path = checkpoint.write(str(tmp_path / "initial"))
  assert compare(counter, lambda m: (checkpoint.read(path), m.increment(), m.get_count()), "tflite")


@pytest.fixture
def other_compiler(tmp_path, monkeypatch):
  """A folder on IREE_TOOL_PATH, with the real compiler's launcher and links to its libraries."""
  real = os.path.dirname(tools.find_tool("iree-compile"))
  for name in ("iree-compile", "iree-lld"):
    shutil.copy(f"{real}/{name}", tmp_path)
  (tmp_path / "libIREECompiler.so").symlink_to(f"{real}/libIREECompiler.so")
  monkeypatch.setenv("IREE_TOOL_PATH", str(tmp_path))
  return tmp_path


@pytest.mark.parametrize("part", ["script", "binary", "library"])
def test_a_compiler_that_is_replaced_in_place_is_run(other_compiler, part):
  source = module_of(lambda x: x * 3, tf.TensorSpec([1, 3]))
  assert compare(source, lambda m: m.f(X), "iree_vmvx")
  path = other_compiler / ("libIREECompiler.so" if part == "library" else "iree-compile")
  times = os.stat(path)
  path.unlink()
  if part == "binary":
    shutil.copy(shutil.which("false"), path)
  else:
    path.write_text("#!/bin/sh\nkill -SEGV $$\n")
    path.chmod(0o755)
  os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
  expected = "crash" if part == "script" else "error"
  assert statuses(compare(source, lambda m: m.f(X), "iree_vmvx")) == {"iree_vmvx": expected}


def test_a_flag_file_that_changes_is_read_again(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  source = module_of(lambda x: x * 5, tf.TensorSpec([1, 3]))
  for content, status in [("--iree-opt-level=O1", "match"), ("--no-such-flag", "error")]:
    (tmp_path / "flags").write_text(content)
    report = compare(source, lambda m: m.f(X), "iree_vmvx", iree_compiler_flags=["@flags"])
    assert statuses(report) == {"iree_vmvx": status}


def test_a_representative_dataset_that_changes_is_read_again():
  samples = [X * 1e-3]
  options = {
    "optimizations": [tf.lite.Optimize.DEFAULT],
    "representative_dataset": lambda: ([tf.constant(sample)] for sample in samples),
  }
  backend = module_utils.LiteRtBackend(converter_options=options)
  module_utils.register_backend("calibrated", backend, atol=0.1, by_default=False)
  assert not compare(sequential, lambda m: m.predict(X), "calibrated")
  samples[0] = X
  assert compare(sequential, lambda m: m.predict(X), "calibrated")


class Lazy(keras.Model):
  def __init__(self):
    super().__init__()
    self.stack = keras.Sequential([keras.layers.Dense(2), keras.layers.Dropout(0.5)])

  def call(self, x):
    return self.stack(x)


def test_a_model_that_tracing_builds_or_that_never_traces_alike_is_not_refused():
  counter = itertools.count()
  counts = module_of(lambda x: x + next(counter), tf.TensorSpec([1, 3]))()
  for source, call in [(Lazy(), lambda m: m.predict(X)), (counts, lambda m: m.f(X))] * 2:
    assert compare(source, call, "iree_vmvx")
