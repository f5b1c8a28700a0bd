"""Runtimes that each go wrong in one way."""

import time

from tests.samples.vendor_runtime import Npu


class Refuses(Npu):
  def load(self, path):
    raise RuntimeError("this chip has no SOFTMAX")


class Hangs(Npu):
  def call(self, loaded, function, inputs):
    time.sleep(60)


class Halves(Npu):
  def call(self, loaded, function, inputs):
    return {name: each / 2 for name, each in super().call(loaded, function, inputs).items()}
