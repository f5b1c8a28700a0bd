"""Holding a file's weights to the source's, and giving the twin the source's where they agree.

A "product" is an op of the source that has weights, and a "folding" is the ops around it that a
converter has merged into it. Both are in `weights/folding.py`.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import FileGraph, FileOp
from pyiree_tf_support.diagnosis.graph.dataflow import Value
from pyiree_tf_support.diagnosis.graph.replay import Values
from pyiree_tf_support.diagnosis.quantization.departures import Departure, SourceFindings
from pyiree_tf_support.diagnosis.quantization.examiner import FileExaminer
from pyiree_tf_support.diagnosis.quantization.source_graph import SourceGraph
from pyiree_tf_support.diagnosis.weights import closeness, folding
from pyiree_tf_support.diagnosis.weights.folding import Folding, Product
from pyiree_tf_support.diagnosis.weights.layers import LayerFit, Pairing, pairings_of
from pyiree_tf_support.diagnosis.weights.stored_weights import StoredWeights


@dataclasses.dataclass(frozen=True)
class UnfitLayer:
  """An op whose constants are not the source's, rounded, under any of the `foldings`."""

  pairing: Pairing
  foldings: Sequence[Folding]


class TwinWeights:
  """What is known of the constants of the twin's ops. An op is known by its index.

  Attributes:
    fits: How each op that was paired with a product of the source compares with that.
    unfit: Those of them that differ, while it is not known whether a folding explains that.
    exact: The ops whose constants in the twin are the source's.
    searched: The ops for whose one constant the source has been searched.
    hints: For the tensor that such a paired op takes, the value that its product takes.
  """

  def __init__(
    self, source: SourceGraph, graph: FileGraph, examiner: FileExaminer, findings: SourceFindings
  ) -> None:
    self._source = source
    self._graph = graph
    self._examiner = examiner
    self._findings = findings
    self._unpaired_tables: list[FileOp] = []
    self.fits: dict[int, LayerFit] = {}
    self.unfit: dict[int, UnfitLayer] = {}
    self.exact: set[int] = set()
    self.searched: set[int] = set()
    self.hints: dict[int, Value] = {}

  def pair(self, values: Values) -> None:
    """Pairs each op that has weights with a product, given the source's values in any call."""
    untaken = folding.products_of(self._source, values)
    for op in self._graph.ops:
      if op.weights is None:
        continue
      pairing = self._pairing(op, untaken)
      if pairing:
        untaken.remove(pairing.product)
        self._findings.places[op.index] = pairing.product.node
        self.hints[op.inputs[-1]] = pairing.product.data
        self._record_fit(op, pairing, values)
      elif self._is_lookup(op) and any(product.is_lookup for product in untaken):
        # Wrong weights of another unpaired op would show in its result. A wrong row of a table
        # shows only if a sample looks it up, so the table is reported as not compared.
        self._unpaired_tables.append(op)

  def try_folding(self, op: FileOp, folded: Folding) -> None:
    """Gives an unfit op of the twin the source's weights, folded in one way."""
    pairing = self.unfit[op.index].pairing
    self._examiner.use_constants(op.index, _constants_for(op, pairing, folded))

  def settle_folding(self, op: FileOp, folded: Folding) -> None:
    """Accepts the folding just tried as the converter's, and blames the op if it then differs."""
    fit = self.unfit.pop(op.index).pairing.fit_under(folded)
    self.fits[op.index] = fit
    self.exact.add(op.index)
    if fit.is_different:
      self._blame(op, fit)

  def blame_stale_layers(self) -> None:
    """Adds a difference for each op that `closeness.stale_among` names, if its folding is known."""
    fits = {index: fit.weights for index, fit in self.fits.items()}
    for index in closeness.stale_among(fits):
      if index in self.exact:
        self._blame(self._graph.ops[index], self.fits[index])

  def uncompared(self) -> list[FileOp]:
    """Returns the ops whose weights are neither confirmed nor blamed."""
    unsure = [index for index, fit in self.fits.items() if not fit.is_confirmed]
    ops = [self._graph.ops[index] for index in unsure if index not in self._findings.differences]
    return [*ops, *self._unpaired_tables]

  def _blame(self, op: FileOp, fit: LayerFit) -> None:
    """Records that an op has other weights. That replaces any difference seen in its result."""
    departure = Departure(op, fit.node, fit.difference, is_in_weights=True)
    self._findings.differences[op.index] = departure

  def _is_lookup(self, op: FileOp) -> bool:
    """Whether an op with weights takes only integers, and so looks rows up in them."""
    return not any(self._graph.tensors[index].is_real for index in op.inputs)

  def _pairing(self, op: FileOp, untaken: Sequence[Product]) -> Pairing | None:
    """Returns the product that an op was made from, of those that no earlier op has taken."""
    assert op.weights is not None
    source = self._source
    bias = None if op.bias is None else self._examiner.constant(op.bias)
    stored = StoredWeights(op, self._examiner.constant(op.weights), bias)
    untaken_ops = source.set_of(product.node for product in untaken)
    result_name = self._graph.tensors[op.outputs[0]].name

    def signs(pairing: Pairing) -> tuple[bool, bool, bool]:
      """Returns what speaks for a pairing, the strongest sign first."""
      # A product is next if every product that it depends on has been paired.
      is_next = not (source.before([pairing.product.data]) & untaken_ops)
      return pairing.is_similar, is_next, pairing.product.is_named_in(result_name)

    best = max(pairings_of(stored, untaken), key=signs, default=None)
    return best if best and any(signs(best)) else None

  def _record_fit(self, op: FileOp, pairing: Pairing, values: Values) -> None:
    """Compares an op's weights with its product's, and files it under `fits`, `unfit` or `exact`.

    If they are the source's but rounded, the twin's op gets the source's own.
    """
    foldings = folding.foldings_of(pairing.product, pairing.rows.shape, self._source, values)
    fit = pairing.rounded_fit(foldings) or pairing.nearest_fit(foldings)
    self.fits[op.index] = fit
    if not fit.is_confirmed:
      self.unfit[op.index] = UnfitLayer(pairing, foldings)
    elif op.rounds_constants:
      constants = _constants_for(op, pairing, fit.folding)
      self._examiner.use_constants(op.index, constants)
      # A factor near 1 fits whether or not it was folded in. So the twin's constants are known to
      # be exact only if every folding that fits gives the same ones.
      others = [each for each in foldings if each is not fit.folding and pairing.is_rounded(each)]
      if all(_are_equal(_constants_for(op, pairing, each), constants) for each in others):
        self.exact.add(op.index)


def _are_equal(first: dict[int, np.ndarray], second: dict[int, np.ndarray]) -> bool:
  return all(np.array_equal(array, second[index]) for index, array in first.items())


def _constants_for(op: FileOp, pairing: Pairing, folded: Folding) -> dict[int, np.ndarray]:
  """Returns the source's values for an op's constants, laid out as the file has them."""
  assert op.weights is not None
  stored = pairing.stored
  constants = {op.weights: stored.as_stored(pairing.weights(folded))}
  bias = np.float32(folded.bias(pairing.rows))
  if stored.bias and op.bias is not None and bias.size == stored.bias.values.size:
    constants[op.bias] = np.reshape(bias, stored.bias.values.shape)
  return constants
