"""The layers of Keras 3, in inference mode, on static and dynamic shapes.

A small sample is defined by default, and every layer with `PYIREE_TF_SLOW=1`.
"""

import os

import keras
import numpy as np
import tensorflow as tf
from absl.testing import flagsaver
from keras import layers

from pyiree_tf_support import tf_test_utils, tf_utils
from pyiree_tf_support.support import flags

SAMPLE = ("Conv2D", "Dense", "SimpleRNN")
# The sample runs on every backend. The rest takes long, so it runs on these unless you name others.
SWEPT_BACKENDS = ["tf_eager", "tf_xla", "iree_llvmcpu", "tflite", "tflite_reference"]

VECTOR, SEQUENCE, IMAGE, VOLUME = (3, 6), (3, 6, 4), (3, 6, 5, 4), (3, 4, 6, 5, 2)


class Case:
  """A layer's options and inputs.

  Args:
    shapes: The shape of each input. Several inputs go to the layer as one list.
    free: How many leading dimensions are unknown in the dynamic test.
    spread: Whether several inputs go as separate arguments instead.
    inner: Makes the layer that this one wraps.
    generator: Makes the inputs.
  """

  def __init__(
    self, *shapes, free=1, spread=False, inner=None, dtype=tf.float32, generator=None, **options
  ):
    self.shapes, self.free, self.spread, self.inner = shapes, free, spread, inner
    self.dtype, self.generator, self.options = dtype, generator, options

  def apply(self, layer, inputs):
    return layer(*inputs) if self.spread or len(inputs) == 1 else layer(list(inputs))


def each(names, case):
  return dict.fromkeys(names.split(), case)


def by_rank(pattern, **options):
  """The 1D, 2D and 3D forms of a layer."""
  shapes = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}
  return {pattern.format(rank): Case(shape, **options) for rank, shape in shapes.items()}


def token_ids(shape, dtype):
  return tf_utils.uniform(shape, dtype, 0, 8)


def with_empty_steps(shape, dtype):
  values = tf_utils.uniform(shape, dtype)
  values[:, ::3] = 0
  return values


CASES = {
  **each(
    "ActivityRegularization ELU Identity LeakyReLU ReLU Softmax UnitNormalization",
    Case(SEQUENCE, free=3),
  ),
  "Activation": Case(SEQUENCE, free=3, activation="gelu"),
  "Lambda": Case(SEQUENCE, free=3, function=lambda x: x * x - x),
  "Masking": Case(SEQUENCE, free=2, generator=with_empty_steps),
  "PReLU": Case(SEQUENCE),
  "Dense": Case(SEQUENCE, free=2, units=5, activation="relu"),
  "EinsumDense": Case(SEQUENCE, equation="abc,cd->abd", output_shape=(6, 5), bias_axes="d"),
  "Embedding": Case(VECTOR, free=2, dtype=tf.int32, generator=token_ids, input_dim=8, output_dim=4),
  **each("AlphaDropout Dropout GaussianDropout SpatialDropout1D", Case(SEQUENCE, free=2, rate=0.5)),
  "GaussianNoise": Case(SEQUENCE, free=2, stddev=0.5),
  **each("Add Average Concatenate Maximum Minimum Multiply Subtract", Case(SEQUENCE, SEQUENCE)),
  "Dot": Case(VECTOR, VECTOR, axes=1),
  **each("BatchNormalization LayerNormalization RMSNormalization", Case(SEQUENCE, free=2)),
  "GroupNormalization": Case(IMAGE, groups=2),
  "Normalization": Case(SEQUENCE, free=2, mean=0.25, variance=2.0),
  **by_rank("Conv{}D", filters=3, kernel_size=3),
  **by_rank("Conv{}DTranspose", filters=3, kernel_size=3, strides=2),
  "DepthwiseConv1D": Case(SEQUENCE, kernel_size=3),
  "DepthwiseConv2D": Case(IMAGE, kernel_size=3, padding="same"),
  "SeparableConv1D": Case(SEQUENCE, filters=3, kernel_size=3),
  "SeparableConv2D": Case(IMAGE, filters=3, kernel_size=3, padding="same"),
  **by_rank("AveragePooling{}D", pool_size=2),
  **by_rank("MaxPooling{}D", pool_size=2),
  **by_rank("GlobalAveragePooling{}D", free=2),
  **by_rank("GlobalMaxPooling{}D", free=2),
  **by_rank("Cropping{}D", cropping=1),
  **by_rank("UpSampling{}D", size=2),
  **by_rank("ZeroPadding{}D", padding=1),
  "Flatten": Case(IMAGE),
  "Permute": Case(SEQUENCE, free=3, dims=(2, 1)),
  "RepeatVector": Case(VECTOR, n=3),
  "Reshape": Case(SEQUENCE, target_shape=(8, 3)),
  "CenterCrop": Case(IMAGE, height=4, width=3),
  "Rescaling": Case(IMAGE, free=3, scale=0.5, offset=-1.0),
  "Resizing": Case(IMAGE, height=9, width=8),
  **each("AdditiveAttention Attention", Case(SEQUENCE, SEQUENCE)),
  "MultiHeadAttention": Case(SEQUENCE, SEQUENCE, spread=True, num_heads=2, key_dim=3),
  "GroupQueryAttention": Case(
    SEQUENCE, SEQUENCE, spread=True, head_dim=3, num_query_heads=4, num_key_value_heads=2
  ),
  **each("GRU LSTM SimpleRNN", Case(SEQUENCE, free=2, units=3, return_sequences=True)),
  "Bidirectional": Case(SEQUENCE, free=2, inner=lambda: layers.SimpleRNN(3)),
  "ConvLSTM1D": Case(IMAGE, filters=2, kernel_size=3),
  "TimeDistributed": Case(SEQUENCE, inner=lambda: layers.Dense(3)),
}


