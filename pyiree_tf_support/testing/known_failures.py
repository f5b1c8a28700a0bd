"""Holding a test to the failures that were declared for it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pyiree_tf_support.backends import registry
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.errors import Stage, Status
from pyiree_tf_support.support.settings import Settings, backend_names
from pyiree_tf_support.testing import known_failure_file
from pyiree_tf_support.testing.known_failure_file import DECLARABLE, KnownFailure, KnownFailureError
from pyiree_tf_support.values import text

_Target = TypeVar("_Target", bound=Callable[..., Any])
_DECLARED = "_declared_failures"


def known_failure(
  backends: str | Sequence[str],
  status: str,
  reason: str,
  *,
  stage: str | None = None,
  cpu_dependent: bool = False,
  method: str | Sequence[str] | None = None,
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
    method: The model's method that fails, or several. A failure in any other fails the test.
      Without it, the first method to fail is excused, and each further one gets a warning.
  """
  methods = [method] if method is None or isinstance(method, str) else list(method)
  entries = [
    KnownFailure("", name, status, reason, stage, cpu_dependent, "its @known_failure", each)
    for name in backend_names(backends) or ()
    for each in methods or [None]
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


class DeclaredFailures:
  """The declared failures of one test, and what its comparisons have shown.

  Args:
    names: What a file may call the test, the fullest name first.
    source: The test's own file, beside which `known_failures.txt` is looked for.
  """

  def __init__(
    self, test_case: Any, names: Sequence[str], source: Path | None, settings: Settings
  ) -> None:
    self._test_case, self._names, self._settings = test_case, names, settings
    self._seen: dict[str, list[CallResult]] = {}
    self._statuses: dict[str, set[Status]] = {}
    self._decorated: dict[object, KnownFailure] = {}
    self._filed: dict[object, KnownFailure] = {}
    self._path = source and source.with_name(known_failure_file.FILE_NAME)
    if settings.known_failures:
      self._path = Path(settings.known_failures)
      if not self._path.is_file() and not settings.update_known_failures:
        raise KnownFailureError(f"--known_failures names {self._path}, which is not a file.")
    if self._path and self._path.is_file() and not self._ignoring:
      by_test = known_failure_file.read(self._path)
      self._filed = {e.subject: e for name in reversed(names) for e in by_test.get(name, ())}

  @property
  def _ignoring(self) -> bool:
    return self._settings.ignore_known_failures and not self._settings.update_known_failures

  def excuse(self, backend_name: str, outcome: Outcome, calls: Sequence[CallResult]) -> list[str]:
    """Marks the outcome as a known failure if each failed call was declared. Returns warnings."""
    if self._ignoring:
      return []
    for entry in reversed(getattr(self._test_case, _DECLARED, ())):
      entry = dataclasses.replace(entry, backend=registry.canonical_name(entry.backend))
      self._decorated[entry.subject] = entry
    backend = registry.canonical_name(backend_name)
    self._seen.setdefault(backend, []).extend(calls)
    self._statuses.setdefault(backend, set()).add(outcome.status)
    failed, entries = _failed(calls), self._entries(backend)
    if outcome.status not in DECLARABLE or not failed:
      return []
    if any(call.setup_error for call in failed):
      if entries or self._settings.update_known_failures:
        outcome.notes.append("this is no fault of the backend, so it cannot be a known failure")
      return []
    if not entries:
      return []
    first = _failed(self._seen[backend])[0]
    untied = next((entry for entry in entries if not entry.method), None)
    warnings = {}
    for call in failed:
      if any(entry.method and _covers(entry, call) for entry in entries):
        continue
      is_later = untied and _covers(untied, failed[0]) and call is not failed[0]
      if not (untied and (_covers(untied, call) or is_later and untied.status != Status.MISMATCH)):
        outcome.notes.append(_refusal(entries, call, is_later=call is not failed[0]))
        return []
      if (call.method, call.status) != (first.method, first.status):
        warnings[call.method] = (
          f"{outcome.backend_id} also fails in {call.method} ({call.status}: {call.summary}). The "
          f"known failure from {untied.origin} names no method, so it may be hiding a second bug. "
          "Name its method, or run with --update_known_failures."
        )
    outcome.known_failure = next(entry.reason for entry in entries if _covers(entry, failed[0]))
    if uncompared := [call.method for call in calls if call.status == Status.INCONCLUSIVE]:
      warnings[""] = (
        f"On {outcome.backend_id}, a known failure prevented, or changed the inputs of, "
        f"{text.count(len(uncompared), 'later call')} ({', '.join(dict.fromkeys(uncompared))}), "
        "whose values were not compared."
      )
    return list(warnings.values())

  def _entries(self, backend: str) -> list[KnownFailure]:
    """A decorator takes the place of the file."""
    if decorated := _for(backend, self._decorated):
      return decorated
    updating = self._settings.update_known_failures
    return self._updated(backend) if updating else _for(backend, self._filed)

  def _updated(self, backend: str) -> list[KnownFailure]:
    """Returns what the file should declare, given the calls so far. Reasons that apply are kept."""
    old, calls = _for(backend, self._filed), self._seen[backend]
    failed = [call for call in _failed(calls) if not call.setup_error]
    is_one_method = len({call.method for call in calls}) == 1
    entries: dict[object, KnownFailure] = {}
    for call in failed:
      kept = next((e for e in old if _covers(e, call) and (e.method or call is failed[0])), None)
      if not any(_covers(entry, call) for entry in entries.values()):
        stage = None if call.status == Status.MISMATCH else call.stage
        test, reason = old[0].test if old else self._names[0], call.summary or "not explained"
        entry = kept or KnownFailure(test, backend, call.status, reason, stage)
        if not (kept and is_one_method and all(_covers(kept, each) for each in failed)):
          entry = dataclasses.replace(entry, method=call.method)
        if entry.subject in entries:  # It fails at two stages.
          entry = dataclasses.replace(entry, stage=None)
        entries[entry.subject] = entry
    for entry in old:
      is_untested = not self._is_refuted(entry) and not any(_is_about(entry, c) for c in failed)
      if is_untested or entry.cpu_dependent and (entry.method or not failed):
        entries.setdefault(entry.subject, entry)
    return list(entries.values())

  def _is_refuted(self, entry: KnownFailure) -> bool:
    """Whether the run has shown that the declared failure is not there."""
    passing = {Status.MATCH}
    if entry.status == Status.UNSUPPORTED or entry.stage in (Stage.IMPORT, Stage.COMPILE):
      passing.add(Status.SKIPPED)  # It compiled, under --compile_only.
    calls = [call for call in self._seen[entry.backend] if _is_about(entry, call)]
    if entry.method and calls:
      return {call.status for call in calls} <= passing
    return self._statuses[entry.backend] <= passing

  def close(self) -> list[str]:
    """Updates the file if that was asked for, and returns the declarations that no longer hold."""
    if self._settings.update_known_failures:
      self._update()
    does = "compiles" if self._settings.compile_only else "matches"
    return [
      f"{backend} now {does}, but {entry.origin} declares it as {entry.expectation} "
      f"({entry.reason}). Remove the declaration."
      for backend in self._seen
      for entry in self._entries(backend)
      if self._is_refuted(entry) and not entry.cpu_dependent
    ]

  def _update(self) -> None:
    changes = {}
    for backend in self._seen:
      old = _for(backend, self._filed)
      if _for(backend, self._decorated):
        new = [entry for entry in old if entry.cpu_dependent or not self._is_refuted(entry)]
      else:
        new = self._updated(backend)
      if set(new) != set(old):
        changes[backend] = new
    if changes and not self._path:
      raise KnownFailureError("This test has no source file. Name a file with --known_failures.")
    if changes and self._path:
      known_failure_file.update(self._path, self._names, changes)


def _for(backend: str, declared: dict[object, KnownFailure]) -> list[KnownFailure]:
  return [entry for entry in declared.values() if entry.backend == backend]


def _failed(calls: Sequence[CallResult]) -> list[CallResult]:
  return [call for call in calls if call.status in DECLARABLE]


def _is_about(entry: KnownFailure, call: CallResult) -> bool:
  return entry.method in (None, call.method)


def _covers(entry: KnownFailure, call: CallResult) -> bool:
  return (
    _is_about(entry, call) and entry.status == call.status and entry.stage in (None, call.stage)
  )


def _refusal(entries: Sequence[KnownFailure], call: CallResult, is_later: bool) -> str:
  declared = ", and ".join(f"as {entry.expectation} by {entry.origin}" for entry in entries)
  if not is_later and all(_is_about(entry, call) for entry in entries):
    return f"it was declared {declared}"
  return (
    f"it was declared {declared}, which does not excuse the {call.status} in {call.method} on call "
    f"{call.index + 1}: {call.summary}"
  )
