"""Taking one object from a user's Python file."""

import builtins
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError


def run(
  path: Path, may_import_neighbours: bool = True, importer: Callable[..., Any] | None = None
) -> ModuleType:
  """Returns the file as a module. Its `import` statements call `importer`, if one is given."""
  if may_import_neighbours and str(path.parent) not in sys.path:
    sys.path.insert(0, str(path.parent))  # As when the file is run, it can import its neighbours.
  module = new_module(path, importer)
  execute(module)
  return module


def new_module(path: Path, importer: Callable[..., Any] | None) -> ModuleType:
  """Returns an empty module for the file, under a name that no other has."""
  module_name = path.stem
  while module_name in sys.modules:
    module_name += "_"
  spec = importlib.util.spec_from_file_location(module_name, path)
  assert spec
  module = importlib.util.module_from_spec(spec)
  sys.modules[module_name] = module
  if importer:
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": importer}
  return module


def execute(module: ModuleType) -> None:
  """Runs the file of a module that `new_module` made."""
  assert module.__spec__ and module.__spec__.loader
  module.__spec__.loader.exec_module(module)


def take(path: Path, name: str) -> Any:
  """Runs the file, and returns the object that has this name in it."""
  return _object_in(run(path), path, name)


def take_importable(path: Path, name: str) -> Any:
  """Like `take`, for an object that a worker will unpickle, by importing the file's own name."""
  if str(path.parent) not in sys.path:
    sys.path.insert(0, str(path.parent))
  importlib.invalidate_caches()  # The file may be newer than Python's list of its folder.
  spec = None if "." in path.stem else importlib.util.find_spec(path.stem)
  if not (spec and spec.origin and Path(spec.origin).resolve() == path.resolve()):
    raise UsageError(
      f"A worker would not get {path} from `import {path.stem}`. Give the file a name that no "
      "other module has, with no dot before the .py."
    )
  return _object_in(importlib.import_module(path.stem), path, name)


def _object_in(module: ModuleType, path: Path, name: str) -> Any:
  if not hasattr(module, name):
    defined = _names_defined_in(module)
    error = UsageError(f"{path} has no {name}. It defines: {', '.join(defined) or 'nothing'}.")
    if meant := corrections.misspelt(name, defined):
      error.fixed_by(corrections.Respelling(f"{path.name}:{name}", f"{path.name}:{meant}"))
    raise error
  return getattr(module, name)


def _names_defined_in(module: ModuleType) -> list[str]:
  """Returns the module's own functions and classes, and not those that it has imported."""
  items = vars(module).items()
  return [name for name, item in items if getattr(item, "__module__", "") == module.__name__]
