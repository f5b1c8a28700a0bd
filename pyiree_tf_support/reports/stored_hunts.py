"""A hunt as the page reads it from `findings.json`, which `hunting/`, a later layer, writes."""

import dataclasses
import hashlib
import json
import os
import re
from typing import Any

from pyiree_tf_support.reports.results import ResultFormatError

FORMAT_VERSION = 1
FILE = "findings.json"
FOLDER_PREFIX = "hunt_"  # The first seed follows it.


@dataclasses.dataclass
class StoredBug:
  """One finding. `hunting.findings.FoundBug` explains its fields.

  Attributes:
    folder: The name of its folder, in that of the hunt.
    entry: What the page shows of its comparison, unless the result of that has gone.
  """

  backend: str
  status: str
  op_types: list[str]
  seed: int
  count: int
  summary: str
  known: bool
  variants: list[str]
  folder: str
  entry: dict[str, Any] | None = None


@dataclasses.dataclass
class StoredHunt:
  """One hunt. `hunting.hunt_result.HuntResult` explains its fields.

  What an earlier release did not store is None.

  Attributes:
    id: It stays the same while the hunt goes on, and wherever its folder is copied.
    name: That of its folder.
    checked: It has every backend, even one that the hunt has not reached.
    undetermined: The names of those folders.
  """

  id: str
  name: str
  seed: int | None
  shard: list[int]
  edge_values: bool
  request: str | None
  began: float | None
  seconds: float | None
  programs: int
  checked: dict[str, int]
  refused: dict[str, int]
  interrupted: bool
  undetermined: list[str]
  bugs: list[StoredBug]

  @classmethod
  def from_dict(cls, fields: dict[str, Any]) -> "StoredHunt":
    """Undoes `dataclasses.asdict`."""
    return cls(**{**fields, "bugs": [StoredBug(**bug) for bug in fields["bugs"]]})


def parse(content: bytes, path: str) -> StoredHunt | None:
  """Reads the content of a `findings.json`. Returns None if it is some other tool's."""
  try:
    fields = json.loads(content)
    version = int(fields["format_version"])
    if version <= FORMAT_VERSION:
      return _hunt(fields)
  except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.basename(folder).startswith(FOLDER_PREFIX):
      raise ResultFormatError(f"{path} is damaged ({error!r}). Run its hunt again.") from None
    return None
  raise ResultFormatError(f"{path} is from a newer release. Upgrade pyiree_tf_support.")


def _hunt(fields: dict[str, Any]) -> StoredHunt:
  name = os.path.basename(fields["folder"])
  began = _optional_number(fields, "began")
  # Without its time, only all of its content tells a hunt from another in a folder of that name.
  identity = [fields["folder"], began] if began else fields
  backends = dict.fromkeys(map(str, fields.get("backends", ())), 0)
  return StoredHunt(
    id=hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
    name=name,
    seed=int(fields["seed"]) if "seed" in fields else _seed_in(name),
    shard=[int(number) for number in fields.get("shard", (0, 1))],
    edge_values=bool(fields.get("edge_values")),
    request=fields.get("request"),
    began=began,
    seconds=_optional_number(fields, "seconds"),
    programs=int(fields["programs"]),
    checked=backends | _counts(fields["checked"]),
    refused=_counts(fields["refused"]),
    interrupted=bool(fields["interrupted"]),
    undetermined=[os.path.basename(folder) for folder in fields["undetermined"]],
    bugs=[_bug(each) for each in fields["findings"]],
  )


def _bug(fields: dict[str, Any]) -> StoredBug:
  return StoredBug(
    backend=str(fields["backend"]),
    status=str(fields["status"]),
    op_types=[str(op_type) for op_type in fields["op_types"]],
    seed=int(fields["seed"]),
    count=int(fields["count"]),
    summary=str(fields["summary"]),
    known=fields["known"] is True,
    variants=[str(variant) for variant in fields["variants"]],
    folder=os.path.basename(os.path.dirname(fields["test"] or "")),
  )


def _seed_in(folder_name: str) -> int | None:
  """An earlier release kept the first seed only in the folder's name."""
  found = re.match(rf"{FOLDER_PREFIX}(\d+)", folder_name)
  return int(found[1]) if found else None


def _optional_number(fields: dict[str, Any], name: str) -> float | None:
  return float(fields[name]) if fields.get(name) is not None else None


def _counts(by_backend: dict[str, Any]) -> dict[str, int]:
  return {backend: int(count) for backend, count in by_backend.items()}
