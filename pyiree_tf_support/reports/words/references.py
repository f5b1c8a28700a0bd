"""The words for a validation whose reference is no TensorFlow model, or has other weights."""

import math
from collections.abc import Iterator, Sequence

from pyiree_tf_support.diagnosis import reference_facts as facts
from pyiree_tf_support.reports.words.objections import advice_on, first_few
from pyiree_tf_support.reports.words.table import sentence, words_for
from pyiree_tf_support.values import text
from pyiree_tf_support.values.changes import AccuracyChange, ChangedSample

# How many changed samples are named in each direction. The JSON has more.
_SAMPLES_NAMED = 10


@words_for.register
def _float_files_differ(fact: facts.FloatFilesDiffer) -> Iterator[str]:
  yield (
    f"both files are in float32 and have the same weights, yet {fact.output} has "
    f"{fact.snr_db:.1f} dB, where rounding usually leaves {fact.least_db:g} dB or more"
  )


@advice_on.register
def _advice_on_float_files(_: facts.FloatFilesDiffer) -> str:
  return (
    "A kernel may be wrong, or the model may magnify rounding. Validating each file against its "
    "source tells which"
  )


@words_for.register
def _other_float_function(fact: facts.OtherFloatFunction) -> Iterator[str]:
  yield (
    f"nothing is quantised, yet the file's own ops give {fact.output} only {fact.snr_db:.1f} dB, "
    f"and float32 needs {fact.floor_db:g} dB whatever is required"
  )


@advice_on.register
def _advice_on_other_function(_: facts.OtherFloatFunction) -> str:
  return (
    "Look for an op that differs, such as an activation. If that is meant, give --retrained and "
    "labels"
  )


@words_for.register
def _classes_in_other_order(fact: facts.ClassesInOtherOrder) -> Iterator[str]:
  yield (
    f"its metadata makes {fact.name!r:.60} class {fact.number}, and the reference's makes it class "
    f"{fact.reference_number}, so an app would show other names for the same scores"
  )


@words_for.register
def _pixels_scaled_otherwise(_: facts.PixelsScaledOtherwise) -> Iterator[str]:
  yield (
    "its metadata normalises pixels otherwise than the reference's, so an app would give it other "
    "inputs than it was tested on"
  )


@advice_on.register
def _advice_on_class_names(_: facts.ClassesInOtherOrder) -> str:
  return "Mend the list of labels in the file that has it wrong"


@advice_on.register
def _advice_on_scalings(_: facts.PixelsScaledOtherwise) -> str:
  return "Mend the metadata that is wrong. If your app does not read it, give its --pixel_range"


@words_for.register
def _accuracy_not_required(fact: facts.AccuracyNotRequired) -> Iterator[str]:
  yield (
    f"{fact.output} is right on {fact.accuracy:.1%} of the samples, and no requirement says what "
    "is good enough"
  )


@advice_on.register
def _advice_on_requiring_accuracy(fact: facts.AccuracyNotRequired) -> str:
  limit = math.floor(100 * fact.accuracy) / 100
  return f"State one, as in --require accuracy={limit:g} or require={{'accuracy': {limit:g}}}"


@words_for.register
def _classes_never_right(fact: facts.ClassesNeverRight) -> Iterator[str]:
  named = [f"{each.name} (right in 0 of {each.samples:,} samples)" for each in fact.lost]
  yield f"{fact.output} has lost {first_few(named)}"


@advice_on.register
def _advice_on_never_right(fact: facts.ClassesNeverRight) -> str:
  return "Check how the classes are numbered. To accept such a loss, require worst_class_accuracy."


@words_for.register
def _worse_than_before(fact: facts.WorseThanBefore) -> Iterator[str]:
  drops = first_few([fall(drop) for drop in fact.drops])
  yield f"it is worse than the old model: the accuracy of {fact.output} drops significantly {drops}"


