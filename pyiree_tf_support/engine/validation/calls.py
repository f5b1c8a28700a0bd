"""A batch of samples as the one call that is made for it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.diagnosis.validation_facts import SampleSpan
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import text

# What a call returns, by each output's name.
Outputs = dict[str, np.ndarray]
# How a data set knows one of a sample's arrays: by name or by position.
Key = str | int


@dataclasses.dataclass(frozen=True)
class Call:
  """A batch, ready to be answered.

  Attributes:
    inputs: An array for each input, in the dtype and shape that the reference takes.
    keys: What the data set calls each of those.
    size: How many rows they have. That is more than the samples where a fixed size was filled up.
  """

  samples: Samples
  inputs: Sequence[np.ndarray]
  keys: Sequence[Key]
  size: int

  @property
  def span(self) -> SampleSpan:
    return SampleSpan(first=self.samples.name(0), last=self.samples.name(-1))

  def copied(self) -> "Call":
    """Returns the same call, with inputs that may be written to."""
    return dataclasses.replace(self, inputs=[np.array(array) for array in self.inputs])

  def has_rows(self, output: np.ndarray) -> bool:
    """Whether an output has a first axis with a row for each of the call's."""
    return not self.samples.whole and output.shape[:1] == (self.size,)

  def rows(self, name: str, array: np.ndarray) -> np.ndarray:
    """Returns an output with one row for each sample, less those that only filled the batch."""
    count = len(self.samples)
    if self.has_rows(array):
      return array[:count]
    # With one sample, an output that has no batch axis belongs to that sample as a whole.
    if count == 1:
      return array[None]
    raise UsageError(
      f"For {self.size} samples, {name} is {text.describe(array)}, so it has no row for each. "
      "Use a batch size of 1."
    )

  def filled(self, rows: np.ndarray) -> np.ndarray:
    """Returns a row for each sample, with the last repeated until the batch is full."""
    if len(rows) == self.size:
      return rows
    return rows[np.minimum(np.arange(self.size), len(rows) - 1)]

  def input_rows(self) -> list[np.ndarray]:
    """Returns each input with one row for each sample."""
    return [array[None] if self.samples.whole else self.unfilled(array) for array in self.inputs]

  def unfilled(self, array: np.ndarray) -> np.ndarray:
    """Returns an input less the rows that only filled the batch."""
    return array if self.samples.whole else array[: len(self.samples)]


class StepCall(NamedTuple):
  """A call as a user's loop has made it. `number` is its place among its sample's, from 0."""

  sample: Samples
  number: int
  method: str
  args: Sequence[object]
  kwargs: Mapping[str, object]


@dataclasses.dataclass(frozen=True)
class LoopStep(Call):
  """One call of a user's loop, which may be to any method.

  Attributes:
    template: The structure in which the loop gets the outputs.
  """

  made: StepCall
  template: object

  @classmethod
  def of(cls, made: StepCall, inputs: Sequence[np.ndarray], template: object) -> "LoopStep":
    return cls(made.sample, inputs, range(len(inputs)), size=1, made=made, template=template)

  @property
  def nbytes(self) -> int:
    return sum(array.nbytes for array in self.inputs)


class StepSide(NamedTuple):
  """What answers a loop's calls, and what puts it back in its initial state."""

  answer: Callable[[LoopStep], Outputs]
  reset: Callable[[], None]


def copies_of(outputs: Outputs) -> Outputs:
  """Returns outputs that a later call cannot overwrite."""
  return {name: np.array(array) for name, array in outputs.items()}
