"""A module on one backend, as users call it."""

import copy
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.base import Backend, Executable, Job, Session
from pyiree_tf_support.backends.iree.backend import IreeBackend
from pyiree_tf_support.backends.litert.backend import LiteRtBackend
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend, XlaBackend
from pyiree_tf_support.compat import older_fields
from pyiree_tf_support.models.model import Binder, Model
from pyiree_tf_support.models.sources import SavedModel
from pyiree_tf_support.support import settings, timeline
from pyiree_tf_support.traces.call import READ_VARIABLES, serialize_values
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import structure

PathLike = str | os.PathLike[str]


class BackendInfo:
  """A backend under an id, which names its folder of artifacts and its line in a report.

  It is also apr2020's named tuple, `(name, CompiledModule, iree_driver, iree_compiler_targets)`,
  and can be built from those fields.

  Raises:
    KeyError: There is no such backend.
  """

  ALL: ClassVar[Mapping[str, "BackendInfo"]] = older_fields.RegistryView(lambda n: BackendInfo(n))
  _fields = older_fields.FIELDS

  def __init__(
    self,
    backend_name: str = "",
    backend_id: Any = None,
    iree_driver: str | None = None,
    iree_compiler_targets: Sequence[str] | None = None,
    *,
    artifact_name: str | None = None,
    name: str = "",
    CompiledModule: Any = None,
  ) -> None:
    if isinstance(backend_id, type):
      backend_id, CompiledModule = None, backend_id
    self.backend_name = (backend_name or name).strip().lower()
    if CompiledModule:
      self._backend = _backend_from_fields(CompiledModule, iree_driver, iree_compiler_targets)
    elif iree_driver or iree_compiler_targets:
      raise TypeError("A driver and targets describe a new backend. Give its CompiledModule too.")
    else:
      self._backend = registry.lookup(self.backend_name)
    self.backend_id: str = backend_id or artifact_name or self.backend_name
    self.driver = self._backend.driver
    self.compiler_targets = self._backend.compiler_targets
    self.rtol, self.atol = self._backend.rtol, self._backend.atol
    self.iree_driver, self.iree_compiler_targets = self.driver, self.compiler_targets
    self.CompiledModule = class_for(self)

  @property
  def name(self) -> str:
    return self.backend_id

  def __repr__(self) -> str:
    return f"BackendInfo({self.backend_name!r}, {self.backend_id!r})"

  def __iter__(self) -> Iterator[Any]:
    return (getattr(self, field) for field in self._fields)

  def __getitem__(self, index: int) -> Any:
    return tuple(self)[index]

  def __eq__(self, other: object) -> bool:
    return isinstance(other, BackendInfo) and vars(self) == vars(other)

  def __hash__(self) -> int:
    return hash((self.backend_name, self.backend_id))

  @classmethod
  def add(cls, **fields: Any) -> None:
    """Registers a backend from apr2020's fields. `register_backend` is today's way."""
    if "name" not in fields or "CompiledModule" not in fields:
      raise TypeError(f"BackendInfo.add needs the fields {', '.join(cls._fields)}.")
    backend = cls(**fields)._backend
    registry.register_backend(fields["name"], backend, by_default=not backend.module_class)

  @classmethod
  def get_all_backends(cls) -> list["BackendInfo"]:
    """Returns the backends that this machine can run."""
    return [
      cls(name)
      for name, entry in registry.registrations().items()
      if entry.by_default and not entry.backend.unavailable_reason()
    ]

  def compile_from_class(
    self,
    module_class: Any,
    exported_names: Sequence[str] = (),
    artifacts_dir: PathLike | None = None,
  ) -> "CompiledModule":
    """Compiles a class, a factory, an instance or a SavedModel folder for this backend."""
    if self._backend.module_class:
      return CompiledModule.create(module_class, exported_names, self)
    return class_for(self)(module_class, self, exported_names, artifacts_dir)

  def compile(
    self, module: Any, exported_names: Sequence[str] = (), artifacts_dir: PathLike | None = None
  ) -> "CompiledModule":
    """The older name of `compile_from_class`."""
    return self.compile_from_class(module, exported_names, artifacts_dir)

  def compile_signature_def_saved_model(
    self,
    saved_model_dir: PathLike,
    saved_model_tags: Iterable[str],
    module_name: str,
    exported_name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    artifacts_dir: PathLike | None = None,
  ) -> "CompiledModule":
    """Compiles one signature of a SavedModel for this backend."""
    source = SavedModel.by_signature(
      saved_model_dir, saved_model_tags, module_name, exported_name, input_names
    )
    return self.compile_from_class(source, (), artifacts_dir)


