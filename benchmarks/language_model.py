"""DistilGPT2 with its real weights, as a SavedModel, a float `.tflite` and an int4 one.

`python benchmarks/language_model.py FOLDER` makes whichever of the three the folder lacks.
"""

import json
import pathlib
import subprocess
import sys

import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

# The quantiser pins an older LiteRT, and runs on ours. So only what it lacks is installed.
QUANTIZER_PACKAGES = ("ai-edge-quantizer==0.10.0", "immutabledict==4.3.1")
REPOSITORY = "distilbert/distilgpt2"
# How many tokens a call takes.
LENGTH = 12
LAYERS = 6
HEADS = 12
WIDTH = 768
# Four bits for the weights of each dense layer, with a scale for each block of 32.
QUANTIZE = """
import sys
sys.path.append("peer")
from ai_edge_quantizer import qtyping, quantizer
made = quantizer.Quantizer("float.tflite")
made.add_dynamic_config(
  ".*",
  qtyping.TFLOperationName.FULLY_CONNECTED,
  num_bits=4,
  granularity=qtyping.QuantGranularity.BLOCKWISE_32,
)
open("int4.tflite", "wb").write(made.quantize().quantized_model)
"""


class DistilGpt2(tf.Module):
  """Returns the logits of the next token at each position."""

  def __init__(self):
    super().__init__()
    stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    self.weights = {
      name.removeprefix("transformer."): tf.Variable(value) for name, value in stored.items()
    }

  def _dense(self, name, x):
    return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

  def _normalized(self, name, x):
    mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
    x = (x - mean) * tf.math.rsqrt(variance + 1e-5)
    return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

  def _attended(self, name, x):
    query, key, value = (
      tf.transpose(tf.reshape(part, [LENGTH, HEADS, -1]), [1, 0, 2])
      for part in tf.split(self._dense(f"{name}.c_attn", x), 3, axis=-1)
    )
    scores = tf.matmul(query, key, transpose_b=True) / (WIDTH / HEADS) ** 0.5
    future = np.triu(np.full((LENGTH, LENGTH), -1e4, np.float32), 1)
    mixed = tf.transpose(tf.nn.softmax(scores + future) @ value, [1, 0, 2])
    return self._dense(f"{name}.c_proj", tf.reshape(mixed, [LENGTH, WIDTH]))

  @tf.function(input_signature=[tf.TensorSpec([1, LENGTH], tf.int32)])
  def predict(self, ids):
    x = tf.gather(self.weights["wte.weight"], ids[0]) + self.weights["wpe.weight"][:LENGTH]
    for block in (f"h.{number}" for number in range(LAYERS)):
      x += self._attended(f"{block}.attn", self._normalized(f"{block}.ln_1", x))
      inner = self._dense(f"{block}.mlp.c_fc", self._normalized(f"{block}.ln_2", x))
      x += self._dense(f"{block}.mlp.c_proj", tf.nn.gelu(inner, approximate=True))
    x = self._normalized("ln_f", x)
    return tf.matmul(x, self.weights["wte.weight"], transpose_b=True)[None]


def token_ids(text):
  """Returns rows of `LENGTH + 1` tokens, from common words of which each is one token."""
  vocabulary = json.loads(pathlib.Path(hf_hub_download(REPOSITORY, "vocab.json")).read_text())
  # The vocabulary writes the space before a word as this letter.
  ids = [vocabulary[word if word in ".," else f"\u0120{word}"] for word in text.split()]
  rows = len(ids) // (LENGTH + 1)
  return np.int32(ids[: rows * (LENGTH + 1)]).reshape(rows, LENGTH + 1)


def prepare(folder):
  """Makes `saved`, `float.tflite` and `int4.tflite`, unless the folder has them."""
  folder.mkdir(parents=True, exist_ok=True)
  if not (folder / "float.tflite").exists():
    model = DistilGpt2()
    tf.saved_model.save(model, str(folder / "saved"), signatures=model.predict)
    converted = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert()
    (folder / "float.tflite").write_bytes(converted)
  if not (folder / "int4.tflite").exists():
    if not (folder / "peer").exists():
      install = ["-m", "pip", "install", "--no-deps", "--target=peer", *QUANTIZER_PACKAGES]
      subprocess.run([sys.executable, *install], cwd=folder, check=True)
    subprocess.run([sys.executable, "-c", QUANTIZE], cwd=folder, check=True)


if __name__ == "__main__":
  prepare(pathlib.Path(sys.argv[1]))
