"""What the inquiry into a refused model finds."""

from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.support.facts import Fact, Statement


class RefusedOps(Fact):
  """Ops of one kind that are each refused, or several that are refused only `together`.

  Attributes:
    is_fault: The tool takes each of them alone.
    retyped: Each dtype that is the cause, with one in which they are accepted.
    tool_says: The tool's message on them, where it is not the one for the whole model.
  """

  ops: tuple[SourceOp, ...]
  together: bool
  is_fault: bool
  retyped: tuple[tuple[str, str], ...]
  tool_says: str | None


class RestOfTheModel(Fact):
  """Whether all the other ops were seen to be accepted, and any error that ended the search."""

  is_accepted: bool
  stopped_by: str | None


class UnconfirmedOps(Fact):
  """The ops that a tool's message names, and `why` they were not confirmed."""

  ops: tuple[SourceOp, ...]
  why: Statement


class AcceptedInDtypes(Fact):
  """The whole model has compiled and run with these dtypes in the place of its unusual ones."""

  dtypes: tuple[str, ...]


class AcceptedWithFlag(Fact):
  """The whole model has compiled and run with a flag."""

  flag: str


class NoWayOut(Fact):
  """No flag gets the model accepted. `other_messages` has each that changes the tool's message."""

  other_messages: tuple[tuple[str, str], ...]


class FirstRefusalOnly(Fact):
  """A reproducer shows only the first of several refusals."""
