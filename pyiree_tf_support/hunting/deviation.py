"""How far a backend's results are from a random program's, before any diagnosis.

To *shake* a value is to add random noise in its last bits. Running a program with every value
shaken shows how far rounding alone can move its results.
"""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.hunting.program import RandomProgram, evaluate
from pyiree_tf_support.values import dtypes

# The error, as a share of an output's largest element, above which a program gets a diagnosis.
# Lower limits would spend a hunt's time on rounding, and higher ones would miss small faults.
_TOLERANCES = {
  "float64": 3e-7,
  "float32": 3e-5,
  "float16": 3e-2,
}
_QUANTIZED_TOLERANCE = 3e-2  # The same for a backend that quantises.

# How often a program is run with shaken values. Each run may turn a near tie, as in an argmax,
# that the others left as it was.
_SHAKES = 8
_SHAKE_EPSILONS = 4  # How far each value is shaken: its last two bits.
_LEAST_SHAKEN_SIZE = 0.1  # A smaller value may be the difference of larger ones, with their error.
# A deviation is no rounding if it is so many times what shaking does. It is a margin against
# blaming a sound backend.
_BEYOND_SHAKING = 10


class DeviationSymptom(enum.StrEnum):
  VALUE = "value"
  NAN = "nan"  # Or an infinity, on one side alone.
  SHAPE = "shape"  # Or the dtype.


@dataclasses.dataclass(frozen=True, order=True)
class Deviation:
  """How results differ. `size` is the largest error, as a share of its output's largest element."""

  size: float = 0.0
  symptom: DeviationSymptom = DeviationSymptom.VALUE


def between(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Deviation:
  """Returns the worst deviation of any output."""
  return max(
    _deviation_of_output(ours, theirs) for ours, theirs in zip(expected, actual, strict=False)
  )


def _deviation_of_output(expected: np.ndarray, actual: np.ndarray) -> Deviation:
  """Returns how one output differs. Any difference in integers or booleans has the size 1."""
  if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
    return Deviation(np.inf, DeviationSymptom.SHAPE)
  if not dtypes.is_float(expected.dtype):
    return Deviation(1.0 if np.any(expected != actual) else 0.0)
  finite = np.isfinite(expected) & np.isfinite(actual)
  if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
    return Deviation(np.inf, DeviationSymptom.NAN)
  ours = expected[finite].astype(np.float64)
  theirs = actual[finite].astype(np.float64)
  with np.errstate(over="ignore"):
    error = np.abs(ours - theirs).max(initial=0)
    scale = np.abs(ours).max(initial=1)  # At least 1, so that results near zero are not magnified.
    return Deviation(float(error / scale))


def tolerance(program: RandomProgram, quantizes: bool = False) -> float:
  """Returns the size of deviation that is let pass. The program's coarsest dtype decides."""
  by_dtype = max(_TOLERANCES.get(value.dtype.name, 0) for value in program.tensors)
  return max(by_dtype, _QUANTIZED_TOLERANCE) if quantizes else by_dtype


def tolerance_on(backend: Backend, program: RandomProgram) -> float:
  """Returns the `tolerance` on a backend. One in half precision has at least that of float16."""
  found = tolerance(program, backend.quantizes)
  return max(found, _TOLERANCES["float16"]) if abilities.is_in_half_precision(backend) else found


def is_beyond_rounding(program: RandomProgram, observed: Deviation, in_half: bool = False) -> bool:
  """Whether the `observed` deviation is far larger than any that shaking the program causes.

  A program with a near tie, such as a comparison of almost equal values, moves a lot when it is
  shaken. So a deviation there is not beyond rounding. In doubt, the answer is False.
  With `in_half`, float32 values are shaken as float16 ones are.
  """
  if not all(np.isfinite(value).all() for value in program.tensors):
    return False  # TensorFlow often does not define what an op does with NaN or infinity.
  floats = [value for value in program.tensors if dtypes.is_float(value.dtype)]
  if in_half and not all(np.all(np.abs(value) <= np.finfo(np.float16).max) for value in floats):
    return False  # An overflow is no bug of the backend.
  random = np.random.default_rng(0)
  expected = [program.values[name] for name in program.outputs]
  rounding_size = tolerance(program)
  for _ in range(_SHAKES):
    try:
      results = _run_shaken(program, random, in_half)
    except tf.errors.OpError:  # Rounding alone can make this program fail.
      return False
    rounding_size = max(rounding_size, between(expected, results).size)
  return observed.size > _BEYOND_SHAKING * rounding_size


def _run_shaken(
  program: RandomProgram, random: np.random.Generator, in_half: bool
) -> list[np.ndarray]:
  """Runs a program with each input, and each line's result, shaken."""
  tensors = {name: _shaken(program.values[name], random, in_half) for name in program.inputs}
  variables = program.new_variables()
  for line in program.lines:
    result = np.asarray(evaluate(line, tensors, variables))
    tensors[line.name] = _shaken(result, random, in_half)
  return [np.asarray(tensors[name]) for name in program.outputs]


def _shaken(value: np.ndarray, random: np.random.Generator, in_half: bool) -> tf.Tensor:
  if not dtypes.is_float(value.dtype):
    return tf.constant(value)
  steps = random.choice([-_SHAKE_EPSILONS, _SHAKE_EPSILONS], value.shape)
  computed_in = np.dtype(np.float16) if in_half and value.dtype == np.float32 else value.dtype
  noise = steps * np.finfo(computed_in).eps * np.maximum(np.abs(value), _LEAST_SHAKEN_SIZE)
  return tf.constant((value + noise).astype(value.dtype))
