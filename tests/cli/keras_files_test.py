"""A Keras file runs no code unasked, and means what it meant to the Keras that saved it."""

import importlib.util
import json
import os
import sys
import warnings
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from pyiree_tf_support import tf_test_utils
from tests import harness

pytestmark = pytest.mark.usefixtures("cli")  # For its empty folder, which Python imports from.
ON_TF = "--target_backends=tf_eager"
X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
MARKER = """
open("imported", "w").close()

def same(x, *args, **kwargs):
  return x
"""


def named(module, name):
  return {"module": module, "class_name": "function", "config": name, "registered_name": "function"}


def save(package, file, *layers, shape=(3,)):
  x = y = package.Input(shape)
  for layer in layers:
    y = layer(y)
  model = package.Model(x, y)
  with warnings.catch_warnings(action="ignore"):
    model.save(file)
  return model


def edit_last_layer(file, change):
  def edited(text):
    model = json.loads(text)
    change(model["config"]["layers"][-1])
    return json.dumps(model)

  if file.endswith(".h5"):
    with h5py.File(file, "r+") as stored:
      stored.attrs["model_config"] = edited(stored.attrs["model_config"])
    return
  with zipfile.ZipFile(file) as archive:
    members = {name: archive.read(name) for name in archive.namelist()}
  members["config.json"] = edited(members["config.json"])
  with zipfile.ZipFile(file, "w") as archive:
    for name, content in members.items():
      archive.writestr(name, content)


def load(file, *custom_objects, **options):
  return tf_test_utils.load_model(file, custom_objects, **options)()


@pytest.fixture
def marker():
  """A module that leaves a file when it is imported."""
  Path("marker.py").write_text(MARKER)
  importlib.invalidate_caches()
  yield Path("imported")
  sys.modules.pop("marker", None)


@pytest.fixture
def without_tf_keras(monkeypatch):
  find = importlib.util.find_spec
  monkeypatch.setattr(
    importlib.util,
    "find_spec",
    lambda name, *rest: None if name == "tf_keras" else find(name, *rest),
  )


def as_activation(layer):
  layer["config"]["activation"] = named("marker", "same")


def as_initializer(layer):
  layer["config"]["kernel_initializer"] = {"module": "marker", "class_name": "same", "config": {}}


def as_lambda(layer):
  function = {"function": named("marker", "same"), "function_type": "function"}
  shape = {"output_shape": None, "output_shape_type": "raw"}
  layer.update(class_name="Lambda", config={"name": "last", **function, **shape})


def as_nested_layer(layer):
  inner = dict(layer, config={**layer["config"], "activation": named("marker", "same")})
  layer.update(class_name="TimeDistributed", config={"name": "outer", "layer": inner})


@pytest.mark.parametrize("change", [as_activation, as_initializer, as_lambda, as_nested_layer])
@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
@pytest.mark.parametrize("package", [tf_keras, keras])
def test_a_file_cannot_import_a_module(cli, marker, package, file, change):
  save(package, file, package.layers.Dense(2, name="last"))
  edit_last_layer(file, change)
  cli("check", file, ON_TF).refused("'last' needs marker.same", "--allow_code", "--custom_objects")
  assert not marker.exists()


def test_a_named_function_runs_when_it_is_allowed_or_given(marker):
  model = save(tf_keras, "m.keras", tf_keras.layers.Activation("linear"))
  edit_last_layer("m.keras", as_lambda)
  np.testing.assert_array_equal(load("m.keras", allow_code=True)(X), model(X))
  assert marker.exists()
  np.testing.assert_array_equal(load("m.keras", "marker.py")(X), model(X))


@pytest.mark.parametrize(
  ("module", "name"),
  [
    ("builtins", "print"),
    ("keras.utils", "set_random_seed"),
    ("keras.src.utils.generic_utils", "func_load"),
    ("keras.src.utils.generic_utils", "os.getcwd"),
    ("tensorflow.python.framework.load_library", "load_library"),
  ],
)
def test_a_file_cannot_call_what_is_imported_already(module, name):
  save(tf_keras, "m.keras", tf_keras.layers.Dense(2))
  edit_last_layer("m.keras", lambda layer: layer["config"].update(activation=named(module, name)))
  with pytest.raises(ValueError, match=f"{name}, which is code.*--allow_code"):
    load("m.keras")


