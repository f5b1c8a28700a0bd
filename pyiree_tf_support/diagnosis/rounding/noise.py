"""Where rounding could take a program's results: float64 replays with noise added at each op."""

import collections
import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget
from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node
from pyiree_tf_support.diagnosis.graph.op_kinds import OpKind
from pyiree_tf_support.diagnosis.graph.replay import Replay, WideReplay, size_of
from pyiree_tf_support.diagnosis.rounding import error_model
from pyiree_tf_support.values import dtypes

SAMPLES = 16
# A result is called wrong only when this many times the noise would not explain it.
AMPLIFIED = 8.0
_POOL_SIZE = 1 << 21
# With smaller tensors the time goes to Python, which threads only slow down.
_THREADS_FROM_BYTES = MEGABYTE


@functools.cache
def _pool() -> np.ndarray:
  """Drawing normal numbers afresh would take longer than the replay."""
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
    """Results that all fit their type, as counts do, are not rounded."""
    dtype = op_kinds.dtype_of(node.outputs[position])
    narrow = dtype if dtype.itemsize < 8 else np.float32
    # The first few elements nearly always settle it.
    rounds = any((part.astype(narrow) != part).any() for part in (exact.flat[:64], exact))
    return self._gain * error_model.roundoff(dtype) if rounds else 0.0

  def absolute(
    self, node: Node, visit: int, inputs: Sequence[Any], exact: np.ndarray, position: int
  ) -> np.ndarray:
    spread = self._kept.get((node, visit, position))
    if spread is None or spread.shape != exact.shape:
      wide = [kernels.widen(array) for array in inputs]
      allowance = error_model.allowance(node, wide, exact, position)
      spread = np.asarray(self._gain * allowance.spread)
      if self._gain == AMPLIFIED and allowance.terms > error_model.LONG_SUM:
        spread = np.maximum(spread, allowance.far / error_model.SPREADS)
      if spread.nbytes <= self.room:
        self.room -= spread.nbytes
        self._kept[node, visit, position] = spread
    return spread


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

  def sample(self, program: Dataflow, inputs: Sequence[Any]) -> list[Any]:
    with np.errstate(all="ignore"):  # Each thread has its own.
      return self.run(program, inputs)

  def evaluate(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
    results, kind = kernels.run_wide(node, inputs), self._spreads.kind(node)
    if kind is OpKind.EXACT:
      return results
    self._visits[node] += 1
    for position, exact in enumerate(results):
      if kernels.is_inexact(exact) and exact.size:
        self.largest = max(self.largest, exact.nbytes)
        noise = self._normal(exact.shape)
        if exact.dtype.kind == "c":
          noise = noise + 1j * self._normal(exact.shape)
        if kind is OpKind.PLAIN:
          moved = self._spreads.relative(node, exact, position) * noise
          moved += 1
          moved *= exact
        else:
          moved = self._spreads.absolute(node, self._visits[node], inputs, exact, position) * noise
          moved += exact
        results[position] = np.asarray(moved)
    return results

  def _normal(self, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    if size > _POOL_SIZE * 3 // 4:
      return self._generator.standard_normal(shape)
    start = self._generator.integers(_POOL_SIZE - size)
    return _pool()[start : start + size].reshape(shape)


def samples(
  program: Dataflow,
  inputs_of: Callable[[int], Sequence[Any]],
  budget: Budget,
  gain: float = 1.0,
  seed: int = 0,
) -> Iterator[list[Any]]:
  """Yields the outputs of each noisy replay. `inputs_of` takes its index.

  As many run at once as the cores and the memory allow. The results do not depend on how many.
  """
  room = budget.memory // 4
  spreads = _Spreads(gain, room)
  replays = [_NoisyReplay(budget, spreads, (seed, index)) for index in range(SAMPLES)]
  first = replays[0]
  yield first.sample(program, inputs_of(0))
  spreads.room = 0
  width = min(toolchain.cores(), (budget.memory - room) // max(first.peak, 1))

  def sample(index: int) -> list[Any]:
    return replays[index].sample(program, inputs_of(index))

  rest = range(1, SAMPLES)
  if width < 2 or first.largest < _THREADS_FROM_BYTES:
    yield from map(sample, rest)
    return
  with concurrent.futures.ThreadPoolExecutor(width, "noisy replay") as threads:
    for start in range(0, len(rest), width):
      yield from threads.map(sample, rest[start : start + width])


@dataclasses.dataclass
class Envelope:
  """One result in float64, and how far the noisy samples lay from it."""

  exact: np.ndarray
  _norm: Any = 0.0
  _samples: int = 0

  def add(self, sample: np.ndarray) -> None:
    self._samples += 1
    self._norm = np.hypot(self._norm, distance(sample, self.exact))  # A square could overflow.

  def limit(self, dtype: np.dtype) -> np.ndarray:
    """Returns how far from `exact` rounding can take a result of this type."""
    limit = self._norm * (error_model.SPREADS / math.sqrt(self._samples))
    if dtypes.is_inexact(dtype):
      last_rounding = 2 * error_model.roundoff(dtype) * error_model.magnitude(self.exact)
      limit = limit + last_rounding + float(dtypes.float_info(dtype).tiny)
    return np.broadcast_to(limit, self.exact.shape)


def distance(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
  """Returns each element's error. Where NaN, an infinity or the shape is wrong, it is infinite."""
  if actual.shape != exact.shape:
    return np.full(exact.shape, np.inf)
  if not dtypes.is_inexact(exact.dtype):
    if exact.dtype.kind not in "iu":
      return np.where(actual == exact, 0.0, 1.0)
    apart = np.abs(actual.astype(np.float64) - exact.astype(np.float64))
    return np.where(actual == exact, 0.0, np.maximum(apart, 1.0))
  actual, exact = dtypes.widen(actual), dtypes.widen(exact)
  error = np.asarray(np.abs(actual - exact))
  if np.isfinite(error.max(initial=0)):
    return error
  same = (actual == exact) | (np.isnan(actual) & np.isnan(exact))
  return np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))


def envelopes(
  program: Dataflow, inputs: Sequence[Any], budget: Budget, gain: float = 1.0
) -> list[Envelope]:
  """Returns an envelope for each output of one run."""
  inputs = [kernels.widen(array) for array in inputs]
  found = [Envelope(exact) for exact in WideReplay(budget).run(program, inputs)]
  budget.check_memory(size_of(inputs) + 3 * size_of(envelope.exact for envelope in found))
  for results in samples(program, lambda _: inputs, budget, gain):
    for envelope, result in zip(found, results, strict=True):
      envelope.add(result)
  return found
