"""The first code that a far Python runs. It takes the rest from its stdin, and runs `far_side`.

This file is sent as text, so it imports nothing of ours. The modules that follow it stay in memory,
which leaves nothing to remove. They are written for Python 3.11, and this makes up for what 3.9
lacks of that.
"""

import __future__

import enum
import importlib
import importlib.machinery
import importlib.util
import itertools
import json
import os
import sys
import traceback
import types
import typing
import zlib
from collections.abc import Iterable, Iterator, Mapping

# The size of the code is sent before it, as a number of this many bytes.
SIZE_BYTES = 8
_PACKAGE_FILE = "/__init__.py"


class _SentModules:
  """A finder and loader of modules, from their sources by path, such as `a/b.py`."""

  def __init__(self, sources: Mapping[str, str]) -> None:
    self._sources = sources

  def _path_of(self, name: str) -> str:
    stem = name.replace(".", "/")
    return stem + _PACKAGE_FILE if stem + _PACKAGE_FILE in self._sources else f"{stem}.py"

  def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
    path = self._path_of(name)
    if path not in self._sources:
      return None
    loader = typing.cast("importlib.abc.Loader", self)
    is_package = path.endswith(_PACKAGE_FILE)
    spec = importlib.machinery.ModuleSpec(
      name, loader, origin=f"/sent/{path}", is_package=is_package
    )
    spec.has_location = True
    return spec

  def get_source(self, name: str) -> str:
    return self._sources[self._path_of(name)]

  def create_module(self, spec: object) -> None:
    return None

  def exec_module(self, module: types.ModuleType) -> None:
    if not _zip_can_be_strict():
      vars(module)["zip"] = _zip
    # Annotations are left unevaluated, since Python 3.9 has no `int | None`.
    flags = __future__.annotations.compiler_flag
    code = compile(self.get_source(module.__name__), str(module.__file__), "exec", flags)
    exec(code, vars(module))


class _OldStrEnum(str, enum.Enum):  # noqa: UP042
  """`enum.StrEnum`, for a Python before 3.11."""

  def __str__(self) -> str:
    return str(self.value)


def _zip_can_be_strict() -> bool:
  return sys.version_info[:2] != (3, 9)


def _zip(*iterables: Iterable[object], strict: bool = False) -> Iterator[tuple[object, ...]]:
  """`zip`, as Python 3.10 has it."""
  missing = object()
  for items in itertools.zip_longest(*iterables, fillvalue=missing):
    if any(item is missing for item in items):
      if strict:
        raise ValueError("zip() arguments have different lengths")
      return
    yield items


def _read(size: int) -> bytes:
  """Returns exactly this many bytes of stdin, and leaves the rest for `far_side`."""
  data = bytearray()
  while len(data) < size:
    piece = os.read(0, size - len(data))
    if not piece:
      raise SystemExit("The stream ended before all of the worker's code had come")
    data += piece
  return bytes(data)


def _start(greeting: bytes, far_side: str) -> None:
  # A stray file in the home folder must not be taken for a module.
  sys.path[:] = [folder for folder in sys.path if folder]
  if not importlib.util.find_spec("numpy"):
    raise SystemExit(f"There is no numpy. Run there: {sys.executable} -m pip install numpy")
  os.write(1, greeting)
  sent = json.loads(zlib.decompress(_read(int.from_bytes(_read(SIZE_BYTES), "big"))))
  vars(enum).setdefault("StrEnum", _OldStrEnum)
  vars(typing).setdefault("Self", typing.Any)
  # Ours must be the very code of the near side. A user's package may be installed here with the
  # native libraries that it needs, so its copy is the last resort.
  finders = [_SentModules(sent["ours"]), *sys.meta_path, _SentModules(sent["users"])]
  sys.meta_path[:] = typing.cast("list[typing.Any]", finders)
  importlib.import_module(far_side).main()


def main(greeting: bytes, far_side: str) -> typing.NoReturn:
  """Never returns, in any fork, since Python's prompt would take the rest of stdin for code."""
  exit_code = 1
  try:
    _start(greeting, far_side)
    exit_code = 0
  except SystemExit as ending:
    if isinstance(ending.code, str):
      print(f"\n{ending.code}", file=sys.stderr)
    else:
      exit_code = ending.code or 0
  except BaseException:
    traceback.print_exc()
  finally:
    os._exit(exit_code)
