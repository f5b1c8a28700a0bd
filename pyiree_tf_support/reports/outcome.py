"""What became of each backend in one comparison."""

import dataclasses
from collections.abc import Iterator, Mapping

from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.support.errors import Stage, Status


@dataclasses.dataclass
class Outcome:
  """One backend's result. It is true unless it fails the test.

  Attributes:
    stage: Where it failed: `import`, `compile` or `run`.
    route: How the model reached IREE: `saved_model` or `xla`.
    detour: Why the SavedModel route was not taken, when `auto` went on to XLA.
    summary: What happened, on one line.
    details: What happened, as the failure message tells it.
    call: The index of the call at fault, from zero.
    notes: What else a reader should know, though it decides nothing.
    known_failure: The reason that was declared for this failure, if it is a known one.
    accepted: Whether `--accept_rounding` let it pass.
    trace_dir: Where its trace was saved.
    timings: For each call that `--benchmark` timed: `call`, `median` and `spread`, in seconds.
    error_map: After a mismatch, the sizes and places of the errors, which the report page draws.
    values_compared: For a match, the number of elements that were compared.
  """

  backend_id: str
  status: Status
  stage: Stage | None = None
  route: str | None = None
  detour: str | None = None
  summary: str = ""
  details: list[str] = dataclasses.field(default_factory=list)
  call: int | None = None
  notes: list[str] = dataclasses.field(default_factory=list)
  diagnosis: Diagnosis | None = None
  known_failure: str | None = None
  accepted: bool = False
  trace_dir: str | None = None
  timings: list[dict] = dataclasses.field(default_factory=list)
  error_map: dict | None = None
  values_compared: int | None = None

  def __bool__(self) -> bool:
    excused = self.known_failure is not None or self.accepted
    return self.status in (Status.MATCH, Status.SKIPPED) or excused


@dataclasses.dataclass(eq=False, repr=False)
class Report(Mapping[str, Outcome]):
  """The outcome of each target, by backend id. It is true when the comparison passed.

  Attributes:
    reference: The reference's own outcome, which is `match` when it ran to the end.
    warnings: Reasons why a match here proves less than it seems to.
    problems: Reasons why the test fails that are no backend's doing.
    function_location, function_source: The trace function's `file:line` and text, if it has a file.
    origin: The file of the test, or of the model that a command was given.
    request: A hash of the calls, their inputs and the flags. Only a true rerun has the same.
    onednn: Whether TensorFlow used oneDNN's kernels, whose answers differ on some edge values.
  """

  test: str
  module: str
  function: str
  reference: Outcome
  outcomes: dict[str, Outcome] = dataclasses.field(default_factory=dict)
  warnings: list[str] = dataclasses.field(default_factory=list)
  problems: list[str] = dataclasses.field(default_factory=list)
  seed: int = 0
  artifacts_dir: str | None = None
  function_location: str | None = None
  function_source: str | None = None
  origin: str | None = None
  request: str | None = None
  onednn: bool | None = None

  def __getitem__(self, backend_id: str) -> Outcome:
    return self.outcomes[backend_id]

  def __iter__(self) -> Iterator[str]:
    return iter(self.outcomes)

  def __len__(self) -> int:
    return len(self.outcomes)

  def __bool__(self) -> bool:
    return bool(self.reference) and not self.problems and all(self.outcomes.values())

  def __str__(self) -> str:
    from pyiree_tf_support.reports import text

    return text.format_report(self)

  def __repr__(self) -> str:
    statuses = ", ".join(f"{name}={outcome.status}" for name, outcome in self.items())
    return f"Report({statuses})"


class ComparisonError(AssertionError):
  """A comparison failed. `.report` has the outcome of every backend."""

  def __init__(self, report: Report) -> None:
    super().__init__(report)
    self.report = report
    self.args = (str(report),)

  def __reduce__(self) -> tuple[type, tuple[Report]]:
    return type(self), (self.report,)
