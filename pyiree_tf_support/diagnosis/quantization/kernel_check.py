"""Holding each op of a real run to its float twin, on the very inputs that the op was given.

A "step" is the distance between two neighbouring values of a quantised tensor. A "hybrid" op takes
floats, and rounds them to 8 bits to multiply them by its integer weights.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.core.opened_file import (
  Arrays,
  FileOp,
  InputRounding,
  OpFunction,
  Tensors,
)
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  DelegateInHalfPrecision,
  ExtremeScales,
)
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

# In steps. Rounding the result takes half a step, and a kernel's fixed point as much again.
_INT8_STEPS = 1.25
# The same for int16, whose steps are so fine that the fixed point takes more of them.
_INT16_STEPS = 4.0
# The same for an int16 op that reads a table, besides the error of interpolating in that.
_TABLE_STEPS = 16.0
# A 16-bit table has an entry for every so many steps, and interpolates between them.
_STEPS_PER_ENTRY = 128
# In 16 bits these are only as good as in 8.
_MIXING = ("SOFTMAX", "LOG_SOFTMAX", "RESIZE_BILINEAR")
# How many steps of an int16 make one of an int8 with the same range.
_INT16_STEPS_PER_INT8_STEP = 256
# Between an op's scales. Fixed-point kernels are not made for more.
_EXTREME_RATIO = 2.0**15
# Of the largest result. That is a few roundings to float16.
_HALF_PRECISION = 2.0**-7
# Times its usual error. When a wrong float op is run again, an element beyond this shows the fault.
_RERUN_LIMIT = 4.0
# Of the worst element's error. That limit is no more than this, so that one element is beyond it.
_BELOW_THE_WORST = 0.9
# The steps from zero to the largest size, for a hybrid op that rounds its input symmetrically.
_SYMMETRIC_STEPS = 127
# The steps from the least value to the greatest, for one that does not.
_ASYMMETRIC_STEPS = 255
# Keeps a step above zero.
_TINY = 1e-30


@dataclasses.dataclass(frozen=True)
class WrongKernel:
  """An op whose result is further off than a sound kernel's. Its arrays are as they are stored.

  Attributes:
    position: That of the result among the op's.
    limit: How far each element may be off.
    excuse: Why it may be no fault of the kernel's.
  """

  op: FileOp
  position: int
  inputs: Arrays
  actual: np.ndarray
  expected: np.ndarray
  limit: np.ndarray
  excuse: ExtremeScales | DelegateInHalfPrecision | None = None

  @property
  def has_other_shape(self) -> bool:
    """Whether its result has a wrong shape, so that the later ops get what they cannot take."""
    return self.actual.shape != self.expected.shape

  def shows_in(self, function: OpFunction) -> bool:
    """Whether the op is also wrong when it is run in this other way."""
    result = function(self.inputs)[self.position]
    if result.shape != self.expected.shape:
      return True
    return bool(np.any(margins.difference(result, self.expected) > self.limit))

  def worst(self) -> tuple[int, ...]:
    """Returns the index of the element that is furthest beyond its limit."""
    excess = margins.difference(self.actual, self.expected) - self.limit
    return tuple(int(i) for i in np.unravel_index(np.argmax(excess), np.shape(excess)))


class _BrokenLimit(NamedTuple):
  """What a result should have been, and how far from that it might have been."""

  expected: np.ndarray
  limit: np.ndarray


def check(twin: FloatTwin, op: FileOp, stored: Tensors, real: Tensors) -> WrongKernel | None:
  """Returns an op's first wrong result. `real` has the values that the `stored` tensors mean."""
  inputs = [real[index] for index in op.inputs]
  for position, exact in enumerate(twin.with_file_weights(op)(inputs)):
    actual = stored[op.outputs[position]]
    broken = _TwinResult(twin, op, inputs, position, exact).limit_broken_by(actual)
    if broken:
      wrong = WrongKernel(
        op,
        position,
        inputs=[stored[index] for index in op.inputs],
        actual=actual,
        expected=broken.expected,
        limit=broken.limit,
      )
      return dataclasses.replace(wrong, excuse=_excuse(twin, wrong))
  return None


