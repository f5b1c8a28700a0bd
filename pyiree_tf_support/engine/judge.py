"""Turning two traces into a status, and saying whose fault it is.

A `Finding` is one difference between two traces. An `Outcome` or a `Report` is true if it
passes.
"""

import traceback
from collections.abc import Iterable, Sequence

import numpy as np

from pyiree_tf_support.engine import weak_references
from pyiree_tf_support.reports import comparison_facts as facts
from pyiree_tf_support.reports import error_map
from pyiree_tf_support.reports.comparison_facts import ComparisonPrevented, Hindrance
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.sentences import lines_of, sentence
from pyiree_tf_support.support.errors import Failure, Stage, Status, summarize_exception
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.call import describe_call
from pyiree_tf_support.traces.compare import Finding, FindingKind
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import structure
from pyiree_tf_support.values.tolerance import EXACT, Tolerance


def judge_reference(recording: Recording) -> Outcome:
  """Returns the reference's own outcome, which is `match` if the trace function ran to its end."""
  trace = recording.trace
  index = _fatal_call(recording)
  if index is not None and (failure := trace.calls[index].failure):
    call = _call_in(trace, index, total=len(trace.calls))
    details = facts.ReferenceCallFailed(trace.backend_name, _function_of(trace), call, failure)
    outcome = failed_outcome(trace.backend_id, index, failure, details)
    if failure.bad_call:
      outcome.summary = sentence(ComparisonPrevented(Hindrance.BAD_CALL))
    return outcome
  if recording.error:
    error = _error_of_function(recording.error)
    return Outcome(
      trace.backend_id,
      Status.ERROR,
      Stage.RUN,
      summary=error.summary,
      details=lines_of([facts.FunctionRaisedOnReference(_function_of(trace), error)]),
    )
  return Outcome(trace.backend_id, Status.MATCH)


def _fatal_call(recording: Recording) -> int | None:
  """Returns the index of the call that makes the reference fail, or None if none does.

  A trace function may catch a rejection of bad arguments and go on. Any other failure counts,
  whether or not it was caught.
  """
  for index, call in enumerate(recording.trace.calls):
    if call.failure and not call.failure.is_rejection:
      return index
  return recording.fatal_call


def judge_target(
  reference: Recording, target: Recording, findings: Sequence[Finding], may_quote: bool = True
) -> Outcome:
  """Returns a target's outcome. Calls are judged in order, and the first that differs decides.

  Args:
    may_quote: False in a validation, where an answer may be much like the user's sample.
  """
  backend_id = target.trace.backend_id
  first = findings[0] if findings else None
  if first and first.kind == FindingKind.OUTPUTS:
    return _mismatch(reference.trace, target.trace, findings)
  if first and first.kind == FindingKind.TARGET_FAILED:
    return _failed_call(reference.trace, target.trace, first.index)
  # The target has done nothing wrong so far. If the reference failed, it cannot be judged
  # further.
  reference_outcome = judge_reference(reference)
  if not reference_outcome:
    response = _response_to(target.trace, reference_outcome.call)
    if isinstance(response, facts.TargetReturned) and not may_quote:
      response = facts.TargetAnswered()
    return Outcome(backend_id, Status.INCONCLUSIVE, summary=sentence(response))
  # The reference rejected a call, which the trace function caught, and the target did not.
  if first and first.kind == FindingKind.REFERENCE_FAILED:
    return _accepted_rejected_call(reference.trace, target.trace, first)
  if first or target.error:
    return _unequal_treatment(target, first)
  if _reached_no_backend(reference.trace):
    return prevented_outcome(backend_id, Hindrance.NO_CALLS)
  return Outcome(backend_id, Status.MATCH, values_compared=value_count(reference.trace))


def failed_outcome(backend_id: str, index: int, failure: Failure, details: Fact) -> Outcome:
  """Returns the outcome of a backend on which the call at `index` gave no result."""
  return Outcome(
    backend_id,
    failure.status,
    failure.stage,
    call=index,
    summary=failure.details,
    details=lines_of([details]),
  )


def prevented_outcome(backend_id: str, hindrance: Hindrance) -> Outcome:
  """Returns the outcome of a target that could not be compared, through no fault of its own."""
  return Outcome(backend_id, Status.INCONCLUSIVE, summary=sentence(ComparisonPrevented(hindrance)))


def _mismatch(reference: Trace, target: Trace, findings: Sequence[Finding]) -> Outcome:
  """Returns the outcome of a target whose first difference is in the outputs of a call."""
  first, last = findings[0], findings[-1]
  assert first.difference
  expected, actual = reference.calls[first.index], target.calls[first.index]
  details = facts.TargetDisagrees(
    backend_id=target.backend_id,
    reference_name=reference.backend_name,
    call=_call_in(reference, first.index, total=len(reference.calls)),
    path=first.difference.path,
    difference=first.difference.lines,
    inputs_differed=compare.input_difference(expected, actual, EXACT) is not None,
  )
  outcome = Outcome(
    target.backend_id,
    Status.MISMATCH,
    Stage.RUN,
    call=first.index,
    details=lines_of([details]),
    error_map=error_map.measure(first.difference, compare.output_tolerance(expected, target)),
  )
  if last.kind != FindingKind.OUTPUTS:
    outcome.notes.append(sentence(facts.TracesPartLater(_parting(last))))
  return outcome


