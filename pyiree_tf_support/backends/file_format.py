"""The runtimes that can replay, and whether this machine has them."""

import dataclasses
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Backend
from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.iree import backend as iree
from pyiree_tf_support.backends.litert import backend as litert
from pyiree_tf_support.backends.workers.program import WorkerProgram

PACKAGES = {"iree": "iree-base-runtime", "litert": "ai-edge-litert"}
SUFFIXES = {"iree": ".vmfb", "litert": ".tflite"}
CLASSES = {"iree": iree.RUNTIME, "litert": litert.RUNTIME}


@dataclasses.dataclass(frozen=True)
class Runtime:
  """`iree` on a device, or `litert` with or without its default delegate."""

  name: str
  device: str | None = None
  delegates: bool = True

  def __post_init__(self) -> None:
    if self.name not in PACKAGES or (self.name == "iree") != isinstance(self.device, str):
      raise ValueError(f"there is no runtime {self.name!r} with the device {self.device!r}")

  def on(self, device: str | None) -> "Runtime":
    """Returns the runtime on another device, if it has devices and one is given."""
    return dataclasses.replace(self, device=device) if device and self.device else self

  def version(self) -> str:
    return toolchain.versions(PACKAGES[self.name])

  def unavailable_reason(self) -> str | None:
    """Unlike its backend, a runtime needs no compiler."""
    package = PACKAGES[self.name]
    if toolchain.version(package) == toolchain.NOT_INSTALLED:
      return f"{package} is not installed. Run: pip install {package}"
    return iree.missing_device(self.device) if self.device else None

  def program(self, file: Path, runtime_class: str | None = None, **options: Any) -> WorkerProgram:
    own = {"device": self.device} if self.device else {"delegates": self.delegates}
    kind = iree.IreeProgram if self.device else WorkerProgram
    return kind(runtime_class or CLASSES[self.name], file.absolute(), own | options)


def of_backend(backend: Backend) -> Runtime | None:
  """Returns the runtime of a backend whose programs are files."""
  if isinstance(backend, iree.IreeBackend):
    return Runtime("iree", backend.driver)
  if isinstance(backend, litert.LiteRtBackend):
    return Runtime("litert", delegates=backend.delegates)
  return None
