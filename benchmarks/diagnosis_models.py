"""The models of the diagnosis benchmark, with the faults that are seeded in them."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from benchmarks import seeded_faults
from benchmarks.diagnosis_harness import module_of
from benchmarks.seeded_faults import Fault

_PRODUCTS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum")


@dataclasses.dataclass(frozen=True)
class Subject:
  """A module whose method `f` takes one float32 tensor of this shape."""

  name: str
  module: tf.Module
  shape: tuple[int, ...]

  def input(self, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(self.shape).astype(np.float32)

  def ops(self, chosen: Callable[[tf.Operation], bool]) -> list[tf.Operation]:
    return [op for op in self.module.f.get_concrete_function().graph.get_operations() if chosen(op)]


def _subject(name: str, model: keras.Model, shape: tuple[int, ...]) -> Subject:
  module = module_of(lambda x: model(x, training=False), tf.TensorSpec(shape))
  module.model = model
  return Subject(name, module, shape)


def mobilenet(size: int = 224) -> Subject:
  """MobileNetV2 with random weights. Without calibration its logits would all be near 1e-11."""
  keras.utils.set_random_seed(0)
  model = keras.applications.MobileNetV2((size, size, 3), weights=None, classifier_activation=None)
  for layer in model.layers:
    if isinstance(layer, keras.layers.BatchNormalization):
      layer.momentum = 0.0
  model(np.random.standard_normal((4, size, size, 3)).astype(np.float32), training=True)
  return _subject("MobileNetV2", model, (1, size, size, 3))


def transformer(blocks: int = 2, width: int = 128, length: int = 32) -> Subject:
  keras.utils.set_random_seed(0)
  layers = keras.layers
  x = inputs = keras.Input((length, width))
  for block in range(blocks):
    attention = layers.MultiHeadAttention(4, width // 4, name=f"attention{block}")
    x = layers.Add(name=f"first_add{block}")([x, attention(x, x)])
    x = layers.LayerNormalization(epsilon=1e-5, name=f"first_norm{block}")(x)
    hidden = layers.Dense(4 * width, activation="gelu", name=f"expand{block}")(x)
    hidden = layers.Dense(width, name=f"project{block}")(hidden)
    x = layers.Add(name=f"second_add{block}")([x, hidden])
    x = layers.LayerNormalization(epsilon=1e-5, name=f"second_norm{block}")(x)
  return _subject("transformer", keras.Model(inputs, x, name="encoder"), (2, length, width))


def recurrent() -> Subject:
  keras.utils.set_random_seed(0)
  layers = [keras.Input((6, 8)), keras.layers.LSTM(16), keras.layers.Dense(10, "softmax")]
  return _subject("LSTM", keras.Sequential(layers), (2, 6, 8))


def fifty_ops() -> Subject:
  """Ten layers of MatMul, BiasAdd, Tanh, Mul and AddV2."""
  generator = np.random.default_rng(0)
  weights = generator.standard_normal((10, 64, 64)).astype(np.float32) / 8

  def layers(x: tf.Tensor) -> tf.Tensor:
    for weight in weights:
      x = tf.tanh(tf.nn.bias_add(x @ weight, weight[0])) * 0.9 + x
    return x

  return Subject("50 ops", module_of(layers, tf.TensorSpec((8, 64))), (8, 64))


def faults_for(subject: Subject) -> dict[str, list[Fault]]:
  """Returns every place for each kind of fault."""

  def names(chosen: Callable[[tf.Operation], bool]) -> list[str]:
    return [op.name for op in subject.ops(chosen)]

  def adds_epsilon(op: tf.Operation) -> bool:
    return op.type == "AddV2" and any(user.type == "Rsqrt" for user in op.outputs[0].consumers())

  def is_residual(op: tf.Operation) -> bool:
    return op.type == "AddV2" and "_add" in op.name

  # Each is the default of another framework: MobileNetV2 has 1e-3, and the transformer 1e-5.
  epsilon = 1e-5 if subject.name == "MobileNetV2" else 1e-6
  gelus = subject.ops(lambda op: op.type in ("Erf", "Erfc"))
  kinds = {
    "scaled by 1.0001": list(map(seeded_faults.scaled, names(lambda op: op.type in _PRODUCTS))),
    "wrong epsilon": [seeded_faults.wrong_epsilon(name, epsilon) for name in names(adds_epsilon)],
    "tanh GELU": [seeded_faults.tanh_gelu(op.name, op.type == "Erfc") for op in gelus],
    "dropped term": list(map(seeded_faults.dropped_term, names(is_residual))),
  }
  return {kind: faults for kind, faults in kinds.items() if faults}
