"""Warnings about a reference trace that a wrong backend could match too."""

from collections.abc import Iterable, Iterator

import numpy as np

from pyiree_tf_support.reports import comparison_facts as facts
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, health, structure
from pyiree_tf_support.values.tolerance import EXACT, Tolerance

# The rest are only counted, so that warnings do not bury the result.
_MAX_WARNINGS = 5
# The outputs of the first so many calls are examined, and of about as many spread over the rest.
# Examining every call would slow down a long trace of tiny ones.
_EXAMINED_CALLS = 200


def outputs_of(trace: Trace) -> Iterator[np.ndarray]:
  """Yields every output of every call."""
  for call in trace.calls:
    for leaf in structure.leaves(call.outputs):
      if leaf is not None:
        yield leaf


def warnings(
  reference: Trace, target_tolerances: Iterable[Tolerance], tolerance_decides: bool
) -> list[Fact]:
  """Returns the reasons why matching this reference proves little.

  `tolerance_decides` is false in a validation, which is judged by its metrics.
  """
  arrays = [np.asarray(output) for output in outputs_of(reference) if np.size(output)]
  if not arrays:
    return [facts.TraceHasNoValues()]
  are_zero = all(dtypes.is_inexact(array.dtype) and not array.any() for array in arrays)
  if are_zero and tolerance_decides:  # A validation's trace has only a few of its samples.
    return [facts.AllOutputsAreZero()]
  # Each tolerance that a target brings with it is a different test.
  fallbacks = list(dict.fromkeys(target_tolerances))
  found = _warnings_about_calls(reference, fallbacks, tolerance_decides)
  if len(found) > _MAX_WARNINGS:
    return [*found[:_MAX_WARNINGS], facts.WarningsLeftOut(len(found) - _MAX_WARNINGS)]
  return found


def _warnings_about_calls(
  reference: Trace, fallbacks: list[Tolerance], tolerance_decides: bool
) -> list[Fact]:
  """Returns at most one warning for each method, and one for each of its outputs."""
  found: dict[tuple[str, str | None], Fact] = {}  # By method and the path of an output.
  stride = _stride(len(reference.calls))
  for index, call in enumerate(reference.calls):
    if call.failure and not call.failure.reached_program and not call.failure.bad_call:
      found[call.method, None] = facts.MethodNeverRan(call.method, call.failure)
    if index < _EXAMINED_CALLS or index % stride == 0:
      for weak in _weak_outputs(index, call, fallbacks, tolerance_decides):
        found.setdefault((call.method, weak.path), weak)
  return list(found.values())


def _stride(call_count: int) -> int:
  """Returns N, such that every Nth call of a long trace is examined.

  N is odd, so that both of two methods that take turns are examined.
  """
  stride = call_count // _EXAMINED_CALLS
  return stride if stride % 2 == 1 else stride + 1


def _weak_outputs(
  index: int, call: ModuleCall, fallbacks: list[Tolerance], tolerance_decides: bool
) -> Iterator[facts.WeakReferenceOutput]:
  """Yields each output of a call that wrong answers could match, as when it is nearly zero.

  `fallbacks` are the targets' own tolerances, which hold where the call sets none.
  """
  for fallback in fallbacks:
    tolerance = Tolerance(call.rtol, call.atol).otherwise(fallback)
    if not tolerance_decides:
      tolerance = EXACT  # No output is then too small for its tolerance.
    for path, weakness in health.weaknesses(call.result, tolerance, "output"):
      yield facts.WeakReferenceOutput(index + 1, describe_call(call), path, weakness)