@dataclasses.dataclass(frozen=True)
class _TwinResult:
  """The twin's result at `position` for an op's real inputs, to which the runtime's is held."""

  twin: FloatTwin
  op: FileOp
  inputs: Arrays
  position: int
  values: np.ndarray

  def limit_broken_by(self, actual: np.ndarray) -> _BrokenLimit | None:
    """Returns the limit that the runtime's stored result breaks, or None if it may be sound."""
    if actual.shape != self.values.shape:
      return _BrokenLimit(self.values, limit=np.zeros(()))
    if self.twin.graph.tensors[self.op.outputs[self.position]].scale:
      return self._check_quantized(actual)
    return self._check_unquantized(actual)

  def _check_quantized(self, actual: np.ndarray) -> _BrokenLimit | None:
    """Does what `limit_broken_by` does for a quantised result, counting in its steps.

    The limit is the steps that any kernel is allowed, plus the most that moving the inputs a little
    moves the result.
    """
    tensor = self.twin.graph.tensors[self.op.outputs[self.position]]
    assert tensor.scale
    steps = self._allowed_steps()
    integers = np.iinfo(tensor.dtype)
    expected = np.atleast_1d(self.values * np.float32(1 / tensor.scale.step))
    expected += np.float32(tensor.scale.zero)
    expected = expected.clip(integers.min, integers.max, out=expected).reshape(self.values.shape)
    error = expected - actual
    least_steps = steps if isinstance(steps, float) else steps.min(initial=np.inf)
    if max(error.max(initial=0), -error.min(initial=0)) <= least_steps:
      return None  # Most ops end here, which spares them the runs below.
    effects = list(itertools.islice(self._effects_of_rounding(), margins.DRAWS))
    is_undefined = np.isnan(expected)  # As 0 / 0 is, which no integer stands for.
    limit = np.where(is_undefined, np.inf, steps + np.max(effects, axis=0) / tensor.scale.step)
    expected = np.where(is_undefined, actual, expected)
    if np.any(np.abs(expected - actual) > limit):
      return _BrokenLimit(expected, limit)
    return None

  def _allowed_steps(self) -> np.ndarray | float:
    """Returns by how many steps of its result a sound integer kernel may be off."""
    op, grids = self.op, self.twin.grids
    if self.twin.graph.tensors[op.outputs[0]].dtype != "int16":
      return _INT8_STEPS
    if not op.is_approximate or op.inputs[0] not in grids:
      return _INT16_STEPS
    if op.type in _MIXING:
      return _INT8_STEPS * _INT16_STEPS_PER_INT8_STEP
    # Interpolating is off by as much as the function bends from one entry to the next.
    function = self.twin.with_file_weights(op)
    entry = np.float32(_STEPS_PER_ENTRY * grids[op.inputs[0]].step)
    above = function([self.inputs[0] + entry])[0]
    below = function([self.inputs[0] - entry])[0]
    bend = np.nan_to_num(np.abs(above + below - 2 * self.values), nan=np.inf, posinf=np.inf)
    return _TABLE_STEPS + bend / grids[op.outputs[0]].step

  def _check_unquantized(self, actual: np.ndarray) -> _BrokenLimit | None:
    """Does what `limit_broken_by` does for a result that has no scale.

    A cheap test passes most ops. The others are held to the usual effect of rounding their inputs
    at random. The limit that is returned is for running the op again, in `WrongKernel.shows_in`.
    """
    op = self.op
    error = margins.difference(actual, self.values)
    effects = self._effects_of_rounding()
    if op.arithmetic == "hybrid":
      of_real_rounding = next(effects)
      if margins.is_as_small(error, of_real_rounding):
        return None
      effects = itertools.chain([of_real_rounding], effects)
    elif np.all(error <= margins.float_rounding(self.values)):
      return None
    usual = margins.usual_error(effects, self.values)
    if op.is_approximate and op.arithmetic == "float":  # Near zero they cancel, as exp(x) - 1 does.
      usual = np.maximum(usual, np.finfo(np.float32).eps)
    if margins.is_within(error, usual):
      return None
    worst_ratio = float(np.nanmax(error / usual))
    limit = min(_RERUN_LIMIT, worst_ratio * _BELOW_THE_WORST) * usual
    return _BrokenLimit(self.values, np.asarray(limit))

  def _effects_of_rounding(self) -> Iterator[np.ndarray]:
    """Yields, without end, how far the result moves when the inputs are rounded at random.

    They are rounded as much as a sound kernel may. For a hybrid op, the first is not random: it is
    the rounding that the op really does.
    """
    op = self.op
    random = np.random.default_rng(op.index)
    if op.arithmetic == "hybrid":
      yield self._effect_of([_in_8_bits(array, op.input_rounding) for array in self.inputs])
      while True:
        yield self._effect_of([_in_8_bits(each, op.input_rounding, random) for each in self.inputs])
    steps = [self._resolution(index) for index in op.inputs]
    while True:
      given = zip(self.inputs, steps, strict=True)
      yield self._effect_of([margins.shaken(array, random, step) for array, step in given])

  def _effect_of(self, moved_inputs: Arrays) -> np.ndarray:
    """Returns how far other inputs move the result. If they change its shape, that counts as 0."""
    moved = self.twin.with_file_weights(self.op)(moved_inputs)[self.position]
    if moved.shape != self.values.shape:
      return np.zeros(self.values.shape)
    return margins.difference(moved, self.values)

  def _resolution(self, tensor: int) -> float:
    """Returns the step to which a sound kernel may round an input again, or 0 if it may not.

    Only a comparison may, since it brings its two quantised operands to one scale.
    """
    op, twin = self.op, self.twin
    has_two_operands = len(op.inputs) > 1 or op.rounds_constants
    is_comparison = has_two_operands and not twin.graph.tensors[op.outputs[0]].is_real
    if is_comparison and tensor in twin.grids:
      return twin.grids[tensor].step
    return 0


