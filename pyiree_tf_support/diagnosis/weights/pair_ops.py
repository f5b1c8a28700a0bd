"""Holding one op of a file, the "target", to one op of its reference."""

import dataclasses
from collections.abc import Iterator, Sequence

from pyiree_tf_support.backends.core.opened_file import FileStep
from pyiree_tf_support.diagnosis.files.differences import CountDiffers, Counted
from pyiree_tf_support.diagnosis.weights import pair_closeness, pair_flow, pair_folding
from pyiree_tf_support.diagnosis.weights.pair_closeness import LayerLikeness
from pyiree_tf_support.diagnosis.weights.pair_facts import OptionDiffers, OpTypeDiffers
from pyiree_tf_support.diagnosis.weights.pair_flow import PairFlow
from pyiree_tf_support.diagnosis.weights.stored_weights import SIMILAR, StoredWeights
from pyiree_tf_support.support.facts import Fact

_Batches = tuple[int | None, int | None]  # The reference's and the target's.


@dataclasses.dataclass(eq=False)
class OpPair:
  """An op of each file, and how they compare.

  Attributes:
    option: The first difference in what the ops do.
    constant: The first difference in their constants, but for what `layer` says.
    layer: How their weights and biases compare, if they have some of one shape.
    cosine: How alike those weights look, from 0 to 1.
    folded_in_reference, folded_in_target: The ops after it that the other side's layer includes.
    has_ops_before: The same is so of some ops before it.
  """

  reference: FileStep
  target: FileStep
  is_in_place: bool
  option: OptionDiffers | OpTypeDiffers | None = None
  constant: Fact | None = None
  layer: LayerLikeness | None = None
  cosine: float = 0.0
  folded_in_reference: Sequence[FileStep] = ()
  folded_in_target: Sequence[FileStep] = ()
  has_ops_before: bool = False

  @property
  def has_same_constants(self) -> bool:
    return not self.constant and (not self.layer or self.layer.is_confirmed)

  @property
  def is_similar(self) -> bool:
    return self.cosine > SIMILAR

  @property
  def signs(self) -> tuple[bool, bool, bool, bool, bool, float]:
    """What speaks for this pair, the strongest sign first."""
    is_same = self.has_same_constants and not self.option
    has_same_name = self.reference.name == self.target.name
    return is_same, self.is_similar, self.is_in_place, not self.option, has_same_name, self.cosine


class OpComparer:
  """Compares ops of these two functions."""

  def __init__(self, reference: PairFlow, target: PairFlow) -> None:
    self.reference = reference
    self.target = target

  def compare(
    self,
    pair: OpPair,
    before_reference: Sequence[FileStep],
    before_target: Sequence[FileStep],
  ) -> None:
    """Fills in how two ops compare.

    Args:
      before_reference, before_target: The terms and factors before a dense layer that only its
        side has, the nearest first.
    """
    batches = self.reference.batch, self.target.batch
    pair.option = _option_difference(pair.reference, pair.target, batches)
    if not isinstance(pair.option, OpTypeDiffers):
      pair.constant = self._constant_difference(pair.reference, pair.target)
    if pair.target.weights is None:
      return
    reference = _with_ops_before(self.reference, pair.reference, before_reference)
    target = _with_ops_before(self.target, pair.target, before_target)
    pair.has_ops_before = bool(before_reference or before_target)
    if not reference or not target:
      pair.is_in_place = False
      reference, target = self.reference.stored(pair.reference), self.target.stored(pair.target)
    self._compare_layers(pair, reference, target)

  def _constant_difference(self, in_reference: FileStep, step: FileStep) -> Fact | None:
    expected = [each.constant for each in self.reference.held(in_reference)]
    found = [each.constant for each in self.target.held(step)]
    if len(expected) != len(found):
      # A fused LSTM starts with zeros, whether or not the file spells them out.
      if "LSTM" in step.type and not any(each.values.any() for each in (*expected, *found)):
        return None
      return CountDiffers(Counted.CONSTANTS, in_file=len(found), in_source=len(expected))
    for constants in zip(expected, found, strict=True):
      difference = pair_closeness.constant_difference(*constants)
      if difference:
        return difference
    return None

  def _compare_layers(self, pair: OpPair, reference: StoredWeights, target: StoredWeights) -> None:
    """Fills in how the weights compare, with the ops after one side folded in if need be."""
    expected, found = reference.rows.values, target.rows.values
    if expected.size != found.size:
      pair.constant = CountDiffers(Counted.WEIGHTS, in_file=found.size, in_source=expected.size)
      return
    if expected.shape != found.shape:
      pair.constant = OptionDiffers("number_of_channels", len(found), len(expected))
      return
    pair.cosine = cosine(reference, target)
    pair.layer = pair_closeness.compare_layers(reference, target)
    # If both files have such ops, each of those is compared with its own counterpart.
    in_reference = list(self.reference.affine_ops_after(pair.reference))
    in_target = list(self.target.affine_ops_after(pair.target))
    shared = min(len(in_reference), len(in_target))
    for ops, stored in _foldings(
      self.reference, reference, in_reference[: len(in_reference) - shared]
    ):
      likeness = pair_closeness.compare_layers(stored, target)
      if _is_folded(likeness, pair.layer, _is_its_bias(ops, pair.reference, pair.target)):
        pair.layer, pair.folded_in_reference = likeness, ops
    for ops, stored in _foldings(self.target, target, in_target[: len(in_target) - shared]):
      likeness = pair_closeness.compare_layers(reference, stored)
      if _is_folded(likeness, pair.layer, _is_its_bias(ops, pair.target, pair.reference)):
        pair.layer, pair.folded_in_target = likeness, ops


