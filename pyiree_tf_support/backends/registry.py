"""The backends, by name."""

import copy
import dataclasses
import importlib.metadata
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.iree import vmfb
from pyiree_tf_support.backends.iree.backend import IreeBackend
from pyiree_tf_support.backends.litert import tflite, variants
from pyiree_tf_support.backends.litert.backend import LiteRtBackend, LiteRtOnOtherRuntime
from pyiree_tf_support.backends.litert_runtimes import names as runtime_names
from pyiree_tf_support.backends.prebuilt import runtime_registry
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend, XlaBackend
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.run import RUN
from pyiree_tf_support.values.tolerance import Tolerance

ENTRY_POINT_GROUP = "pyiree_tf_support.backends"
# In characters. With a list of names that is no longer, an error fits two lines.
_LONGEST_LIST = 95
OLD_NAMES = {
  "tf_also": "tf",
  "iree_vmla": "iree_vmvx",
  "iree.interpreter": "iree_vmvx",
  "iree_llvmjit": "iree_llvmcpu",
  "iree_llvmaot": "iree_llvmcpu",
  "iree.vulkan": "iree_vulkan",
}


class UnknownBackendError(KeyError, UsageError):
  """No backend has the name that was asked for."""

  def __str__(self) -> str:
    return str(self.args[0])


@dataclasses.dataclass(frozen=True)
class Registration:
  """A registered backend, and whether it runs when no target is named."""

  backend: Backend
  by_default: bool = True


@dataclasses.dataclass(frozen=True)
class NamedBackend:
  """A backend under the `name` that it was asked for by, and the `id` that its results have."""

  name: str
  id: str
  backend: Backend

  @classmethod
  def of(cls, name: str, backend_id: str | None = None) -> "NamedBackend":
    name = name.strip().lower()
    return cls(name, backend_id or name, lookup(name))


class Registry(dict[str, Registration]):
  """The run's backends by name: those built in, and those registered since.

  `has_plugins` becomes true once `registrations` has looked for those of installed packages.
  """

  has_plugins = False

  def __init__(self) -> None:
    self.update((name, Registration(make())) for name, make in _BUILT_IN.items())
    for kind in variants.KINDS:  # Unlike the others, these names are free for users to take.
      self[f"tflite_{kind}"] = Registration(variants.QuantizedBackend(kind), by_default=False)


class _BackendsOnRuntimes(dict[str, LiteRtOnOtherRuntime]):
  """The backends that have been asked for by a runtime's name. They run only when named."""


_BUILT_IN: Mapping[str, Callable[[], Backend]] = {
  "tf": TensorFlowBackend,
  "tf_eager": lambda: TensorFlowBackend(eager=True),
  "tf_xla": XlaBackend,
  "iree_llvmcpu": lambda: IreeBackend("llvm-cpu"),
  "iree_vmvx": lambda: IreeBackend("vmvx"),
  "iree_vulkan": lambda: IreeBackend("vulkan-spirv"),
  "iree_cuda": lambda: IreeBackend("cuda"),
  "tflite": LiteRtBackend,
  "tflite_reference": lambda: LiteRtBackend(delegates=False),
}
BUILT_IN = frozenset(_BUILT_IN) | frozenset(OLD_NAMES)


def register_backend(
  name: str,
  backend: Backend,
  *,
  rtol: float | None = None,
  atol: float | None = None,
  by_default: bool = True,
) -> None:
  """Adds a backend, or replaces one that was registered under the same name.

  Args:
    name: What `--target_backends` and the report call it.
    backend: Such as `IreeBackend("llvm-cpu", flags=["--iree-opt-level=O3"])`.
    rtol, atol: The tolerance for calls that give none.
    by_default: Whether it runs when `--target_backends` is not given.
  """
  name = name.strip().lower()
  if not re.fullmatch(r"\w[\w.-]*", name):
    raise ValueError(f"{name!r} cannot name a backend. Use letters, digits, '_', '-' and '.'.")
  if name in BUILT_IN:
    raise ValueError(f"{name} is a built-in backend. Give the variant a name of its own.")
  if not isinstance(backend, Backend):
    raise TypeError(f"A backend must be an instance of module_utils.Backend, not {backend!r}.")
  if rtol is not None or atol is not None:
    tolerance = Tolerance(rtol, atol).otherwise(Tolerance(backend.rtol, backend.atol))
    backend = copy.copy(backend)
    backend.rtol, backend.atol = tolerance.rtol, tolerance.atol
  RUN.part(Registry)[name] = Registration(backend, by_default)


def registrations() -> dict[str, Registration]:
  """Returns every backend by name, those of installed packages included."""
  registry = RUN.part(Registry)
  if not registry.has_plugins:
    registry.has_plugins = True
    _register_plugins()
  return dict(registry)


def _register_plugins() -> None:
  for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
    try:
      loaded = entry_point.load()
      register_backend(entry_point.name, loaded if isinstance(loaded, Backend) else loaded())
    except Exception as error:  # One broken package must not take every backend with it.
      warnings.warn(f"Cannot load the backend {entry_point.name}: {error!r}", stacklevel=3)


