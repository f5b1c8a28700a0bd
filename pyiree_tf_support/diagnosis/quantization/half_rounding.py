"""How far half precision moves the results of one op, if its values are within float16's range.

An op's *terms* are the values that it sums for each result. Its *usual error* is how far a sound
kernel usually leaves each element of a result, as in `files/margins.py`.
"""

import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import kernel_check
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

# Of a value's size. The most that rounding to float16's 11 bits changes it.
ROUNDOFF = 2.0**-11
# Roundings in an op that sums nothing: of its operands and its result, with room for an estimate.
_ROUNDINGS = 1.5
# A sum is rounded after each term, so its error grows by this times the root of their number.
_PER_ROOT_OF_TERMS = 0.75
# Alike terms are all rounded the same way, so there it grows by this times the number itself.
_PER_ALIKE_TERM = 1 / 16
# In steps. The RMS error of rounding to a quantised tensor is one over the root of 12.
_OF_A_STEP = 0.3
# A loop hides how often it rounds, so it is taken for a sum of so many terms.
_TERMS_OF_A_LOOP = 256
# These subtract values near 1, so a small result has the error of a large one.
_CANCELLING = ("COS", "ELU", "GELU", "HARD_SWISH", "LOG", "LOG_SOFTMAX", "LOGISTIC", "SIN", "TANH")
_OVER_THE_LAST_AXIS = ("BATCH_MATMUL", "FULLY_CONNECTED", "L2_NORMALIZATION", "SOFTMAX")
_REDUCING = ("AVERAGE_POOL_2D", "L2_POOL_2D", "MEAN", "REDUCE_PROD", "SUM")
LOOPS = ("WHILE", "IF", "STABLEHLO_COMPOSITE")


def is_float(array: np.ndarray) -> bool:
  return array.dtype == np.float32


def results_of(twin: FloatTwin, op: FileOp, inputs: Arrays) -> list[np.ndarray]:
  """Returns an op's results in float32, cut to the range of any that the file quantises."""
  results = list(twin.with_file_weights(op)(inputs))
  for position, index in enumerate(op.outputs):
    if grid := twin.grids.get(index):
      results[position] = np.asarray(results[position].clip(grid.low, grid.high), np.float32)
  return results


def shaken(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
  """Returns floats that are each moved up or down by `ROUNDOFF`, and any other array as it is."""
  if not is_float(array):
    return array
  return np.asarray(array * (1 + ROUNDOFF * random.choice([-1, 1], array.shape)), np.float32)


def term_count(twin: FloatTwin, op: FileOp, inputs: Arrays, result: np.ndarray) -> float:
  """Returns about how many terms an op sums for each element of its result."""
  if not inputs or not inputs[0].ndim or not result.size:
    return 0
  if op.type in LOOPS:
    return _TERMS_OF_A_LOOP
  if op.type in _REDUCING:
    return inputs[0].size / result.size
  if "CONV" in op.type and op.weights is not None:
    return twin.file.constant(op.weights).values.size / result.shape[-1]
  if "CONV" in op.type:
    return min(each.size for each in inputs[:2]) / result.shape[-1]
  if op.type in (*_OVER_THE_LAST_AXIS, "LOG_SOFTMAX"):
    return inputs[0].shape[-1]
  return max(inputs[0].shape) if op.type == "CUMSUM" else 0


def usual_errors(
  twin: FloatTwin, op: FileOp, inputs: Arrays, exact: Arrays, draws: int
) -> list[np.ndarray]:
  """Returns the usual error of each result, by rounding the inputs at random so many times.

  A result that is no float gets infinity where that has changed it, and 0 elsewhere.
  """
  random = np.random.default_rng(op.index)
  in_half = _effects(twin, op, [[shaken(x, random) for x in inputs] for _ in range(draws)], exact)
  usual = []
  for index, result, effect in zip(op.outputs, exact, in_half, strict=True):
    if not is_float(result):
      usual.append(np.where(effect > 0, np.inf, 0))
      continue
    error = _usual_error(op, result, effect, term_count(twin, op, inputs, result))
    usual.append(error + _OF_A_STEP * twin.grids[index].step if index in twin.grids else error)
  if op.arithmetic != "hybrid":
    return usual
  moved = [
    [kernel_check.in_8_bits(x, op.input_rounding, random) for x in inputs] for _ in range(draws)
  ]
  return [a + b for a, b in zip(usual, _effects(twin, op, moved, exact), strict=True)]


def _effects(
  twin: FloatTwin, op: FileOp, moved: Sequence[Arrays], exact: Arrays
) -> list[np.ndarray]:
  """Returns the RMS of how far these other inputs move each result."""
  squares = [np.zeros(result.shape) for result in exact]
  for inputs in moved:
    for total, result, other in zip(squares, exact, results_of(twin, op, inputs), strict=True):
      if other.shape == result.shape:
        total += np.square(margins.difference(other, result), dtype=np.float64)
  return [np.sqrt(total / len(moved)) for total in squares]


def _usual_error(op: FileOp, result: np.ndarray, effect: np.ndarray, terms: float) -> np.ndarray:
  own = ROUNDOFF * np.where(np.isfinite(result), np.abs(result), 0).astype(np.float64)
  usual = (_ROUNDINGS + _PER_ROOT_OF_TERMS * math.sqrt(terms)) * np.hypot(effect, own)
  if terms and op.type not in LOOPS:
    # This is 1 for equal terms, and one over their number for terms of random signs.
    alike = np.minimum(1, np.nan_to_num(np.square(own / effect) / terms))
    usual += _PER_ALIKE_TERM * terms * alike * own
  if op.type in _CANCELLING:
    usual += _ROUNDINGS * ROUNDOFF
  return np.asarray(usual)
