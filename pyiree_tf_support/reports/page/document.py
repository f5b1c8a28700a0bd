"""The page as a file. It holds its data as JSON, so that another process can add to it."""

import base64
import collections
import dataclasses
import hashlib
import importlib.resources
import json
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyiree_tf_support.reports.page import entries, sample_cells
from pyiree_tf_support.reports.page.entries import Entry
from pyiree_tf_support.reports.page.hunts import hunts_data, hunts_in
from pyiree_tf_support.reports.stored_hunts import StoredHunt
from pyiree_tf_support.support import folders

FORMAT_VERSION = 1
MAX_TESTS = 50_000  # A browser holds the whole page in memory, and searches all of it.

_MARK = b'<meta name="generator" content="pyiree-tf report">'
_HEAD_BYTES = 512  # `page.html` has that mark within so many of its start.
_DATA_START = '<script id="data" type="application/json">'
_DATA_END = "</script>"
_SCRIPTS = (
  "elements.js",
  "charts.js",
  "layers.js",
  "details.js",
  "figures.js",
  "samples.js",
  "validations.js",
  "hunts.js",
  "view.js",
  "keyboard.js",
  "page.js",
)
_STYLES = ("page.css", "samples.css", "validations.css", "hunts.css")


class PageError(ValueError):
  """The page cannot be written where it was asked for."""


@dataclasses.dataclass(frozen=True)
class Writer:
  """A process that adds to the page. `ending` says how it fell short of its end, if it did."""

  command: str
  began: float | None
  ending: str | None


class _PageContents(NamedTuple):
  """What a page holds. Each unfinished run is a `Writer` as a dict."""

  entries: list[Entry]
  unfinished: list[dict[str, Any]]
  hunts: list[StoredHunt]


def check_destination(path: Path) -> None:
  """Raises unless `path` is free, or holds a page that this library wrote."""
  try:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "rb") as file:
      head = file.read(_HEAD_BYTES)
  except FileNotFoundError:
    return
  except OSError as error:
    raise PageError(f"Cannot write the page {path}: {error.strerror}. Name another file.") from None
  if head and _MARK not in head:
    raise PageError(f"{path} exists and is not a report page. Name another file, or remove it.")


def write(
  path: Path,
  found: Iterable[Entry],
  unfinished: Sequence[dict[str, Any]] = (),
  hunts: Iterable[StoredHunt] = (),
) -> collections.Counter[str]:
  """Writes a page of exactly these entries and hunts, and counts its tests and files by result."""
  check_destination(path)
  rows = entries.merge(found)
  if len(rows) > MAX_TESTS:
    raise PageError(f"A page holds {MAX_TESTS} tests, not {len(rows)}. Make one for each suite.")
  sample_cells.limit([entry for row in rows for entry in row])
  tests = [{"verdict": entries.result_of(row), "entries": row} for row in rows]
  data = {"format_version": FORMAT_VERSION, "tests": tests, "unfinished": list(unfinished)}
  folders.write_text(path, _render({**data, "hunts": hunts_data(hunts)}))
  return collections.Counter(str(result) for row in rows for result in entries.results_of(row))


def add(
  path: Path, found: Iterable[Entry], run: Writer | None = None, hunts: Iterable[StoredHunt] = ()
) -> None:
  """Merges entries and hunts into the page, taking turns with the other shards and workers.

  A run that did not finish stays on the page until the same command has run to its end.
  """
  check_destination(path)
  with folders.locked(path.parent):
    old, unfinished, old_hunts = _read(path)
    if run:
      unfinished = [other for other in unfinished if other["command"] != run.command]
      if run.ending:
        unfinished.append(dataclasses.asdict(run))
    write(path, [*old, *found], unfinished, [*old_hunts, *hunts])


def read(path: Path) -> list[Entry]:
  """Returns the entries of a page, and none if there is no page yet."""
  return _read(path).entries


def _read(path: Path) -> _PageContents:
  if not path.exists() or not path.stat().st_size:
    return _PageContents(entries=[], unfinished=[], hunts=[])
  try:
    content = path.read_text(encoding="utf-8")
    _, _, from_data_on = content.partition(_DATA_START)
    data = json.loads(from_data_on.partition(_DATA_END)[0])
    if data["format_version"] != FORMAT_VERSION:
      raise ValueError("another release wrote it")
    found = [entry for test in data["tests"] for entry in test["entries"]]
    return _PageContents(found, data.get("unfinished", []), hunts_in(data.get("hunts")))
  except (ValueError, KeyError, TypeError) as error:
    raise PageError(f"Cannot add to {path} ({error}). Remove it, or name another file.") from None


def _resource(name: str) -> str:
  return importlib.resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _render(data: object) -> str:
  script = "".join(_resource(name) for name in _SCRIPTS)
  return string.Template(_resource("page.html")).substitute(
    style="".join(_resource(name) for name in _STYLES),
    script=script,
    # The page's content security policy lets only the script with this hash run.
    script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    # With no "<" in it, no name or message can end the element that holds the data.
    data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
  )
