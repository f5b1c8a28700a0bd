"""Backends as apr2020 described them: by a class, a driver and compiler targets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.iree.backend import IreeBackend

FIELDS = ("name", "CompiledModule", "iree_driver", "iree_compiler_targets")

_OLD_TARGETS = {
  "vmla": "vmvx",
  "llvm-ir": "llvm-cpu",
  "dylib-llvm-aot": "llvm-cpu",
  "vulkan-*": "vulkan-spirv",
}
_OLD_DRIVERS = dict.fromkeys(("vmla", "llvm", "dylib"), "local-task")


def iree_backend(targets: str | Sequence[str], driver: str | None = None) -> IreeBackend:
  """Returns IREE for compiler targets and a driver, under their old names or today's."""
  targets = [targets] if isinstance(targets, str) else targets
  if not targets:
    raise ValueError("An IREE backend needs iree_compiler_targets, such as ['llvm-cpu'].")
  backends = [IreeBackend(_OLD_TARGETS.get(target, target)) for target in targets]
  return combined(backends, driver and _OLD_DRIVERS.get(driver, driver))


def combined(backends: Sequence[IreeBackend], driver: str | None = None) -> IreeBackend:
  """Returns a backend whose one program holds the code of several targets."""
  targets = ",".join(dict.fromkeys(backend.target for backend in backends))
  flags = list(dict.fromkeys(flag for backend in backends for flag in backend.flags))
  return IreeBackend(targets, device=driver or backends[0].driver, flags=flags)


class RegistryView(Mapping[str, Any]):
  """Every backend by name, the old names included. It follows the registry."""

  def __init__(self, describe: Callable[[str], Any]) -> None:
    self._describe = describe

  def __getitem__(self, name: str) -> Any:
    return self._describe(name)

  def __iter__(self) -> Iterator[str]:
    return iter([*registry.registrations(), *registry.OLD_NAMES])

  def __len__(self) -> int:
    return len(registry.registrations()) + len(registry.OLD_NAMES)
