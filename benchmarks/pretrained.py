"""Public pretrained models as plain Keras layers, with their real weights, downloaded by name."""

import pathlib

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from keras import layers
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _weights(repository):
  return load_file(hf_hub_download(repository, "model.safetensors"))


def resnet18(size=224):
  """timm's `resnet18.a1_in1k`. It takes images with ImageNet's mean and deviation."""
  weights = _weights("timm/resnet18.a1_in1k")

  def convolved(x, name, norm, stride=1):
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    x = layers.ZeroPadding2D(len(kernel) // 2)(x) if len(kernel) > 1 else x
    first = layers.Conv2D(kernel.shape[3], len(kernel), stride, use_bias=False, name=_named(name))
    second = layers.BatchNormalization(epsilon=1e-5, name=_named(norm))
    x = second(first(x))
    first.set_weights([kernel])
    parts = ("weight", "bias", "running_mean", "running_var")
    second.set_weights([weights[f"{norm}.{part}"] for part in parts])
    return x

  image = keras.Input([size, size, 3], name="image")
  x = layers.ZeroPadding2D(1)(layers.ReLU()(convolved(image, "conv1", "bn1", 2)))
  x = layers.MaxPool2D(3, 2)(x)
  for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
    stride = 2 if f"{block}.downsample.0.weight" in weights else 1
    y = layers.ReLU()(convolved(x, f"{block}.conv1", f"{block}.bn1", stride))
    y = convolved(y, f"{block}.conv2", f"{block}.bn2")
    if stride == 2:
      x = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
    x = layers.ReLU()(layers.Add()([x, y]))
  head = layers.Dense(1000, name="fc")
  model = keras.Model(image, head(layers.GlobalAveragePooling2D()(x)), name="resnet18")
  head.set_weights([weights["fc.weight"].T, weights["fc.bias"]])
  return model


def _named(name):
  return name.replace(".", "-")


def photographs(count, size=224):
  """Crops of the two photographs that scikit-learn ships, scaled for `resnet18`."""
  random, photos, crops = np.random.default_rng(0), load_sample_images().images, []
  for number in range(count):
    photo = photos[number % 2]
    top, left = (random.integers(0, side - size) for side in photo.shape[:2])
    crops.append(photo[top : top + size, left : left + size])
  return np.float32((np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])


class _Positions(layers.Layer):
  def call(self, ids):
    return keras.ops.arange(keras.ops.shape(ids)[1])[None]

  def compute_output_shape(self, shape):
    return 1, shape[1]


class _SelfAttention(layers.Layer):
  def call(self, query, key, value, kept):
    def heads(x):
      x = keras.ops.reshape(x, (keras.ops.shape(x)[0], -1, 12, 32))
      return keras.ops.transpose(x, (0, 2, 1, 3))

    scores = heads(query) @ keras.ops.transpose(heads(key), (0, 1, 3, 2)) / np.sqrt(32).item()
    scores += (1 - keras.ops.cast(keras.ops.expand_dims(kept, (1, 2)), "float32")) * -1e4
    mixed = keras.ops.transpose(keras.ops.softmax(scores) @ heads(value), (0, 2, 1, 3))
    return keras.ops.reshape(mixed, (keras.ops.shape(query)[0], -1, 384))

  def compute_output_shape(self, query_shape):
    return query_shape


def minilm():
  """`all-MiniLM-L6-v2`, which returns an embedding of each token."""
  weights = _weights(MINILM)

  def loaded(kind, name, x, *arguments, **options):
    layer = kind(*arguments, name=_named(name.removeprefix("encoder.")), **options)
    y = layer(x)
    parts = [weights[key] for key in (f"{name}.weight", f"{name}.bias") if key in weights]
    layer.set_weights([part.T if kind is layers.Dense else part for part in parts])
    return y

  def dense(name, x, activation=None):
    return loaded(layers.Dense, name, x, len(weights[f"{name}.bias"]), activation)

  def normalized(name, x):
    return loaded(layers.LayerNormalization, f"{name}.LayerNorm", x, epsilon=1e-12)

  def embedded(kind, ids):
    name = f"embeddings.{kind}_embeddings"
    return loaded(layers.Embedding, name, ids, *weights[f"{name}.weight"].shape)

  names = ("input_ids", "attention_mask", "token_type_ids")
  ids, mask, types = inputs = [keras.Input([None], dtype="int32", name=name) for name in names]
  x = (
    embedded("word", ids) + embedded("token_type", types) + embedded("position", _Positions()(ids))
  )
  x = normalized("embeddings", x)
  for block in (f"encoder.layer.{number}" for number in range(6)):
    parts = (dense(f"{block}.attention.self.{name}", x) for name in ("query", "key", "value"))
    attended = dense(f"{block}.attention.output.dense", _SelfAttention()(*parts, mask))
    x = normalized(f"{block}.attention.output", x + attended)
    inner = dense(f"{block}.intermediate.dense", x, "gelu")
    x = normalized(f"{block}.output", x + dense(f"{block}.output.dense", inner))
  return keras.Model(dict(zip(names, inputs, strict=True)), x, name="minilm")


def sentences(lines, length=16):
  """Returns the inputs of `minilm` for lines of common words, each of which is one token."""
  words = pathlib.Path(hf_hub_download(MINILM, "vocab.txt")).read_text().split("\n")
  ids = np.zeros((len(lines), length), np.int32)
  for row, line in zip(ids, lines, strict=True):
    tokens = [words.index(word) for word in f"[CLS] {line} [SEP]".split()]
    row[: len(tokens)] = tokens
  return {"input_ids": ids, "attention_mask": np.int32(ids > 0), "token_type_ids": 0 * ids}
