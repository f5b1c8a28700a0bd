"""A model on the reference and on each target, as a test holds it."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.engine.model_under_test import PLAIN, ModelUnderTest, Runners
from pyiree_tf_support.models import sources
from pyiree_tf_support.models.model import as_names
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.run import RUN
from pyiree_tf_support.testing.compiled_module import CompiledModule, wrapper_of

# A `Modules` from `compile_tf_module` has a `_LazyFields` under this name, and no other attribute.
_LAZY = "_lazy_fields"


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
    lazy = _lazy_fields_of(self)
    if lazy is None or name not in self._fields:
      raise AttributeError(name)
    return getattr(lazy.current(), name)

  def __iter__(self) -> Iterator[Any]:
    return (getattr(self, name) for name in self._fields)

  def __getitem__(self, index: int) -> Any:
    return tuple(self)[index]

  def __len__(self) -> int:
    return len(self._fields)

  def _replace(self, **changes: Any) -> "Modules":
    return dataclasses.replace(self, **changes)


@dataclasses.dataclass
class _LazyFields:
  """What works out the fields of a `Modules` when they are read, since flags are parsed late.

  Attributes:
    is_asked_for_again: `compile_tf_module` was called for it since the last reading.
  """

  model: ModelUnderTest
  is_asked_for_again: bool = False

  def current(self) -> Modules:
    """Returns the modules for the present flags, and starts over if the model has changed."""
    # The modules must keep their state from one reading to the next. So the model is traced again,
    # to look for changes, only after another call of `compile_tf_module`.
    trace_again = self.is_asked_for_again
    self.is_asked_for_again = False
    self.model.follow_changes(trace_again=trace_again)
    runners = self.model.runners(flags.current_settings(), recheck=False)
    return Modules(
      ref_module=wrapper_of(runners.reference, keep=True),
      tar_modules=[wrapper_of(runner, keep=True) for runner in runners.targets],
      artifacts_dir=str(runners.folder),
    )


def _lazy_fields_of(modules: Modules) -> _LazyFields | None:
  """Returns None for a `Modules` that the user has built from compiled modules."""
  return vars(modules).get(_LAZY)


class EngineSubject(NamedTuple):
  """A `Modules` as the engine takes it.

  Attributes:
    subject: What is compared.
    wrap: Returns a runner as the module that the trace function gets.
  """

  subject: ModelUnderTest | Runners
  wrap: Callable[[Runner], CompiledModule]


def subject_of(modules: Modules) -> EngineSubject:
  """Returns what the engine is to compare: a model to compile, or else the user's own runners."""
  if lazy := _lazy_fields_of(modules):
    return EngineSubject(lazy.model, wrapper_of)
  by_id = {module.backend: module for module in (modules.ref_module, *modules.tar_modules)}

  def wrap(runner: Runner) -> CompiledModule:
    wrapper = copy.copy(by_id[runner.id])  # It may be of the user's own class.
    wrapper._runner = runner
    return wrapper

  targets = [module._runner for module in modules.tar_modules]
  runners = Runners(modules.ref_module._runner, targets, Path(modules.artifacts_dir))
  return EngineSubject(runners, wrap)


def reinitialize(modules: Modules) -> None:
  """Returns each backend to the model's initial state, and compiles nothing."""
  if lazy := _lazy_fields_of(modules):
    lazy.model.reinitialize()
    return
  for module in (modules.ref_module, *modules.tar_modules):
    module.reinitialize()


class _CompiledSoFar(dict[Hashable, Modules]):
  """Each model that the run has been given, so that its tests share its compiled programs."""


def _key_of_source(source: Any) -> Hashable:
  """Returns a key that is equal whenever the same model is given to `compile_tf_module`.

  A `functools.partial` or a bound method is a new object each time that it is written, so its parts
  make the key. Ids are safe to use, since the run keeps each source alive.
  """
  if isinstance(source, sources.SavedModel):
    return source
  if isinstance(source, functools.partial):
    arguments = (*source.args, *source.keywords.values())
    if all(type(argument) in PLAIN for argument in arguments):
      return _key_of_source(source.func), repr((source.args, source.keywords))
  if inspect.ismethod(source):
    return id(source.__self__), id(source.__func__)
  return id(source)


def compile_tf_module(
  module_class: Any, exported_names: Sequence[str] = (), relative_artifacts_dir: str | None = None
) -> Modules:
  """Returns a model on the reference and on each target. It compiles when first needed.

  Args:
    module_class: A `tf.Module` or Keras model, its class, a function that returns one, or the
      path of a SavedModel, a Keras file or a frozen graph.
    exported_names: The methods to compile. By default, every `tf.function`.
    relative_artifacts_dir: Its folder below `--artifacts_dir`. By default, the module's name.
  """
  source = sources.normalize(module_class)
  key = (_key_of_source(source), as_names(exported_names), relative_artifacts_dir)
  modules_by_key = RUN.part(_CompiledSoFar)
  if key not in modules_by_key:
    model = ModelUnderTest(source, exported_names, relative_artifacts_dir)
    # The constructor is skipped so that no field is set. Reading one then reaches `__getattr__`.
    modules_by_key[key] = object.__new__(Modules)
    vars(modules_by_key[key])[_LAZY] = _LazyFields(model)
  vars(modules_by_key[key])[_LAZY].is_asked_for_again = True
  return modules_by_key[key]
