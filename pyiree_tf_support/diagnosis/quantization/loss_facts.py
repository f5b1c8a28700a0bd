"""What is found on a quantised file's loss: bad calibration, ordinary loss, and advice.

A `place` is None for an op of the file that has no counterpart in the source. With no source,
it is the file's own op.
"""

import dataclasses
import enum

from pyiree_tf_support.backends.core.opened_file import Span
from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo
from pyiree_tf_support.support.facts import Fact


class UsualScaling(enum.Enum):
  """The usual ways to scale an image, each with the range that it gives."""

  BYTES = (0, 255)
  ZERO_TO_ONE = (0, 1)
  MINUS_ONE_TO_ONE = (-1, 1)
  IMAGENET = (-2.12, 2.64)
  BYTES_LESS_MEAN = (-124, 151)


class CalibratedOnOtherScaling(Fact):
  """An input's range is that of one usual scaling, and its samples have another."""

  calibration: UsualScaling
  samples: UsualScaling


class CalibratedOnOtherSizes(Fact):
  """The largest value in calibration was `ratio` times that of the samples."""

  ratio: float


class CalibratedOnSwappedInputs(Fact):
  """Each of two inputs has the range that the other needs."""

  first: str
  second: str


class CalibrationSlip(enum.Enum):
  """What may have been wrong with the calibration data."""

  DIVIDED_TWICE = enum.auto()
  NOT_DIVIDED = enum.auto()
  ALL_ZERO = enum.auto()
  OTHER_CENTRE = enum.auto()
  TOO_LITTLE_OR_UNLIKE = enum.auto()
  LACKS_THE_LOST_CLASS = enum.auto()
  ONLY_ZERO_STATE = enum.auto()


class LikelySlip(Fact):
  """A guess at what was wrong with the calibration data, which has no figures."""

  slip: CalibrationSlip


class InheritedRange(Fact):
  """An op clips its result because the converter gives that the range of an input."""

  op_type: str


@dataclasses.dataclass(frozen=True)
class RangeMisfit:
  """A range that does not suit the samples: that of an input, or else of the result at `place`.

  Attributes:
    clipped: The share of the values that lie outside it.
    likely_cause: One of the facts above.
  """

  input_name: str | None
  place: SourceOp | CompiledOp | None
  stored: Span
  needed: Span
  clipped: float
  likely_cause: Fact


class BadCalibration(Fact):
  """The file's ranges do not suit the samples.

  Attributes:
    snr_db: The file's signal-to-noise ratio, on so many `samples`.
    recalibrated_snr_db: That of a file that was calibrated on them, if one could be made.
    has_lost_samples: Some were chosen for being of a lost class, so they are no fair draw.
    misfit: The range that is most to blame.
    is_spread: Such a range was looked for, and none stands out.
  """

  snr_db: float
  recalibrated_snr_db: float | None
  samples: int
  has_lost_samples: bool
  misfit: RangeMisfit | None = None
  is_spread: bool = False


class StillLost(Fact):
  """A file that was calibrated on the samples has lost channels of these outputs too.

  Attributes:
    is_drowned: Far larger channels set the size of their error.
  """

  outputs: tuple[str, ...]
  is_drowned: bool


class QuantizedIds(Fact):
  """The ids that a lookup takes are rounded to a multiple of `step`.

  An id that is off by one reads an unrelated row of the table, so no such error is small.
  """

  place: SourceOp | CompiledOp | None
  step: float


class SharedScale(Fact):
  """Small channels of an output are lost, since far larger values set the scale that they share.

  Attributes:
    channels: Their places along an axis, or in the flattened output if they `are_elements`.
    size: The root mean square of the worst one's signal.
    step: The distance between the values that the output can hold.
    has_16_bits: The output has those already.
  """

  output: str
  channels: tuple[int, ...]
  are_elements: bool
  size: float
  step: float
  has_16_bits: bool


class OrdinaryLoss(Fact):
  """Nothing is wrong with the file, as far as so many `calls` show."""

  calls: int
  were_ranges_checked: bool
  held_to: HeldTo = HeldTo.SOURCE


@dataclasses.dataclass(frozen=True)
class CostlyOp:
  """An op with a notable `share` of the loss.

  Attributes:
    is_at_input: It only converts what the op at `place` takes.
    span: The range of its result, if that is quantised.
  """

  share: float
  place: SourceOp | CompiledOp | None
  is_at_input: bool
  span: Span | None
  inherited: InheritedRange | None


class SourcesOfLoss(Fact):
  """The ops that cause the most loss, the costliest first. There are none if it is spread out.

  Attributes:
    ranges_only: The shares are of the loss that a calibration can change.
  """

  ops: tuple[CostlyOp, ...]
  ranges_only: bool = False


class ConversionAdvice(Fact):
  """A way to convert with less loss.

  Attributes:
    scheme: That of a `Remedy`.
    code: The backend's Python for it.
    snr_db, advised_snr_db: The file's signal-to-noise ratio, and that of a file made in this way.
    error: The message of what kept that from being measured.
    is_of_lost_part: The figures are those of the channels that the file has lost.
  """

  scheme: str
  code: str
  snr_db: float
  advised_snr_db: float | None = None
  error: str | None = None
  is_of_lost_part: bool = False


class AdvisedFile(Fact):
  """A file that was built as the advice says, and was kept. It gave `snr_db` on so many `calls`."""

  path: str
  size_bytes: int
  snr_db: float
  calls: int


class UntriedAdvice(Fact):
  """A way to convert that may lose less. It cannot be tried with no source, or with variables.

  Attributes:
    scheme: That of a `Remedy`.
    in_float: The names of the results of the ops to keep in float.
  """

  scheme: str
  in_float: tuple[str, ...]
  has_variables: bool = False


class NoConversionAdvice(Fact):
  """No way that was tried does better, or an `error` with this message stopped the search."""

  error: str | None = None
