"""The ways in which a file falls short of the pass rule, each by a plain name."""

from collections.abc import Sequence
from typing import NamedTuple

from pyiree_tf_support.diagnosis import detection_facts as boxes
from pyiree_tf_support.diagnosis import embedding_facts as embeddings
from pyiree_tf_support.diagnosis import mask_and_token_facts as masks
from pyiree_tf_support.diagnosis import reference_facts, regression_facts, runtime_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.overflow_facts import OverflowsNotRuledOut
from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.reports.answer import VERDICT_LABELS


class Shortfall(NamedTuple):
  """A label for a table's cell, and a clause for a headline."""

  label: str
  cause: str


TOO_MUCH_LOSS = Shortfall("too much loss", "its answers are too far off")
BADLY_CALIBRATED = Shortfall("badly calibrated", "it is badly calibrated for these samples")
LOST_TO_QUANTIZATION = Shortfall(TOO_MUCH_LOSS.label, "it loses too much to quantisation")
LOST_TO_ROUNDING = Shortfall(TOO_MUCH_LOSS.label, "it loses too much to rounding")

_IN_DOUBT = Shortfall("not shown right", "these samples do not show that it is right")
_LOST_CLASS = Shortfall("lost class", "it has lost a class")
_LOST_PART = Shortfall("lost channel", "it has lost a part of an output")
_WORSE_SCORE = Shortfall("worse score", "it does much worse on the labels")
_WORSE_THAN_BEFORE = Shortfall("worse than before", "it is worse than the old model")
_OTHER_STATE = Shortfall("wrong state", "it does not keep state as the model does")
_NO_REQUIREMENT = Shortfall("no requirement", "nothing says how good is good enough")
_AT_CHANCE = Shortfall("only guesses", "it does no better on the labels than a guess")
_DULL_OUTPUTS = Shortfall("constant outputs", "its outputs hardly vary on these samples")
_FEW_SAMPLES = Shortfall("too few samples", "these samples are too few to tell")
_MADE_UP = Shortfall("needs real samples", "it needs real samples, and was given none")
_MAY_OVERFLOW = Shortfall("may overflow", "it may overflow in float16")
_MAY_BE_STALE = Shortfall("beyond rounding", "it differs by more than rounding usually does")

