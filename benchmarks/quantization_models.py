"""Trained models with their data, and the files that the stock converter makes of them."""

import dataclasses
import functools
import pathlib
import tempfile

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

from benchmarks import pretrained

_16X8 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


def converter_of(saved_model, scheme, samples=()):
  """`scheme` is float32, float16, dynamic, int8, per_tensor, int8_io, uint8_io or 16x8."""
  converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
  converter.optimizations = [tf.lite.Optimize.DEFAULT] * (scheme != "float32")
  if scheme == "float16":
    converter.target_spec.supported_types = [tf.float16]
  if scheme not in ("float32", "float16", "dynamic"):
    converter.representative_dataset = lambda: (
      sample if isinstance(sample, (dict, tuple)) else [sample[None]] for sample in samples
    )
  converter._experimental_disable_per_channel = scheme == "per_tensor"
  if scheme.endswith("_io"):
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.as_dtype(scheme[:-3])
  if scheme == "16x8":
    converter.target_spec.supported_ops = [_16X8, tf.lite.OpsSet.TFLITE_BUILTINS]
  return converter


class FakeQuantized(layers.Layer):
  """A dense layer as quantisation-aware training leaves it."""

  def __init__(self, units, low, high, **options):
    super().__init__(**options)
    self.units, self.low, self.high = units, low, high

  def build(self, shape):
    self.kernel = self.add_weight((shape[-1], self.units), "glorot_uniform")
    self.bias = self.add_weight((self.units,), "zeros")

  def call(self, x):
    kernel = tf.quantization.fake_quant_with_min_max_args(self.kernel, -1, 1, narrow_range=True)
    y = tf.matmul(x, kernel) + self.bias
    y = y if self.low else tf.nn.relu(y)
    return tf.quantization.fake_quant_with_min_max_args(y, self.low, self.high)


def cnn():
  image = keras.Input([8, 8, 1], name="image")
  x = layers.Conv2D(32, 3, padding="same", name="stem")(image)
  x = layers.ReLU()(layers.BatchNormalization(momentum=0.8, name="stem_norm")(x))
  y = layers.DepthwiseConv2D(3, padding="same", activation="relu6", name="depthwise")(x)
  x = layers.MaxPool2D()(x + layers.Conv2D(32, 1, name="pointwise")(y))
  x = layers.Flatten()(layers.Conv2D(32, 3, activation="relu", name="last")(x))
  x = layers.Dense(48, "relu", name="hidden")(x)
  return keras.Model(image, layers.Dense(10, "softmax", name="head")(x))


def attention():
  image = keras.Input([8, 8, 1], name="image")
  x = layers.Dense(32, name="embed")(layers.Reshape([8, 8])(image))
  x = layers.Conv1D(32, 3, padding="same", name="mix")(x)
  y = layers.LayerNormalization(name="first_norm")(x)
  x += layers.MultiHeadAttention(4, 8, name="attend")(y, y)
  y = layers.Dense(64, "gelu", name="up")(layers.LayerNormalization(name="second_norm")(x))
  x = layers.GlobalAveragePooling1D()(x + layers.Dense(32, name="down")(y))
  return keras.Model(image, layers.Dense(10, "softmax", name="head")(x))


def aware():
  image = keras.Input([8, 8, 1], name="image")
  x = layers.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_args(x, 0, 1))(image)
  x = FakeQuantized(32, 0, 6, name="hidden")(layers.Flatten()(x))
  return keras.Model(image, layers.Softmax()(FakeQuantized(10, -16, 16, name="head")(x)))


def mobilenet(size=32):
  model = keras.applications.MobileNetV2((size, size, 3), weights=None, classes=10)
  for layer in model.layers:
    layer.momentum = 0.8  # So that batch normalisation settles in a short training.
  return model


@dataclasses.dataclass
class Subject:
  """`training` is for calibration, and `held_out` for validation."""

  name: str
  model: keras.Model
  training: np.ndarray
  labels: np.ndarray
  held_out: np.ndarray
  folder: pathlib.Path

  def exported(self, batch=None):
    if not (path := self.folder / f"{self.name}_{batch}").exists():
      self._export(path, batch)
    return path

  def _export(self, path, batch=None):
    spec = tf.TensorSpec([batch, *self.training.shape[1:]], name="image")
    self.model.export(str(path), input_signature=[spec], verbose=False)

  def float_file_now(self, tag):
    """The float32 file of the model with the weights that it has now, which `tag` names."""
    if not (path := self.folder / f"{self.name}_float32_{tag}.tflite").exists():
      with tempfile.TemporaryDirectory() as saved:
        self._export(saved)
        path.write_bytes(converter_of(saved, "float32").convert())
    return path

  def file(self, scheme, tag="usual", samples=None, batch=None):
    if not (path := self.folder / f"{self.name}_{scheme}_{tag}.tflite").exists():
      samples = self.training[:100] if samples is None else samples
      path.write_bytes(converter_of(self.exported(batch), scheme, samples).convert())
    return path

  @functools.cached_property
  def gradients(self):
    with tf.GradientTape() as tape:
      scores = self.model(self.training[:16], training=False)
      is_logits = self.name == "resnet18"
      loss = keras.losses.sparse_categorical_crossentropy(self.labels[:16], scores, is_logits)
    return tape.gradient(loss, self.model.trainable_weights)


def subject(name, folder, size=32):
  """Trains a model, unless `folder` has its weights from an earlier run."""
  keras.utils.set_random_seed(0)
  if name == "resnet18":
    photos = pretrained.photographs(132, 96)
    return Subject(
      name, pretrained.resnet18(96), photos[:100], np.arange(100), photos[100:], folder
    )
  digits = load_digits()
  order = np.random.default_rng(0).permutation(len(digits.target))
  images, labels = np.float32(digits.images[order, ..., None] / 16), digits.target[order]
  if name == "mobilenet":
    model, images = mobilenet(size), images[: None if size == 32 else 300]
    images = tf.image.resize(images, [size, size]).numpy().repeat(3, -1)
  else:
    model = {"cnn": cnn, "attention": attention, "aware": aware}[name]()
  if (stored := folder / f"{name}.npz").exists():
    model.set_weights(list(np.load(stored).values()))
  else:
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images[200:], labels[200:], epochs=4 if name == "mobilenet" else 8, verbose=0)
    np.savez(stored, *model.get_weights())
  name += f"_{size}" * (size != 32)
  return Subject(name, model, images[200:], labels[200:], images[:200], folder)
