"""Small compiled files, with numpy functions that give their right answers."""

import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from tests import stock_tools as stock
from tests.harness import module_of

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0, 1, (200, 8)).astype(np.float32)
WEIGHTS = np.float32(3 * RANDOM.standard_normal((8, 4)))
OTHER_WEIGHTS = np.float32(3 * RANDOM.standard_normal((8, 4)))
MIXER = np.float32(RANDOM.standard_normal((3, 3)))
IMAGES = RANDOM.uniform(0, 1, (40, 4, 5, 3)).astype(np.float32)
CUBES = RANDOM.uniform(0, 1, (40, 3, 3, 3)).astype(np.float32)
ROW = tf.TensorSpec([None, 8])


def classify(x, weights=WEIGHTS, bias=0):
  scores = np.exp((x - 0.5) @ weights + bias)
  return np.float32(scores / scores.sum(axis=1, keepdims=True))


def mix(images):
  return images @ MIXER


def pair(a, b):
  return {"gap": a - 2 * b, "sum": a + b}


LABELS = classify(X).argmax(axis=1)


def classifier(weights=WEIGHTS, bias=0.0, spec=ROW):
  return module_of(lambda x: tf.nn.softmax((x - 0.5) @ weights + bias), spec)()


def mixer(shape):
  return module_of(lambda x: tf.nn.conv2d(x, MIXER[None, None], 1, "SAME"), tf.TensorSpec(shape))()


class Running(tf.Module):
  def __init__(self):
    self.total = tf.Variable(tf.zeros([1, 8]))

  @tf.function(input_signature=[tf.TensorSpec([1, 8])])
  def f(self, x):
    return self.total.assign(self.total / 2 + x) * 1.5


def running(x):
  totals = [x[0]]
  for row in x[1:]:
    totals.append(totals[-1] / 2 + row)
  return np.stack(totals) * 1.5


class TwoMethods(tf.Module):
  @tf.function(input_signature=[ROW])
  def encode(self, x):
    return x @ WEIGHTS

  @tf.function(input_signature=[tf.TensorSpec([None, 4])])
  def decode(self, code):
    return code @ WEIGHTS.T


def made_in(folder):
  saved = stock.saved(classifier(), folder / "saved")
  stock.tflite(saved, folder / "float.tflite")
  stock.tflite(saved, folder / "int8.tflite", X, "int8")
  stock.tflite(saved, folder / "uint8.tflite", [*X, np.zeros(8), np.ones(8)], "uint8")
  saved = stock.saved(classifier(spec=tf.TensorSpec([1, 8])), folder / "saved_single")
  stock.vmfb(saved, folder / "float.vmfb")
  stock.tflite(saved, folder / "single.tflite")
  stock.tflite(classifier(spec=tf.TensorSpec([3, 8])), folder / "triple.tflite")
  stock.tflite(classifier(OTHER_WEIGHTS), folder / "stale.tflite")
  stock.tflite(classifier(bias=[0, 0, -30.0, 0]), folder / "blind.tflite")
  stock.tflite(classifier(bias=[0.2, 0, 0, -0.1]), folder / "nudged.tflite")
  stock.tflite(mixer([None, None, None, 3]), folder / "mix.tflite")
  stock.tflite(stock.saved(mixer([1, 4, 5, 3]), folder / "saved_image"), folder / "image.tflite")
  row = tf.TensorSpec([1, 8])
  saved = stock.saved(module_of(pair, row, row)(), folder / "saved_pair")
  stock.tflite(saved, folder / "pair.tflite")
  stock.vmfb(saved, folder / "pair.vmfb")
  stock.tflite(stock.saved(Running(), folder / "saved_running"), folder / "running.tflite")
  two = TwoMethods()
  saved = stock.saved(two, folder / "saved_two", encode=two.encode, decode=two.decode)
  stock.tflite(saved, folder / "two.tflite")
  for name in ("float", "pair"):
    model = flatbuffer_utils.read_model(str(folder / f"{name}.tflite"))
    model.signatureDefs = None
    flatbuffer_utils.write_model(model, str(folder / f"bare_{name}.tflite"))
  return folder
