"""LiteRT's files: how they are read, and the interpreter that runs them on the CPU."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.litert import litert_recipe, metadata, signatures
from pyiree_tf_support.backends.litert.flat_tables import DamagedFlatbuffer
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader, DeclaredFunction
from pyiree_tf_support.backends.runtimes.runtime import Runtime, RuntimeProgram, RuntimeWorker
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import BackendError, Failure, LinkFailure, Stage, Status
from pyiree_tf_support.traces.call import Invocation
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.unit import Unit

SUFFIX = ".tflite"
PACKAGE = "ai-edge-litert"


class TfliteProgram(RuntimeProgram):
  """A file on LiteRT's interpreter. `unit` is what it was converted from, if that was done here."""

  takes_threads = True
  opener = "pyiree_tf_support.backends.litert.opened:OpenedTflite"
  unit: "Unit"

  def write_tool_files(self, calls: Mapping[str, Invocation], staging: str, final: str) -> None:
    """Writes the file's path in `graph_path`. LiteRT's tools get no file for each call."""
    with folders.creating(f"{staging}/graph_path") as file:
      file.write(os.fsencode(f"{self.path}\n"))


class LiteRtCpu(StorableRuntime):
  """LiteRT's interpreter, with or without delegates. `on_cpu` makes one."""

  program_class = TfliteProgram
  older_packages = ("tflite-runtime",)

  @property
  def uses_a_delegate(self) -> bool:
    return bool(self.options.get("delegates") or self.options.get("delegate"))

  @property
  def takes_one_core(self) -> bool:
    return not self.options.get("delegate") and not self.python

  def unavailable_reason(self) -> str | None:
    reason = super().unavailable_reason()
    if reason or not self.python:
      return reason
    cause = why_unusable(self.choose_worker())
    return cause and (
      f"the other Python cannot load the runtime ({cause}). Run there: pip install {PACKAGE}, or "
      "else: pip install tflite-runtime 'numpy<2'"
    )

  def timing_setup(self, threads: int) -> str:
    kernels = "XNNPACK" if self.options["delegates"] else "the built-in kernels, without XNNPACK"
    if "delegate" in self.options:
      kernels = f"{self.options['delegate']} and then {kernels}"
    return f"{text.count(threads, 'thread')}, {kernels}"

  def script(self) -> str | None:
    if self.options.get("delegate"):  # Whoever reads the script would not have that library.
      return None
    return litert_recipe.for_a_file(self.options["delegates"])


def why_unusable(worker: RuntimeWorker, release: str | None = None) -> str | None:
  """Returns why a worker's interpreter could load no file, so that no file is blamed for it."""
  try:
    _try_out(worker, release)
  except BackendError as error:
    if not isinstance(error.failure, LinkFailure):  # That is no reason to skip a test.
      return error.failure.summary
  return None


@functools.cache
def _try_out(worker: RuntimeWorker, release: str | None) -> None:
  worker.ask("try_out", release=release)


def on_cpu(
  delegates: bool = True,
  delegate: str | os.PathLike[str] | None = None,
  delegate_options: Mapping[str, str] | None = None,
) -> LiteRtCpu:
  """Returns the interpreter.

  Args:
    delegates: Whether it applies its default delegate, XNNPACK.
    delegate: Another delegate's shared library, which is given `delegate_options`.
  """
  options: dict[str, Any] = {"delegates": delegates}
  if delegate:
    options |= {"delegate": os.fspath(delegate), "delegate_options": delegate_options}
  return LiteRtCpu(
    name="litert",
    worker_class="pyiree_tf_support.backends.litert.runtime:LiteRtRuntime",
    suffix=SUFFIX,
    package=PACKAGE,
    options=options,
  )


class TfliteFileReader(CompiledFileReader):
  """Reads a `.tflite`'s signatures, and through `opened.py` its ops and weights."""

  parser = on_cpu()
  has_names = True
  shows_tensors = True

  def functions(self, path: Path, runtime: Runtime) -> dict[str, DeclaredFunction]:
    try:
      functions = dict(signatures.read(path).functions)
    except DamagedFlatbuffer as error:
      raise BackendError(Status.ERROR, Stage.RUN, str(error)) from None
    except OSError as error:
      raise BackendError.of(Failure.of(error)) from None
    if runtime.resizes_inputs:
      return functions
    return {name: _with_a_batch_of_one(function) for name, function in functions.items()}

  def is_start(self, head: bytes) -> bool:
    return signatures.is_start(head)

  def metadata(self, path: Path, name: str) -> FileMetadata | None:
    return metadata.read(path, name)

  def for_weights(self, program: Program) -> Program:
    """Returns a program through which the file's weights can be read.

    One on a user's runtime has no `opener`, so the same file is put on LiteRT's interpreter.
    """
    if not isinstance(program, RuntimeProgram) or program.opener:
      return program
    options = {name: program.options[name] for name in ("output_dtypes", "layouts")}
    return self.parser.make_program(Path(program.file), options)


def _with_a_batch_of_one(function: DeclaredFunction) -> DeclaredFunction:
  """Returns a function whose open batch size is 1, which is what the converter stores for it."""
  inputs = []
  for tensor in function.inputs:
    if tensor.shape and tensor.shape[0] is None:
      inputs.append(tensor._replace(shape=[1, *tensor.shape[1:]]))
    else:
      inputs.append(tensor)
  return dataclasses.replace(function, inputs=inputs)
