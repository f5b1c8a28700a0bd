"""Checking the steps that a quantised loop or a fused LSTM does not show.

A loop's body is run on its own, on the values that the loop really gives it, so its kernels are
checked as any others. A fused LSTM is one kernel, and each of its steps is worked out from the
runtime's own result for the step before. Either way no error adds up over the steps.
"""

import collections
import functools
import itertools

import numpy as np

from pyiree_tf_support.backends.core.opened_file import (
  FileGraph,
  FileLoop,
  FileOp,
  FusedLstm,
  InputRounding,
  Tensors,
)
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import kernel_check
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin
from pyiree_tf_support.diagnosis.quantization.worst_calls import real_values

# A loop is followed this far. Each step is a call from Python, and there are many samples.
_MAX_STEPS = 1024
# Once this many steps have been followed, a loop that was right is not run for further calls.
_ENOUGH_STEPS = 2048
# In steps of its result. An integer LSTM rounds that, and before it each gate and its cell.
_LSTM_STEPS = 2.0
# An integer LSTM holds the sum of each gate in 16 bits, of which 3 are before the point.
_GATE_LIMIT = 8.0
_GATE_STEP = 2.0**-12  # With the sign, that leaves 12 bits after the point.
# Times the largest effect of a few random roundings, which a real one may exceed.
_TIMES_THE_EFFECT = 4.0


class HiddenSteps:
  """The checks of the ops of one function that hide their steps."""

  def __init__(self, twin: FloatTwin) -> None:
    self._graph = twin.graph
    self._steps_of = functools.cache(twin.file.steps_of)
    self._bodies: dict[int, tuple[FloatTwin, HiddenSteps]] = {}  # By the index of the loop.
    self._followed: collections.Counter[int] = collections.Counter()  # The steps of each loop.

  def are_right(self, op: FileOp, real: Tensors) -> bool | None:
    """Whether rounding explains each step of an op in a call, or None if they cannot be seen."""
    steps = self._steps_of(op)
    if isinstance(steps, FusedLstm):
      return _lstm_is_right(steps, op, self._graph, real)
    return self._loop_is_right(steps, op, real) if steps else None

  def _loop_is_right(self, loop: FileLoop, op: FileOp, real: Tensors) -> bool | None:
    """Runs a loop step by step, which must end in the results that the runtime has given."""
    if self._followed[op.index] >= _ENOUGH_STEPS:
      return True
    if op.index not in self._bodies:
      twin = FloatTwin(loop.body)
      self._bodies[op.index] = twin, HiddenSteps(twin)
    graph = loop.body.graph
    values = [real[each] if isinstance(each, int) else each for each in loop.operands]
    for step in itertools.count():
      if not loop.condition.run(values)[loop.condition.graph.outputs[0]].all():
        break
      if step == _MAX_STEPS:
        return None
      self._followed[op.index] += 1
      stored = loop.body.run(values)
      inner = {index: real_values(array, graph.tensors[index]) for index, array in stored.items()}
      # The kernels are the same in each step, so they are checked in steps 0, 1, 2, 4, 8 and so on.
      if step.bit_count() <= 1:
        is_right = self._body_is_right(op, stored, inner)
        if not is_right:
          return is_right
      values = [inner[index] for index in graph.outputs]
    return all(
      values[position].shape == real[index].shape
      and margins.is_tight(values[position], real[index])
      for index, position in zip(op.outputs, loop.results, strict=True)
    )

  def _body_is_right(self, loop: FileOp, stored: Tensors, real: Tensors) -> bool | None:
    twin, nested = self._bodies[loop.index]
    for op in twin.graph.ops:
      if op.hides_steps:
        is_right = nested.are_right(op, real)
      else:
        is_right = op.type == "INPUT" or not kernel_check.check(twin, op, stored, real)
      if not is_right:
        return is_right
    return True


def _lstm_is_right(lstm: FusedLstm, op: FileOp, graph: FileGraph, real: Tensors) -> bool:
  """Whether each step of a fused LSTM is as near to the exact one as its rounding allows."""
  inputs, actual = real[op.inputs[0]], real[op.outputs[0]]
  if not lstm.is_time_major:
    inputs, actual = inputs.swapaxes(0, 1), actual.swapaxes(0, 1)
  expected = _lstm_steps(lstm, inputs, actual, random=None)
  random = np.random.default_rng(op.index)
  draws = [_lstm_steps(lstm, inputs, actual, random) for _ in range(margins.DRAWS)]
  limit = _TIMES_THE_EFFECT * np.abs(np.array(draws) - expected).max(axis=(0, 3), keepdims=True)[0]
  limit = limit + margins.float_rounding(expected)
  result = graph.tensors[op.outputs[0]]
  if result.scale and result.range:
    expected = expected.clip(*result.range)
    limit = limit + _LSTM_STEPS * result.scale.step
  return bool(np.all(np.abs(actual - expected) <= limit))


def _lstm_steps(
  lstm: FusedLstm, inputs: np.ndarray, actual: np.ndarray, random: np.random.Generator | None
) -> np.ndarray:
  """Returns each step's result, given the `actual` one of the step before. Time is the first axis.

  With `random`, values are moved by as much as the kernel rounds them.
  """

  def rounded(array: np.ndarray, step: float) -> np.ndarray:
    return array + random.uniform(-step / 2, step / 2, array.shape) if random else array

  before = np.concatenate([np.zeros_like(actual[:1]), actual[:-1]])
  if lstm.cell_step:
    of_inputs = (inputs @ lstm.kernel + lstm.bias).clip(-_GATE_LIMIT, _GATE_LIMIT)
    sums = (of_inputs + before @ lstm.recurrent_kernel).clip(-_GATE_LIMIT, _GATE_LIMIT)
    sums = rounded(sums, 2 * _GATE_STEP)  # Each of the two terms is rounded.
  else:  # It is hybrid.
    if random:
      rounding = InputRounding(by_rows=True, is_symmetric=lstm.is_symmetric)
      inputs = kernel_check.in_8_bits(inputs, rounding, random)
      before = kernel_check.in_8_bits(before, rounding, random)
    sums = inputs @ lstm.kernel + lstm.bias + before @ lstm.recurrent_kernel
  cell = np.zeros(actual.shape[1:])
  results = []
  for gates in sums:
    admit, keep, candidate, show = np.split(gates, 4, axis=-1)
    cell = _sigmoid(keep) * cell + _sigmoid(admit) * np.tanh(candidate)
    cell = rounded(cell, 2 * lstm.cell_step).clip(-lstm.cell_limit, lstm.cell_limit)
    results.append(_sigmoid(show) * np.tanh(cell))
  return np.array(results)


def _sigmoid(array: np.ndarray) -> np.ndarray:
  return 1 / (1 + np.exp(-array))
