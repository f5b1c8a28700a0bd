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
# How much of each end of a library is hashed. TensorFlow's are too large to read on every run.
_END_BYTES = 1 << 18
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU part")
# The environment variables that the tools read, and those among them that change no result.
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


def lack_of(package: str) -> str | None:
  """Returns how to install a package, or None if it is installed."""
  if version(package) != NOT_INSTALLED:
    return None
  return f"{package} is not installed. Run: pip install {_to_install(package)}"


def _to_install(package: str) -> str:
  """Returns what to give pip, for a package that then works with those that are here."""
  if package != "iree-base-compiler":
    return package
  # A runtime may refuse the files of another release's compiler.
  runtime = version("iree-base-runtime")
  release = "" if runtime == NOT_INSTALLED else f"=={runtime}"
  return f"{package}{release} iree-tools-tf"


@functools.cache
def cpu() -> str:
  """Describes the processor, as far as that changes what is compiled for it."""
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
  found = []
  for name, value in os.environ.items():
    if name.startswith(_VARIABLE_PREFIXES) and not _HARMLESS.fullmatch(name):
      paths = re.findall(r"/[^\s,:;]+", value)
      found.append((name, value + "".join(_stamp(Path(path)) for path in paths)))
  return sorted(found)


def _stamp(path: Path) -> str:
  """Returns what changes whenever a file is written or replaced, even with its times put back."""
  try:
    status = path.stat()
  except OSError:
    return ""
  if not path.is_file():
    return ""
  return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def stamps(paths: Iterable[Path]) -> tuple[tuple[Path, str], ...]:
  """Returns each path with a text that changes whenever its file does."""
  return tuple((path, _stamp(path)) for path in paths)


def program_files(program: Path) -> list[Path] | None:
  """Returns a program and the libraries that it would load, or None if that cannot be known."""
  return _program_files(program, _stamp(program), os.environ.get("LD_LIBRARY_PATH"))


@functools.cache
def _program_files(program: Path, stamp: str, search_path: str | None) -> list[Path] | None:
  """Does the work of `program_files`, by asking `ldd`.

  `stamp` and `search_path` are not used. They are part of the cache's key, so that the answer is
  worked out again when either changes.
  """
  with open(program, "rb") as file:
    if file.read(2) == b"#!":  # A script can run anything.
      return None
  if not shutil.which("ldd"):  # Guess that it loads the libraries that lie beside it.
    return [program, *sorted(program.resolve().parent.glob("lib*"))]
  listed = subprocess.run(["ldd", program.resolve()], capture_output=True, text=True).stdout
  return [program, *map(Path, re.findall(r"=> (/.*) \(0x", listed))]


def folders_of(package: str) -> list[str]:
  """Returns the folders of the package that would be imported, or none if there is no such."""
  spec = importlib.util.find_spec(package)
  return list(spec.submodule_search_locations or ()) if spec else []


@functools.cache
def package_digest(package: str, *patterns: str) -> str:
  """Hashes the files that match `patterns` in an installed package.

  A version alone does not tell two builds apart. Of a huge file, only the two ends are read: in a
  library they hold the build's id and its table of sections.
  """
  digest = hashlib.sha256()
  for folder in folders_of(package):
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
