"""Pairing each op of a file, the "target", with the op of its reference that it stands for.

It goes through the target in order. An op is "in place" if it takes the counterparts of the values
that its own counterpart takes. So names and the order of the ops need not agree, and if every op of
both files is paired and in place, the two are one graph.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from pyiree_tf_support.backends.core.opened_file import FileStep
from pyiree_tf_support.diagnosis.files.differences import CountDiffers, Counted
from pyiree_tf_support.diagnosis.weights import pair_closeness, pair_flow
from pyiree_tf_support.diagnosis.weights.pair_closeness import LayerLikeness
from pyiree_tf_support.diagnosis.weights.pair_facts import OptionDiffers, OpTypeDiffers
from pyiree_tf_support.diagnosis.weights.pair_flow import PairFlow
from pyiree_tf_support.diagnosis.weights.stored_weights import SIMILAR, StoredWeights
from pyiree_tf_support.support.facts import Fact


@dataclasses.dataclass(eq=False)
class OpPair:
  """An op of each file, and how they compare.

  Attributes:
    option: The first difference in what the ops do.
    constant: The first difference in their constants, but for what `layer` says.
    layer: How their weights and biases compare, if they have some of one shape.
    cosine: How alike those weights look, from 0 to 1.
    folded_in_reference, folded_in_target: The ops after it that the other side's layer includes.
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


class PairAlignment:
  """The ops of one function of two files, paired.

  Attributes:
    pairs: In the target's order.
    extra, missing: The ops that only the target has, and those that only the reference has.
  """

  def __init__(self, reference: PairFlow, target: PairFlow) -> None:
    self.reference = reference
    self.target = target
    self.pairs: list[OpPair] = []
    self.extra: list[FileStep] = []
    # The reference's value for each of the target's.
    self._counterparts = dict(zip(target.arguments, reference.arguments, strict=False))
    self._taken: set[FileStep] = set()  # The ops of either side that are accounted for.
    self._by_kind: dict[str, list[FileStep]] = collections.defaultdict(list)
    for step in reference.steps:
      self._by_kind[reference.kind(step)].append(step)
    for step in target.steps:
      if step not in self._taken:
        self._place(step)
    self.missing = [step for step in reference.steps if step not in self._taken]

  def _place(self, step: FileStep) -> None:
    """Pairs an op of the target, or else passes over it."""
    free = [each for each in self._by_kind[self.target.kind(step)] if each not in self._taken]
    in_place = [each for each in free if self._idle_before(each, step) is not None]
    pair = self._best(step, in_place, is_in_place=True)
    if not (pair and pair.has_same_constants):
      if self._is_idle(step) and (not pair or self._may_be_for_another(step)):
        self._pass_over(step)
        return
      others = [each for each in free if each not in in_place]
      pair = self._best_anywhere(step, others, pair)
    if pair:
      self._accept(pair)
    else:
      self.extra.append(step)
      self._pass_over(step)

  def _is_idle(self, step: FileStep) -> bool:
    """Whether the reference can do without an op of the target."""
    value = self._counterparts.get(step.inputs[0], -1) if step.inputs else -1
    return self.target.is_idle(step, self.reference.makers.get(value))

  def _may_be_for_another(self, step: FileStep) -> bool:
    """Whether the reference's op in this op's place may be the counterpart of the next one."""
    kind = self.target.kind(step)
    return any(self.target.kind(each) == kind for each in self.target.users[step.outputs[0]])

  def _pass_over(self, step: FileStep) -> None:
    """Lets an op's result stand for its input, so that the ops after it can still be paired."""
    known = [self._counterparts[value] for value in step.inputs if value in self._counterparts]
    if known:
      self._counterparts[step.outputs[0]] = known[0]

  def _accept(self, pair: OpPair) -> None:
    self.pairs.append(pair)
    self._taken.update(self._idle_before(pair.reference, pair.target) or ())
    in_reference = [pair.reference, *pair.folded_in_reference]
    in_target = [pair.target, *pair.folded_in_target]
    self._taken.update(in_reference, in_target)
    self._counterparts[in_target[-1].outputs[0]] = in_reference[-1].outputs[0]

  def _idle_before(self, in_reference: FileStep, step: FileStep) -> list[FileStep] | None:
    """Returns None unless two ops are in place, and then the idle ops that lead to the reference's."""
    if len(in_reference.inputs) != len(step.inputs):
      return None
    for inputs in pair_flow.input_orders(step):
      ways = [self._way(*each) for each in zip(in_reference.inputs, inputs, strict=True)]
      if None not in ways:
        return [each for way in ways for each in way or ()]
    return None

  def _way(self, in_reference: int, in_target: int) -> list[FileStep] | None:
    """Returns the reference's idle ops from a target's value to its own, or None if it is another."""
    way = []
    while in_reference != self._counterparts.get(in_target):
      maker = self.reference.makers.get(in_reference)
      if not maker or not self.reference.is_idle(maker, self.target.makers.get(in_target)):
        return None
      way.append(maker)
      in_reference = maker.inputs[0]
    return way

  def _best(
    self, step: FileStep, candidates: Sequence[FileStep], is_in_place: bool
  ) -> OpPair | None:
    pairs = [self._compare(each, step, is_in_place) for each in candidates]
    return max(pairs, key=lambda pair: pair.signs, default=None)

  def _best_anywhere(
    self, step: FileStep, others: Sequence[FileStep], in_place: OpPair | None
  ) -> OpPair | None:
    """Returns the likeliest pair for an op that has no equal in its place.

    That is one in its place or a little further on. Failing those, a layer is known by its weights.
    """
    ahead = self._ahead_of(step)
    nearby = self._best(step, [each for each in others if each in ahead], is_in_place=False)
    pairs = [each for each in (in_place, nearby) if each]
    if not pairs and step.type == "OUTPUT":
      return self._best(step, others, is_in_place=False)
    if step.weights is not None and not in_place and not (nearby and nearby.is_similar):
      far = self._best(step, self._similar_among(step, others), is_in_place=False)
      pairs += [far] if far else []
    return max(pairs, key=lambda pair: pair.signs, default=None)

  def _ahead_of(self, step: FileStep) -> set[FileStep]:
    """Returns the reference's ops that follow an op's inputs, as far as its next layers."""
    waiting = [self._counterparts[value] for value in step.inputs if value in self._counterparts]
    found = set()
    while waiting:
      for user in self.reference.users[waiting.pop()]:
        if user not in found and user.weights is None:
          waiting.append(user.outputs[0])
        found.add(user)
    return found

  def _similar_among(self, step: FileStep, layers: Sequence[FileStep]) -> list[FileStep]:
    """Returns the first of the reference's layers whose weights look like an op's, if any does."""
    stored = self.target.stored(step)
    for layer in layers:
      if _cosine(self.reference.stored(layer), stored) > SIMILAR:
        return [layer]
    return []

  def _compare(self, in_reference: FileStep, step: FileStep, is_in_place: bool) -> OpPair:
    pair = OpPair(in_reference, step, is_in_place, option=_option_difference(in_reference, step))
    if not isinstance(pair.option, OpTypeDiffers):
      pair.constant = self._constant_difference(in_reference, step)
    if step.weights is not None:
      self._compare_layers(pair)
    return pair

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

  def _compare_layers(self, pair: OpPair) -> None:
    """Fills in how the weights compare, with the ops after one side folded in if that explains it."""
    reference, target = self.reference.stored(pair.reference), self.target.stored(pair.target)
    expected, found = reference.rows.values, target.rows.values
    if expected.size != found.size:
      pair.constant = CountDiffers(Counted.WEIGHTS, in_file=found.size, in_source=expected.size)
      return
    if expected.shape != found.shape:
      pair.constant = OptionDiffers("number_of_channels", len(found), len(expected))
      return
    pair.cosine = _cosine(reference, target)
    pair.layer = pair_closeness.compare_layers(reference, target)
    # If both files have such ops, each of those is compared with its own counterpart.
    in_reference = list(self.reference.affine_ops_after(pair.reference))
    in_target = list(self.target.affine_ops_after(pair.target))
    surplus = len(in_reference) - len(in_target)
    if pair.layer.is_confirmed or not surplus:
      return
    if surplus > 0:
      for ops, stored in _foldings(self.reference, reference, in_reference[:surplus]):
        likeness = pair_closeness.compare_layers(stored, target)
        if _is_nearer(likeness, pair.layer):
          pair.layer, pair.folded_in_reference = likeness, ops
    else:
      for ops, stored in _foldings(self.target, target, in_target[:-surplus]):
        likeness = pair_closeness.compare_layers(reference, stored)
        if _is_nearer(likeness, pair.layer):
          pair.layer, pair.folded_in_target = likeness, ops


