"""Holding a test to the failures that were declared for it."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.settings import Settings
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.testing import flags, known_failure_file
from pyiree_tf_support.testing.known_failure_file import DECLARABLE, KnownFailure, KnownFailureError
from pyiree_tf_support.traces.failure import Stage, Status

_Target = TypeVar("_Target", bound=Callable[..., Any])
_DECLARED = "_declared_failures"


def known_failure(
  backends: str | Sequence[str],
  status: str,
  reason: str,
  *,
  stage: str | None = None,
  cpu_dependent: bool = False,
) -> Callable[[_Target], _Target]:
  """Declares that a test method, or each test of a class, fails on some backends.

  The test then fails if one of them starts to pass, or fails in another way. The other backends
  are checked as usual.

  Args:
    backends: A backend's name, or several.
    status: `mismatch`, `unsupported`, `error`, `crash` or `timeout`.
    reason: What the backend itself does wrong.
    stage: `import`, `compile` or `run`. By default any stage will do.
    cpu_dependent: Whether it matches on some CPUs, so that a match is allowed too.
  """
  entries = [
    KnownFailure("", name, status, reason, stage, cpu_dependent, "its @known_failure")
    for name in flags.backend_names(backends) or ()
  ]
  if not entries:
    raise KnownFailureError("@known_failure needs the name of at least one backend.")

  def decorate(target: Any) -> Any:
    if isinstance(target, type):
      setattr(target, _DECLARED, (*entries, *getattr(target, _DECLARED, ())))
      return target
    if not hasattr(target, "__code__"):
      raise KnownFailureError("Put @known_failure directly on the method, below @parameterized.")

    # Declared as the test runs, since a parameterized test is a new function around this one.
    @functools.wraps(target)
    def declaring(self: Any, *args: Any, **kwargs: Any) -> Any:
      before = getattr(self, _DECLARED, ())
      setattr(self, _DECLARED, (*entries, *before))
      try:
        return target(self, *args, **kwargs)
      finally:
        setattr(self, _DECLARED, before)

    return declaring

  return decorate


class Ledger:
  """The declared failures of one test, and what its comparisons have shown.

  Args:
    names: What a file may call the test, the fullest name first.
    source: The test's own file, beside which `known_failures.txt` is looked for.
  """

  def __init__(
    self, test_case: Any, names: Sequence[str], source: Path | None, settings: Settings
  ) -> None:
    self._test_case, self._names, self._settings = test_case, names, settings
    self._seen: dict[str, list[Outcome]] = {}
    self._decorated: dict[str, KnownFailure] = {}
    self._filed: dict[str, KnownFailure] = {}
    self._path = source and source.with_name(known_failure_file.FILE_NAME)
    if settings.known_failures:
      self._path = Path(settings.known_failures)
      if not self._path.is_file() and not settings.update_known_failures:
        raise KnownFailureError(f"--known_failures names {self._path}, which is not a file.")
    if self._path and self._path.is_file() and not self._ignoring:
      by_test = known_failure_file.read(self._path)
      self._filed = {e.backend: e for name in reversed(names) for e in by_test.get(name, ())}

  @property
  def _ignoring(self) -> bool:
    return self._settings.ignore_known_failures and not self._settings.update_known_failures

  def excuse(self, backend_name: str, outcome: Outcome) -> str | None:
    """Returns the reason that was declared for this outcome, or None."""
    if self._ignoring:
      return None
    for entry in reversed(getattr(self._test_case, _DECLARED, ())):
      self._decorated[registry.canonical_name(entry.backend)] = entry
    backend = registry.canonical_name(backend_name)
    earlier = [o for o in self._seen.setdefault(backend, []) if o.status in DECLARABLE]
    self._seen[backend].append(outcome)
    if outcome.status not in DECLARABLE:
      return None
    entry = self._decorated.get(backend) or self._filed.get(backend)
    if self._settings.update_known_failures and backend not in self._decorated:
      entry = self._entry_for(backend, (earlier or [outcome])[0])
    if entry and _covers(entry, outcome):
      return entry.reason
    if entry:
      outcome.notes.append(f"it was declared as {entry.expectation} by {entry.origin}")
    return None

  def _entry_for(self, backend: str, outcome: Outcome) -> KnownFailure:
    old = self._filed.get(backend)
    if old and _covers(old, outcome):
      return old
    reason = re.sub(r" \(log: .*\)", "", outcome.summary or "; ".join(outcome.details[1:]))
    stage = None if outcome.status == Status.MISMATCH else outcome.stage
    return KnownFailure(self._names[0], backend, outcome.status, reason or "not explained", stage)

  def close(self) -> list[str]:
    """Updates the file if that was asked for, and returns the declarations that no longer hold."""
    declared = self._filed | self._decorated
    passed = [
      backend
      for backend, outcomes in self._seen.items()
      if all(_refutes(outcome, declared.get(backend)) for outcome in outcomes)
    ]
    if self._settings.update_known_failures:
      self._update(passed)
      declared = self._decorated
    does = "compiles" if self._settings.compile_only else "matches"
    return [
      f"{backend} now {does}, but {entry.origin} declares it as {entry.expectation} "
      f"({entry.reason}). Remove the declaration."
      for backend in passed
      if (entry := declared.get(backend)) and not entry.cpu_dependent
    ]

  def _update(self, passed: Sequence[str]) -> None:
    changes: dict[str, KnownFailure | None] = {}
    for backend, outcomes in self._seen.items():
      old = self._filed.get(backend)
      failed = [o for o in outcomes if o.status in DECLARABLE]
      if failed and backend not in self._decorated:
        if (entry := self._entry_for(backend, failed[0])) is not old:
          changes[backend] = dataclasses.replace(entry, test=old.test) if old else entry
      elif backend in passed and old and not old.cpu_dependent:
        changes[backend] = None
    if changes and not self._path:
      raise KnownFailureError("This test has no source file. Name a file with --known_failures.")
    if changes and self._path:
      known_failure_file.update(self._path, self._names, changes)


def _refutes(outcome: Outcome, entry: KnownFailure | None) -> bool:
  if outcome.status == Status.SKIPPED and entry:  # It compiled, under --compile_only.
    return entry.status == Status.UNSUPPORTED or entry.stage in (Stage.IMPORT, Stage.COMPILE)
  return outcome.status == Status.MATCH


def _covers(entry: KnownFailure, outcome: Outcome) -> bool:
  return entry.status == outcome.status and entry.stage in (None, outcome.stage)
