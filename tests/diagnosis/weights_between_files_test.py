"""Whether a `.tflite` file has the weights of another, on files from the real converter."""

import functools
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from pyiree_tf_support.backends.core.opened_file import Constant, FileStep
from pyiree_tf_support.backends.litert.opened import OpenedTflite
from pyiree_tf_support.cli import main
from pyiree_tf_support.diagnosis.weights import file_pairing, pair_closeness, pair_findings
from pyiree_tf_support.diagnosis.weights.closeness import Closeness
from pyiree_tf_support.diagnosis.weights.pair_ops import OpPair
from pyiree_tf_support.diagnosis.weights.stored_weights import StoredWeights
from tests import stock_tools as stock
from tests.diagnosis import other_quantizers
from tests.diagnosis.file_pairs import budget, compared, functions_of

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(20, 32)))
IMAGES = np.float32(RANDOM.normal(size=(20, 8, 8, 4)))
K = np.float32(RANDOM.normal(size=(3, 3, 4, 32)) / 3)
W, U, NOISE = np.float32(RANDOM.normal(size=(3, 32, 32)) / 6)
B = np.float32(RANDOM.normal(size=32))
DYNAMIC = {"optimizations": [tf.lite.Optimize.DEFAULT]}
SCHEMES = {
  "float": {},
  "dynamic": DYNAMIC,
  "int8": {"samples": IMAGES},
  "int8_io": {"samples": IMAGES * 3, "io": "int8"},
  "per_tensor": {"samples": IMAGES, "_experimental_disable_per_channel": True},
  "16x8": {"samples": IMAGES, "io": "int16"},
}


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
  def convert(function, shape=(None, 32), **options):
    module = tf.Module()
    module.f = tf.function(
      lambda x: function(x), input_signature=[tf.TensorSpec(shape)], autograph=False
    )
    return stock.tflite(module, tmp_path_factory.mktemp("pair") / "m.tflite", **options)

  return convert


def cnn(x, w=W, u=U, b=B, factor=0.9, activation=tf.nn.relu, stride=1, padding="SAME", axes=(1, 2)):
  x = activation(tf.nn.conv2d(x, K, stride, padding, name="stem") + B)
  x = tf.reshape(tf.reduce_mean(x, axes), [-1, 32])
  x = tf.tanh(tf.add(tf.matmul(x, w, name="hidden"), b, name="hidden_bias")) * factor
  return tf.sigmoid(tf.matmul(tf.abs(x), u, name="head"))


@pytest.fixture(scope="module")
def cnn_file(convert):
  @functools.cache
  def unchanged(scheme):
    return convert(cnn, (None, 8, 8, 4), **SCHEMES[scheme])

  def cnn_file(scheme="float", **changes):
    if not changes:
      return unchanged(scheme)
    return convert(lambda x: cnn(x, **changes), (None, 8, 8, 4), **SCHEMES[scheme])

  return cnn_file


def both_ways(first, second):
  return {compared(first, second).weights, compared(second, first).weights}


def said(diagnosis):
  return "\n".join(diagnosis.lines)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_any_two_schemes_of_one_model_are_confirmed(cnn_file, scheme):
  for other in ("float", "int8"):
    assert both_ways(cnn_file(other), cnn_file(scheme)) == {"confirmed"}


def test_float16_is_confirmed_and_shows_a_small_change(tmp_path_factory, cnn_file):
  def halved(function):
    path = tmp_path_factory.mktemp("float16") / "m.tflite"
    module = tf.Module()
    module.f = tf.function(lambda x: function(x), input_signature=[tf.TensorSpec((1, 8, 8, 4))])
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
      [module.f.get_concrete_function()], module
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    path.write_bytes(converter.convert())
    return path

  sound = halved(cnn)
  assert both_ways(cnn_file(), sound) == both_ways(cnn_file("int8"), sound) == {"confirmed"}
  assert both_ways(sound, halved(lambda x: cnn(x, w=W * 1.0004))) == {"different"}


