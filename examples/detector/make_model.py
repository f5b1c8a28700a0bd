"""Trains a tiny detector, converts it twice, and saves labelled pictures to validate on.

It finds red and green things in a camera's frame, which it gets shrunk to 32 by 32 pixels. As in
YOLOv8, its one output has a row for each cell of a grid: a box, and then a score for each class.
"""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

FRAME = 640  # The boxes are in pixels of a frame this wide and high.
SIDE = 32  # The model's input is this wide and high.
GRID = 4  # There are this many cells along each side.
CELL = SIDE // GRID
OUT = Path("out")


def scene():
  """Returns a picture, and its things: each a class, a centre and a size, in pixels."""
  pixels = np.random.randint(0, 60, (SIDE, SIDE, 3), np.uint8)
  things = []
  for half in (0, SIDE // 2):  # One thing in the left half, and one in the right.
    kind = np.random.randint(2)
    width, height = np.random.randint(7, 13, 2)
    left = half + np.random.randint(SIDE // 2 - width)
    top = np.random.randint(SIDE - height)
    pixels[top : top + height, left : left + width, kind] += 180
    things.append((kind, left + width / 2, top + height / 2, width, height))
  return pixels, things


def target(things):
  """Returns what each cell should say: a box, in cells from its own corner, and the class."""
  cells = np.zeros((GRID, GRID, 6), np.float32)
  for kind, x, y, width, height in things:
    cell = cells[int(y // CELL), int(x // CELL)]
    cell[:4] = np.array([x % CELL, y % CELL, width, height]) / CELL
    cell[4 + kind] = 1
  return cells


def loss(wanted, cells):
  has_thing = tf.reduce_max(wanted[..., 4:], axis=-1)
  box_loss = tf.reduce_sum(tf.square(wanted[..., :4] - cells[..., :4]), axis=-1)
  class_loss = keras.losses.binary_crossentropy(wanted[..., 4:], cells[..., 4:], from_logits=True)
  return 5 * has_thing * box_loss + class_loss


def with_decoding(layers):
  """Returns the model to ship, which turns the cells into boxes in the frame's pixels."""
  image = keras.Input([SIDE, SIDE, 3], batch_size=1, name="image")
  cells = image
  for layer in layers:
    cells = layer(cells)
  cells = keras.layers.Reshape([GRID * GRID, 6], name="cells")(cells)
  step = FRAME / GRID
  corners = [[x * step, y * step, 0, 0] for y in range(GRID) for x in range(GRID)]
  boxes = keras.layers.Rescaling(step, offset=corners, name="boxes")(cells[..., :4])
  scores = keras.layers.Activation("sigmoid", name="scores")(cells[..., 4:])
  rows = keras.layers.Concatenate(name="boxes_and_scores")([boxes, scores])
  return keras.Model(image, rows, name="detector")


def convert(model, calibration_images, ops, name):
  converter = tf.lite.TFLiteConverter.from_keras_model(model)
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = lambda: ([image[None]] for image in calibration_images)
  converter.target_spec.supported_ops = [ops]
  with contextlib.redirect_stdout(io.StringIO()):  # The converter lists every tensor.
    (OUT / name).write_bytes(converter.convert())


keras.utils.set_random_seed(0)
scenes = [scene() for _ in range(2000)]
images = np.float32([pixels for pixels, _ in scenes]) / 255
targets = np.array([target(things) for _, things in scenes])

network = keras.Sequential(
  [
    keras.Input([SIDE, SIDE, 3]),
    keras.layers.Conv2D(16, 4, strides=4, activation="relu", name="patches"),
    keras.layers.Conv2D(32, 6, strides=2, padding="same", activation="relu", name="context"),
    keras.layers.Conv2D(6, 1, name="head"),
  ],
  name="network",
)
network.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 400)), loss)
network.fit(images, targets, batch_size=25, epochs=5, verbose=0)

model = with_decoding(network.layers)
(OUT / "pictures").mkdir(parents=True, exist_ok=True)
(OUT / "labels").mkdir(exist_ok=True)
model.save(OUT / "model.keras")
int16 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
convert(model, images[:200], int16, "int16.tflite")
convert(model, images[:200], tf.lite.OpsSet.TFLITE_BUILTINS_INT8, "int8.tflite")

for number in range(100):
  pixels, things = scene()
  Image.fromarray(pixels).save(OUT / "pictures" / f"{number:03}.png")
  # YOLO's format: a line for each thing, with its box as shares of the picture.
  lines = [[kind, *np.divide(box, SIDE)] for kind, *box in things]
  np.savetxt(OUT / "labels" / f"{number:03}.txt", lines, "%g")
