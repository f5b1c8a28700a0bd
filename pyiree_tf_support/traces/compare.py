"""Comparing two traces, call by call."""

import dataclasses
import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.values import dtypes, structure, text
from pyiree_tf_support.values.compare import Difference, MatchResult, first_difference
from pyiree_tf_support.values.tolerance import BY_DTYPE, EXACT, Tolerance

_PREDECESSOR_DEFAULTS = (1e-5, 1e-6)


class _Trace(Protocol):
  calls: list[ModuleCall]
  backend_tolerance: tuple[float | None, float | None]


class FindingKind(enum.Enum):
  OUTPUTS = enum.auto()
  INPUTS = enum.auto()
  SEQUENCE = enum.auto()
  TARGET_FAILED = enum.auto()
  REFERENCE_FAILED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Finding:
  """A call on which two traces part. `index` counts from zero."""

  kind: FindingKind
  index: int
  message: str
  difference: Difference | None = None


def output_tolerance(call: ModuleCall, target: _Trace) -> Tolerance:
  return Tolerance(call.rtol, call.atol).otherwise(Tolerance(*target.backend_tolerance))


def findings(
  reference: _Trace, target: _Trace, override: Tolerance = BY_DTYPE
) -> Iterator[Finding]:
  """Yields what differs, in call order. Only a difference in outputs lets the comparison go on."""
  # Inputs may derive from earlier outputs, so they inherit the loosest tolerance used so far.
  loosest = EXACT
  for index in range(max(len(reference.calls), len(target.calls))):
    if finding := _parting(reference.calls, target.calls, index, loosest):
      yield finding
      return
    expected, actual = reference.calls[index], target.calls[index]
    tolerance = override.otherwise(output_tolerance(expected, target))
    if difference := first_difference(*_results(expected, actual), tolerance, "output"):
      yield Finding(FindingKind.OUTPUTS, index, str(difference), difference)
    loosest = _loosen(loosest, tolerance, expected)


def _results(expected: ModuleCall, actual: ModuleCall) -> tuple[Any, Any]:
  """Returns the results to compare. A call that may have returned `x` or `(x,)` fits either."""
  if {expected._returned_tuple, actual._returned_tuple} == {None, True}:
    return expected.outputs, actual.outputs
  return expected.result, actual.result


def _parting(
  reference: Sequence[ModuleCall], target: Sequence[ModuleCall], index: int, loosest: Tolerance
) -> Finding | None:
  """Returns the reason, if there is one, why a call's outputs cannot be compared."""
  expected = reference[index] if index < len(reference) else None
  actual = target[index] if index < len(target) else None
  failure = actual.failure if actual else None
  if failure and not failure.is_rejection:
    return Finding(FindingKind.TARGET_FAILED, index, str(failure))
  if expected is None or actual is None:
    made = f"the reference made {text.count(len(reference), 'call')} and the target {len(target)}"
    return Finding(FindingKind.SEQUENCE, index, made)
  if expected.method != actual.method:
    called = f"the reference called {expected.method} and the target {actual.method}"
    return Finding(FindingKind.SEQUENCE, index, called)
  if not same_tolerances(expected, actual):
    given = f"the tolerances were {expected.get_tolerances()} and {actual.get_tolerances()}"
    return Finding(FindingKind.SEQUENCE, index, given)
  if difference := input_difference(expected, actual, loosest):
    return Finding(FindingKind.INPUTS, index, f"the inputs differ {difference}", difference)
  if expected.failure and (not failure or not expected.failure.is_rejection):
    return Finding(FindingKind.REFERENCE_FAILED, index, f"the reference failed: {expected.failure}")
  if failure and (
    not expected.failure or expected.failure.reached_program != failure.reached_program
  ):
    return Finding(FindingKind.TARGET_FAILED, index, str(failure))
  return None


def same_tolerances(first: ModuleCall, second: ModuleCall) -> bool:
  """The predecessor stored its default where this library stores None."""
  if first._from_predecessor == second._from_predecessor:
    return first.get_tolerances() == second.get_tolerances()
  old, new = (first, second) if first._from_predecessor else (second, first)
  return all(
    theirs == ours or (ours is None and theirs in _PREDECESSOR_DEFAULTS)
    for theirs, ours in zip(old.get_tolerances(), new.get_tolerances(), strict=True)
  )


def input_difference(
  expected: ModuleCall, actual: ModuleCall, tolerance: Tolerance
) -> Difference | None:
  return first_difference(expected.inputs, actual.inputs, tolerance, "input") or first_difference(
    expected.kwargs, actual.kwargs, tolerance, "kwargs"
  )


def _loosen(loosest: Tolerance, tolerance: Tolerance, call: ModuleCall) -> Tolerance:
  rtol, atol = loosest.rtol or 0.0, loosest.atol or 0.0
  for leaf in structure.leaves(call.outputs):
    dtype = structure.as_array(leaf).dtype
    if dtypes.is_inexact(dtype):
      leaf_rtol, leaf_atol = tolerance.resolve(dtype)
      rtol, atol = max(rtol, leaf_rtol), max(atol, leaf_atol)
  return loosest if (rtol, atol) == (loosest.rtol, loosest.atol) else Tolerance(rtol, atol)


def _require_same_calls(reference: _Trace, target: _Trace) -> None:
  for number, (a, b) in enumerate(itertools.zip_longest(reference.calls, target.calls), 1):
    if not (a and b and a.method == b.method and same_tolerances(a, b)):
      made = [(call.method, *call.get_tolerances()) if call else "no call" for call in (a, b)]
      raise ValueError(
        f"The traces have different call structures. As (method, rtol, atol), call {number} is "
        f"{made[0]} in the reference and {made[1]} in the target. Make both with one trace "
        "function."
      )


def compare_traces(ref_trace: _Trace, tar_trace: _Trace) -> MatchResult:
  """Compares the inputs and outputs of two traces.

  Returns:
    A result that is true when they match, and unpacks as `(same, messages)`. Traces with no calls
    do not match.

  Raises:
    ValueError: The traces call different methods, or use different tolerances.
  """
  if not any(call.failure for call in (*ref_trace.calls, *tar_trace.calls)):
    _require_same_calls(ref_trace, tar_trace)
  if all(call.failure for call in ref_trace.calls):
    return MatchResult(False, ["No call of the reference gave a result, so nothing was compared."])
  longer = max(ref_trace.calls, tar_trace.calls, key=len)
  messages = [
    f"call {finding.index + 1}, {describe_call(longer[finding.index])}, {finding.message}"
    for finding in findings(ref_trace, tar_trace)
  ]
  return MatchResult(not messages, messages)
