"""The kinds of compiled file that can be read."""

import os
from pathlib import Path

from pyiree_tf_support.backends.iree import vmfb
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader

BY_SUFFIX: dict[str, CompiledFileReader] = {
  tflite.SUFFIX: tflite.TfliteFileReader(),
  vmfb.SUFFIX: vmfb.VmfbFileReader(),
}


def is_compiled_file(path: str | os.PathLike[str]) -> bool:
  """Whether a path names a compiled file, as opposed to a TensorFlow model."""
  return Path(path).suffix.lower() in BY_SUFFIX
