"""A user's own `.tflite` or `.vmfb`, in any form, as a backend: a runtime with no compiler."""

import copy
import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.programs import Job, Program
from pyiree_tf_support.backends.iree import compiler_flags, vmfb
from pyiree_tf_support.backends.iree.backend import IreeBackend
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.litert.backend import LiteRtBackend, LiteRtOnOtherRuntime
from pyiree_tf_support.backends.litert_runtimes.half import LiteRtInHalfPrecision
from pyiree_tf_support.backends.prebuilt import archives, readers, runtime_registry
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.executable import PrebuiltExecutable
from pyiree_tf_support.backends.prebuilt.matching import FileError, NameMap, NameOrPosition
from pyiree_tf_support.backends.prebuilt.shipped import FORMS, ReadyFile, ShippedFile
from pyiree_tf_support.backends.runtimes import elsewhere
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader
from pyiree_tf_support.backends.runtimes.runtime import Runtime, RuntimeProgram
from pyiree_tf_support.backends.workers.launchers import LOCAL, PythonCommand
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.settings import Settings

if TYPE_CHECKING:
  from pyiree_tf_support.models.model import Model


class PrebuiltBackend(
  Backend, abilities.BuildsAfresh, abilities.UsesDelegate, abilities.KnowsItsSize
):
  """A file that you have compiled yourself. It is run as it is, and nothing is compiled.

  Args:
    path: A `.tflite`, a `.vmfb`, or a C or C++ source that holds one as an array. `models.h:name`
      chooses among several arrays. It is read when it is first run, and again if it has changed.
    runtime: What runs it: a `Runtime`, the name of a registered one, or `"file.py:Class"`. The
      default, `cpu`, is LiteRT's interpreter or IREE's runtime, and only that takes the last five
      options.
    python: A command that starts the Python to run it in, such as `"ssh board python3"`, as a
      string or a list of words. That Python needs only numpy and the runtime.
    functions: For a method of the source, the file's function or signature.
    inputs, outputs: For a name in the source, the name in the file. A position from 0 will do too.
    device: For a `.vmfb`, IREE's device. By default, `local-task`.
    parameters: For a `.vmfb`, its `.irpa` archive, a list of them, or a dict of those by scope. By
      default, a file that needs parameters gets the archive of its own name that lies beside it.
    delegate: For a `.tflite`, a delegate's shared library, which is given `delegate_options`.
    delegates: For a `.tflite`, whether to apply the default delegate, XNNPACK.
  """

  runtime: Runtime
  reader: CompiledFileReader
  makes_files = False
  compiles_fragments = False
  shows_variables = False
  is_prebuilt = True

  def __init__(
    self,
    path: str | os.PathLike[str],
    *,
    runtime: str | Runtime = runtime_registry.DEFAULT,
    python: PythonCommand | None = None,
    functions: Mapping[str, str] | None = None,
    inputs: Mapping[NameOrPosition, NameOrPosition] | None = None,
    outputs: Mapping[NameOrPosition, NameOrPosition] | None = None,
    device: str | None = None,
    parameters: archives.Parameters | None = None,
    delegate: str | os.PathLike[str] | None = None,
    delegate_options: Mapping[str, str] | None = None,
    delegates: bool = True,
  ) -> None:
    self.shipped = ShippedFile.at(path, parameters)
    self.path = self.shipped.path
    self.names = NameMap(dict(functions or {}), dict(inputs or {}), dict(outputs or {}))
    users_runtime = runtime_registry.chosen(runtime)
    suffix = self._suffix(users_runtime, has_iree_options=bool(device or parameters))
    if suffix not in readers.BY_SUFFIX:
      raise UsageError(f"{path} is not a compiled program. Give {FORMS}.").fixed_by(
        corrections.for_path(self.path)
      )
    self.reader = readers.BY_SUFFIX[suffix]
    self.is_on_cpu = users_runtime is None and python is None
    self.runtime_name = _name_of(runtime, device, delegate)
    if users_runtime is not None:
      has_options = any([device, parameters, delegate, delegate_options, not delegates])
      _check_users_runtime(users_runtime, self.runtime_name, path, suffix, has_options)
      self.runtime = users_runtime
    elif suffix == vmfb.SUFFIX and not delegate:
      self.driver = device or vmfb.DEFAULT_DEVICE
      self.runtime = vmfb.on(self.driver)
    elif suffix == tflite.SUFFIX and not device:
      self.runtime = tflite.on_cpu(delegates, delegate, delegate_options)
    else:
      raise UsageError(
        f"A device is for a .vmfb, and a delegate for a .tflite. {path} takes no such."
      )
    self.python = python
    self.runtime = elsewhere.placed(self.runtime, python)

  def _suffix(self, users_runtime: Runtime | None, has_iree_options: bool) -> str:
    """Returns the kind of file. For an array that cannot be read yet, the options must tell."""
    try:
      return self.shipped.suffix()
    except FileError:  # It is raised again by the test that runs the file, and fails only that.
      if users_runtime:
        return users_runtime.suffix
      return vmfb.SUFFIX if has_iree_options else tflite.SUFFIX

  def timing_setup(self, settings: Settings, threads: int) -> str:
    return f"{self.runtime.timing_setup(threads)}; the file as you built it"

  def unavailable_reason(self) -> str | None:
    """Returns what the runtime or the file's reader lacks. A missing file is no reason to skip."""
    return self.runtime.unavailable_reason() or self.reader.parser.unavailable_reason()

  def configuration(self, settings: Settings) -> object:
    return toolchain.stamps(self.shipped.sources())

  def open(self, model: "Model", job: Job) -> Executable:
    notes: list[Statement] = []

    def read_and_note() -> CompiledFile:
      ready = self.ready()
      file = ready.compiled(self.names)
      notes.extend(ready.notes)
      return file

    executable = PrebuiltExecutable(model, job, self.runtime, read_and_note)
    executable.notes = notes
    return executable

  def ready(self) -> ReadyFile:
    """Returns the file as it is now, with its parameters, or raises `FileError`."""
    return self.shipped.on(self.runtime)

  def read(self) -> CompiledFile:
    """Returns the file as it is now, to be called, or raises `FileError`."""
    return self.ready().compiled(self.names)

  def metadata(self) -> FileMetadata | None:
    reader = readers.BY_SUFFIX.get(self.runtime.suffix)
    try:
      return reader.metadata(self.shipped.program(), self.shipped.name) if reader else None
    except FileError:
      return None

  def file_bytes(self) -> int | None:
    try:
      return self.ready().size_bytes
    except FileError:
      return None

  @property
  def quantizes(self) -> bool:  # type: ignore[override]
    return any(function.is_quantized for function in self.read().functions.values())

  def without_delegate(self) -> Backend | None:
    """Returns the same file on LiteRT's own kernels, or None if it uses no delegate now."""
    if not isinstance(self.runtime, tflite.LiteRtCpu) or not self.runtime.uses_a_delegate:
      return None
    backend = copy.copy(self)
    backend.runtime = tflite.on_cpu(delegates=False).in_python(self.python)
    return backend

  def fresh_build(self) -> Backend | None:
    """Returns a backend that compiles the source anew, and runs it as this file is run."""
    if isinstance(self.runtime, tflite.LiteRtCpu):
      return LiteRtBackend(delegates=self.runtime.options["delegates"], python=self.python)
    if self.runtime.suffix == tflite.SUFFIX:
      return LiteRtOnOtherRuntime(self.runtime)
    if self.driver:
      return IreeBackend(self._iree_target(self.driver), device=self.driver, python=self.python)
    return None  # Nothing says which of IREE's targets a user's runtime takes.

  def _iree_target(self, device: str) -> str:
    """Returns the compiler's target that the file must have been built for."""
    if device.startswith("local"):
      # Both targets run on the local devices, but a file names the format of its code.
      return "vmvx" if b"vmvx-bytecode-fb" in self.shipped.program().read_bytes() else "llvm-cpu"
    targets = {each.driver: target for target, each in compiler_flags.DEVICES.items()}
    return targets.get(device.partition(":")[0], device)


