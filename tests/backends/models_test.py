"""Each kind of model, and the state that each test starts from."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from e2e.simple_stateful_test import Counter
from pyiree_tf_support import module_utils, tf_test_utils, tf_utils
from tests.harness import compare, module_of, statuses

TARGETS = "tf,tf_eager,iree_vmvx,tflite"


def dense_model():
  inputs = keras.Input([3])
  return keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Dropout(0.5)(inputs)))


def sequential_model():
  return keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])


class Subclassed(keras.Model):
  def __init__(self):
    super().__init__()
    self.dense = keras.layers.Dense(2)

  def call(self, x):
    return self.dense(x)


@pytest.mark.parametrize("source", [dense_model, sequential_model, Subclassed])
def test_keras_models_have_the_same_weights_everywhere(source):
  def predicts(module):
    module.predict(tf_utils.uniform([2, 3]))
    module(tf_utils.uniform([2, 3]))

  report = compare(source, predicts, TARGETS)
  assert report, report


def test_construction_that_is_not_deterministic_is_caught():
  def build():
    offset = np.random.default_rng().normal(size=2).astype(np.float32)
    return module_of(lambda x: x + offset, tf.TensorSpec([2]))()

  assert statuses(compare(build, lambda m: m.f([0, 0]), "tf")) == {"tf": "mismatch"}


def test_an_instance_keeps_its_owners_weights_and_follows_them():
  counter = Counter()
  for start in (5.0, 7.0):
    counter.count.assign([start])

    def counts(module, start=start):
      module.increment()
      assert module.get_count() == start + 1

    assert compare(counter, counts, TARGETS)
    assert counter.count.numpy() == start


def test_a_saved_model_by_object_graph_and_by_signature(tmp_path):
  counter = Counter()
  counter.count.assign([10.0])
  tf.saved_model.save(counter, str(tmp_path), signatures={"bump": counter.increment_by_max})

  def counts(module):
    module.increment_by(value=[2.0])
    assert module.get_count() == 12

  assert compare(tmp_path, counts, TARGETS)

  def bumps(module):
    assert module.bump(a=[1.0], b=[3.0]) == {"output_0": 3} == module.bump([3.0], [2.0])

  def by_signature(name):
    return tf_test_utils.compile_tf_signature_def_saved_model(
      tmp_path, {"serve"}, "Saved", name, ["b", "a"], ["output_0"]
    )

  assert compare(by_signature("bump"), bumps, TARGETS)
  with pytest.raises(ValueError, match=r"no signature 'predict'. It has \['bump'\]"):
    compare(by_signature("predict"), bumps)


def test_a_version_1_saved_model(tmp_path):
  v1 = tf.compat.v1
  with tf.Graph().as_default(), v1.Session() as session:
    x = v1.placeholder(tf.float32, [2])
    y = x * v1.get_variable("w", initializer=[2.0, 3.0])
    session.run(v1.global_variables_initializer())
    v1.saved_model.simple_save(session, str(tmp_path / "old"), {"x": x}, {"y": y})
  modules = tf_test_utils.compile_tf_signature_def_saved_model(
    tmp_path / "old", {"serve"}, "Old", "serving_default", ["x"], ["y"]
  )

  def serves(module):
    assert module.serving_default(x=[1.0, 2.0])["y"].tolist() == [2, 6]

  report = compare(modules, serves, "iree_vmvx,tflite")
  assert report, report


class Tables(tf.Module):
  def __init__(self):
    self.seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

  @tf.function(input_signature=[tf.TensorSpec([1], tf.int64)])
  def count(self, key):
    self.seen.insert(key, self.seen.lookup(key) + 1)
    return self.seen.lookup(key)


def test_state_outside_variables_is_reset_too():
  def counts(module):
    assert [module.count([7]), module.count([7])] == [1, 2]

  for _ in range(2):
    assert statuses(compare(Tables, counts, "tf_eager,iree_vmvx")) == {
      "tf_eager": "match",
      "iree_vmvx": "unsupported",
    }


def test_tracing_does_not_move_the_trace_functions_generators():
  def build():
    module = tf.Module()
    module.f = tf.function(lambda x: x + np.float32(np.random.random() * 0))
    return module

  def draws(module):
    for _ in range(2):
      module.f(tf_utils.uniform([2]) + tf.random.uniform([2]))

  assert compare(build, draws, "iree_vmvx")


def test_modules_are_built_lazily_once_for_each_comparison_and_kept_apart():
  built = []

  def build(offset):
    built.append(offset)
    return module_of(lambda x: x + offset, tf.TensorSpec([]))()

  modules = [tf_test_utils.compile_tf_module(functools.partial(build, n)) for n in (1, 2, 1)]
  assert not built
  seen = []
  for compiled in modules:
    assert compare(compiled, lambda m: seen.append(float(m.f(0))), "iree_vmvx")
  assert built == [1, 2, 1] and seen == [1, 1, 2, 2, 1, 1]


@pytest.mark.parametrize(
  ("cls", "name"),
  [
    (module_utils.TfCompiledModule, "tf"),
    (module_utils.TfCompiledModule, "tf_xla"),
    (module_utils.IreeCompiledModule, "iree_vmla"),
    (module_utils.TfLiteCompiledModule, "tflite"),
  ],
)
def test_a_compiled_module_has_its_own_state(cls, name):
  first = cls(Counter, module_utils.BackendInfo(name))
  first.increment()
  second = first.create_reinitialized()
  second.increment_by([5.0])
  first.increment()
  assert (first.get_count(), second.get_count()) == (2, 5)
  first.reinitialize()
  assert (first.get_count(), second.get_count()) == (0, 5)
  with pytest.raises(AttributeError, match="Did you mean increment"):
    first.incremen()


def test_two_modules_in_one_folder_keep_their_own_programs(tmp_path):
  info = module_utils.BackendInfo("iree_vmvx")
  sources = [module_of(lambda n=n: tf.constant(n)) for n in (1, 2)]
  modules = [
    module_utils.IreeCompiledModule.create_from_class(s, info, (), tmp_path) for s in sources
  ]
  assert [module.f() for module in modules] == [1, 2]


@pytest.mark.parametrize(
  ("source", "names", "message"),
  [
    (Counter, ["get_cont"], "Did you mean get_count"),
    (tf.Module, [], "has no tf.function to call"),
    ("/no/such/model", [], "is not a SavedModel"),
  ],
)
def test_a_model_that_cannot_be_used_says_why(source, names, message):
  with pytest.raises(ValueError, match=message):
    compare(tf_test_utils.compile_tf_module(source, names), lambda m: None)


def test_the_path_of_a_keras_file_is_a_model(tmp_path):
  model = sequential_model()
  model.save(tmp_path / "net.keras")
  x = np.float32([[1, 2, 3]])

  def predicts(module):
    np.testing.assert_allclose(module.predict(x), model(x), atol=1e-5)

  assert compare(tf_test_utils.compile_tf_module(tmp_path / "net.keras"), predicts, "tflite")


def test_the_path_of_another_file_is_refused(tmp_path):
  (tmp_path / "net.tflite").write_text("compiled")
  with pytest.raises(ValueError, match="is compiled already"):
    tf_test_utils.compile_tf_module(tmp_path / "net.tflite")


def test_only_exported_names_can_be_called():
  modules = tf_test_utils.compile_tf_module(Counter, ["get_count"])
  assert compare(modules, lambda m: m.get_count(), "iree_vmvx")
  assert "no exported tf.function increment" in str(compare(modules, lambda m: m.increment(), "tf"))


def test_a_model_that_its_owner_rebuilds_is_tested_as_it_now_is(tmp_path):
  def result(modules):
    seen = []
    assert compare(modules, lambda m: seen.append(m.f([1.0])[0]), "tflite")
    return seen[0]

  module = tf.Module()
  by_folder = tf_test_utils.compile_tf_module(tmp_path)
  for offset in (1.0, 2.0):
    module.f = module_of(lambda x, n=offset: x + n, tf.TensorSpec([1]))().f
    tf.saved_model.save(module, str(tmp_path))
    assert result(tf_test_utils.compile_tf_module(module)) == result(by_folder) == 1 + offset


def test_a_keras_instance_keeps_its_signature_and_follows_new_layers():
  model, x = sequential_model(), np.ones((1, 3), np.float32)
  model.predict(x, verbose=0)
  for width in (2, 5):

    def predicts(module, width=width):
      assert module(x, training=False).shape == (1, width)

    report = compare(model, predicts, "iree_vmvx")
    assert report and report["iree_vmvx"].route == "saved_model"
    model.add(keras.layers.Dense(5))
  assert "so it must be False" in str(compare(model, lambda m: m(x, training=True), "tf"))


def test_assigning_behind_a_comparisons_back_is_refused_and_is_not_undone():
  counter = Counter()
  modules = tf_test_utils.compile_tf_module(lambda: counter)

  def meddles(module):
    counter.count.assign([50.0])
    module.increment()
    assert module.get_count() == 1

  assert compare(modules, meddles, "tflite").problems and counter.count.numpy() == 50
  assert compare(modules, lambda m: np.testing.assert_equal(m.get_count(), [50]), "tflite")


def test_op_by_op_results_are_matched_by_name():
  class Doubles(tf.Module):
    @staticmethod
    @tf.function
    def f(values):
      return {name: value * 2 for name, value in values.items()}

    @tf.function
    def g(self, x):
      return {"eager" if tf.executing_eagerly() else "graph": x}

  one, two = np.float32(1), np.float32(2)
  assert compare(
    Doubles, lambda m: (m.f({"a": one, "b": two}), m.f({"b": two, "a": one})), "tf_eager"
  )
  assert "op by op it returns" in str(compare(Doubles, lambda m: m.g(one), "tf_eager"))
