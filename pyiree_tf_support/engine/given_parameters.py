"""Which `.vmfb` of a command gets which of its archives of parameters."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.prebuilt import archives, readers
from pyiree_tf_support.backends.prebuilt.archives import Archive
from pyiree_tf_support.backends.prebuilt.shipped import ShippedFile
from pyiree_tf_support.support.errors import UsageError


@dataclasses.dataclass(frozen=True)
class GivenArchive:
  """An archive, and the file that it is for. None stands for a file that the command left open."""

  archive: Archive
  module: Path | None = None


def assign(files: Sequence[Path], words: Sequence[str]) -> tuple[GivenArchive, ...]:
  """Returns each archive with its file, or raises if it is for none.

  Args:
    files: The command's files in order, with any archives and any TensorFlow model among them.
    words: The values of `--parameters`, each `[FILE.vmfb:][SCOPE=]ARCHIVE`.
  """
  if not words and not any(archives.is_archive(file) for file in files):
    return ()
  compiled = [file for file in dict.fromkeys(files) if readers.is_compiled_file(file)]
  given = _among_the_files(files, [file for file in compiled if ShippedFile.at(file).is_vmfb()])
  for_any = []
  for word in words:
    if named := _for_a_named_file(word, compiled):
      given.append(named)
    else:
      for_any.append(Archive.parse(word))
  if not compiled:
    return tuple(GivenArchive(archive) for archive in for_any)
  return (*given, *_shared(for_any, compiled, given))


def _among_the_files(files: Sequence[Path], modules: Sequence[Path]) -> list[GivenArchive]:
  """Gives each archive to the `.vmfb` before it, or if it follows them all, to its namesake."""
  given = []
  are_interleaved = False
  for position, file in enumerate(files):
    if not archives.is_archive(file):
      continue
    if not modules:
      raise UsageError(f"{file} holds only parameters. Give it after the .vmfb that they are for.")
    before = [each for each in files[:position] if each in modules]
    after = [each for each in files[position:] if each in modules]
    are_interleaved = are_interleaved or bool(before and after)
    module = before[-1] if before else after[0]
    if not are_interleaved:
      module = _namesake(file, modules) or module
    given.append(GivenArchive(Archive(file), module))
  return given


def _for_a_named_file(word: str, compiled: Sequence[Path]) -> GivenArchive | None:
  """Reads `FILE.vmfb:[SCOPE=]ARCHIVE`, or returns None if the word names no file."""
  name, _, rest = word.rpartition(":")
  if not readers.is_compiled_file(name) or os.path.exists(word):
    return None
  modules = [file for file in compiled if _is_same(file, Path(name))]
  modules = modules or [file for file in compiled if file.name == name]
  if len(modules) != 1:
    choices = ", ".join(str(file) for file in compiled) or "none"
    raise UsageError(
      f"--parameters {word} must name one of the compiled files. They are: {choices}."
    )
  return GivenArchive(Archive.parse(rest), modules[0])


def _shared(
  for_any: Sequence[Archive], compiled: Sequence[Path], given: Sequence[GivenArchive]
) -> list[GivenArchive]:
  """Gives each archive to every file that takes parameters.

  But the archive of one file's name is kept from another file that has an archive of its own. A
  new release would otherwise be compared with itself.
  """
  if not for_any:
    return []
  modules = [file for file in compiled if ShippedFile.at(file).needs_parameters()]
  if not modules:
    raise UsageError(
      "--parameters is for a .vmfb that takes them, and none is given. Leave it out."
    )
  namesakes = [_namesake(archive.path, modules) for archive in for_any]
  have_their_own = {*namesakes, *(each.module for each in given)}
  have_their_own.update(each for each in modules if archives.beside(ShippedFile.at(each).path))
  shared = []
  for archive, namesake in zip(for_any, namesakes, strict=True):
    for module in modules:
      if namesake in (None, module) or module not in have_their_own:
        shared.append(GivenArchive(archive, module))
  return shared


def _namesake(archive: Path, modules: Sequence[Path]) -> Path | None:
  """Returns the one module in an archive's folder that has its stem, or else the one anywhere."""
  alike = [module for module in modules if module.stem == archive.stem]
  found = [module for module in alike if _is_same(module.parent, archive.parent)] or alike
  return found[0] if len(found) == 1 else None


def _is_same(first: Path, second: Path) -> bool:
  return first.expanduser().resolve() == second.expanduser().resolve()
