"""Turning two traces into a status, and saying whose fault it is."""

import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np

from pyiree_tf_support.reports import error_map
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import Stage, Status, shorten, summarize_exception
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.compare import Finding, FindingKind
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, health, structure, text
from pyiree_tf_support.values.tolerance import EXACT, Tolerance

_MAX_WARNINGS = 5
_WEIGHED = 200  # The first so many calls are looked at for warnings, and as many of all the rest.
_NO_VALUES = "The trace returns nothing to compare. Call a method that returns a result or state."
_UNEQUAL_TREATMENT = (
  "The trace function must do the same on every backend. Look for a random generator that is made "
  "outside it, a counter, or a list that it changes."
)


def _place(trace: Trace, index: int, total: int) -> str:
  return f"call {index + 1} of {max(total, index + 1)}, {describe_call(trace.calls[index])}"


def _function(trace: Trace) -> str:
  where = trace.function_sourcefile and trace.function_line_numbers
  line = f" ({trace.function_sourcefile}:{where[0]})" if where else ""
  return f"the trace function {trace.function_name}{line}"


def judge_reference(run: Recording) -> Outcome:
  trace = run.trace
  outcome = Outcome(trace.backend_id, Status.MATCH)
  fatal = [
    i for i, call in enumerate(trace.calls) if call.failure and not call.failure.is_rejection
  ]
  index = fatal[0] if fatal else run.fatal_call
  if index is not None and (failure := trace.calls[index].failure):
    place = _place(trace, index, len(trace.calls))
    culprit = "A bad call in " + _function(trace) if failure.bad_call else "The reference failed"
    outcome.status, outcome.stage, outcome.call = failure.status, failure.stage, index
    outcome.summary = "the call is at fault" if failure.bad_call else failure.details
    outcome.details = [f"{culprit}: {place} on {trace.backend_name}", failure.details]
  elif run.error:
    outcome.status, outcome.stage = Status.ERROR, Stage.RUN
    outcome.summary = summarize_exception(run.error)
    outcome.details = [f"On the reference, {_function(trace)} raised", _raised(run.error)]
  return outcome


def _raised(error: BaseException) -> str:
  frames = traceback.extract_tb(error.__traceback__)
  line = f" at {frames[1].filename}:{frames[1].lineno}" if len(frames) > 1 else ""
  return summarize_exception(error) + line


def emptiness(reference: Trace) -> str | None:
  """Returns why a trace that ran to its end still tests nothing."""
  if all(call.failure and not call.failure.reached_program for call in reference.calls):
    return (
      f"Nothing was compared: {_function(reference)} made no calls that reached a backend. "
      "Call the methods of the module that it is given."
    )
  return None


def add_remarks(
  report: Report, reference: Trace, tolerances: Iterable[Any], tolerance_decides: bool = True
) -> None:
  """Says why the reference tests nothing or little, under each target's `(rtol, atol)`."""
  if report.reference and (empty := emptiness(reference)):
    report.problems.append(empty)
  elif report.reference:
    report.warnings[:0] = warnings(reference, list(tolerances), tolerance_decides)


def value_count(trace: Trace) -> int:
  outputs = (leaf for call in trace.calls for leaf in structure.leaves(call.outputs))
  return sum(np.size(leaf) for leaf in outputs if leaf is not None)


def require_values(report: Report, reference: Trace) -> None:
  """Fails a command that compared no value. A test may mean to check only that calls are taken."""
  if report and not value_count(reference):
    report.warnings = [line for line in report.warnings if line != _NO_VALUES]
    report.problems.append(
      "Nothing was compared: no call returns a value or changes a variable. Call one that does."
    )


