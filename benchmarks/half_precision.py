"""How often an overflow in half precision is named at the right op, and a sound file passes.

    ./run python -m benchmarks.half_precision --folder=/tmp/half_precision [--runtime=gpu]

Each file is validated on the runtime against itself on `cpu`. With another runtime than `fp16`,
both are run, and it prints how often they agree. The files are kept in the folder.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyiree_tf_support import file_test_utils

# Enough for the floors that need 10 samples, and few enough for a software GPU.
SAMPLES = 24


class Case(NamedTuple):
  """A function of `x` on samples with this `spread` about `mean`, and the op that overflows.

  With `rare`, only one sample has that spread.
  """

  function: object
  shape: tuple
  op: str | None = None
  spread: float = 1.0
  mean: float = 0.0
  rare: bool = False
  quantized: bool = False


class Result(NamedTuple):
  status: str
  verdict: str | None
  op: str | None


def weights(*shape, gain=1.0):
  values = np.random.default_rng(sum(shape)).standard_normal(shape)
  return np.float32(values * gain / np.sqrt(np.prod(shape[:-1])))


def dense(x, units, gain=1.0):
  return x @ weights(x.shape[-1], units, gain=gain)


def conv(tf, x, channels, gain=1.0):
  return tf.nn.conv2d(x, weights(3, 3, x.shape[-1], channels, gain=gain), 1, "SAME")


def depthwise(tf, x, gain=1.0):
  return tf.nn.depthwise_conv2d(x, weights(3, 3, x.shape[-1], 1, gain=gain), [1] * 4, "SAME")


def layer_norm(tf, x):
  mean, variance = tf.nn.moments(x, [-1], keepdims=True)
  return (x - mean) * tf.math.rsqrt(variance + 1e-3)


def rms_norm(tf, x):
  return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-3)


def scores(tf, x):
  return tf.matmul(x, x, transpose_b=True)


def attention(tf, x, mask):
  is_hidden = tf.cast(x[:, None, :, 0] > 1, tf.float32)
  return tf.nn.softmax(scores(tf, x) / 4 + is_hidden * mask) @ x


def selected(tf, x):
  return tf.nn.softmax(tf.where(np.arange(16) < 12, dense(x, 16), -1e9))


def deep(tf, x, gain):
  for layer in range(6):
    x = tf.nn.relu(dense(x, 32 + layer, gain))
  return x


def recurrent(tf, x):
  state = tf.zeros([1, 8])
  for step in range(6):
    state = tf.tanh(dense(tf.concat([x[:, step], state], -1), 8))
  return state


def cnn(tf, x):
  features = tf.nn.relu6(depthwise(tf, tf.nn.relu(conv(tf, x, 16))))
  return dense(tf.reduce_mean(conv(tf, features, 32), [1, 2]), 10)


def resized(tf, x):
  return tf.image.resize(tf.nn.max_pool2d(x, 2, 2, "VALID"), [24, 24])


def cases():
  """Returns the cases by name. TensorFlow is needed only once a function is called."""

  row, image, tokens = (16,), (12, 12, 4), (6, 16)
  variance = "SQUARED_DIFFERENCE"
  product = "FULLY_CONNECTED"
  return {
    "layer_norm_300": Case(lambda tf, x: layer_norm(tf, dense(x, 32)), row, variance, 300),
    "layer_norm_rare": Case(layer_norm, row, variance, 500, rare=True),
    "rms_norm_300": Case(rms_norm, row, "SQUARE", 300),
    "dense_gain": Case(lambda tf, x: dense(dense(x, 32, 300), 4, 1e-3), row, product, 300),
    "deep_gain": Case(lambda tf, x: deep(tf, x, 12), row, product),
    "dynamic_range": Case(
      lambda tf, x: dense(dense(x, 128, 300), 16, 1e-3), row, product, 300, quantized=True
    ),
    "conv_pixels": Case(
      lambda tf, x: tf.sqrt(tf.abs(conv(tf, x, 8, 400))), image, "CONV_2D", 70, 128
    ),
    "depthwise_gain": Case(
      lambda tf, x: tf.abs(depthwise(tf, x, 900)) / 9,
      image,
      "DEPTHWISE_CONV_2D",
      200,
    ),
    "exp": Case(lambda tf, x: tf.math.log(1 + tf.exp(x)), row, "EXP", 8),
    "own_softmax": Case(lambda tf, x: tf.exp(x) / tf.reduce_sum(tf.exp(x) + 1), row, "EXP", 9),
    "mask_1e9": Case(lambda tf, x: attention(tf, x, -1e9), tokens, "MUL"),
    "scores": Case(lambda tf, x: tf.nn.softmax(scores(tf, x)), tokens, "BATCH_MATMUL", 100),
    "sum": Case(lambda tf, x: tf.math.log(tf.reduce_sum(x, [1, 2])), image, "SUM", 30, 600),
    "distance": Case(lambda tf, x: tf.sqrt(tf.reduce_sum(tf.square(x), -1)), (256,), "SUM", 25),
    "gate": Case(lambda tf, x: dense(x, 16) * x / 1e3, row, "MUL", 400),
    "residual": Case(lambda tf, x: tf.sqrt(x + x[:, ::-1]), row, "ADD", 2000, 40000),
    "difference": Case(lambda tf, x: tf.sqrt(x - tf.minimum(-x, 0)), row, "SUB", 2000, 40000),
    "ratio": Case(lambda tf, x: tf.math.log(9e3 / (tf.abs(x) + 0.01)), row, "DIV"),
    "raw_input": Case(lambda tf, x: tf.sqrt(tf.abs(x)), row, "ABS", 1e5),
    "prices": Case(lambda tf, x: tf.tanh(dense(x, 4)) * 4e4 + 5e4, row, "ADD"),
    "dense": Case(lambda tf, x: dense(tf.nn.relu(dense(x, 64)), 4), row),
    "wide": Case(lambda tf, x: dense(x, 8), (4096,)),
    "deep": Case(lambda tf, x: deep(tf, x, 1.4), row),
    "layer_norm": Case(lambda tf, x: layer_norm(tf, dense(x, 32)), row, spread=10),
    "rms_norm": Case(rms_norm, row),
    "cnn": Case(cnn, image),
    "pixels": Case(lambda tf, x: conv(tf, x, 8), image, spread=70, mean=128),
    "mask_1e4": Case(lambda tf, x: attention(tf, x, -1e4), tokens),
    "selected_mask": Case(selected, row),
    "saturated": Case(lambda tf, x: tf.sigmoid(tf.square(x)) + x / 300, row, spread=300),
    "sharp_softmax": Case(lambda tf, x: tf.nn.softmax(dense(x, 10, 8)), row),
    "recurrent": Case(recurrent, tokens),
    "gelu": Case(lambda tf, x: dense(tf.nn.gelu(dense(x, 32)), 8), row),
    "swish": Case(lambda tf, x: x * tf.nn.relu6(x + 3) / 6 + tf.nn.elu(x), row),
    "embedding": Case(lambda tf, x: tf.math.l2_normalize(dense(x, 32), -1), row),
    "resized": Case(resized, image),
    "pooled": Case(lambda tf, x: tf.reduce_mean(x, [1, 2]), image, spread=3),
    "near_the_limit": Case(lambda tf, x: tf.tanh(dense(x, 4)) * 6e4, row),
    "small": Case(lambda tf, x: dense(x, 8), row, spread=1e-2),
    "small_weights": Case(lambda tf, x: dense(dense(x, 128), 16), row, quantized=True),
  }


def write_file(case, path):
  import tensorflow as tf

  module = tf.Module()
  spec = tf.TensorSpec([1, *case.shape])
  module.f = tf.function(lambda x: case.function(tf, x), input_signature=[spec], autograph=False)
  functions = [module.f.get_concrete_function()]
  converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, module)
  if case.quantized:
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
  path.write_bytes(converter.convert())


def samples_of(case):
  samples = np.random.default_rng(0).standard_normal((SAMPLES, *case.shape))
  samples[slice(7, 8) if case.rare else slice(None)] *= case.spread
  return np.float32(samples + case.mean)


def result_of(path, case, runtime):
  file = file_test_utils.PrebuiltBackend(path, runtime=runtime)
  report = file_test_utils.validate({"file": file}, samples_of(case), reference=path)
  outcome = report["file"]
  diagnosis = outcome.diagnosis
  if not diagnosis:
    return Result(str(outcome.status), None, None)
  return Result(str(outcome.status), str(diagnosis.verdict), diagnosis.op_type)


def summarize(runtime, results, by_name):
  overflows = [name for name in results if by_name[name].op]
  sound = [name for name in results if not by_name[name].op]
  named = sum(results[name] == ("mismatch", "overflow", by_name[name].op) for name in overflows)
  passing = [name for name in results if results[name].status == "match"]
  print(
    f"{runtime}: {named} of {len(overflows)} overflows are named at the right op, and "
    f"{len(set(passing) & set(overflows))} pass. {len(set(passing) & set(sound))} of {len(sound)} "
    "sound files pass."
  )


def main():
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument("--folder", type=Path, required=True)
  parser.add_argument("--runtime", default="fp16")
  parser.add_argument("--only", nargs="+", metavar="CASE")
  arguments = parser.parse_args()
  arguments.folder.mkdir(parents=True, exist_ok=True)
  by_name = cases()
  results = {runtime: {} for runtime in ("fp16", arguments.runtime)}
  for name in arguments.only or by_name:
    case, path = by_name[name], arguments.folder / f"{name}.tflite"
    if not path.exists():
      write_file(case, path)
    for runtime, found in results.items():
      found[name] = result_of(path, case, runtime)
      print(f"{name:16} {case.op or 'sound':19} {runtime:5}", *found[name], flush=True)
  for runtime, found in results.items():
    summarize(runtime, found, by_name)
  if arguments.runtime != "fp16":
    ours, theirs = results.values()
    passes = sum((ours[n].status == "match") == (theirs[n].status == "match") for n in ours)
    same = sum(ours[name] == theirs[name] for name in ours)
    print(f"Of {len(ours)} files, they agree on whether {passes} pass, and wholly on {same}.")


if __name__ == "__main__":
  main()