def on_default_runtime(backend: Backend) -> PrebuiltBackend | None:
  """Returns the same file on this machine's `cpu`, if the backend is a file that runs elsewhere."""
  if not isinstance(backend, PrebuiltBackend) or backend.is_on_cpu:
    return None
  parameters = archives.as_argument(backend.shipped.given) or None
  names = dataclasses.asdict(backend.names)
  return PrebuiltBackend(str(backend.shipped), parameters=parameters, **names)


def to_hold_to(backend: Backend, has_quantized_activations: bool) -> PrebuiltBackend | None:
  """Returns a `.tflite` on `cpu`, if the backend has it on another runtime that should agree.

  One that computes in half precision should only if the file has few float ops.
  """
  if not (backend.runtime and backend.shows_tensors):
    return None
  if backend.runtime.precision != "float32" and not has_quantized_activations:
    return None
  return on_default_runtime(backend)


def in_place_of_fp16(backend: Backend, runtimes: Sequence[Runtime]) -> list[Backend]:
  """Returns a backend on each of these runtimes, or on none unless it is now on `fp16`."""
  if not isinstance(backend.runtime, LiteRtInHalfPrecision):
    return []
  found = []
  for runtime in runtimes:
    found.append(copy.copy(backend))
    found[-1].runtime = runtime
  return found


def showing_tensors(program: Program) -> Program:
  """Returns a `.tflite` on a user's runtime as a program with an `opener`, and any other as is."""
  if not isinstance(program, RuntimeProgram) or "pickled_runtime" not in program.options:
    return program
  if program.launcher != LOCAL:  # An examination runs on this machine.
    return program
  shown = copy.copy(program)
  shown.runtime = "pyiree_tf_support.backends.litert_runtimes.users_kernels:UsersKernels"
  shown.options = {**program.options, "import_path": [os.path.abspath(each) for each in sys.path]}
  shown.opener = tflite.TfliteProgram.opener
  return shown


def _name_of(
  runtime: str | Runtime, device: str | None, delegate: str | os.PathLike[str] | None
) -> str:
  """Returns what a report calls a runtime, with the device or the delegate that it was given."""
  if not isinstance(runtime, str):
    return type(runtime).__name__
  name = runtime_registry.canonical_name(runtime)
  if name != runtime_registry.DEFAULT:
    return name
  if delegate:
    return f"the delegate {os.fspath(delegate)}"
  return device or name


def _check_users_runtime(
  runtime: Runtime, name: str, path: str | os.PathLike[str], suffix: str, has_options: bool
) -> None:
  """Raises if a user's runtime takes another kind of file, or was given the default's options."""
  if runtime.suffix != suffix:
    raise UsageError(
      f"The runtime {name} takes {runtime.suffix} files, and {path} is none. Give it such a file, "
      "or choose another runtime."
    )
  if has_options:
    raise UsageError(
      f"A device or a delegate is an option of the runtime {runtime_registry.DEFAULT}, as are "
      f"parameters. Leave it out for {name}."
    )
