"""Pairing each op of a file, the "target", with the op of its reference that it stands for.

It goes through the target in order. An op is "in place" if it takes the counterparts of the values
that its own counterpart takes. So names and the order of the ops need not agree, and if every op of
both files is paired and in place, the two are one graph.
"""

import collections
from collections.abc import Sequence

from pyiree_tf_support.backends.core.opened_file import FileStep
from pyiree_tf_support.diagnosis.weights import pair_flow, pair_ops
from pyiree_tf_support.diagnosis.weights.pair_flow import PairFlow
from pyiree_tf_support.diagnosis.weights.pair_ops import OpComparer, OpPair
from pyiree_tf_support.diagnosis.weights.stored_weights import SIMILAR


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
    # For a value of the target, the terms and factors that the layers after it are to include.
    self._carried: dict[int, list[FileStep]] = {}
    self._comparer = OpComparer(reference, target)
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
    in_place = self._in_place_among(step, free)
    pair = self._best(step, in_place, is_in_place=True)
    if not (pair and pair.has_same_constants):
      if self._is_idle(step) and (not pair or self._may_be_for_another(step)):
        self._pass_over(step)
        return
      if self._is_carried(step, pair):
        self._pass_over(step)
        self._carried[step.outputs[0]] = [step, *self._carried.get(step.inputs[0], [])]
        return
      others = [each for each in free if each not in in_place]
      pair = self._best_anywhere(step, others, pair)
    if pair:
      self._accept(pair)
    else:
      self.extra.append(step)
      self._pass_over(step)

  def _in_place_among(self, step: FileStep, free: Sequence[FileStep]) -> list[FileStep]:
    if self.target.kind(step) != pair_flow.DENSE and self._carried.keys() & set(step.inputs):
      return []  # The ops that are carried come before it, and so it must be carried too.
    return [each for each in free if self._ops_before(each, step) is not None]

  def _is_idle(self, step: FileStep) -> bool:
    """Whether the reference can do without an op of the target."""
    value = self._counterparts.get(step.inputs[0], -1) if step.inputs else -1
    return self.target.is_idle(step, self.reference.makers.get(value))

  def _is_carried(self, step: FileStep, pair: OpPair | None) -> bool:
    """Whether the reference may have folded an op of the target into the layers after it."""
    return not pair and self.target.leads_to_dense_layers(step)

  def _may_be_for_another(self, step: FileStep) -> bool:
    """Whether the reference's op in this op's place may be the counterpart of the next one."""
    kind = self.target.kind(step)
    return any(self.target.kind(each) == kind for each in self.target.users[step.outputs[0]])

  def _pass_over(self, step: FileStep) -> None:
    """Lets an op's result stand for its input, so that the ops after it can still be paired."""
    known = [self._counterparts[value] for value in step.inputs if value in self._counterparts]
    if known:
      self._counterparts[step.outputs[0]] = known[0]
    if step.weights is None and step.inputs and step.inputs[0] in self._carried:
      self._carried[step.outputs[0]] = self._carried[step.inputs[0]]

  def _accept(self, pair: OpPair) -> None:
    self.pairs.append(pair)
    self._taken.update(self._ops_before(pair.reference, pair.target) or ())
    in_reference = [pair.reference, *pair.folded_in_reference]
    in_target = [pair.target, *pair.folded_in_target]
    self._taken.update(in_reference, in_target)
    self._counterparts[in_target[-1].outputs[0]] = in_reference[-1].outputs[0]

  def _ops_before(self, in_reference: FileStep, step: FileStep) -> list[FileStep] | None:
    """Returns None unless two ops are in place, and then the ops before the reference's alone.

    Those are idle, or are terms and factors that the target's dense layer may include.
    """
    is_dense = self.target.kind(step) == pair_flow.DENSE
    if len(in_reference.inputs) != len(step.inputs):
      return None
    if self._bypassed(in_reference, step):
      return []
    for inputs in pair_flow.input_orders(step):
      ways = [
        self._way(*each, is_dense=is_dense)
        for each in zip(in_reference.inputs, inputs, strict=True)
      ]
      if None not in ways:
        return [each for way in ways for each in way or ()]
    return None

  def _bypassed(self, in_reference: FileStep, step: FileStep) -> list[FileStep]:
    """Returns the terms and factors before a dense layer that only the reference's layer includes.

    Both files have them, for the sake of other ops, so they have not been carried.
    """
    if self.target.kind(step) != pair_flow.DENSE or not step.inputs or not in_reference.inputs:
      return []
    ops = []
    value = step.inputs[0]
    while self._counterparts.get(value) != in_reference.inputs[0]:
      maker = self.target.makers.get(value)
      if not maker or not self.target.affine_use(maker):
        return []
      ops.append(maker)
      value = maker.inputs[0]
    return [*ops, *self._carried.get(value, [])] if ops else []

  def _way(self, in_reference: int, in_target: int, is_dense: bool) -> list[FileStep] | None:
    """Returns those ops for one input, the nearest first, or None if it is another value."""
    way = []
    while in_reference != self._counterparts.get(in_target):
      maker = self.reference.makers.get(in_reference)
      if not maker:
        return None
      is_foldable = is_dense and self.reference.affine_use(maker)
      if not is_foldable and not self.reference.is_idle(maker, self.target.makers.get(in_target)):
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
      if pair_ops.cosine(self.reference.stored(layer), stored) > SIMILAR:
        return [layer]
    return []

  def _compare(self, in_reference: FileStep, step: FileStep, is_in_place: bool) -> OpPair:
    pair = OpPair(in_reference, step, is_in_place)
    way = self._ops_before(in_reference, step) or []
    before_reference = [each for each in way if self.reference.affine_use(each)]
    carried = self._carried.get(step.inputs[0], []) if step.inputs else []
    before_target = self._bypassed(in_reference, step) or carried
    self._comparer.compare(pair, before_reference, before_target)
    return pair
