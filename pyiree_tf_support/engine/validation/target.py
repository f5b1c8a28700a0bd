"""A target: what a validation puts to the test."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import FileCalls
from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.file_ranges import FileRanges
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.engine.pass_rule.traits import TargetTraits
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values.origin import Origin


@dataclasses.dataclass(frozen=True)
class TargetAnswer:
  """What a target gives for a call.

  Attributes:
    outputs: By the names that the reference gives them.
    quantized_values: How many of the samples' values it turned into integers.
    clipped_values: How many of those lay outside the integers' range.
  """

  outputs: Outputs
  quantized_values: int = 0
  clipped_values: int = 0

  @classmethod
  def counted(
    cls, outputs: Outputs, call: Call, masks: Sequence[np.ndarray], ranges: FileRanges
  ) -> "TargetAnswer":
    """Returns a file's answer, with the input values that were quantised and clipped on the way.

    Args:
      masks: For each input that the file takes as integers, the values that were out of range.
    """
    quantized = 0
    clipped = 0
    for mask in masks:
      is_outside = call.unfilled(mask)
      quantized += is_outside.size
      clipped += int(np.count_nonzero(is_outside))
    for position, input_range in ranges.inputs.items():
      if input_range.takes_floats:  # An op inside the file makes the integers.
        values = call.unfilled(call.inputs[position])
        quantized += values.size
        clipped += input_range.clipped(values)
    return cls(outputs, quantized_values=quantized, clipped_values=clipped)


class ValidationTarget(abc.ABC):
  """A file or a backend that answers batches. One with no state needs only `id` and `answer`.

  Attributes:
    settings: Those that it runs under.
    may_reuse_arrays: It may write to its inputs, or to what it has returned, so both are copied.
  """

  id: str
  traits = TargetTraits()
  settings = Settings()
  may_reuse_arrays = True

  @abc.abstractmethod
  def answer(self, call: Call) -> TargetAnswer:
    """Runs one call. Whatever it raises is the target's failure, except for a `UsageError`."""

  def reset(self) -> None:  # noqa: B027
    """Goes back to the initial state."""

  def writes_state(self) -> bool:
    """Whether its calls are known to write state, even if no answer has shown that."""
    return False

  def origins(self) -> Mapping[str, Origin]:
    """Returns what kind of thing each output is, for a reference that cannot say."""
    return {}

  def copy_for(self, lane: object) -> "ValidationTarget | None":
    """Returns a copy to share its calls, which loads its file under this `Job.lane`, or None."""
    return None

  def input_scales(self) -> Mapping[int, InputScale]:
    """Returns how it reads each input that it takes quantised, by position."""
    return {}

  def file_bytes(self) -> int | None:
    """Returns the size of what it runs, if that is a file."""
    return None

  def programs(self) -> Sequence[Program]:
    """Returns the compiled files that it has been called on, each on its runtime."""
    return ()

  def provenance(self) -> dict[str, str | None] | None:
    """Returns what its result vouches for, as `Outcome.vouches_for` has that."""
    return None

  def file_calls(self, call: Call) -> FileCalls | None:
    """Returns a call as its file gets it, for an examination of its ops."""
    return None

  def steps_by_method(self) -> tuple["ValidationTarget", list[list[Call]]]:
    """If it runs a loop, returns what answers that, and a fair draw of each method's calls."""
    return self, []

  def on_cpu(self) -> "ValidationTarget | None":
    """Returns the same `.tflite` on `cpu`, if it is now on another runtime that should agree."""
    return None

  def in_place_of_fp16(self, runtimes: Sequence[Runtime]) -> list["ValidationTarget"]:
    """Returns the same file on each of these runtimes, or on none unless it is now on `fp16`."""
    return []

  def tell_steps(self, on_step: Callable[[Call], None], on_reset: Callable[[], None]) -> None:  # noqa: B027
    """If it runs a loop, has these called after each call and each reset that the loop makes."""

  def without_delegate(self) -> "ValidationTarget | None":
    """Returns the same file on its runtime's own kernels, if it is now on others."""
    return None
