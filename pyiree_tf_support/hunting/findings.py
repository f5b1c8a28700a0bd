"""The bugs that a hunt has found, and the file that keeps them."""

import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import UsageError

FORMAT_VERSION = 1
FILE = "findings.json"


@dataclasses.dataclass
class FoundBug:
  """One cause, however many programs have shown it.

  Attributes:
    op_types: TensorFlow's names for the ops of the smallest program that shows it.
    seed: That of the first program that did.
    reproducer: A folder with `run.sh` and `report.md`, if the backend makes one.
    test: A test file that fails because of it.
    known: An earlier hunt has found it too, so it does not fail this one.
  """

  backend: str
  status: str
  verdict: str
  op_types: list[str]
  seed: int
  count: int = 1
  summary: str = ""
  reproducer: str | None = None
  test: str | None = None
  known: bool = False

  @property
  def cause(self) -> object:
    return self.backend, self.status, *sorted(set(self.op_types))


def save(fields: dict[str, Any], folder: Path) -> None:
  content = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1)
  folders.write_text(folder / FILE, content + "\n")


def load(paths: Iterable[str | os.PathLike[str]]) -> Sequence[FoundBug]:
  """Reads what `--json` printed, the `findings.json` of a hunt, or the folder that has that."""
  found, names = [], {field.name for field in dataclasses.fields(FoundBug)}
  for path in map(Path, paths):
    path = path / FILE if path.is_dir() else path
    try:
      fields = json.loads(path.read_bytes())
      if fields["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer release. Upgrade pyiree_tf_support.")
      found += [FoundBug(**{k: v for k, v in e.items() if k in names}) for e in fields["findings"]]
    except UsageError:
      raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
      raise UsageError(f"{path} is not the {FILE} of a hunt ({error!r}). Give that file.") from None
  return found
