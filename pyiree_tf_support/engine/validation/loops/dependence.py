"""Whether what a loop returns depends on its module. If not, any file would pass."""

from collections.abc import Callable

import numpy as np

from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs, StepSide
from pyiree_tf_support.engine.validation.loops.user_loop import UserLoop
from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.tolerance import Tolerance

# On spoilt answers, a loop may make this many times its usual calls before it is given up.
_CALLS_FACTOR = 10

Spoiler = Callable[[np.ndarray], np.ndarray]


def _reversed(array: np.ndarray) -> np.ndarray:
  return np.flip(array, -1) if array.ndim else array


def _opposite(array: np.ndarray) -> np.ndarray:
  return -array if dtypes.is_inexact(array.dtype) else array


def _large(array: np.ndarray) -> np.ndarray:
  if not dtypes.is_inexact(array.dtype):
    return np.ones_like(array)
  return np.asarray(array + 2 * np.abs(array).max(initial=0) + 1, array.dtype)


# Between them, they change a value, the place of the largest, and the side of a threshold.
_SPOILERS: tuple[Spoiler, ...] = (_opposite, np.zeros_like, _large, _reversed)


def is_shown(loop: UserLoop, side: StepSide, sample: Call, usual: Outputs, calls: int) -> bool:
  """Whether the loop returns anything but the `usual` when its first `calls` get wrong answers."""
  for spoil in _SPOILERS:
    side.reset()
    try:
      with np.errstate(all="ignore"):
        spoilt = loop.run(sample, _spoiling(side, spoil, calls), _CALLS_FACTOR * calls)
    except Exception:  # A loop need not cope with such answers, and the next may suit it.
      continue
    if first_difference(usual, spoilt, Tolerance(rtol=0, atol=0), ""):
      return True
  return False


def _spoiling(side: StepSide, spoil: Spoiler, calls: int) -> Callable[[LoopStep], Outputs]:
  def answer(step: LoopStep) -> Outputs:
    outputs = side.answer(step)
    if step.made.number >= calls:  # So that a generation can still reach its end.
      return outputs
    return {
      name: np.full_like(array, b"") if dtypes.is_string(array.dtype) else spoil(array)
      for name, array in outputs.items()
    }

  return answer
