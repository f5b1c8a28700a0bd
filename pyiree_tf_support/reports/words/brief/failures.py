"""The answer for a file that gave no figures: it did not load, crashed, or was never judged."""

from pyiree_tf_support.diagnosis import runtime_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.reports.answer import (
  BY_STATUS,
  Answer,
  Severity,
  answer_of,
  headline,
  with_full_stop,
)
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words.brief import names
from pyiree_tf_support.reports.words.brief.findings import findings_of
from pyiree_tf_support.reports.words.brief.shortfalls import Shortfall
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.support.facts import Fact

_NOT_RUN = Shortfall("could not be run", "it could not be run here, which says nothing of the file")
_NOT_COMPARED = Shortfall("not compared", "its answers could not be compared")
_NOT_LOADED = Shortfall("does not load", "it does not load")
_NOT_COMPILED = Shortfall("does not compile", "the model does not compile for it")
_OTHER_OUTPUTS = Shortfall("wrong outputs", "its outputs are not those that were expected")
_NOT_SUPPORTED = Shortfall("not supported", "the runtime does not support it")
_OF_ANY_SAMPLE = (_NOT_RUN, _NOT_LOADED, _NOT_COMPILED, _NOT_SUPPORTED)
_CAUSES = {
  Status.UNSUPPORTED: _NOT_SUPPORTED.cause,
  Status.ERROR: "it stops with an error",
  Status.CRASH: "it crashes the runtime",
  Status.TIMEOUT: "it does not answer in time",
}


def answer_to(outcome: Outcome) -> Answer:
  """Returns the answer for an outcome that the pass rule has not decided on."""
  for fact in outcome.facts:
    if isinstance(fact, runtime_facts.LeftWithoutAReference):
      return _without_a_reference(fact)
    if isinstance(fact, (facts.FailedOnSamples, facts.FailedWithDelegate)):
      return _to_failure(outcome, fact.failure, fact)
  if outcome.status not in _CAUSES:
    return answer_of(outcome)
  # It failed only when its worst samples were run again, or under --compile_only.
  failure = Failure(outcome.status, outcome.stage or Stage.RUN, outcome.summary)
  return _to_failure(outcome, failure, when=None)


def _to_failure(outcome: Outcome, failure: Failure, when: Fact | None) -> Answer:
  """Returns the answer for a failure. `when` is the fact that says when it came, if one does."""
  lead = _shortfall(failure)
  verb, severity = "fails", Severity.BROKEN
  if lead in (_NOT_RUN, _NOT_COMPARED):
    verb, severity = "is inconclusive", Severity.INCONCLUSIVE
  why = [with_full_stop(f"What went wrong: {failure.summary}")]
  advice = []
  if isinstance(when, facts.FailedWithDelegate):
    lead = Shortfall(lead.label, f"with the delegate, {lead.cause}")
    advice.append("Run it without the delegate. The figures here are of such a run.")
  elif isinstance(when, facts.FailedOnSamples) and _depends_on_the_sample(failure, lead):
    first, last = (names.short(name) for name in when.samples)
    where = f"sample {first}" if first == last else f"the batch of samples {first} to {last}"
    why.append(f"That was on {where}.")
  found = findings_of(outcome.diagnosis.facts if outcome.diagnosis else ())
  advice = [*advice, *found.advice] or [_advice(failure, lead)]
  if log := failure.log and names.pasteable(failure.log):
    advice.append(f"Read {log} for all that was printed.")
  return Answer(
    label=lead.label,
    severity=severity,
    headline=headline(outcome.backend_id, verb, lead.cause),
    why=[*why, *found.why],
    advice=advice,
    verb=verb,
    cause=lead.cause,
    shortfalls=[lead.label],
  )


def _depends_on_the_sample(failure: Failure, lead: Shortfall) -> bool:
  return failure.reached_program and lead not in _OF_ANY_SAMPLE


def _shortfall(failure: Failure) -> Shortfall:
  if failure.setup_error:
    return _NOT_RUN
  if failure.stage != Stage.RUN:
    return _NOT_COMPILED
  if failure.status == Status.MISMATCH:
    return _OTHER_OUTPUTS
  if failure.status not in _CAUSES:
    return _NOT_COMPARED
  if not failure.reached_program and failure.status in (Status.ERROR, Status.UNSUPPORTED):
    return _NOT_LOADED
  label, _ = BY_STATUS[failure.status]
  return Shortfall(label, _CAUSES[failure.status])


def _advice(failure: Failure, lead: Shortfall) -> str:
  if failure.setup_error:
    return "Mend the setup, and run it again."
  if failure.status == Status.TIMEOUT:
    flag = "--run_timeout" if failure.stage == Stage.RUN else "--compile_timeout"
    return f"If it is only slow, raise {flag}."
  if failure.status == Status.CRASH:
    return "Report the crash to the runtime's makers, and try another runtime or release."
  if lead == _NOT_COMPILED:
    return "Write the op that is refused in another way, or use another backend."
  if lead in (_OTHER_OUTPUTS, _NOT_COMPARED):
    return "Check that the file was made from this version of the model, with the same signature."
  if lead == _NOT_LOADED or failure.status == Status.UNSUPPORTED:
    return "Use a runtime that has all it needs, or convert it again for this one."
  return "Check that the samples are of the kind that the file takes."


def _without_a_reference(fact: runtime_facts.LeftWithoutAReference) -> Answer:
  cause = "cpu cannot run it, so there is nothing to compare it with"
  return Answer(
    label="nothing to compare",
    severity=Severity.INCONCLUSIVE,
    headline=headline(fact.target, "is inconclusive", cause),
    why=[with_full_stop(f"What happened: {sentence(fact.why)}")],
    advice=["Put its source before it, or give --expected, or --labels with --require."],
    verb="is inconclusive",
    cause=cause,
  )
