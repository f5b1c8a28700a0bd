"""Holding one op of a run in half precision to its float twin, on the inputs that it was given.

An op is sound, or has a value that is out of float16's range, or is a wrong kernel. The *twin* is
the file's ops in float32, and `half_rounding.py` has an op's *usual error*.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import half_rounding
from pyiree_tf_support.diagnosis.quantization.half_facts import Holder, OutOfRange
from pyiree_tf_support.diagnosis.quantization.half_rounding import is_float
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

LARGEST = float(np.finfo(np.float16).max)
# Below this a float16 loses bits, and many GPUs take it for zero.
LEAST_NORMAL = float(np.finfo(np.float16).smallest_normal)
# So many random roundings clear most ops.
_QUICK_DRAWS = 2
# So many are tried before an op is called wrong. A near tie is seldom tipped.
_THOROUGH_DRAWS = 32
# Of a tensor's usual errors. Each element is allowed this quantile, since a few draws may miss its
# own. It is so low that a mask's huge values leave it be.
_FLOOR_QUANTILE = 0.25
# Times its usual error. An element beyond this is lost, and is not just rounded.
LOST = 4.0
_SUMMING = ("ADD_N", "BATCH_MATMUL", "CUMSUM", "FULLY_CONNECTED", "SUM")
_AVERAGING = ("AVERAGE_POOL_2D", "MEAN")
_SQUARING = ("L2_NORMALIZATION", "L2_POOL_2D", "LOCAL_RESPONSE_NORMALIZATION")
# The power of its input that each of these may compute on its way.
_POWERS = {"GELU": 3, "HARD_SWISH": 2}

Rounding = Callable[[np.ndarray], np.ndarray]


def in_half(array: np.ndarray) -> np.ndarray:
  """Returns floats as float16 holds them, and any other array as it is."""
  return array.astype(np.float16).astype(np.float32) if is_float(array) else array


def flushed(array: np.ndarray) -> np.ndarray:
  """Does what `in_half` does, on a device that has no values below `LEAST_NORMAL`."""
  return np.where(np.abs(array) < LEAST_NORMAL, 0, in_half(array)) if is_float(array) else array


def simulated(twin: FloatTwin, op: FileOp, inputs: Arrays, rounding: Rounding) -> list[np.ndarray]:
  """Returns the results of an op whose inputs, constants and results are all rounded."""
  function = twin.with_file_weights(op)
  if op.constants or op.type in half_rounding.LOOPS:
    function = twin.file.in_float(op, lambda _, constant: rounding(constant.values))
  return [rounding(result) for result in function([rounding(array) for array in inputs])]


@dataclasses.dataclass(frozen=True)
class HalfResult:
  """The result at `position` of an op, as the runtime gave it (`actual`) and in float32."""

  twin: FloatTwin
  op: FileOp
  inputs: Arrays
  position: int
  exact_results: Arrays
  actual: np.ndarray

  @property
  def exact(self) -> np.ndarray:
    return self.exact_results[self.position]

  @functools.cached_property
  def is_near(self) -> bool:
    """Whether it is as near its exact value as half precision leaves it."""
    if self.actual.shape != self.exact.shape:
      return False
    error = margins.difference(self.actual, self.exact)
    if not error.any():
      return True
    if margins.is_within(error, self._with_floors(self._usual(_QUICK_DRAWS))):
      return True
    return margins.is_within(error, self.usual)

  @functools.cached_property
  def usual(self) -> np.ndarray:
    return self._with_floors(self._usual(_THOROUGH_DRAWS))

  def out_of_range(self) -> OutOfRange | None:
    """Returns the value whose size accounts for an error in the result, if there is one."""
    if self.actual.shape != self.exact.shape:
      return None
    if self.is_near:
      return self._underflow() if self._tiny_and_lost().any() else None
    if found := self._overflow():
      return found
    if self._is_given_by(in_half) or self._is_given_by(flushed):
      return self._underflow()
    return self._out_of_range_inside()

  def is_only_tipped(self) -> bool:
    """Whether rounding the operands gives this result, as it may in a comparison or a floor."""
    return self.actual.shape == self.exact.shape and self._is_given_by(in_half)

  def lost(self) -> np.ndarray:
    """Returns which elements are off by more than rounding."""
    if self.is_near:
      return self._tiny_and_lost()
    return (margins.difference(self.actual, self.exact) > LOST * self.usual) | self._tiny_and_lost()

  def _usual(self, draws: int) -> np.ndarray:
    errors = half_rounding.usual_errors(self.twin, self.op, self.inputs, self.exact_results, draws)
    return errors[self.position]

  def _with_floors(self, usual: np.ndarray) -> np.ndarray:
    if not is_float(self.exact):
      return usual
    return np.maximum(usual, max(margins.typical_size(usual, _FLOOR_QUANTILE), LEAST_NORMAL / LOST))

  def _is_given_by(self, rounding: Rounding) -> bool:
    result = simulated(self.twin, self.op, self.inputs, rounding)[self.position]
    if result.shape != self.actual.shape:
      return False
    return margins.is_within(margins.difference(self.actual, result), self.usual)

  def _tiny_and_lost(self) -> np.ndarray:
    """Returns which elements are below float16's normal range, and have lost bits by that."""
    if not is_float(self.exact) or self.op.arithmetic == "integer":
      return np.zeros(self.exact.shape, bool)
    size = np.abs(self.exact)
    is_off = margins.difference(self.actual, self.exact) > LOST * half_rounding.ROUNDOFF * size
    return (size > 0) & (size < LEAST_NORMAL) & is_off

  def _constants(self) -> list[np.ndarray]:
    return [self.twin.file.constant(index).values for index in self.op.constants]

  def _overflow(self) -> OutOfRange | None:
    held = {
      Holder.CONSTANT: self._constants(),
      Holder.INPUT: self.inputs,
      Holder.RESULT: [self.exact],
    }
    for holder, arrays in held.items():
      value = largest(arrays)
      if abs(value) > LARGEST:
        return OutOfRange(self.op.index, holder, value)
    return None

  def _underflow(self) -> OutOfRange | None:
    """Returns what is too small: an operand that is so throughout, or else the result."""
    operands = [(Holder.CONSTANT, each) for each in self._constants()]
    operands += [(Holder.INPUT, each) for each in self.inputs]
    for holder, array in operands:
      value = largest([array])
      if 0 < abs(value) < LEAST_NORMAL:
        return OutOfRange(self.op.index, holder, value, is_too_large=False)
    if self.is_near:
      value = largest([self.exact[self._tiny_and_lost()]])
      return OutOfRange(self.op.index, Holder.RESULT, value, is_too_large=False)
    for holder, array in operands:
      if is_float(array) and (value := largest([array[np.abs(array) < LEAST_NORMAL]])):
        return OutOfRange(self.op.index, holder, value, is_too_large=False)
    return None

  def _out_of_range_inside(self) -> OutOfRange | None:
    if self.op.type in half_rounding.LOOPS:
      is_spoiled = is_float(self.actual) and np.any(~np.isfinite(self.actual) & self.lost())
      return OutOfRange(self.op.index, Holder.INSIDE, None) if is_spoiled else None
    inside = sizes_inside(self.twin, self.op, self.inputs, self.exact)
    if largest([inside]) > LARGEST:
      return OutOfRange(self.op.index, Holder.INSIDE, largest([inside]))
    tiny = largest([inside[inside < LEAST_NORMAL]])
    if tiny and self.op.type in _SQUARING:
      return OutOfRange(self.op.index, Holder.INSIDE, tiny, is_too_large=False)
    return None


