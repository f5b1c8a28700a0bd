"""The reasons to doubt that a difference is rounding, although no fault was shown."""

import enum

from pyiree_tf_support.support.facts import Fact


class OutputTrouble(enum.Enum):
  NOT_COMPARABLE = enum.auto()
  NOT_FINITE_ON_ONE_SIDE = enum.auto()
  OTHER_SHAPE_IN_FLOAT64 = enum.auto()
  TARGET_TOO_FAR = enum.auto()
  REFERENCE_TOO_FAR = enum.auto()
  ILL_CONDITIONED = enum.auto()
  SMALL_ELEMENTS_LOST = enum.auto()
  WORSE_WHEN_FUSED = enum.auto()


class OutputDoubt(Fact):
  """An output, such as `output['logits']`, whose difference may not be rounding."""

  trouble: OutputTrouble
  output: str
  call: str


class VariableDoubt(Fact):
  """A call has left a variable further from float64 than rounding goes."""

  variable: str
  call: str


class OpTrouble(enum.Enum):
  NO_FLOAT64_KERNEL = enum.auto()
  SUM_TOO_LONG = enum.auto()
  SUM_OFF = enum.auto()
  FUNCTION_OFF = enum.auto()
  RIGHT_WHEN_RUN_AGAIN = enum.auto()
  # With these two the op has more than one right result.
  ANY_ORDER = enum.auto()
  TIPPED_QUOTIENT = enum.auto()


class OpDoubt(Fact):
  """An op that could be neither blamed nor cleared."""

  trouble: OpTrouble
  op: str


class OwnGenerator(Fact):
  """An op draws random numbers, from a generator that each backend may choose.

  Attributes:
    training_layer: The kind of layer that seems to have been left in training mode, if any.
  """

  op: str
  training_layer: str | None


class UndefinedCast(Fact):
  """A cast is given numbers that its result's `dtype` cannot hold."""

  op: str
  dtype: str
