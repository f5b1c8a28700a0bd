"""Finding the release that brought a bug, by running its reproducer on older ones."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from pyiree_tf_support.backends.building import release_cache
from pyiree_tf_support.hunting.release_runs import ReleaseResult, ReleaseRuns
from pyiree_tf_support.reports.words.hunts import ConverterNotBisected
from pyiree_tf_support.reports.words.table import sentence
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress


@dataclasses.dataclass
class Bisection:
  """The releases of `package` between which a bug came. What is not known is None.

  Attributes:
    tried: For each release that was run: `good`, `bad`, or `skip` if it cannot run the case.
    between: The releases after `last_good` and before `first_bad`, none of which can run it.
    fixed_in: The newest release, if the bug is gone there.
  """

  package: str
  last_good: str | None = None
  first_bad: str | None = None
  fixed_in: str | None = None
  between: list[str] = dataclasses.field(default_factory=list)
  tried: dict[str, str] = dataclasses.field(default_factory=dict)
  note: str | None = None

  def __str__(self) -> str:
    lines = self._conclusion_lines()
    if self.fixed_in:
      lines.append(f"It is fixed in the newest release, {self.fixed_in}.")
    if self.note:
      lines.append(self.note)
    tried = [f"{version} {self.tried[version]}" for version in sorted(self.tried, key=Version)]
    lines.append(f"Tried: {', '.join(tried)}")
    return "\n".join(lines)

  def _conclusion_lines(self) -> list[str]:
    """Returns the sentences that say which release brought the bug, as far as that is known."""
    name = self.package
    skipped = ", ".join(self.between)
    if not self.first_bad:
      return [f"No release of {name} that was tried shows the bug."]
    if self.last_good:
      lines = [
        f"{name} {self.last_good} is the last good release, and {self.first_bad} the first bad one."
      ]
      if skipped:
        lines.append(f"The bug may have come with {skipped}, which cannot run the case.")
      return lines
    if skipped:
      return [
        f"The bug came with {name} {self.first_bad} or before: no older release runs the case.",
        f"These cannot: {skipped}.",
      ]
    oldest = f"{name} {self.first_bad} is the oldest release that runs the case"
    return [f"The bug was always there: {oldest}."]


def search(
  package: str, versions: Sequence[str], run: Callable[[str], str], seen: str | None = None
) -> Bisection:
  """Finds the first bad release, and runs none twice.

  Args:
    versions: The releases, oldest first.
    run: Returns the `ReleaseResult` of a version.
    seen: The version in which the bug was seen. It may have been fixed since.
  """
  bisection = Bisection(package)

  def result_of(version: str) -> str:
    """Runs a version unless it was tried before, and records the result in `bisection`."""
    if version not in bisection.tried:
      bisection.tried[version] = str(run(version))
    return bisection.tried[version]

  newest = _newest_that_runs(versions, result_of)
  if newest is None:
    return bisection
  if result_of(newest) == ReleaseResult.BAD:
    bisection.first_bad = newest
  elif seen and seen in versions and result_of(seen) == ReleaseResult.BAD:
    bisection.first_bad = seen
    bisection.fixed_in = newest
  else:  # No release is known to be bad, so there is nothing to search back from.
    return bisection
  # The releases after the last that is known to be good, and before the first known to be bad.
  between = list(versions[: versions.index(bisection.first_bad)])
  while True:
    # A release that cannot run the case stays in `between`, and is not picked again.
    candidates = [each for each in between if bisection.tried.get(each) != ReleaseResult.SKIP]
    if not candidates:
      bisection.between = between
      return bisection
    middle = candidates[len(candidates) // 2]
    if result_of(middle) == ReleaseResult.GOOD:
      bisection.last_good = middle
      between = between[between.index(middle) + 1 :]
    elif result_of(middle) == ReleaseResult.BAD:
      bisection.first_bad = middle
      between = between[: between.index(middle)]


def _newest_that_runs(versions: Sequence[str], result_of: Callable[[str], str]) -> str | None:
  for version in reversed(versions):
    if result_of(version) != ReleaseResult.SKIP:
      return version
  return None


def bisect(
  reproducer: str | os.PathLike[str],
  good: str | None = None,
  bad: str | None = None,
  *,
  cache: str | os.PathLike[str] | None = None,
  progress: Progress | None = None,
) -> Bisection:
  """Installs releases into a cache, never into this environment, and runs a reproducer on them.

  Args:
    reproducer: Its folder, or a file in that.
    good, bad: The oldest and the newest release to consider. They are checked too.
  """
  cache = cache or release_cache.default_folder()
  runs = ReleaseRuns(Path(reproducer).expanduser(), Path(cache), progress or Progress())
  versions = _versions_to_consider(runs, good, bad)
  bisection = search(runs.package, versions, runs.run, seen=runs.seen_in)
  if good and bisection.tried.get(versions[0]) == ReleaseResult.BAD:
    raise UsageError(f"{runs.package} {good} has the bug too. Give an older --good, or none.")
  _require_enough_runs(bisection, runs)
  if bad:
    bisection.fixed_in = None  # The newest that was considered is not the newest release.
  if runs.has_source and not bisection.last_good:
    bisection.note = sentence(ConverterNotBisected())
  return bisection


def _versions_to_consider(runs: ReleaseRuns, good: str | None, bad: str | None) -> list[str]:
  versions = runs.versions()
  first = 0 if good is None else _position(good, versions, runs.package)
  last = len(versions) - 1 if bad is None else _position(bad, versions, runs.package)
  if good is not None and bad is not None and first >= last:
    raise UsageError(f"--good {good} must be older than --bad {bad}.")
  return versions[first : last + 1]


def _position(given: str, versions: Sequence[str], package: str) -> int:
  """Returns where a version is, however it is spelled: `3.2` is `3.2.0`."""
  try:
    return [Version(version) for version in versions].index(Version(given))
  except (InvalidVersion, ValueError):
    raise UsageError(f"{package} has no release {given}. It has: {', '.join(versions)}.") from None


def _require_enough_runs(bisection: Bisection, runs: ReleaseRuns) -> None:
  """Raises if so many releases could not run the reproducer that the answer would mean nothing."""
  package = runs.package
  ran = [version for version, result in bisection.tried.items() if result != ReleaseResult.SKIP]
  if bisection.tried and not ran:
    raise UsageError(
      f"No release of {package} can run this reproducer. The last said: {runs.last_words}"
    )
  if bisection.first_bad and bisection.between and len(ran) == 1:
    raise UsageError(
      f"Only {package} {ran[0]} can run this reproducer, so there is nothing to bisect. The last "
      f"that could not said: {runs.last_words}"
    )
  if (
    not bisection.first_bad
    and runs.seen_in
    and bisection.tried.get(runs.seen_in) == ReleaseResult.SKIP
  ):
    raise UsageError(
      f"The bug was seen in {package} {runs.seen_in}, which cannot run this reproducer here. The "
      f"last that could not said: {runs.last_words}"
    )
