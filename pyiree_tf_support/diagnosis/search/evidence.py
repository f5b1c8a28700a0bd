"""What a search can find: a program that fails, and perhaps the op to blame."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.rounding.noise import distance
from pyiree_tf_support.diagnosis.search.target import Attempt
from pyiree_tf_support.values import dtypes


@dataclasses.dataclass(frozen=True)
class WrongValue:
  """An output with an element that is further than `limit` from `expected`."""

  position: int
  actual: np.ndarray
  expected: np.ndarray
  limit: Any
  dtype: np.dtype

  @property
  def is_wrong(self) -> bool:
    if dtypes.dtype_name(self.actual.dtype) != dtypes.dtype_name(self.dtype):
      return True
    return bool(np.any(distance(self.actual, self.expected) > self.limit))

  def worst(self) -> tuple[int, ...]:
    error = distance(self.actual, self.expected)
    excess = np.where(error > self.limit, error / np.maximum(self.limit, 1e-150), 0.0)
    return tuple(int(i) for i in np.unravel_index(np.argmax(excess), error.shape))


@dataclasses.dataclass(frozen=True)
class Evidence:
  """A failure that has been seen again, in the smallest program found.

  Attributes:
    nodes: The ops of that program. None stands for the whole module, and with no ops it returns its
      argument.
    wrong: The wrong output, unless the attempt gave none.
    culprit: The op that was confirmed to be at fault, with the `inputs` that it was given.
    place: The loops and branches around it.
    expected: TensorFlow's outputs, where the attempt gave none.
    probed: The inputs are whole numbers, chosen because the trace's own could not settle it.
  """

  attempt: Attempt
  nodes: Sequence[Node] | None
  wrong: WrongValue | None = None
  culprit: Node | None = None
  inputs: Sequence[Any] = ()
  place: Sequence[str] = ()
  expected: Sequence[np.ndarray] = ()
  probed: bool = False
