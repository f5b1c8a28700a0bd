"""The known-failure file. `docs/writing-tests.md` describes the format."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.prebuilt import readers
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import Stage, Status

FORMAT_VERSION = 2
FILE_NAME = "known_failures.txt"
# What stands before an id that a test has chosen for a file, to tell it from a misspelt backend.
OWN_ID = "file:"
# The file is read whole, so one that is far larger than any list of tests is refused.
MAX_MEBIBYTES = 16
# The statuses that may be declared as known failures.
DECLARABLE = (Status.MISMATCH, Status.UNSUPPORTED, Status.ERROR, Status.CRASH, Status.TIMEOUT)

_VERSION_LINE = f"version {FORMAT_VERSION}"
_HEADER = (
  _VERSION_LINE,
  "# test | backend | status [at stage] [in method] [on some CPUs] | reason",
)
_EXPECTATION = re.compile(
  r"(?P<status>\w+)(?: at (?P<stage>\w+))?(?: in (?P<method>.+?))??(?P<cpus> on some cpus)?",
  re.IGNORECASE,
)
_SEPARATOR = re.compile(r"(?<!\\)\|")  # A bar with no backslash before it.
_FIELD_COUNT = 4  # The test, the backend, the expectation and the reason.
_VERSION = re.compile(r"\s*version\s+(\d{1,9})\s*", re.IGNORECASE)


class KnownFailureError(ValueError):
  """A declaration of a known failure is mistaken."""


class FailureSubject(NamedTuple):
  """What a declaration is about. No two of a test's declarations may share it."""

  backend: str
  method: str | None
  status: str | None


@dataclasses.dataclass(frozen=True)
class KnownFailure:
  """A failure that a test is declared to have on one backend.

  Attributes:
    stage: Where it fails. None allows any stage.
    cpu_dependent: It matches on some CPUs, so a match is no surprise.
    origin: Where it was declared.
    method: The model's method that fails. None stands for whichever fails first.
  """

  test: str
  backend: str
  status: str
  reason: str
  stage: str | None = None
  cpu_dependent: bool = False
  origin: str = dataclasses.field(default="", compare=False)
  method: str | None = None

  def __post_init__(self) -> None:
    if self.status not in DECLARABLE:
      raise KnownFailureError(
        f"{self.status!r} cannot be a known failure. Use one of {', '.join(DECLARABLE)}."
      )
    if self.stage is not None and self.stage not in tuple(Stage):
      raise KnownFailureError(f"{self.stage!r} is no stage. Use one of {', '.join(Stage)}.")
    if not self.reason.strip():
      raise KnownFailureError("The reason is missing. Say what the backend itself does wrong.")

  @property
  def expectation(self) -> str:
    """`status [at stage] [in method]`, as the file has it."""
    expectation = str(self.status)
    if self.stage:
      expectation += f" at {self.stage}"
    if self.method:
      expectation += f" in {self.method}"
    return expectation

  @property
  def subject(self) -> FailureSubject:
    # A method may fail in several ways. A backend has only one declaration that names no method.
    return FailureSubject(self.backend, self.method, self.status if self.method else None)

  def line(self) -> str:
    """Returns the entry as a line of the file."""
    expectation = self.expectation
    if self.cpu_dependent:
      expectation += " on some CPUs"
    reason = " ".join(self.reason.split())
    return f"{_escaped(self.test)} | {self.backend} | {_escaped(expectation)} | {reason}"


class _FileLine(NamedTuple):
  """A line as it is written. A comment, a blank line or the version has no `entry`."""

  text: str
  entry: KnownFailure | None = None


def _escaped(field: str) -> str:
  return field.replace("|", r"\|")


def _unescaped(field: str) -> str:
  return field.replace(r"\|", "|")


def read(path: Path) -> dict[str, list[KnownFailure]]:
  """Returns the file's entries, by test."""
  status = path.stat()
  if status.st_size > MAX_MEBIBYTES * 2**20:
    raise KnownFailureError(f"{path} is larger than {MAX_MEBIBYTES} MiB. Split the suite.")
  return _read_once(path, stamp=(status.st_mtime_ns, status.st_size, status.st_ino))


@functools.lru_cache(maxsize=16)
def _read_once(path: Path, stamp: tuple[int, ...]) -> dict[str, list[KnownFailure]]:
  """Reads a file for all of its tests. `stamp` changes with the file, so that it is read again."""
  by_test: dict[str, list[KnownFailure]] = {}
  for _, entry in _parse(path):
    if entry is None:
      continue
    earlier = by_test.setdefault(entry.test, [])
    for other in earlier:
      if other.subject == entry.subject:
        raise KnownFailureError(f"{entry.origin}: this repeats {other.origin}. Remove one of them.")
    earlier.append(entry)
  return by_test


