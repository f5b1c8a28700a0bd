"""Trains a model that names the colour of a lamp, converts it, and saves samples to validate on."""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

COLOURS = np.array([[0.6, 0.1, 0.1], [0.1, 0.6, 0.1], [0.1, 0.1, 0.6]])  # Red, green and blue.
OUT = Path("out")


def lamps(count):
  """Returns noisy pictures of 8 by 8 pixels, each with a lamp somewhere, and the lamps' colours."""
  labels = np.arange(count) % len(COLOURS)
  images = np.random.uniform(0, 0.4, (count, 8, 8, 3))
  for image, label in zip(images, labels, strict=True):
    top, left = np.random.randint(0, 6, 2)
    image[top : top + 3, left : left + 3] += COLOURS[label]
  return np.float32(images), labels


def save(converter, name):
  with contextlib.redirect_stdout(io.StringIO()):  # The converter lists every tensor.
    (OUT / name).write_bytes(converter.convert())


keras.utils.set_random_seed(0)
images, labels = lamps(1000)
model = keras.Sequential(
  [
    keras.Input([8, 8, 3], name="image"),
    keras.layers.Conv2D(8, 3, activation="relu", name="spots"),
    keras.layers.GlobalMaxPooling2D(name="pool"),
    keras.layers.Dense(len(COLOURS), "softmax", name="colour"),
  ],
  name="lamps",
)
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(images, labels, batch_size=50, epochs=2, verbose=0)

OUT.mkdir(exist_ok=True)
save(tf.lite.TFLiteConverter.from_keras_model(model), "float.tflite")

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([image[None]] for image in images[:200])
converter.inference_input_type = converter.inference_output_type = tf.int8
save(converter, "int8.tflite")

images, labels = lamps(150)
np.savez(OUT / "val.npz", image=images, labels=labels)
