"""Runtimes in half precision, sound and faulty. Their workers need no TensorFlow."""

import numpy as np

from pyiree_tf_support.backends.litert_runtimes.half_worker import HalfPrecisionRuntime
from pyiree_tf_support.backends.runtimes.runtime import Runtime


class VendorInHalf(Runtime):
  """A vendor's runtime for a file of one input, whose answers are multiplied by `gain`."""

  precision = "float16"

  def __init__(self, gain=1.0):
    self.gain = gain

  def load(self, path):
    layout = {"function": "serving_default", "inputs": ["x"], "outputs": ["output_0"]}
    return HalfPrecisionRuntime(path, output_dtypes={}, layouts={"f": layout})

  def call(self, loaded, function, inputs):
    return {"output_0": loaded.call("f", list(inputs.values()))[0] * np.float32(self.gain)}


class WrongLastOp(HalfPrecisionRuntime):
  """Its last op gives results that are 5% too large."""

  def call(self, function, inputs):
    return [output * np.float32(1.05) for output in super().call(function, inputs)]

  def tensors(self, function, inputs, indices):
    outputs = self.places(function, len(inputs))[2]
    found = zip(indices, super().tensors(function, inputs, indices), strict=True)
    return [array * np.float32(1.05) if index in outputs else array for index, array in found]
