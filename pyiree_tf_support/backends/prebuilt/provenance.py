"""Where a file has run and what it needs, which is all that its result vouches for."""

from collections.abc import Sequence

from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.litert_runtimes.oldest_release import oldest_release
from pyiree_tf_support.backends.litert_runtimes.op_releases import as_numbers
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.backends.runtimes.runtime import Runtime, RuntimeProgram
from pyiree_tf_support.backends.workers import machine
from pyiree_tf_support.support.errors import BackendError


def of(backend: Backend, name: str, programs: Sequence[Program]) -> dict[str, str | None]:
  """Returns the `runtime`, its `version`, the `machine`, and a `.tflite`'s `oldest_release`.

  What is not known is None.

  Args:
    name: The backend's, which stands for its runtime unless it is a user's file.
    programs: Those that the backend has been called on.
  """
  stated = place_of(backend, name)
  if backend.runtime and backend.runtime.suffix == tflite.SUFFIX:
    stated["oldest_release"] = _oldest_release(programs)
  return stated


def place_of(runner: Backend | Runtime, name: str) -> dict[str, str | None]:
  """Returns the `runtime`, its `version` and the `machine`, of a backend or of a runtime."""
  runtime = runner.runtime if isinstance(runner, Backend) else runner
  try:
    version = runtime.version() if runtime else runner.version()
    where = runtime.machine() if runtime else machine.describe()
  except BackendError:  # Another machine is asked, and the way to it may be cut.
    version, where = None, None
  return {
    "runtime": runner.runtime_name if isinstance(runner, PrebuiltBackend) else name,
    "version": version or None,
    "machine": where,
  }


def _oldest_release(programs: Sequence[Program]) -> str | None:
  """Returns the oldest release that loads all the programs, if each is a `.tflite` that tells."""
  versions = []
  for program in programs:
    if not isinstance(program, RuntimeProgram) or program.made_by.suffix != tflite.SUFFIX:
      return None
    oldest = oldest_release(program.file)
    if not oldest:
      return None
    versions.append(oldest.version)
  return max(versions, key=as_numbers, default=None)
