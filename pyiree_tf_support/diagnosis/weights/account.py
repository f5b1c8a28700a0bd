"""Pairing each constant of a file's function with one of the source's, and what is left over.

A "layer" is an op of the file that has weights, and a "product" is such an op of the source.
`places.py` says what a place is.
"""

import dataclasses
import math

from pyiree_tf_support.backends.core.opened_file import Constant, FileReader, FileSteps
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.weights import closeness, constants
from pyiree_tf_support.diagnosis.weights.constant_matching import ConstantMatching
from pyiree_tf_support.diagnosis.weights.constants import UsedConstant
from pyiree_tf_support.diagnosis.weights.layer_pairing import LayerPairing
from pyiree_tf_support.diagnosis.weights.source import FlatSource
from pyiree_tf_support.diagnosis.weights.uses import Use


class Account:
  """One function of a file, held against one method of the source.

  Attributes:
    layers: Every op of the file that has weights.
    unmatched: The file's other constants that are not accounted for.
    missing_layers, missing_constants, missing_ranges: What the source has and the file lacks.
    file_places, source_places: Where each op lies among those that the two sides share.
    place: A function that gives the place of a constant of either side.
  """

  def __init__(
    self, source: FlatSource, file: FileSteps, reader: FileReader, budget: Budget
  ) -> None:
    self.file = file
    self._source = source
    self._nodes = source.flow.program.nodes

    self.pairing = LayerPairing(source, file, reader, budget)
    self.layers = self.pairing.layers
    self.missing_layers = self.pairing.missing
    self.file_places = self.pairing.file_places
    self.source_places = self.pairing.source_places

    matching = ConstantMatching(self.file_places, self.source_places)
    matching.match(self._file_constants(reader), self._source_constants())
    self.place = matching.place
    self.unmatched = matching.unmatched
    self.missing_constants = matching.missing

    self.missing_ranges = [node for node in self._nodes if self._lacks_range(node)]

  @property
  def is_complete(self) -> bool:
    """Whether everything on each side has a counterpart at the same place on the other.

    The weights of two paired layers may still differ.
    """
    if self.unmatched or self.missing_layers or self.missing_constants or self.missing_ranges:
      return False
    return all(layer.fit and layer.is_in_place for layer in self.layers)

  def _source_constants(self) -> list[UsedConstant]:
    """Returns the source's constants, but for those of products and of the ops folded into them."""
    in_layers = {product.node for product in self.pairing.products}
    for layer in self.layers:
      if layer.fit:
        in_layers.update(layer.fit.folding.nodes)
    found = []
    unused_state = dict(self._source.state)
    for node in self._nodes:
      for value in node.inputs:
        if value in unused_state:  # The first op to use a variable stands for it.
          found.append(UsedConstant(node, Use.FIRST_VALUE, Constant(unused_state.pop(value))))
      if node not in in_layers:
        for position, used in enumerate(constants.of_node(node, self._source)):
          found.append(dataclasses.replace(used, position=position))
    return found

  def _file_constants(self, reader: FileReader) -> list[UsedConstant]:
    """Returns the file's constants, but for the weights and biases of its layers."""
    found = []
    for step in self.file.steps:
      found += [constants.of_step(step, reader.constant(number)) for number in step.constants]
    return found

  def _lacks_range(self, node: Node) -> bool:
    """Whether an op is a fake quantisation whose learnt step is the scale of no op of the file."""
    if not node.type.startswith(constants.FAKE_QUANTIZATION) or node in self._source.handovers:
      return False
    learnt = constants.learnt_step(node, self._source)
    if not learnt:  # Its range cannot be read or is empty, so the file cannot be seen to have it.
      return True
    scales = (step.scale for step in self.file.steps if step.scale)
    return not any(math.isclose(scale, learnt, rel_tol=closeness.SAME_SCALE) for scale in scales)