@pytest.mark.parametrize(
  ("kind", "settings"),
  [
    ("TFOpLambda", {"function": "load_op_library"}),
    ("TFOpLambda", {"function": "io.read_file"}),
    ("SlicingOpLambda", {"function": "py_function"}),
    ("ClassMethod", {"cls_symbol": "saved_model.load", "method_name": "__call__"}),
    ("InstanceProperty", {"attr_name": "__class__"}),
  ],
)
def test_an_op_layer_holds_only_an_op(kind, settings):
  save(tf_keras, "m.h5", tf.sin)
  edit_last_layer("m.h5", lambda layer: layer.update(class_name=kind, config=settings))
  with pytest.raises(ValueError, match="which is code.*--allow_code"):
    load("m.h5")


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_tensorflows_own_functions_need_no_flag(file):
  dense = tf_keras.layers.Dense(3, tf.nn.leaky_relu, kernel_initializer=tf.ones_initializer())
  layers = [dense, lambda x: tf.abs(x)[:, 1:] * 2, tf.RaggedTensor.from_tensor, lambda x: x.values]
  model = save(tf_keras, file, *layers)
  np.testing.assert_array_equal(load(file)(X), model(X))


def test_keras_3s_own_functions_need_no_flag_and_a_loss_is_not_loaded():
  model = save(keras, "m.keras", keras.layers.Lambda(keras.ops.abs), lambda x: keras.ops.sin(x) * 2)
  model.compile(loss=lambda right, got: right - got)
  with warnings.catch_warnings(action="ignore"):
    model.save("m.keras")
  np.testing.assert_array_equal(load("m.keras")(X), model(X))


LAYER = """
{imports}

class Shifted({base}):
  def build(self, shape):
    self.inner = {dense}(3)

  def call(self, x):
    return self.inner(x) + 1
"""


@pytest.mark.parametrize(
  ("imports", "prefix"),
  [
    ("import tensorflow as tf", "tf.keras.layers."),
    ("from tensorflow import keras", "keras.layers."),
    ("from tensorflow.keras.layers import Dense, Layer", ""),
    ("import tensorflow.keras.layers as L", "L."),
    ("from keras import layers", "layers."),
    ("from neighbour import tf", "tf.keras.layers."),
  ],
)
def test_custom_objects_for_a_keras_2_model_get_keras_2(imports, prefix):
  own = {"__name__": "gone"}
  old = "tf_keras.layers."
  exec(LAYER.format(imports="import tf_keras", base=f"{old}Layer", dense=f"{old}Dense"), own)
  model = save(tf_keras, "m.h5", own["Shifted"]())
  Path("neighbour.py").write_text("import tensorflow as tf")
  code = LAYER.format(imports=imports, base=f"{prefix}Layer", dense=f"{prefix}Dense")
  Path("own.py").write_text(code)
  np.testing.assert_array_equal(load("m.h5", "own.py")(X), model(X))
  assert tf.keras.Model is keras.Model


@pytest.mark.parametrize(
  ("make", "phrase"),
  [
    (lambda layers: layers.Dense(2, "hard_sigmoid"), "hard_sigmoid of Dense"),
    (lambda layers: layers.Activation("hard_sigmoid"), "hard_sigmoid of Activation"),
    (lambda layers: layers.Softmax([1, 2]), "axes of Softmax"),
    (lambda layers: layers.UnitNormalization([1, 2]), "axes of UnitNormalization"),
    (lambda layers: layers.Masking(), "mask of Masking"),
  ],
)
def test_what_keras_3_would_misread_asks_for_tf_keras(cli, without_tf_keras, make, phrase):
  save(tf_keras, "m.h5", make(tf_keras.layers), shape=(2, 3))
  cli("check", "m.h5", ON_TF).refused(phrase, "pip install tf_keras")


def test_a_plain_keras_2_file_needs_no_tf_keras(without_tf_keras):
  layers = tf_keras.layers
  model = save(tf_keras, "m.h5", layers.Dense(2, "relu"), layers.BatchNormalization())
  loaded = load("m.h5")
  assert isinstance(loaded, keras.Model)
  np.testing.assert_allclose(loaded([X]), model(X), 1e-6)