def canonical_name(name: str) -> str:
  """Returns today's name for a backend, or raises an error that lists the valid names."""
  name = name.strip().lower()
  name = OLD_NAMES.get(name, name)
  if name in RUN.part(Registry):  # So that no plugin is loaded without need.
    return name
  known = registrations()
  if name in known or runtime_names.is_built_in(name):
    return name
  known_names = dict.fromkeys([*known, *runtime_names.NAMES])
  nearest = corrections.nearest(name, known_names)
  listed = textwrap.shorten(", ".join(known_names), _LONGEST_LIST, placeholder=" ...")
  raise UnknownBackendError(
    f"There is no backend {name!r}.{corrections.hint(nearest)} The backends are {listed} "
    "See: pyiree-tf backends"
  ).fixed_by(corrections.respelt(name, nearest))


def lookup(name: str) -> Backend:
  name = canonical_name(name)
  registered = RUN.part(Registry)
  return registered[name].backend if name in registered else _on_runtime(name)


def _on_runtime(name: str) -> Backend:
  """Returns LiteRT's converter with the runtime of this name, which a user may have taken."""
  runtime = runtime_registry.chosen(name)
  assert runtime
  made = RUN.part(_BackendsOnRuntimes)
  if name not in made or made[name].runtime is not runtime:
    made[name] = LiteRtOnOtherRuntime(runtime)
  return made[name]


def listed() -> dict[str, Backend]:
  """Returns every backend by name, with those that are named after a runtime, but for releases."""
  return {name: lookup(name) for name in [*registrations(), *runtime_names.NAMES]}


def stored_runtime(name: str, **fields: Any) -> StorableRuntime:
  """Returns the runtime that `StorableRuntime.stored` described. It imports no user's class.

  `name` is `iree`, `litert`, or the `module:Class` of a user's runtime.
  """
  if name == "iree":
    return vmfb.on(str(fields["device"]))
  if name == "litert":
    return tflite.on_cpu(bool(fields["delegates"]))
  if runtime_names.is_built_in(name):
    return runtime_names.built_in(name)
  if ":" not in name:
    raise ValueError(f"there is no runtime {name!r}")
  return StorableRuntime.of_users_class(name, fields["suffix"], fields["compiles_on_call"])


def comes_with_a_backend(worker_class: str) -> bool:
  """Whether `module:Class` is defined in the same module as a backend that the user has added.

  The class must have a `call` method, as a runtime does. Nothing is imported by the given name.
  """
  module, _, name = worker_class.partition(":")
  # This library's own classes were not added by the user.
  if module.partition(".")[0] == __name__.partition(".")[0]:
    return False
  if module not in {type(entry.backend).__module__ for entry in registrations().values()}:
    return False
  found = getattr(sys.modules.get(module), name, None)
  return isinstance(found, type) and found.__module__ == module and hasattr(found, "call")


def runtime_for_replay(suffix: str, preferred: str) -> StorableRuntime | None:
  """Returns the runtime of the first backend that makes such files, starting with `preferred`.

  That is a trace's backend, such as `tflite`, `micro` or `model.tflite@micro`.
  """
  ran_on = preferred.rpartition("@")[2]
  is_a_runtime = runtime_names.is_built_in(ran_on) and not ran_on.lower().endswith(tflite.SUFFIX)
  if is_a_runtime and suffix.lower() == tflite.SUFFIX and ran_on not in registrations():
    return runtime_names.built_in(ran_on)
  backends = {name: entry.backend for name, entry in registrations().items()}
  for name in [OLD_NAMES.get(preferred, preferred), *backends]:
    runtime = _runtime_of_its_files(backends[name]) if name in backends else None
    if runtime and runtime.suffix == suffix.lower():
      return runtime
  return None


def _runtime_of_its_files(backend: Backend) -> StorableRuntime | None:
  """Returns the runtime that replays a backend's files, or None if it names no storable one."""
  if backend.makes_files and isinstance(backend.runtime, StorableRuntime):
    return backend.runtime
  return None


def readiness(backend: Backend) -> dict[str, Any]:
  """Returns whether this machine can run a backend, or only its files, and what it lacks.

  The `status` is `ready`, `unavailable`, or `replay only` when the runtime is there but TensorFlow
  or the compiler is not.
  """
  runtime = _runtime_of_its_files(backend)
  runtime_lacks = runtime.unavailable_reason() if runtime else None
  reason = runtime_lacks or _lacks_to_compile(backend)
  if not reason:
    status = "ready"
  elif runtime and not runtime_lacks:
    status = "replay only"
  else:
    status = "unavailable"
  return {"status": status, "version": backend.version(), "reason": reason}


def _lacks_to_compile(backend: Backend) -> str | None:
  """Returns all that a backend lacks. Each one compiles from TensorFlow's graphs."""
  reasons = dict.fromkeys([lookup("tf").unavailable_reason(), backend.unavailable_reason()])
  return "; ".join(reason for reason in reasons if reason) or None
