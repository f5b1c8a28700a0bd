"""The calls on which a file is furthest off, with its answers and the right ones."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileGraph, FileTensor
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.values import dtypes


@dataclasses.dataclass(frozen=True)
class ExaminedOutput:
  """One result of a call.

  Attributes:
    position: Its place among the function's outputs, in the reference's order.
    expected: None if nothing says what it should be.
    differs: It needs explaining, as one does that is beyond its tolerance.
  """

  position: int
  name: str
  actual: np.ndarray
  expected: np.ndarray | None = None
  differs: bool = True

  @property
  def has_unmatched_nan(self) -> bool:
    """Whether only one side has a NaN or an infinity, in arrays that can be compared."""
    if self.expected is None or self.expected.shape != self.actual.shape:
      return False
    if dtypes.dtype_name(self.expected.dtype) != dtypes.dtype_name(self.actual.dtype):
      return False
    return bool(np.isinf(margins.difference(self.actual, self.expected)).any())


@dataclasses.dataclass(frozen=True, eq=False)
class WorstCall:
  """A call as the reference takes it, and its results. It may follow a reset of all state."""

  inputs: Arrays
  outputs: Sequence[ExaminedOutput]
  follows_reset: bool = False

  @property
  def differing(self) -> list[ExaminedOutput]:
    return [output for output in self.outputs if output.differs]

  def dequantized(self, graph: FileGraph) -> "WorstCall":
    """Returns the call with real values for each output that is still in the file's integers."""
    outputs = []
    for output in self.outputs:
      tensor = graph.tensors[graph.outputs[output.position]]
      expected = None if output.expected is None else real_values(output.expected, tensor)
      actual = real_values(output.actual, tensor)
      outputs.append(dataclasses.replace(output, actual=actual, expected=expected))
    return dataclasses.replace(self, outputs=outputs)


# For each call, the calls of the file that it takes.
BatchesByCall = Mapping[WorstCall, Sequence[Arrays]]


def real_values(array: np.ndarray, tensor: FileTensor) -> np.ndarray:
  """Returns what an array of a quantised tensor's own integers means, and any other as it is."""
  if tensor.scale and array.dtype.name == tensor.dtype:
    return dtypes.dequantize(array, tensor.scale.step, tensor.scale.zero)
  return array


def joined(pieces: Sequence[np.ndarray], like: np.ndarray) -> np.ndarray | None:
  """Returns an output put together from the file's batches, or None if it has another shape."""
  whole = pieces[0]
  is_in_one_piece = len(pieces) == 1 and whole.shape == like.shape
  if not is_in_one_piece and like.ndim:
    rows = np.concatenate([np.atleast_1d(piece) for piece in pieces])
    whole = rows[: len(like)]  # The last batch may have been filled up.
  return whole if whole.shape == like.shape else None


def part_of(whole: np.ndarray, batch: int, like: np.ndarray) -> np.ndarray:
  """Undoes `joined` for one of the file's batches. Rows that only filled it up are `like`'s."""
  if not whole.ndim or not like.ndim or whole.shape[1:] != like.shape[1:]:
    return whole.reshape(like.shape) if whole.size == like.size else whole
  rows = whole[batch * len(like) : (batch + 1) * len(like)]
  return np.concatenate([rows, like[len(rows) :]])
