"""Public pretrained models as plain Keras layers, with their real weights, downloaded by name."""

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
