"""What the examination of a file finds on a runtime that computes in half precision."""

import dataclasses
import enum
from typing import Self

from pyiree_tf_support.diagnosis.quantization.examination_facts import PlacedOp
from pyiree_tf_support.support.facts import Fact


class Holder(enum.Enum):
  """What holds a value that float16 cannot."""

  INPUT = enum.auto()
  CONSTANT = enum.auto()
  RESULT = enum.auto()
  INSIDE = enum.auto()  # A step of the op that no tensor shows, such as a sum.


class OutOfRange(Fact):
  """An op has a value that is too large for float16, or else too small.

  Attributes:
    op: Its index.
    value: What it is in float32. `INSIDE` an op it is a bound, and in a loop it is None.
      It is None too for an `INPUT` that is not to be shown.
  """

  op: int
  holder: Holder
  value: float | None
  is_too_large: bool = True


class OnlyHalfRounding(Fact):
  """A file is right in float32, and half precision only rounds its answers.

  Attributes:
    ops_checked: Each op was seen on the runtime, and not only the answers.
  """

  ops_checked: bool


class BeyondHalfRounding(Fact):
  """The runtime's answers are further from the file's own in float32 than half precision goes."""


class FarOffInHalfPrecision(Fact):
  """The answers are too far off to be taken for rounding, and the file cannot be examined."""

  why: str


class SpoiledByRange(Fact):
  """The first op at which a value that float16 cannot hold spoils the answers.

  Attributes:
    is_simulated: It was found by rounding float32 values, and not seen on the runtime.
  """

  op: PlacedOp
  what: OutOfRange
  is_simulated: bool

  def without_input_values(self) -> Self:
    if self.what.holder != Holder.INPUT or not self.what.is_too_large:
      return self
    return dataclasses.replace(self, what=dataclasses.replace(self.what, value=None))