def _in_8_bits(
  array: np.ndarray, rounding: InputRounding, random: np.random.Generator | None = None
) -> np.ndarray:
  """Returns an input as a hybrid op rounds it, or with each value moved at random by as much."""
  if array.dtype != np.float32 or not array.size:
    return array
  rows = array.reshape(-1, array.shape[-1]) if rounding.by_rows else array.reshape(len(array), -1)
  low = rows.min(axis=1, keepdims=True, initial=0)
  high = rows.max(axis=1, keepdims=True, initial=0)
  if rounding.is_symmetric:
    step = np.maximum(high, -low) / _SYMMETRIC_STEPS
  else:
    step = (high - low) / _ASYMMETRIC_STEPS
  step = np.maximum(step, _TINY)
  if random is None:
    return (np.rint(rows / step) * step).reshape(array.shape)
  dither = (random.random(rows.shape, np.float32) - np.float32(0.5)) * step
  return np.where(rows == 0, rows, rows + dither).reshape(array.shape)  # Zero is held exactly.


def _excuse(twin: FloatTwin, wrong: WrongKernel) -> ExtremeScales | DelegateInHalfPrecision | None:
  """Returns why a wrong result may be no fault of the kernel's, or None if there is no excuse.

  A quantised op is excused if its scales are too far apart for fixed point. A float op is excused
  on the user's own delegate, if computing in float16 would account for its error.
  """
  op = wrong.op
  steps = [twin.grids[index].step for index in (*op.inputs, *op.outputs) if index in twin.grids]
  if steps:
    ratio = max(steps) / min(steps)
    return ExtremeScales(ratio) if ratio > _EXTREME_RATIO else None
  if twin.file.has_own_delegate and wrong.actual.shape == wrong.expected.shape:
    error = margins.difference(wrong.actual, wrong.expected).max()
    if error <= _HALF_PRECISION * np.abs(wrong.expected).max():
      return DelegateInHalfPrecision()
  return None
