"""Times `pyiree-tf validate float.tflite int8.tflite` against a peer and a bare loop.

The model is a MobileNetV1 0.25 on 96x96x3 images, as large as MLPerf Tiny's `vww_96`. The peer is
ai-edge-quantizer's `compare_model`, which is installed into the folder. Each side is timed as a
whole command, on two cores.
"""

import argparse
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import numpy as np
from validation import peak_mib

CORES = 2
# The peer pins an older LiteRT, and runs on ours. So only what it lacks is installed beside it.
PEER_PACKAGES = ("ai-edge-quantizer==0.10.0", "immutabledict==4.3.1")
# How many different images there are. A larger data set repeats them.
IMAGES = 500
# Memory is flat if ten times the samples take no more than this many times as much.
FLAT = 1.1
SECONDS_BETWEEN_MEMORY_READINGS = 0.1

MAKE = """
import sys, keras, numpy as np, tensorflow as tf
from sklearn.datasets import load_sample_images
keras.utils.set_random_seed(0)
random, count = np.random.default_rng(0), int(sys.argv[1])
photos = [np.float32(photo / 255) for photo in load_sample_images().images]
labels = random.integers(2, size=count)
corners = zip(labels, random.integers(230, size=count), random.integers(440, size=count))
images = np.stack([photos[k][y : y + 192 : 2, x : x + 192 : 2] for k, y, x in corners])
model = keras.applications.MobileNet((96, 96, 3), alpha=0.25, weights=None, classes=2)
for layer in model.layers:
  if isinstance(layer, keras.layers.BatchNormalization):
    layer.momentum = 0.8  # So that a short training settles its statistics.
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(images, labels, epochs=10, verbose=0)
converter = tf.lite.TFLiteConverter.from_keras_model(model)
open("float.tflite", "wb").write(converter.convert())
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([image[None]] for image in images[:200])
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
converter.inference_input_type = converter.inference_output_type = tf.int8
open("int8.tflite", "wb").write(converter.convert())
np.save("images.npy", images)
"""
PEER = """
import sys
sys.path.append("peer")
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import model_validator
files = [open(name, "rb").read() for name in ("float.tflite", "int8.tflite")]
(key, signature), = Interpreter(model_content=files[0]).get_signature_list().items()
images = np.load(sys.argv[1], mmap_mode="r")
samples = [{signature["inputs"][0]: image[None]} for image in images]
result = model_validator.compare_model(*files, {key: samples})
print(result.get_signature_comparison_result(key).output_tensors)
"""
BARE_LOOP = """
import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
images, answers = np.load(sys.argv[1], mmap_mode="r"), []
for name in ("float.tflite", "int8.tflite"):
  interpreter = Interpreter(model_path=name)
  interpreter.allocate_tensors()
  (takes,), (returns,) = interpreter.get_input_details(), interpreter.get_output_details()
  scale, zero = takes["quantization"]
  outputs = np.empty((len(images), 2), np.float32)
  for index, image in enumerate(images):
    if scale:
      image = np.clip(np.round(image / scale) + zero, -128, 127).astype(np.int8)
    interpreter.set_tensor(takes["index"], image[None])
    interpreter.invoke()
    outputs[index] = interpreter.get_tensor(returns["index"])[0]
  scale, zero = returns["quantization"]
  answers.append((outputs - zero) * scale if scale else outputs)
expected, actual = answers
print(np.mean(actual.argmax(1) == expected.argmax(1)), np.abs(actual - expected).max())
"""


class Timing(NamedTuple):
  seconds: float
  cpu_seconds: float


class Goal(NamedTuple):
  """The most that we may take, as a share of another command's time."""

  other: str
  program: str
  share: float


GOALS = {
  100: Goal("`compare_model`", PEER, share=1.0),
  2000: Goal("`compare_model`", PEER, share=0.1),
  20000: Goal("the bare loop", BARE_LOOP, share=0.8),
}


