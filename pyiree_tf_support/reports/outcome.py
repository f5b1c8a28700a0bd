"""What became of one backend in one comparison."""

import dataclasses
from typing import Any

from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.reports.answer import Answer
from pyiree_tf_support.support.errors import Stage, Status
from pyiree_tf_support.support.facts import Fact


@dataclasses.dataclass
class Outcome:
  """One backend's result. It is true unless it fails the test.

  Attributes:
    stage: Where it failed: `import`, `compile` or `run`.
    route: How the model reached IREE: `saved_model` or `xla`.
    detour: Why the SavedModel route was not taken, when `auto` went on to XLA.
    stock_tools_refused: The reason for that detour is that IREE's own tools refused the model.
    summary: What happened, on one line.
    details: What happened, as the failure message tells it.
    call: The index of the call at fault, from zero.
    notes: What else a reader should know, though it decides nothing.
    known_failure: The reason that was declared for this failure, if it is a known one.
    accepted: Whether `--accept_rounding` let it pass.
    trace_dir: Where its trace was saved.
    timings: For each call that `--benchmark` timed: its `index`, the `call` as text, and its
      `median` and `spread` in seconds.
    timing_setup: What was timed: on how many threads, and how it was compiled.
    error_map: After a mismatch, the sizes and places of the errors, which the report page draws.
    values_compared: For a match, the number of elements that were compared.
    metrics: After a validation, the value of each metric by output.
    worst_samples: For each output that differs, its worst sample: `#<index>`, or a file's name.
    file_bytes: After a validation, the size of what was run.
    file_path: After `validate`, where the file lay that it was given.
    clipped_inputs: How many input values lay outside the range of a quantised input.
    changes: For a retrained model, what has changed in each output that has labels.
    vouches_for: After a validation, the `runtime` that it ran on, that runtime's `version`, the
      `machine`, and for a `.tflite` the `oldest_release` that it needs. What is not known is None.
    runtime_figures: What its runtime has measured of each file, such as the ops that fell back.
    tasks: Each `task` with its `outputs` and `metrics`, by the output that has its figures.
    intervals: By output and drop, the `low` and `high` of its 95% interval. None is no bound.
    classes: By output, the `rows` of its classes, worst first, and the `confusions` that it adds.
    steps: After a validation by a loop, each output's figures by the call's number in a sample.
    samples: Under `--show_samples`, the `worst` samples with each side's answers, as the page
      draws them. They are the user's data.
    methods: After a check of several methods, the outcome of each.
    answer: After a validation, all of this in brief, and in its user's words.
    facts: What that answer is made from: the ruling or the failure. They are not stored.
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
  timings: list[dict[str, Any]] = dataclasses.field(default_factory=list)
  error_map: dict[str, Any] | None = None
  values_compared: int | None = None
  metrics: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
  worst_samples: dict[str, str] = dataclasses.field(default_factory=dict)
  file_bytes: int | None = None
  clipped_inputs: int | None = None
  methods: dict[str, "Outcome"] = dataclasses.field(default_factory=dict)
  timing_setup: str | None = None
  stock_tools_refused: bool = False
  changes: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
  vouches_for: dict[str, str | None] | None = None
  runtime_figures: list[dict[str, Any]] = dataclasses.field(default_factory=list)
  tasks: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
  intervals: dict[str, dict[str, dict[str, Any]]] = dataclasses.field(default_factory=dict)
  classes: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
  steps: dict[str, list[dict[str, float]]] = dataclasses.field(default_factory=dict)
  samples: dict[str, Any] | None = None
  answer: Answer | None = None
  file_path: str | None = None
  facts: list[Fact] = dataclasses.field(default_factory=list, compare=False)

  @property
  def runtime(self) -> str | None:
    """After a validation, the name of the runtime that it ran on, such as `cpu`."""
    return self.vouches_for.get("runtime") if self.vouches_for else None

  @property
  def file(self) -> str:
    """The name of the file that was validated, or of the backend that compiled one."""
    return self.backend_id.removesuffix(f"@{self.runtime}")

  def __bool__(self) -> bool:
    excused = self.known_failure is not None or self.accepted
    return self.status in (Status.MATCH, Status.SKIPPED) or excused
