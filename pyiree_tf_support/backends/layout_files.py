"""The file beside a program that says how a stock tool has named and ordered its values."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.building import steps

_SUFFIX = ".layouts.json"


def write(program: Path, layouts: Mapping[str, Any]) -> None:
  path = program.with_name(program.name + _SUFFIX)
  path.unlink(missing_ok=True)
  if layouts:
    fields = {"format_version": 1, "sha256": steps.file_digest(program), "layouts": layouts}
    path.write_text(json.dumps(fields, indent=1) + "\n")


def read(program: Path) -> dict[str, Any]:
  """Returns `Program.layouts`, which is empty unless they were written for these very bytes."""
  path = program.with_name(program.name + _SUFFIX)
  try:
    fields = json.loads(path.read_bytes())
    return dict(fields["layouts"]) if fields["sha256"] == steps.file_digest(program) else {}
  except FileNotFoundError:
    return {}
  except (ValueError, LookupError, TypeError) as error:
    raise ValueError(f"{path} is damaged ({error!r}). Run its test again.") from None
