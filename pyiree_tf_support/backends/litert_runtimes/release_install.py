"""The packages that have LiteRT's interpreter, and installing a release of one in the cache."""

import dataclasses
import platform
import re
import sys
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from pyiree_tf_support.backends.building import package_index, release_cache
from pyiree_tf_support.support.errors import UsageError

# For each package, its first release that is known to work with numpy 2. Older ones get numpy 1,
# although they do not ask pip for it.
_FIRST_ON_NUMPY_2 = {
  "tflite-runtime": None,
  "ai-edge-litert": Version("1.1"),
  "tensorflow": Version("2.18"),
  "tensorflow-cpu": Version("2.18"),
}
# Nothing that matches can be an option, an address or a path to pip.
_NAME = re.compile(
  r"([a-z][a-z_.-]*) *== *(\d{1,4}(?:\.\d{1,4}){0,2})((?:rc|\.post)\d{1,4})?", re.ASCII
)
_NUMBERS_IN_A_VERSION = 3
_WHO_NEEDS_IT = "Installing a release"


@dataclasses.dataclass(frozen=True)
class RuntimeRelease:
  """One release of a package that has LiteRT's interpreter."""

  package: str
  version: str

  def __str__(self) -> str:
    return f"{self.package}=={self.version}"

  @classmethod
  def named(cls, name: str) -> "RuntimeRelease":
    """Returns the release that `PACKAGE==VERSION` names, or raises `UsageError`."""
    parts = _NAME.fullmatch(name.strip().lower())
    if not parts or canonicalize_name(parts[1]) not in _FIRST_ON_NUMPY_2:
      raise UsageError(
        f"{name!r:.80} names no release that can be a runtime. Give one of "
        f"{', '.join(_FIRST_ON_NUMPY_2)} and a version, as in tflite-runtime==2.14.0."
      )
    numbers = [str(int(number)) for number in parts[2].split(".")]
    numbers += ["0"] * (_NUMBERS_IN_A_VERSION - len(numbers))
    return cls(canonicalize_name(parts[1]), ".".join(numbers) + (parts[3] or ""))

  @property
  def requirements(self) -> list[str]:
    """What to give pip."""
    first = _FIRST_ON_NUMPY_2[self.package]
    if first and Version(self.version) >= first:
      return [str(self)]
    return [str(self), "numpy<2"]

  def installed(self) -> Path:
    """Returns the folder that has it and all that it needs. The first use installs it there."""
    name = f"{self.package}-{self.version}-{platform.machine()}-with-dependencies"
    return release_cache.filled(release_cache.default_folder(), name, self._install)

  def _install(self, folder: Path) -> None:
    package_index.require_release(self.package, self.version, _WHO_NEEDS_IT)
    where = release_cache.default_folder()
    print(
      f"Installing {self} into {where}, for this and later runs...", file=sys.stderr, flush=True
    )
    package_index.install(self.requirements, folder, _WHO_NEEDS_IT, with_dependencies=True)
