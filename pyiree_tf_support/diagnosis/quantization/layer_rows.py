"""The table of layers, `Diagnosis.layers`. `docs/quantization.md` has its columns."""

import itertools
from collections.abc import Mapping
from typing import Any

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.diagnosis.quantization.file_findings import FileFindings

LayerRow = dict[str, Any]


def table_of(findings: FileFindings) -> tuple[LayerRow, ...]:
  """Returns a row for each op that was measured and that does something to its values."""
  graph = findings.examination.graph
  input_names = findings.input_names()
  rows = []
  for op in graph.ops:
    measured = [index for index in op.outputs if index in findings.measured]
    if measured and _has_a_row(findings, op, measured[0]):
      rows.append(_row(findings, op, measured[0], input_names))
  if not graph.is_quantized:
    return tuple(rows)
  # In a quantised file, the float32 steps inside a layer add nothing.
  kept = []
  for row, next_row in itertools.zip_longest(rows, rows[1:]):
    ends_its_layer = next_row is None or next_row["layer"] != row["layer"]
    if row["quantized"] or row["finding"] or row["share_of_loss"] or ends_its_layer:
      kept.append(row)
  return tuple(kept)


def _has_a_row(findings: FileFindings, op: FileOp, result: int) -> bool:
  """Whether an op computes, has a finding or a share, or converts values to a quantised tensor."""
  if op.computes or op.index in findings.marks or findings.shares.get(op.index):
    return True
  return op.role == "converts" and bool(findings.examination.graph.tensors[result].range)


def _row(
  findings: FileFindings, op: FileOp, result: int, input_names: Mapping[int, str]
) -> LayerRow:
  """Returns the row of an op, with the figures of the tensor `result`."""
  examination = findings.examination
  tensor = examination.graph.tensors[result]
  measured = findings.measured[result]
  place = examination.original.place_of(op.index)
  converts_an_input = op.role == "converts" and bool(op.inputs) and op.inputs[0] in input_names
  if converts_an_input:
    layer = f"input {input_names[op.inputs[0]]!r}" if len(input_names) > 1 else "input"
  else:
    layer = place.layer if place else tensor.name
  # The original itself clips to a range that it has learnt in training, so that is no loss.
  is_calibrated = tensor.range and result not in examination.original.trained
  return {
    "layer": layer,
    "op": op.type,
    "op_name": place.op.name if place else None,
    "tensor": tensor.name,
    "quantized": op.is_quantized,
    "is_input": converts_an_input,
    "own_snr_db": measured.own_snr_db,
    "snr_db": measured.snr_db,
    "range": list(tensor.range) if tensor.range else None,
    "data_range": list(measured.range),
    "clipped": measured.clipped if is_calibrated else None,
    "share_of_loss": findings.shares.get(op.index),
    "finding": findings.marks.get(op.index),
  }