class CompiledModule:
  """A module compiled for one backend, with its own state. Its methods take and return numpy.

  A method that could not be compiled raises `BackendError` when it is called.

  It takes apr2020's `(ctor, exported_names, backend)` too. A subclass that brings its own methods
  passes oct2020's `(module_name, backend_info, compiled_paths)`, and can then be traced.
  """

  _family: ClassVar[tuple[type[Backend], ...]] = (Backend,)

  def __init__(
    self,
    module_class: Any = None,
    backend_info: Any = None,
    exported_names: Any = (),
    artifacts_dir: PathLike | None = None,
    *,
    ctor: Any = None,
    backend: BackendInfo | None = None,
    module_name: str | None = None,
    compiled_paths: Mapping[str, str] | None = None,
  ) -> None:
    if isinstance(exported_names, BackendInfo):
      backend_info, exported_names = exported_names, backend_info
    elif backend:
      backend_info, exported_names = backend, backend_info or exported_names
    if not isinstance(backend_info, BackendInfo):
      raise TypeError(f"{type(self).__name__} needs a BackendInfo, not {backend_info!r:.80}.")
    module_class = module_class if ctor is None else ctor
    has_paths = compiled_paths or exported_names is None or isinstance(exported_names, Mapping)
    if (
      module_name or has_paths and isinstance(module_class, str) and not Path(module_class).is_dir()
    ):
      self.module_name, self.backend_info = module_name or module_class, backend_info
      self.compiled_paths = dict(compiled_paths or exported_names or {}) or None
      return
    if not isinstance(backend_info._backend, self._family):
      raise ValueError(
        f"{type(self).__name__} cannot run {backend_info.backend_name}. "
        "Use BackendInfo.compile_from_class, which picks the right class."
      )
    folder = Path(artifacts_dir).absolute() if artifacts_dir else None
    job = Job(settings.current(), backend_info.backend_id, folder)
    self._attach(Model(module_class, exported_names), backend_info, job)
    self._executable.start()
    self._executable.start_compiling()
    self._executable.wait()

  def _attach(self, model: Model, backend_info: BackendInfo, job: Job) -> None:
    self.module_name = model.name
    self.backend_info = backend_info
    self._executable: Executable = backend_info._backend.open(model, job)
    self._current_session: Session | None = None

  @staticmethod
  def create(ctor: Any, exported_names: Sequence[str], backend: BackendInfo) -> "CompiledModule":
    """Compiles with the class that the backend names."""
    return backend.CompiledModule(ctor, exported_names, backend)

  @property
  def ctor(self) -> Any:
    return self._executable.model.source

  @classmethod
  def create_from_class(
    cls,
    module_class: Any,
    backend_info: BackendInfo,
    exported_names: Sequence[str] = (),
    artifacts_dir: PathLike | None = None,
  ) -> Self:
    return cls(module_class, backend_info, exported_names, artifacts_dir)

  @classmethod
  def create_from_instance(
    cls,
    module_instance: Any,
    backend_info: BackendInfo,
    exported_names: Sequence[str] = (),
    artifacts_dir: PathLike | None = None,
  ) -> Self:
    return cls(module_instance, backend_info, exported_names, artifacts_dir)

  @classmethod
  def create_from_signature_def_saved_model(
    cls,
    saved_model_dir: PathLike,
    saved_model_tags: Iterable[str],
    module_name: str,
    backend_info: BackendInfo,
    exported_name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    artifacts_dir: PathLike | None = None,
  ) -> Self:
    source = SavedModel.by_signature(
      saved_model_dir, saved_model_tags, module_name, exported_name, input_names
    )
    return cls(source, backend_info, (), artifacts_dir)

  @property
  def backend(self) -> str:
    return self.backend_info.backend_id

  @property
  def backend_driver(self) -> str | None:
    return self.backend_info.driver

  @property
  def compiled_paths(self) -> dict[str, str] | None:
    """The compiled file of each method."""
    if self._is_hand_written():
      return vars(self).get("_given_paths")
    self._executable.wait()
    return self._compile_facts()[0]

  @compiled_paths.setter
  def compiled_paths(self, paths: dict[str, str] | None) -> None:
    self._given_paths = paths

  @property
  def compiled_path(self) -> str | None:
    return next(iter((self.compiled_paths or {}).values()), None)

  def reinitialize(self) -> None:
    """Returns the module to its initial state."""
    self._current_session = None

  def create_reinitialized(self) -> Self:
    """Returns the same compiled program with a state of its own."""
    fresh = copy.copy(self)
    fresh.reinitialize()
    return fresh

  def instantiate(self) -> Self:
    """The older name of `create_reinitialized`."""
    return self.create_reinitialized()

  def iree_serializable(self) -> bool:
    return isinstance(self.backend_info._backend, IreeBackend)

  def tflite_serializable(self) -> bool:
    return isinstance(self.backend_info._backend, LiteRtBackend)

  def supports_cxx_serialization(self) -> bool:
    return self.iree_serializable()

  def __getattr__(self, name: str) -> "CompiledMethod":
    if "_executable" not in vars(self) or (name.startswith("__") and name.endswith("__")):
      raise AttributeError(name)
    model = self._session().model
    if name not in model.methods:
      raise AttributeError(model.no_such_method(name, list(model.methods)))
    return CompiledMethod(self, name)

  def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
    return CompiledMethod(self, "__call__")(*args, **kwargs)

  def _session(self) -> Session:
    if self._current_session is None:
      self._current_session = self._executable.new_session()
      self._binder = Binder(self._current_session.model)
    return self._current_session

  def _is_hand_written(self) -> bool:
    return "_executable" not in vars(self)

  def _has_method(self, name: str) -> bool:
    if self._is_hand_written():
      return not hasattr(CompiledModule, name) and callable(getattr(self, name, None))
    return name in self._session().model.methods or name == READ_VARIABLES

  def _compile_facts(self) -> tuple[dict[str, str] | None, dict[str, float]]:
    if self._is_hand_written():
      return self.compiled_paths, {}
    return dict(self._executable.paths) or None, dict(self._executable.job.seconds)

  def _invoke(
    self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], record: CallRecord
  ) -> Any:
    """Runs a call on numpy arguments. Neither they nor the results may be changed afterwards."""
    if self._is_hand_written():
      return getattr(self, method)(*structure.snapshot(args), **structure.snapshot(kwargs))
    session = self._session()
    record.reached_program = False
    bound = self._binder.bind(method, args, kwargs)
    record.reached_program = True
    with timeline.span(f"{method} on {self.backend_info.backend_id}", "call"):
      outputs = session.call(bound.graph, bound.inputs, record)
    return structure.fill(bound.graph.template, outputs)


