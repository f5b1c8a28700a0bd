"""Holding each op of a real run to its float twin, on the very inputs that the op was given."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from pyiree_tf_support.backends.opened_file import Arrays, FileOp, FileTensor, Tensors
from pyiree_tf_support.diagnosis.quantization import noise
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

STEPS = 1.25  # Rounding the result takes half a step, and a kernel's fixed point as much again.
_STEPS_16_BITS, _STEPS_OF_A_TABLE = 4.0, 16.0
_ENTRY = 128  # A 16-bit table has an entry for every so many steps, and interpolates between them.
_MIXING = ("SOFTMAX", "LOG_SOFTMAX", "RESIZE_BILINEAR")  # In 16 bits these are as good as in 8.
_EXTREME_RATIO = 2.0**15  # Between an op's scales. Fixed-point kernels are not made for more.
_HALF_PRECISION = 2.0**-7


@dataclasses.dataclass(frozen=True)
class WrongKernel:
  """`actual`, `expected` and `limit` are in the units of the output as it is stored.

  Attributes:
    excuse: Why it may be no fault of the kernel's.
  """

  op: FileOp
  position: int
  inputs: Arrays
  actual: np.ndarray
  expected: np.ndarray
  limit: np.ndarray
  excuse: str | None = None

  def shows_in(self, outputs: Arrays) -> bool:
    output = outputs[self.position]
    fits = output.shape == self.expected.shape
    return not fits or bool(np.any(noise.difference(output, self.expected) > self.limit))

  def worst(self) -> tuple[int, ...]:
    excess = noise.difference(self.actual, self.expected) - self.limit
    return tuple(map(int, np.unravel_index(np.argmax(excess), np.shape(excess))))


def check(twin: FloatTwin, op: FileOp, stored: Tensors, real: Tensors) -> WrongKernel | None:
  """`real` has the values that the `stored` tensors stand for."""
  inputs = [real[index] for index in op.inputs]
  for position, result in enumerate(twin.with_file_weights(op)(inputs)):
    index = op.outputs[position]
    tensor, actual = twin.graph.tensors[index], stored[index]
    effects = _effects(twin, op, inputs, position, result)
    limit: np.ndarray | None
    if actual.shape != result.shape:
      expected, limit = result, np.zeros(())
    elif tensor.scale:
      expected, limit = _integers(_steps(twin, op, inputs, result), tensor, actual, result, effects)
    else:
      expected, limit = result, _floats(op, actual, result, effects)
    if limit is not None:
      given = [stored[index] for index in op.inputs]
      wrong = WrongKernel(op, position, given, actual, expected, limit)
      return dataclasses.replace(wrong, excuse=_excuse(twin, wrong))
  return None


def _steps(twin: FloatTwin, op: FileOp, inputs: Arrays, result: np.ndarray) -> np.ndarray | float:
  """Returns by how many steps of its result a sound integer kernel may be off."""
  if twin.graph.tensors[op.outputs[0]].dtype != "int16":
    return STEPS
  if not op.is_approximate or op.inputs[0] not in twin.grids:
    return _STEPS_16_BITS
  if op.type in _MIXING:
    return STEPS * 256
  entry = np.float32(_ENTRY * twin.grids[op.inputs[0]][0])
  sides = [twin.with_file_weights(op)([inputs[0] + shift])[0] for shift in (entry, -entry)]
  bend = np.nan_to_num(np.abs(sides[0] + sides[1] - 2 * result), nan=np.inf, posinf=np.inf)
  return _STEPS_OF_A_TABLE + bend / twin.grids[op.outputs[0]][0]


def _integers(
  steps: np.ndarray | float,
  tensor: FileTensor,
  actual: np.ndarray,
  result: np.ndarray,
  effects: Iterator[np.ndarray],
) -> tuple[np.ndarray, np.ndarray | None]:
  assert tensor.scale
  (scale, zero), limits = tensor.scale, np.iinfo(tensor.dtype)
  expected = np.atleast_1d(result * np.float32(1 / scale))
  expected += np.float32(zero)
  expected = expected.clip(limits.min, limits.max, out=expected).reshape(result.shape)
  error = expected - actual
  if max(error.max(initial=0), -error.min(initial=0)) <= np.min(steps, initial=np.inf):
    return expected, None
  shaking = np.max(list(itertools.islice(effects, noise.DRAWS)), axis=0) / scale
  undefined = np.isnan(expected)  # As 0 / 0 is, which no integer stands for.
  limit = np.where(undefined, np.inf, steps + shaking)
  expected = np.where(undefined, actual, expected)
  return expected, limit if np.any(np.abs(expected - actual) > limit) else None


def _floats(
  op: FileOp, actual: np.ndarray, result: np.ndarray, effects: Iterator[np.ndarray]
) -> np.ndarray | None:
  error = noise.difference(actual, result)
  if op.arithmetic == "hybrid":
    first = next(effects)
    if noise.is_as_small(error, first):
      return None
    effects = itertools.chain([first], effects)
  elif np.all(error <= noise.float_rounding(result)):
    return None
  usual = noise.spread(effects, result)
  if op.is_approximate and op.arithmetic == "float":  # Near zero they cancel, as exp(x) - 1 does.
    usual = np.maximum(usual, np.finfo(np.float32).eps)
  if noise.is_within(error, usual):
    return None
  return np.asarray(min(4.0, float(np.nanmax(error / usual)) * 0.9) * usual)  # One is beyond it.


def _effects(
  twin: FloatTwin, op: FileOp, inputs: Arrays, position: int, result: np.ndarray
) -> Iterator[np.ndarray]:
  """Yields what the rounding that a sound kernel may do to its inputs does to its result."""
  function, random = twin.with_file_weights(op), np.random.default_rng(op.index)
  for draw in itertools.count():
    if op.arithmetic == "hybrid":
      moved = [_to_8_bits(array, op, random if draw else None) for array in inputs]
    else:
      steps = [_resolution(twin, op, index) for index in op.inputs]
      moved = [noise.shaken(a, random, step) for a, step in zip(inputs, steps, strict=True)]
    other = function(moved)[position]
    yield noise.difference(other, result) if other.shape == result.shape else np.zeros(result.shape)


def _resolution(twin: FloatTwin, op: FileOp, index: int) -> float:
  """Returns how coarsely a sound kernel may read an input."""
  is_comparison = len(op.inputs) > 1 or op.rounds_constants
  rescales = is_comparison and not twin.graph.tensors[op.outputs[0]].is_real
  return twin.grids[index][0] if rescales and index in twin.grids else 0


def _to_8_bits(array: np.ndarray, op: FileOp, random: np.random.Generator | None) -> np.ndarray:
  """Rounds as a hybrid op does, or moves each value at random by as much."""
  if array.dtype != np.float32 or not array.size:
    return array
  by_rows, is_symmetric = op.input_rounding
  rows = array.reshape(-1, array.shape[-1]) if by_rows else array.reshape(len(array), -1)
  low, high = rows.min(1, keepdims=True, initial=0), rows.max(1, keepdims=True, initial=0)
  step = np.maximum(np.maximum(high, -low) / 127 if is_symmetric else (high - low) / 255, 1e-30)
  if random is None:
    return (np.rint(rows / step) * step).reshape(array.shape)
  dither = (random.random(rows.shape, np.float32) - np.float32(0.5)) * step
  return (rows + dither * (rows != 0)).reshape(array.shape)


def _excuse(twin: FloatTwin, wrong: WrongKernel) -> str | None:
  op = wrong.op
  steps = [twin.grids[index][0] for index in (*op.inputs, *op.outputs) if index in twin.grids]
  if steps and (ratio := max(steps) / min(steps)) > _EXTREME_RATIO:
    return f"its scales differ by a factor of {ratio:.1g}, which is too much for fixed point"
  if twin.file.has_own_delegate and not steps and wrong.actual.shape == wrong.expected.shape:
    error = noise.difference(wrong.actual, wrong.expected).max()
    if error <= _HALF_PRECISION * np.abs(wrong.expected).max():
      return "the delegate seems to compute it in half precision"
  return None
