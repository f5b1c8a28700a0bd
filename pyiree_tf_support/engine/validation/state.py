"""What a validation keeps track of for a model with state."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.diagnosis.validation_facts import Objection, StateNeverVaried
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.specs import is_float
from pyiree_tf_support.values.metrics import OutputMetrics

# What is kept of a stream. A diagnosis replays each call in float64, so more would take too long.
_MAX_KEPT_SAMPLES = 2000
# Of large samples fewer are kept, since they are held in memory.
_MAX_KEPT_BYTES = 16 << 20
# Replaying goes this many samples past the first wrong one, since an error in the state grows.
_FOLLOWING = 16
# With nothing wrong to show, this many are replayed: the fewest in which state is carried over.
_LEAST_REPLAYED = 2

# A sample, or a call of a user's loop.
_Kept = TypeVar("_Kept")


class StreamStart(Generic[_Kept]):
  """The first samples of a stream. A later one cannot be run again without those before it."""

  def __init__(self) -> None:
    self._kept: list[_Kept] = []
    self._bytes = 0

  def add(self, sample: _Kept, its_bytes: int) -> None:
    self._bytes += its_bytes
    has_room = len(self._kept) < _MAX_KEPT_SAMPLES and self._bytes <= _MAX_KEPT_BYTES
    if has_room or not self._kept:
      self._kept.append(sample)

  def leading_to(self, places: Sequence[int]) -> list[_Kept]:
    """Returns the stream's samples from its start to a little past the last of these places.

    Places beyond what was kept are ignored. With none left, it returns only the first two
    samples.
    """
    reached = [place for place in places if place < len(self._kept)]
    count = max(reached) + _FOLLOWING if reached else _LEAST_REPLAYED
    return self._kept[:count]


class UnchangingInputs:
  """Finds an input that looks like a model's state, but is the same in every sample.

  A model may take its state as an input and return the next one. Samples that always give the
  same state, such as zeros, leave that part of it untested.
  """

  def __init__(self, inputs: Sequence[Wanted]) -> None:
    self._inputs = inputs
    self._first_sample: list[np.ndarray] = []
    self._varied: set[int] = set()

  @property
  def have_varied(self) -> bool:
    return bool(self._varied)

  def add(self, samples: Samples) -> None:
    """Notes which inputs of these samples differ from those of the very first sample."""
    if not self._first_sample:
      self._first_sample = [np.array(array[0]) for array in samples.arrays]
    for position, array in enumerate(samples.arrays):
      if position in self._varied:
        continue
      first = self._first_sample[position]
      if array.shape[1:] != first.shape or (array != first).any():
        self._varied.add(position)

  def doubts(self, outputs: Mapping[str, OutputMetrics]) -> list[Objection]:
    """Names each float input that stood still while another varied, and has an output's shape."""
    if not self._varied:
      return []
    found: list[Objection] = []
    for position, wanted in enumerate(self._inputs):
      if position in self._varied or not is_float(wanted.dtype):
        continue
      shape = self._first_sample[position].shape
      # A call with no batch axis has outputs that are cut into rows, and inputs that are not.
      alike = [name for name, output in outputs.items() if output.shape in (shape, (1, *shape))]
      if alike:
        found.append(StateNeverVaried(input=wanted.names[0], output=alike[-1]))
    return found
