"""A model on the reference and on each target, compiled when a test first needs it."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend
from pyiree_tf_support.compat.compiled_module import (
  BackendInfo,
  CompiledModule,
  PathLike,
  open_module,
)
from pyiree_tf_support.engine import artifacts, selection
from pyiree_tf_support.models import changes, sources
from pyiree_tf_support.models.model import Model, as_names
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

_PLAIN = (bool, int, float, str, type(None))


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Modules:
  """The compiled modules that `compare_backends` runs. It also unpacks as a tuple.

  One from `compile_tf_module` works out its fields from the flags each time they are read.
  """

  ref_module: CompiledModule
  tar_modules: Sequence[CompiledModule]
  artifacts_dir: str

  _fields = ("ref_module", "tar_modules", "artifacts_dir")

  def __getattr__(self, name: str) -> Any:
    if name not in self._fields or "_recipe" not in vars(self):
      raise AttributeError(name)
    vars(self)["_recipe"].follow_changes()
    return getattr(resolve(self, flags.current_settings(), recheck=False)[0], name)

  def __iter__(self) -> Iterator[Any]:
    return (getattr(self, name) for name in self._fields)

  def __getitem__(self, index: int) -> Any:
    return tuple(self)[index]

  def __len__(self) -> int:
    return len(self._fields)

  def _replace(self, **changes: Any) -> "Modules":
    return dataclasses.replace(self, **changes)


class Recipe:
  """A model, and what has been compiled of it so far.

  Args:
    fixed: Nothing can change the model, since no code of its owner runs once it is built.
  """

  def __init__(
    self, source: Any, exported_names: Sequence[str], folder: str | None, fixed: bool = False
  ) -> None:
    self.may_change = not fixed
    self.asked_for_again = False
    self._configurations: dict[tuple[Any, ...], object] = {}
    self.model = Model(source, exported_names)
    self._folder = Path(folder or text.file_name(self.model.name))
    self._compiled: dict[tuple[Any, ...], CompiledModule] = {}
    self._folders: dict[object, Path] = {}
    self._holder = object()
    self.modules: Modules = object.__new__(Modules)
    vars(self.modules)["_recipe"] = self

  def artifacts_dir(self, settings: Settings) -> Path:
    root = artifacts.root(settings)
    key = (root, settings.compile_key())
    if key not in self._folders or not self._folders[key].exists():
      path = root / self._folder
      owner = f"{_origin(self.model.source)} {self.model.exported_names}"
      self._folders[key] = artifacts.claim(path.parent, path.name, owner, (self._holder, key))
      self._compiled = {k: m for k, m in self._compiled.items() if k[0] != self._folders[key]}
    return self._folders[key]

  def module(
    self, info: BackendInfo, settings: Settings, is_reference: bool, recheck: bool
  ) -> CompiledModule:
    folder = self.artifacts_dir(settings)
    key = (folder, info.backend_id, id(info._backend), settings.compile_timeout)
    if key not in self._compiled or recheck:
      now = info._backend.configuration(settings)
      if self._configurations.setdefault(key, now) != now:
        self._configurations[key] = now
        self._compiled.pop(key, None)
    if key not in self._compiled:
      # A TensorFlow target builds its own model, which checks that building is deterministic.
      own = isinstance(info._backend, TensorFlowBackend) and not is_reference
      model = self.model.rebuilt() if own else self.model
      self._compiled[key] = open_module(model, info, Job(settings, info.backend_id, folder))
    self._compiled[key]._executable.job.settings = settings
    return self._compiled[key]

  def follow_changes(self) -> None:
    """Starts over if the model has changed, for a user who calls its modules outside a comparison.

    Their state must last from one reading of `Modules` to the next, so the model is traced again
    only after `compile_tf_module` has been called again.
    """
    retrace = self.retrace(rebuild_if_unsure=False) if self.asked_for_again else None
    self.asked_for_again = False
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
    self._compiled = {}
    if new_folder:  # The traces in the old one name its programs.
      self._folders, self._holder = {}, object()

  def reinitialize(self) -> None:
    for module in self._compiled.values():
      module.reinitialize()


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
  return repr([value for value in values if type(value) in _PLAIN])


_recipes: dict[object, Recipe] = {}


def recipe_for(source: Any, exported_names: Sequence[str], folder: str | None = None) -> Recipe:
  source = sources.normalize(source)
  key = (_identity(source), as_names(exported_names), folder)
  if key not in _recipes:
    _recipes[key] = Recipe(source, exported_names, folder)
  _recipes[key].asked_for_again = True
  return _recipes[key]


def _identity(source: Any) -> object:
  """Equal for sources that build the same model. The recipe keeps alive what it takes ids of."""
  if isinstance(source, sources.SavedModel):
    return source
  if isinstance(source, functools.partial):
    arguments = (*source.args, *source.keywords.values())
    if all(type(argument) in _PLAIN for argument in arguments):
      return _identity(source.func), repr((source.args, source.keywords))
  if inspect.ismethod(source):
    return id(source.__self__), id(source.__func__)
  return id(source)


def recipe_of(modules: Modules) -> Recipe | None:
  return vars(modules).get("_recipe")


def resolve(
  modules: Modules, settings: Settings, recheck: bool = True
) -> tuple[Modules, dict[str, str]]:
  """Returns the modules under these settings, and the reason for each skipped backend.

  With `recheck`, a backend whose tools or options have changed compiles again.
  """
  recipe = recipe_of(modules)
  if recipe is None:
    return modules, {}
  reference, (targets, skipped) = selection.reference(settings), selection.targets(settings)
  resolved = Modules(
    recipe.module(reference, settings, True, recheck),
    [recipe.module(info, settings, False, recheck) for info in targets],
    str(recipe.artifacts_dir(settings)),
  )
  return resolved, skipped


def reinitialize(modules: Modules) -> None:
  if recipe := recipe_of(modules):
    recipe.reinitialize()
  else:
    for module in (modules.ref_module, *modules.tar_modules):
      module.reinitialize()


def compile_tf_module(
  module_class: Any, exported_names: Sequence[str] = (), relative_artifacts_dir: str | None = None
) -> Modules:
  """Returns a model on the reference and on each target. It compiles when first needed.

  Args:
    module_class: A `tf.Module` or Keras model, its class, a function that returns one, or the
      folder of a SavedModel.
    exported_names: The methods to compile. By default, every `tf.function`.
    relative_artifacts_dir: Its folder below `--artifacts_dir`. By default, the module's name.
  """
  return recipe_for(module_class, exported_names, relative_artifacts_dir).modules


def compile_tf_signature_def_saved_model(
  saved_model_dir: PathLike,
  saved_model_tags: Iterable[str],
  module_name: str,
  exported_name: str,
  input_names: Sequence[str],
  output_names: Sequence[str],
) -> Modules:
  """Like `compile_tf_module`, for the signature `exported_name` of a SavedModel.

  The method takes keyword arguments, or positional ones in the order of `input_names`. It returns
  a dict, and every entry of that is compared, whether or not `output_names` lists it.
  """
  source = sources.SavedModel.by_signature(
    saved_model_dir, saved_model_tags, module_name, exported_name, input_names
  )
  return compile_tf_module(source)
