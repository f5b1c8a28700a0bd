"""Holding a test to the failures that were declared for it, by a decorator or in a file.

An *entry* is one declaration, a `KnownFailure`. It is *about* a call if it names the call's method
or no method, and it *covers* the call if the call also failed with its status and stage. A
*general* entry names no method, and stands for whichever method fails first.
"""

import dataclasses
import unittest
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words import known_failures as facts
from pyiree_tf_support.reports.words.table import sentence
from pyiree_tf_support.support.errors import Stage, Status
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing import known_failure_file, known_failures
from pyiree_tf_support.testing.case_names import names_of
from pyiree_tf_support.testing.known_failure_file import (
  DECLARABLE,
  FailureSubject,
  KnownFailure,
  KnownFailureError,
)

_BySubject = dict[FailureSubject, KnownFailure]


class DeclaredFailures:
  """The declared failures of one test, and what its comparisons have shown so far.

  The engine calls `excuse` for each backend of each comparison, which also collects the calls'
  results. At the test's end, `close` judges the declarations against all of them.

  Attributes:
    has_own_ids: The test gives files ids of its own, so a name need not be a backend's.
  """

  def __init__(self, test_case: unittest.TestCase, settings: Settings) -> None:
    self._test_case = test_case
    self._settings = settings
    self.has_own_ids = False
    self._names = names_of(test_case)
    self._path = _file_to_use(self._names.source, settings)
    self._is_ignoring = settings.ignore_known_failures and not settings.update_known_failures
    # These two are by each backend's canonical name.
    self._calls: dict[str, list[CallResult]] = {}
    self._statuses: dict[str, set[Status]] = {}
    self._from_decorators: _BySubject = {}
    self._from_file: _BySubject = {}
    if self._path and self._path.is_file() and not self._is_ignoring:
      by_test = known_failure_file.read(self._path)
      for name in (self._names.short, self._names.full):  # The fuller name wins.
        for entry in by_test.get(name, ()):
          self._from_file[entry.subject] = entry

  def excuse(self, backend_name: str, outcome: Outcome, calls: Sequence[CallResult]) -> list[str]:
    """Marks the outcome as a known failure if each failed call was declared. Returns warnings."""
    if self._is_ignoring:
      return []
    self._read_decorators()
    backend = known_failure_file.key_of_any_id(backend_name)
    self._calls.setdefault(backend, []).extend(calls)
    self._statuses.setdefault(backend, set()).add(outcome.status)
    entries = self._entries_in_force(backend)
    failed = _failed(calls)
    if outcome.status not in DECLARABLE or not failed:
      return []
    if any(call.setup_error for call in failed):  # Our fault or the machine's is never excused.
      if entries or self._settings.update_known_failures:
        outcome.notes.append(sentence(facts.NotTheBackendsFault()))
      return []
    if not entries:
      return []
    for call in failed:
      if not _is_excused(call, entries, first=failed[0]):
        outcome.notes.append(sentence(_fact_of_undeclared_failure(call, entries, first=failed[0])))
        return []
    covering = [entry for entry in entries if _covers(entry, failed[0])]
    outcome.known_failure = covering[0].reason
    warnings = self._warnings(backend, outcome.backend_id, entries, calls)
    return [sentence(warning) for warning in warnings]

  def close(self) -> list[str]:
    """Updates the file if that was asked for, and returns the declarations that no longer hold."""
    if self._settings.update_known_failures:
      self._update_file()
    problems = []
    for backend in self._calls:
      for entry in self._entries_in_force(backend):
        if self._is_refuted(entry) and not entry.cpu_dependent:
          stale = facts.StaleDeclaration(
            backend, _declared_as(entry), entry.reason, only_compiled=self._settings.compile_only
          )
          problems.append(sentence(stale))
    return problems

  def _read_decorators(self) -> None:
    """Stores what `@known_failure` declares. For one subject, a method's wins over its class's."""
    key_of = known_failure_file.backend_key
    if self.has_own_ids:
      key_of = known_failure_file.key_of_any_id
    for entry in reversed(known_failures.declared_on(self._test_case)):
      entry = dataclasses.replace(entry, backend=key_of(entry.backend))
      self._from_decorators[entry.subject] = entry

  def _entries_in_force(self, backend: str) -> list[KnownFailure]:
    """Returns a backend's entries: those of decorators if it has any, and else the file's.

    Under `--update_known_failures`, the file's are those that it is going to have.
    """
    decorated = _of_backend(backend, self._from_decorators)
    if decorated:
      return decorated
    if self._settings.update_known_failures:
      return self._updated_entries(backend)
    return _of_backend(backend, self._from_file)

  def _warnings(
    self,
    backend: str,
    backend_id: str,
    entries: Sequence[KnownFailure],
    calls: Sequence[CallResult],
  ) -> list[Fact]:
    """Returns warnings about the bugs that an excused comparison may be hiding.

    There is one for each method that only the general entry excuses, though it fails unlike the
    test's first failure. Another lists the calls that could not be compared.
    """
    first = _failed(self._calls[backend])[0]  # Of all the test's comparisons.
    general = _general_entry(entries)
    by_method: dict[str, Fact] = {}
    for call in _failed(calls):
      is_like_first = (call.method, call.status) == (first.method, first.status)
      if general and not is_like_first and not _is_declared_by_method(call, entries):
        by_method[call.method] = facts.MayHideSecondBug(
          backend_id, _as_undeclared_call(call), general.origin
        )
    warnings = list(by_method.values())
    uncompared = tuple(call.method for call in calls if call.status == Status.INCONCLUSIVE)
    if uncompared:
      warnings.append(facts.UncomparedAfterKnownFailure(backend_id, uncompared))
    return warnings

  def _is_refuted(self, entry: KnownFailure) -> bool:
    """Whether the run has shown that the declared failure is not there.

    An entry for a method that was called is refuted if all of those calls passed. Any other is
    refuted if all of the backend's comparisons passed.
    """
    passing = {Status.MATCH}
    if entry.status == Status.UNSUPPORTED or entry.stage in (Stage.IMPORT, Stage.COMPILE):
      passing.add(Status.SKIPPED)  # It compiled, under --compile_only.
    calls = [call for call in self._calls[entry.backend] if _is_about(entry, call)]
    if entry.method and calls:
      return {call.status for call in calls} <= passing
    return self._statuses[entry.backend] <= passing

  def _update_file(self) -> None:
    """Rewrites this test's entries in the file, for each backend whose entries have changed."""
    changes = {}
    for backend in self._calls:
      old = _of_backend(backend, self._from_file)
      if _of_backend(backend, self._from_decorators):
        # A decorator declares this backend's failures, so the file only loses refuted entries.
        new = [entry for entry in old if entry.cpu_dependent or not self._is_refuted(entry)]
      else:
        new = self._updated_entries(backend)
      if set(new) != set(old):
        changes[backend] = new
    if not changes:
      return
    if not self._path:
      raise KnownFailureError("This test has no source file. Name a file with --known_failures.")
    known_failure_file.update(self._path, (self._names.full, self._names.short), changes)

  def _updated_entries(self, backend: str) -> list[KnownFailure]:
    """Returns what the file should declare, given the calls so far. Reasons that apply are kept."""
    failed = [call for call in _failed(self._calls[backend]) if not call.setup_error]
    entries: _BySubject = {}
    for call in failed:
      if any(_covers(entry, call) for entry in entries.values()):
        continue
      entry = self._entry_for(backend, call, failed)
      if entry.subject in entries:  # It fails at two stages.
        entry = dataclasses.replace(entry, stage=None)
      entries[entry.subject] = entry
    for entry in _of_backend(backend, self._from_file):
      if self._stays_in_file(entry, failed):
        entries.setdefault(entry.subject, entry)
    return list(entries.values())

  def _entry_for(
    self, backend: str, call: CallResult, failed: Sequence[CallResult]
  ) -> KnownFailure:
    """Returns the entry that the file should have for one of the `failed` calls.

    An old entry that covers the call is used again, to keep its reason. It is narrowed to the
    call's method, unless the test calls only one method and the entry covers every failure.
    """
    old = _of_backend(backend, self._from_file)
    for entry in old:
      # An entry with no method is about the first failure.
      if _covers(entry, call) and (entry.method or call is failed[0]):
        has_one_method = len({each.method for each in self._calls[backend]}) == 1
        if has_one_method and all(_covers(entry, each) for each in failed):
          return entry
        return dataclasses.replace(entry, method=call.method)
    return KnownFailure(
      test=old[0].test if old else self._names.full,
      backend=backend,
      status=call.status,
      reason=call.summary or "not explained",
      stage=None if call.status == Status.MISMATCH else call.stage,
      method=call.method,
    )

  def _stays_in_file(self, entry: KnownFailure, failed: Sequence[CallResult]) -> bool:
    """Whether to keep an old entry because this run has neither replaced nor refuted it.

    One that depends on the CPU is kept even if its calls passed here. But a general one of that
    kind gives way to the entries for whatever did fail.
    """
    if entry.cpu_dependent and (entry.method or not failed):
      return True
    has_failed = any(_is_about(entry, call) for call in failed)
    return not has_failed and not self._is_refuted(entry)


