"""The facts about this machine that decide what a compile step produces."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import pyiree_tf_support

NOT_INSTALLED = "not installed"
_END_BYTES = 1 << 18
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU part")
_VARIABLE_PREFIXES = ("TF_", "XLA_", "IREE_", "LD_PRELOAD")
_HARMLESS = re.compile(r"TF_(CPP_.*|USE_LEGACY_KERAS|FORCE_GPU_ALLOW_GROWTH)|IREE_.*_BACKENDS")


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
  """A hash of all this library's code, so that it follows whatever exports or lowers a model."""
  sources = sorted(Path(pyiree_tf_support.__file__).parent.rglob("*.py"))
  return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def environment() -> list[tuple[str, str]]:
  """The variables that the tools read, with the state of each file that one of them names."""
  return sorted(
    (name, value + "".join(_stamp(Path(part)) for part in re.findall(r"/[^\s,:;]+", value)))
    for name, value in os.environ.items()
    if name.startswith(_VARIABLE_PREFIXES) and not _HARMLESS.fullmatch(name)
  )


def _stamp(path: Path) -> str:
  """Returns what changes whenever a file is written or replaced, even with its times put back."""
  try:
    facts = path.stat()
  except OSError:
    return ""
  is_file = path.is_file()
  return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}" * is_file


def stamps(paths: Iterable[Path]) -> tuple[tuple[Path, str], ...]:
  return tuple((path, _stamp(path)) for path in paths)


def program_files(program: Path) -> list[Path] | None:
  """Returns a program and the libraries that it would load, or None if that cannot be known."""
  return _program_files(stamps([program]), os.environ.get("LD_LIBRARY_PATH"))


@functools.cache
def _program_files(stamped: tuple[tuple[Path, str], ...], search_path: object) -> list[Path] | None:
  ((program, _),) = stamped
  with open(program, "rb") as file:
    if file.read(2) == b"#!":  # A script can run anything.
      return None
  if not shutil.which("ldd"):
    return [program, *sorted(program.resolve().parent.glob("lib*"))]
  listed = subprocess.run(["ldd", program.resolve()], capture_output=True, text=True).stdout
  return [program, *map(Path, re.findall(r"=> (/.*) \(0x", listed))]


@functools.cache
def package_digest(package: str, *patterns: str) -> str:
  """Hashes files of the package that would be imported, which its version may not describe.

  Of a huge library it reads the two ends, which hold the build's id and its table of sections.
  """
  spec = importlib.util.find_spec(package)
  digest = hashlib.sha256()
  for folder in (spec and spec.submodule_search_locations) or ():
    for path in sorted(path for pattern in patterns for path in Path(folder).glob(pattern)):
      with open(path, "rb") as file:
        digest.update(file.read(_END_BYTES))
        file.seek(max(file.tell(), path.stat().st_size - _END_BYTES))
        digest.update(f"{file.tell()}".encode() + file.read())
  return digest.hexdigest()


def tensorflow_digest() -> str:
  return package_digest(
    "tensorflow", "libtensorflow_*", "lite/python/*.py", "python/_pywrap_mlir.*"
  )


def cores() -> int:
  return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
