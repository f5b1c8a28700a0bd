"""What a validation finds, as data.

`engine/validation/` finds these and `reports/words/validations.py` words them, so they are defined
below both.

A "line" is one of the five conditions in `docs/pass-rule.md`. A "floor" is a default lower limit
on a metric, and a "requirement" is a limit that the user has stated.
"""

import dataclasses
import enum
from typing import ClassVar, NamedTuple

from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.support.errors import Failure, Status
from pyiree_tf_support.support.facts import Fact, Statement
from pyiree_tf_support.values.channels import LostChannels
from pyiree_tf_support.values.classes import LostClass


class Basis(enum.StrEnum):
  """What a target is held to."""

  SAME_MODEL = "same_model"  # The reference's own outputs.
  RETRAINED = "retrained"  # The reference's accuracy, since its weights are other ones.
  LABELS = "labels"  # The labels, since there is no other reference.


class SampleSpan(NamedTuple):
  """The samples of one call, by the names of its first and its last."""

  first: str
  last: str


class MissedLimit(NamedTuple):
  """A metric of one output that is on the wrong side of a limit."""

  output: str
  metric: str
  value: float
  limit: float
  is_upper: bool


class Objection(Fact):
  """One thing that keeps a target from passing.

  With `is_doubt`, the target is only inconclusive. Without, it was shown to be wrong.
  """

  is_doubt: ClassVar[bool] = False


class Doubt(Objection):
  """Nothing was shown to be wrong, but something could not be shown to be right."""

  is_doubt = True


# Line 1 of the pass rule: it ran, and something was compared.


class OneSidedNan(Objection):
  """In so many samples, only one side has a NaN or an infinity."""

  output: str
  samples: int


class MostlyNan(Doubt):
  """Most values of an output are NaN on both sides."""

  output: str
  uncompared: int
  total: int


class StateNeverVaried(Doubt):
  """An input never varied, and `output` has its shape, as a state's next value would.

  A streaming model takes its state as an input and returns the next one. If that was never fed
  back, the model was tested in one state only.
  """

  input: str
  output: str


class KeepsState(Objection):
  """Only the target's answer changes when a call is repeated."""


class AnswersAtRandom(Objection):
  """Only the target's answer changes when a call is repeated, although it was reset."""


class LacksState(Objection):
  """Only the reference's answer changes when a call is repeated."""


# Line 2: it is this model, on right kernels.


class WrongModel(Objection):
  """The diagnosis is `fault`, `different_model`, `overflow` or `underflow`."""

  verdict: Verdict
  weights: Weights | None
  is_against_file: bool = False


class ExaminationUnfinished(Doubt):
  """The examination crashed or met a limit. `reason` is the diagnosis's own."""

  reason: str | None


class NeedsRequirement(Objection):
  """An output differs, and the weights are not confirmed. `metric` and `limit` are an example."""

  output: str
  metric: str
  limit: float


class OutputsConfirmNothing(Doubt):
  """A file cannot be read, and its outputs are constant or saturated.

  Its answers are then the only evidence for its weights, and other weights could give the same.
  """


class TooSmallToTell(Doubt):
  """An output is within the absolute tolerance, and far off for its size.

  Values that are all far below `atol` match whatever they are, so the match shows nothing.
  """

  output: str


# Line 3: every requirement holds.


class UnmetRequirements(Objection):
  """Limits that the user stated are missed."""

  missed: tuple[MissedLimit, ...]


# Line 4: no part is lost.


class OutputLostClasses(Objection):
  """The target misses these classes too often for chance."""

  output: str
  lost: tuple[LostClass, ...]


class OutputLostChannels(Objection):
  """These channels are drowned in their error. `rank` is that of one sample's output."""

  output: str
  lost: LostChannels
  rank: int


# Line 5: each output that has no requirement clears the floors.


class BelowAFloor(Objection):
  """A floor is missed. If it `may_be_replaced`, a requirement would have taken its place."""

  may_be_replaced: bool = dataclasses.field(kw_only=True)


class BelowMetricFloors(BelowAFloor):
  """The floors on an output's metrics are missed."""

  missed: tuple[MissedLimit, ...]


class BelowCentredFloor(BelowAFloor):
  """An output's signal, less its offset, is too weak for its error.

  Values of 1000 ± 1 with an error of 1 have a good SNR, although the error drowns all that varies.
  """

  output: str
  snr_db: float
  floor_db: float


class AccuracyDropped(BelowAFloor):
  """An output's accuracy has dropped by much, and significantly."""

  output: str
  reference_accuracy: float
  accuracy: float


class BelowFloat32Floor(Objection):
  """An output has lost more than rounding would, though neither side is seen to be quantised."""

  missed: MissedLimit


class FewSamplesFarOff(Doubt):
  """The floor for float32 is missed through a few samples, which may lie on a threshold."""

  missed: MissedLimit
  differing: int
  samples: int


class DriftsApart(Doubt):
  """The floor for float32 is missed by a stream whose first samples were `agreeing`."""

  missed: MissedLimit
  agreeing: int


class OffsetHidesALoss(Doubt):
  """An output clears the floor for float32 only by its offset. Half precision can do that too."""

  output: str
  snr_db: float
  floor_db: float


class LossOnOtherPixels(Doubt):
  """The floor for float32 is missed, on images that were decoded in another way when recorded."""

  missed: MissedLimit


# With no data set.


class LossOnGeneratedInputs(Doubt):
  """A miss on line 4 or 5, for which generated inputs may be to blame."""

  loss: Objection


class OutOfRangeOnGeneratedInputs(Doubt):
  """An overflow or an underflow in half precision, which real samples may never cause."""

  verdict: Verdict
  op_type: str | None


