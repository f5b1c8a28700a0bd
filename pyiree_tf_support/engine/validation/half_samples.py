"""The samples that may show an overflow in half precision, although the averages hide it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.diagnosis.quantization import half_verdict
from pyiree_tf_support.diagnosis.validation_facts import FarOffUnexplained
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.worst import WorstSamples

# So many of the inputs, and so many of the outputs, have a sample kept. Each takes time to examine.
_MAX_WATCHED = 2


class _Largest(NamedTuple):
  size: float
  sample: Samples


class LargestSamples:
  """Keeps the sample with the largest value of each input and output.

  A runtime may answer those well only because it keeps an op in float32, and a phone may not.
  """

  def __init__(self) -> None:
    self._kept: dict[tuple[str, int], _Largest] = {}

  def add(self, batch: Samples, outputs: Sequence[np.ndarray]) -> None:
    """Updates them from a batch, given the right answers with a row for each sample."""
    for side, arrays in (("inputs", batch.arrays), ("outputs", outputs)):
      numeric = [array for array in arrays if array.dtype.kind in "fiu" and array.size]
      floats_first = sorted(numeric, key=lambda array: array.dtype.kind != "f")
      for position, array in enumerate(floats_first[:_MAX_WATCHED]):
        if len(array) == len(batch):
          self._keep((side, position), batch, array)

  def _keep(self, key: tuple[str, int], batch: Samples, array: np.ndarray) -> None:
    rows = np.abs(array.reshape(len(batch), -1).astype(np.float64))
    sizes = rows.max(axis=1, where=np.isfinite(rows), initial=0)
    row = int(sizes.argmax())
    if key not in self._kept or sizes[row] > self._kept[key].size:
      self._kept[key] = _Largest(float(sizes[row]), batch[[row]])

  def __iter__(self) -> Iterator[Samples]:
    return (each.sample for each in self._kept.values())


def far_off(worst: Mapping[str, WorstSamples]) -> Iterator[FarOffUnexplained]:
  """Objects to each output whose worst sample is too far off to be taken for rounding."""
  for name, kept in worst.items():
    if kept.values and kept.by_error[0].is_wrong:
      expected, actual = kept.values
      if half_verdict.is_too_far_for_rounding(actual, expected):
        yield FarOffUnexplained(name, kept.by_error[0].name)
