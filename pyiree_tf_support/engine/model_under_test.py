"""A model on the reference and on each target, compiled when a test first needs it."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.engine import artifacts, selection
from pyiree_tf_support.models import changes, sources
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

PLAIN = (bool, int, float, str, type(None))


@dataclasses.dataclass(frozen=True)
class Runners:
  """A model on the reference and on each target. `skipped` says why the others are left out.

  As a comparison's subject these never change. A `ModelUnderTest` follows its model and the flags.
  """

  reference: Runner
  targets: Sequence[Runner]
  folder: Path
  skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)

  def __iter__(self) -> Iterator[Runner]:
    return iter((self.reference, *self.targets))


class ModelUnderTest:
  """A model, and what has been compiled of it so far.

  Args:
    folder: Where its artifacts go below the root. By default, its name.
    may_change: False if no code of the model's owner runs once it is built.

  Attributes:
    files: Targets besides those that the flags name. With these, no others run by default.
  """

  def __init__(
    self, source: Any, names: Sequence[str] = (), folder: str | None = None, may_change: bool = True
  ) -> None:
    self.model, self.may_change = Model(source, names), may_change
    self._folder = Path(folder or text.file_name(self.model.name))
    self._runners: dict[tuple[Any, ...], tuple[Runner, object]] = {}
    self._folders: dict[object, Path] = {}
    self._holder = object()
    self.files: Sequence[NamedBackend] = ()

  def runners(self, settings: Settings, recheck: bool = True) -> Runners:
    """With `recheck`, a backend whose tools or options have changed compiles again."""
    reference = selection.reference(settings)
    targets, skipped = selection.targets(settings, self.files)
    folder = self._artifacts_dir(settings)
    for named in (reference, *targets):
      if named.backend.module_class:  # Its overrides would be passed by, and so go untested.
        raise TypeError(
          f"{named.name} is a CompiledModule class, which only @compile_modules can run. For "
          "traces, write a module_utils.Backend and pass it to register_backend."
        )

    def runner(named: NamedBackend) -> Runner:
      key = (folder, named.id, id(named.backend), settings.compile_timeout)
      found, then = self._runners.get(key, (None, None))
      now = named.backend.configuration(settings) if recheck or not found else then
      if not found or now != then:
        # A TensorFlow target builds its own model, which checks that building is deterministic.
        is_own = named.backend.is_tensorflow_itself and named is not reference
        model = self.model.rebuilt() if is_own else self.model
        found = Runner(model, named, Job(settings, named.id, folder))
        self._runners[key] = found, now
      found.executable.job.settings = settings
      return found

    return Runners(runner(reference), list(map(runner, targets)), folder, skipped)

  def _artifacts_dir(self, settings: Settings) -> Path:
    root = artifacts.root(settings)
    key = (root, settings.compile_key())
    if key not in self._folders or not self._folders[key].exists():
      path = root / self._folder
      owner = f"{_origin(self.model.source)} {self.model.exported_names}"
      self._folders[key] = artifacts.claim(path.parent, path.name, owner, (self._holder, key))
      self._runners = {k: kept for k, kept in self._runners.items() if k[0] != self._folders[key]}
    return self._folders[key]

  def follow_changes(self, trace_again: bool) -> None:
    """Starts over if the model is known to have changed. Its runners keep their state otherwise."""
    retrace = self.retrace(rebuild_if_unsure=False) if trace_again else None
    if changes.has_surely_changed(self.model) or retrace and not retrace.same_declared_graphs():
      self.start_over()

  def retrace(self, rebuild_if_unsure: bool = True) -> changes.Retrace | None:
    """Starts over if the model has changed, or returns the means to check each method's graph."""
    model = self.model
    if not self.may_change or not model.is_built:
      return None
    if changes.has_surely_changed(model):
      self.start_over()
    elif model.folder_digest:
      pass  # Its files say all that there is to say.
    elif rebuild_if_unsure and any(graph.digest is None for graph in model.graphs()):
      self.start_over(new_folder=False)
    else:
      retrace = changes.Retrace(model)
      with contextlib.suppress(Exception):  # The new model raises it again.
        if retrace.same_methods():
          return retrace
      self.start_over()
    return None

  def start_over(self, new_folder: bool = True) -> None:
    self.model = Model(self.model.source, self.model.exported_names)
    self._runners = {}
    if new_folder:  # The traces in the old one name its programs.
      self._folders, self._holder = {}, object()

  def reinitialize(self) -> None:
    for runner, _ in self._runners.values():
      runner.reinitialize()


def _origin(source: Any) -> str:
  """Says which model this is, in words that are the same in the next run."""
  if isinstance(source, sources.SavedModel):
    return repr(source)
  if isinstance(source, functools.partial):
    return _origin(source.func) + _plain_parts((*source.args, *source.keywords.values()))
  source = source if hasattr(source, "__qualname__") else type(source)
  name = source.__qualname__
  with contextlib.suppress(TypeError, OSError, ValueError):
    name = f"{inspect.getabsfile(source)} {name}"
    name += _plain_parts(inspect.getclosurevars(source).nonlocals.values())
  return name


def _plain_parts(values: Iterable[Any]) -> str:
  return repr([value for value in values if type(value) in PLAIN])
