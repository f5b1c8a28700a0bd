"""The kinds of compiled file that can be read, and the names that users give them."""

import os
import re
from pathlib import Path

from pyiree_tf_support.backends.iree import vmfb
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader

BY_SUFFIX: dict[str, CompiledFileReader] = {
  tflite.SUFFIX: tflite.TfliteFileReader(),
  vmfb.SUFFIX: vmfb.VmfbFileReader(),
}
# C and C++ source, which may hold a compiled file as an array.
HEADER_SUFFIXES = (".h", ".hpp", ".hh")
SOURCE_SUFFIXES = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".ino", ".inc")


def is_compiled_file(path: str | os.PathLike[str]) -> bool:
  """Whether a path names a compiled file or a C array of one, as opposed to a TensorFlow model."""
  file, _ = split_choice(path)
  return not file.is_dir() and (file.suffix.lower() in BY_SUFFIX or is_c_source(file))


def is_c_source(path: Path) -> bool:
  return path.suffix.lower() in SOURCE_SUFFIXES


def split_choice(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
  """Returns the file and the array of `models.h:name`, and any other path with None."""
  named = re.fullmatch(r"(?P<file>.+):(?P<array>\w+)", os.fspath(path))
  if named and is_c_source(Path(named["file"])):
    return Path(named["file"]), named["array"]
  return Path(path), None
