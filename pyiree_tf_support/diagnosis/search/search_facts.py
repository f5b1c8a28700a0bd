"""What the searches find, as plain data. Elements of tensors are held as they print."""

import dataclasses

from pyiree_tf_support.diagnosis.graph.graph_facts import LoopIteration, Nesting, SourceOp
from pyiree_tf_support.support.facts import Fact, Statement


class WrongOutput(Fact):
  """A wrong result.

  Attributes:
    array: Its type and shape, such as `float32[3]`.
    got: Its worst element, which is at `index`. None if the type or the shape itself is wrong.
    expected: The right element, or else the right type and shape.
  """

  array: str
  expected: str
  got: str | None = None
  index: tuple[int, ...] = ()

  def __str__(self) -> str:
    """The figures, as a message and a reproducer's `report.md` both show them."""
    if self.got is None:
      return f"{self.array}, expected {self.expected}"
    where = f" at {list(self.index)}" if self.index else ""
    return f"{self.array}{where}: {self.got}, expected {self.expected}"


@dataclasses.dataclass(frozen=True)
class OperandStart:
  """An op's input, such as `float32[3]`, by its first elements."""

  array: str
  elements: tuple[str, ...]
  has_more: bool


@dataclasses.dataclass(frozen=True)
class OperandElement:
  """An elementwise op's input, by the element that went into the worst one of the result."""

  array: str
  element: str


@dataclasses.dataclass(frozen=True)
class OpaqueOperand:
  """An op's input that is no array, such as a tensor list."""

  dtype: str


ShownOperand = OperandStart | OperandElement | OpaqueOperand


@dataclasses.dataclass(frozen=True)
class BlamedOp:
  """An op that was confirmed to go wrong.

  Attributes:
    compiled_with: The other ops that it takes, if it is right alone.
    was_probed: It was given whole numbers, since the trace's own values could not settle it.
    output: What it gave, unless it gave nothing.
  """

  op: SourceOp
  place: Nesting
  compiled_with: tuple[SourceOp, ...]
  was_probed: bool
  operands: tuple[ShownOperand, ...]
  output: WrongOutput | None


class OpsUnchecked(Fact):
  """The ops of a call could not be checked one by one."""

  why: Statement


@dataclasses.dataclass(frozen=True)
class CloseCall:
  """How one backend chose: it had `first` against `second`, which are `gap` apart."""

  backend: str
  first: str
  second: str
  gap: float
  choice: str


class TippedChoice(Fact):
  """An op is right on both sides, and chooses otherwise since its operands differ a little.

  Attributes:
    differing, size: How many of how many choices differ.
    index: That of the first which does.
    sides: How the reference and the target chose there.
  """

  op: SourceOp
  place: Nesting
  differing: int
  size: int
  index: tuple[int, ...]
  sides: tuple[CloseCall, ...]


def is_in_a_loop(place: Nesting) -> bool:
  return any(isinstance(each, LoopIteration) for each in place)


class SwappedOutputs(Fact):
  """What was taken for the output `taken_for` is much nearer to the reference's `near`."""

  taken_for: str
  near: str
