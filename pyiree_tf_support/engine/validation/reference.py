"""A reference: what gives a validation its right answers."""

import abc
import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Protocol

from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.validation_facts import Doubt
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.specs import Interface, MethodSpecs
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.values.origin import Origin


class BadReferenceError(UsageError):
  """The reference does not go with these samples or these files, so no target can be blamed."""


class StateSeen(enum.StrEnum):
  """What is known of a reference's state."""

  NONE = "none"
  WRITTEN = "written"  # Its calls write some.
  CHANGES = "changes"  # Its answer to a repeated call changes.
  UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class CallsToExamine:
  """The few calls that stand for a whole data set. Targets go by their ids.

  Attributes:
    worst: Those that show what is wrong with each target, in the order to make them in.
    resets_between: Each of those must start from the initial state.
    drawn: A fair draw from all the samples.
    of_lost_classes: For each target, samples of a class that may be too rare to be drawn.
    too_lossy: The targets that fail on their figures even if they are sound, and so need advice.
    least_hidden_error: The least error that is within the tolerance, yet large for its output.
  """

  worst: Sequence[Call]
  resets_between: bool
  drawn: Sequence[Call]
  of_lost_classes: Mapping[str, Sequence[Call]]
  too_lossy: Sequence[str]
  least_hidden_error: float | None


class ReferenceExaminer(Protocol):
  """The part of a reference that can say why a target's answers differ. Not all have one.

  Attributes:
    has_weights: Whether any of the targets is to have the reference's own weights.
  """

  has_weights: bool

  def examine(self, calls: CallsToExamine) -> Report:
    """Runs the worst calls again, and returns a report with each target's diagnosis."""

  def compares_weights_of(self, target_id: str) -> bool:
    """Whether the pass rule asks for this target's weights. The other targets have no say."""

  def compare_weights(self, target_id: str) -> Diagnosis | None:
    """Compares a target's weights with the reference's. Returns None if they cannot be read."""

  def doubts_about(self, target_id: str) -> Sequence[Doubt]:
    """Returns why a target may not stand in for the reference, whatever its answers are."""

  def notes_on(self, report: Report, judged_ids: Sequence[str]) -> Sequence[Statement]:
    """Returns what else to tell, once the rule has decided on the targets with these ids."""


class Reference(abc.ABC):
  """The right answers. One with no state needs only `id`, `name`, `specs` and `answer`.

  Attributes:
    id: Its name among a report's outcomes.
    name: The model's name.
    kind: What sort of thing it is.
    specs: What it takes and gives.
    examiner: With none, a target is judged on its figures alone.
    may_reuse_arrays: It may write to its inputs, or to what it has returned, so both are copied.
    may_hide_state: It may have state that neither `writes_state` nor a repeated call shows.
    may_refuse_batches: It may fail on a batch, although its batch size is open.
    shows_state: A repeated call shows whether it has state, and `reset` undoes that call. If not,
      it is taken to have state just where a target has.
    changed_when_repeated: It is a recording of a reference whose answer to a repeated call changed.
    has_low_precision: It is known to be quantised or in half precision.
    gives_float16: That is known only because its answers are float16, so its loss is small.
    was_run_in_float32: It is a recording of a model or a file that was run so, on a CPU.
    has_other_pixels: It is a recording, for which the images were decoded slightly otherwise.
    is_the_targets_file: It is their own file on `cpu`, so only their runtimes are under test.
    runs_apart, takes_one_core: As in `TargetTraits`.
  """

  id: str
  name: str
  specs: MethodSpecs
  kind = ReferenceKind.FUNCTION
  examiner: ReferenceExaminer | None = None
  may_reuse_arrays = True
  may_refuse_batches = False
  may_hide_state = False
  shows_state = True
  changed_when_repeated = False
  has_low_precision = False
  gives_float16 = False
  was_run_in_float32 = False
  has_other_pixels = False
  is_the_targets_file = False
  runs_apart = False
  takes_one_core = False

  @abc.abstractmethod
  def answer(self, call: Call) -> Outputs:
    """Runs one call. Whatever it raises is its failure, except for a `BadReferenceError`."""

  def reset(self) -> None:  # noqa: B027
    """Goes back to the initial state."""

  def answer_afresh(self, call: Call) -> Outputs:
    """Runs one call from the initial state. It is used only after the last sample."""
    self.reset()
    return self.answer(call)

  def writes_state(self) -> bool:
    """Whether its calls so far are known to write state, even if no answer has shown that."""
    return False

  def copy_for(self, lane: object) -> "Reference | None":
    """Returns a copy to share its calls, which loads its file under this `Job.lane`, or None."""
    return None

  def origins(self) -> Mapping[str, Origin]:
    """Returns what kind of thing each output of the last call is, as far as that is known."""
    return {}

  def interface(self) -> Interface:
    """Returns what a file may call the method of the last call, and its values."""
    raise NotImplementedError(f"{self.name} cannot be matched to a file.")

  def input_scales(self) -> Mapping[int, InputScale]:
    """Returns how it reads each input that it takes quantised, by position."""
    return {}

  def observe(  # noqa: B027
    self, target_id: str, call: Call, expected: Outputs, actual: Outputs
  ) -> None:
    """Sees a target's answer to each batch, before it is scored. It may raise as `check_use`."""

  def aligned(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
    """Returns its answer and a target's as they are scored, if their lengths may differ."""
    return expected, actual

  def check_use(self, samples: int, carries_state: bool) -> None:  # noqa: B027
    """Raises `BadReferenceError` if it does not go with the stream that has just ended."""

  @property
  def has_weights(self) -> bool:
    return self.examiner is not None and self.examiner.has_weights
