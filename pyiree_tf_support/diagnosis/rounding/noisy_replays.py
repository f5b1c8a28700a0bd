"""Where rounding could take a program's results: float64 replays with noise added at each op.

A spread is the standard deviation of an op's noise, and `gain` multiplies every spread. A sample is
one noisy replay.
"""

import collections
import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget
from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import Contents, Dataflow, Node
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind
from pyiree_tf_support.diagnosis.graph.replay import Replay, WideReplay, size_of
from pyiree_tf_support.diagnosis.rounding import error_model
from pyiree_tf_support.diagnosis.rounding.measures import (
  PerElement,
  distance,
  magnitude,
  roundoff,
  smallest_normal,
)
from pyiree_tf_support.support import machine
from pyiree_tf_support.values import dtypes

# The noisy replays of each call. More would measure the spread better, and each costs a replay.
SAMPLES = 16
# A result is called wrong only when this many times the noise would not explain it.
AMPLIFIED = 8.0
# The arrays of a result's size that its envelope takes: the result, its spread and one sample.
ENVELOPE_COPIES = 3
# The normal numbers that are drawn once and shared by all replays. They take 16 MB.
_POOL_SIZE = 1 << 21
# A tensor of more elements draws its own, since its slices of the pool would be too much alike.
_MOST_FROM_POOL = _POOL_SIZE * 3 // 4
# The share of the memory in which spreads are kept.
_SHARE_FOR_SPREADS = 1 / 4
# This many elements nearly always settle whether a result is rounded.
_FIRST_FEW = 64
# With smaller tensors the time goes to Python, which threads only slow down.
_THREADS_FROM_BYTES = MEGABYTE


@functools.cache
def _pool() -> np.ndarray:
  """Returns normal numbers to slice. Drawing them afresh would take longer than the replay."""
  return np.random.default_rng(0).standard_normal(_POOL_SIZE)


class _Spreads:
  """How much noise each op gets, in all the samples of one program.

  The spread of a sum costs two more runs of the op and hardly differs between samples, so those of
  the first sample are kept.

  Attributes:
    room: The bytes left for keeping them.
  """

  def __init__(self, gain: float, room: int) -> None:
    self.kind = functools.cache(op_kinds.kind_of)
    self.room = room
    self._gain = gain
    self._kept: dict[tuple[Node, int, int], np.ndarray] = {}

  def relative(self, node: Node, exact: np.ndarray, position: int) -> float:
    """Returns the spread of an op that rounds once, as a share of its result.

    Results that all fit their type, as counts do, are not rounded.
    """
    dtype = op_kinds.dtype_of(node.outputs[position])
    # `exact` is a float64, so it always fits that type, even if it was rounded. For a float64 op,
    # fitting float32 is taken as the sign that nothing was.
    narrow = dtype if dtype.itemsize < np.dtype(np.float64).itemsize else np.dtype(np.float32)
    if _fits(exact.flat[:_FIRST_FEW], narrow) and _fits(exact, narrow):
      return 0.0
    return self._gain * roundoff(dtype)

  def absolute(
    self, node: Node, visit: int, inputs: Sequence[Contents], exact: np.ndarray, position: int
  ) -> np.ndarray:
    """Returns the spread of each element, and keeps it for the later samples if there is room.

    `visit` tells the iterations of a loop apart.
    """
    spread = self._kept.get((node, visit, position))
    if spread is None or spread.shape != exact.shape:
      wide = [kernels.widen(array) for array in inputs]
      allowance = error_model.allowance(node, wide, exact, position)
      spread = np.asarray(self._gain * allowance.spread)
      # Amplified noise is for proving a fault. A long sum then gets enough of it to reach the error
      # at which the op itself would be blamed.
      if self._gain == AMPLIFIED and allowance.terms > error_model.LONG_SUM:
        spread = np.maximum(spread, allowance.far / error_model.SPREADS)
      if spread.nbytes <= self.room:
        self.room -= spread.nbytes
        self._kept[node, visit, position] = spread
    return spread


def _fits(array: np.ndarray, dtype: np.dtype) -> bool:
  return bool((array.astype(dtype) == array).all())


