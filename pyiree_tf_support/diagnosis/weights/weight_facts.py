"""What the comparison of weights finds, besides the differences of `files/differences.py`."""

import dataclasses
import enum

from pyiree_tf_support.diagnosis.files.differences import FilePlace
from pyiree_tf_support.support.facts import Fact, Statement


@dataclasses.dataclass(frozen=True)
class WeightDoubt:
  """One thing that keeps the weights from being confirmed, but does not show that they differ."""

  place: FilePlace
  what: Statement


class WeightsNotConfirmed(Fact):
  """The weights were compared, and that left some doubts. The reference may be another file."""

  doubts: tuple[WeightDoubt, ...]
  is_against_file: bool = False


class FirstWeightDoubt(Fact):
  """The short form of `WeightsNotConfirmed`, for `Diagnosis.reason`."""

  doubt: WeightDoubt


class WeightsLost(Fact):
  """The file reads these variables, and nothing in it assigns them."""

  variables: tuple[str, ...]


class VariablesUnassigned(Fact):
  """The short form of `WeightsLost`, for `Diagnosis.reason`."""


class NoSuchMethod(Fact):
  """The source has no method of a function's name, so nothing of that function was compared."""


class MethodNotTraced(Fact):
  """The source has a method of a function's name, which does not take that function's inputs."""


class FirstValueDiffers(Fact):
  """A variable starts with another value."""

  how: Fact


class WeightsOnlyInFile(Fact):
  """A layer of the file, with so many weights, has no counterpart in the source."""

  size: int


class OpOnlyInControl(Fact):
  """A fresh conversion of the source has an op with constants that the file lacks."""

  op_type: str


class InnocentCause(enum.Enum):
  """What may have changed a layer's weights without changing the model."""

  UNKNOWN_QUANTISER = enum.auto()
  OPS_NEXT_TO_IT = enum.auto()


class MayBeInnocent(Fact):
  """A difference that does not show the file to be another model."""

  difference: Fact
  cause: InnocentCause
