"""Times `pyiree-tf validate` against a hand-written loop over TensorFlow and the interpreter.

Usage: validation.py [digits] [resnet18] [memory]
"""

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

REPEATS = 3
MAKE = """
import sys, keras, numpy as np, tensorflow as tf
from keras import layers
kind, counts = sys.argv[1], map(int, sys.argv[2:])
keras.utils.set_random_seed(0)
if kind == "digits":
  from sklearn.datasets import load_digits
  digits = load_digits()
  images = np.float32(digits.images[..., None] / 16)
  body = [layers.Conv2D(16, 3, activation="relu"), layers.Flatten(), layers.Dense(10, "softmax")]
  model = keras.Sequential([keras.Input([8, 8, 1]), *body])
  model.compile("adam", "sparse_categorical_crossentropy")
  model.fit(images, digits.target, epochs=3, verbose=0)
else:
  from sklearn.datasets import load_sample_image
  photo = np.float32(load_sample_image("china.jpg") / 255)
  images = np.stack([photo[i : i + 224, 2 * i : 2 * i + 224] for i in range(200)])

  def conv(x, width, size, stride=1):
    x = layers.Conv2D(width, size, stride, "same", use_bias=False)(x)
    return layers.BatchNormalization()(x)

  first = keras.Input([224, 224, 3])
  x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(conv(first, 64, 7, 2)))
  for width, stride in zip([64, 64, 128, 128, 256, 256, 512, 512], [1, 1, 2, 1, 2, 1, 2, 1]):
    skip = conv(x, width, 1, 2) if stride == 2 else x
    x = layers.ReLU()(conv(layers.ReLU()(conv(x, width, 3, stride)), width, 3) + skip)
  model = keras.Model(first, layers.Dense(1000)(layers.GlobalAveragePooling2D()(x)))
model.save("model.keras")
open("model.tflite", "wb").write(tf.lite.TFLiteConverter.from_keras_model(model).convert())
for count in counts:
  np.save(f"{count}.npy", np.resize(images, (count, *images.shape[1:])))
"""
BY_HAND = """
import sys, keras, numpy as np, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
model = tf.function(keras.models.load_model("model.keras", compile=False))
interpreter, images = Interpreter(model_path="model.tflite"), np.load(sys.argv[1])
interpreter.allocate_tensors()
(takes,), (returns,) = interpreter.get_input_details(), interpreter.get_output_details()
expected = np.concatenate([model(images[i : i + 32]) for i in range(0, len(images), 32)])
actual = np.empty_like(expected)
for index, image in enumerate(images):
  interpreter.set_tensor(takes["index"], image[None])
  interpreter.invoke()
  actual[index] = interpreter.get_tensor(returns["index"])[0]
print(np.mean(actual.argmax(1) == expected.argmax(1)), np.abs(actual - expected).max())
"""


def peak_mib(pid):
  """Returns the peak memory of a process and of each that is now below it, by id."""
  try:
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    found = {pid: int(status.partition("VmHWM:")[2].split()[0]) / 1024}
    for path in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
      for child in path.read_text().split():
        found |= peak_mib(child)
  except (OSError, IndexError):  # It has just ended.
    return {}
  return found


def run(folder, *arguments):
  """Returns the seconds, and the sum of each process's own peak memory."""
  start, peaks = time.perf_counter(), {}
  with open(folder / "log.txt", "w") as log:
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)
    while process.poll() is None:
      peaks |= peak_mib(process.pid)
      time.sleep(0.1)
  if process.returncode:
    sys.exit((folder / "log.txt").read_text())
  return time.perf_counter() - start, sum(peaks.values())


def ours(folder, count):
  files = ["model.keras", "model.tflite", f"--dataset={count}.npy", "--artifacts_dir=out"]
  return run(folder, "-m", "pyiree_tf_support.cli", "validate", *files)


def side_by_side(folder, work, count, goal):
  rounds = [
    (*ours(folder, count), *run(folder, "-c", BY_HAND, f"{count}.npy")) for _ in range(REPEATS)
  ]
  seconds, mib, by_hand, _ = map(statistics.median, zip(*rounds, strict=True))
  measured = f"{seconds / by_hand:.2f} times ({seconds:.1f} s against {by_hand:.1f} s)"
  yield work, f"at most {goal} times the loop's time", measured, seconds <= goal * by_hand
  return mib


def digits(folder):
  run(folder, "-c", MAKE, "digits", "20000")
  yield from side_by_side(folder, "The digits CNN, 20,000 samples", 20000, 1.5)


def resnet18(folder):
  run(folder, "-c", MAKE, "resnet18", "200")
  mib = yield from side_by_side(folder, "ResNet18, 200 images", 200, 1.1)
  yield "The same", "under 2 GB", f"{mib * 2**20 / 1e9:.2f} GB", mib * 2**20 < 2e9


def memory(folder):
  run(folder, "-c", MAKE, "digits", "20000", "200000")
  few, many = (
    ours(folder, n)[1] - os.path.getsize(folder / f"{n}.npy") / 2**20 for n in (20000, 200000)
  )
  measured = f"{many / few - 1:+.1%} ({few:.0f} MiB to {many:.0f} MiB)"
  yield "Ten times the digits", "under 10% more memory, beyond the data", measured, many < 1.1 * few


def main():
  groups = {group.__name__: group for group in (digits, resnet18, memory)}
  if set(sys.argv[1:]) - set(groups):
    sys.exit(__doc__)
  print("| Work | Goal | Measured | Met |\n|---|---|---|---|")
  for name in sys.argv[1:] or groups:
    with tempfile.TemporaryDirectory() as folder:
      for work, goal, measured, met in groups[name](pathlib.Path(folder)):
        print(f"| {work} | {goal} | {measured} | {'yes' if met else 'no'} |", flush=True)


if __name__ == "__main__":
  main()
