"""Where rounding could take a program's results: float64 replays with noise added at each op."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis import error_model, kernels
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.error_model import Kind
from pyiree_tf_support.diagnosis.program import Node, Program
from pyiree_tf_support.diagnosis.replay import Replay, WideReplay, size_of
from pyiree_tf_support.values import dtypes

SAMPLES = 16
# A result is called wrong only when this many times the noise would not explain it.
AMPLIFIED = 8.0
_POOL_SIZE = 1 << 21


@functools.cache
def _pool() -> np.ndarray:
  """Drawing normal numbers afresh would take longer than the replay."""
  return np.random.default_rng(0).standard_normal(_POOL_SIZE, np.float32)


class NoisyReplay(Replay):
  """Each `sample` of one program on like inputs is one way in which it might have rounded."""

  def __init__(self, budget: Budget, gain: float = 1.0, seed: int = 0) -> None:
    super().__init__(budget)
    self._gain = gain
    self._generator = np.random.default_rng(seed)
    self._kind = functools.cache(error_model.kind_of)
    self._visits: collections.Counter[Node] = collections.Counter()
    # The spread of a sum costs two more runs of the op, and hardly differs between samples.
    self._spreads: dict[tuple[Node, int, int], np.ndarray] = {}
    self._room = budget.memory // 4

  def sample(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
    self._visits.clear()
    return self.run(program, inputs)

  def evaluate(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
    results = kernels.run_wide(node, inputs)
    if self._kind(node) is Kind.EXACT:
      return results
    self._visits[node] += 1
    for position, exact in enumerate(results):
      if kernels.is_inexact(exact) and exact.size:
        noise = self._normal(exact.shape)
        if exact.dtype.kind == "c":
          noise = noise + 1j * self._normal(exact.shape)
        if self._kind(node) is Kind.PLAIN:
          moved = self._relative_spread(node, exact, position) * noise.astype(np.float64)
          moved += 1
          moved *= exact
        else:
          moved = exact + self._spread(node, inputs, exact, position) * noise
        results[position] = np.asarray(moved)
    return results

  def _relative_spread(self, node: Node, exact: np.ndarray, position: int) -> float:
    """Results that all fit their type, as counts do, are not rounded."""
    dtype = error_model.dtype_of(node.outputs[position])
    narrow = dtype if dtype.itemsize < 8 else np.float32
    # The first few elements nearly always settle it.
    rounds = any(np.any(part.astype(narrow) != part) for part in (exact.flat[:64], exact))
    return self._gain * error_model.roundoff(dtype) if rounds else 0.0

  def _spread(self, node: Node, inputs: Sequence[Any], exact: np.ndarray, position: int) -> Any:
    key = (node, position, self._visits[node])
    spread = self._spreads.get(key)
    if spread is None or spread.shape != exact.shape:
      wide = [kernels.widen(array) for array in inputs]
      allowance = error_model.allowance(node, wide, exact, position)
      spread = np.asarray(self._gain * allowance.spread)
      if self._gain == AMPLIFIED and allowance.terms > error_model.LONG_SUM:
        spread = np.maximum(spread, allowance.far / error_model.SPREADS)
      if spread.nbytes <= self._room:
        self._room -= spread.nbytes
        self._spreads[key] = spread
    return spread

  def _normal(self, shape: tuple[int, ...]) -> np.ndarray:
    size = int(np.prod(shape))
    if size > _POOL_SIZE * 3 // 4:
      return self._generator.standard_normal(shape, np.float32)
    start = self._generator.integers(_POOL_SIZE - size)
    return _pool()[start : start + size].reshape(shape)


@dataclasses.dataclass
class Envelope:
  """One result in float64, and how far the noisy samples lay from it."""

  exact: np.ndarray
  _squares: Any = 0.0
  _samples: int = 0

  def add(self, sample: np.ndarray) -> None:
    self._samples += 1
    self._squares = self._squares + np.square(distance(sample, self.exact))

  def limit(self, dtype: np.dtype) -> np.ndarray:
    """Returns how far from `exact` rounding can take a result of this type."""
    limit = error_model.SPREADS * np.sqrt(self._squares / self._samples)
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
  program: Program, inputs: Sequence[Any], budget: Budget, gain: float = 1.0
) -> list[Envelope]:
  """Returns an envelope for each output of one run."""
  inputs = [kernels.widen(array) for array in inputs]
  found = [Envelope(exact) for exact in WideReplay(budget).run(program, inputs)]
  budget.check_memory(size_of(inputs) + 3 * size_of(envelope.exact for envelope in found))
  replay = NoisyReplay(budget, gain)
  for _ in range(SAMPLES):
    for envelope, sample in zip(found, replay.sample(program, inputs), strict=True):
      envelope.add(sample)
  return found
