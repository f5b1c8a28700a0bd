"""Importing a large library without the garbage collector's repeated walks over it."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
  """Collecting would take a sixth of TensorFlow's import, and free next to nothing.

  What exists at the end lasts as long as the process, so later collections leave it out too.
  """
  was_enabled = gc.isenabled()
  gc.disable()
  try:
    yield
  finally:
    gc.freeze()
    if was_enabled:
      gc.enable()


def load(name: str) -> ModuleType:
  """Imports a module, with the collector paused if this is the first time."""
  if name in sys.modules:
    return importlib.import_module(name)
  with collector_paused():
    return importlib.import_module(name)