def _file_to_use(source: Path | None, settings: Settings) -> Path | None:
  """Returns the known-failure file that the flag names, or else the one beside the test."""
  if not settings.known_failures:
    return source.with_name(known_failure_file.FILE_NAME) if source else None
  path = Path(settings.known_failures)
  if not path.is_file() and not settings.update_known_failures:
    raise KnownFailureError(f"--known_failures names {path}, which is not a file.")
  return path


def _of_backend(backend: str, declared: _BySubject) -> list[KnownFailure]:
  return [entry for entry in declared.values() if entry.backend == backend]


def _general_entry(entries: Iterable[KnownFailure]) -> KnownFailure | None:
  for entry in entries:
    if not entry.method:
      return entry
  return None


def _failed(calls: Iterable[CallResult]) -> list[CallResult]:
  return [call for call in calls if call.status in DECLARABLE]


def _is_about(entry: KnownFailure, call: CallResult) -> bool:
  return entry.method in (None, call.method)


def _covers(entry: KnownFailure, call: CallResult) -> bool:
  """Whether the call has failed just as the entry says."""
  fails_alike = entry.status == call.status and entry.stage in (None, call.stage)
  return fails_alike and _is_about(entry, call)


def _is_declared_by_method(call: CallResult, entries: Iterable[KnownFailure]) -> bool:
  return any(entry.method and _covers(entry, call) for entry in entries)