@pytest.mark.slow
def test_a_saved_model_with_a_keras_2_optimizer_asks_for_tf_keras(tmp_path):
  module = tf.Module()
  module.weight = tf.Variable(1.0)
  module.optimizer = tf_keras.optimizers.legacy.Adam()
  module.optimizer.apply_gradients([(tf.constant(1.0), module.weight)])
  tf.saved_model.save(module, tmp_path / "saved")
  code = """
    import sys
    sys.modules["tf_keras"] = None
    from pyiree_tf_support.cli.main import main
    main(["check", sys.argv[1]])
  """
  process = harness.start_python(code, str(tmp_path / "saved"), folder=tmp_path)
  assert "pip install tf_keras" in process.communicate()[0]


# It has the toolkit's three scopes, and its habit of setting a variable.
TOOLKIT = """
import contextlib, os, types, tf_keras
os.environ["TF_USE_LEGACY_KERAS"] = "1"

def part(**scope):
  return types.SimpleNamespace(keras=types.SimpleNamespace(**scope))

classes = {"QuantizeLayer": tf_keras.layers.ReLU}
quantization = part(quantize_scope=lambda: tf_keras.utils.custom_object_scope(classes))
sparsity = part(prune_scope=contextlib.nullcontext)
clustering = part(cluster_scope=contextlib.nullcontext)
"""


def test_a_quantisation_aware_file_names_its_toolkit_and_uses_it(cli, monkeypatch):
  name = "tensorflow_model_optimization"
  model = save(tf_keras, "m.h5", tf_keras.layers.ReLU())
  edit_last_layer("m.h5", lambda layer: layer.update(class_name="QuantizeLayer"))
  monkeypatch.setitem(sys.modules, name, None)
  cli("check", "m.h5").refused("quantisation-aware", "pip install tensorflow-model-optimization")
  del sys.modules[name]
  Path(f"{name}.py").write_text(TOOLKIT)
  importlib.invalidate_caches()
  np.testing.assert_array_equal(load("m.h5")(X), model(X))
  assert "TF_USE_LEGACY_KERAS" not in os.environ


def test_an_op_layer_is_checked_under_its_registered_name_too():
  def as_renamed_op_layer(layer):
    as_lambda(layer)
    layer["config"]["function"] = {
      "module": "keras.src.layers.core.tf_op_layer",
      "class_name": "Renamed",
      "registered_name": "TFOpLambda",
      "config": {"function": "as_string"},
    }

  save(tf_keras, "m.keras", tf_keras.layers.Activation("linear"))
  edit_last_layer("m.keras", as_renamed_op_layer)
  assert load("m.keras")(X).dtype == tf.string
  edit_last_layer(
    "m.keras", lambda layer: layer["config"]["function"]["config"].update(function="print")
  )
  with pytest.raises(ValueError, match="tf.print, which is code"):
    load("m.keras")


def test_a_layer_that_is_a_graph_node_holds_only_an_op_without_effects():
  def as_node(op):
    node = {"name": "op", "op": op, "input": ["x"], "attr": {"T": {"type": "DT_FLOAT"}}}
    return lambda layer: layer.update(
      class_name="TensorFlowOpLayer", config={"name": "last", "node_def": node, "constants": {}}
    )

  save(tf_keras, "m.h5", tf_keras.layers.Activation("linear", name="last"))
  edit_last_layer("m.h5", as_node("Abs"))
  np.testing.assert_array_equal(load("m.h5")(X), np.abs(X))
  for op in ("PyFunc", "WriteFile"):
    edit_last_layer("m.h5", as_node(op))
    with pytest.raises(ValueError, match=f"{op}, which is code.*--allow_code"):
      load("m.h5")


def test_hdf5_under_the_suffix_keras_is_loaded_and_checked(marker):
  """Up to Keras 2.12, that is what `model.save("m.keras")` wrote."""
  model = save(tf_keras, "m.h5", tf_keras.layers.Dense(2))
  Path("m.keras").write_bytes(Path("m.h5").read_bytes())
  np.testing.assert_array_equal(load("m.keras")(X), model(X))
  edit_last_layer("m.h5", as_activation)
  Path("m.h5").replace("m.keras")
  with pytest.raises(ValueError, match="needs marker.same"):
    load("m.keras")
  assert not marker.exists()


def test_the_cause_is_named_where_a_nested_model_has_a_custom_loss(cli):
  def own_loss(right, given):
    return keras.ops.mean(right - given)

  own_loss.__module__ = "__main__"  # As in a training script.
  inner = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
  inner.compile("sgd", own_loss)
  save(keras, "nested.keras", inner)
  cli("check", "nested.keras", ON_TF).refused("Could not locate function 'own_loss'")
