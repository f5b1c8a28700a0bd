"""The known-failure file. `docs/writing-tests.md` describes the format."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends import registry
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import Stage, Status

FORMAT_VERSION = 2
FILE_NAME = "known_failures.txt"
MAX_BYTES = 16 << 20
DECLARABLE = (Status.MISMATCH, Status.UNSUPPORTED, Status.ERROR, Status.CRASH, Status.TIMEOUT)

_VERSION_LINE = f"version {FORMAT_VERSION}"
_HEADER = (
  _VERSION_LINE,
  "# test | backend | status [at stage] [in method] [on some CPUs] | reason",
)
_EXPECTATION = re.compile(r"(\w+)(?: at (\w+))?(?: in (.+?))??( on some cpus)?", re.IGNORECASE)
_VERSION = re.compile(r"\s*version\s+(\d{1,9})\s*", re.IGNORECASE)


class KnownFailureError(ValueError):
  """A declaration of a known failure is mistaken."""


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
    places = (
      f" at {self.stage}" if self.stage else "",
      f" in {self.method}" if self.method else "",
    )
    return self.status + "".join(places)

  @property
  def subject(self) -> tuple[str | None, ...]:
    """What no two of a test's declarations may share."""
    return (self.backend, self.method, self.method and self.status)

  def line(self) -> str:
    expectation = self.expectation + " on some CPUs" * self.cpu_dependent
    test, expectation = (field.replace("|", r"\|") for field in (self.test, expectation))
    return f"{test} | {self.backend} | {expectation} | {' '.join(self.reason.split())}"


def read(path: Path) -> dict[str, list[KnownFailure]]:
  """Returns the file's entries, by test."""
  status = path.stat()
  if status.st_size > MAX_BYTES:
    raise KnownFailureError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split the suite.")
  return _read(path, status.st_mtime_ns, status.st_size, status.st_ino)


@functools.lru_cache(maxsize=16)
def _read(path: Path, *identity: int) -> dict[str, list[KnownFailure]]:
  by_test: dict[str, list[KnownFailure]] = {}
  for _, entry in _parse(path):
    if entry is None:
      continue
    for other in by_test.setdefault(entry.test, []):
      if other.subject == entry.subject:
        raise KnownFailureError(f"{entry.origin}: this repeats {other.origin}. Remove one of them.")
    by_test[entry.test].append(entry)
  return by_test


def _parse(path: Path) -> list[tuple[str, KnownFailure | None]]:
  data = path.read_bytes()
  try:
    lines = re.split(r"\r\n|\r|\n", data.decode("utf-8-sig").rstrip())
  except UnicodeDecodeError as error:
    number = data.count(b"\n", 0, error.start) + 1
    raise KnownFailureError(
      f"{path}:{number}: this is not UTF-8. Save the file as UTF-8."
    ) from None
  parsed = []
  for number, line in enumerate(lines, 1):
    try:
      parsed.append((line, _parse_line(" ".join(line.split()), f"{path}:{number}")))
    except (KnownFailureError, registry.UnknownBackendError) as error:
      raise KnownFailureError(f"{path}:{number}: {error}") from None
  return parsed


def _parse_line(line: str, origin: str) -> KnownFailure | None:
  if not line or line.startswith("#"):
    return None
  if version := _VERSION.fullmatch(line):
    if int(version[1]) > FORMAT_VERSION:
      raise KnownFailureError(
        f"version {version[1]} is newer than the {FORMAT_VERSION} that this release reads. "
        "Upgrade pyiree_tf_support."
      )
    return None
  fields = [field.strip() for field in re.split(r"(?<!\\)\|", line, maxsplit=3)]
  if len(fields) < 4:
    raise KnownFailureError(
      f"expected 'test | backend | status | reason', but found {line!r:.100}."
    )
  test, backend, expectation, reason = fields
  if "." not in test:
    raise KnownFailureError(f"{test!r} names no test. Write Class.method or file.Class.method.")
  if not (found := _EXPECTATION.fullmatch(expectation)):
    raise KnownFailureError(
      f"expected 'status [at stage] [in method] [on some CPUs]', not {expectation!r}."
    )
  name, test = registry.canonical_name(backend), test.replace(r"\|", "|")
  stage, method = found[2] and found[2].lower(), found[3] and found[3].replace(r"\|", "|")
  return KnownFailure(test, name, found[1].lower(), reason, stage, bool(found[4]), origin, method)


def update(path: Path, tests: Sequence[str], changes: dict[str, list[KnownFailure]]) -> None:
  """Replaces one test's entries for each backend in `changes`. Every other line stays."""
  path = path.resolve()
  with folders.locked(path.parent):  # Other processes of the run are updating it too.
    old = _parse(path) if path.exists() else [(line, None) for line in _HEADER]
    lines = [(t, e) for t, e in old if not (e and e.test in tests and e.backend in changes)]
    for entry in (entry for entries in changes.values() for entry in entries):
      later = (
        position
        for position, (_, other) in enumerate(lines)
        if other and (other.test, other.backend) > (entry.test, entry.backend)
      )
      lines.insert(next(later, len(lines)), (entry.line(), entry))
    if lines != old:
      texts = [line for line, _ in lines]
      if any(entry and entry.method for _, entry in lines):  # An older release then says why.
        texts = [_VERSION_LINE if _VERSION.fullmatch(line) else line for line in texts]
      folders.write_text(path, "".join(f"{line}\n" for line in texts))
