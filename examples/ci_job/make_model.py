"""Stands in for your build: trains a model, converts it, and saves samples to validate on.

The model estimates a battery's charge, in percent, from its voltage, current and temperature.
"""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

OUT = Path("out")


def measurements(count):
  """Returns readings that are scaled to about -1 to 1, and the true charge for each."""
  level, current, temperature = np.random.uniform(-1, 1, (3, count))
  voltage = 0.6 * level + 0.2 * level**3 - 0.15 * current + 0.05 * temperature
  readings = np.random.normal(np.column_stack([voltage, current, temperature]), 0.02)
  return np.float32(readings), np.float32(50 + 50 * level)


def convert(model, calibration_readings, name):
  converter = tf.lite.TFLiteConverter.from_keras_model(model)
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = lambda: ([row[None]] for row in calibration_readings)
  with contextlib.redirect_stdout(io.StringIO()):  # The converter lists every tensor.
    (OUT / name).write_bytes(converter.convert())


keras.utils.set_random_seed(0)
readings, charge = measurements(2000)
model = keras.Sequential(
  [
    keras.Input([3], name="readings"),
    keras.layers.Dense(16, "relu", name="hidden"),
    keras.layers.Dense(1, name="level"),
    keras.layers.Rescaling(50, offset=50, name="percent"),
  ],
  name="battery",
)
model.compile(keras.optimizers.Adam(0.01), "mse")
OUT.mkdir(exist_ok=True)

model.fit(readings, charge, batch_size=50, epochs=2, verbose=0)
convert(model, readings[:500], "watch.tflite")  # The slip: the training goes on after this.
model.fit(readings, charge, batch_size=50, epochs=4, verbose=0)
convert(model, readings[:500], "phone.tflite")
model.save(OUT / "model.keras")

readings, charge = measurements(300)
np.savez(OUT / "val.npz", readings=readings, charge=charge)
