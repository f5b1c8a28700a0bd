"""How near the constants of two files are, either of which may be quantised.

`closeness.py` holds a stored constant to exact values. Here the coarser of the two is the stored
one. The other's values are first moved towards it by as much as their own rounding can have moved
them away, and then serve as the exact ones.
"""

import dataclasses

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Constant
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.differences import BiasDiffers, CountDiffers
from pyiree_tf_support.diagnosis.weights import closeness, uses
from pyiree_tf_support.diagnosis.weights.closeness import Closeness, WeightFit
from pyiree_tf_support.diagnosis.weights.stored_weights import StoredWeights
from pyiree_tf_support.support.facts import Fact

# Times a row's step. A rotation adds up the errors of many weights, so the largest is several
# times that of one. Half of this is 7 times their RMS value.
_ROTATED_STEP = 4
# Of a layer's weights. Two quantisers may round a weight that lies halfway between two integers in
# opposite directions. In float32 about one in 100,000 lies that near.
_TIES = 1e-4
# In bits, to rank precisions. A float16 is finer than any integer weight but an int16.
_FLOAT16_BITS = 15
# A float32 is finer than all of those.
_FLOAT32_BITS = 32
# Times a typical channel's bias. A larger one, such as a mask, says nothing of the others' terms.
_MAX_TERMS = 100


@dataclasses.dataclass(frozen=True)
class LayerLikeness:
  """How a layer of the target compares with one of the reference that has the same shape.

  Attributes:
    bias: How the biases differ, if they do.
    is_excusable: Two quantisers of one model may leave the weights so, even in this layer alone. So
      it is not stale, and is no witness that another is.
    has_one_scheme: Both are integers in one scheme, which one quantiser would have made equal.
    is_within_rounding: They are not equal, but two quantisers may have rounded the same weights so.
  """

  weights: WeightFit
  bias: BiasDiffers | None
  is_excusable: bool = False
  has_one_scheme: bool = False
  is_within_rounding: bool = False

  @property
  def is_confirmed(self) -> bool:
    return self.weights.is_explained and not self.bias


def compare_layers(reference: StoredWeights, target: StoredWeights) -> LayerLikeness:
  bias = _bias_difference(reference, target)
  has_one_scheme = bool(target.rows.bits) and _have_one_scheme(reference, target)
  if reference.rotation == target.rotation and np.array_equal(
    reference.rows.values, target.rows.values
  ):
    equal = WeightFit(Closeness.ROUNDED, target.rows.values.size, target.rows.bits)
    return LayerLikeness(equal, bias, has_one_scheme=has_one_scheme)
  coarse, fine = sorted((target, reference), key=lambda each: _precision(each.rows))
  fit = _fit(coarse, fine)
  if not fine.rows.bits:
    return LayerLikeness(fit, bias)
  has_one_width = coarse.rows.bits == fine.rows.bits
  if not fit.is_explained and has_one_width:  # Either may be the one that is clipped.
    fit = min(fit, _fit(fine, coarse), key=lambda each: each.closeness.value)
  near = dataclasses.replace(fit, closeness=Closeness.NEAR)
  if not fit.is_explained and _is_only_clipped(coarse, fine):
    return LayerLikeness(near, bias, is_excusable=True)
  # What one side has clipped is spread over a whole row of the other. With one width, the rotated
  # rounding errors would also hide a change of several steps.
  is_unclear = fit.closeness == Closeness.NEAR or (has_one_width and fit.is_explained)
  if coarse.rotation != fine.rotation and is_unclear:
    return LayerLikeness(_measured(near, coarse, fine), bias, is_excusable=True)
  found = LayerLikeness(fit, bias, has_one_scheme=has_one_scheme)
  return _within_one_scheme(reference.rows, target.rows, found) if has_one_scheme else found


def _measured(fit: WeightFit, stored: StoredWeights, other: StoredWeights) -> WeightFit:
  """Returns a fit with the figures that it has if the other side's weights are taken as exact."""
  plain = closeness.weight_fit(stored.rows, stored.rotated(other.rotated(other.rows.values)))
  return dataclasses.replace(fit, wrong=plain.wrong, change=plain.change)


def _is_only_clipped(first: StoredWeights, second: StoredWeights) -> bool:
  """Whether two layers of integers agree within the range that both can hold.

  Without the exact weights, nothing shows whether a quantiser has chosen to clip the rest.
  """
  if first.rotation != second.rotation:
    return False
  low = np.full((), -np.inf, np.float32)
  high = -low
  for rows in (first.rows, second.rows):
    least, greatest = rows.ends()
    # A symmetric quantiser may leave out the least integer.
    low, high = np.maximum(low, least + rows.step), np.minimum(high, greatest)
  error = margins.difference(first.rows.values.clip(low, high), second.rows.values.clip(low, high))
  return bool(np.all(error <= closeness.allowance(first.rows) + closeness.allowance(second.rows)))


def _precision(constant: Constant) -> int:
  if constant.bits:
    return constant.bits
  return _FLOAT16_BITS if np.any(constant.step) else _FLOAT32_BITS


def _towards(stored: np.ndarray, values: np.ndarray, reach: np.ndarray) -> np.ndarray:
  """Returns `values`, each moved towards the stored one by at most `reach`."""
  if not np.any(reach):
    return values
  return np.clip(stored, values - reach, values + reach)


