"""The figures behind each objection, and the way out of it, with no terms of ours.

A kind that is not registered here has plain words already, in the files of `words/`.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

from pyiree_tf_support.diagnosis import detection_facts as boxes
from pyiree_tf_support.diagnosis import embedding_facts as embeddings
from pyiree_tf_support.diagnosis import mask_and_token_facts as masks
from pyiree_tf_support.diagnosis import reference_facts, regression_facts, runtime_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.reports.key_figures import relative_error
from pyiree_tf_support.reports.metrics_table import formatted
from pyiree_tf_support.reports.words import objections, references
from pyiree_tf_support.reports.words.brief.names import listed, quoted, short
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.values import text
from pyiree_tf_support.values.classes import LostClass

# Each missed requirement takes about a line, and the headline's cause must stay in sight.
_MOST_REQUIREMENTS = 3


@functools.singledispatch
def evidence_for(objection: facts.Objection, other: str) -> str:
  """Returns a clause with an objection's figures. `other` is the word for the reference."""
  fields = vars(objection)
  named = {key: quoted(fields[key]) for key in ("input", "output") if fields.get(key)}
  return sentence(dataclasses.replace(objection, **named))  # type: ignore[arg-type]


@functools.singledispatch
def way_out_of(objection: facts.Objection) -> str | None:
  """Returns what the user can do about an objection, if there is anything to say."""
  return objections.advice_on(objection)


def _error(snr_db: float) -> str:
  return f"a relative error of {relative_error(snr_db)} (SNR {snr_db:z.1f} dB)"


def _missed(missed: facts.MissedLimit, other: str) -> str:
  """Words a default limit that is missed."""
  output = quoted(missed.output)
  value, limit = objections.value_and_limit(missed)
  if missed.metric == "snr_db":
    return (
      f"{output} has a relative error of {relative_error(missed.value)} (SNR {value}), and the "
      f"limit is {relative_error(missed.limit)} ({limit})"
    )
  if missed.metric == "top1_agreement":
    return f"{output} picks the {other}'s class {value} of the time, and {limit} is needed"
  if missed.metric == "agreement":
    return f"{value} of the values of {output} equal the {other}'s, and {limit} must"
  return _missed_as_stated(missed)


def _missed_as_stated(missed: facts.MissedLimit) -> str:
  return f"the {objections.missed_limit(missed._replace(output=quoted(missed.output)))}"


@evidence_for.register
def _unmet(fact: facts.UnmetRequirements, other: str) -> str:
  named = [_missed_as_stated(each) for each in fact.missed]
  more = len(named) - _MOST_REQUIREMENTS
  return "; ".join(named[:_MOST_REQUIREMENTS]) + (f"; and {more:,} more" if more > 0 else "")


def _classes(lost: Sequence[LostClass], kept: str) -> str:
  return listed(
    [f"{short(each.name)} ({kept} {each.kept:,} of {each.samples:,} samples)" for each in lost]
  )


@evidence_for.register
def _lost_classes(fact: facts.OutputLostClasses, other: str) -> str:
  return f"{quoted(fact.output)} has lost {_classes(fact.lost, 'kept in')}"


@evidence_for.register
def _never_right(fact: reference_facts.ClassesNeverRight, other: str) -> str:
  return f"{quoted(fact.output)} has lost {_classes(fact.lost, 'right in')}"


@evidence_for.register
def _below_limits(fact: facts.BelowMetricFloors, other: str) -> str:
  by_weight = sorted(fact.missed, key=lambda each: each.metric == "snr_db")
  return "; ".join(_missed(each, other) for each in by_weight)


@evidence_for.register
def _below_centred(fact: facts.BelowCentredFloor, other: str) -> str:
  return (
    f"the error of {quoted(fact.output)} is {relative_error(fact.snr_db)} of how much its values "
    f"vary between samples, and the limit is {relative_error(fact.floor_db)}"
  )


@evidence_for.register
def _accuracy_dropped(fact: facts.AccuracyDropped, other: str) -> str:
  return (
    f"the accuracy of {quoted(fact.output)} falls from {fact.reference_accuracy:.1%} to "
    f"{fact.accuracy:.1%}, by more than chance"
  )


@way_out_of.register
def _own_limit(fact: facts.BelowAFloor) -> None:
  """`limits.py` has one piece of advice for all of these together."""


@evidence_for.register
def _beyond_float32(fact: facts.BelowFloat32Floor | facts.LossOnOtherPixels, other: str) -> str:
  return f"{_missed(fact.missed, other)} for a float32 file"


@way_out_of.register
def _may_be_stale(fact: facts.BelowFloat32Floor) -> str:
  return "The file may be stale: convert it again, and put its source before it to compare weights."


@evidence_for.register
def _few_far_off(fact: facts.FewSamplesFarOff, other: str) -> str:
  return (
    f"only {fact.differing:,} of {fact.samples:,} samples differ, but through them "
    f"{_missed(fact.missed, other)} for a float32 file"
  )


@evidence_for.register
def _drifts(fact: facts.DriftsApart, other: str) -> str:
  return (
    f"the first {fact.agreeing:,} samples agree, but in all {_missed(fact.missed, other)} for a "
    "float32 file"
  )


