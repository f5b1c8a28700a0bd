"""Listing and installing releases with pip, where an index that is down is always an error.

pip says "No matching distribution" both for a release that does not exist and for an index that it
cannot reach. So only a complete listing can show that a release is missing.
"""

import re
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from pyiree_tf_support.support.errors import UsageError, shorten

_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
_WHEELS_ONLY = "--only-binary=:all:"
# A message offers this many older releases and as many newer ones. More would crowd its one line.
_NEAREST_EACH_SIDE = 2


def versions(package: str, who_needs_it: str = "Bisecting") -> list[str]:
  """Returns the releases that have a wheel for this Python, oldest first."""
  printed = _listing(package)
  listed = _listed_in(printed)
  if not listed:
    raise _cannot_list(package, who_needs_it)
  _require_every_index(printed, package, who_needs_it)
  return listed


def require_release(package: str, version: str, who_needs_it: str) -> None:
  """Raises `UsageError`, with the cause, unless a release has a wheel for this Python."""
  printed = _listing(package, "--pre")
  listed = _listed_in(printed)
  if Version(version) in map(Version, listed):
    return
  _require_every_index(printed, package, who_needs_it)
  # pip tells of each wheel that it has passed over: its version, and the Python that it is for.
  file_name = package.replace("-", "[-_]")
  wheels = re.findall(rf"/{file_name}-([^-/\s]+)-(?:\d[^-]*-)?([^-\s]+)-\S+?\.whl", printed)
  if not listed and not wheels:
    raise _cannot_list(package, who_needs_it)
  finals = [each for each in listed if not Version(each).is_prerelease]
  below = [each for each in finals if Version(each) < Version(version)]
  above = finals[len(below) :]
  nearest = [*below[-_NEAREST_EACH_SIDE:], *above[:_NEAREST_EACH_SIDE]]
  others = f"The nearest releases for this Python are: {', '.join(nearest) or 'none'}."
  pythons = dict.fromkeys(python for each, python in wheels if each == version)
  if not pythons:
    raise UsageError(f"There is no release {version} of {package} in pip's indexes. {others}")
  here = f"Python {sys.version_info.major}.{sys.version_info.minor}"
  raise UsageError(
    f"{package} {version} has no wheel for {here} on {sysconfig.get_platform()}. It has some for "
    f"{', '.join(pythons)}, on this platform or on others. {others}"
  )


def install(
  requirements: Sequence[str],
  folder: Path,
  who_needs_it: str = "Bisecting",
  with_dependencies: bool = False,
) -> None:
  """Installs releases that pip has listed into a folder. It runs none of their code."""
  options = ["--quiet", "--no-compile", "--no-user", "--no-warn-conflicts", _WHEELS_ONLY]
  if not with_dependencies:
    options.append("--no-deps")
  done = _pip("install", *options, f"--target={folder}", *requirements)
  if done.returncode:
    errors = re.findall(r"^ERROR: (.*)", done.stderr, re.MULTILINE)
    cause = shorten(errors[0]) if errors else last_line(done.stderr)
    raise UsageError(
      f"pip lists {requirements[0]}, and cannot install it ({cause}). "
      + _check_the_index(who_needs_it)
    )


def last_line(printed: str) -> str:
  _, _, line = printed.strip().rpartition("\n")
  return shorten(line)


def _listing(package: str, *options: str) -> str:
  """Returns what pip prints as it lists a package's releases."""
  # Only at this verbosity does pip tell of an index that it has passed over.
  options += ("-vv", _WHEELS_ONLY, "--retries=1", "--timeout=15")
  return _pip("index", "versions", *options, package).stdout


def _listed_in(printed: str) -> list[str]:
  listed = re.search(r"^Available versions: (.*)", printed, re.MULTILINE)
  return sorted(listed[1].split(", "), key=Version) if listed else []


def _require_every_index(printed: str, package: str, who_needs_it: str) -> None:
  for reason in re.findall(r"Could not fetch URL \S+ (.*)", printed):
    if not reason.startswith("404"):  # One of several indexes may well lack the package.
      raise UsageError(
        f"pip cannot reach one of its indexes, so it may not list all the releases of {package}. "
        + _check_the_index(who_needs_it)
      )


def _cannot_list(package: str, who_needs_it: str) -> UsageError:
  """Returns the error for an empty listing: pip is missing, or the index is at fault."""
  if _pip("--version").returncode:
    return UsageError(
      f"Other releases are installed with pip, which {sys.executable} lacks. Add it with: "
      "python -m ensurepip, or under uv with: uv pip install pip"
    )
  return UsageError(f"pip cannot list the releases of {package}. {_check_the_index(who_needs_it)}")


def _check_the_index(who_needs_it: str) -> str:
  return f"{who_needs_it} needs a package index: check the network, and pip's index-url."


def _pip(*words: str) -> "subprocess.CompletedProcess[str]":
  return subprocess.run([*_PIP, *words], capture_output=True, text=True, errors="replace")
