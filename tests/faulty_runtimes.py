"""Real runtimes that misbehave. They are apart from their tests, which import TensorFlow."""

import os
import time

import numpy as np

from pyiree_tf_support.backends.iree.runtime import IreeRuntime
from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime

WRONG, EXITS, HANGS, RAISES, DRIFTS, SLOW = -1.0, -2.0, -3.0, -4.0, -5.0, -6.0


class Moody(IreeRuntime):
  """IREE's own runtime, but for a few inputs."""

  def call(self, function, inputs):
    x = inputs[0].item() if inputs else 0
    if x == EXITS:
      os._exit(3)
    if x in (HANGS, SLOW):
      time.sleep(600 if x == HANGS else 1.5)
    if x == RAISES:
      raise RuntimeError("no good")
    error = {WRONG: 1, DRIFTS: 1e-6}.get(x, 0)
    return [output + np.float32(error) for output in super().call(function, inputs)]


class Wears(LiteRtRuntime):
  """Dies at its twelfth call, so the sample that it dies on is fine on its own."""

  calls = 0

  def call(self, function, inputs):
    Wears.calls += 1
    if Wears.calls == 12:
      os._exit(3)
    return super().call(function, inputs)


def with_runtime(backend_class, runtime):
  """Returns a backend class that compiles as usual, and runs on one of the classes above."""

  class Backend(backend_class):
    def compile(self, unit, job):
      program = super().compile(unit, job)
      program.runtime = f"tests.faulty_runtimes:{runtime.__name__}"
      return program

  return Backend