def _is_excused(call: CallResult, entries: Sequence[KnownFailure], first: CallResult) -> bool:
  """Whether the entries allow a failed call. `first` is the first that failed in its comparison."""
  if _is_declared_by_method(call, entries):
    return True
  general = _general_entry(entries)
  if general is None:
    return False
  if _covers(general, call):
    return True
  # If the declared first failure gave no result, as in a crash, later calls may fail in any way.
  # If it only gave a wrong value, that does not explain another kind of failure.
  return _covers(general, first) and general.status != Status.MISMATCH


def _fact_of_undeclared_failure(
  call: CallResult, entries: Sequence[KnownFailure], first: CallResult
) -> Fact:
  """Returns the note for a failed call that the entries do not allow.

  The note names the call, unless it is the first failure and every entry is about it.
  """
  declarations = tuple(_declared_as(entry) for entry in entries)
  if call is first and all(_is_about(entry, call) for entry in entries):
    return facts.FailsUnlikeDeclared(declarations)
  return facts.FailsUnlikeDeclared(declarations, _as_undeclared_call(call))


def _declared_as(entry: KnownFailure) -> facts.DeclaredAs:
  return facts.DeclaredAs(entry.expectation, entry.origin)


def _as_undeclared_call(call: CallResult) -> facts.UndeclaredCall:
  return facts.UndeclaredCall(call.index, call.method, call.status, call.summary)
