"""What an op does with a constant that is no layer's weights, and how two such constants differ."""

import enum

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Constant
from pyiree_tf_support.diagnosis.files.differences import (
  CountDiffers,
  Counted,
  OpUnlike,
  Unlikeness,
)
from pyiree_tf_support.diagnosis.weights import closeness
from pyiree_tf_support.support.facts import Fact

# In these, the names in capitals are a file's, and the others TensorFlow's.
_ADDING = ("Add", "AddV2", "BiasAdd", "AssignAddVariableOp", "ADD")
_SUBTRACTING = ("Sub", "AssignSubVariableOp", "SUB")
# A file's `SOFTMAX` has a constant, beta, by which it multiplies its input.
_MULTIPLYING = ("Mul", "MUL", "SOFTMAX")
_DIVIDING = ("RealDiv", "DIV")


class Use(enum.Enum):
  """What is done with a constant. `x - 2` has the term -2, and `x / 2` has the factor 0.5."""

  TERM = enum.auto()
  FACTOR = enum.auto()
  FIRST_VALUE = enum.auto()
  OTHER = enum.auto()


def use_of(op_type: str, constant: Constant, is_first_operand: bool) -> tuple[Use, Constant]:
  """Returns the use of a constant, and the constant in a form that is the same for any op.

  `x - 2` and `x + -2` both have the term -2, and `x / 2` and `x * 0.5` the factor 0.5. That does
  not work for `2 - x`, `2 / x`, an unsigned term or an integer divisor, whose use is `OTHER`.
  """
  values = constant.values
  if op_type in _ADDING:
    return Use.TERM, constant
  if op_type in _SUBTRACTING and not is_first_operand and values.dtype.kind != "u":
    return Use.TERM, Constant(-values, constant.step)
  if op_type in _MULTIPLYING:
    return Use.FACTOR, constant
  if op_type in _DIVIDING and not is_first_operand and values.dtype.kind == "f":
    return Use.FACTOR, _reciprocal(constant)
  if op_type == "VARIABLE":
    return Use.FIRST_VALUE, constant
  return Use.OTHER, constant


def _reciprocal(divisor: Constant) -> Constant:
  """Returns `1 / divisor`. Its step is how far that moves when the divisor moves by one step."""
  sizes = np.abs(divisor.values)
  one_step_less = np.maximum(sizes - divisor.step, sizes / 2)
  step = np.nan_to_num(divisor.step / sizes / one_step_less)
  return Constant(np.asarray(1 / divisor.values), step)


def is_neutral(use: Use, constant: Constant) -> bool:
  """Whether a converter may drop it or add it, as with `x * 1`, or `max(x, 0)` for a ReLU."""
  if constant.values.dtype == object:
    return False
  neutral = 1 if use == Use.FACTOR else 0
  return bool(np.all(constant.values == neutral))


def difference(stored: Constant, expected: np.ndarray) -> Fact | None:
  """Returns how a file's constant differs from the source's, which it may hold in another shape."""
  values = stored.values
  holds_objects = values.dtype == object  # As a table does, or a string.
  if holds_objects != (expected.dtype == object):
    return OpUnlike(Unlikeness.CONSTANT_OF_ANOTHER_TYPE)
  if holds_objects and values.shape != expected.shape:
    return CountDiffers(Counted.TABLE_ENTRIES, in_file=len(values), in_source=len(expected))
  if values.size == expected.size:
    return closeness.constant_difference(stored, expected.reshape(values.shape))
  try:  # A converter may spread a constant out, or store a uniform one as a scalar.
    shape = np.broadcast_shapes(values.shape, expected.shape)
  except ValueError:
    return CountDiffers(Counted.CONSTANTS, in_file=values.size, in_source=expected.size)
  spread = stored.rearranged(lambda array: np.broadcast_to(array, shape))
  return closeness.constant_difference(spread, np.broadcast_to(expected, shape))
