"""What a validation is asked to do."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyiree_tf_support.engine.pass_rule import requirements
from pyiree_tf_support.engine.pass_rule.requirements import Requirement
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import own_metrics
from pyiree_tf_support.values.own_metrics import Metric
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

# Each job is a process for each file, with a few open files of ours. Many more would run out.
_MAX_JOBS = 128
RETRAINED_NEEDS_LABELS = (
  "--retrained compares the accuracy of two models. Give samples and their classes, with --dataset "
  "and --labels."
)


@dataclasses.dataclass(frozen=True)
class Request:
  """A validation's options. Each field is the argument of `validate_backends` that has its name.

  Attributes:
    method: The one that a `Validator` runs.
    methods: All that were named. Each gets a validation of its own, in the same run.
  """

  dataset: Any = None
  method: str | None = None
  labels: Any = None
  batch_size: int | None = None
  require: Mapping[str, Any] | None = None
  metrics: Mapping[str, Metric] = dataclasses.field(default_factory=dict)
  tolerance: Tolerance = BY_DTYPE
  calibration: Any = None
  reset_state: bool = False
  methods: Sequence[str] = ()
  columns: str | Sequence[str | int] | None = None
  class_order: str | None = None
  pixel_range: Sequence[float] | None = None
  mean: float | Sequence[float] | None = None
  std: float | Sequence[float] | None = None
  expected: object = None
  save_expected: str | os.PathLike[str] | None = None
  retrained: bool = False
  jobs: int | None = None
  task: kinds.GivenTasks = None
  run: str | os.PathLike[str] | Callable[..., object] | None = None
  show_samples: bool | None = None

  @property
  def is_made_up(self) -> bool:
    """Whether the inputs are to be generated."""
    return self.dataset is None

  def tasks(self) -> list[kinds.TaskChoice]:
    return kinds.parse(self.task)

  def requirements(self) -> list[Requirement]:
    return requirements.parse(self.require, self.metrics, kinds.directions(self.tasks()))

  def check(self) -> None:
    """Refuses what is bad use whatever the model is."""
    self.requirements()
    own_metrics.check(self.metrics)
    size = self.batch_size
    if size is not None and not (hasattr(size, "__index__") and size > 0):
      raise UsageError(f"The batch size must be a whole number above zero, not {size!r}.")
    self.check_jobs()
    self.check_run()
    if self.is_made_up and self.labels is not None:
      raise UsageError("There are labels, so inputs cannot be generated. Give a data set.")
    if self.is_made_up and self.retrained:
      raise UsageError(RETRAINED_NEEDS_LABELS)
    if self.is_made_up and self.save_expected is not None:
      raise UsageError("--save_expected records the outputs for your samples. Give a data set.")

  def check_run(self) -> None:
    if self.run is None:
      return
    if self.is_made_up:
      raise UsageError("--run gives your loop one sample at a time. Give a data set.")
    if self.methods or self.batch_size not in (None, 1):
      option = "--method" if self.methods else "--batch_size"
      raise UsageError(f"With --run, your loop chooses its calls. Leave out {option}.")

  def check_jobs(self) -> None:
    jobs = self.jobs
    if jobs is not None and not (hasattr(jobs, "__index__") and 0 < jobs <= _MAX_JOBS):
      raise UsageError(
        f"The number of jobs must be a whole number from 1 to {_MAX_JOBS}, not {jobs!r:.40}. Leave "
        "it out to use the cores when that pays."
      )

  def under(self, settings: Settings) -> "Request":
    """Returns this request, with the run's flags for what it leaves open."""
    if self.show_samples is not None:
      return self
    return dataclasses.replace(self, show_samples=settings.show_samples)

  def for_methods(self, given: str | Sequence[str] | None) -> "Request":
    """Returns this request for one method, for several, or with None for the model's usual one."""
    names = [given] if isinstance(given, str) else list(dict.fromkeys(given or ()))
    return dataclasses.replace(self, method=names[0] if names else None, methods=tuple(names))