class _NoisyReplay(Replay):
  """One way in which a program might have rounded.

  Attributes:
    largest: The bytes of its largest inexact result.
  """

  def __init__(self, budget: Budget, spreads: _Spreads, seed: Sequence[int]) -> None:
    super().__init__(budget)
    self.largest = 0
    self._spreads = spreads
    self._generator = np.random.default_rng(seed)
    self._visits: collections.Counter[Node] = collections.Counter()

  def sample(self, program: Dataflow, inputs: Sequence[Contents]) -> list[Contents]:
    with np.errstate(all="ignore"):  # Each thread has its own.
      return self.run(program, inputs)

  def evaluate(self, node: Node, inputs: Sequence[Contents]) -> list[Contents]:
    """Returns an op's results in float64, with noise in the place of its rounding."""
    results = kernels.run_wide(node, inputs)
    if self._spreads.kind(node) is OpKind.EXACT:
      return results
    self._visits[node] += 1
    for position, exact in enumerate(results):
      if kernels.is_inexact(exact) and exact.size:
        self.largest = max(self.largest, exact.nbytes)
        results[position] = self._with_noise(node, inputs, exact, position)
    return results

  def _with_noise(
    self, node: Node, inputs: Sequence[Contents], exact: np.ndarray, position: int
  ) -> np.ndarray:
    """Returns one exact result of an op, with random noise of the size of its rounding error."""
    noise = self._normal(exact.shape)
    if exact.dtype.kind == "c":
      noise = noise + 1j * self._normal(exact.shape)
    # The tensors may be large, so each sum and product is taken in place.
    if self._spreads.kind(node) is OpKind.PLAIN:
      moved = self._spreads.relative(node, exact, position) * noise
      moved += 1
      moved *= exact
    else:
      moved = self._spreads.absolute(node, self._visits[node], inputs, exact, position) * noise
      moved += exact
    return np.asarray(moved)

  def _normal(self, shape: tuple[int, ...]) -> np.ndarray:
    """Returns standard normal noise, as a random slice of the shared pool where that will do."""
    size = math.prod(shape)
    if size > _MOST_FROM_POOL:
      return self._generator.standard_normal(shape)
    start = self._generator.integers(_POOL_SIZE - size)
    return _pool()[start : start + size].reshape(shape)


def samples(
  program: Dataflow,
  inputs_of: Callable[[int], Sequence[Contents]],
  budget: Budget,
  gain: float = 1.0,
  seed: int = 0,
) -> Iterator[list[Contents]]:
  """Yields the outputs of each noisy replay. `inputs_of` takes its index.

  As many run at once as the cores and the memory allow. The results do not depend on how many.
  """
  room = int(budget.memory * _SHARE_FOR_SPREADS)
  spreads = _Spreads(gain, room)
  replays = [_NoisyReplay(budget, spreads, (seed, index)) for index in range(SAMPLES)]
  first = replays[0]
  yield first.sample(program, inputs_of(0))
  spreads.room = 0  # The other replays only read what is kept, so threads can share it.
  at_once = min(machine.cores(), (budget.memory - room) // max(first.peak, 1))

  def sample(index: int) -> list[Contents]:
    return replays[index].sample(program, inputs_of(index))

  rest = range(1, SAMPLES)
  if at_once < 2 or first.largest < _THREADS_FROM_BYTES:
    for index in rest:
      yield sample(index)
    return
  with concurrent.futures.ThreadPoolExecutor(at_once, "noisy replay") as threads:
    for start in range(0, len(rest), at_once):
      yield from threads.map(sample, rest[start : start + at_once])


@dataclasses.dataclass
class Envelope:
  """One result in float64, and how far the noisy samples lay from it."""

  exact: np.ndarray
  _norm: PerElement = 0.0  # The root of the sum of the samples' squared errors.
  _samples: int = 0

  def add(self, sample: np.ndarray) -> None:
    self._samples += 1
    self._norm = np.hypot(self._norm, distance(sample, self.exact))  # A square could overflow.

  def limit(self, dtype: np.dtype) -> np.ndarray:
    """Returns how far from `exact` rounding can take a result of this type."""
    limit = self._norm * (error_model.SPREADS / math.sqrt(self._samples))
    if dtypes.is_inexact(dtype):
      last_rounding = 2 * roundoff(dtype) * magnitude(self.exact)
      limit = limit + last_rounding + smallest_normal(dtype)
    return np.broadcast_to(limit, self.exact.shape)


def envelopes(
  program: Dataflow, inputs: Sequence[Contents], budget: Budget, gain: float = 1.0
) -> list[Envelope]:
  """Returns an envelope for each output of one run."""
  inputs = [kernels.widen(array) for array in inputs]
  per_output = [Envelope(exact) for exact in WideReplay(budget).run(program, inputs)]
  result_bytes = size_of(envelope.exact for envelope in per_output)
  budget.check_memory(size_of(inputs) + ENVELOPE_COPIES * result_bytes)
  for results in samples(program, lambda _: inputs, budget, gain):
    for envelope, result in zip(per_output, results, strict=True):
      envelope.add(result)
  return per_output
