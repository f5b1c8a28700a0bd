"""The lines of a failure message that say where a fault is."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis.graph import op_kinds, source_lines
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind
from pyiree_tf_support.diagnosis.search.evidence import Evidence, WrongValue
from pyiree_tf_support.values import dtypes, text

_SHOWN_ELEMENTS, _SHOWN_OPS = 6, 5


def located(node: Node) -> str:
  """Returns an op with its line, such as `Pow 'head/pow' at model.py:41`."""
  source = source_lines.source_of(node)
  if source and source.startswith(os.getcwd() + os.sep):
    source = os.path.relpath(source)
  return f"{node} at {source}" if source else str(node)


def culprit_lines(evidence: Evidence, layer: str | None) -> Iterator[str]:
  """Yields where the faulty op is, and what went in and came out."""
  node, wrong = evidence.culprit, evidence.wrong
  assert node
  if places := [*([f"layer {layer}"] if layer else []), *reversed(evidence.place)]:
    yield f"  in {', in '.join(places)}"
  if before := [other for other in evidence.nodes or () if other is not node]:
    yield f"  It is right alone, and wrong when compiled with {list_ops(before)}"
  if evidence.probed:
    yield "  Its sums are too long to tell on the trace's values, so it was given whole numbers"
  index = wrong.worst() if wrong and wrong.actual.shape == wrong.expected.shape else None
  at = index if wrong and _is_elementwise(node, evidence.inputs, wrong.actual) else None
  shape = wrong.actual.shape if wrong else ()
  yield f"  in:  {'; '.join(_operand(array, at, shape) for array in evidence.inputs)}"
  if wrong:
    yield f"  out: {outcome(wrong)}"


def outcome(wrong: WrongValue) -> str:
  actual, expected = wrong.actual, wrong.expected
  if actual.shape != expected.shape or actual.dtype != wrong.dtype:
    shape = ",".join(map(str, expected.shape))
    return f"{text.describe(actual)}, expected {dtypes.dtype_name(wrong.dtype)}[{shape}]"
  index = wrong.worst()
  where = f" at {list(index)}" if index else ""
  got, right = _element(actual[index]), _element(expected.astype(actual.dtype)[index])
  return f"{text.describe(actual)}{where}: {got}, expected {right}"


def _element(item: Any) -> str:
  # Numpy prints the float16 2048 as 2.048e+03.
  return f"{float(item):.5g}" if isinstance(item, np.float16) else f"{item!s:.40}"


def list_ops(nodes: Sequence[Node]) -> str:
  more = len(nodes) - _SHOWN_OPS
  return ", ".join(map(located, nodes[-_SHOWN_OPS:])) + (f" and {more} before" if more > 0 else "")


def _is_elementwise(node: Node, inputs: Sequence[Any], result: np.ndarray) -> bool:
  if result.size <= _SHOWN_ELEMENTS or "NC" in str(node.op.node_def):
    return False
  if node.type in ("Cumprod", "LogSoftmax", "Prod", "Softmax"):
    return False
  shapes = [getattr(array, "shape", None) for array in inputs]
  is_unary = shapes == [result.shape] and not node.bodies
  return op_kinds.kind_of(node) in (OpKind.PLAIN, OpKind.LIBRARY) or is_unary


def _operand(array: Any, index: tuple[int, ...] | None, shape: tuple[int, ...]) -> str:
  if not isinstance(array, np.ndarray):
    return f"a {array.dtype.name}"
  if index is not None:
    element = _element(np.broadcast_to(array, shape)[index])
    return f"{text.describe(array)} with {element} at that place"
  shown = " ".join(map(_element, array.flat[:_SHOWN_ELEMENTS]))
  return f"{text.describe(array)} [{shown}{' ...' if array.size > _SHOWN_ELEMENTS else ''}]"