class FarOffUnexplained(Doubt):
  """An answer in half precision is too far off for rounding, and no diagnosis says why."""

  output: str
  sample: str


class NeedsRealSamples(Doubt):
  """The inputs were generated, and the target's activations are quantised.

  Such a file is accurate only on data like that which it was calibrated on.
  """


# What the rule decided.


class Acceptance(Fact):
  """Why a target passes.

  Attributes:
    weights: None if the reference has no weights to compare.
    is_exact: Every element is within the default tolerance.
    has_dropped: A retrained target has a significant drop, which its requirements allow.
    is_against_itself: The reference is the target's own file on `cpu`.
  """

  verdict: Verdict | None
  weights: Weights | None
  is_exact: bool
  basis: Basis = Basis.SAME_MODEL
  has_dropped: bool = False
  is_against_itself: bool = False


class Rejection(Fact):
  """Why a target does not pass.

  Attributes:
    causes: The objections that lead.
    consequences: Those that only follow from them, so that no advice on them would help.
  """

  verdict: Verdict | None
  causes: tuple[Objection, ...]
  consequences: tuple[Objection, ...] = ()


class Ruling(Fact):
  """The whole decision on one target. `remarks` say where to look for its worst samples."""

  target: str
  status: Status
  why: Acceptance | Rejection
  remarks: tuple[Fact, ...] = ()


class FurthestOff(Fact):
  """The sample on which an output has its largest error."""

  output: str
  sample: str
  error: float


class WorstSamplesSaved(Fact):
  """Which samples are in the saved trace, each with the number of its call, from 1."""

  calls: tuple[tuple[int, SampleSpan], ...]


class StreamStartSaved(Fact):
  """The saved trace has the first samples of a stream that carries state."""

  samples: int


# Why a target or a run gave no figures.


class FailedOnSamples(Fact):
  """A target crashed, raised or returned another shape."""

  target: str
  samples: SampleSpan
  failure: Failure


class FailedWithDelegate(Fact):
  """A target runs only without its delegate."""

  target: str
  failure: Failure


class FailedOnlyOnce(Fact):
  """The call on which a target failed was answered when it was made on its own."""


class OutputOfAnotherType(Fact):
  """An output's `aspect`, its `shape` or `dtype`, differs. Each type is like `float32[8,4]`."""

  output: str
  aspect: str
  actual: str
  expected: str


class OutputNotGiven(Fact):
  """A target's answer lacks one of the reference's outputs."""

  output: str


class ReferenceFailedOnSamples(Fact):
  """The reference itself raised."""

  samples: SampleSpan


class EveryOutputEmpty(Fact):
  """A target would have passed with no value compared."""


class ValidationCutShort(Fact):
  """The run was interrupted."""


class TargetLeftUnjudged(Fact):
  """The run ended before a target was judged: by an interruption, or the reference's failure."""

  was_interrupted: bool


# Warnings.


class PassedBadlyCalibrated(Fact):
  """A target passes, and a better calibration would lose less."""

  target: str


class PassedOnBlurredSamples(Fact):
  """A target passes on samples that span only a step or two of its inputs."""

  target: str


class PassedUnconfirmed(Fact):
  """A target passes, and its weights are not confirmed. `reason` is the diagnosis's own."""

  target: str
  reason: str | None = None


class PassedUnexamined(Fact):
  """A target passes, and its diagnosis was undetermined for this reason."""

  target: str
  reason: str | None


class PassedUnexplained(Fact):
  """A target passes on its figures, though its ops in float do not give the right answers."""

  target: str
  reason: str | None


class PassedUndiagnosed(Fact):
  """A target passes though it differs, and no diagnosis was asked for."""

  target: str


class SamplesWereClipped(Fact):
  """Input values lay outside the range of a target's integers."""

  target: str
  clipped: int
  total: int


class GivenSingleSamples(Fact):
  """A target got one sample at a time, after this failure on a batch."""

  target: str
  failure: Failure


class ReferenceNearChance(Fact):
  """The reference's accuracy is no better than with shuffled labels. The flags hint at why.

  With labels alone there is no reference, and `target` is the file that this is said of.
  """

  output: str
  accuracy: float
  has_one_label: bool
  labels_seem_to_count_from_1: bool
  target: str | None = None


class NoDataSetGiven(Fact):
  """The inputs were generated."""


# Notes.


class NoWeightsToCompare(Fact):
  """No weights were compared with the reference's. One that `is_a_file` has some all the same."""

  reference: str
  is_a_file: bool = False


class SignaturesNotRun(Fact):
  """A file has more signatures than were validated."""

  target: str
  names: tuple[str, ...]


class HeldOutForCalibration(Fact):
  """So many samples were calibrated on, and not scored."""

  samples: int


class LabelsFitNoOutput(Fact):
  """The samples came with class numbers that no output could choose from."""


class LabelsAreNoClasses(Fact):
  """The samples came with something else than classes, as those of a regression do."""


class ArraysNotUsed(Fact):
  """Arrays of a data set are neither inputs nor labels."""

  dataset: str
  names: tuple[str, ...]


class IntegersWereScaled(Fact):
  """The least and the greatest integer of an input's dtype became `low` and `high`."""

  input: str
  least: int
  greatest: int
  low: float
  high: float


# Several methods in one report.


class ForOneMethod(Fact):
  """A warning, a problem or a note that holds for one of the methods."""

  method: str
  statement: Statement


class DetailsOfMethod(Fact):
  """The details of one method's outcome."""

  method: str
  details: tuple[Statement, ...]


class SummariesOfMethods(Fact):
  """Each method's name, with the summary of its outcome."""

  summaries: tuple[tuple[str, Statement], ...]