def test_a_stale_layer_is_named_in_words_for_a_file(cnn_file):
  found = compared(cnn_file(u=U + 0.2 * NOISE), cnn_file("int8"))
  assert (found.verdict, found.weights) == ("different_model", "different")
  assert (found.op_type, found.layer) == ("FULLY_CONNECTED", "head1")
  assert "It first differs in the file's FULLY_CONNECTED 'head1'" in found.lines[0]
  assert "The rest of the file is the reference's." in said(found)
  assert "--retrained" in said(found) and "source" not in said(found)


@pytest.mark.parametrize(
  ("changes", "phrase"),
  [
    ({"w": W + 0.005 * NOISE}, "weights differ by more than rounding"),
    ({"w": W[:, ::-1]}, "weights differ by more than rounding"),
    ({"w": U, "u": W}, "weights differ by more than rounding"),
    ({"b": B + 0.01}, "Its bias differs by up to 0.01"),
    ({"factor": 0.8}, "0.9 in the file, and 0.8 in the reference"),
    ({"activation": tf.nn.relu6}, "The reference has RELU6 in its place"),
    ({"stride": 2}, "Its stride h is 1 in the file, and 2 in the reference"),
    ({"padding": "VALID"}, "Its padding is SAME in the file, and VALID in the reference"),
  ],
)
def test_another_model_is_different(cnn_file, changes, phrase):
  changed = cnn_file(**changes)
  assert both_ways(changed, cnn_file()) == both_ways(changed, cnn_file("int8")) == {"different"}
  assert phrase in said(compared(changed, cnn_file("int8")))


def test_a_change_of_less_than_a_step_shows_between_two_int8_files(cnn_file):
  assert both_ways(cnn_file("int8", u=U + 0.001 * NOISE), cnn_file("int8")) == {"different"}


def gated(x, first=0, second=1):
  halves = tf.split(x @ W, 2, axis=1)
  return tf.tanh(halves[first]) * tf.sigmoid(halves[second])


@pytest.mark.parametrize(
  ("was", "now", "phrase"),
  [
    (lambda x: tf.tanh(x @ W), lambda x: tf.tanh(x @ W) @ U, "no counterpart in the reference"),
    (lambda x: tf.nn.relu(x @ W) @ U, lambda x: x @ W @ U, "lacks the reference's RELU"),
    (lambda x: x @ W - x @ U, lambda x: x @ U - x @ W, "come from other ops"),
    (gated, lambda x: gated(x, 1, 0), "the reference"),
    (lambda x: tf.cumsum(x @ W, 0), lambda x: tf.cumsum(x @ W, 1), "is [1] in the file"),
    (lambda x: 2 - tf.abs(x), lambda x: tf.abs(x) - 2, "the reference"),
    (lambda x: tf.abs(x) * 2 @ W, lambda x: tf.abs(x) @ W, "weights differ"),
  ],
)
def test_another_graph_is_never_confirmed(convert, was, now, phrase):
  reference, target = convert(was), convert(now)
  assert "confirmed" not in both_ways(reference, target)
  assert phrase in said(compared(reference, target)) and "source" not in said(
    compared(reference, target)
  )


def test_what_a_converter_folds_for_a_fixed_batch_is_confirmed(convert):
  def block(x, b=B):
    x = tf.abs(x) * B + B
    return tf.tanh(tf.tensordot(x, W, 1) + b) * tf.einsum("btc,cd->btd", x, U)

  fixed = convert(block, (1, 4, 32), samples=X.reshape(5, 4, 32))
  assert both_ways(convert(block, (None, 4, 32)), fixed) == {"confirmed"}
  assert both_ways(convert(lambda x: block(x, B + 0.5), (None, 4, 32)), fixed) == {"different"}