def judge_target(reference: Recording, target: Recording, findings: list[Finding]) -> Outcome:
  """Calls are judged in order, and the first that differs decides."""
  outcome = Outcome(target.trace.backend_id, Status.INCONCLUSIVE)
  reference_outcome = judge_reference(reference)
  first = findings[0] if findings else None
  if first and first.kind == FindingKind.OUTPUTS:
    _explain_mismatch(outcome, reference.trace, target.trace, first)
    if findings[-1].kind != FindingKind.OUTPUTS:
      outcome.notes.append(f"later, on call {findings[-1].index + 1}: {findings[-1].message}")
  elif first and first.kind == FindingKind.TARGET_FAILED:
    _explain_failure(outcome, reference.trace, target.trace, first.index)
  elif not reference_outcome:
    outcome.summary = _what_it_did(target.trace, reference_outcome.call)
  elif first and first.kind == FindingKind.REFERENCE_FAILED:
    place = _place(target.trace, first.index, len(reference.trace.calls))
    outcome.status, outcome.stage, outcome.call = Status.MISMATCH, Stage.RUN, first.index
    outcome.details = [
      f"{outcome.backend_id} accepted {place}, which {reference.trace.backend_name} rejects",
      f"it {_what_it_did(target.trace, first.index)}; {first.message}",
    ]
  elif first or target.error:
    cause = f"on call {first.index + 1}, {first.message}" if first else ""
    if target.error and not (first and first.kind == FindingKind.INPUTS):
      cause = f"on this backend alone it raised {_raised(target.error)}"
    outcome.call = first.index if first else None
    outcome.summary = "the trace function did not treat the backends alike"
    outcome.details = [
      f"{outcome.backend_id} was not compared, because {_function(target.trace)} gave it "
      f"{'different inputs' if first and first.kind == FindingKind.INPUTS else 'different calls'}",
      cause,
      _UNEQUAL_TREATMENT,
    ]
  elif emptiness(reference.trace):
    outcome.summary = "nothing was compared"
  else:
    outcome.status, outcome.values_compared = Status.MATCH, value_count(reference.trace)
  return outcome


def _explain_mismatch(outcome: Outcome, reference: Trace, target: Trace, finding: Finding) -> None:
  assert finding.difference
  index = finding.index
  outcome.status, outcome.stage, outcome.call = Status.MISMATCH, Stage.RUN, index
  outcome.details = [
    f"{outcome.backend_id} disagrees with {reference.backend_name} on "
    f"{_place(reference, index, len(reference.calls))}, at {finding.difference.path}",
    *finding.difference.lines,
  ]
  tolerance = compare.output_tolerance(reference.calls[index], target)
  outcome.error_map = error_map.measure(finding.difference, tolerance)
  if compare.input_difference(reference.calls[index], target.calls[index], EXACT):
    outcome.details.append("The inputs of this call already differed, within the tolerance.")


def _explain_failure(outcome: Outcome, reference: Trace, target: Trace, index: int) -> None:
  failure = target.calls[index].failure
  assert failure
  place = _place(target, index, len(reference.calls))
  outcome.status, outcome.stage, outcome.call = failure.status, failure.stage, index
  outcome.summary = failure.details
  outcome.details = [f"{outcome.backend_id} failed on {place}", str(failure)]


def _what_it_did(trace: Trace, index: int | None) -> str:
  if index is None or index >= len(trace.calls):
    return "the reference failed"
  call = trace.calls[index]
  if call.failure:
    return "the call is at fault" if call.failure.bad_call else f"raised {call.failure.details}"
  return f"returned {_brief(call)}"


def _brief(call: ModuleCall) -> str:
  values = (
    f"{text.describe(leaf)} {np.array2string(leaf, threshold=8, separator=', ')}"
    for leaf in structure.leaves(call.outputs)
    if leaf is not None
  )
  return shorten(" ".join(", ".join(values).split()), 160) or "nothing"


def warnings(
  reference: Trace,
  backend_tolerances: list[tuple[float | None, float | None]],
  tolerance_decides: bool,
) -> list[str]:
  """Returns the reasons why matching this reference proves little."""
  outputs = (leaf for call in reference.calls for leaf in structure.leaves(call.outputs))
  arrays = [np.asarray(leaf) for leaf in outputs if leaf is not None and np.size(leaf)]
  if not arrays:
    return [_NO_VALUES]
  if all(dtypes.is_inexact(array.dtype) and not array.any() for array in arrays):
    return ["Every output is zero, so zeros would have passed too. Use other inputs or weights."]
  # Each tolerance that a target brings with it is a different test.
  fallbacks = [Tolerance(*pair) for pair in dict.fromkeys(backend_tolerances)]
  stride = len(reference.calls) // _WEIGHED | 1
  found: dict[tuple[str, str], str] = {}
  for index, call in enumerate(reference.calls):
    if call.failure and not (call.failure.reached_program or call.failure.bad_call):
      found[call.method, ""] = f"No backend ran {call.method}, which raised {call.failure.summary}."
    for fallback in fallbacks if index < _WEIGHED or not index % stride else ():
      tolerance = Tolerance(call.rtol, call.atol).otherwise(fallback)
      for path, weakness in health.weaknesses(call.result, tolerance, "output"):
        message = f"On call {index + 1}, {describe_call(call)}, {path} {weakness}."
        if tolerance_decides or not weakness.startswith(health.TOO_SMALL):
          found.setdefault((call.method, path), message)
  messages = list(found.values())
  if len(messages) > _MAX_WARNINGS:
    messages[_MAX_WARNINGS:] = [f"And {len(messages) - _MAX_WARNINGS} more like these."]
  return messages
