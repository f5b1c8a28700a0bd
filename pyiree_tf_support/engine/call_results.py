"""What became of every call on a target, beyond the first that failed, which decides its status."""

import dataclasses
from collections.abc import Iterator, Sequence

from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.compare import Finding, FindingKind
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure
from pyiree_tf_support.values.compare import first_difference


@dataclasses.dataclass(frozen=True)
class CallResult:
  """`index` counts from zero. A call that could not be compared is `inconclusive`."""

  index: int
  method: str
  status: Status
  stage: Stage | None = None
  summary: str = ""
  setup_error: bool = False

  @classmethod
  def of(cls, index: int, method: str, failure: Failure) -> "CallResult":
    return cls(index, method, failure.status, failure.stage, failure.summary, failure.setup_error)


def of_trace(reference: Trace, target: Trace, findings: Sequence[Finding]) -> Iterator[CallResult]:
  """The findings stop where the two sides part. Later calls are compared as far as they can be."""
  by_index = {finding.index: finding for finding in findings}
  last = findings[-1] if findings else None
  parted = last.index if last and last.kind != FindingKind.OUTPUTS else len(target.calls)
  for index, actual in enumerate(target.calls):
    expected = next(
      (c for c in reference.calls[index : index + 1] if c.method == actual.method), None
    )
    found = by_index.get(index)
    if index < parted:
      difference = "; ".join(found.difference.lines) if found and found.difference else None
    elif (failure := actual.failure) and not (
      failure.is_rejection and expected and expected.failure and index > parted
    ):
      yield CallResult.of(index, actual.method, failure)
      continue
    elif expected and not _inputs_differ(expected, actual, target):
      difference = _difference(expected, actual, target)
    elif expected and not expected.failure and _types(expected) != _types(actual):
      difference = f"it returns {_types(actual)}, not {_types(expected)}"
    else:
      yield CallResult(index, actual.method, Status.INCONCLUSIVE)
      continue
    if difference:
      yield CallResult(index, actual.method, Status.MISMATCH, Stage.RUN, difference)
    else:
      yield CallResult(index, actual.method, Status.MATCH)
  tried = {call.method for call in target.calls}
  for index in range(len(target.calls), len(reference.calls)):  # The trace function had ended.
    if (method := reference.calls[index].method) not in tried:
      yield CallResult(index, method, Status.INCONCLUSIVE)


def _inputs_differ(expected: ModuleCall, actual: ModuleCall, target: Trace) -> bool:
  tolerance = compare.output_tolerance(expected, target)
  return compare.input_difference(expected, actual, tolerance) is not None


def _difference(expected: ModuleCall, actual: ModuleCall, target: Trace) -> str | None:
  if expected.failure:
    return None if actual.failure else "it accepts a call that the reference rejects"
  tolerance = compare.output_tolerance(expected, target)
  difference = first_difference(expected.result, actual.result, tolerance, "output")
  return "; ".join(difference.lines) if difference else None


def _types(call: ModuleCall) -> list[str]:
  leaves = (leaf for leaf in structure.leaves(call.outputs) if leaf is not None)
  return [dtypes.dtype_name(structure.as_array(leaf).dtype) for leaf in leaves]