def build_layer(name, case):
  """Zero biases and unit scales would hide faults, so every weight is drawn afresh."""
  wrapped = [case.inner()] if case.inner else []
  layer = getattr(layers, name)(*wrapped, **case.options)
  case.apply(layer, [keras.Input(shape[1:], dtype=case.dtype.name) for shape in case.shapes])
  random = np.random.default_rng(0)
  for weight in layer.weights:
    low, high = (0.5, 1.5) if "variance" in weight.name else (-0.5, 0.5)
    weight.assign(random.uniform(low, high, weight.shape).astype(weight.dtype))
  return layer


class LayersTest(tf_test_utils.TracedModuleTestCase):
  def setUp(self):
    super().setUp()
    layer = self._testMethodName.removeprefix("test_").split("__")[0]
    if layer not in SAMPLE and not flags.current_settings().target_backends:
      self.enter_context(flagsaver.flagsaver(target_backends=SWEPT_BACKENDS))


def add_test(layer_name, case, shapes):
  """Gives each test a module of its own, whose layer is built only if the test runs."""
  name, free = f"{layer_name}__{shapes}", case.free if shapes == "dynamic" else 0

  class Module(tf_test_utils.TestModule):
    layer = None

    @tf_test_utils.tf_function_unit_test(
      name=name,
      input_signature=[tf.TensorSpec((None,) * free + s[free:], case.dtype) for s in case.shapes],
      static_signature=[tf.TensorSpec(shape, case.dtype) for shape in case.shapes],
      input_generator=case.generator,
      autograph=False,
    )
    def run(self, *inputs):
      if self.layer is None:
        with tf.init_scope():
          self.layer = build_layer(layer_name, case)
      return case.apply(self.layer, inputs)

  Module.__name__ = name
  LayersTest.generate_unit_tests(Module)


for layer_name in sorted(CASES) if os.environ.get("PYIREE_TF_SLOW") == "1" else SAMPLE:
  add_test(layer_name, CASES[layer_name], "static")
  add_test(layer_name, CASES[layer_name], "dynamic")


if __name__ == "__main__":
  tf.test.main()
