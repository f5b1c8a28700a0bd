"""Holding the weights and the bias of one op of a file to those of one product of the source.

`folding.py` says what a product and a folding are. "Rows" are weights with a row for each output
channel.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Constant
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.differences import BiasDiffers, FactorDiffers
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.weights import closeness
from pyiree_tf_support.diagnosis.weights.closeness import Closeness, WeightFit
from pyiree_tf_support.diagnosis.weights.folding import Folding, Product
from pyiree_tf_support.diagnosis.weights.stored_weights import (
  GLANCE,
  SIMILAR,
  StoredWeights,
  few_rows,
)
from pyiree_tf_support.support.facts import Fact

# How many weights are compared at a time. That many stay in the processor's cache.
_CHUNK = 1 << 16
# Times the least squared error. Within this, the weights do not say which folding was made.
_AS_GOOD = 1.5
# The beginnings of the types of the ops that give each channel a factor.
_SCALING = ("Mul", "RealDiv", "Fused")


@dataclasses.dataclass(frozen=True)
class LayerFit:
  """How an op of a file compares with a product of the source.

  Attributes:
    node, difference: Unless the fit is confirmed, the op of the source whose constants the file
      does not have, and how they differ.
  """

  folding: Folding
  weights: WeightFit
  has_same_bias: bool
  node: Node
  difference: Fact

  @property
  def is_confirmed(self) -> bool:
    return self.has_same_bias and self.weights.is_explained

  @property
  def is_different(self) -> bool:
    return not self.has_same_bias or self.weights.closeness == Closeness.FAR


@dataclasses.dataclass(frozen=True)
class Pairing:
  """An op of a file, and a product of the source that it may have been made from.

  `rows` are the product's weights, laid out as the file's are. `is_similar` says that many of them
  point the same way as the file's.
  """

  stored: StoredWeights
  product: Product
  rows: np.ndarray
  is_similar: bool

  def weights(self, folding: Folding, chosen: slice = slice(None)) -> np.ndarray:
    """Returns what the chosen rows should be in the file, before they are rounded."""
    return self.stored.rotated(folding.weights(self.rows, chosen))

  def _bias_fits(self, folding: Folding) -> bool:
    expected, terms = folding.bias(self.rows), folding.bias_terms(self.rows)
    return closeness.bias_fits(self.stored.bias, expected, terms)

  def _stored_rows(self, chosen: slice) -> Constant:
    return self.stored.rows.rearranged(lambda array: array[chosen])

  def is_rounded(self, folding: Folding) -> bool:
    """Whether the file's weights and bias are the source's, folded in this way and then rounded."""
    if not self._bias_fits(folding):
      return False
    rows_at_a_time = max(GLANCE, _CHUNK // self.rows.shape[1])
    for start in range(0, len(self.rows), rows_at_a_time):
      chunk = slice(start, start + rows_at_a_time)
      if not closeness.is_rounded(self._stored_rows(chunk), self.weights(folding, chunk)):
        return False
    return True

  def rounded_fit(self, foldings: Sequence[Folding]) -> LayerFit | None:
    """Returns the comparison under the first folding for which `is_rounded` holds."""
    for folding in foldings:
      if self.is_rounded(folding):
        rounded = WeightFit(Closeness.ROUNDED, self.rows.size, self.stored.rows.bits)
        return self._fit(folding, rounded, has_same_bias=True)
    return None

  def nearest_fit(self, foldings: Sequence[Folding]) -> LayerFit:
    """Returns the comparison under the folding that the converter seems to have made.

    Weights that look like the source's narrow the foldings down. Of those that are left, it is the
    first whose bias fits, or else the first.
    """
    candidates = foldings
    if self.is_similar:
      candidates = self._best_by_weights(foldings) or foldings
    for folding in candidates:
      if self._bias_fits(folding):
        return self.fit_under(folding)
    return self.fit_under(candidates[0])

  def _best_by_weights(self, foldings: Sequence[Folding]) -> list[Folding]:
    """Returns the foldings that bring a few rows about as near to the file's as any does."""
    few = few_rows(len(self.rows))
    stored = self._stored_rows(few)
    errors = [
      margins.energy(closeness.error_within_range(stored, self.weights(folding, few)))
      for folding in foldings
    ]
    limit = _AS_GOOD * min(errors)
    return [folding for folding, error in zip(foldings, errors, strict=True) if error <= limit]

  def fit_under(self, folding: Folding) -> LayerFit:
    """Returns the comparison under one folding, with the op that is to blame for a difference."""
    weights = closeness.weight_fit(self.stored.rows, self.weights(folding))
    fit = self._fit(folding, weights, has_same_bias=self._bias_fits(folding))
    if fit.is_confirmed:
      return fit
    if weights.is_explained:
      return self._blame_the_bias(fit)
    factors = [node for node in folding.nodes if node.type.startswith(_SCALING)]
    if factors and self._differs_by_a_factor():
      return dataclasses.replace(fit, node=factors[-1], difference=FactorDiffers(weights.change))
    return fit

  def _fit(self, folding: Folding, weights: WeightFit, has_same_bias: bool) -> LayerFit:
    """Returns a comparison in which any difference is put down to the product's own weights."""
    node = self.product.node
    return LayerFit(folding, weights, has_same_bias, node=node, difference=weights.difference)

  def _blame_the_bias(self, fit: LayerFit) -> LayerFit:
    """Returns a copy of a fit that puts the difference down to the last folded op that adds."""
    adds = [node for node in fit.folding.nodes if node.type not in ("Mul", "RealDiv")]
    node = adds[-1] if adds else fit.node
    stored = self.stored.bias.values.ravel() if self.stored.bias else 0
    error = np.abs(fit.folding.bias(self.rows) - stored).max()
    return dataclasses.replace(fit, node=node, difference=BiasDiffers(float(error)))

  def _differs_by_a_factor(self) -> bool:
    """Whether each of the file's rows is the source's times some factor, but for rounding."""
    rows = self.stored.rotated(self.rows)
    stored = self.stored.rows
    slack = closeness.allowance(stored)
    # Each weight allows the factors between these two, and a weight of zero allows any.
    one_end = (stored.values - slack) / rows
    other_end = (stored.values + slack) / rows
    least = np.where(rows == 0, -np.inf, np.minimum(one_end, other_end)).max(axis=1)
    greatest = np.where(rows == 0, np.inf, np.maximum(one_end, other_end)).min(axis=1)
    return bool(np.all(least <= greatest))


def pairings_of(stored: StoredWeights, products: Sequence[Product]) -> Iterator[Pairing]:
  """Yields one for each product that has as many weights, in the layout that is most alike."""
  channels = len(stored.rows.values)
  for product in products:
    if product.weights.size == stored.rows.values.size:
      layouts = [(stored.likeness(rows), rows) for rows in product.layouts(channels)]
      likeness, rows = max(layouts, key=lambda each: each[0])
      yield Pairing(stored, product, rows, is_similar=likeness > SIMILAR)
