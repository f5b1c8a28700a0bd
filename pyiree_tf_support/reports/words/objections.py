"""The words for each objection to a target of a validation, and the advice that goes with it."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.reports.metrics_table import formatted
from pyiree_tf_support.reports.words.table import sentence, words_for
from pyiree_tf_support.values import text

# How many lost channels or classes are named. More would bury the rest of the line.
_MAX_NAMED = 6
_REAL_SAMPLES = "Give real samples with --dataset."
# For the kinds whose advice does not depend on their figures.
_FIXED_ADVICE: dict[type[facts.Objection], str] = {
  facts.MostlyNan: (
    "Look for NaN or empty cells in the samples, and for inputs outside the model's domain."
  ),
  facts.KeepsState: (
    "The app must reset it before each sample, as reset_all_variables() does. If yours does, say "
    "so with --reset_state."
  ),
  facts.OutputsConfirmNothing: "Give samples on which the outputs vary.",
  facts.TooSmallToTell: "Give the call a smaller atol, to have the difference diagnosed.",
  facts.OutputLostClasses: (
    "Calibrate on samples of every class. To accept such a loss, require worst_class_agreement."
  ),
  facts.OffsetHidesALoss: (
    "A stale file does that, and so does a reference in half precision. If the file is up to date, "
    "say what is enough, as with --require max_error."
  ),
  facts.LossOnOtherPixels: "Install the Pillow that made the recording, or record it again.",
  facts.LossOnGeneratedInputs: _REAL_SAMPLES,
  facts.OutOfRangeOnGeneratedInputs: _REAL_SAMPLES,
  facts.NeedsRealSamples: _REAL_SAMPLES,
}


@functools.singledispatch
def advice_on(objection: facts.Objection) -> str | None:
  """Returns what the user can do about an objection, if there is anything to say."""
  return _FIXED_ADVICE.get(type(objection))


@words_for.register
def _one_sided_nan(fact: facts.OneSidedNan) -> Iterator[str]:
  count = text.count(fact.samples, "sample")
  yield f"{fact.output} has NaN or an infinity on one side alone, in {count}"


@words_for.register
def _mostly_nan(fact: facts.MostlyNan) -> Iterator[str]:
  yield (
    f"{fact.uncompared:,} of the {fact.total:,} values of {fact.output} are NaN on both sides, and "
    "so were not compared"
  )


@words_for.register
def _state_never_varied(fact: facts.StateNeverVaried) -> Iterator[str]:
  yield f"{fact.input} looks like a state that {fact.output} should feed, and it never varied"


@advice_on.register
def _advice_on_state(fact: facts.StateNeverVaried) -> str:
  return (
    "Record the state that the model has before each sample of a real stream, and give that as "
    f"{fact.input}, for calibration too. Or feed it back in a trace function."
  )


@words_for.register
def _keeps_state(fact: facts.KeepsState) -> Iterator[str]:
  yield "it keeps state: its answer to a repeated call changes, and the model's does not"


@words_for.register
def _answers_at_random(fact: facts.AnswersAtRandom) -> Iterator[str]:
  yield "even after a reset, its answer to a repeated call changes, and the model's does not"


@words_for.register
def _lacks_state(fact: facts.LacksState) -> Iterator[str]:
  yield "the model's answer to a repeated call changes, and its own does not"


@words_for.register
def _wrong_model(fact: facts.WrongModel) -> Iterator[str]:
  if fact.verdict == Verdict.FAULT:
    yield "it computes a wrong result (the diagnosis is fault)"
  elif fact.verdict in (Verdict.OVERFLOW, Verdict.UNDERFLOW):
    yield f"a value does not fit in half precision (the diagnosis is {fact.verdict})"
  elif fact.weights == Weights.DIFFERENT:
    other = "reference" if fact.is_against_file else "source"
    yield f"its weights are not the {other}'s (the diagnosis is different_model)"
  else:
    yield "it is not this model (the diagnosis is different_model)"


@words_for.register
def _unfinished(fact: facts.ExaminationUnfinished) -> Iterator[str]:
  yield f"its examination did not finish: {fact.reason}"


@words_for.register
def _needs_requirement(fact: facts.NeedsRequirement) -> Iterator[str]:
  yield (
    "nothing explains the differences, and no requirement says what is good enough for "
    f"{fact.output}"
  )


@advice_on.register
def _advice_on_requiring(fact: facts.NeedsRequirement) -> str:
  metric, limit = fact.metric, fact.limit
  return f"State one, as in --require {metric}={limit:g} or require={{{metric!r}: {limit:g}}}"


@words_for.register
def _outputs_confirm_nothing(fact: facts.OutputsConfirmNothing) -> Iterator[str]:
  yield (
    "the outputs are constant or saturated on these samples, so other weights would have agreed "
    "too, and this file's cannot be read"
  )


@words_for.register
def _too_small(fact: facts.TooSmallToTell) -> Iterator[str]:
  yield f"{fact.output} is within the tolerance only by being tiny, and is far off for its size"


@words_for.register
def _unmet_requirements(fact: facts.UnmetRequirements) -> Iterator[str]:
  yield f"a requirement does not hold: {_missed_limits(fact.missed)}"


@words_for.register
def _lost_classes(fact: facts.OutputLostClasses) -> Iterator[str]:
  named = [f"{each.name} (kept in {each.kept:,} of {each.samples:,} samples)" for each in fact.lost]
  yield f"{fact.output} has lost {first_few(named)}"


@words_for.register
def _lost_channels(fact: facts.OutputLostChannels) -> Iterator[str]:
  lost = fact.lost
  figures = f"an error of {lost.error:.2g} on a signal of {lost.size:.2g} ({lost.snr_db:z.1f} dB)"
  if not lost.channels:
    yield f"{fact.output} is lost: it has {figures}"
    return
  noun = "element" if lost.axis is None else "channel"
  which = first_few([str(channel) for channel in lost.channels])
  if lost.axis is not None and fact.rank > 1:
    which += f" along axis {lost.axis + 1}"
  if len(lost.channels) == 1:
    yield f"{fact.output} has lost {noun} {which}: it has {figures}"
  else:
    yield f"{fact.output} has lost {noun}s {which}: the worst has {figures}"


@advice_on.register
def _advice_on_channels(fact: facts.OutputLostChannels) -> str:
  if fact.lost.cause == "drowned":
    return (
      "Larger channels take the range that they share. Give the small ones an output or a scale "
      "of their own: return them apart, or divide the large ones inside the model."
    )
  if fact.lost.cause == "offset":
    return (
      "Its offset takes the range, so the error is as large as the differences between samples. "
      "Have the model return the value less its offset, and add that in the app."
    )
  return "To accept such a loss, require worst_channel_snr_db."


@words_for.register
def _below_metric_floors(fact: facts.BelowMetricFloors) -> Iterator[str]:
  yield f"it is below the floor: {_missed_limits(fact.missed)}"


@words_for.register
def _below_centred_floor(fact: facts.BelowCentredFloor) -> Iterator[str]:
  yield (
    f"it is below the floor: with its offset taken out {fact.output} has {fact.snr_db:z.1f} dB, "
    f"and must have at least {fact.floor_db:g} dB, so the error is about as large as the "
    "differences between samples"
  )


@words_for.register
def _accuracy_dropped(fact: facts.AccuracyDropped) -> Iterator[str]:
  yield (
    f"it is below the floor: the accuracy of {fact.output} falls from "
    f"{fact.reference_accuracy:.1%} to {fact.accuracy:.1%}, which is a large and significant drop"
  )


@advice_on.register
def _advice_on_floors(fact: facts.BelowAFloor) -> str:
  if fact.may_be_replaced:
    return "That floor is for an output with no requirement on its error. Set one with --require."
  return "The floors hold whatever is required, as long as the weights are not confirmed."


@words_for.register
def _below_float32_floor(fact: facts.BelowFloat32Floor) -> Iterator[str]:
  yield f"it is below the floor for float32: {missed_limit(fact.missed)}"


@advice_on.register
def _advice_on_float32(fact: facts.BelowFloat32Floor) -> str:
  return (
    "Neither side is seen to be quantised, so the file may be stale: convert it again. If the loss "
    "is meant, as with bfloat16, a quantised .vmfb or a model that amplifies rounding, "
    f"{_how_to_accept(fact.missed)}."
  )


@words_for.register
def _few_samples_far_off(fact: facts.FewSamplesFarOff) -> Iterator[str]:
  yield (
    f"it differs in only {fact.differing:,} of {fact.samples:,} samples, but those take it below "
    f"the floor for float32: {missed_limit(fact.missed)}"
  )


@advice_on.register
def _advice_on_few_samples(fact: facts.FewSamplesFarOff) -> str:
  return (
    "Rounding can do that at a threshold or a tie, and so can a stale weight that few samples use. "
    f"If the file is up to date, {_how_to_accept(fact.missed)}."
  )


@words_for.register
def _drifts_apart(fact: facts.DriftsApart) -> Iterator[str]:
  yield (
    f"it agrees on the first {fact.agreeing:,} samples, and then drifts below the floor for "
    f"float32: {missed_limit(fact.missed)}"
  )


@advice_on.register
def _advice_on_drift(fact: facts.DriftsApart) -> str:
  return (
    "Rounding can build up in a model's state, and so can a small change of its weights. If the "
    f"file is up to date, {_how_to_accept(fact.missed)}."
  )


@words_for.register
def _offset_hides_a_loss(fact: facts.OffsetHidesALoss) -> Iterator[str]:
  yield (
    f"with its offset taken out {fact.output} has {fact.snr_db:z.1f} dB, and a float32 file should "
    f"have at least {fact.floor_db:g} dB"
  )


@words_for.register
def _loss_on_other_pixels(fact: facts.LossOnOtherPixels) -> Iterator[str]:
  yield (
    "on other pixels than the recorded ones, it is below the floor for float32: "
    f"{missed_limit(fact.missed)}"
  )


def _how_to_accept(missed: facts.MissedLimit) -> str:
  if missed.value < 1:  # Its error is as large as its signal, so no such limit makes sense.
    return "say what is enough with --require"
  return f"say what is enough, as in --require {missed.output}.snr_db={math.floor(missed.value)}"


@words_for.register
def _loss_on_generated_inputs(fact: facts.LossOnGeneratedInputs) -> Iterator[str]:
  yield f"on generated inputs, {sentence(fact.loss)}"


@words_for.register
def _out_of_range_on_generated_inputs(fact: facts.OutOfRangeOnGeneratedInputs) -> Iterator[str]:
  place = f" at {fact.op_type}" if fact.op_type else ""
  yield f"on generated inputs, it has an {fact.verdict} in half precision{place}"


@words_for.register
def _far_off_unexplained(fact: facts.FarOffUnexplained) -> Iterator[str]:
  yield (
    f"for sample {fact.sample}, {fact.output} is off by over a tenth of its size, as after an "
    "overflow in half precision, and no diagnosis explains that"
  )


@words_for.register
def _needs_real_samples(fact: facts.NeedsRealSamples) -> Iterator[str]:
  yield "its activations are quantised, so its accuracy needs real samples"


def _missed_limits(missed: Iterable[facts.MissedLimit]) -> str:
  return "; ".join(missed_limit(each) for each in missed)


def missed_limit(missed: facts.MissedLimit) -> str:
  value, limit = value_and_limit(missed)
  side = "most" if missed.is_upper else "least"
  return f"{missed.metric} of {missed.output} is {value}, and must be at {side} {limit}"


def value_and_limit(missed: facts.MissedLimit) -> tuple[str, str]:
  """Returns both as text, with more digits if the value would otherwise look like the limit."""
  metric = missed.metric
  looks_like_the_limit = formatted(metric, missed.value) == formatted(metric, missed.limit)
  value = formatted(metric, missed.value, precise=looks_like_the_limit)
  return value, formatted(metric, missed.limit, precise=True)


def first_few(items: Sequence[str]) -> str:
  named = ", ".join(items[:_MAX_NAMED])
  if len(items) > _MAX_NAMED:
    return f"{named} and {len(items) - _MAX_NAMED:,} more"
  return named