class CompiledMethod:
  """One method of a compiled module."""

  def __init__(self, module: CompiledModule, name: str) -> None:
    self._invoke = functools.partial(module._invoke, name)
    self._last_call: tuple[Any, Any] = ((), ())

  def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = structure.snapshot((args, kwargs))
    result = self._invoke(args, kwargs, CallRecord())
    self._last_call = ((args, kwargs), result)
    return structure.snapshot(result)

  def get_serialized_values(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the last call's inputs and outputs in the notation of IREE's tools."""
    return serialize_values(self._last_call[0]), serialize_values(self._last_call[1])


class TfCompiledModule(CompiledModule):
  """A module on `tf`, `tf_eager` or `tf_xla`."""

  _family = (TensorFlowBackend, XlaBackend)


class IreeCompiledModule(CompiledModule):
  """A module compiled by IREE."""

  _family = (IreeBackend,)


class TfLiteCompiledModule(CompiledModule):
  """A module converted for LiteRT."""

  _family = (LiteRtBackend,)


def _backend_from_fields(
  module_class: Any, driver: str | None, targets: Sequence[str] | None
) -> Backend:
  bases = getattr(module_class, "__mro__", ())
  backend: Backend = TensorFlowBackend()
  if IreeCompiledModule in bases:
    backend = older_fields.iree_backend(targets or (), driver)
  elif TfLiteCompiledModule in bases:
    backend = LiteRtBackend()
  if module_class not in (TfCompiledModule, IreeCompiledModule, TfLiteCompiledModule):
    backend.module_class = module_class
  return backend


def class_for(info: BackendInfo) -> type[CompiledModule]:
  if info._backend.module_class:
    return info._backend.module_class
  classes = (TfCompiledModule, IreeCompiledModule, TfLiteCompiledModule, CompiledModule)
  return next(cls for cls in classes if isinstance(info._backend, cls._family))


def open_module(model: Model, info: BackendInfo, job: Job) -> CompiledModule:
  """Returns a compiled module that compiles when it is first needed."""
  if info._backend.module_class:  # Its overrides would be passed by, and so go untested.
    raise TypeError(
      f"{info.backend_name} is a CompiledModule class, which only @compile_modules can run. For "
      "traces, write a module_utils.Backend and pass it to register_backend."
    )
  module = object.__new__(class_for(info))
  module._attach(model, info, job)
  return module