def prepare(folder, needs_peer):
  """Makes the two files and installs the peer, unless the folder has them."""
  if not (folder / "images.npy").exists():
    timed(folder, "-c", MAKE, str(IMAGES))
  if needs_peer and not (folder / "peer").exists():
    timed(folder, "-m", "pip", "install", "--no-deps", "--target=peer", *PEER_PACKAGES)


def samples(folder, count):
  """Returns the name of a data set of this many images, which it writes if need be."""
  path = folder / f"{count}.npy"
  if not path.exists():
    images = np.load(folder / "images.npy")
    stored = np.lib.format.open_memmap(path, "w+", images.dtype, (count, *images.shape[1:]))
    for first in range(0, count, len(images)):
      stored[first : first + len(images)] = images[: count - first]
    stored.flush()
  return path.name


def start(folder, arguments):
  with open(folder / "log.txt", "w") as log:
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)


def finish(process, folder):
  if process.wait():
    sys.exit((folder / "log.txt").read_text())


def timed(folder, *arguments):
  """Runs a command. Our command waits for its workers, so their CPU time is counted too."""
  began, before = time.perf_counter(), os.times()
  finish(start(folder, arguments), folder)
  seconds, after = time.perf_counter() - began, os.times()
  user = after.children_user - before.children_user
  return Timing(seconds, cpu_seconds=user + after.children_system - before.children_system)


def summed_peak_mib(folder, *arguments):
  """Runs a command, and returns the largest sum of its processes' own peaks at any one time."""
  process, peak = start(folder, arguments), 0.0
  while process.poll() is None:
    peak = max(peak, sum(peak_mib(process.pid).values()))
    time.sleep(SECONDS_BETWEEN_MEMORY_READINGS)
  finish(process, folder)
  return peak


def ours(dataset):
  files = ["float.tflite", "int8.tflite", f"--dataset={dataset}", "--artifacts_dir=out"]
  return ["-m", "pyiree_tf_support.cli", "validate", *files]


def median_of(timings):
  return Timing(*map(statistics.median, zip(*timings, strict=True)))


def time_row(folder, count, repeats):
  goal, dataset = GOALS[count], samples(folder, count)
  we, they = [], []
  for _ in range(repeats):  # By turns, so that a slow spell of the machine hits both.
    we.append(timed(folder, *ours(dataset)))
    they.append(timed(folder, "-c", goal.program, dataset))
  we, they = median_of(we), median_of(they)
  ratio = we.seconds / they.seconds
  return (
    f"{count:,} samples",
    f"at most {goal.share:g} times {goal.other}",
    f"{ratio:.2f} times ({we.seconds:.2f} s against {they.seconds:.2f} s)",
    f"{we.cpu_seconds:.2f} s against {they.cpu_seconds:.2f} s",
    "yes" if ratio <= goal.share else "no",
  )


def memory_row(folder):
  """Both runs have as many workers, so that only the samples differ."""
  few, many = (
    summed_peak_mib(folder, *ours(samples(folder, count)), f"--jobs={CORES}")
    for count in (2000, 20000)
  )
  return (
    "From 2,000 to 20,000 samples",
    f"under {FLAT - 1:.0%} more memory",
    f"{many / few - 1:+.1%} ({few:.0f} MiB to {many:.0f} MiB)",
    "",
    "yes" if many < FLAT * few else "no",
  )


def main():
  rows = [*map(str, GOALS), "memory"]
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
  parser.add_argument("--repeats", type=int, default=3, help="The median is shown.")
  parser.add_argument("--folder", type=pathlib.Path, help="Keeps the files for another run.")
  options = parser.parse_args()
  os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
  with tempfile.TemporaryDirectory() as scratch:
    folder = options.folder or pathlib.Path(scratch)
    folder.mkdir(parents=True, exist_ok=True)
    counts = [int(row) for row in options.rows if row != "memory"]
    prepare(folder, needs_peer=any(GOALS[count].program == PEER for count in counts))
    print("| Work | Goal | Measured | CPU time | Met |\n|---|---|---|---|---|")
    for row in options.rows:
      is_timed = row != "memory"
      cells = time_row(folder, int(row), options.repeats) if is_timed else memory_row(folder)
      print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
  main()
