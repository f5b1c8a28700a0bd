"""How much of the error in the outputs comes from each op's own quantisation."""

import time
from collections.abc import Collection, Sequence

import numpy as np

from pyiree_tf_support.backends.opened_file import Arrays, FileOp
from pyiree_tf_support.diagnosis.quantization import noise, ranges
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

_WORTH_SPLITTING = 0.04  # Of the whole loss.


class Costs:
  """Simulates the file with only some of its ops quantised."""

  def __init__(self, twin: FloatTwin, calls: Sequence[Arrays], logits: bool) -> None:
    self._twin, self._calls = twin, calls
    self._ends = ranges.ends_of(twin.graph, logits)
    runs = map(twin.run, calls)
    self._expected = [{index: run[index] for index in self._ends} for run in runs]
    self._signal = (
      sum(np.array(list(map(noise.energy, e.values()))) for e in self._expected) + 1e-30
    )

  def loss(self, rounded: Collection[int], quantized: Collection[int]) -> float:
    """Returns the error's energy as a share of the signal's, in the output where that is worst."""
    grids = {index: self._twin.grids[index] for index in quantized if index in self._twin.grids}
    errors = sum(
      ranges.errors_at(self._ends, self._twin.run(inputs, rounded, grids), expected)
      for inputs, expected in zip(self._calls, self._expected, strict=True)
    )
    return float(np.max(errors / self._signal, initial=0))

  def _of(self, ops: Sequence[FileOp], weights: bool) -> float:
    rounded = {op.index for op in ops} if weights else set()
    return self.loss(rounded, [index for op in ops for index in op.outputs])

  def by_op(self, seconds: float, weights: bool = True) -> dict[int, float]:
    """Returns the loss that each op causes alone. Halving skips those that cause little."""
    grids, deadline = self._twin.grids, time.monotonic() + seconds
    lossy = [
      op
      for op in self._twin.graph.ops
      if weights
      and op.rounds_constants
      or {grids.get(i) for i in op.outputs} - {None}
      and (op.computes or {grids.get(i) for i in op.outputs} - {grids.get(i) for i in op.inputs})
    ]
    whole = self._of(lossy, weights)
    groups, found = [(whole, lossy)] * bool(lossy and whole), {}
    while groups and time.monotonic() < deadline:
      loss, ops = groups.pop()
      if len(ops) == 1:
        found[ops[0].index] = loss
      elif loss > _WORTH_SPLITTING * whole:
        halves = ops[: len(ops) // 2], ops[len(ops) // 2 :]
        groups += [(self._of(half, weights), half) for half in halves]
        groups.sort(key=lambda group: group[0])
    total = max(sum(found.values()), whole)
    return {index: loss / total for index, loss in found.items()}
