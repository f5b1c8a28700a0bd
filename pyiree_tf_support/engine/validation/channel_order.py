"""Telling channels first, as PyTorch has them, from channels last, as TensorFlow has."""

import enum
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.engine.validation.specs import Sizes


class ChannelsAt(enum.StrEnum):
  """Where a sample has its channels."""

  FIRST = "first"
  LAST = "last"

  @property
  def other(self) -> "ChannelsAt":
    return ChannelsAt.LAST if self == ChannelsAt.FIRST else ChannelsAt.FIRST

  def against(self, other_side: str) -> str:
    """Returns, for an error, that some values have their channels here, unlike `other_side`."""
    return f"channels {self}, where {other_side} has channels {self.other}"

  @property
  def move(self) -> str:
    """The code that moves the channels of a batch `x` from here to the other end."""
    return "numpy.moveaxis(x, 1, -1)" if self == ChannelsAt.FIRST else "numpy.moveaxis(x, -1, 1)"

  def moved(self, rows: np.ndarray) -> np.ndarray:
    """Returns a batch with its channels moved from here to the other end."""
    return np.moveaxis(rows, 1, -1) if self == ChannelsAt.FIRST else np.moveaxis(rows, -1, 1)

  def reread(self, rows: np.ndarray) -> np.ndarray:
    """Returns a batch that has the right shape already, and whose values lie in this order."""
    sizes = [size for size in rows.shape[1:] if size != 1]
    if len(sizes) < 2:
      return rows
    as_stored = [sizes[-1], *sizes[:-1]] if self == ChannelsAt.FIRST else [*sizes[1:], sizes[0]]
    return self.moved(rows.reshape(len(rows), *as_stored)).reshape(rows.shape)


def of_misfit(given: Sizes, wanted: Sizes) -> ChannelsAt | None:
  """Returns where a sample has its channels, if only moving them gives it the `wanted` shape."""
  if given is None or wanted is None or len(given) < 2 or could_be_equal(given, wanted):
    return None
  if could_be_equal([*given[1:], given[0]], wanted):
    return ChannelsAt.FIRST
  if could_be_equal([given[-1], *given[:-1]], wanted):
    return ChannelsAt.LAST
  return None


def could_be_equal(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
  """Whether two shapes agree wherever both have a size."""
  pairs = zip(first, second, strict=False)
  return len(first) == len(second) and all(None in pair or pair[0] == pair[1] for pair in pairs)
