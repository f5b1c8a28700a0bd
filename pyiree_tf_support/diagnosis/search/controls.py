"""Ruling out that the backend's set-up, and not an op, is the cause of a failure."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from pyiree_tf_support.diagnosis.graph import kernels
from pyiree_tf_support.diagnosis.rounding.measures import distance
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.target import Attempt, Target
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue

# The simplest programs. There are two, since either may be the very op that fails.
_SIMPLEST = (tf.negative, tf.abs)


def fails_on_any_program(target: Target, fails: Callable[[Attempt], bool]) -> bool:
  """Whether the simplest programs fail too, as they do with a bad compiler flag."""
  target.budget.begin("trying the simplest of programs")
  x = np.array([1, -2], np.float32)
  return all(fails(target.attempt_function(function, x)) for function in _SIMPLEST)


def spoiled_in_transit(target: Target, wrong: WrongValue) -> Evidence | None:
  """Returns evidence if the value is spoiled just by going into the backend and out again.

  The right value is passed to a program that only returns its argument. If that comes back wrong,
  no op is to blame.
  """
  target.budget.begin("running a program that only returns its argument")
  right = wrong.expected.astype(wrong.dtype)
  attempt = target.attempt_function(lambda x: x, right)
  if attempt.failure or attempt.outputs[0].dtype != wrong.dtype:
    return None  # The backend cannot pass this dtype through, so the control shows nothing.
  # Narrowing the right value rounds it, which is no error of the backend.
  limit = np.maximum(wrong.limit, distance(right, wrong.expected))
  returned = WrongValue(0, attempt.outputs[0], wrong.expected, limit, wrong.dtype)
  return Evidence(attempt, nodes=[], wrong=returned) if returned.is_wrong else None


def may_be_quantisation(target: Target, evidence: Evidence) -> bool:
  """Whether the wrong value is only inexact, on a backend that was told to give up precision."""
  wrong = evidence.wrong
  if not target.backend.quantizes:
    return False
  if not wrong or not kernels.is_inexact(wrong.actual) or wrong.actual.dtype != wrong.dtype:
    return False
  # The distance is infinite for a wrong shape, NaN or infinity, which quantising does not cause.
  return bool(np.isfinite(distance(wrong.actual, wrong.expected)).all())
