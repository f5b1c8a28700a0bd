"""Names of a module that are imported only when they are first used."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from pyiree_tf_support.support import installs


class LazyNames:
  """A module's `__getattr__` and `__dir__`, for names whose import loads TensorFlow.

  Args:
    module: The name of that module.
    homes: For each name, the module that defines it. A name such as `_Foo` is `Foo` there.
  """

  def __init__(self, module: str, homes: Mapping[str, str]) -> None:
    self._module = module
    self._homes = homes

  def get(self, name: str) -> Any:
    if name not in self._homes:
      raise AttributeError(f"module {self._module!r} has no attribute {name!r}")
    installs.require_tensorflow(f"{self._module}.{name}")
    return getattr(importlib.import_module(self._homes[name]), name.removeprefix("_"))

  def all_names(self) -> list[str]:
    return sorted({*vars(sys.modules[self._module]), *self._homes})
