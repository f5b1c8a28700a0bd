"""Turning evidence into facts, which keep only the few elements that a reader is shown."""

from collections.abc import Iterable, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.graph import op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import Contents, Node
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind
from pyiree_tf_support.diagnosis.graph.source_lines import source_op
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.search_facts import (
  BlamedOp,
  OpaqueOperand,
  OperandElement,
  OperandStart,
  ShownOperand,
)
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue, printed, wrong_output
from pyiree_tf_support.values import text

# The elements of an operand that are shown. More would not fit on a line.
_SHOWN_ELEMENTS = 6
# These round as elementwise ops do, but each element of their result depends on a whole axis.
_ALONG_AN_AXIS = ("Cumprod", "LogSoftmax", "Prod", "Softmax")


def ops(nodes: Iterable[Node]) -> tuple[SourceOp, ...]:
  return tuple(source_op(node) for node in nodes)


def blamed_op(evidence: Evidence, layer: str | None = None) -> BlamedOp:
  """Returns the evidence's culprit, with what went in and came out."""
  node = evidence.culprit
  assert node
  return BlamedOp(
    op=source_op(node, layer),
    place=evidence.place,
    compiled_with=ops(other for other in evidence.nodes or () if other is not node),
    was_probed=evidence.probed,
    operands=_operands(node, evidence.inputs, evidence.wrong),
    output=wrong_output(evidence.wrong) if evidence.wrong else None,
  )


def _operands(
  node: Node, inputs: Sequence[Contents], wrong: WrongValue | None
) -> tuple[ShownOperand, ...]:
  """Describes an op's inputs by their first elements.

  For an elementwise op with a large wrong result, the elements that went into the worst element of
  the result are shown instead.
  """
  if wrong and wrong.actual.shape == wrong.expected.shape:
    is_large = wrong.actual.size > _SHOWN_ELEMENTS
    if is_large and _is_elementwise(node, inputs, wrong.actual):
      return tuple(_element_of(array, wrong.actual.shape, wrong.worst()) for array in inputs)
  return tuple(_start_of(array) for array in inputs)


def _is_elementwise(node: Node, inputs: Sequence[Contents], result: np.ndarray) -> bool:
  """Whether each element of the result comes from the inputs' elements at the same index."""
  has_channels_first = "NC" in str(node.op.node_def)  # A bias then does not broadcast as usual.
  if has_channels_first or node.type in _ALONG_AN_AXIS:
    return False
  if op_kinds.kind_of(node) in (OpKind.PLAIN, OpKind.LIBRARY):
    return True
  # Any other op is taken to be elementwise if it has one input, of the result's shape.
  shapes = [array.shape for array in inputs]
  return shapes == [result.shape] and not node.bodies


def _element_of(array: Contents, shape: tuple[int, ...], index: tuple[int, ...]) -> ShownOperand:
  if not isinstance(array, np.ndarray):
    return OpaqueOperand(array.dtype.name)
  return OperandElement(text.describe(array), printed(np.broadcast_to(array, shape)[index]))


def _start_of(array: Contents) -> ShownOperand:
  if not isinstance(array, np.ndarray):
    return OpaqueOperand(array.dtype.name)
  elements = tuple(printed(element) for element in array.flat[:_SHOWN_ELEMENTS])
  return OperandStart(text.describe(array), elements, has_more=array.size > _SHOWN_ELEMENTS)
