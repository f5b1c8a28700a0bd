"""Trains a classifier of shapes, converts it to int8 twice, and saves pictures to validate on."""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

CLASSES = ["cross", "ring", "square"]  # In the order in which their folders sort.
OUT = Path("out")


def picture(shape):
  """Returns 16 by 16 noisy pixels from 0 to 255, with the shape somewhere in them."""
  image = Image.new("L", (16, 16))
  draw = ImageDraw.Draw(image)
  ink = np.random.randint(50, 200)
  size = np.random.randint(6, 10)
  left, top = np.random.randint(0, 16 - size, 2)
  right, bottom = left + size, top + size
  if shape == "cross":
    draw.line([left, top, right, bottom], fill=ink)
    draw.line([left, bottom, right, top], fill=ink)
  elif shape == "ring":
    draw.ellipse([left, top, right, bottom], outline=ink)
  else:
    draw.rectangle([left, top, right, bottom], outline=ink)
  return np.uint8(np.asarray(image) + np.random.randint(0, 50, (16, 16)))


def convert(model, calibration_images, name):
  converter = tf.lite.TFLiteConverter.from_keras_model(model)
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = lambda: ([image[None]] for image in calibration_images)
  converter.inference_input_type = converter.inference_output_type = tf.int8
  with contextlib.redirect_stdout(io.StringIO()):  # The converter lists every tensor.
    (OUT / name).write_bytes(converter.convert())


keras.utils.set_random_seed(0)
labels = np.arange(1500) % len(CLASSES)
pixels = np.float32([picture(CLASSES[label]) for label in labels])[..., None]

model = keras.Sequential(
  [
    keras.Input([16, 16, 1], name="image"),
    keras.layers.Conv2D(16, 5, activation="relu", name="strokes"),
    keras.layers.GlobalMaxPooling2D(name="pool"),
    keras.layers.Dense(len(CLASSES), "softmax", name="shape"),
  ],
  name="shapes",
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
model.fit(pixels / 255, labels, batch_size=50, epochs=5, verbose=0)

OUT.mkdir(exist_ok=True)
model.save(OUT / "model.keras")
convert(model, pixels[:200] / 255, "good.tflite")
convert(model, pixels[:200], "bad.tflite")  # The slip: these pixels were not divided by 255.

for shape in CLASSES:
  folder = OUT / "pictures" / shape
  folder.mkdir(parents=True, exist_ok=True)
  for number in range(100):
    Image.fromarray(picture(shape)).save(folder / f"{number:03}.png")