_BY_KIND: dict[type[facts.Objection], Shortfall] = {
  facts.OneSidedNan: Shortfall("NaN or infinity", "only one side gives NaN or an infinity"),
  facts.MostlyNan: Shortfall("mostly NaN", "most values of an output are NaN on both sides"),
  facts.StateNeverVaried: Shortfall("state not fed back", "it was tested in one state only"),
  facts.KeepsState: _OTHER_STATE,
  facts.LacksState: _OTHER_STATE,
  facts.AnswersAtRandom: Shortfall("random answers", "its answers change from call to call"),
  facts.ExaminationUnfinished: Shortfall("not examined", "its examination did not finish"),
  facts.NeedsRequirement: Shortfall("unexplained loss", "it differs, and nothing explains why"),
  facts.OutputsConfirmNothing: _DULL_OUTPUTS,
  facts.TooSmallToTell: Shortfall("tiny outputs", "an output is too small to judge"),
  facts.UnmetRequirements: Shortfall("missed requirement", "it misses a requirement of yours"),
  facts.OutputLostClasses: _LOST_CLASS,
  facts.OutputLostChannels: _LOST_PART,
  facts.AccuracyDropped: Shortfall("lower accuracy", "it is much less accurate"),
  facts.BelowFloat32Floor: _MAY_BE_STALE,
  facts.FewSamplesFarOff: Shortfall("a few far off", "it is far off on a few samples"),
  facts.DriftsApart: Shortfall("drifts apart", "it drifts off as the samples go on"),
  facts.OffsetHidesALoss: _MAY_BE_STALE,
  facts.LossOnOtherPixels: Shortfall("other pixels", "the images are not read as when recorded"),
  facts.LossOnGeneratedInputs: _MADE_UP,
  facts.OutOfRangeOnGeneratedInputs: _MADE_UP,
  facts.NeedsRealSamples: _MADE_UP,
  facts.FarOffUnexplained: _MAY_OVERFLOW,
  OverflowsNotRuledOut: _MAY_OVERFLOW,
  reference_facts.FloatFilesDiffer: _MAY_BE_STALE,
  reference_facts.OtherFloatFunction: Shortfall("other ops", "it computes something else"),
  reference_facts.ClassesInOtherOrder: Shortfall("class order", "it names its classes otherwise"),
  reference_facts.PixelsScaledOtherwise: Shortfall("other scaling", "it asks for other pixels"),
  reference_facts.AccuracyNotRequired: _NO_REQUIREMENT,
  reference_facts.ClassesNeverRight: _LOST_CLASS,
  reference_facts.WorseThanBefore: _WORSE_THAN_BEFORE,
  runtime_facts.RuntimeInDoubt: Shortfall("runtime not tested", "this says nothing of the runtime"),
  runtime_facts.OutputsShowNoKernel: _DULL_OUTPUTS,
  runtime_facts.MayBeRoundingApart: Shortfall("may be rounding", "it differs from itself on cpu"),
  task_facts.TaskMetricNotRequired: _NO_REQUIREMENT,
  task_facts.ClassifiesAtChance: _AT_CHANCE,
  task_facts.TaskMetricFell: _WORSE_THAN_BEFORE,
  task_facts.TaskClassesFell: _LOST_CLASS,
  task_facts.TaskDropUnknown: _FEW_SAMPLES,
  boxes.DetectorLostClasses: _LOST_CLASS,
  boxes.DetectorInventsClasses: Shortfall(
    "false detections", "it finds objects that are not there"
  ),
  boxes.TooManyBoxesDiffer: Shortfall("other boxes", "too many of its boxes differ"),
  boxes.BoxesOutOfPlace: Shortfall("misplaced boxes", "its boxes are out of place"),
  boxes.MapDropped: _WORSE_SCORE,
  boxes.NothingDetected: Shortfall("nothing detected", "there were no detections to compare"),
  boxes.BoxesMissTheLabels: _AT_CHANCE,
  embeddings.NoNeighborsToRank: _FEW_SAMPLES,
  embeddings.ClassesScattered: _LOST_CLASS,
  embeddings.NeighborsAtChance: _AT_CHANCE,
  embeddings.RecallDropped: _WORSE_SCORE,
  masks.MasksOrTextWorse: _WORSE_SCORE,
  masks.TooFewGenerations: _FEW_SAMPLES,
  masks.PositionsLost: Shortfall("lost position", "it has lost a position of the sequence"),
  regression_facts.LostColumns: Shortfall(
    "lost quantity", "it has lost a quantity that it predicts"
  ),
  regression_facts.ColumnsNoBetterThanMean: _AT_CHANCE,
  regression_facts.ColumnErrorGrew: _WORSE_SCORE,
}


def shortfall_of(objection: facts.Objection, other: str) -> Shortfall:
  """Returns an objection's name. `other` is the word for the reference, such as `source`."""
  if isinstance(objection, facts.WrongModel):
    return _wrong_model(objection, other)
  return _BY_KIND.get(type(objection), _IN_DOUBT if objection.is_doubt else TOO_MUCH_LOSS)


def _wrong_model(fact: facts.WrongModel, other: str) -> Shortfall:
  label = VERDICT_LABELS[fact.verdict]
  if fact.verdict == Verdict.FAULT:
    return Shortfall(label, "it is computed wrongly, which is a bug in the runtime or the compiler")
  if fact.verdict == Verdict.OVERFLOW:
    return Shortfall(label, "a value overflows in half precision (float16)")
  if fact.verdict == Verdict.UNDERFLOW:
    return Shortfall(label, "a value underflows in half precision (float16)")
  if fact.weights == Weights.DIFFERENT:
    return Shortfall("wrong weights", f"its weights are not the {other}'s")
  return Shortfall(label, f"it is not the same model as the {other}")


def leading(
  objections: Sequence[facts.Objection], verdict: Verdict | None, other: str
) -> Shortfall:
  """Returns what a headline says: the cause behind the first objection, if that is known."""
  first = objections[0]
  own = shortfall_of(first, other)
  if first.is_doubt or isinstance(first, facts.WrongModel):
    return own
  if verdict == Verdict.CALIBRATION:
    return BADLY_CALIBRATED
  if own == TOO_MUCH_LOSS and verdict == Verdict.QUANTIZATION:
    return LOST_TO_QUANTIZATION
  if own == TOO_MUCH_LOSS and verdict == Verdict.ROUNDING:
    return LOST_TO_ROUNDING
  return own
