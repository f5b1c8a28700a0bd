"""What the examination of a file finds on its kernels, and what it has to leave in doubt.

A `place` is None for an op of the file that has no counterpart in the source. With no source,
it is the file's own op.
"""

import dataclasses
import enum
from typing import Self

from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.support.facts import Fact, Statement


class HeldTo(enum.Enum):
  """What a file is examined against."""

  SOURCE = enum.auto()  # A TensorFlow model.
  FILE = enum.auto()  # Another file, whose weights and ops can be read.
  ANSWERS = enum.auto()  # Only the outputs that it should give.
  NOTHING = enum.auto()  # As with labels alone.


@dataclasses.dataclass(frozen=True)
class PlacedOp:
  """The type of an op of the file, and the op of the source that it stands for."""

  type: str
  place: SourceOp | CompiledOp | None


class KernelGivesOtherShape(Fact):
  """A kernel's result has the wrong shape."""

  dtype: str
  shape: tuple[int, ...]
  expected_shape: tuple[int, ...]


class KernelGivesOtherValue(Fact):
  """The worst element of a kernel's result. A value that is no real number is as numpy prints it.

  Attributes:
    inputs: The operands at the same index, if the op goes element by element.
    steps: The error in steps of the result, if that is quantised.
  """

  index: tuple[int, ...]
  actual: float | str
  expected: float | str
  inputs: tuple[float | str, ...] | None
  steps: float | None


class KernelFault(Fact):
  """The runtime computes an op wrongly."""

  op: PlacedOp
  evidence: KernelGivesOtherShape | KernelGivesOtherValue

  def without_input_values(self) -> Self:
    if isinstance(self.evidence, KernelGivesOtherShape):
      return self
    return dataclasses.replace(self, evidence=dataclasses.replace(self.evidence, inputs=None))


class OpenBatchIsStoredAsOne(Fact):
  """A wrong shape is the one stored for an open batch size, which the runtime does not work out."""


class KernelOnItsOwn(Fact):
  """What a faulty kernel does in a file of that one op. What was not tried is None."""

  is_wrong: bool
  is_wrong_without_delegate: bool | None = None


class OtherKernelFaults(Fact):
  """These ops are wrong too."""

  ops: tuple[PlacedOp, ...]


class ExaminationDoubt(Fact):
  """A part of the file could not be examined. Each `why` belongs in `Diagnosis.reason` too."""

  why: Statement


class ShownTensorsChangeAnswers(Fact):
  """The file gives other answers while it shows its tensors than it gave the test."""


class SourceIsNotReference(Fact):
  """The source, run on the file's batches, does not give the reference's answers."""


class NonFiniteOnOneSide(Fact):
  """Only the file, or only the reference, has NaN or an infinity in an output."""

  output: str


class OpHindrance(enum.Enum):
  """Why an op cannot be examined."""

  HIDES_ITS_STEPS = enum.auto()
  STEP_IS_OFF = enum.auto()
  HIDES_ITS_RANGES = enum.auto()
  WEIGHTS_UNEXPLAINED = enum.auto()
  WEIGHTS_UNLIKE_THE_REFERENCES = enum.auto()


class OpNotExamined(Fact):
  """An op could not be held to the source, or to its float twin."""

  op: PlacedOp
  why: OpHindrance


class ExtremeScales(Fact):
  """An op's largest scale is `ratio` times its smallest, which fixed point is not made for."""

  ratio: float


class DelegateInHalfPrecision(Fact):
  """A float op is as far off as half precision leaves it, and runs on the user's delegate."""


class ExcusedKernel(Fact):
  """An op is off, which may be no fault of the kernel's."""

  op: PlacedOp
  excuse: ExtremeScales | DelegateInHalfPrecision


class TwinIsNotReference(Fact):
  """The file's ops in float32 give an `output` that is further off than rounding explains.

  Attributes:
    snr_db: How near it is on that call, if that was measured.
  """

  output: str
  held_to: HeldTo
  snr_db: float | None = None


class OnlyKernelsChecked(Fact):
  """Each op of a file is right, and nothing in it explains how its answers or figures differ."""


class KernelsAreRight(Fact):
  """Each op of a float file is right, and there are no right answers to hold the file to."""


class OpsOnlyRound(Fact):
  """A float file's answers are off only as far as rounding goes."""


class LossIsTheReferences(Fact):
  """A float file is right, and differs only because its reference is quantised."""


class RuntimeDepartsFromTwin(Fact):
  """A float file's ops give the right `output`, and a user's runtime gives another."""

  output: str