def _failed_call(reference: Trace, target: Trace, index: int) -> Outcome:
  failure = target.calls[index].failure
  assert failure
  call = _call_in(target, index, total=len(reference.calls))
  details = facts.TargetCallFailed(target.backend_id, call, failure)
  return failed_outcome(target.backend_id, index, failure, details)


def _accepted_rejected_call(reference: Trace, target: Trace, finding: Finding) -> Outcome:
  details = facts.TargetAcceptedRejectedCall(
    backend_id=target.backend_id,
    reference_name=reference.backend_name,
    call=_call_in(target, finding.index, total=len(reference.calls)),
    response=_response_to(target, finding.index),
    rejection=finding.message,
  )
  return Outcome(
    target.backend_id, Status.MISMATCH, Stage.RUN, call=finding.index, details=lines_of([details])
  )


def _unequal_treatment(target: Recording, first: Finding | None) -> Outcome:
  """Returns the outcome where the trace function made other calls on a target, or raised there."""
  inputs_differ = first is not None and first.kind == FindingKind.INPUTS
  evidence: facts.TracesPart | facts.TraceFunctionError
  if target.error and not inputs_differ:
    evidence = _error_of_function(target.error)
  else:
    assert first
    evidence = _parting(first)
  details = facts.UnequalTreatment(
    backend_id=target.trace.backend_id,
    function=_function_of(target.trace),
    inputs_differ=inputs_differ,
    evidence=evidence,
  )
  outcome = prevented_outcome(target.trace.backend_id, Hindrance.UNEQUAL_TREATMENT)
  outcome.call = first.index if first else None
  outcome.details = lines_of([details])
  return outcome


def _response_to(target: Trace, index: int | None) -> Fact:
  """Returns what a target did with the call on which the reference failed, if it got that call."""
  if index is None or index >= len(target.calls):
    return ComparisonPrevented(Hindrance.REFERENCE_FAILED)
  call = target.calls[index]
  if call.failure and call.failure.bad_call:
    return ComparisonPrevented(Hindrance.BAD_CALL)
  if call.failure:
    return facts.TargetRaised(call.failure)
  outputs = [leaf for leaf in structure.leaves(call.outputs) if leaf is not None]
  return facts.TargetReturned(tuple(outputs))


def add_remarks(
  report: Report,
  reference: Trace,
  target_tolerances: Iterable[Tolerance],
  *,
  tolerance_decides: bool = True,
  requires_values: bool = False,
) -> None:
  """Adds a problem if the reference tests nothing, or warnings if it tests little.

  Args:
    target_tolerances: What each target allows on a call that sets no tolerance.
    tolerance_decides: False in a validation, which is judged by its metrics.
    requires_values: True for a command. A test may mean to check only that its calls are taken.
  """
  if not report.reference:
    return
  if _reached_no_backend(reference):
    report.problems.append(sentence(facts.NoCallReachedBackend(_function_of(reference))))
  elif requires_values and report and not value_count(reference):
    report.problems.append(sentence(facts.CommandComparedNoValues()))
  else:
    found = weak_references.warnings(reference, target_tolerances, tolerance_decides)
    report.warnings = [*lines_of(found), *report.warnings]


def value_count(trace: Trace) -> int:
  """Returns the number of elements in all the outputs of a trace."""
  return sum(np.size(output) for output in weak_references.outputs_of(trace))


def _reached_no_backend(reference: Trace) -> bool:
  """Whether no call ran a program: there were none, or each failed before it got that far."""
  return all(call.failure and not call.failure.reached_program for call in reference.calls)


def function_location(trace: Trace) -> str | None:
  """Returns the `file:line` of the trace function, if it has a file."""
  if trace.function_sourcefile and trace.function_line_numbers:
    return f"{trace.function_sourcefile}:{trace.function_line_numbers[0]}"
  return None


def _function_of(trace: Trace) -> facts.TraceFunctionName:
  return facts.TraceFunctionName(trace.function_name, function_location(trace))


def _error_of_function(error: BaseException) -> facts.TraceFunctionError:
  # The first frame is the engine's, which caught the error. The second is the trace function's.
  frames = traceback.extract_tb(error.__traceback__)
  location = f"{frames[1].filename}:{frames[1].lineno}" if len(frames) > 1 else None
  return facts.TraceFunctionError(summarize_exception(error), location)


def _call_in(trace: Trace, index: int, total: int) -> facts.CallInTrace:
  """Describes a call for a message, as call N of `total`.

  `total` is the reference's number of calls, which a target may have gone past.
  """
  number = index + 1
  return facts.CallInTrace(number, max(total, number), describe_call(trace.calls[index]))


def _parting(finding: Finding) -> facts.TracesPart:
  return facts.TracesPart(call_number=finding.index + 1, why=finding.message)