@way_out_of.register
def _rounding_or_stale(fact: facts.FewSamplesFarOff | facts.DriftsApart) -> str:
  return "Rounding can do that, and so can a stale weight. To tell which, put its source before it."


@evidence_for.register
def _offset(fact: facts.OffsetHidesALoss, other: str) -> str:
  return (
    f"the error of {quoted(fact.output)} is {relative_error(fact.snr_db)} of how much its values "
    f"vary between samples, and the limit is {relative_error(fact.floor_db)} for a float32 file"
  )


@evidence_for.register
def _float_files(fact: reference_facts.FloatFilesDiffer, other: str) -> str:
  return (
    f"both files are in float32 and have the same weights, yet {quoted(fact.output)} has "
    f"{_error(fact.snr_db)}"
  )


@evidence_for.register
def _on_generated_inputs(fact: facts.LossOnGeneratedInputs, other: str) -> str:
  return f"on generated inputs, {evidence_for(fact.loss, other)}"


@evidence_for.register
def _quantised_and_made_up(fact: facts.NeedsRealSamples, other: str) -> str:
  return "a quantised file is accurate only on data like that which it was calibrated on"


@evidence_for.register
def _rounding_apart(fact: runtime_facts.MayBeRoundingApart, other: str) -> str:
  return f"{evidence_for(fact.loss, other)}. Right kernels that round otherwise can do that too"


@way_out_of.register
def _needs_requirement(fact: facts.NeedsRequirement) -> str:
  return (
    f"Make sure that the file is up to date. Only then, set a limit on {fact.metric} with "
    "--require."
  )


@way_out_of.register
def _needs_accuracy(fact: reference_facts.AccuracyNotRequired) -> str:
  limit = math.floor(100 * fact.accuracy) / 100
  return f"Say what is good enough: add --require accuracy={limit:g} or the like."


@way_out_of.register
def _more_time(fact: facts.ExaminationUnfinished) -> str:
  return "Run it again. If it ran out of time, raise --diagnosis_timeout."


@evidence_for.register
def _worse_than_before(fact: reference_facts.WorseThanBefore, other: str) -> str:
  drops = listed([references.fall(drop) for drop in fact.drops])
  return f"the accuracy of {quoted(fact.output)} drops by more than chance {drops}"


# The tasks.


@evidence_for.register
def _metric_fell(fact: task_facts.TaskMetricFell, other: str) -> str:
  before, after = formatted(fact.metric, fact.before), formatted(fact.metric, fact.after)
  return (
    f"the {fact.metric} of {quoted(fact.output)} goes from {before} to {after}, by more than chance"
  )


@evidence_for.register
def _metric_not_required(fact: task_facts.TaskMetricNotRequired, other: str) -> str:
  return f"the {sentence(dataclasses.replace(fact, output=quoted(fact.output)))}"


@evidence_for.register
def _boxes_out_of_place(fact: boxes.BoxesOutOfPlace, other: str) -> str:
  return (
    f"on the {other}'s boxes its average precision is {fact.precision:.2f}, and {fact.floor:g} is "
    "needed"
  )


@evidence_for.register
def _recall_dropped(fact: embeddings.RecallDropped, other: str) -> str:
  return (
    f"the recall@1 of {quoted(fact.output)} falls from {fact.reference_recall:.1%} to "
    f"{fact.recall:.1%}, by more than chance"
  )


@evidence_for.register
def _masks_far_off(fact: masks.MasksFarOff, other: str) -> str:
  return (
    f"the masks of {quoted(fact.output)} overlap the {other}'s with a mean IoU of {fact.miou:.3f}, "
    f"and {fact.floor:g} is needed"
  )


@evidence_for.register
def _masks_or_text(fact: masks.MasksOrTextWorse, other: str) -> str:
  return (
    f"the {fact.metric} of {quoted(fact.output)} goes from {fact.reference:.4g} to "
    f"{fact.value:.4g}, by more than chance"
  )


@evidence_for.register
def _generations(fact: masks.GenerationsPartEarly, other: str) -> str:
  return (
    f"{fact.same:.1%} of its generations equal the {other}'s. They part at {fact.rate:.1%} of the "
    f"tokens, and the limit is {fact.limit:.0%}"
  )


@evidence_for.register
def _columns_far_off(fact: regression_facts.ColumnsBelowFloor, other: str) -> str:
  worst = min(fact.missed, key=lambda fit: fit.r2)
  which = (
    "" if len(fact.missed) == 1 else f", the worst of {text.count(len(fact.missed), 'column')},"
  )
  return (
    f"{_column(fact.output, worst.column)}{which} follows the {other} with an r2 of "
    f"{worst.r2:.3g}, and {fact.floor:g} is needed"
  )


@evidence_for.register
def _column_error_grew(fact: regression_facts.ColumnErrorGrew, other: str) -> str:
  return (
    f"the RMSE of {_column(fact.output, fact.column)} rises from {fact.reference_rmse:.3g} to "
    f"{fact.rmse:.3g}, by more than chance"
  )


def _column(output: str, column: int | None) -> str:
  return quoted(output) if column is None else f"column {column} of {quoted(output)}"
