"""Running a reproducer on one release of IREE or LiteRT, which is installed into a cache."""

import enum
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from packaging.version import Version

from pyiree_tf_support.backends import releases
from pyiree_tf_support.backends.building import package_index, release_cache
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress

# What a reproducer's `check.py` says by its exit code. Any other means that it could not run.
_EXIT_WITHOUT_BUG = 0  # The results are right.
_EXIT_WITH_BUG = 1  # The bug shows.


class ReleaseResult(enum.StrEnum):
  """What a release makes of a reproducer, in the words of `git bisect`."""

  GOOD = "good"
  BAD = "bad"
  SKIP = "skip"


class ReleaseRuns:
  """One reproducer, and the releases that it can be run on.

  Attributes:
    package: The package whose versions name the releases.
    has_source: The reproducer has the model that its file was converted from.
    seen_in: The version that was installed when the reproducer was written.
    last_words: What the last release that could not run it has said.
  """

  def __init__(self, reproducer: Path, cache: Path, progress: Progress) -> None:
    self._folder = reproducer.parent if reproducer.is_file() else reproducer
    self._cache = cache.expanduser().absolute()
    self._progress = progress
    try:
      self._case: dict[str, Any] = json.loads((self._folder / "case.json").read_bytes())
      self._releases = releases.of(self._case)
    except (OSError, json.JSONDecodeError, LookupError, TypeError):
      raise UsageError(
        f"{reproducer} is no reproducer. Give the folder that has run.sh and case.json."
      ) from None
    self.package = self._releases.packages[0]
    self.has_source = bool(self._case.get("converter"))
    self.seen_in = _recorded_version(self._folder / "versions.txt", self.package)
    self.last_words = ""

  @functools.cached_property
  def _versions_by_package(self) -> dict[str, list[str]]:
    return {name: package_index.versions(name) for name in self._releases.packages}

  def versions(self) -> list[str]:
    """Returns the releases, oldest first."""
    versions = self._versions_by_package[self.package]
    if len(versions) == 1:
      raise UsageError(
        f"pip lists only {self.package} {versions[0]}, so there is nothing to bisect. Set pip's "
        "index-url to an index that has the older releases."
      )
    return versions

  def run(self, version: str) -> ReleaseResult:
    """Installs a release if need be, and runs the reproducer on it. A skip sets `last_words`."""
    if not all(version in versions for versions in self._versions_by_package.values()):
      self.last_words = f"one of its packages has no release {version}"
      return ReleaseResult.SKIP
    installed = self._install(version)
    self._progress.begin(f"Running on {self.package} {version}")
    done = self._run_check(version, installed)
    if done.returncode == _EXIT_WITHOUT_BUG:
      return ReleaseResult.GOOD
    if done.returncode == _EXIT_WITH_BUG:
      return ReleaseResult.BAD
    printed = package_index.last_line(done.stderr or done.stdout)
    self.last_words = printed or f"nothing, and it ended with the code {done.returncode}"
    return ReleaseResult.SKIP

  def _install(self, version: str) -> Path:
    """Returns the folder with a release's packages, which it fills unless the cache has it."""

    def fill(folder: Path) -> None:
      self._progress.begin(f"Installing {self.package} {version}")
      package_index.install([f"{name}=={version}" for name in self._releases.packages], folder)

    return release_cache.filled(self._cache, f"{self.package}-{version}", fill)

  def _run_check(self, version: str, installed: Path) -> "subprocess.CompletedProcess[str]":
    """Runs a copy of the reproducer, with the packages in `installed` before our own."""
    environment = dict(os.environ)
    # The reproducer's `check.py` reads both variables. It must use the release's own compiler, and
    # run the file that it has, since converting again would bring in our TensorFlow's converter.
    environment.pop("IREE_COMPILE", None)
    environment["USE_STORED_FILE"] = "1"
    python_path = os.pathsep.join([str(installed), os.environ.get("PYTHONPATH", "")])
    environment["PYTHONPATH"] = python_path.strip(os.pathsep)
    with tempfile.TemporaryDirectory() as scratch:
      copy = Path(shutil.copytree(self._folder, Path(scratch, "reproducer")))
      adapted = self._releases.adapted(self._case, Version(version))
      (copy / "case.json").write_text(json.dumps(adapted))
      return subprocess.run(
        [sys.executable, "-B", "check.py"],
        cwd=copy,
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
      )


def _recorded_version(versions_file: Path, package: str) -> str | None:
  if not versions_file.exists():
    return None
  line = re.search(rf"^{package} (\S+)", versions_file.read_text(), re.MULTILINE)
  return line[1] if line else None
