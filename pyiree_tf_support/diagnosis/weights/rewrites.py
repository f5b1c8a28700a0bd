"""Explaining what is not confirmed in a file by the converter's own rewrites.

The "control" is a fresh conversion of the source. A layer or a constant is "open" if it does not
match the source. What is open in the control has been rewritten by the converter, so the file
should have the same. One of the control's is "free" until a `take` method pairs it with the file's.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pyiree_tf_support.diagnosis.weights import closeness, uses
from pyiree_tf_support.diagnosis.weights.account import Account
from pyiree_tf_support.diagnosis.weights.closeness import WeightFit
from pyiree_tf_support.diagnosis.weights.constants import UsedConstant
from pyiree_tf_support.diagnosis.weights.layer_pairing import FileLayer
from pyiree_tf_support.diagnosis.weights.places import Op


@dataclasses.dataclass(frozen=True)
class ControlFit:
  """How a layer of the file compares with one of the control."""

  in_control: FileLayer
  weights: WeightFit
  has_same_bias: bool


class Rewrites:
  """The pairing of the file's open layers and constants with those of the control, if any.

  Attributes:
    fits: How each open layer of the file compares with the control's open layer at its place.
    still_unmatched: The file's constants that neither the source nor the control has.
  """

  def __init__(self, account: Account, control: Account | None) -> None:
    self._account = account
    self._control = control
    self._free_layers: list[FileLayer] = []
    self._free_constants: list[UsedConstant] = []
    if control:
      self._free_layers = [layer for layer in control.layers if layer.is_open]
      self._free_constants = [each.used for each in control.unmatched]
    self.fits: dict[FileLayer, ControlFit] = {}
    for layer in account.layers:
      if layer.is_open:
        self._take_nearest_layer(layer)
    self.still_unmatched = []
    for unmatched in account.unmatched:
      if not self._take_equal(unmatched.used):
        self.still_unmatched.append(unmatched)

  def take_of_same_op(self, in_file: UsedConstant) -> UsedConstant | None:
    """Takes the constant that the same type of op has at the same place in the control."""
    for in_control in self._constants_like(in_file):
      if in_control.op.type == in_file.op.type:
        self._free_constants.remove(in_control)
        return in_control
    return None

  def left_over(self) -> list[Op]:
    """Returns the ops of the control whose like has not been found in the file."""
    ops: list[Op] = [layer.step for layer in self._free_layers]
    return ops + [each.op for each in self._free_constants if not each.is_neutral]

  def _take_nearest_layer(self, layer: FileLayer) -> None:
    """Pairs a layer with the control's free layer that is most like it, and adds that to `fits`."""
    fits = list(self._fits_of(layer))
    if fits:
      nearest = min(fits, key=lambda fit: (fit.weights.change, not fit.has_same_bias))
      self.fits[layer] = nearest
      self._free_layers.remove(nearest.in_control)

  def _fits_of(self, layer: FileLayer) -> Iterator[ControlFit]:
    """Yields how a layer compares with each of the control's that has its place and its shape."""
    if not self._control:
      return
    place = self._account.file_places[layer.step]
    for other in self._free_layers:
      if other.size != layer.size or self._control.file_places[other.step] != place:
        continue
      in_file = self._account.pairing.stored(layer.step)
      in_control = self._control.pairing.stored(other.step)
      rows = in_control.rows.values
      if in_file.rows.values.shape != rows.shape:
        continue
      weights = closeness.weight_fit(in_file.rows, in_file.rotated(rows))
      bias = in_control.bias.values.ravel() if in_control.bias else np.zeros(len(rows))
      has_same_bias = closeness.bias_fits(in_file.bias, bias, closeness.unknown_terms(bias))
      yield ControlFit(other, weights, has_same_bias)

  def _take_equal(self, in_file: UsedConstant) -> bool:
    """Takes an equal constant of the control, and returns whether there was one."""
    for in_control in self._constants_like(in_file):
      if not uses.difference(in_file.constant, in_control.constant.values):
        self._free_constants.remove(in_control)
        return True
    return False

  def _constants_like(self, in_file: UsedConstant) -> list[UsedConstant]:
    """Returns the control's free constants that have the place and the use of one of the file's."""
    if not self._control:
      return []
    place = self._account.place(in_file)
    return [
      each
      for each in self._free_constants
      if self._control.place(each) == place and each.use == in_file.use
    ]
