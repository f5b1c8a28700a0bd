"""What the machine that runs this code says of itself. A far worker runs it too."""

import contextlib
import importlib.metadata
import importlib.util
import platform
from collections.abc import Sequence
from pathlib import Path

# The fields of /proc/cpuinfo that name a processor or a board, the most telling first.
_NAMING_FIELDS = ("model name", "Model", "Hardware", "uarch")


def describe() -> str:
  """Returns the system, the architecture, the processor and the host's name, on one line."""
  parts = [f"{platform.system()} {platform.machine()}", _processor(), f"host {platform.node()}"]
  return ", ".join(part for part in parts if part)


def triple() -> str | None:
  """Returns LLVM's name for this system and architecture, on Linux."""
  return f"{platform.machine()}-unknown-linux-gnu" if platform.system() == "Linux" else None


def installed(packages: Sequence[str]) -> str | None:
  """Returns the first of these packages that is installed, with its version."""
  for package in packages:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
      return f"{package} {importlib.metadata.version(package)}"
    if importlib.util.find_spec(package.replace("-", "_")):  # Not installed by pip.
      return f"{package} of an unknown version"
  return None


def _processor() -> str:
  try:
    lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
  except OSError:
    return platform.processor()
  fields: dict[str, str] = {}
  for line in lines:
    name, _, value = line.partition(":")
    fields.setdefault(name.strip(), " ".join(value.split()))
  for name in _NAMING_FIELDS:
    if fields.get(name):
      return fields[name]
  if "CPU part" in fields:  # Most Arm kernels give only a number.
    return f"CPU part {fields['CPU part']}"
  return ""
