"""A model on the reference and on each target, compiled when a test first needs it."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.engine import artifacts, selection
from pyiree_tf_support.models import changes, sources
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

# The types whose `repr` is the same in every run.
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


class _RunnerKey(NamedTuple):
  """What a runner must have been made for, to be used again."""

  folder: Path
  backend_id: str
  backend_identity: int
  compile_timeout: float


class _KeptRunner(NamedTuple):
  """A runner, and its backend's tools and options as they were when it was made."""

  runner: Runner
  configuration: object


class ModelUnderTest:
  """A model, and what has been compiled of it so far.

  Args:
    source: Whatever `Model` takes.
    names: The methods to export. By default, all of them.
    folder: Where its artifacts go below the root. By default, its name.
    may_change: False if no code of the model's owner runs once it is built.

  Attributes:
    files: Targets besides those that the flags name. With these, no others run by default.
    has_default_targets: If false, none run by default even with no `files`.
  """

  def __init__(
    self, source: Any, names: Sequence[str] = (), folder: str | None = None, may_change: bool = True
  ) -> None:
    self.model = Model(source, names)
    self.may_change = may_change
    self._folder = Path(folder or text.file_name(self.model.name))
    self._runners: dict[_RunnerKey, _KeptRunner] = {}
    self._folders: dict[object, Path] = {}  # By the root, and the flags that affect compiling.
    self._holder = object()  # Tells this model from others that want a folder of the same name.
    self.files: Sequence[NamedBackend] = ()
    self.has_default_targets = True

  def runners(self, settings: Settings, recheck: bool = True) -> Runners:
    """Returns a runner for each backend that the settings choose.

    Args:
      recheck: A backend whose tools or options have changed compiles again.
    """
    reference = selection.reference(settings)
    targets, skipped = selection.targets(settings, self.files, self.has_default_targets)
    folder = self._artifacts_dir(settings)
    for named in (reference, *targets):
      # A trace would never call the methods that such a class overrides, and so not test them.
      if named.backend.predecessor.module_class:
        raise TypeError(
          f"{named.name} is a CompiledModule class, which only @compile_modules can run. For "
          "traces, write a module_utils.Backend and pass it to register_backend."
        )
    reference_runner = self._runner(reference, settings, folder, recheck, builds_own_model=False)
    target_runners = []
    for named in targets:
      # A TensorFlow target builds its own model, which checks that building is deterministic.
      is_tensorflow = named.backend.is_tensorflow_itself
      runner = self._runner(named, settings, folder, recheck, builds_own_model=is_tensorflow)
      target_runners.append(runner)
    return Runners(reference_runner, target_runners, folder, skipped)

  @contextlib.contextmanager
  def on_files(self, files: Sequence[NamedBackend]) -> Iterator[None]:
    """Has a block run these files in place of the default targets."""
    before = self.files, self.has_default_targets
    self.files, self.has_default_targets = files, False
    try:
      yield
    finally:
      self.files, self.has_default_targets = before

  def _runner(
    self,
    named: NamedBackend,
    settings: Settings,
    folder: Path,
    recheck: bool,
    builds_own_model: bool,
  ) -> Runner:
    """Returns the backend's runner from an earlier comparison if it will do, or else a new one."""
    key = _RunnerKey(folder, named.id, id(named.backend), settings.compile_timeout)
    kept = self._runners.get(key)
    if kept is None or recheck:
      configuration = named.backend.configuration(settings)
      if kept is None or configuration != kept.configuration:
        model = self.model.rebuilt() if builds_own_model else self.model
        kept = _KeptRunner(Runner(model, named, Job(settings, named.id, folder)), configuration)
        self._runners[key] = kept
    kept.runner.executable.job.settings = settings
    return kept.runner

  def _artifacts_dir(self, settings: Settings) -> Path:
    """Returns the model's folder for these settings, claiming one if it has none yet."""
    root = artifacts.root(settings)
    key = (root, settings.compile_key())
    if key in self._folders and self._folders[key].exists():
      return self._folders[key]
    wanted = root / self._folder
    owner = f"{_origin(self.model.source)} {self.model.exported_names}"
    folder = artifacts.claim(wanted.parent, wanted.name, owner, holder=(self._holder, key))
    self._folders[key] = folder
    # If someone has removed the folder, the programs in it went too.
    self._runners = {made: kept for made, kept in self._runners.items() if made.folder != folder}
    return folder

  def follow_changes(self, trace_again: bool) -> None:
    """Starts over if the model is known to have changed. Its runners keep their state otherwise."""
    retrace = self.retrace(rebuild_if_unsure=False) if trace_again else None
    if changes.has_surely_changed(self.model) or (retrace and not retrace.same_declared_graphs()):
      self.start_over()

  def retrace(self, rebuild_if_unsure: bool = True) -> changes.Retrace | None:
    """Checks whether the model has changed since it was built, and calls `start_over` if so.

    Returns a `Retrace` if nothing has changed so far, but each method's graph must still be
    checked as it is called. Returns None if there is nothing left to check: the model cannot
    have changed, or it has just been started over.
    """
    model = self.model
    if not self.may_change or not model.is_built:
      return None
    if changes.has_surely_changed(model):
      self.start_over()
      return None
    if model.folder_digest:  # Its files say all that there is to say.
      return None
    # A graph with no digest cannot be compared with a new one, so a change would go unseen.
    if rebuild_if_unsure and any(graph.digest is None for graph in model.graphs()):
      self.start_over(new_folder=False)
      return None
    retrace = changes.Retrace(model)
    with contextlib.suppress(Exception):  # The new model raises it again.
      if retrace.same_methods():
        return retrace
    self.start_over()
    return None

  def start_over(self, new_folder: bool = True) -> None:
    """Builds the model again from its source, and forgets what was compiled."""
    self.model = Model(self.model.source, self.model.exported_names)
    self._runners = {}
    if new_folder:  # The traces in the old one name its programs.
      self._folders = {}
      self._holder = object()

  def reinitialize(self) -> None:
    """Puts every backend's copy of the model back in its initial state."""
    for kept in self._runners.values():
      kept.runner.reinitialize()


def _origin(source: Any) -> str:
  """Says which model this is, in words that are the same in the next run."""
  if isinstance(source, sources.SavedModel):
    return repr(source)
  if isinstance(source, functools.partial):
    return _origin(source.func) + _plain_parts((*source.args, *source.keywords.values()))
  if not hasattr(source, "__qualname__"):  # It is an instance, and not a class or a function.
    source = type(source)
  name = source.__qualname__
  with contextlib.suppress(TypeError, OSError, ValueError):  # It may have no file, or no closure.
    name = f"{inspect.getabsfile(source)} {name}"
    name += _plain_parts(inspect.getclosurevars(source).nonlocals.values())
  return name


def _plain_parts(values: Iterable[object]) -> str:
  """Returns the `repr` of the numbers and strings among these values, which no run changes."""
  return repr([value for value in values if type(value) in PLAIN])