def _is_its_bias(ops: Sequence[FileStep], layer: FileStep, counterpart: FileStep) -> bool:
  """Whether the ops after a layer are one addition, where only its counterpart has a bias."""
  return [op.type for op in ops] == ["ADD"] and layer.bias is None and counterpart.bias is not None


def _is_folded(with_ops: LayerLikeness, without: LayerLikeness, is_its_bias: bool) -> bool:
  """Whether the other side's layer includes some ops, given how it compares with and without them.

  It does if they explain its weights or its bias, and spoil neither. A bias belongs to its layer
  also if it is stale, or too small to show.
  """
  if is_its_bias:
    return with_ops.is_confirmed or not without.is_confirmed
  before = without.weights.is_explained, not without.bias
  after = with_ops.weights.is_explained, not with_ops.bias
  return after != before and all(new or not old for new, old in zip(after, before, strict=True))


def _with_ops_before(
  flow: PairFlow, step: FileStep, ops: Sequence[FileStep]
) -> StoredWeights | None:
  """Returns a layer that includes these ops, or None if they cannot be folded into it."""
  layer = flow.stored(step)
  for op in ops:
    folded = pair_folding.with_op_before(layer, flow.held(op)[0])
    if not folded:
      return None
    layer = folded
  return layer


def _foldings(
  flow: PairFlow, layer: StoredWeights, ops: Sequence[FileStep]
) -> Iterator[tuple[Sequence[FileStep], StoredWeights]]:
  """Yields ever longer runs of the ops after a layer, each with the layer that includes them."""
  for count, op in enumerate(ops, start=1):
    folded = pair_folding.with_op_after(layer, flow.held(op)[0])
    if not folded:
      return
    layer = folded
    yield ops[:count], layer


def cosine(reference: StoredWeights, target: StoredWeights) -> float:
  if reference.rows.values.shape != target.rows.values.shape:
    return 0.0
  return target.likeness(reference.rotated(reference.rows.values))


def _option_difference(
  reference: FileStep, target: FileStep, batches: _Batches
) -> OptionDiffers | OpTypeDiffers | None:
  """Returns the first thing that two ops of one kind do differently, but for their constants."""
  if reference.type != target.type and reference.type in pair_flow.ACTIVATIONS:
    return OpTypeDiffers(reference.type)
  for name in sorted({*reference.options, *target.options}):
    if reference.options.get(name) != target.options.get(name):
      return OptionDiffers(name, target.options.get(name), reference.options.get(name))
  if target.options and _have_other_shapes(reference, target, batches):
    return OptionDiffers("shape", list(target.shape), list(reference.shape))
  return None


def _have_other_shapes(reference: FileStep, target: FileStep, batches: _Batches) -> bool:
  """Whether two results differ in a size other than the batch's.

  Reshapes are passed over, so this is what shows that an axis means something else.
  """
  if len(reference.shape) != len(target.shape):
    return False
  sizes = zip(reference.shape[1:], target.shape[1:], strict=True)
  unlike = [(first, second) for first, second in sizes if first and second and first != second]
  if len(unlike) == 1 and reference.shape[0] == target.shape[0] and batches[0] and batches[1]:
    first, second = unlike[0]  # The batch may have been merged into this axis.
    return first * batches[1] != second * batches[0]
  return bool(unlike)
