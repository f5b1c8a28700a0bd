"""Taking one object from a user's Python file."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from pyiree_tf_support.support.errors import UsageError


def run(path: Path, may_import_neighbours: bool = True) -> Any:
  """Returns the file as a module."""
  if may_import_neighbours and str(path.parent) not in sys.path:
    sys.path.insert(0, str(path.parent))  # As when the file is run, it can import its neighbours.
  module_name = path.stem
  while module_name in sys.modules:
    module_name += "_"
  spec = importlib.util.spec_from_file_location(module_name, path)
  assert spec and spec.loader
  module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
  spec.loader.exec_module(module)
  return module


def take(path: Path, name: str) -> Any:
  module = run(path)
  if not hasattr(module, name):
    own = [
      n for n, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__
    ]
    raise UsageError(f"{path} has no {name}. It defines: {', '.join(own) or 'nothing'}.")
  return getattr(module, name)
