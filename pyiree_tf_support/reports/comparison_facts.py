"""What the engine finds in a comparison, as data. `words/comparisons.py` has the words.

The kinds are here, and not in `engine/`, because the reports may not import the engine.
"""

import dataclasses
import enum

import numpy as np

from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.support.facts import Fact, Statement

# Parts of several facts.


@dataclasses.dataclass(frozen=True)
class CallInTrace:
  """One call of a trace. `number` counts from 1, and `signature` is as `describe_call` gives it."""

  number: int
  total: int
  signature: str


@dataclasses.dataclass(frozen=True)
class TraceFunctionName:
  """A trace function, and its `file:line` if it has a file."""

  name: str
  location: str | None


@dataclasses.dataclass(frozen=True)
class TraceFunctionError:
  """What a trace function raised, on one line, and the `file:line` in it that did."""

  summary: str
  location: str | None


# The summary of an outcome, or of one call.


class Hindrance(enum.Enum):
  """What kept a backend's outputs from being compared."""

  REFERENCE_FAILED = enum.auto()
  BAD_CALL = enum.auto()
  UNEQUAL_TREATMENT = enum.auto()
  NO_CALLS = enum.auto()
  MODEL_CHANGED = enum.auto()
  COMPILE_ONLY = enum.auto()


class ComparisonPrevented(Fact):
  """A backend's outputs were not compared."""

  hindrance: Hindrance


class TargetRaised(Fact):
  """A target failed too, on a call that the reference failed on."""

  failure: Failure


class TargetReturned(Fact):
  """A target gave these outputs, on a call that the reference failed on."""

  outputs: tuple[np.ndarray, ...]


class TargetAnswered(Fact):
  """The same, where the outputs are not to be shown."""


class LaterCallAccepted(Fact):
  """After the traces had parted, the target took a call that the reference rejects."""


class LaterDtypesDiffer(Fact):
  """After the traces had parted, the outputs of a call had other dtypes on the target."""

  expected: tuple[str, ...]
  actual: tuple[str, ...]


# The details of an outcome.


class ReferenceCallFailed(Fact):
  """A call failed on the reference. `failure.bad_call` says whether the function is to blame."""

  backend_name: str
  function: TraceFunctionName
  call: CallInTrace
  failure: Failure


class FunctionRaisedOnReference(Fact):
  """The trace function itself raised, as it ran on the reference."""

  function: TraceFunctionName
  error: TraceFunctionError


class TargetDisagrees(Fact):
  """The first output on which a target differs from the reference.

  Attributes:
    path: Where it is in the call's result.
    difference: How it differs.
    inputs_differed: The call's inputs were within the tolerance of each other, but not equal.
  """

  backend_id: str
  reference_name: str
  call: CallInTrace
  path: str
  difference: tuple[Statement, ...]
  inputs_differed: bool


class TargetCallFailed(Fact):
  """A call gave no result on a target."""

  backend_id: str
  call: CallInTrace
  failure: Failure


class TargetDidNotCompile(Fact):
  """Under `--compile_only`, a target could not compile for the call of this signature."""

  backend_id: str
  signature: str
  failure: Failure


class TargetAcceptedRejectedCall(Fact):
  """A target took a call that the reference rejects. `response` is what it did with it."""

  backend_id: str
  reference_name: str
  call: CallInTrace
  response: Fact
  rejection: Statement


class TracesPart(Fact):
  """The call, from 1, after which two traces cannot be compared, and why."""

  call_number: int
  why: Statement


class UnequalTreatment(Fact):
  """The trace function gave a target other inputs, or other calls, than the reference.

  Attributes:
    evidence: Where the traces part, or what the function raised on this target alone.
  """

  backend_id: str
  function: TraceFunctionName
  inputs_differ: bool
  evidence: TracesPart | TraceFunctionError


class DiagnosisCrashed(Fact):
  """The diagnosis raised an error that it did not expect."""

  error: str


class DiagnosisAbandoned(Fact):
  """A failure has no diagnosis."""

  why: Statement


# Notes on an outcome.


class TracesPartLater(Fact):
  """After a mismatch, the traces also part for another reason."""

  parting: TracesPart


class TimingStopped(Fact):
  """A repeat for `--benchmark` raised, so the remaining calls have no times."""

  error: str


# A note with the result of a command.


class SavedTolerancesDiffer(Fact):
  """Two saved traces give the same call different tolerances."""


# Problems: the test fails, and no backend is to blame.


class NoCallReachedBackend(Fact):
  """The trace function ran to its end, but no program ran."""

  function: TraceFunctionName


class CommandComparedNoValues(Fact):
  """No call of a command returns a value or changes a variable."""


class NoTargetRan(Fact):
  """Every target was skipped."""


class FunctionChangedModel(Fact):
  """The trace function changed a part of the model itself, which no compiled program sees."""

  part: Fact


# Warnings: a match proves less than it seems to.


class TraceHasNoValues(Fact):
  """No call of a test returns a value."""


class AllOutputsAreZero(Fact):
  """Every output of the reference is a float that is zero."""


class MethodNeverRan(Fact):
  """A method raised before it reached a program, and the trace function went on."""

  method: str
  failure: Failure


class WeakReferenceOutput(Fact):
  """An output of the reference that too many wrong answers would match."""

  call_number: int
  signature: str
  path: str
  weakness: Fact


class WarningsLeftOut(Fact):
  """How many more warnings about the reference there are."""

  count: int


class EffectNotRead(Fact):
  """A method returns nothing, and no later call reads the variables that it changed."""

  method: str


class CallInputsClipped(Fact):
  """How many input values of a trace lay outside the range of a quantised input."""

  clipped: int
  total: int


class WarningAboutBackend(Fact):
  """A warning that holds for one backend."""

  backend: str
  warning: Statement


# How a run fell short of its end, for the report page.


class RunStillGoing(Fact):
  """The run has not ended. This is also what a run that is killed outright leaves behind."""


class RunCutShort(Fact):
  """The run was ended early: by the signal of this name, or else by an interruption."""

  signal: str | None


class RunLostComparison(Fact):
  """A comparison raised an error of this type, and so has no row on the page."""

  error_type: str
