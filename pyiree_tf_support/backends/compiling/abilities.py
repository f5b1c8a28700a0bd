"""What only some backends can do. Each is a small protocol, to be asked for with `isinstance`.

A *standalone* is the part of a reproducer that a backend provides: a program and a `runtime.py`
that runs it without this library.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.notes import Attribution
from pyiree_tf_support.backends.core.programs import Arrays, Job, MadeCall
from pyiree_tf_support.backends.runtimes.standalone import Standalone, copy_standalone
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values.tolerance import IN_HALF_PRECISION, Tolerance

# A method's name, and its inputs by name.
CalibrationSample = tuple[str, Mapping[str, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Remedy:
  """A way to quantise that loses less.

  Attributes:
    scheme: `int8`, `dynamic_range`, `float16` or `float32`.
    in_float: For int8, the names of the results of the ops that are not to be quantised.
    samples: For int8, what to choose the ranges by.
  """

  scheme: str
  in_float: Sequence[str] = ()
  samples: Sequence[CalibrationSample] = ()


@runtime_checkable
class WritesReproducers(Protocol):
  """A backend whose reproducer needs more than a copy of its compiled file."""

  def standalone(
    self, executable: Executable, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Writes in `folder` what repeats these calls, and returns how to run it.

    It raises `NoProgramError` if there is nothing that could run without this library.
    """


@runtime_checkable
class StartsReproducers(Protocol):
  """A backend whose runtime is slow to import.

  Each reproducer is run once before it is offered. With such a backend, that run is started during
  the search, so that the import is over when the program is ready.
  """

  def start_standalone(self, folder: Path) -> bool:
    """Writes `runtime.py` ahead of `standalone`, and says whether it did."""


@runtime_checkable
class WritesScripts(Protocol):
  """A backend that can show a bug in a short script, for a report to its makers."""

  def script(self, settings: Settings, route: str | None) -> str | None:
    """Returns Python that sets `got` to the results of `module.f(*inputs)`, by the bare tools."""


