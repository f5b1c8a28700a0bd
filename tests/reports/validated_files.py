"""Two small models with their files, and the real validations of them that a page is made of."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from pyiree_tf_support.cli.main import main
from tests import stock_tools as stock

RANDOM = np.random.default_rng(0)
READINGS = RANDOM.normal(size=(300, 12)).astype(np.float32)
SHARES = RANDOM.uniform(0, 1, (100, 8)).astype(np.float32)


def gestures():
  """A classifier. In two layers an unused unit is far larger than the rest, and takes the range."""
  keras.utils.set_random_seed(0)
  names = ["stem", "block_1", "block_2", "block_3", "bottleneck", "block_4"]
  hidden = [layers.Dense(24, "relu", kernel_initializer="he_normal", name=name) for name in names]
  head = layers.Dense(4, "softmax", name="head")
  model = keras.Sequential([keras.Input([12], name="readings"), *hidden, head])
  for at, size in ((1, 70), (4, 160)):
    hidden[at].bias.assign(size * np.eye(24)[0])
    hidden[at + 1].kernel.assign(hidden[at + 1].kernel * (1 - np.eye(24)[:, :1]))
  head.kernel.assign(3 * head.kernel)
  features = keras.Model(model.inputs[0], hidden[-1].output)(READINGS).numpy()
  head.bias.assign(-features.mean(axis=0) @ head.kernel.numpy())  # Every class is then chosen.
  return model


def totals():
  """It adds its inputs in pairs, and then adds the pairs."""
  pairs, total = layers.Dense(4, "relu", name="pairs"), layers.Dense(2, name="total")
  model = keras.Sequential([keras.Input([8], name="shares"), pairs, total])
  pairs.kernel.assign(np.repeat(np.eye(4), 2, axis=0))
  total.kernel.assign(np.ones((4, 2)) * [1, 0.5])
  return model


def _saved(model, folder):
  model.save(f"{folder}.keras")
  model.export(str(folder), verbose=False)
  return folder


def _float16(saved, path):
  converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.target_spec.supported_types = [tf.float16]
  path.write_bytes(converter.convert())
  return path


def _validate(folder, *words):
  flags = [f"--artifacts_dir={folder / 'out'}", f"--report={folder / 'page.html'}"]
  return main(["validate", *map(str, words), *flags])


def validate_gestures(folder):
  """Two files pass, one loses too much, and one is of an older model."""
  model = gestures()
  labels = model(READINGS).numpy().argmax(axis=1)
  labels[::25] = (labels[::25] + 1) % 4
  np.savez(folder / "test_set.npz", readings=READINGS, labels=labels)
  saved = _saved(model, folder / "gestures")
  files = [
    stock.tflite(saved, folder / "gestures_float32.tflite"),
    _float16(saved, folder / "gestures_float16.tflite"),
    stock.tflite(saved, folder / "gestures_int8.tflite", READINGS),
  ]
  kernel = model.get_layer("block_3").kernel
  kernel.assign(kernel * np.linspace(0.5, 1.5, 24))
  files.append(stock.tflite(_saved(model, folder / "older"), folder / "gestures_last_week.tflite"))
  samples = [f"--dataset={folder / 'test_set.npz'}", "--labels=labels"]
  return _validate(folder, f"{saved}.keras", *files, *samples)


def validate_totals(folder):
  """One file passes. In the other both layers clip, and the later one costs more."""
  np.save(folder / "shares.npy", SHARES)
  saved = _saved(totals(), folder / "totals")
  calibration = [[1, 0, 1, 0, 0, 1, 0, 0], [0] * 8]
  files = [
    stock.tflite(saved, folder / "totals.tflite"),
    stock.tflite(saved, folder / "totals_int8.tflite", calibration),
  ]
  return _validate(folder, f"{saved}.keras", *files, f"--dataset={folder / 'shares.npy'}")
