"""What another Python says of its machine, and of a runtime there."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from pyiree_tf_support.backends.runtimes.runtime import RuntimeWorker
from pyiree_tf_support.backends.workers import machine
from pyiree_tf_support.support.errors import BackendError, LinkFailure


class FarSurvey(NamedTuple):
  """The answers of a runtime's far worker. Each is None if it could not be had.

  Attributes:
    version: The runtime's package, with its version.
    triple: What a compiler calls the system and its architecture.
    lack: Why the runtime cannot be imported there.
    link_failure: Why nothing could be asked.
  """

  machine: str = "a machine that could not be asked"
  version: str | None = None
  triple: str | None = None
  lack: str | None = None
  link_failure: LinkFailure | None = None


def of(worker: RuntimeWorker, packages: Sequence[str] = ()) -> FarSurvey:
  """Asks once, so that the answers outlast a cut. `packages` are those that may be the runtime."""
  try:
    return _asked(worker, tuple(packages))
  except BackendError as error:
    assert isinstance(error.failure, LinkFailure)
    return FarSurvey(link_failure=error.failure)


@functools.cache
def _asked(worker: RuntimeWorker, packages: tuple[str, ...]) -> FarSurvey:
  try:
    return FarSurvey(
      machine=worker.run(machine.describe),
      version=worker.run(machine.installed, packages=packages),
      triple=worker.run(machine.triple),
    )
  except BackendError as error:
    if isinstance(error.failure, LinkFailure):
      raise  # So that it is not cached.
    return FarSurvey(lack=f"the other Python cannot load the runtime ({error.failure.summary})")
