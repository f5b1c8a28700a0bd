"""The words for the outcomes, warnings and notes of a comparison."""

from collections.abc import Iterator

import numpy as np

from pyiree_tf_support.reports import comparison_facts as facts
from pyiree_tf_support.reports.comparison_facts import Hindrance
from pyiree_tf_support.reports.text import clipping
from pyiree_tf_support.reports.words import checks  # noqa: F401  Importing it fills the table.
from pyiree_tf_support.reports.words.table import lines_of, sentence, words_for
from pyiree_tf_support.support.errors import shorten
from pyiree_tf_support.values import health, text

# A summary has one line of the status table, so it shows only the ends of a larger array.
_MAX_WHOLE_ARRAY = 8  # Elements.
_MAX_OUTPUTS_LENGTH = 160  # Characters, for all the outputs of a call.

_HINDRANCES = {
  Hindrance.REFERENCE_FAILED: "the reference failed",
  Hindrance.BAD_CALL: "the call is at fault",
  Hindrance.UNEQUAL_TREATMENT: "the trace function did not treat the backends alike",
  Hindrance.NO_CALLS: "nothing was compared",
  Hindrance.MODEL_CHANGED: "the trace function changed the model",
  Hindrance.COMPILE_ONLY: "not run, under --compile_only",
}


def _call(call: facts.CallInTrace) -> str:
  return f"call {call.number} of {call.total}, {call.signature}"


def _function(function: facts.TraceFunctionName) -> str:
  if function.location:
    return f"the trace function {function.name} ({function.location})"
  return f"the trace function {function.name}"


def _error(error: facts.TraceFunctionError) -> str:
  return f"{error.summary} at {error.location}" if error.location else error.summary


def _array(array: np.ndarray) -> str:
  values = np.array2string(array, threshold=_MAX_WHOLE_ARRAY, separator=", ")
  on_one_line = " ".join(values.split())
  return f"{text.describe(array)} {on_one_line}"


# The summary of an outcome, or of one call.


@words_for.register
def _comparison_prevented(fact: facts.ComparisonPrevented) -> Iterator[str]:
  yield _HINDRANCES[fact.hindrance]


@words_for.register
def _target_raised(fact: facts.TargetRaised) -> Iterator[str]:
  yield f"raised {fact.failure.details}"


@words_for.register
def _target_returned(fact: facts.TargetReturned) -> Iterator[str]:
  outputs = ", ".join(_array(array) for array in fact.outputs) or "nothing"
  yield f"returned {shorten(outputs, _MAX_OUTPUTS_LENGTH)}"


@words_for.register
def _target_answered(_: facts.TargetAnswered) -> Iterator[str]:
  yield "returned an answer"


@words_for.register
def _later_call_accepted(fact: facts.LaterCallAccepted) -> Iterator[str]:
  yield "it accepts a call that the reference rejects"


@words_for.register
def _later_dtypes_differ(fact: facts.LaterDtypesDiffer) -> Iterator[str]:
  yield f"it returns {list(fact.actual)}, not {list(fact.expected)}"


# The details of an outcome.


@words_for.register
def _reference_call_failed(fact: facts.ReferenceCallFailed) -> Iterator[str]:
  if fact.failure.bad_call:
    culprit = f"A bad call in {_function(fact.function)}"
  else:
    culprit = "The reference failed"
  yield f"{culprit}: {_call(fact.call)} on {fact.backend_name}"
  yield fact.failure.details


@words_for.register
def _function_raised_on_reference(fact: facts.FunctionRaisedOnReference) -> Iterator[str]:
  yield f"On the reference, {_function(fact.function)} raised"
  yield _error(fact.error)


@words_for.register
def _target_disagrees(fact: facts.TargetDisagrees) -> Iterator[str]:
  place = f"{_call(fact.call)}, at {fact.path}"
  yield f"{fact.backend_id} disagrees with {fact.reference_name} on {place}"
  yield from lines_of(fact.difference)
  if fact.inputs_differed:
    yield "The inputs of this call already differed, within the tolerance."


@words_for.register
def _target_call_failed(fact: facts.TargetCallFailed) -> Iterator[str]:
  yield f"{fact.backend_id} failed on {_call(fact.call)}"
  yield str(fact.failure)


@words_for.register
def _target_did_not_compile(fact: facts.TargetDidNotCompile) -> Iterator[str]:
  yield f"{fact.backend_id} failed on {fact.signature}"
  yield str(fact.failure)


@words_for.register
def _target_accepted_rejected_call(fact: facts.TargetAcceptedRejectedCall) -> Iterator[str]:
  yield f"{fact.backend_id} accepted {_call(fact.call)}, which {fact.reference_name} rejects"
  yield f"it {sentence(fact.response)}; {sentence(fact.rejection)}"


@words_for.register
def _traces_part(fact: facts.TracesPart) -> Iterator[str]:
  yield f"on call {fact.call_number}, {sentence(fact.why)}"


