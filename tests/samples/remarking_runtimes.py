"""Runtimes with remarks or with one wrong kernel, on LiteRT's reference kernels."""

import numpy as np

from pyiree_tf_support.backends.runtimes.remarks import RuntimeRemarks
from tests.samples.vendor_runtime import Npu


class Remarks(Npu):
  def __init__(self, doubt=None):
    self.doubt = doubt

  def remarks_on(self, program):
    return RuntimeRemarks(["two ops fell back"], self.doubt, {"fell_back": 2})


class OneChannelOff(Npu):
  """The first channel of the model's own output is wrong by a factor."""

  def __init__(self, factor):
    self.factor = factor

  def call(self, loaded, function, inputs):
    outputs = super().call(loaded, function, inputs)
    details = loaded.get_signature_runner(function).get_output_details()["output_0"]
    zero = details["quantization"][1]
    wrong = (outputs["output_0"][:, 0] - np.float32(zero)) * self.factor + zero
    outputs["output_0"][:, 0] = np.rint(wrong).clip(-128, 127)
    return outputs


class OnlyItsOwnFile(OneChannelOff):
  """It runs no file with other results, as a device that was flashed with one model would not."""

  def call(self, loaded, function, inputs):
    assert loaded.get_signature_list()[function]["outputs"] == ["output_0"]
    return super().call(loaded, function, inputs)


class Widens(Npu):
  def call(self, loaded, function, inputs):
    return {name: np.float64(x) for name, x in super().call(loaded, function, inputs).items()}


class HasEveryOp(Npu):
  """It answers without the file, so it runs one that LiteRT cannot."""

  def load(self, path):
    return None

  def call(self, loaded, function, inputs):
    return {"output_0": inputs["x"]}

  def remarks_on(self, program):
    return RuntimeRemarks(["it has every op"])