@runtime_checkable
class AttributesFaults(Protocol):
  """A backend that can tell a fault of its converter from one of its runtime."""

  def attribute(
    self,
    calls: Sequence[MadeCall],
    job: Job,
    is_right: Callable[[Arrays], bool],
    op_type: str | None,
  ) -> Attribution | None:
    """Says which part makes the last call go wrong, if it can tell.

    Args:
      is_right: Judges the outputs of that call.
      op_type: That of the source's op, if it is wrong on its own.
    """

  def with_source(
    self, standalone: Standalone, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Adds what makes the program afresh on each run, so that a fix in the converter shows."""


@runtime_checkable
class HasRoutes(Protocol):
  """A backend with several ways from a graph to its compiler."""

  def on_route(self, settings: Settings, route: str) -> Settings:
    """Returns settings under which every program takes this route."""

  def other_routes(self, settings: Settings) -> Mapping[str, Settings]:
    """Returns the settings for each route that these rule out, by the flag that chooses it."""


@runtime_checkable
class CrossCompiles(Protocol):
  """A backend that compiles for this very machine unless it is told otherwise."""

  def for_another_machine(self, settings: Settings) -> tuple[Settings, Fact | None]:
    """Returns the settings to make a bundle with, and a note on what that changed."""


@runtime_checkable
class Calibrates(Protocol):
  """A backend that chooses the ranges of its quantised tensors from sample inputs.

  `needs_calibration` is true until it has been given some.
  """

  needs_calibration: bool

  def calibrated(self, samples: Sequence[CalibrationSample]) -> Backend:
    """Returns the backend with these samples."""


@runtime_checkable
class AdvisesOnQuantization(Protocol):
  """A backend that can try other ways to quantise."""

  def with_less_loss(self, remedy: Remedy) -> tuple[Backend, str] | None:
    """Returns a backend that quantises in this way, and the code with which a user would."""


@runtime_checkable
class BuildsAfresh(Protocol):
  """A backend whose file may be quantised, or built elsewhere.

  If the file is wrong and a new float build of the source is right, the cause lies in how the file
  was made.
  """

  def fresh_build(self) -> Backend | None:
    """Returns a backend that compiles the source in float, for the same runtime.

    A diagnosis compares that build with the quantised or prebuilt file. None means that there is no
    such build to compare with.
    """


@runtime_checkable
class DemotesFloat64(Protocol):
  """A backend whose compiler, left to itself, computes float64 as float32."""

  def demoting_float64(self) -> tuple[Backend, str]:
    """Returns a backend that does so, and the flag with which a user stops it."""


@runtime_checkable
class UsesDelegate(Protocol):
  """A backend whose runtime may hand ops to a delegate."""

  def without_delegate(self) -> Backend | None:
    """Returns the same file on the runtime's own kernels, or None if it is on those already."""


@runtime_checkable
class KnowsItsSize(Protocol):
  """A backend whose size is not simply that of the files which its traces name."""

  def file_bytes(self) -> int | None:
    """Returns the bytes that an app would ship, or None if they cannot be read."""


@runtime_checkable
class CarriesMetadata(Protocol):
  """A backend whose file may describe its own samples and classes."""

  def metadata(self) -> FileMetadata | None:
    """Returns that description, or None if there is none or the file cannot be read."""


def metadata_of(backends: Sequence[Backend]) -> list[FileMetadata]:
  found = [backend.metadata() for backend in backends if isinstance(backend, CarriesMetadata)]
  return [each for each in found if each]


def standalone(
  backend: Backend, executable: Executable, calls: Sequence[MadeCall], folder: Path
) -> Standalone:
  """Copies what repeats these calls: by default, the compiled file and its runtime's class."""
  if isinstance(backend, WritesReproducers):
    return backend.standalone(executable, calls, folder)
  return copy_standalone(calls, folder)


def on_route(backend: Backend, settings: Settings, route: str | None) -> Settings:
  """Returns settings that force `route`, or the same settings if there is no route to force."""
  if route and isinstance(backend, HasRoutes):
    return backend.on_route(settings, route)
  return settings


def is_on_users_runtime(backend: Backend) -> bool:
  """Whether it runs on a user's `Runtime`, or on another whose kernels no examination can try."""
  runtime = backend.runtime
  if isinstance(runtime, StorableRuntime):
    return backend.shows_tensors and not runtime.program_class.opener
  return runtime is not None


def is_in_half_precision(backend: Backend) -> bool:
  """Whether its runtime computes float32 ops in float16."""
  return backend.runtime is not None and backend.runtime.precision == "float16"


def trace_tolerance(backend: Backend) -> Tolerance:
  """Returns the tolerance for a trace's calls that give none.

  A validation does not use the one for half precision, which it would take for a requirement.
  """
  own = Tolerance(backend.rtol, backend.atol)
  return own.otherwise(IN_HALF_PRECISION) if is_in_half_precision(backend) else own


def needs_calibration(backend: Backend) -> bool:
  """Whether the backend cannot compile until it has been given samples."""
  return isinstance(backend, Calibrates) and backend.needs_calibration


def fresh_build(backend: Backend) -> Backend | None:
  """Returns what `BuildsAfresh.fresh_build` does, or None for a backend without that ability."""
  return backend.fresh_build() if isinstance(backend, BuildsAfresh) else None


def with_less_loss(backend: Backend, remedy: Remedy) -> tuple[Backend, str] | None:
  """Returns what `AdvisesOnQuantization.with_less_loss` does, or None without that ability."""
  return backend.with_less_loss(remedy) if isinstance(backend, AdvisesOnQuantization) else None


def without_delegate(backend: Backend) -> Backend | None:
  """Returns what `UsesDelegate.without_delegate` does, or None without that ability."""
  return backend.without_delegate() if isinstance(backend, UsesDelegate) else None
