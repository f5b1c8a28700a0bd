"""Folding a term or a factor into the layer next to it, as only one of two conversions has done.

A converter folds more where it knows the size of the batch.
"""

import copy
import dataclasses

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Constant
from pyiree_tf_support.diagnosis.weights import closeness
from pyiree_tf_support.diagnosis.weights.pair_closeness import flat_bias
from pyiree_tf_support.diagnosis.weights.pair_flow import HeldConstant
from pyiree_tf_support.diagnosis.weights.stored_weights import StoredWeights
from pyiree_tf_support.diagnosis.weights.uses import Use

# Times the root of the sum of some squared steps. That is 7 times the RMS value of the sum of as
# many rounding errors.
_SUM_OF_ERRORS = 2


def with_op_after(layer: StoredWeights, held: HeldConstant) -> StoredWeights | None:
  """Returns a layer that includes the term or the factor after it, if that can be done."""
  constant = _spread(held.constant, len(layer.rows.values))
  if not constant:
    return None
  bias = flat_bias(layer)
  result = copy.copy(layer)
  if held.use == Use.TERM:
    result.bias = Constant(bias.values + constant.values, bias.step + constant.step)
  else:
    result.bias = _times(bias, constant)
    result.rows = _times(layer.rows, constant.rearranged(lambda array: array[:, None]))
  return result


def with_op_before(layer: StoredWeights, held: HeldConstant) -> StoredWeights | None:
  """Returns a dense layer that includes the term or the factor before it, if that can be done."""
  rows = layer.rows
  constant = _spread(held.constant, rows.values.shape[1])
  if not constant or layer.rotation:
    return None
  result = copy.copy(layer)
  if held.use == Use.FACTOR:
    result.rows = _times(rows, constant)
    return result
  terms = _times(rows, constant)
  step = _SUM_OF_ERRORS * np.sqrt(np.square(terms.step).sum(axis=1))
  step += closeness.FLOAT * np.abs(terms.values).sum(axis=1)
  bias = flat_bias(layer)
  result.bias = Constant(bias.values + terms.values.sum(axis=1), bias.step + step)
  return result


def _spread(constant: Constant, size: int) -> Constant | None:
  """Returns a constant as a vector of this size, if it has that many values or only one."""
  if constant.values.size not in (1, size):
    return None
  return constant.rearranged(lambda array: np.resize(array, size))


def _times(constant: Constant, factor: Constant) -> Constant:
  step = constant.step * np.abs(factor.values) + factor.step * np.abs(constant.values)
  values = constant.values * factor.values
  return dataclasses.replace(constant, values=values, step=step, limits=(-np.inf, np.inf))
