"""Setting samples aside for a backend that chooses its integer ranges from data."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from pyiree_tf_support.engine.validation.batches import Samples, in_batches
from pyiree_tf_support.support.errors import UsageError

MAX_SAMPLES = 100
_SHARE = 5  # One in this many, at most.


def held_out(
  stream: Callable[[], Iterator[Samples]], size: int | None
) -> tuple[list[Samples], Iterator[Samples]]:
  """Returns single samples to calibrate on, and the rest.

  They are spread over the data set, which may be sorted by class. One of unknown size can be read
  only once, so there they are spread over its beginning.
  """
  rest = in_batches(stream(), 1)
  if size is None:
    head = list(itertools.islice(rest, MAX_SAMPLES * 2 + 1))
    size, source, rest = len(head), iter(head), itertools.chain(head, rest)
    count = MAX_SAMPLES if size > MAX_SAMPLES * 2 else max(1, size // _SHARE)
  else:
    source, count = in_batches(stream(), 1), max(1, min(MAX_SAMPLES, size // _SHARE))
  if size < 2:
    raise UsageError("One sample cannot be calibrated on and scored. Give more, or --calibration.")
  chosen = set(np.linspace(0, size - 1, count).round().astype(int).tolist())
  kept = [sample for sample in itertools.islice(source, size) if sample.indices[0] in chosen]
  return kept, (sample for sample in rest if sample.indices[0] not in chosen)
