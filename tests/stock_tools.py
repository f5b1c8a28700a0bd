"""Files as users make them, with no help from the library."""

import subprocess
import tempfile

import numpy as np
import tensorflow as tf
from iree.tools.tf.scripts.iree_import_tf.__main__ import import_saved_model

from pyiree_tf_support.backends.iree import tools


def saved(module, path, **signatures):
  tf.saved_model.save(module, str(path), signatures=signatures or module.f)
  return path


def tflite(source, path, samples=None, io=None, **options):
  """`source` is a SavedModel's folder, or a module whose `f` is to be its one signature."""
  with tempfile.TemporaryDirectory() as scratch:
    folder = saved(source, scratch) if isinstance(source, tf.Module) else source
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    if samples is not None:
      converter.optimizations = [tf.lite.Optimize.DEFAULT]
      converter.representative_dataset = lambda: ([np.float32(row)[None]] for row in samples)
    if io:
      wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
      ops = wide if io == "int16" else tf.lite.OpsSet.TFLITE_BUILTINS_INT8
      converter.target_spec.supported_ops = [ops]
      converter.inference_input_type = converter.inference_output_type = tf.as_dtype(io)
    for name, value in options.items():
      setattr(converter.target_spec if name == "supported_ops" else converter, name, value)
    path.write_bytes(converter.convert())
  return path


def vmfb(folder, path, name="serving_default", target="vmvx", flags=()):
  kind, imported = "savedmodel_v1" if name == "serving_default" else "savedmodel_v2", f"{path}.mlir"
  import_saved_model(
    output_path=imported,
    saved_model_dir=str(folder),
    exported_names=name,
    import_type=kind,
    tags="serve",
  )
  device = ["--iree-hal-target-device=local", f"--iree-hal-local-target-device-backends={target}"]
  subprocess.run(
    [tools.find_tool("iree-compile"), imported, *device, *flags, "-o", path], check=True
  )
  return path
