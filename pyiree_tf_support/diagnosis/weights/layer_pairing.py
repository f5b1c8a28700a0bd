"""Pairing each op of a file that has weights with the product of the source that it stands for.

A "product" is an op of the source that has weights. A "mark" is a bit that stands for an input, an
output or a layer on both sides, so a set of marks is an integer: see `places.py`.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

from pyiree_tf_support.backends.core.opened_file import (
  FLOAT32_BYTES,
  FileReader,
  FileStep,
  FileSteps,
)
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.weights import folding, places
from pyiree_tf_support.diagnosis.weights.folding import Product
from pyiree_tf_support.diagnosis.weights.layers import LayerFit, Pairing, pairings_of
from pyiree_tf_support.diagnosis.weights.places import Marks, Place
from pyiree_tf_support.diagnosis.weights.source import FlatSource
from pyiree_tf_support.diagnosis.weights.stored_weights import StoredWeights

# How many float32 arrays of a layer's size are held to see whether rounding explains its weights.
_COPIES_TO_CONFIRM = 3
# The same for finding out how they differ.
_COPIES_TO_EXPLAIN = 8


@dataclasses.dataclass(eq=False)
class FileLayer:
  """An op of the file that has weights. It has a `product` and a `fit` if the source has its like.

  Attributes:
    size: The number of its weights.
    is_similar: They look like those of the product.
    is_in_place: It has the same inputs, layers and outputs around it as that product.
  """

  step: FileStep
  size: int
  product: Product | None = None
  fit: LayerFit | None = None
  is_similar: bool = False
  is_in_place: bool = True

  @property
  def is_open(self) -> bool:
    """Whether the layer is not confirmed: it has no product, other weights, or another place."""
    return not (self.fit and self.fit.is_confirmed and self.is_in_place)


@dataclasses.dataclass
class _SideMarks:
  """The marks of one side: of the values that go in and come out, and of the ops with weights."""

  starts: Marks = dataclasses.field(default_factory=dict)
  ends: Marks = dataclasses.field(default_factory=lambda: collections.defaultdict(int))
  layers: Marks = dataclasses.field(default_factory=dict)


class LayerPairing:
  """The layers of one function of a file, each with its counterpart in the source.

  Attributes:
    products: All of the source's.
    layers: Every op of the file that has weights.
    missing: The products whose weights no op of the file has.
    file_places, source_places: Where each op lies among those that the two sides share.
  """

  def __init__(
    self, source: FlatSource, file: FileSteps, reader: FileReader, budget: Budget
  ) -> None:
    budget.check_memory(FLOAT32_BYTES * _COPIES_TO_CONFIRM * file.largest)
    self._source = source
    self._file = file
    self._reader = reader
    self._budget = budget
    self.products = folding.products_of(source.flow, source.values)
    self.layers: list[FileLayer] = []
    self.missing: list[Product] = []
    self._in_file = _SideMarks()
    self._in_source = _SideMarks()
    self._give_marks()
    self._pair_layers()
    self._find_places()

  def stored(self, step: FileStep) -> StoredWeights:
    return StoredWeights.of_step(step, self._reader)

  def mark_of(self, layer: FileLayer) -> int:
    """Returns the mark that a layer shares with its product, or 0 if it has no product."""
    return self._in_file.layers.get(layer.step, 0)

  def _give_marks(self) -> None:
    """Gives the same mark to each input and output on both sides, and one to each product."""
    source, file = self._source, self._file
    variables = [step.outputs[0] for step in file.steps if step.type == "VARIABLE"]
    self._in_file.starts.update(dict.fromkeys(variables, places.STATE))
    self._in_file.starts.update(dict.fromkeys(file.arguments, places.ARGUMENTS))
    self._in_source.starts.update(dict.fromkeys(source.state, places.STATE))
    self._in_source.starts.update(dict.fromkeys(source.arguments, places.ARGUMENTS))
    mark = places.FIRST_FREE_MARK
    for file_input, source_input in zip(file.inputs, source.arguments, strict=False):
      self._in_file.starts[file_input] |= mark
      self._in_source.starts[source_input] |= mark
      mark <<= 1
    for file_output, source_output in zip(file.outputs, source.outputs, strict=False):
      self._in_file.ends[file_output] |= mark
      self._in_source.ends[source_output] |= mark
      mark <<= 1
    by_weights: dict[int, int] = {}  # A layer that is called twice has one mark.
    for product in self.products:
      if id(product.weights) not in by_weights:
        by_weights[id(product.weights)] = mark
        mark <<= 1
      self._in_source.layers[product.node] = by_weights[id(product.weights)]

  def _pair_layers(self) -> None:
    """Fills in `layers` and `missing`, and gives each paired op of the file its product's mark.

    It goes through the file in order, so that what lies before each layer is paired already.
    """
    product_marks = self._in_source.layers
    source_places = places.places_of(
      self._source.flow.program.nodes, self._in_source.starts, ends={}, layers=product_marks
    )
    untaken = {product: source_places[product.node] for product in self.products}
    unpaired = places.marks_of(product_marks.keys(), product_marks)
    value_marks = dict(self._in_file.starts)
    for step in self._file.steps:
      if step.weights is not None:
        before = places.marks_of(step.inputs, value_marks)
        layer = self._pair(step, _products_after(before, untaken, unpaired), list(untaken))
        self.layers.append(layer)
        if layer.product:
          del untaken[layer.product]
          self._in_file.layers[step] = product_marks[layer.product.node]
          unpaired &= ~product_marks[layer.product.node]
      places.pass_on(step, value_marks, self._in_file.layers)
    # A product is not missing if another call of the same weights, with the same mark, is paired.
    self.missing = [product for product in untaken if product_marks[product.node] & unpaired]

  def _pair(
    self, step: FileStep, candidates: Mapping[Product, int], untaken: Sequence[Product]
  ) -> FileLayer:
    """Returns an op of the file as a layer, with the first product whose weights it has.

    Failing that it gets the likeliest product, or none. `_likely_pairings` explains the arguments.
    """
    self._budget.check()
    stored = self.stored(step)
    layers = []
    for pairing in _likely_pairings(step, stored, candidates, untaken):
      fit = self._fit(pairing)
      layer = FileLayer(step, pairing.rows.size, pairing.product, fit, pairing.is_similar)
      if fit.is_confirmed:
        return layer
      layers.append(layer)
    return layers[0] if layers else FileLayer(step, stored.rows.values.size)

  def _fit(self, pairing: Pairing) -> LayerFit:
    """Compares a pairing's weights: cheaply if rounding explains them, and otherwise in full."""
    source = self._source
    foldings = folding.foldings_of(pairing.product, pairing.rows.shape, source.flow, source.values)
    rounded = pairing.rounded_fit(foldings)
    if rounded:
      return rounded
    self._budget.check_memory(FLOAT32_BYTES * _COPIES_TO_EXPLAIN * pairing.rows.size)
    return pairing.nearest_fit(foldings)

  def _find_places(self) -> None:
    """Places every op among the layers that were paired, and sees which of those have moved."""
    in_file, in_source = self._in_file, self._in_source
    paired_marks = set(in_file.layers.values())
    paired: Marks = {node: mark for node, mark in in_source.layers.items() if mark in paired_marks}
    nodes = self._source.flow.program.nodes
    self.source_places = places.places_of(nodes, in_source.starts, in_source.ends, paired)
    steps = self._file.steps
    self.file_places = places.places_of(steps, in_file.starts, in_file.ends, in_file.layers)
    places_by_mark = collections.defaultdict(list)
    for product in self.products:
      if product.node in paired:
        places_by_mark[paired[product.node]].append(self.source_places[product.node])
    for layer in self.layers:
      if layer.product:
        layer.is_in_place = self.file_places[layer.step] in places_by_mark[self.mark_of(layer)]


