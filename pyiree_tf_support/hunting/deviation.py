"""How far a backend's results are from a random program's, before any diagnosis."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.hunting.program import RandomProgram, evaluate
from pyiree_tf_support.values import dtypes

_TOLERANCES = {"float64": 3e-7, "float32": 3e-5, "float16": 3e-2}
_QUANTIZED, _SHAKES = 3e-2, 8


@dataclasses.dataclass(frozen=True, order=True)
class Deviation:
  """`size` is a share of an output's largest element. `symptom` is `value`, `nan` or `shape`."""

  size: float = 0.0
  symptom: str = "value"


def between(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Deviation:
  return max(map(_of_one, expected, actual))


def _of_one(expected: np.ndarray, actual: np.ndarray) -> Deviation:
  if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
    return Deviation(np.inf, "shape")
  if not dtypes.is_float(expected.dtype):
    return Deviation(float(np.any(expected != actual)))
  finite = np.isfinite(expected) & np.isfinite(actual)
  if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
    return Deviation(np.inf, "nan")
  ours, theirs = (array[finite].astype(np.float64) for array in (expected, actual))
  with np.errstate(over="ignore"):
    return Deviation(float(np.abs(ours - theirs).max(initial=0) / np.abs(ours).max(initial=1)))


def tolerance(program: RandomProgram, quantizes: bool = False) -> float:
  """A diagnosis tells what is beyond this from rounding. The coarsest dtype decides."""
  found = max(_TOLERANCES.get(value.dtype.name, 0) for value in program.tensors)
  return max(found, _QUANTIZED * quantizes)


def is_beyond_rounding(program: RandomProgram, found: Deviation) -> bool:
  """Whether shaking each value in its last bits moves the results far less. A tie moves them."""
  random, expected = np.random.default_rng(0), [program.values[n] for n in program.outputs]
  if not all(np.isfinite(value).all() for value in program.tensors):
    return False  # TensorFlow leaves much of that open.

  def shaken(value: np.ndarray) -> tf.Tensor:
    if dtypes.is_float(value.dtype):
      noise = random.choice([-4, 4], value.shape) * np.finfo(value.dtype).eps
      value = (value + noise * np.maximum(np.abs(value), 0.1)).astype(value.dtype)
    return tf.constant(value)

  moved = tolerance(program)
  for _ in range(_SHAKES):
    tensors = {name: shaken(program.values[name]) for name in program.inputs}
    variables = program.new_variables()
    try:
      for line in program.lines:
        tensors[line.name] = shaken(np.asarray(evaluate(line, tensors, variables)))
    except tf.errors.OpError:
      return False
    moved = max(moved, between(expected, [np.asarray(tensors[n]) for n in program.outputs]).size)
  return found.size > 10 * moved