def test_dilated_and_transposed_convolutions_with_an_open_batch(convert):
  def network(x, k=K, rate=2):
    x = tf.nn.relu(tf.nn.convolution(x, k, padding="SAME", dilations=rate) + B)
    return tf.nn.conv2d_transpose(x, K, [tf.shape(x)[0], 16, 16, 4], 2)

  open_batch = convert(network, (None, 8, 8, 4))
  assert both_ways(open_batch, convert(network, (1, 8, 8, 4))) == {"confirmed"}
  for changes in ({"k": K * 1.01}, {"rate": 3}):
    changed = convert(functools.partial(network, **changes), (1, 8, 8, 4))
    assert both_ways(open_batch, changed) == {"different"}


def test_a_layer_normalisation_with_any_batch(convert):
  normalize = tf_keras.layers.LayerNormalization(center=False, scale=False)

  def file_for(batch, w=W):
    return convert(lambda x: tf.tensordot(normalize(x), w, 1), (batch, 4, 32))

  open_batch, single = file_for(None), file_for(1)
  assert both_ways(open_batch, single) == both_ways(single, file_for(3)) == {"confirmed"}
  assert both_ways(open_batch, file_for(1, W + 0.01 * NOISE)) == {"different"}


def test_quantisation_aware_training(convert):
  def aware(x, w=W, high=6):
    fake = tf.quantization.fake_quant_with_min_max_args
    return fake(tf.nn.relu(fake(x, -4, 4) @ fake(w, -0.4, 0.4, narrow_range=True) + B), 0, high)

  target = convert(aware, **DYNAMIC)
  assert both_ways(convert(aware), target) == {"confirmed"}
  assert compared(convert(lambda x: aware(x, W + 0.1 * NOISE)), target).weights == "different"
  assert "has learnt" in said(compared(convert(lambda x: aware(x, high=5)), target))


@pytest.fixture(scope="module")
def mlp_file(convert):
  return convert(lambda x: tf.nn.relu(x @ W + B) @ U)


@pytest.mark.parametrize("how", ["nearest", "clipping", "blocks", "rotation", "carry", "smoothing"])
def test_int4_from_other_quantisers(mlp_file, tmp_path, how):
  path = other_quantizers.quantized(mlp_file, tmp_path / "int4.tflite", how)
  expected = "unconfirmed" if how == "carry" else "confirmed"
  assert both_ways(mlp_file, path) == {expected}
  assert compared(path, path).weights == "confirmed"


@pytest.mark.parametrize("how", ["clipping", "rotation"])
def test_two_quantisers_of_one_model_are_never_different(convert, mlp_file, tmp_path, how):
  path = other_quantizers.quantized(mlp_file, tmp_path / "other.tflite", how)
  nearest = other_quantizers.quantized(mlp_file, tmp_path / "nearest.tflite", "nearest")
  int8 = convert(lambda x: tf.nn.relu(x @ W + B) @ U, **DYNAMIC)
  assert "different" not in both_ways(nearest, path) | both_ways(int8, path)


def test_weights_inside_a_loop(tmp_path):
  model = tf_keras.Sequential([tf_keras.layers.SimpleRNN(32, input_shape=(3, 32))])
  module = tf.Module()
  module.model = model
  module.f = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec((1, 3, 32))])
  reference = stock.tflite(module, tmp_path / "float.tflite")
  assert both_ways(reference, stock.tflite(module, tmp_path / "sound.tflite", **DYNAMIC)) == {
    "confirmed"
  }
  model.weights[1].assign_add(0.2 * NOISE)
  assert both_ways(reference, stock.tflite(module, tmp_path / "stale.tflite", **DYNAMIC)) == {
    "different"
  }


