"""Trains a streaming model, converts one step of it to int8 twice, and saves clips to validate on.

The model hears a whistle frame by frame, and says whether its pitch falls, holds or rises. No
single frame shows that, so the model needs its state.
"""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

FRAMES = 12  # In a clip.
BANDS = 8  # A frame has the loudness of this many bands of pitch.
UNITS = 16  # The size of the state.
OUT = Path("out")


def whistles(count):
  """Returns clips, and their labels: 0 falls, 1 holds and 2 rises."""
  labels = np.arange(count) % 3
  middle = np.random.uniform(2, BANDS - 3, (count, 1))
  pitch = middle + (labels[:, None] - 1) * np.linspace(-1.5, 1.5, FRAMES)
  loudness = np.exp(-np.square(np.arange(BANDS) - pitch[..., None]))
  return np.float32(np.random.normal(loudness, 0.15)), labels


def convert(model, calibration_calls, name):
  converter = tf.lite.TFLiteConverter.from_keras_model(model)
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = lambda: iter(calibration_calls)
  converter.inference_input_type = converter.inference_output_type = tf.int8
  with contextlib.redirect_stdout(io.StringIO()):  # The converter lists every tensor.
    (OUT / name).write_bytes(converter.convert())


keras.utils.set_random_seed(0)
join = keras.layers.Concatenate(name="join")
update = keras.layers.Dense(UNITS, "relu", name="update")
decide = keras.layers.Dense(3, "softmax", name="decide")

# Training sees whole clips.
clip = keras.Input([FRAMES, BANDS])
states = [keras.ops.tile(keras.ops.zeros_like(clip[:, 0, :1]), [1, UNITS])]
for index in range(FRAMES):
  states.append(update(join([clip[:, index], states[-1]])))
whole = keras.Model(clip, decide(states[-1]))
whole.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
clips, labels = whistles(2000)
whole.fit(clips, labels, batch_size=50, epochs=5, verbose=0)

# The firmware gets one step, with the same layers and a batch size of 1.
frame = keras.Input([BANDS], batch_size=1, name="frame")
state = keras.Input([UNITS], batch_size=1, name="state")
next_state = update(join([frame, state]))
step = keras.Model([frame, state], [decide(next_state), next_state], name="step")

# Calibration needs the states that a real stream goes through.
real_calls = []
for frames in clips[:20]:
  current = np.zeros([1, UNITS], np.float32)
  for row in frames:
    real_calls.append({"frame": row[None], "state": current})
    current = update(join([row[None], current])).numpy()
# The slip: real frames, but always the state that a stream starts with.
first_calls = [{**call, "state": np.zeros([1, UNITS], np.float32)} for call in real_calls]

OUT.mkdir(exist_ok=True)
step.save(OUT / "step.keras")
convert(step, real_calls, "good.tflite")
convert(step, first_calls, "bad.tflite")
clips, labels = whistles(90)
np.savez(OUT / "clips.npz", frames=clips, labels=labels)
