"""What the inquiry into a file as a whole finds, beyond what the examination of its ops does."""

from pyiree_tf_support.diagnosis.search.search_facts import SwappedOutputs
from pyiree_tf_support.support.facts import Fact, Statement


class MatchedWrongly(Fact):
  """The file's outputs seem to have been matched with the wrong ones of the source."""

  swapped: SwappedOutputs


class SwappedByRuntime(Fact):
  """The outputs look swapped on a user's runtime, and not on the default one."""

  swapped: SwappedOutputs


class FailsWithDelegate(Fact):
  """The file runs only without its delegate. `matches` says whether it is right then."""

  matches: bool


class ExaminedWithoutDelegate(Fact):
  """The facts after this one are of the file without its delegate, with which it fails."""


class InOtherFunction(Fact):
  """What was found in a function of the file other than the one with the gravest finding."""

  function: str
  facts: tuple[Statement, ...]


class FreshBuildResult(Fact):
  """How a fresh build of the source does on the same calls.

  A fresh build is the source, compiled again by this library. `failure` says why that build gave
  no answers, and is None if it gave some.
  """

  is_right: bool
  failure: Statement | None = None


class FreshBuildExamined(Fact):
  """A fresh build gives the file's answers, so the facts after this one are of that build."""


class FreshBuildFaulty(Fact):
  """The file differs from the source in a layer, and a fresh build has a fault."""

  layer: str | None


class UnfollowedRewrite(Fact):
  """A fresh build seems to differ from the source in the same layer as the file does."""

  layer: str | None


class DemotedFloat64(Fact):
  """The file computes float64 as float32, which the compiler's `flag` would prevent."""

  flag: str


class AnswersOfAnotherModel(Fact):
  """The file's answers are neither a fresh build's nor within rounding of float64."""


class WrongOnUsersRuntime(Fact):
  """On a runtime whose kernels cannot be tried, the file's answers are beyond rounding."""
