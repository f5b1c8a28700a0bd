"""What a diagnosis found."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Diagnosis:
  """What is not known is None, and `reason` says why.

  Attributes:
    verdict: `rounding`, `fault` or `undetermined`. For a file that is prebuilt or quantised, also
      `different_model`, `calibration` or `quantization`.
    source: The user's `file:line`.
    reproducer: A folder with `run.sh`.
    lines: The explanation, as the failure message shows it.
    layer: The Keras layer that the op belongs to, such as `Dense 'head'`.
    scope: What it takes to show a fault: one `op`, several ops `fused`, or the whole `module`.
    call: The call that went wrong, from 1. It may come before the first one that differs.
    reference_error, target_error: Each side's largest distance from float64, in the first output
      that differs.
    tolerance: For rounding, the least value that passes when it is both rtol and atol.
    causes: For a file that was looked into, each verdict that applies, the gravest first.
    layers: For such a file, a row for each op. `docs/quantization.md` has the columns.
    keep_in_float: The converter's names for the ops that are best not quantised.
  """

  verdict: str = "undetermined"
  op_type: str | None = None
  op_name: str | None = None
  source: str | None = None
  reproducer: str | None = None
  reason: str | None = None
  lines: tuple[str, ...] = ()
  layer: str | None = None
  scope: str | None = None
  call: int | None = None
  reference_error: float | None = None
  target_error: float | None = None
  tolerance: float | None = None
  causes: tuple[str, ...] = ()
  layers: tuple[dict[str, Any], ...] = ()
  keep_in_float: tuple[str, ...] = ()
