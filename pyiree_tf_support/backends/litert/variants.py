"""LiteRT with the converter's usual kinds of quantisation."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pyiree_tf_support.backends.base import Job, Program
from pyiree_tf_support.backends.litert.backend import LiteRtBackend, tflite_format
from pyiree_tf_support.support.errors import Stage, setup_error

if TYPE_CHECKING:
  from pyiree_tf_support.models.unit import Unit

KINDS = ("float16", "dynamic_range", "int8")


class QuantizedBackend(LiteRtBackend):
  """Its options are TensorFlow's objects, so they are made only when something is converted."""

  quantizes = True
  compiles_fragments = False  # A part of a model would be quantised in another way than the whole.

  def __init__(self, kind: str) -> None:
    self.delegates, self.file_format = True, tflite_format()
    self.needs_calibration, self._kind = kind == "int8", kind
    self._samples: Sequence[Any] = ()

  @property
  def converter_options(self) -> dict[str, Any]:  # type: ignore[override]
    import tensorflow as tf

    own: dict[str, Any] = {
      "float16": {"target_spec.supported_types": [tf.float16]},
      "int8": {
        "target_spec.supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS_INT8],
        "representative_dataset": lambda: self._samples,
      },
    }
    return {"optimizations": [tf.lite.Optimize.DEFAULT], **own.get(self._kind, {})}

  def fresh_build(self) -> LiteRtBackend:
    return LiteRtBackend()

  def calibrated(self, samples: Sequence[Any]) -> Self:
    backend = copy.copy(self)
    backend._samples, backend.needs_calibration = samples, False
    return backend

  def compile(self, unit: "Unit", job: Job) -> Program:
    if self.needs_calibration:
      summary = "int8 needs samples to calibrate on. Use validate_backends or pyiree-tf validate"
      raise setup_error(Stage.COMPILE, summary)
    return super().compile(unit, job)
