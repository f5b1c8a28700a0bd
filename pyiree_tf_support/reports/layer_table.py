"""The rows of a file's table of layers that a reader of the terminal should see.

A diagnosis makes a row for each op. Its *own* SNR is that of the op taken alone, and its SNR *so
far* includes the error of the ops before it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pyiree_tf_support.values.channels import MAX_SNR_DB

Row = Mapping[str, Any]  # One of `Diagnosis.layers`.

_SHOWN = 5  # Rows in a failure's message. The report page has the rest.
_HEADER = ("layer", "op", "own SNR", "SNR so far")
_RANGE_HEADER = ("range in the file", "of the samples", "clipped")
_SHARE_COLUMN = 2  # It follows the names.


def worst_rows(layers: Sequence[Row]) -> list[Row]:
  """Returns the rows with a finding, and those that add the most error, in the file's order."""
  worst_first = sorted(range(len(layers)), key=lambda position: _rank(layers[position]))
  return [layers[position] for position in sorted(worst_first[:_SHOWN])]


def _rank(row: Row) -> tuple[bool, float, bool, float]:
  """Returns a key that sorts the worst row first.

  Rows with a finding lead. Ties go to the larger share of the loss, then to a quantised op, and
  then to the lower SNR of the op taken alone.
  """
  share_of_loss = row["share_of_loss"] or 0
  return not row["finding"], -share_of_loss, not row["quantized"], row["own_snr_db"]


def cells(layers: Sequence[Row]) -> list[Sequence[str]]:
  """Returns a header and the rows. A file with no ranges or shares has no columns for them."""
  table = [list(_HEADER), *(list(_cells(row)) for row in layers)]
  header, *rows = table
  if any(row["range"] for row in layers):
    header += _RANGE_HEADER
    for shown, row in zip(rows, layers, strict=True):
      shown += _range_cells(row)
  if any(row["share_of_loss"] for row in layers):
    header.insert(_SHARE_COLUMN, "share of loss")
    for shown, row in zip(rows, layers, strict=True):
      shown.insert(_SHARE_COLUMN, _share(row["share_of_loss"]))
  return list(table)


def _share(share: float | None) -> str:
  return "-" if share is None else f"{share:.0%}"


def _cells(row: Row) -> tuple[str, ...]:
  return row["layer"], row["op"], _decibels(row["own_snr_db"]), _decibels(row["snr_db"])


def _range_cells(row: Row) -> tuple[str, ...]:
  clipped = "-" if row["clipped"] is None else f"{row['clipped']:.1%}"
  return _range(row["range"]), _range(row["data_range"]), clipped


def _decibels(value: float) -> str:
  return "exact" if value >= MAX_SNR_DB else f"{value:z.1f} dB"


def _range(ends: Sequence[float] | None) -> str:
  return f"{ends[0]:.3g} to {ends[1]:.3g}" if ends else "-"
