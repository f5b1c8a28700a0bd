"""Holding a `.vmfb`'s parameters against its archives, in a worker.

A module does not list its parameters. It asks for them as it starts, from a module of IREE's named
`io_parameters`. So the check stands in for that one, looks at each request, and passes it on. IREE
alone would take the first part of a parameter that is too large, and the first of two of one name.
"""

import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyiree_tf_support.backends.iree import runtime
from pyiree_tf_support.backends.iree.runtime import rt


class _Import(NamedTuple):
  """A function by which a module asks for parameters. Its last three arguments say for which.

  Attributes:
    convention: IREE's code for the types of its arguments and results.
    scope: The position of the scope among the arguments.
  """

  name: str
  convention: str
  scope: int


_IMPORTS = (
  _Import("load", "0rIrrrIiirrr_r", scope=4),
  _Import("gather", "0rIrrrrrrr_v", scope=4),
)


class _OpenArchive(NamedTuple):
  """An archive's path and scope, and the size in bytes of each of its parameters."""

  path: str
  scope: str | None
  sizes: dict[str, int]


class _Misfit(Exception):
  """The archives do not fit the module."""


class ParameterCheck:
  """Starts a module once, on archives of which one with no scope may serve any.

  Args:
    copies: For each archive's path, where this worker finds it.
  """

  def __init__(
    self, device: str, archives: Sequence[tuple[str | None, str]], copies: Mapping[str, str]
  ) -> None:
    self._copies = copies
    self._instance, _, self._hal = runtime.open_device(device)
    self._archives = [_opened(scope, path, copies[path]) for scope, path in archives]
    self._used: dict[str, list[str]] = {}
    self._scope_served: dict[tuple[str, str], str] = {}  # By archive and key.
    self._ends: dict[tuple[str, str], int] = {}  # By scope and key, how far it has been read.
    self._contexts: dict[str, tuple[Any, Any]] = {}
    self._misfit: _Misfit | None = None

  @classmethod
  def run(
    cls,
    path: str,
    device: str,
    archives: Sequence[tuple[str | None, str]],
    copies: Mapping[str, str],
  ) -> tuple[dict[str, list[str]], str | None]:
    """Returns the archives that each scope took parameters from, and why they do not fit, if so.

    It raises if the module cannot start for another reason.
    """
    try:
      return cls(device, archives, copies)._start(path), None
    except _Misfit as misfit:
      return {}, str(misfit)

  def _start(self, path: str) -> dict[str, list[str]]:
    stand_in = rt.PyModuleInterface("io_parameters", lambda interface: self)
    for each in _IMPORTS:
      stand_in.export(each.name, each.convention, functools.partial(self._answer, each))
    with open(path, "rb") as file:
      module = rt.VmModule.copy_buffer(self._instance, file.read())
    try:
      rt.VmContext(self._instance, [stand_in.create(), self._hal, module])
    except Exception as error:  # IREE turns whatever the stand-in raises into an error of its own.
      raise self._misfit or error from None
    for (scope, key), end in self._ends.items():
      archive = self._holder(scope, key)
      if end < archive.sizes[key]:
        raise _wrong_size(archive, key, end)
    return self._used

  def _answer(self, function: _Import, state: object, *arguments: Any) -> Any:
    """Checks one request, and returns what IREE's own module gives for it."""
    scope = _content(arguments[function.scope]).decode(errors="replace")
    try:
      for key, end in _requested(*map(_content, arguments[-3:])):
        self._check(scope, key, end)
    except _Misfit as misfit:
      self._misfit = misfit
      raise
    context, module = self._real_module(scope)
    passed, results = rt.VmVariantList(len(arguments)), rt.VmVariantList(1)
    for argument in arguments:
      if isinstance(argument, int):
        passed.push_int(argument)
      else:
        passed.push_ref(argument)
    context.invoke(module.lookup_function(function.name), passed, results)
    return results.get_as_ref(0) if len(results) else None

  def _check(self, scope: str, key: str, end: int) -> None:
    """Notes that a parameter is read up to the byte `end`, or raises if it cannot be."""
    archive = self._holder(scope, key)
    if end > archive.sizes[key]:
      raise _wrong_size(archive, key, end)
    first_scope = self._scope_served.setdefault((archive.path, key), scope)
    if first_scope != scope and archive.scope is None:
      raise _Misfit(
        f"it has a parameter {key!r} in both the scopes {first_scope!r} and {scope!r}. Say which "
        f"{archive.path} is for, as in {_how_to_give(scope)}."
      )
    self._ends[scope, key] = max(end, self._ends.get((scope, key), 0))
    used = self._used.setdefault(scope, [])
    if archive.path not in used:
      used.append(archive.path)

  def _candidates(self, scope: str) -> list[_OpenArchive]:
    """Returns the archives that may serve a scope: its own, and then those with none."""
    own = [each for each in self._archives if each.scope == scope]
    return own + [each for each in self._archives if each.scope is None]

  def _holder(self, scope: str, key: str) -> _OpenArchive:
    """Returns the one archive that has a parameter."""
    candidates = self._candidates(scope)
    name = f"{key!r} of the scope {scope!r}" if scope else f"{key!r}, with no scope"
    holders = [each for each in candidates if key in each.sizes]
    if not holders:
      paths = " or ".join(each.path for each in candidates)
      lack = f"That is not in {paths}" if paths else "The archives are all for other scopes"
      raise _Misfit(
        f"it needs the parameter {name}. {lack}. Give the archive that has it, as in "
        f"{_how_to_give(scope)}."
      )
    if len(holders) > 1 and holders[0].scope == holders[1].scope:
      raise _Misfit(
        f"both {holders[0].path} and {holders[1].path} have its parameter {name}. Give only one "
        "of them, or give each its scope or its file: --parameters [FILE.vmfb:][SCOPE=]FILE.irpa."
      )
    return holders[0]

  def _real_module(self, scope: str) -> tuple[Any, Any]:
    """Returns IREE's own module for a scope's archives, and a context to call it in."""
    if scope not in self._contexts:
      paths = [self._copies[each.path] for each in self._candidates(scope)]
      module = runtime.parameters_module(self._instance, {scope: paths})
      self._contexts[scope] = rt.VmContext(self._instance, [module]), module
    return self._contexts[scope]


