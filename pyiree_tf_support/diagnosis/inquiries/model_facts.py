"""What the inquiries into a compiled model find. A call is named as in `call 2, f(float32[3])`."""

import dataclasses
import enum
from typing import Self

from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.result import Scope
from pyiree_tf_support.diagnosis.search.search_facts import BlamedOp, OpaqueOperand, OperandStart
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Fact, Statement


class RoundingProof(enum.Enum):
  """How much was checked before a difference was put down to rounding."""

  EACH_OP = enum.auto()
  NEAR_AS_TENSORFLOW = enum.auto()  # The quick test for a large model.
  OUTPUTS_ONLY = enum.auto()  # For a file whose ops cannot be seen.


class ExplainedByRounding(Fact):
  """Every difference is rounding."""

  proof: RoundingProof


class Float64Errors(Fact):
  """Each side's largest distance from float64, in the first output that differs."""

  reference: str
  reference_error: float
  target: str
  target_error: float


class LaterFinding(Fact):
  """The traces part at the call `number`, from 1, in more than the values of floats."""

  number: int
  finding: Statement


class TracedApart(Fact):
  """The two sides ran different graphs for a call, as Python arguments can make them do."""

  call: str


class OpRole(enum.Enum):
  """Why a diagnosis names an op."""

  FIRST_FAULTY = enum.auto()
  PERHAPS_QUANTISED = enum.auto()
  CRASHES = enum.auto()
  HANGS = enum.auto()
  FAILS = enum.auto()
  WRONG_ON_THE_WAY = enum.auto()  # It was met while a loop that fails was stepped through.


class NamedCulprit(Fact):
  """An op that goes wrong."""

  role: OpRole
  blamed: BlamedOp

  def without_input_values(self) -> Self:
    operands = tuple(
      each if isinstance(each, OpaqueOperand) else OperandStart(each.array, (), has_more=True)
      for each in self.blamed.operands
    )
    return dataclasses.replace(self, blamed=dataclasses.replace(self.blamed, operands=operands))


class NotRounding(Fact):
  """A wrong value is a fault, although no one op is to blame."""


class NoOpBlamed(Fact):
  """A fault has not been traced to any op."""

  why: Statement


class AddedState(Fact):
  """A call is right on its own, and wrong after calls that should change nothing."""

  call: str


class FaultOfSeveralOps(Fact):
  """A fault shows only when ops are fused, or only in the whole module.

  Attributes:
    ops_checked: Each op was seen to be right on its own.
    ops: The smallest program that shows it, if one was found.
    may_be_misread: The tool reads the user's own SavedModel, and may have lost its weights.
  """

  scope: Scope
  ops_checked: bool
  ops: tuple[SourceOp, ...]
  may_be_misread: bool


class FaultInAnotherCall(Fact):
  """The fault is not in the first call that differs."""

  call: str
  is_earlier: bool


class FailureNotRepeated(Fact):
  """The call did not end with this status when it was made again."""

  status: Status


class SlowOps(Fact):
  """The smallest program that also times out."""

  ops: tuple[SourceOp, ...]


class StepFailed(Fact):
  """A step of the diagnosis has raised `error`, in the backend or else in this library."""

  error: str
  in_backend: bool