def test_each_signature_is_compared(tmp_path, capsys):
  def product_with(w):
    return tf.function(lambda x: x @ w).get_concrete_function(tf.TensorSpec((1, 32)))

  def file_of(name, **weights):
    signatures = {key: product_with(w) for key, w in weights.items()}
    return stock.tflite(
      stock.saved(tf.Module(), tmp_path / name, **signatures), tmp_path / f"{name}.tflite"
    )

  reference = file_of("reference", encode=W, decode=U)
  stale = compared(reference, file_of("stale", encode=W, decode=W))
  assert stale.weights == "different" and "the signature decode" in stale.lines[0]
  fewer = compared(reference, file_of("fewer", encode=W))
  assert fewer.weights == "unconfirmed" and "the file has no signature of that name" in said(fewer)

  def printed(name):
    np.save(tmp_path / "x.npy", X)
    files = [str(reference), str(tmp_path / f"{name}.tflite")]
    options = [f"--dataset={tmp_path / 'x.npy'}", "--method=encode", "--verbose"]
    main.main(["validate", *files, *options])
    return " ".join(capsys.readouterr().out.split())

  assert "its weights are not the reference's" in printed("stale")
  assert "nothing confirms that it is this very model. That is because " in printed("fewer")


@pytest.mark.parametrize("limit", [{"seconds": 0}, {"memory": 1000}])
def test_a_limit_leaves_the_comparison_unfinished(mlp_file, limit):
  found = compared(mlp_file, mlp_file, **limit)
  assert found.weights == "unconfirmed" and found.unfinished and "--diagnosis_" in found.reason


def test_paired_layers_are_known_by_the_indices_of_the_graphs(cnn_file):
  paths = cnn_file(u=U + NOISE), cnn_file("int8_io")
  functions = [functions_of(path)["serving_default"] for path in paths]
  reference, target = (
    OpenedTflite(str(path), each.program.runtime, each.program.options, each.name, [0], [0])
    for path, each in zip(paths, functions, strict=True)
  )
  layers = file_pairing.paired_layers(*functions, budget())
  assert [bool(layer.difference) for layer in layers] == [False, False, False, True]
  for layer in layers[:-1]:
    op = target.graph.producers[layer.target_result]
    assert op.type == reference.graph.producers[layer.reference_result].type
    assert layer.is_confirmed and set(layer.constants) == set(op.constants)
    for ours, theirs in layer.constants.items():
      assert np.allclose(target.constant(ours).values, reference.constant(theirs).values, atol=0.01)


@pytest.mark.parametrize(("moved", "is_excusable"), [(2, True), (3, False)])
def test_only_a_few_integers_can_be_ties(moved, is_excusable):
  def layer(integers):
    rows = Constant(integers, step=np.ones((), np.float32), bits=8, scales=1)
    return StoredWeights(FileStep("FULLY_CONNECTED", "", (), ()), rows, None)

  integers = np.float32(np.resize(np.arange(-127, 128), (100, 120)))
  other = integers.copy()
  other[:moved, 5] += 1
  found = pair_closeness.compare_layers(layer(integers), layer(other))
  assert (found.weights.closeness, found.is_excusable) == (Closeness.NEAR, is_excusable)


def test_only_layers_that_both_files_quantise_show_that_one_quantiser_made_them():
  step = FileStep("FULLY_CONNECTED", "", (), ())

  def int8(clipped_to=1.0):
    scales = np.abs(W).max(axis=1, keepdims=True) * np.float32(clipped_to / 127)
    return Constant(np.round(W / scales).clip(-127, 127) * scales, scales, bits=8, scales=32)

  def pair(*sides):
    layer = pair_closeness.compare_layers(*(StoredWeights(step, each, None) for each in sides))
    return OpPair(step, step, is_in_place=True, layer=layer)

  suspect = pair(int8(), int8(clipped_to=0.999))
  assert pair_findings._stale_among([suspect, pair(Constant(W), int8())]) == []
  assert pair_findings._stale_among([suspect, pair(int8(), int8())]) == [suspect]


def test_no_tensorflow_is_imported(mlp_file):
  code = f"""
import pathlib, sys
sys.modules["tensorflow"] = None
from pyiree_tf_support.diagnosis.weights import file_pairing, pair_reader
from tests.diagnosis.file_pairs import compared
path = pathlib.Path({str(mlp_file)!r})
assert compared(path, path).weights == "confirmed"
"""
  subprocess.run([sys.executable, "-c", code], check=True, cwd=pathlib.Path(__file__).parents[2])
