"""The backends, by name."""

import copy
import dataclasses
import difflib
import functools
import importlib.metadata
import re
import warnings

from pyiree_tf_support.backends.base import Backend
from pyiree_tf_support.backends.iree.backend import IreeBackend
from pyiree_tf_support.backends.litert.backend import LiteRtBackend
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend, XlaBackend
from pyiree_tf_support.values.tolerance import Tolerance

ENTRY_POINT_GROUP = "pyiree_tf_support.backends"
OLD_NAMES = {
  "tf_also": "tf",
  "iree_vmla": "iree_vmvx",
  "iree.interpreter": "iree_vmvx",
  "iree_llvmjit": "iree_llvmcpu",
  "iree_llvmaot": "iree_llvmcpu",
  "iree.vulkan": "iree_vulkan",
}


class UnknownBackendError(KeyError, ValueError):
  def __str__(self) -> str:
    return str(self.args[0])


@dataclasses.dataclass(frozen=True)
class Registration:
  backend: Backend
  by_default: bool = True


_registered = {
  "tf": Registration(TensorFlowBackend()),
  "tf_eager": Registration(TensorFlowBackend(eager=True)),
  "tf_xla": Registration(XlaBackend()),
  "iree_llvmcpu": Registration(IreeBackend("llvm-cpu")),
  "iree_vmvx": Registration(IreeBackend("vmvx")),
  "iree_vulkan": Registration(IreeBackend("vulkan-spirv")),
  "iree_cuda": Registration(IreeBackend("cuda")),
  "tflite": Registration(LiteRtBackend()),
  "tflite_reference": Registration(LiteRtBackend(delegates=False)),
}
BUILT_IN = frozenset(_registered) | frozenset(OLD_NAMES)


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
  _registered[name] = Registration(backend, by_default)


@functools.cache
def _load_plugins() -> None:
  for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
    try:
      loaded = entry_point.load()
      register_backend(entry_point.name, loaded if isinstance(loaded, Backend) else loaded())
    except Exception as error:  # One broken package must not take every backend with it.
      warnings.warn(f"Cannot load the backend {entry_point.name}: {error!r}", stacklevel=2)


def registrations() -> dict[str, Registration]:
  _load_plugins()
  return dict(_registered)


def canonical_name(name: str) -> str:
  """Returns today's name for a backend, or raises an error that lists the valid names."""
  name = name.strip().lower()
  name = OLD_NAMES.get(name, name)
  if name not in _registered and name not in registrations():
    nearest = difflib.get_close_matches(name, [*_registered, *OLD_NAMES], 1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    raise UnknownBackendError(
      f"There is no backend {name!r}.{hint} The backends are {', '.join(_registered)}."
    )
  return name


def lookup(name: str) -> Backend:
  return _registered[canonical_name(name)].backend
