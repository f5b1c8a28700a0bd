"""Whether an input is a state that is fed back, and that calibration saw only as zeros."""

from pyiree_tf_support.backends.core.opened_file import FileGraph, FileOp, Span
from pyiree_tf_support.diagnosis.quantization import slips
from pyiree_tf_support.diagnosis.quantization.file_findings import FileFindings


def explains(findings: FileFindings, op: FileOp) -> bool:
  """Whether that slip would leave the range that `op` gives one of the file's inputs.

  Zeros add nothing to a range. So the state has none, or only that of what it is joined to.
  """
  graph = findings.examination.graph
  tensor = op.outputs[0]
  stored = graph.tensors[tensor].range
  if not stored or not findings.measured[tensor].clipped or not _is_fed_back(findings, tensor):
    return False
  return slips.is_of_zeros(stored) or _shares_its_range(graph, tensor)


def _is_fed_back(findings: FileFindings, tensor: int) -> bool:
  """Whether an input is one of several, and an output has its size and about its values."""
  graph = findings.examination.graph
  if len(graph.inputs) == 1:
    return False
  needed = findings.measured[tensor].range
  for index in graph.outputs:
    measured = findings.measured.get(index)
    is_alike = measured and not slips.is_off(_with_zero(measured.range), needed)
    if is_alike and graph.tensors[index].size == graph.tensors[tensor].size:
      return True
  return False


def _with_zero(span: Span) -> Span:
  low, high = span
  return min(low, 0), max(high, 0)


def _shares_its_range(graph: FileGraph, tensor: int) -> bool:
  """Whether a tensor is joined to others with the range that it has, perhaps after a reshape."""
  for user in graph.consumers[tensor]:
    if user.role != "moves":
      continue
    if len(user.inputs) > 1 or any(_shares_its_range(graph, each) for each in user.outputs):
      return True
  return False
