"""A compiled file that ships as an array in C or C++ source, taken out of it again."""

import dataclasses
import io
import os
import re
import zipfile
from pathlib import Path

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.prebuilt import c_arrays, c_source, readers
from pyiree_tf_support.backends.prebuilt.c_arrays import CArray
from pyiree_tf_support.backends.prebuilt.c_lengths import StatedLengths
from pyiree_tf_support.backends.prebuilt.c_source import CSource
from pyiree_tf_support.backends.prebuilt.matching import FileError
from pyiree_tf_support.backends.runtimes.file_reader import HEAD_BYTES
from pyiree_tf_support.support import folders, scratch
from pyiree_tf_support.support.errors import BackendError
from pyiree_tf_support.support.run import RUN

_DECLARED_ONLY = re.compile(r"\bextern\b[^;{}\[]*?\b(\w+)\s*\[[^;={}]*;")


@dataclasses.dataclass(frozen=True)
class _Extracted:
  """A file that was made of an array, and the `toolchain.stamps` of the sources at that time."""

  file: Path
  stamps: object


class _ExtractedFiles(dict[tuple[Path, str | None], _Extracted]):
  """The run's extracted files, by their source and the choice of an array."""


def extracted(path: Path, choice: str | None) -> Path:
  """Returns a temporary `.tflite` or `.vmfb` with an array's bytes, or raises `FileError`.

  The source is read again only once it has changed.

  Args:
    choice: The array's name, or the line of its opening brace. None is for the only model.
  """
  files = RUN.part(_ExtractedFiles)
  stamps = toolchain.stamps(sources(path))
  known = files.get((path, choice))
  if not known or known.stamps != stamps or not known.file.is_file():
    files[path, choice] = _Extracted(_extract(path, choice), stamps)
  return files[path, choice].file


def sources(path: Path) -> list[Path]:
  """Returns a source, and any header of its name, which may state its array's length."""
  return [path, *_namesakes(path, readers.HEADER_SUFFIXES)]


def _extract(path: Path, choice: str | None) -> Path:
  source = c_source.read(path)
  arrays = c_arrays.find(source)
  code = c_arrays.code_around(source, arrays)
  models = [array for array in arrays if _suffix_of(array)]
  if not models:
    raise _no_model(source, code)
  model = _chosen(models, choice)
  content = model.content()
  lengths = _stated_lengths(source, code).of(model.declaration(), is_only_model=len(models) == 1)
  for name, values in lengths.items():
    if len(content) not in values:
      raise model.error(
        f"has {len(content):,} bytes, but {name} says {min(values):,}",
        "Export the model again, with its length",
      )
  file = scratch.new_folder() / f"array{_suffix_of(model)}"
  with folders.creating(file) as output:
    output.write(content)
  if damage := _damage(file, content):
    raise model.error(f"is cut off, or has lost or gained a part ({damage})")
  return file


def _suffix_of(array: CArray) -> str | None:
  """Returns the kind of compiled file that an array starts as, if any."""
  head = array.head(HEAD_BYTES)
  return next((suffix for suffix, each in readers.BY_SUFFIX.items() if each.is_start(head)), None)


def _chosen(models: list[CArray], choice: str | None) -> CArray:
  """Returns the one model that the user means."""
  names = [model.declaration().name for model in models]
  lines = [str(model.line) for model in models]
  chosen = [
    model
    for model, name, line in zip(models, names, lines, strict=True)
    if choice in (None, name, line)
  ]
  if len(chosen) == 1:
    return chosen[0]
  path = models[0].source.path
  listed = ", ".join(f"{name} on line {line}" for name, line in zip(names, lines, strict=True))
  example = names[0] if names[0] and len(set(names)) == len(names) else lines[0]
  problem = "has several models" if chosen else f"has no model {choice}. It has"
  raise FileError(f"{path} {problem}: {listed}. Choose one, as in {path}:{example}")


def _stated_lengths(source: CSource, code: str) -> StatedLengths:
  """Returns the lengths in a source and in its own header, where some exporters put them."""
  macros = list(source.macros)
  included = [os.path.basename(name) for name in source.includes]
  for path in _namesakes(source.path, readers.HEADER_SUFFIXES):
    if path.name in included:
      header = c_source.read(path)
      code += ";" + c_arrays.code_around(header, c_arrays.find(header))
      macros += header.macros
  return StatedLengths(code, macros)


def _damage(file: Path, content: bytes) -> str | None:
  """Returns what is wrong with an extracted file. With no stated length, only this tells."""
  reader = readers.BY_SUFFIX[file.suffix]
  # A `.vmfb` is usually a zip archive, with checksums of the weights that IREE does not check.
  if content.startswith(b"PK\3\4") and not _is_sound_zip(content):
    return "its checksums do not hold"
  if reader.needs_parser and reader.parser.unavailable_reason():
    return None  # The backend will say what to install.
  try:
    reader.functions(file, reader.parser)
  except BackendError as error:
    return error.failure.summary.rstrip(".")
  return None


def _is_sound_zip(content: bytes) -> bool:
  try:
    return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
  except (zipfile.BadZipFile, ValueError, EOFError, RuntimeError):
    return False


def _no_model(source: CSource, code: str) -> FileError:
  """Returns the error for a source with no model, which says where that is likely to be."""
  path = source.path
  declared = _DECLARED_ONLY.search(code)
  if declared and path.suffix.lower() in readers.HEADER_SUFFIXES:
    others = [each for each in readers.SOURCE_SUFFIXES if each not in readers.HEADER_SUFFIXES]
    definitions = _namesakes(path, tuple(others))
    source_file = definitions[0] if definitions else "the source file that defines it"
    return FileError(f"{path} only declares the array {declared[1]}. Give {source_file}.")
  included = [name for name in source.includes if (path.parent / name).is_file()]
  hint = f", which may be one that it includes: {', '.join(included)}" if included else ""
  return FileError(
    f"{path} holds no model: it has no array of numbers that starts as a .tflite or a .vmfb does. "
    f"Give the file with the model's bytes, as xxd -i writes them{hint}."
  )


def _namesakes(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
  """Returns the other files that have a source's folder and stem, and one of these suffixes."""
  paths = [path.with_suffix(each) for suffix in suffixes for each in (suffix, suffix.upper())]
  return [each for each in paths if each != path and each.is_file()]
