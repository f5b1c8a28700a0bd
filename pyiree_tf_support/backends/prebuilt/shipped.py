"""A compiled file in the form that it ships in: alone, as a C array, or with its parameters."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.core.notes import ParametersFoundBeside, ParametersNotUsed
from pyiree_tf_support.backends.iree import vmfb
from pyiree_tf_support.backends.prebuilt import archives, embedded, readers
from pyiree_tf_support.backends.prebuilt.archives import Archive
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.matching import FileError, NameMap
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.support.facts import Fact

FORMS = "a .tflite or a .vmfb file, or a C array of one"


@dataclasses.dataclass(frozen=True)
class ReadyFile:
  """A shipped file as it is now, with all that its runtime needs.

  Attributes:
    name: The path that the user gave, with any choice of an array.
    program: What the runtime loads. For an array, that is a temporary file.
    runtime: It has the parameters, if there are any.
    parameters: The archives that the program runs on.
    notes: What to tell the user of those.
  """

  name: str
  program: Path
  runtime: Runtime
  parameters: Sequence[Path] = ()
  notes: Sequence[Fact] = ()

  @property
  def size_bytes(self) -> int:
    """The size of the model's own bytes, and of its archives."""
    return sum(path.stat().st_size for path in {self.program, *self.parameters})

  def is_same_as(self, other: "ReadyFile") -> bool:
    """Whether both are one program, on one runtime and with the same parameters."""
    return self.runtime == other.runtime and self.program.samefile(other.program)

  def compiled(self, names: NameMap) -> CompiledFile:
    """Reads the program's functions, or raises `FileError`."""
    reader = readers.BY_SUFFIX.get(self.runtime.suffix)
    return CompiledFile(self.program, self.runtime, reader, names, shown_as=self.name)


@dataclasses.dataclass(frozen=True)
class ShippedFile:
  """The files that a user has named. Each method looks at them as they are at the time.

  Attributes:
    choice: Which array of a C source is meant, if the user has said.
    given: The archives of parameters that the user has named.
  """

  path: Path
  choice: str | None = None
  given: tuple[Archive, ...] = ()

  @classmethod
  def at(
    cls, path: str | os.PathLike[str], parameters: archives.Parameters | None = None
  ) -> "ShippedFile":
    file, choice = readers.split_choice(path)
    return cls(file.expanduser().absolute(), choice, archives.listed(parameters))

  def __str__(self) -> str:
    return f"{self.path}:{self.choice}" if self.choice else str(self.path)

  @property
  def name(self) -> str:
    """The file's name with no folder, and with any choice of an array."""
    return os.path.basename(str(self))

  def program(self) -> Path:
    """Returns the compiled file itself, or raises `FileError`."""
    if not self.path.is_file():
      raise FileError(f"{self.path} does not exist. Give {FORMS}.")
    if not readers.is_c_source(self.path):
      return self.path
    try:
      return embedded.extracted(self.path, self.choice)
    except OSError as error:
      raise FileError(f"Cannot take the array out of {self.path}: {error}.") from None

  def suffix(self) -> str:
    """Returns the kind of compiled file. Only for an array does that need the file itself."""
    file = self.program() if readers.is_c_source(self.path) else self.path
    return file.suffix.lower()

  def is_vmfb(self) -> bool:
    return self.suffix() == vmfb.SUFFIX

  def needs_parameters(self) -> bool:
    return self.is_vmfb() and vmfb.needs_parameters(self.program())

  def sources(self) -> list[Path]:
    """Returns each file whose change would make this another program."""
    paths = embedded.sources(self.path) if readers.is_c_source(self.path) else [self.path]
    paths += [archive.path for archive in self.given]
    if not self.given and (found := archives.beside(self.path)):
      paths.append(found)
    return paths

  def on(self, runtime: Runtime) -> ReadyFile:
    """Returns the file ready for a runtime, or raises `FileError`.

    Only IREE's own runtime is given parameters. A user's runtime finds them for itself.
    """
    program = self.program()
    if readers.is_c_source(self.path) and program.suffix != runtime.suffix:
      raise FileError(
        f"{self} holds a {program.suffix}, and was to be run as a {runtime.suffix}. Make its "
        "backend once the file is written."
      )
    if isinstance(runtime, vmfb.IreeDevice) and vmfb.needs_parameters(program):
      return self._with_parameters(program, runtime)
    if self.given:  # A pass would seem to vouch for them.
      raise FileError(f"{self} takes no parameters: its weights are in it. Leave them out.")
    return ReadyFile(str(self), program, runtime)

  def _with_parameters(self, program: Path, runtime: vmfb.IreeDevice) -> ReadyFile:
    chosen = self.given
    notes: list[Fact] = []
    if not chosen:
      chosen = (Archive(self._archive_beside()),)
      notes.append(ParametersFoundBeside(str(chosen[0].path)))
    fitted = archives.fitted(
      program, str(self), runtime.options["device"], chosen, runtime.launcher
    )
    notes += [ParametersNotUsed(str(path)) for path in fitted.unused]
    return ReadyFile(
      name=str(self),
      program=program,
      runtime=dataclasses.replace(runtime, parameters=fitted.by_scope),
      parameters=[archive.path for archive in chosen],
      notes=notes,
    )

  def _archive_beside(self) -> Path:
    found = archives.beside(self.path)
    if not found:
      raise FileError(
        f"{self} needs parameters, and there is no {self.path.stem}{archives.SUFFIX} beside it. "
        "Give their archive, as in --parameters FILE.irpa, or PrebuiltBackend(..., parameters=...)."
      )
    return found