def _opened(scope: str | None, path: str, copy: str) -> _OpenArchive:
  try:
    index = runtime.parameter_index([copy])
  except (ValueError, IndexError, RuntimeError) as error:
    cause = str(error).partition("; ")[2].partition("; ")[0] or str(error)
    raise _Misfit(
      f"{path} is cut off, or is no archive of parameters (IREE says: {cause}). Copy it or export "
      "it again."
    ) from None
  # IREE takes the first of two entries with one key.
  return _OpenArchive(path, scope, {key: entry.length for key, entry in reversed(index.items())})


def _content(reference: Any) -> bytes:
  """Returns the bytes of a request's argument. That of a missing scope is empty."""
  if not reference.isinstance(rt.VmBuffer):
    return b""
  return bytes(memoryview(reference.deref(rt.VmBuffer)))


def _requested(key_table: bytes, keys: bytes, spans: bytes) -> Iterator[tuple[str, int]]:
  """Yields each key of a request, and the byte of that parameter up to which it is read."""
  entries = zip(struct.iter_unpack("<2I", key_table), struct.iter_unpack("<3Q", spans), strict=True)
  for (key_start, key_length), (start, _, length) in entries:
    yield keys[key_start : key_start + key_length].decode(errors="replace"), start + length


def _wrong_size(archive: _OpenArchive, key: str, wanted: int) -> _Misfit:
  return _Misfit(
    f"it takes {wanted:,} bytes for the parameter {key!r}, and {archive.path} has "
    f"{archive.sizes[key]:,}. Give the archive that was exported with it."
  )


def _how_to_give(scope: str) -> str:
  return f"--parameters {scope}=FILE.irpa" if scope else "--parameters FILE.irpa"
