"""What a diagnosis found."""

import dataclasses
import enum
from typing import Any

from pyiree_tf_support.diagnosis.budget import Unfinished
from pyiree_tf_support.support.facts import Fact, Statement


class Verdict(enum.StrEnum):
  """What explains a failure. Of two that apply, the earlier here is the graver."""

  FAULT = "fault"
  DIFFERENT_MODEL = "different_model"
  OVERFLOW = "overflow"
  UNDERFLOW = "underflow"
  UNSUPPORTED = "unsupported"
  UNDETERMINED = "undetermined"
  CALIBRATION = "calibration"
  QUANTIZATION = "quantization"
  ROUNDING = "rounding"


# A value does not fit in half precision.
OUT_OF_RANGE = (Verdict.OVERFLOW, Verdict.UNDERFLOW)
# A file with one of these fails, whatever its figures are.
FAILING = (Verdict.FAULT, Verdict.DIFFERENT_MODEL, *OUT_OF_RANGE)


def gravest_first(verdict: str) -> int:
  """A key by which to sort verdicts."""
  return list(Verdict).index(Verdict(verdict))


class Weights(enum.StrEnum):
  """Whether a file's weights are its source's."""

  CONFIRMED = "confirmed"
  DIFFERENT = "different"
  UNCONFIRMED = "unconfirmed"


class Scope(enum.StrEnum):
  """What it takes to show a fault."""

  OP = "op"
  FUSED = "fused"  # Several ops that are compiled together.
  MODULE = "module"


class BackendPart(enum.StrEnum):
  """The part of a backend that a fault is in."""

  CONVERTER = "converter"
  RUNTIME = "runtime"


class Undetermined(Fact):
  """Neither a fault nor its absence could be shown."""

  why: Statement


class Because(Fact):
  """A part of `Diagnosis.reason`. It adds nothing to `Diagnosis.lines`."""

  why: Statement


class PassingTolerance(Fact):
  """The least value with which the test would pass, as both rtol and atol."""

  value: float


@dataclasses.dataclass(frozen=True)
class Diagnosis:
  """The explanation of one failure. What is not known is None, and `reason` says why.

  A word that this release does not know is read from a stored result as a plain string.

  Attributes:
    verdict: `rounding`, `fault` or `undetermined`. For a file that is prebuilt or quantised, also
      `different_model`, `calibration` or `quantization`. For a refusal, also `unsupported`.
      In half precision, also `overflow` or `underflow`.
    source: The user's `file:line`.
    reproducer: A folder with `run.sh`.
    reason: An error's message. Otherwise `reports/` fills it in, from each `Because` in `facts`.
    facts: The explanation, as data.
    lines: The same in words, as the failure message shows it. `reports/` fills this in.
    layer: The Keras layer that the op belongs to, such as `Dense 'head'`.
    scope: What it takes to show a fault: one `op`, several ops `fused`, or the whole `module`.
    call: The call that went wrong, from 1. It may come before the first one that differs.
    reference_error, target_error: Each side's largest distance from float64, in the first output
      that differs.
    tolerance: For rounding, the least value that passes when it is both rtol and atol, on every
      backend of the comparison whose verdict is `rounding`.
    causes: For a file that was looked into, each verdict that applies, the gravest first.
    layers: For such a file, a row for each op. `docs/quantization.md` has the columns.
    keep_in_float: The converter's names for the ops that are best not quantised.
    op_types: Those of the smallest program that was seen to show a fault.
    at_fault: For a fault on LiteRT, `converter` or `runtime`.
    refused: For a refusal, the type of each op that the backend does not take.
    weights: After a validation, whether the file's weights are the source's: `confirmed`,
      `different` or `unconfirmed`.
    unfinished: The examination crashed, or ran out of time or memory.
    advised_file: The file that was built as the advice says, if it did better: its `path`,
      `size_bytes`, and `snr_db` on so many `calls`.
  """

  verdict: Verdict | str = Verdict.UNDETERMINED
  op_type: str | None = None
  op_name: str | None = None
  source: str | None = None
  reproducer: str | None = None
  reason: str | None = None
  lines: tuple[str, ...] = ()
  layer: str | None = None
  scope: Scope | str | None = None
  call: int | None = None
  reference_error: float | None = None
  target_error: float | None = None
  tolerance: float | None = None
  causes: tuple[Verdict | str, ...] = ()
  layers: tuple[dict[str, Any], ...] = ()
  keep_in_float: tuple[str, ...] = ()
  refused: tuple[str, ...] = ()
  op_types: tuple[str, ...] = ()
  at_fault: BackendPart | str | None = None
  weights: Weights | str | None = None
  unfinished: bool = False
  advised_file: dict[str, Any] | None = None
  facts: tuple[Statement, ...] = dataclasses.field(default=(), compare=False)

  @property
  def reasons(self) -> list[Statement]:
    """The parts of `reason`, as data."""
    return [fact.why for fact in self.facts if isinstance(fact, Because)]

  def with_tolerance(self, value: float) -> "Diagnosis":
    """Returns the diagnosis with a tolerance that suits other backends too."""
    facts = tuple(
      PassingTolerance(value) if isinstance(fact, PassingTolerance) else fact for fact in self.facts
    )
    return dataclasses.replace(self, tolerance=value, facts=facts)

  def without_input_values(self) -> "Diagnosis":
    """Returns the diagnosis less any values that an op was given. Its reproducer has those."""
    facts = [fact.without_input_values() if isinstance(fact, Fact) else fact for fact in self.facts]
    return dataclasses.replace(self, facts=tuple(facts))

  def opening_with(self, fact: Fact) -> "Diagnosis":
    """Returns the diagnosis with one more fact, before all the others."""
    return dataclasses.replace(self, facts=(fact, *self.facts))

  def ending_with(self, fact: Statement) -> "Diagnosis":
    """Returns the diagnosis with one more fact, after all the others."""
    return dataclasses.replace(self, facts=(*self.facts, fact))


def undetermined(reason: Statement | Exception, *more: Statement) -> Diagnosis:
  """Returns a diagnosis with no answer. `reason` is a fact, or the error that stopped it.

  `more` has facts to state after it. A fact is also given as a `Because`, from which `reports/`
  words the diagnosis's `reason`. An error's message is the `reason` as it stands.
  """
  if isinstance(reason, Fact):
    return Diagnosis(facts=(Undetermined(reason), *more, Because(reason)))
  return Diagnosis(
    reason=str(reason),
    facts=(Undetermined(str(reason)), *more),
    unfinished=isinstance(reason, Unfinished),
  )
