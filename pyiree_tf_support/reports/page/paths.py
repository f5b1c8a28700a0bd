"""Paths as a reader on another machine can use them."""

import os
import re
from pathlib import Path

from pyiree_tf_support.reports.report import Report


class ShortPaths:
  """Artifacts are named from the artifacts folder, and sources from their checkout.

  Attributes:
    artifacts: The artifacts folder, as the machine that ran the test named it.
  """

  def __init__(self, report: Report) -> None:
    # An older result names only the module's folder, which as a rule lies directly in the root.
    self.artifacts = report.artifacts_root or os.path.dirname(report.artifacts_dir or "")
    file = file_of(report)
    sandbox = re.match(r".*\.runfiles/[^/]+", file)
    sources = sandbox[0] if sandbox else str(_checkout(Path(file)) or os.path.dirname(file))
    # One can lie in the other, and the artifacts decide.
    roots = [self.artifacts, sources if os.path.isabs(sources) else ""]
    choices = "|".join(re.escape(root) for root in roots if root.strip("/"))
    self._pattern = re.compile(rf"(?<![\w./-])(?:{choices})/") if choices else None

  def __call__(self, text: str) -> str:
    return self._pattern.sub("", text) if self._pattern else text


def file_of(report: Report) -> str:
  return report.origin or (report.function_location or "").rpartition(":")[0]


def place(report: Report) -> str:
  """Tests of one name in two folders are two tests, but a checkout's own path differs by shard."""
  file = file_of(report)
  if not report.origin and not os.path.exists(file):  # An older release's, from another machine.
    return "/".join(file.split("/")[-2:])
  if sandboxed := re.search(r"\.runfiles/(.*)", file):
    return sandboxed[1]
  checkout = _checkout(Path(file))
  return str(Path(file).relative_to(checkout.parent)) if checkout else file


def _checkout(path: Path) -> Path | None:
  folders = path.parents if path.is_absolute() else ()
  return next((folder for folder in folders if os.path.exists(folder / ".git")), None)