def sizes_inside(twin: FloatTwin, op: FileOp, inputs: Arrays, result: np.ndarray) -> np.ndarray:
  """Returns the sizes that an op's sums or powers can reach. It is empty if it has none."""
  if not inputs or not is_float(inputs[0]) or not inputs[0].size:
    return np.zeros(0, np.float32)
  sizes = [np.abs(array) if is_float(array) else array for array in inputs]
  if op.type in _POWERS:
    return sizes[0] ** _POWERS[op.type]
  if op.type in _SQUARING:
    return np.atleast_1d(np.square(np.atleast_1d(sizes[0])).sum(axis=-1))
  if op.type == "REDUCE_PROD":
    return twin.with_file_weights(op)([np.asarray(np.maximum(sizes[0], 1)), *inputs[1:]])[0]
  if op.type in _AVERAGING:
    terms = half_rounding.term_count(twin, op, inputs, result)
    return np.asarray(twin.with_file_weights(op)(sizes)[0] * np.float32(terms))
  if op.type in _SUMMING or "CONV" in op.type:
    return twin.file.in_float(op, lambda _, constant: np.abs(constant.values))(sizes)[0]
  return np.zeros(0, np.float32)


def largest(arrays: Iterable[np.ndarray]) -> float:
  """Returns the finite float of the largest size, with its sign, or 0 if there is none."""
  values = [0.0]
  for array in arrays:
    if is_float(array):
      finite = array[np.isfinite(array)]
      values += [float(finite.min(initial=0)), float(finite.max(initial=0))]
  return max(values, key=abs)