def _parse(path: Path) -> list[_FileLine]:
  data = path.read_bytes()
  try:
    content = data.decode("utf-8-sig")
  except UnicodeDecodeError as error:
    number = data.count(b"\n", 0, error.start) + 1
    raise KnownFailureError(
      f"{path}:{number}: this is not UTF-8. Save the file as UTF-8."
    ) from None
  lines = []
  for number, text in enumerate(re.split(r"\r\n|\r|\n", content.rstrip()), 1):
    origin = f"{path}:{number}"
    try:
      entry = _parse_line(" ".join(text.split()), origin)
    except (KnownFailureError, registry.UnknownBackendError) as error:
      raise KnownFailureError(f"{origin}: {error}") from None
    lines.append(_FileLine(text, entry))
  return lines


def _parse_line(line: str, origin: str) -> KnownFailure | None:
  """Returns a line's entry, or None for a blank line, a comment or the version line."""
  if not line or line.startswith("#"):
    return None
  if version := _VERSION.fullmatch(line):
    if int(version[1]) > FORMAT_VERSION:
      raise KnownFailureError(
        f"version {version[1]} is newer than the {FORMAT_VERSION} that this release reads. "
        "Upgrade pyiree_tf_support."
      )
    return None
  fields = [field.strip() for field in _SEPARATOR.split(line, maxsplit=_FIELD_COUNT - 1)]
  if len(fields) < _FIELD_COUNT:
    raise KnownFailureError(
      f"expected 'test | backend | status | reason', but found {line!r:.100}."
    )
  test, backend, expectation, reason = fields
  if "." not in test:
    raise KnownFailureError(f"{test!r} names no test. Write Class.method or file.Class.method.")
  expected = _EXPECTATION.fullmatch(expectation)
  if not expected:
    raise KnownFailureError(
      f"expected 'status [at stage] [in method] [on some CPUs]', not {expectation!r}."
    )
  return KnownFailure(
    test=_unescaped(test),
    backend=backend_key(backend),
    status=expected["status"].lower(),
    reason=reason,
    stage=expected["stage"].lower() if expected["stage"] else None,
    cpu_dependent=bool(expected["cpus"]),
    origin=origin,
    method=_unescaped(expected["method"]) if expected["method"] else None,
  )


def backend_key(name: str) -> str:
  """Returns what a declaration calls a backend, or a file that was given with no registered name.

  Such a file goes by its id, as in `model.tflite@npu`, with `_` for what would split a list.
  """
  name = name.strip().lower()
  is_file = any(readers.is_compiled_file(each) for each in (name, name.rpartition("@")[0]))
  if is_file or name.startswith(OWN_ID):
    return re.sub(r"[\s,|\\]", "_", name)
  return registry.canonical_name(name)


def key_of_any_id(name: str) -> str:
  """As `backend_key`, but takes an unknown name for the id that a test has given to a file."""
  try:
    return backend_key(name)
  except registry.UnknownBackendError:
    return backend_key(OWN_ID + name.strip())


def update(path: Path, names: Sequence[str], changes: dict[str, list[KnownFailure]]) -> None:
  """Replaces one test's entries for each backend in `changes`. Every other line stays.

  Args:
    names: What the file may call the test.
  """

  def is_replaced(entry: KnownFailure | None) -> bool:
    return entry is not None and entry.test in names and entry.backend in changes

  path = path.resolve()
  with folders.locked(path.parent):  # Other processes of the run are updating it too.
    old = _parse(path) if path.exists() else [_FileLine(text) for text in _HEADER]
    lines = [line for line in old if not is_replaced(line.entry)]
    for entries in changes.values():
      for entry in entries:
        lines.insert(_sorted_position(entry, lines), _FileLine(entry.line(), entry))
    if lines != old:
      _write(path, lines)


def _sorted_position(entry: KnownFailure, lines: Sequence[_FileLine]) -> int:
  """Returns the index at which to insert an entry, to keep the order by test and then backend."""
  for position, (_, other) in enumerate(lines):
    if other and (other.test, other.backend) > (entry.test, entry.backend):
      return position
  return len(lines)


def _write(path: Path, lines: Sequence[_FileLine]) -> None:
  texts = [line.text for line in lines]
  if any(line.entry and line.entry.method for line in lines):
    # Version 1 has no methods, so the version line is raised. An older release then asks for an
    # upgrade, where it would otherwise fail on the entry.
    texts = [_VERSION_LINE if _VERSION.fullmatch(text) else text for text in texts]
  folders.write_text(path, "".join(f"{text}\n" for text in texts))
