"""What a diagnosis found."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Diagnosis:
  """What is not known is None, and `reason` says why.

  Attributes:
    verdict: `rounding`, `fault` or `undetermined`.
    source: The user's `file:line`.
    reproducer: A folder with `run.sh`.
    lines: The explanation, as the failure message shows it.
  """

  verdict: str = "undetermined"
  op_type: str | None = None
  op_name: str | None = None
  source: str | None = None
  reproducer: str | None = None
  reason: str | None = None
  lines: tuple[str, ...] = ()
