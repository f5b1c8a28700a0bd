"""What is said about a test's known failures: the kinds of fact, and their words.

The kinds are defined here because `testing/`, which finds them, is a later layer than this one.
"""

import dataclasses

from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import text


@dataclasses.dataclass(frozen=True)
class DeclaredAs:
  """One declaration. `expectation` is in the known-failure file's notation: `crash at run`."""

  expectation: str
  origin: str


@dataclasses.dataclass(frozen=True)
class UndeclaredCall:
  """A call that failed. `index` counts from zero, and `summary` is the failure's own message."""

  index: int
  method: str
  status: Status
  summary: str


class NotTheBackendsFault(Fact):
  """This library, the machine or the options made a call fail, which no declaration excuses."""


class FailsUnlikeDeclared(Fact):
  """A backend has failed in a way that its declarations do not cover.

  Attributes:
    call: The call that is not excused, where the outcome does not show which that is.
  """

  declarations: tuple[DeclaredAs, ...]
  call: UndeclaredCall | None = None


class MayHideSecondBug(Fact):
  """A declaration that names no method has excused a second failure too."""

  backend_id: str
  call: UndeclaredCall
  origin: str


class UncomparedAfterKnownFailure(Fact):
  """Calls came after a known failure, and could not be compared. `methods` has one for each."""

  backend_id: str
  methods: tuple[str, ...]


class StaleDeclaration(Fact):
  """A backend no longer has a failure that is declared for it."""

  backend: str
  declared: DeclaredAs
  reason: str
  only_compiled: bool


@words_for.register
def _not_the_backends_fault(fact: NotTheBackendsFault) -> list[str]:
  return ["this is no fault of the backend, so it cannot be a known failure"]


@words_for.register
def _fails_unlike_declared(fact: FailsUnlikeDeclared) -> list[str]:
  declared = ", and ".join(f"as {each.expectation} by {each.origin}" for each in fact.declarations)
  call = fact.call
  if call is None:
    return [f"it was declared {declared}"]
  return [
    f"it was declared {declared}, which does not excuse the {call.status} in {call.method} on call "
    f"{call.index + 1}: {call.summary}"
  ]


@words_for.register
def _may_hide_second_bug(fact: MayHideSecondBug) -> list[str]:
  call = fact.call
  return [
    f"{fact.backend_id} also fails in {call.method} ({call.status}: {call.summary}). The "
    f"known failure from {fact.origin} names no method, so it may be hiding a second bug. "
    "Name its method, or run with --update_known_failures."
  ]


@words_for.register
def _uncompared(fact: UncomparedAfterKnownFailure) -> list[str]:
  calls = text.count(len(fact.methods), "later call")
  methods = ", ".join(dict.fromkeys(fact.methods))
  return [
    f"On {fact.backend_id}, a known failure prevented, or changed the inputs of, {calls} "
    f"({methods}), whose values were not compared."
  ]


@words_for.register
def _stale(fact: StaleDeclaration) -> list[str]:
  does = "compiles" if fact.only_compiled else "matches"
  return [
    f"{fact.backend} now {does}, but {fact.declared.origin} declares it as "
    f"{fact.declared.expectation} ({fact.reason}). Remove the declaration."
  ]
