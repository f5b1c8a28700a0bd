"""Makes the files of this folder again. It needs TensorFlow, and the example itself does not.

The model reads four sensors of a pump, and says whether it is healthy, blocked or worn.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

SENSORS = ["flow", "pressure", "current", "vibration"]
# What each sensor typically reads, as a share of its full scale, in each condition of the pump.
TYPICAL = np.array(
  [
    [0.7, 0.5, 0.5, 0.2],  # 0: healthy
    [0.4, 0.8, 0.6, 0.3],  # 1: blocked
    [0.6, 0.4, 0.6, 0.6],  # 2: worn
  ]
)

keras.utils.set_random_seed(0)
conditions = np.arange(2300) % len(TYPICAL)
readings = np.float32(np.random.normal(TYPICAL[conditions], 0.1))

model = keras.Sequential(
  [
    keras.Input([len(SENSORS)], name="sensors"),
    keras.layers.Dense(16, "relu", name="hidden"),
    keras.layers.Dense(len(TYPICAL), "softmax", name="condition"),
  ],
  name="pump",
)
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(readings[:2000], conditions[:2000], batch_size=50, epochs=5, verbose=0)

converter = tf.lite.TFLiteConverter.from_keras_model(model)
Path("float.tflite").write_bytes(converter.convert())

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([row[None]] for row in readings[:500])
converter.inference_input_type = converter.inference_output_type = tf.int8
Path("int8.tflite").write_bytes(converter.convert())

table = np.column_stack([readings[2000:], conditions[2000:]])
header = ",".join([*SENSORS, "condition"])
np.savetxt("readings.csv", table, "%.3f,%.3f,%.3f,%.3f,%d", header=header, comments="")
