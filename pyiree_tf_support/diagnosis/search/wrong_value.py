"""An output that is wrong, and how to show it."""

import dataclasses

import numpy as np

from pyiree_tf_support.diagnosis.rounding.measures import PerElement, distance
from pyiree_tf_support.diagnosis.search.search_facts import WrongOutput
from pyiree_tf_support.values import dtypes, text

# Stands in for a limit of zero, to divide by.
_LEAST_LIMIT = 1e-150


@dataclasses.dataclass(frozen=True)
class WrongValue:
  """An output, which is wrong if an element is further than `limit` from `expected`.

  Attributes:
    position: Its place among the program's outputs.
    dtype: The type that it should have. `expected` may be wider.
  """

  position: int
  actual: np.ndarray
  expected: np.ndarray
  limit: PerElement
  dtype: np.dtype

  @property
  def is_wrong(self) -> bool:
    if dtypes.dtype_name(self.actual.dtype) != dtypes.dtype_name(self.dtype):
      return True
    return bool(np.any(distance(self.actual, self.expected) > self.limit))

  def worst(self) -> tuple[int, ...]:
    """Returns the index of the element whose error is the most times its limit."""
    error = distance(self.actual, self.expected)
    excess = np.where(error > self.limit, error / np.maximum(self.limit, _LEAST_LIMIT), 0.0)
    return tuple(int(i) for i in np.unravel_index(np.argmax(excess), error.shape))


def wrong_output(wrong: WrongValue) -> WrongOutput:
  """Describes a wrong result by its worst element, or by its type and shape if those are wrong."""
  actual, expected = wrong.actual, wrong.expected
  if actual.shape != expected.shape or actual.dtype != wrong.dtype:
    shape = ",".join(str(size) for size in expected.shape)
    return WrongOutput(text.describe(actual), expected=f"{dtypes.dtype_name(wrong.dtype)}[{shape}]")
  index = wrong.worst()
  return WrongOutput(
    text.describe(actual),
    expected=printed(expected.astype(actual.dtype)[index]),
    got=printed(actual[index]),
    index=index,
  )


def printed(element: object) -> str:
  """Returns an element of an array as a message shows it."""
  if isinstance(element, np.float16):  # Numpy prints the float16 2048 as 2.048e+03.
    return f"{float(element):.5g}"
  return f"{element!s:.40}"
