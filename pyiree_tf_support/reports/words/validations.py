"""The words for the decisions, warnings and notes of a validation."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.reports.text import clipping
from pyiree_tf_support.reports.words.objections import advice_on
from pyiree_tf_support.reports.words.table import lines_of, sentence, words_for
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.values import text

_HEADINGS = {
  Status.MATCH: "passes",
  Status.MISMATCH: "fails",
  Status.INCONCLUSIVE: "is inconclusive",
}


def _samples(span: facts.SampleSpan) -> str:
  if span.first == span.last:
    return f"sample {span.first}"
  return f"the batch of samples {span.first} to {span.last}"


# What the rule decided.


@words_for.register
def _ruling(fact: facts.Ruling) -> Iterator[str]:
  yield f"{fact.target} {_HEADINGS[fact.status]}: {sentence(fact.why)}"
  yield from lines_of(fact.remarks)
  if isinstance(fact.why, facts.Rejection):
    distinct_advice = dict.fromkeys(advice_on(cause) for cause in fact.why.causes)
    yield from (advice for advice in distinct_advice if advice)
    for consequence in fact.why.consequences:
      yield f"Also, {sentence(consequence)}."


@words_for.register
def _acceptance(fact: facts.Acceptance) -> Iterator[str]:
  if fact.basis == facts.Basis.LABELS or fact.has_dropped:
    yield "the stated requirements hold"
  elif fact.basis == facts.Basis.RETRAINED:
    yield "it is not significantly worse than the old model, overall or in any class"
  elif fact.is_exact:
    yield "every element is within the default tolerance"
  elif fact.verdict in (Verdict.ROUNDING, Verdict.QUANTIZATION):
    yield f"{fact.verdict} explains the differences"
  elif fact.weights is None:
    yield "its answers are good enough on these samples"
  elif fact.weights != Weights.CONFIRMED:
    yield "the stated requirements hold, and it clears the floors"
  elif fact.verdict == Verdict.CALIBRATION:
    yield "it is good enough, though a better calibration would lose less"
  else:
    yield "its weights are confirmed, and it is good enough"


@words_for.register
def _rejection(fact: facts.Rejection) -> Iterator[str]:
  sure = [cause for cause in fact.causes if not cause.is_doubt]
  doubts = [cause for cause in fact.causes if cause.is_doubt]
  summary = "; ".join(sentence(cause) for cause in sure + doubts)
  if sure and fact.verdict == Verdict.CALIBRATION:
    summary = f"it is badly calibrated, and {summary}"
  yield summary


@words_for.register
def _furthest_off(fact: facts.FurthestOff) -> Iterator[str]:
  yield f"The worst sample for {fact.output} is {fact.sample}, off by {fact.error:.3g}."


@words_for.register
def _worst_samples_saved(fact: facts.WorstSamplesSaved) -> Iterator[str]:
  places = ", ".join(f"call {number} is {_samples(span)}" for number, span in fact.calls)
  yield f"The worst samples were run again and saved: {places}."


@words_for.register
def _stream_start_saved(fact: facts.StreamStartSaved) -> Iterator[str]:
  yield f"The start of the stream, {text.count(fact.samples, 'sample')}, was run again and saved."


# Why a target or a run gave no figures.


@words_for.register
def _failed_on_samples(fact: facts.FailedOnSamples) -> Iterator[str]:
  yield f"{fact.target} failed on {_samples(fact.samples)}"
  yield str(fact.failure)


@words_for.register
def _failed_with_delegate(fact: facts.FailedWithDelegate) -> Iterator[str]:
  yield f"{fact.target} failed with the delegate, so its figures are of a run without that"
  yield str(fact.failure)


@words_for.register
def _failed_only_once(fact: facts.FailedOnlyOnce) -> Iterator[str]:
  yield "it did not fail again when that call was made on its own"


@words_for.register
def _output_of_another_type(fact: facts.OutputOfAnotherType) -> Iterator[str]:
  yield f"the {fact.aspect} of {fact.output} differs: got {fact.actual}, expected {fact.expected}"


@words_for.register
def _output_not_given(fact: facts.OutputNotGiven) -> Iterator[str]:
  yield f"it gives no {fact.output}, which the reference does"


@words_for.register
def _reference_failed(fact: facts.ReferenceFailedOnSamples) -> Iterator[str]:
  yield f"The reference failed on {_samples(fact.samples)}."


@words_for.register
def _every_output_empty(fact: facts.EveryOutputEmpty) -> Iterator[str]:
  yield "Nothing was compared: every output is empty. Give other samples."


@words_for.register
def _cut_short(fact: facts.ValidationCutShort) -> Iterator[str]:
  yield "The validation was interrupted. These are the figures so far."


@words_for.register
def _left_unjudged(fact: facts.TargetLeftUnjudged) -> Iterator[str]:
  yield "it was interrupted" if fact.was_interrupted else "the reference failed"


# Warnings.


@words_for.register
def _passed_badly_calibrated(fact: facts.PassedBadlyCalibrated) -> Iterator[str]:
  yield f"{fact.target} is badly calibrated, so it loses more than it need."


@words_for.register
def _passed_on_blurred_samples(fact: facts.PassedOnBlurredSamples) -> Iterator[str]:
  yield (
    f"The samples span only a step or two of {fact.target}'s input, so they say little of its "
    "accuracy. Are they scaled as in training?"
  )


@words_for.register
def _passed_unconfirmed(fact: facts.PassedUnconfirmed) -> Iterator[str]:
  yield (
    f"{fact.target} is near enough on these samples, but nothing confirms that it is this very "
    "model."
  )
  if fact.reason:
    yield f"That is because {fact.reason}."


@words_for.register
def _passed_unexamined(fact: facts.PassedUnexamined) -> Iterator[str]:
  yield f"{fact.target} has kernels that were not examined: {fact.reason}."


@words_for.register
def _passed_unexplained(fact: facts.PassedUnexplained) -> Iterator[str]:
  yield f"{fact.target} passes on its figures, but {fact.reason}."


@words_for.register
def _passed_undiagnosed(fact: facts.PassedUndiagnosed) -> Iterator[str]:
  yield f"{fact.target} has kernels that were not examined, under --nodiagnose."


@words_for.register
def _clipped(fact: facts.SamplesWereClipped) -> Iterator[str]:
  yield f"{fact.target} {clipping(fact.clipped, fact.total)}"


@words_for.register
def _given_single_samples(fact: facts.GivenSingleSamples) -> Iterator[str]:
  yield (
    f"{fact.target} was given one sample at a time, since it fails on a batch: "
    f"{fact.failure.details}. If the app sends batches, say so with --batch_size."
  )


@words_for.register
def _near_chance(fact: facts.ReferenceNearChance) -> Iterator[str]:
  if fact.has_one_label:
    cause = "All the labels are of one class. Give samples of several."
  elif fact.labels_seem_to_count_from_1:
    cause = "The labels seem to count from 1. Number them from 0."
  else:
    cause = (
      "Check that the labels are in the order of the samples, which a shuffled data set is not, "
      "that the inputs are scaled as in training, and that there are enough samples of several "
      "classes."
    )
  subject = f"In {fact.target}," if fact.target else "The reference's own"
  yield (
    f"{subject} {fact.output} is right on {fact.accuracy:.1%} of the samples, which is "
    f"near chance: no better than with the labels shuffled. {cause}"
  )


@words_for.register
def _no_data_set(fact: facts.NoDataSetGiven) -> Iterator[str]:
  yield (
    "With no data set, inputs were generated. They say little about your own data, least of all "
    "for a quantised file. Give real samples."
  )


# Notes.


@words_for.register
def _no_weights(fact: facts.NoWeightsToCompare) -> Iterator[str]:
  if fact.is_a_file:
    yield f"No weights were compared with those of {fact.reference}. Only the answers were judged."
  else:
    yield f"{fact.reference} has no weights to compare, so only the answers were judged."


@words_for.register
def _signatures_not_run(fact: facts.SignaturesNotRun) -> Iterator[str]:
  yield f"{fact.target} also has {', '.join(fact.names)}, of which only the weights were compared."


@words_for.register
def _held_out(fact: facts.HeldOutForCalibration) -> Iterator[str]:
  yield f"{text.count(fact.samples, 'sample')} went to calibration, and were not scored."


@words_for.register
def _labels_fit_no_output(fact: facts.LabelsFitNoOutput) -> Iterator[str]:
  yield "The samples' labels fit no output, so there is no accuracy. Number them from 0."


@words_for.register
def _labels_are_no_classes(fact: facts.LabelsAreNoClasses) -> Iterator[str]:
  yield "The samples come with targets that are no classes, so there is no accuracy."
  yield "To score them, say what they are with --task, as in --task regression."


@words_for.register
def _arrays_not_used(fact: facts.ArraysNotUsed) -> Iterator[str]:
  yield f"Not used: {', '.join(fact.names)} in {fact.dataset}. Name any labels with --labels."


@words_for.register
def _integers_were_scaled(fact: facts.IntegersWereScaled) -> Iterator[str]:
  yield (
    f"In {fact.input}, {fact.least} became {fact.low:g} and {fact.greatest} became {fact.high:g}."
  )


# Several methods in one report.


@words_for.register
def _for_one_method(fact: facts.ForOneMethod) -> Iterator[str]:
  yield f"For {fact.method}: {sentence(fact.statement)}"


@words_for.register
def _details_of_method(fact: facts.DetailsOfMethod) -> Iterator[str]:
  yield f"The method {fact.method}:"
  yield from lines_of(fact.details)


@words_for.register
def _summaries_of_methods(fact: facts.SummariesOfMethods) -> Iterator[str]:
  methods_by_summary: dict[str, list[str]] = {}
  for method, summary in fact.summaries:
    methods_by_summary.setdefault(sentence(summary), []).append(method)
  yield "; ".join(
    f"in {' and '.join(methods)}, {summary}" for summary, methods in methods_by_summary.items()
  )