def _products_after(
  before: int, products: Mapping[Product, Place], unpaired: int
) -> dict[Product, int]:
  """Returns the products that follow the same inputs and paired layers as an op of the file.

  Each comes with the number of unpaired layers that lie before it too.

  Args:
    before: The marks that the op depends on.
    unpaired: The marks of the source's layers that the file has not shown so far.
  """
  compared = ~(unpaired | places.CURVES)
  return {
    product: (place.before & unpaired).bit_count()
    for product, place in products.items()
    if place.before & compared == before & compared
  }


def _likely_pairings(
  step: FileStep,
  stored: StoredWeights,
  candidates: Mapping[Product, int],
  untaken: Sequence[Product],
) -> list[Pairing]:
  """Returns the products that an op of the file may have been made from, as pairings with it.

  They are the nearest products of the right size at the op's place: all with similar weights, or
  else the one that the op is named after, or else the first. If its place has none of that size,
  they are the products anywhere that have similar weights.

  Args:
    candidates: The products at the op's place, each with how many unpaired layers lie before it.
    untaken: All products that no earlier op has been paired with.
  """
  same_size = [product for product in candidates if product.weights.size == stored.rows.values.size]
  if not same_size:
    return [each for each in pairings_of(stored, untaken) if each.is_similar]
  fewest_skipped = min(candidates[product] for product in same_size)
  nearest = [product for product in same_size if candidates[product] == fewest_skipped]
  pairings = list(pairings_of(stored, nearest))
  similar = [each for each in pairings if each.is_similar]
  if similar:
    return similar
  for pairing in pairings:
    if pairing.product.is_named_in(step.name):
      return [pairing]
  return [pairings[0]]
