"""What keeps a diagnosis from finding out more, where there are no figures to go with it."""

import enum

from pyiree_tf_support.support.facts import Fact


class Obstacle(enum.Enum):
  # There is nothing to examine, or no way to.
  NOTHING_FAILED = enum.auto()
  DIFFERENT_STRUCTURES = enum.auto()
  BACKEND_COMPILES_NO_PARTS = enum.auto()
  FILE_HAS_NO_PARTS = enum.auto()
  TOO_MANY_REFUSALS = enum.auto()

  # What was seen proves neither rounding nor a fault.
  TIPPED_COMPARISON = enum.auto()
  ASKED_TO_QUANTISE = enum.auto()
  MAY_ONLY_BE_SLOW = enum.auto()
  FILE_FAR_FROM_FLOAT64 = enum.auto()

  # Something is wrong, but its place is not known.
  FAULT_NOT_REPEATED = enum.auto()
  SPOILED_IN_TRANSIT = enum.auto()
  NO_OP_TO_BLAME = enum.auto()
  NO_PART_REFUSED = enum.auto()
  NO_SOURCE_LINES = enum.auto()


class Hindered(Fact):
  """The diagnosis has met an obstacle."""

  by: Obstacle