def _fit(stored: StoredWeights, other: StoredWeights) -> WeightFit:
  values, step = other.rows.values, other.rows.step
  if stored.rotation != other.rotation:
    values = stored.rotated(other.rotated(values))  # Such a rotation is its own inverse.
    step = _ROTATED_STEP * np.broadcast_to(step, values.shape).max(axis=1, keepdims=True)
  rows = stored.rows
  if not other.rows.bits and np.any(step):
    # Floats that have the stored ones' own step are rounded alike, and so excuse nothing.
    is_alike = np.abs(step - rows.step) <= closeness.SAME_SCALE * step
    step = np.where(is_alike, 0, step)
    if not rows.bits:
      rows = dataclasses.replace(rows, step=np.where(is_alike, 0, rows.step))
  return closeness.weight_fit(rows, _towards(rows.values, values, step / 2))


def _have_one_scheme(reference: StoredWeights, target: StoredWeights) -> bool:
  """Whether two layers of integers have one width, as many scales, and the same symmetry."""
  schemes = {
    (each.rows.bits, each.rows.scales, each.rotation, bool(np.any(each.rows.zero)))
    for each in (reference, target)
  }
  return len(schemes) == 1


def _within_one_scheme(
  reference: Constant, target: Constant, found: LayerLikeness
) -> LayerLikeness:
  """Holds two layers of one scheme to more than their rounding: they should be the same integers.

  Otherwise a little more training, which moves each weight by less than a step, would not show.
  """
  error = margins.difference(reference.values, target.values)
  is_off = ~(error <= closeness.FLOAT * np.abs(target.values))
  # A converter widens a channel's scale if its bias would not fit otherwise, and some quantisers
  # do not take a scale from the largest weight at all.
  if found.weights.is_explained:
    is_widened = _is_widened(reference) | _is_widened(target)
    has_own_scale = is_widened & (reference.step != target.step)
    is_off &= ~has_own_scale
    found = dataclasses.replace(found, is_excusable=bool(has_own_scale.any()))
  wrong = int(np.count_nonzero(is_off))
  if not wrong:
    return found
  change = np.sqrt(margins.energy(error) / (margins.energy(reference.values) or 1))
  fit = dataclasses.replace(found.weights, wrong=wrong, change=float(change))
  if not fit.is_explained:
    return dataclasses.replace(found, weights=fit)
  may_be_ties = wrong <= 1 + _TIES * fit.size
  is_excusable = found.is_excusable or fit.closeness == Closeness.CLIPPED or may_be_ties
  near = dataclasses.replace(fit, closeness=Closeness.NEAR)
  return dataclasses.replace(
    found, weights=near, is_excusable=is_excusable, is_within_rounding=True
  )


def _is_widened(rows: Constant) -> np.ndarray:
  """Returns for each row whether its scale is wider than its largest weight needs."""
  _, high = rows.ends()
  is_largest = np.abs(rows.values) >= high - 0.5 * rows.step
  return np.asarray(~is_largest.any(axis=1 if rows.scales > 1 else None, keepdims=True))


def flat_bias(layer: StoredWeights) -> Constant:
  """Returns a layer's bias with a value for each channel. One that has none has zeros."""
  channels = len(layer.rows.values)
  bias = layer.bias or Constant(np.zeros(1, np.float32))
  return bias.rearranged(lambda array: np.resize(array, channels))


def _bias_difference(reference: StoredWeights, target: StoredWeights) -> BiasDiffers | None:
  first, second = flat_bias(reference), flat_bias(target)
  sizes = np.abs(first.values)
  typical = np.quantile(sizes[sizes > 0], 0.5, method="lower") if np.any(sizes > 0) else 0
  terms = np.minimum(closeness.unknown_terms(first.values), sizes + _MAX_TERMS * typical)
  # Either may be the one that is clipped to its integers' range.
  for stored, other in ((second, first), (first, second)):
    if closeness.bias_fits(stored, _towards(stored.values, other.values, other.step), terms):
      return None
  error = margins.difference(first.values, second.values).max()
  return BiasDiffers(float(error)) if error else None


def constant_difference(reference: Constant, target: Constant) -> Fact | None:
  """Returns how two constants that are no layer's weights differ, if they do."""
  found = uses.difference(_as_coarse_as(target, reference), reference.values)
  # The reference's may be the one that is clipped to a range.
  if not found or not uses.difference(_as_coarse_as(reference, target), target.values):
    return None
  if isinstance(found, CountDiffers) and not target.values.any() and not reference.values.any():
    return None  # Such as a first state, whose size follows from that of the batch.
  return found


def _as_coarse_as(constant: Constant, other: Constant) -> Constant:
  """Returns a constant whose step allows for the rounding of another too."""
  if other.values.size == constant.values.size:
    step = other.rearranged(lambda array: array.reshape(constant.values.shape)).step
  else:
    step = np.max(other.step, initial=0)
  # A constant may be a whole step off, where rounding alone leaves half of one. So the coarser
  # step covers the rounding of both.
  return dataclasses.replace(constant, step=np.maximum(constant.step, step))
