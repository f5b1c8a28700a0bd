"""A model on the reference and on each target, as the predecessor's tests hold it."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.compat.compiled_module import (
  BackendInfo,
  CompiledModule,
  PathLike,
  wrapper_of,
)
from pyiree_tf_support.engine import artifacts, selection
from pyiree_tf_support.engine.model_under_test import PLAIN, ModelUnderTest, Runners
from pyiree_tf_support.models import sources
from pyiree_tf_support.models.model import as_names
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.run import RUN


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
    if name not in self._fields or "_subject" not in vars(self):
      raise AttributeError(name)
    # State must last from one reading to the next, so the model is not traced for each.
    self._subject.follow_changes(trace_again=vars(self).pop("_asked_for_again", False))
    runners = self._subject.runners(flags.current_settings(), recheck=False)
    reference, *targets = (wrapper_of(runner, keep=True) for runner in runners)
    return (reference, targets, str(runners.folder))[self._fields.index(name)]

  def __iter__(self) -> Iterator[Any]:
    return (getattr(self, name) for name in self._fields)

  def __getitem__(self, index: int) -> Any:
    return tuple(self)[index]

  def __len__(self) -> int:
    return len(self._fields)

  def _replace(self, **changes: Any) -> "Modules":
    return dataclasses.replace(self, **changes)


def subject_of(modules: Modules) -> tuple[ModelUnderTest | Runners, Callable[[Runner], Any]]:
  """Returns what the engine compares, and what wraps each runner for the trace function."""
  if "_subject" in vars(modules):
    return modules._subject, wrapper_of
  given = {module.backend: module for module in (modules.ref_module, *modules.tar_modules)}

  def wrap(runner: Runner) -> CompiledModule:
    wrapper = copy.copy(given[runner.id])  # It may be of the user's own class.
    wrapper._runner = runner
    return wrapper

  targets = [module._runner for module in modules.tar_modules]
  return Runners(modules.ref_module._runner, targets, Path(modules.artifacts_dir)), wrap


def reinitialize(modules: Modules) -> None:
  own = vars(modules).get("_subject")
  for each in [own] if own else (modules.ref_module, *modules.tar_modules):
    each.reinitialize()


class _CompiledSoFar(dict[object, Modules]):
  """Each model that the run has been given, so that its tests share its compiled programs."""


def _identity(source: Any) -> object:
  """Equal for sources that build the same model. The run keeps alive what this takes ids of."""
  if isinstance(source, sources.SavedModel):
    return source
  if isinstance(source, functools.partial):
    arguments = (*source.args, *source.keywords.values())
    if all(type(argument) in PLAIN for argument in arguments):
      return _identity(source.func), repr((source.args, source.keywords))
  if inspect.ismethod(source):
    return id(source.__self__), id(source.__func__)
  return id(source)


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
  source, known = sources.normalize(module_class), RUN.part(_CompiledSoFar)
  key = (_identity(source), as_names(exported_names), relative_artifacts_dir)
  if key not in known:
    known[key] = object.__new__(Modules)
    vars(known[key])["_subject"] = ModelUnderTest(source, exported_names, relative_artifacts_dir)
  vars(known[key])["_asked_for_again"] = True
  return known[key]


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


class SignatureDefSavedModelWrapper(tf.Module):
  """A module whose one method, `exported_name`, is that signature of a SavedModel."""

  def __init__(
    self, saved_model_dir: PathLike, saved_model_tags: Iterable[str], exported_name: str
  ) -> None:
    super().__init__()
    source = sources.SavedModel.by_signature(
      saved_model_dir, saved_model_tags, exported_name, exported_name, ()
    )
    self.saved_model = source()
    setattr(self, exported_name, sources.find_functions(self.saved_model, source)[exported_name])


def get_target_backends() -> list[BackendInfo]:
  """Returns the backends that `--target_backends` names, or else all that can run here."""
  return [
    BackendInfo(each.name, each.id) for each in selection.targets(flags.current_settings())[0]
  ]


def setup_artifacts_dir(name: str) -> str:
  """Creates and returns the folder `name` below the root of the artifacts."""
  return artifacts.unclaimed(artifacts.root(flags.current_settings()) / name)
