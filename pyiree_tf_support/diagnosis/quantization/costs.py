"""How much of the error in the outputs comes from each op's own quantisation.

This finds the ops that are best kept in float. The "twin" is the file's ops in float32, and a
"grid" is the values that a quantised tensor can hold (`twin.py`).
"""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp, Tensors
from pyiree_tf_support.diagnosis.quantization import ends
from pyiree_tf_support.diagnosis.quantization.lost_parts import LostPart
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

# Of the whole loss. A group of ops that has less holds no op that is worth naming.
_WORTH_SPLITTING = 0.04
# Keeps the energy of a signal above zero, so that an error can be divided by it.
_TINY = 1e-30
# The most bytes of float tensors that are kept, to spare each simulation the ops before its own.
_KEPT_BYTES = 32 << 20


class _OpGroup(NamedTuple):
  """Some ops, and the loss when only they are quantised."""

  ops: Sequence[FileOp]
  loss: float


class Costs:
  """A simulation of the file with only some of its ops quantised.

  Args:
    calls: The inputs of each call that is simulated.
    ranges_only: Measures only what a calibration can change. Weights are then not rounded, and the
      loss is taken at the logits, where no softmax or sigmoid hides it.
    parts: What is lost of the outputs. Each counts as an output of its own. There must be none with
      `ranges_only`.
  """

  def __init__(
    self, twin: FloatTwin, calls: Sequence[Arrays], ranges_only: bool, parts: Sequence[LostPart]
  ) -> None:
    self._parts = {twin.graph.outputs[part.position]: part for part in parts}
    self._twin = twin
    self._calls = calls
    self._ranges_only = ranges_only
    self._ends = ends.logits_of(twin.graph) if ranges_only else ends.outputs_of(twin.graph)
    self._expected: list[Tensors] = []
    self._known: list[Tensors | None] = []  # All of a call's tensors, while there is room for them.
    room = _KEPT_BYTES
    for inputs in calls:
      tensors = twin.run(inputs)
      room -= sum(array.nbytes for array in tensors.values())
      self._expected.append(ends.only(self._ends, tensors))
      self._known.append(tensors if room >= 0 else None)
    self._signal = sum(self._signals(each) for each in self._expected) + _TINY

  def _signals(self, expected: Tensors) -> np.ndarray:
    """Returns the energy in one call of each end, and then of each lost part."""
    of_parts = [part.signal(expected[index]) for index, part in self._parts.items()]
    return np.append(ends.energies(self._ends, expected), of_parts)

  def _errors(self, actual: Tensors, expected: Tensors) -> np.ndarray:
    """Returns the same for the error."""
    of_parts = [part.error(actual[index], expected[index]) for index, part in self._parts.items()]
    return np.append(ends.error_energies(self._ends, actual, expected), of_parts)

  def loss(self, rounded: Collection[int], quantized: Collection[int]) -> float:
    """Returns the error's energy as a share of the signal's, in the worst output or lost part.

    Args:
      rounded: The ops that have the file's weights.
      quantized: The tensors that have the file's grids.
    """
    grids = {index: self._twin.grids[index] for index in quantized if index in self._twin.grids}
    errors = np.zeros(len(self._ends) + len(self._parts))
    for inputs, expected, known in zip(self._calls, self._expected, self._known, strict=True):
      simulated = self._twin.run(inputs, rounded, grids, known)
      errors += self._errors(simulated, expected)
    return float(np.max(errors / self._signal, initial=0))

  def shares(self, seconds: float) -> dict[int, float]:
    """Returns each op's share of the loss, by its index, as far as that is found in this time.

    The costliest group of ops is halved again and again, which skips those that cause little.
    """
    deadline = time.monotonic() + seconds
    all_ops = self._simulate_group([op for op in self._twin.graph.ops if self._may_lose(op)])
    if not all_ops.ops or not all_ops.loss:
      return {}
    pending = [all_ops]
    losses = {}
    while pending and time.monotonic() < deadline:
      ops, loss = pending.pop()
      if len(ops) == 1:
        losses[ops[0].index] = loss
      elif loss > _WORTH_SPLITTING * all_ops.loss:
        middle = len(ops) // 2
        pending += [self._simulate_group(ops[:middle]), self._simulate_group(ops[middle:])]
        pending.sort(key=lambda group: group.loss)
    # Errors can partly cancel, so the ops' own losses may add up to more than that of them all.
    total = max(sum(losses.values()), all_ops.loss)
    return {index: loss / total for index, loss in losses.items()}

  def _simulate_group(self, ops: Sequence[FileOp]) -> _OpGroup:
    """Runs the twin with only these ops quantised, and returns them with the loss."""
    rounded = set() if self._ranges_only else {op.index for op in ops}
    results = [index for op in ops for index in op.outputs]
    return _OpGroup(ops, self.loss(rounded, results))

  def _may_lose(self, op: FileOp) -> bool:
    """Whether an op rounds its weights, or puts values on a grid that they are not on already."""
    if op.rounds_constants and not self._ranges_only:
      return True
    grids = self._twin.grids
    if not any(index in grids for index in op.outputs):
      return False
    given = {grids.get(index) for index in op.inputs}
    return op.computes or any(grids.get(index) not in given for index in op.outputs)
