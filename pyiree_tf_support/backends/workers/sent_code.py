"""The code that is sent to a far Python: this package, and the modules of a user's runtime."""

import ast
import functools
import importlib.util
import json
import tokenize
import zlib
from collections.abc import Iterator
from pathlib import Path

from pyiree_tf_support.backends.workers import bootstrap
from pyiree_tf_support.backends.workers.messages import GREETING

# Python's prompt runs each line of stdin as it comes, and with -u it reads no further ahead. Unlike
# the argument of -c, these words are the same after any number of shells, or none.
PYTHON_OPTIONS = ("-u", "-i", "-q")

_HERE = Path(__file__).parent
_OURS = _HERE.parents[1]
_INSTALLED = ("site-packages", "dist-packages")
NO_TERMINAL = "A terminal would garble the stream. Leave out the option -t"
# Any Python can run these, however old.
_CHECKS = rf"""import os, sys; sys.ps1 = ""
sys.exit("\nPython %d.%d is too old. Use 3.9 or later" % sys.version_info[:2]) if sys.version_info < (3, 9) else None
sys.exit("\n{NO_TERMINAL}") if os.isatty(0) else None
"""  # noqa: E501


def opening() -> bytes:
  """Returns the lines for Python's prompt that run `bootstrap`. A pipe holds them all at once."""
  call = f"main({GREETING!r}, '{__package__}.far_side')"
  program = f"{_source(Path(bootstrap.__file__))}\n{call}"
  return f"{_CHECKS}exec({program!a})\n".encode()


def was_echoed_by_a_terminal(printed: bytes) -> bool:
  """Whether a command has printed the start of `opening` back, with a terminal's line ending."""
  return f"{_CHECKS.splitlines()[0]}\r\n".encode() in printed


@functools.cache
def modules(users_module: str | None) -> bytes:
  """Returns what `bootstrap` reads once it has greeted us."""
  ours = {_name_in(_OURS.parent, path): _source(path) for path in _OURS.rglob("*.py")}
  users = {}
  if users_module:
    users = _users_sources(users_module)
    ours[f"{_OURS.name}/module_utils.py"] = _source(_HERE / "far_module_utils.py")
  packed = zlib.compress(json.dumps({"ours": ours, "users": users}).encode(), level=1)
  return len(packed).to_bytes(bootstrap.SIZE_BYTES, "big") + packed


def _source(path: Path) -> str:
  with tokenize.open(path) as file:
    return file.read()


def _name_in(root: Path, path: Path) -> str:
  return path.relative_to(root).as_posix()


def _users_sources(module: str) -> dict[str, str]:
  """Returns a module's source, and that of each which it imports from the same folder, by path.

  Of the packages that pip has installed, only the module's own is sent.
  """
  root = _root_of(module)
  if root is None:
    return {}
  sources: dict[str, str] = {}
  waiting, seen = [module], {"", _OURS.name}
  while waiting:
    name = waiting.pop()
    top = name.partition(".")[0]
    is_another_package = root.name in _INSTALLED and top != module.partition(".")[0]
    if name in seen or top == _OURS.name or is_another_package:
      continue
    seen.add(name)
    stem = root.joinpath(*name.split("."))
    for path in (stem / "__init__.py", stem.with_suffix(".py")):
      if path.is_file():
        source = sources[_name_in(root, path)] = _source(path)
        package = ".".join(path.relative_to(root).parent.parts)
        waiting += [name.rpartition(".")[0], *_imported_by(source, package)]
        break
  for sent in list(sources):  # A folder with no __init__.py is a package too.
    for folder in Path(sent).parents[:-1]:
      sources.setdefault(f"{folder.as_posix()}/__init__.py", "")
  return sources


def _root_of(module: str) -> Path | None:
  """Returns the folder that a module is imported from, or None if it is no Python file."""
  try:
    spec = importlib.util.find_spec(module)
  except (ImportError, ValueError):  # The far side may have it, and will say if it does not.
    return None
  if not spec or not spec.origin or not spec.origin.endswith(".py"):
    return None
  path = Path(spec.origin).absolute()
  if path.name == "__init__.py":
    path = path.parent
  return path.parents[module.count(".")]


def _imported_by(source: str, package: str) -> Iterator[str]:
  """Yields each name in a module's imports that may be another module."""
  for node in ast.walk(ast.parse(source)):
    if isinstance(node, ast.Import):
      yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")):
      if node.level and not package:  # Python itself would refuse it.
        continue
      base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
      yield base
      yield from (f"{base}.{alias.name}" for alias in node.names)