def _is_nearer(first: LayerLikeness, second: LayerLikeness) -> bool:
  """Whether folding has explained the weights or the bias, and has spoilt neither."""
  before = second.weights.is_explained, not second.bias
  after = first.weights.is_explained, not first.bias
  return after != before and all(new or not old for new, old in zip(after, before, strict=True))


def _foldings(
  flow: PairFlow, layer: StoredWeights, ops: Sequence[FileStep]
) -> Iterator[tuple[Sequence[FileStep], StoredWeights]]:
  """Yields the ever longer runs of the ops after a layer, each with the layer that includes them."""
  for count, op in enumerate(ops, start=1):
    folded = pair_closeness.folded(layer, flow.held(op)[0])
    if not folded:
      return
    layer = folded
    yield ops[:count], layer


def _cosine(reference: StoredWeights, target: StoredWeights) -> float:
  if reference.rows.values.shape != target.rows.values.shape:
    return 0.0
  return target.likeness(reference.rotated(reference.rows.values))


def _option_difference(
  reference: FileStep, target: FileStep
) -> OptionDiffers | OpTypeDiffers | None:
  """Returns the first thing that two ops of one kind do differently, but for their constants."""
  if reference.type != target.type and reference.type in pair_flow.ACTIVATIONS:
    return OpTypeDiffers(reference.type)
  for name in sorted({*reference.options, *target.options}):
    if reference.options.get(name) != target.options.get(name):
      return OptionDiffers(name, target.options.get(name), reference.options.get(name))
  if target.options and _have_other_shapes(reference, target):
    return OptionDiffers("shape", list(target.shape), list(reference.shape))
  return None


def _have_other_shapes(reference: FileStep, target: FileStep) -> bool:
  """Whether two results differ in a size other than the batch's.

  Reshapes are passed over, so this is what shows that an axis means something else.
  """
  if len(reference.shape) != len(target.shape):
    return False
  sizes = zip(reference.shape[1:], target.shape[1:], strict=True)
  return any(None not in pair and pair[0] != pair[1] for pair in sizes)
