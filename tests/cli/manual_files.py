"""Small stand-ins for the reader's own files, under the names that the manual gives them."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image


def convert(name, function, samples, calibrates=True):
  """Writes `NAME.tflite` and `NAME_int8.tflite`, which take one sample at a time."""
  spec = tf.TensorSpec([1, *samples.shape[1:]], samples.dtype)
  concrete = tf.function(function).get_concrete_function(spec)
  converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete])
  Path(f"{name}.tflite").write_bytes(converter.convert())
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  if calibrates:
    converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
  Path(f"{name}_int8.tflite").write_bytes(converter.convert())


def regression(random):
  houses = np.float32(random.uniform(size=(60, 3)))
  weights = np.float32([[3, 1], [1, 2], [2, 1]])
  convert("prices", lambda x: x @ weights, houses)
  table = np.column_stack([houses, houses @ weights + random.normal(0, 0.1, (60, 2))])
  np.savetxt("houses.csv", table, delimiter=",", header="rooms,area,age,price,rent", comments="")


def segmentation(images):
  convert("masks", lambda x: x @ np.float32(4 * np.eye(3)), images)
  Path("masks").mkdir()
  for number, image in enumerate(images):
    Image.fromarray(np.uint8(image.argmax(axis=-1))).save(f"masks/{number}.png")


def detection(images):
  def detect(x):
    cells = tf.reshape(x, [1, 64, 3])[:, :3]
    corners = np.float32([[0.0, 0.0], [0.3, 0.3], [0.6, 0.6]]) + 0.05 * cells[..., :2]
    return {"boxes": tf.concat([corners, corners + 0.3], -1), "scores": tf.sigmoid(cells[..., 2])}

  convert("boxes", detect, images)


def embedding(random):
  people = np.arange(60) % 6
  faces = np.float32(random.normal(size=(6, 8))[people] + random.normal(0, 0.2, (60, 8)))
  weights = np.float32(random.normal(size=(8, 16)))
  convert("faces", lambda x: x @ weights, faces)
  np.savez("faces.npz", faces=faces, people=people)


def tokens(random):
  """The model counts: each token is followed by the next."""
  table = np.float32(4 * np.roll(np.eye(32), 1, axis=1) + random.normal(0, 0.3, (32, 32)))
  ids = np.int32((np.arange(32)[:, None] + np.arange(12)) % 32)
  convert("text", lambda x: tf.gather(table, x), ids, calibrates=False)
  np.save("ids.npy", ids)
  np.save("next_ids.npy", (ids + 1) % 32)
  np.save("prompts.npy", ids[:, :4])


def for_tasks():
  random = np.random.default_rng(0)
  images = np.float32(random.uniform(size=(30, 8, 8, 3)))
  np.save("images.npy", images)
  regression(random)
  segmentation(images)
  detection(images)
  embedding(random)
  tokens(random)


def for_runtimes():
  keras.utils.set_random_seed(0)
  model = keras.Sequential([keras.Input([8]), keras.layers.Dense(3)])
  model.save("model.keras")
  content = tf.lite.TFLiteConverter.from_keras_model(model).convert()
  Path("model.tflite").write_bytes(content)
  Path("model.h").write_text(f"unsigned char model[] = {{{', '.join(map(hex, content))}}};\n")
  np.save("val.npy", np.float32(np.random.normal(size=(20, 8))))
