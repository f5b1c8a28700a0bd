"""The samples of a validation that has no data set."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.file_ranges import FileRanges
from pyiree_tf_support.datasets.dataset import Dataset, Part, Wanted
from pyiree_tf_support.engine.validation import specs
from pyiree_tf_support.engine.validation.calls import Key
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import generators

# How many calls get inputs. It is enough for each channel to be judged, and quick for large models.
_CALLS = 32
# The size for an open axis other than the first, which strides may halve several times.
_OPEN_SIZE = 64
# Integers wider than a pixel may be ids or masks, and only these are sure to suit both.
_ZERO_OR_ONE = (0, 2)

Bounds = tuple[float, float]


def dataset_of(make_inputs: Callable[[], Mapping[Key, np.ndarray]]) -> Dataset:
  """Returns a data set of several calls, given what makes the inputs of one."""
  parts = [Part(make_inputs(), many=None) for _ in range(_CALLS)]
  return Dataset("generated inputs", lambda: parts, len(parts))


def shared_bounds(files: Sequence[FileRanges], position: int) -> Bounds | None:
  """Returns what the files' ranges for an input have in common, or the first if that is nothing."""
  ranges = [file.inputs[position] for file in files if position in file.inputs]
  if not ranges:
    return None
  low = max(each.low for each in ranges)
  high = min(each.high for each in ranges)
  return (low, high) if low < high else (ranges[0].low, ranges[0].high)


def for_files(inputs: Sequence[Wanted], files: Sequence[FileRanges]) -> Dataset:
  """Returns a data set for inputs of which only the types and the files' ranges are known."""

  def make_inputs() -> dict[Key, np.ndarray]:
    return {
      wanted.names[0]: _made(wanted, shared_bounds(files, position))
      for position, wanted in enumerate(inputs)
    }

  return dataset_of(make_inputs)


def _made(wanted: Wanted, bounds: Bounds | None) -> np.ndarray:
  if wanted.shape is None or wanted.dtype in (None, "string"):
    raise UsageError(
      f"{wanted.names[0]} is {specs.describe_type(wanted)}, which cannot be generated. Give a data "
      "set."
    )
  shape = [size or (_OPEN_SIZE if axis else 1) for axis, size in enumerate(wanted.shape)]
  if wanted.dtype in ("int32", "int64"):
    bounds = _ZERO_OR_ONE
  return generators.uniform(shape, wanted.dtype, *(bounds or ()))