@words_for.register
def _unequal_treatment(fact: facts.UnequalTreatment) -> Iterator[str]:
  given = "different inputs" if fact.inputs_differ else "different calls"
  yield f"{fact.backend_id} was not compared, because {_function(fact.function)} gave it {given}"
  if isinstance(fact.evidence, facts.TracesPart):
    yield sentence(fact.evidence)
  else:
    yield f"on this backend alone it raised {_error(fact.evidence)}"
  yield (
    "The trace function must do the same on every backend. Look for a random generator that is "
    "made outside it, a counter, or a list that it changes."
  )


@words_for.register
def _diagnosis_crashed(fact: facts.DiagnosisCrashed) -> Iterator[str]:
  yield f"the diagnosis itself failed: {fact.error}"


@words_for.register
def _diagnosis_abandoned(fact: facts.DiagnosisAbandoned) -> Iterator[str]:
  yield f"Not diagnosed: {sentence(fact.why)}"


# Notes on an outcome.


@words_for.register
def _traces_part_later(fact: facts.TracesPartLater) -> Iterator[str]:
  yield f"later, on call {fact.parting.call_number}: {sentence(fact.parting.why)}"


@words_for.register
def _timing_stopped(fact: facts.TimingStopped) -> Iterator[str]:
  yield f"timing stopped early: {fact.error}"


# A note with the result of a command.


@words_for.register
def _saved_tolerances_differ(fact: facts.SavedTolerancesDiffer) -> Iterator[str]:
  yield "The traces were recorded with different tolerances. Pass --rtol and --atol."


# Problems.


@words_for.register
def _no_call_reached_backend(fact: facts.NoCallReachedBackend) -> Iterator[str]:
  yield (
    f"Nothing was compared: {_function(fact.function)} made no calls that reached a backend. "
    "Call the methods of the module that it is given."
  )


@words_for.register
def _command_compared_no_values(fact: facts.CommandComparedNoValues) -> Iterator[str]:
  yield "Nothing was compared: no call returns a value or changes a variable. Call one that does."


@words_for.register
def _no_target_ran(fact: facts.NoTargetRan) -> Iterator[str]:
  yield "No target ran. Name one that can run here in --target_backends."


@words_for.register
def _function_changed_model(fact: facts.FunctionChangedModel) -> Iterator[str]:
  yield (
    f"The trace function changed {sentence(fact.part)}, which reaches no backend. Change the "
    "model, or restore its checkpoint, before compare_backends. To go back to the initial state, "
    "call module.reinitialize()."
  )


# Warnings.


@words_for.register
def _trace_has_no_values(fact: facts.TraceHasNoValues) -> Iterator[str]:
  yield "The trace returns nothing to compare. Call a method that returns a result or state."


@words_for.register
def _all_outputs_are_zero(fact: facts.AllOutputsAreZero) -> Iterator[str]:
  yield "Every output is zero, so zeros would have passed too. Use other inputs or weights."


@words_for.register
def _method_never_ran(fact: facts.MethodNeverRan) -> Iterator[str]:
  yield f"No backend ran {fact.method}, which raised {fact.failure.summary}."


@words_for.register
def _weak_reference_output(fact: facts.WeakReferenceOutput) -> Iterator[str]:
  yield f"On call {fact.call_number}, {fact.signature}, {fact.path} {sentence(fact.weakness)}."


@words_for.register
def _within_tolerance_of_zero(fact: health.WithinToleranceOfZero) -> Iterator[str]:
  yield (
    f"is so small (at most {fact.largest:.2g}, with rtol={fact.rtol:g}, atol={fact.atol:g}) that "
    "zeros would have passed too. Scale the inputs or weights, or tighten the tolerance"
  )


@words_for.register
def _mostly_not_finite(fact: health.MostlyNotFinite) -> Iterator[str]:
  if fact.nans == fact.not_finite:
    what = "NaN"
  elif fact.nans == 0:
    what = "infinite"
  else:
    what = "NaN or infinite"
  yield f"is mostly {what} ({fact.not_finite} of {fact.size} elements), so a match says little"


@words_for.register
def _warnings_left_out(fact: facts.WarningsLeftOut) -> Iterator[str]:
  yield f"And {fact.count} more like these."


@words_for.register
def _effect_not_read(fact: facts.EffectNotRead) -> Iterator[str]:
  yield (
    f"{fact.method} returns nothing, and no later call reads the variables that it changed, so its "
    "effect was not compared. End the trace with module.read_variables()."
  )


@words_for.register
def _call_inputs_clipped(fact: facts.CallInputsClipped) -> Iterator[str]:
  yield clipping(fact.clipped, fact.total)


@words_for.register
def _warning_about_backend(fact: facts.WarningAboutBackend) -> Iterator[str]:
  yield f"{fact.backend} {sentence(fact.warning)}"


# How a run fell short of its end.


@words_for.register
def _run_still_going(fact: facts.RunStillGoing) -> Iterator[str]:
  yield "has not finished: it was cut short, or is still going"


@words_for.register
def _run_cut_short(fact: facts.RunCutShort) -> Iterator[str]:
  yield f"was cut short by {fact.signal or 'an interruption'}"


@words_for.register
def _run_lost_comparison(fact: facts.RunLostComparison) -> Iterator[str]:
  yield f"could not make a comparison, which raised {fact.error_type}"
