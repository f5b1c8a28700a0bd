"""Ops and their places in a graph as plain data, for facts to hold."""

import dataclasses
import os

from pyiree_tf_support.support.facts import Fact

# The error for a random op gives this advice, and so do the words of several facts.
TRAINING_HINT = (
  "That looks like {layer} left on with training=True. Call the layer with training=False, or "
  "without that argument"
)


@dataclasses.dataclass(frozen=True)
class SourceOp:
  """An op of the user's model.

  Attributes:
    source: The user's `file:line`.
    layer: Its Keras layer, such as `Dense 'head'`.
  """

  type: str
  name: str
  source: str | None = None
  layer: str | None = None

  @property
  def located(self) -> str:
    """Its name with its line, such as `Pow 'head/pow' at model.py:41`."""
    op = f"{self.type} '{self.name}'"
    if not self.source:
      return op
    if self.source.startswith(os.getcwd() + os.sep):
      return f"{op} at {os.path.relpath(self.source)}"
    return f"{op} at {self.source}"


@dataclasses.dataclass(frozen=True)
class LoopIteration:
  """One pass through the op `loop`. They count from 1."""

  loop: str
  number: int


@dataclasses.dataclass(frozen=True)
class TakenBranch:
  """The branch that the op `conditional` took. For an `If`, index 0 is the false one."""

  conditional: str
  index: int
  is_if: bool


# The loops and branches around an op, outermost first.
Nesting = tuple[LoopIteration | TakenBranch, ...]


class LeftInTraining(Fact):
  """A method is random, since `op` belongs to a kind of `layer` that is so only in training."""

  method: str
  op: str
  layer: str
