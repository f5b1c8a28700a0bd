"""The converter's settings that lose less accuracy, as options and as a user would write them."""

import re
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends.backend import Remedy

_KEEP_IN_FLOAT = """\
options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes={names!r})
debugger = tf.lite.experimental.QuantizationDebugger(
  converter=converter, debug_dataset=converter.representative_dataset, debug_options=options)
content = debugger.get_nondebug_quantized_model()"""
_OPTIMIZE = "converter.optimizations = [tf.lite.Optimize.DEFAULT]"


def settings(remedy: Remedy) -> tuple[dict[str, Any], str]:
  options: dict[str, Any] = {"optimizations": [tf.lite.Optimize.DEFAULT]}
  if remedy.scheme == "float32":
    return {}, "converter.optimizations = []"
  if remedy.scheme == "dynamic_range":
    return options, f"{_OPTIMIZE}  # With no representative_dataset."
  if remedy.scheme == "float16":
    code = f"{_OPTIMIZE}\nconverter.target_spec.supported_types = [tf.float16]"
    return options | {"target_spec.supported_types": [tf.float16]}, code
  # A result is named after the exporter's call, which is not the same in this library's export.
  results = (re.fullmatch(r"\w*PartitionedCall\w*(:\d+)", name) for name in remedy.in_float)
  ours = [f"{s}PartitionedCall{found[1]}" for found in results if found for s in ("", "Stateful")]
  options["denylisted_nodes"] = [*remedy.in_float, *ours]
  options["representative_dataset"] = lambda: remedy.samples
  return options, _KEEP_IN_FLOAT.format(names=list(remedy.in_float))
