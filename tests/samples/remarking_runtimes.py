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


class WrongOnOneSample(Npu):
  """It turns its answer to one input round: always, or only in the file that is not a copy."""

  def __init__(self, sample, only_whole):
    self.sample = sample
    self.only_whole = only_whole

  def call(self, loaded, function, inputs):
    outputs = super().call(loaded, function, inputs)
    scale, zero = loaded.get_input_details()[0]["quantization"]
    is_met = np.abs((inputs["x"] - np.float32(zero)) * scale - self.sample).max() < scale
    if is_met and not (self.only_whole and len(outputs) > 1):
      outputs["output_0"] = np.where(outputs["output_0"] < 0, np.int8(127), np.int8(-128))
    return outputs


class WrongOnce(Npu):
  """One call in a process has a wrong answer, which does not recur."""

  calls = 0

  def call(self, loaded, function, inputs):
    outputs = super().call(loaded, function, inputs)
    WrongOnce.calls += 1
    if WrongOnce.calls == 50:
      outputs["output_0"] = np.where(outputs["output_0"] < 0, np.int8(127), np.int8(-128))
    return outputs
