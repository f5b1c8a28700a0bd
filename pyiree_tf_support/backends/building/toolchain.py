"""The facts about this machine that decide what a compile step produces."""

import functools
import hashlib
import importlib.metadata
import os
import platform
from pathlib import Path

NOT_INSTALLED = "not installed"

_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU part")
_VARIABLE_PREFIXES = ("TF_", "XLA_", "IREE_LLVM")
_HARMLESS_PREFIXES = ("TF_CPP_", "TF_USE_LEGACY_KERAS")


@functools.cache
def version(package: str) -> str:
  try:
    return importlib.metadata.version(package)
  except importlib.metadata.PackageNotFoundError:
    return NOT_INSTALLED


def versions(*packages: str) -> str:
  return ", ".join(f"{package} {version(package)}" for package in packages)


@functools.cache
def cpu() -> str:
  try:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
  except OSError:
    return f"{platform.platform()} {platform.processor()} {platform.node()}"
  return "\n".join(line for line in first_core.split("\n") if line.split("\t")[0] in _CPU_FIELDS)


@functools.cache
def own_source() -> str:
  """A hash of the code that exports and lowers, which can change between two releases too."""
  sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
  return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def environment() -> list[tuple[str, str]]:
  return sorted(
    (name, value)
    for name, value in os.environ.items()
    if name.startswith(_VARIABLE_PREFIXES) and not name.startswith(_HARMLESS_PREFIXES)
  )


def cores() -> int:
  return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
