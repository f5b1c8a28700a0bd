"""Converting a unit to a LiteRT flatbuffer of built-in ops, with a signature for each function."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.building import export, steps, toolchain
from pyiree_tf_support.backends.models.unit import Unit
from pyiree_tf_support.traces.failure import Stage, shorten, summarize_exception

MODEL, LOG = "model.tflite", "convert.log"

_PLAIN_OPTIONS = (bool, int, float, str, type(None), tf.lite.Optimize, tf.lite.OpsSet, tf.DType)


def convert(unit: Unit, options: Mapping[str, Any], job: Job) -> steps.Built:
  def run(folder: Path) -> dict[str, Any]:
    saved_model = folder / "saved_model"
    with export.tool_in_process(folder / LOG, Stage.IMPORT):
      signatures = {name: _signature(function) for name, function in unit.functions.items()}
      unit.save(saved_model, signatures)
    try:
      with export.tool_in_process(folder / LOG, Stage.COMPILE, _summarize):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model), list(signatures))
        _configure(converter, options)
        (folder / MODEL).write_bytes(converter.convert())
    finally:
      shutil.rmtree(saved_model)
    return {}

  # A representative dataset is code, and what it yields cannot be part of a key.
  plain = all(isinstance(leaf, _PLAIN_OPTIONS) for leaf in tf.nest.flatten(dict(options)))
  identity = sorted(options.items()) if plain else job.identity
  key = steps.step_key("litert", unit.digest, identity, tf.__version__, toolchain.cpu())
  return steps.start("convert", key, run, job, cacheable=plain and unit.cacheable).result()


def _signature(function: Any) -> Any:
  def named(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
    outputs = {f"output_{index}": output for index, output in enumerate(function(*tensors))}
    return outputs or {"nothing": tf.constant(0.0)}  # A signature must return something.

  return tf.function(named, input_signature=function.input_signature, autograph=False)


def _configure(converter: Any, options: Mapping[str, Any]) -> None:
  for path, value in options.items():
    *parents, name = path.split(".")
    owner = converter
    for parent in parents:
      owner = getattr(owner, parent, None)
    if not hasattr(owner, name):
      raise export.ConfigurationError(f"TFLiteConverter has no option {path!r}. Check its name.")
    setattr(owner, name, value)


def _summarize(error: Exception) -> str:
  message = str(error)
  if ops := re.findall(r"'(tf\.\w+)' op is neither a custom op nor a flex op", message):
    return f"LiteRT has no built-in op for {', '.join(list(dict.fromkeys(ops))[:4])}"
  if causes := re.findall(r"error: (.*)", message):
    return shorten(re.sub(r"loc\(.*\): ", "", causes[0]), 200)
  return summarize_exception(error)