@advice_on.register
def _advice_on_drops(fact: facts.WorseThanBefore) -> str:
  return "To accept such a drop, require accuracy_drop or worst_class_accuracy_drop."


def fall(change: AccuracyChange) -> str:
  where = "overall" if change.label is None else f"in class {change.label}"
  return (
    f"{where} (from {change.reference_accuracy:.1%} to {change.accuracy:.1%} of "
    f"{text.count(change.samples, 'sample')})"
  )


@words_for.register
def _what_changed(fact: facts.WhatChanged) -> Iterator[str]:
  changes = fact.changes
  overall = changes.overall
  yield (
    f"The accuracy of {fact.output} goes from {overall.reference_accuracy:.1%} to "
    f"{overall.accuracy:.1%}, with {text.count(overall.now_wrong, 'sample')} now wrong and "
    f"{overall.now_right} now right."
  )
  if changes.now_wrong:
    yield f"Now wrong: {_samples(changes.now_wrong, overall.now_wrong)}."
  if changes.now_right:
    yield f"Now right: {_samples(changes.now_right, overall.now_right)}."
  worst = changes.classes[0]
  if worst.now_wrong <= worst.now_right:
    yield "No class has fallen."
  elif not worst.has_dropped:
    yield f"It falls most {fall(worst)}, which may be chance."


def _samples(changed: Sequence[ChangedSample], total: int) -> str:
  shown = changed[:_SAMPLES_NAMED]
  named = ", ".join(f"{each.sample} (was {each.before}, now {each.after})" for each in shown)
  return f"{named} and {total - len(shown):,} more" if total > len(shown) else named


# Warnings.


@words_for.register
def _passed_though_worse(fact: facts.PassedThoughWorse) -> Iterator[str]:
  yield f"{fact.target} meets its requirements, but {sentence(fact.drop)}."


@words_for.register
def _outputs_without_labels(fact: facts.OutputsWithoutLabels) -> Iterator[str]:
  yield f"{fact.target} was not judged on {first_few(fact.outputs)}, which the labels do not fit."


@words_for.register
def _outputs_not_compared(fact: facts.OutputsNotCompared) -> Iterator[str]:
  yield f"{fact.target} was not judged on {first_few(fact.outputs)}, which the reference lacks."


@words_for.register
def _compared_with_itself(fact: facts.ComparedWithItself) -> Iterator[str]:
  yield f"{fact.target} is the reference's own file, so a match shows only that it runs."


@words_for.register
def _decoded_by_another_pillow(fact: facts.DecodedByAnotherPillow) -> Iterator[str]:
  yield (
    f"The images were recorded with Pillow {fact.recorded}, and {fact.installed} gives slightly "
    "other pixels. That adds to the error. Install the same release, or record again."
  )


# Notes.


@words_for.register
def _state_of_the_file_alone(fact: facts.StateOfTheFileAlone) -> Iterator[str]:
  yield (
    "A file keeps state from call to call, so it got the samples as one stream. If they have "
    "nothing to do with each other, and the app resets the file, say so with --reset_state."
  )


@words_for.register
def _functions_not_validated(fact: facts.FunctionsNotValidated) -> Iterator[str]:
  yield f"{fact.target} also has {first_few(fact.names)}. To validate those, add --method."


@words_for.register
def _taken_as_own_integers(fact: facts.TakenAsOwnIntegers) -> Iterator[str]:
  yield f"The samples of {fact.input} are {fact.dtype}, as each file takes, and went in unchanged."


@words_for.register
def _expected_are_integers(fact: facts.ExpectedAreIntegers) -> Iterator[str]:
  yield f"The expected {fact.output} is {fact.dtype}, and was taken for the file's own integers."


@words_for.register
def _outputs_recorded(fact: facts.OutputsRecorded) -> Iterator[str]:
  yield f"The reference's outputs for {text.count(fact.samples, 'sample')} are in {fact.path}."
  if fact.has_images:
    yield "Pillow decoded the images, as it will when they are compared."
