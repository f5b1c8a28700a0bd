"""From the pairing of two files' ops to what is different in the file, and what is not confirmed.

An op is "loose" if it has no counterpart, or takes other inputs than that does. Another release of
the converter, or another quantiser, may have written the same formula in another way there. So a
loose op is only a doubt, and so is any difference that it could make up for.
"""

import math
from collections.abc import Iterator, Sequence

from pyiree_tf_support.backends.core.opened_file import FileStep
from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.weights import closeness, pair_facts
from pyiree_tf_support.diagnosis.weights.closeness import Closeness
from pyiree_tf_support.diagnosis.weights.conclusion import WeightFinding, short_name
from pyiree_tf_support.diagnosis.weights.pair_alignment import PairAlignment
from pyiree_tf_support.diagnosis.weights.pair_facts import OptionDiffers, OpTypeDiffers
from pyiree_tf_support.diagnosis.weights.pair_ops import OpPair
from pyiree_tf_support.diagnosis.weights.weight_facts import (
  FirstValueDiffers,
  InnocentCause,
  MayBeInnocent,
)
from pyiree_tf_support.support.facts import Fact

# The beginnings of the options that a converter copies from the model. It may rewrite others, as by
# counting an axis from the other end, or spelling out the size of a batch.
_COPIED_OPTIONS = (
  "stride_",
  "dilation_",
  "filter_",
  "padding",
  "kernel_shape",
  "align_corners",
  "half_pixel",
)


def _stale_among(pairs: Sequence[OpPair]) -> list[OpPair]:
  """Returns the layers whose weights are near, and which other layers show to be stale.

  Two quantisers may choose other scales. Only layers that have one scheme in both files can show
  that a single one made them, and so that a change within their rounding is one of the model.
  """
  layers = {pair: pair.layer for pair in pairs if pair.layer and not pair.layer.is_excusable}
  stale = closeness.stale_among({pair: each.weights for pair, each in layers.items()})
  in_one_scheme = closeness.stale_among(
    {pair: each.weights for pair, each in layers.items() if each.has_one_scheme}
  )
  return [pair for pair in stale if pair in in_one_scheme or not layers[pair].is_within_rounding]


class PairJudge:
  """Decides for each thing that an alignment leaves open whether it is a difference or a doubt."""

  def __init__(self, alignment: PairAlignment) -> None:
    self._alignment = alignment
    self._loose = {*alignment.extra, *alignment.missing}
    for pair in alignment.pairs:
      if not pair.is_in_place:
        self._loose.update((pair.reference, pair.target))
    self._stale = _stale_among(alignment.pairs)

  def findings(self) -> list[WeightFinding]:
    """Returns the differences and the doubts, in the order of the file's ops."""
    alignment = self._alignment
    found = [WeightFinding(pair_facts.OpOnlyInFile(), step=step) for step in alignment.extra]
    for pair in alignment.pairs:
      candidates = [each for each in (self.of_constants(pair), self._of_graph(pair)) if each]
      if candidates:
        found.append(max(candidates, key=lambda each: each.is_different))
    order = {step: position for position, step in enumerate(alignment.target.steps)}
    found.sort(key=lambda each: order[each.step] if each.step else 0)
    return [*self._only_in_reference(), *found]

  def _only_in_reference(self) -> Iterator[WeightFinding]:
    alignment = self._alignment
    for step in alignment.missing:
      yield WeightFinding(pair_facts.OpOnlyInReference(CompiledOp(step.type, short_name(step))))
    scales = [step.scale for step in alignment.target.file.steps if step.scale]
    if not scales:  # A file of floats rounds nothing.
      return
    scales += alignment.target.file.input_scales
    for step in alignment.reference.learnt_ranges():
      if not any(
        math.isclose(step.scale or 0, each, rel_tol=closeness.SAME_SCALE) for each in scales
      ):
        yield WeightFinding(pair_facts.LearntRangeOnlyInReference(short_name(step)))

  def _of_graph(self, pair: OpPair) -> WeightFinding | None:
    """Returns the finding on what an op does, and on where it is."""
    if pair.option:
      is_copied = isinstance(pair.option, OpTypeDiffers) or pair.option.option.startswith(
        _COPIED_OPTIONS
      )
      is_different = is_copied and pair.is_in_place and not self._loose_around(pair)
      return WeightFinding(pair.option, step=pair.target, is_different=is_different)
    if not pair.is_in_place:
      return WeightFinding(pair_facts.OpRewired(), step=pair.target)
    return None

  def of_constants(self, pair: OpPair) -> WeightFinding | None:
    """Returns the finding on an op's weights, bias and other constants."""
    what = self._difference(pair)
    if not what:
      if pair.has_same_constants or not pair.layer:
        return None
      doubt = MayBeInnocent(pair.layer.weights.difference, InnocentCause.UNKNOWN_QUANTISER)
      return WeightFinding(doubt, step=pair.target)
    if self._may_be_made_up_for(pair):
      return WeightFinding(MayBeInnocent(what, InnocentCause.OPS_NEXT_TO_IT), step=pair.target)
    return WeightFinding(what, step=pair.target, is_different=True)

  def _difference(self, pair: OpPair) -> Fact | None:
    """Returns how an op's constants differ, if that is by more than any quantiser leaves them."""
    if isinstance(pair.constant, OptionDiffers):
      return pair.constant
    if pair.constant:
      what = pair_facts.AgainstReference(pair.constant)
      return FirstValueDiffers(what) if pair.target.type == "VARIABLE" else what
    if not pair.layer:
      return None
    weights = pair.layer.weights
    if weights.closeness == Closeness.FAR or pair in self._stale:
      return weights.difference
    if pair.layer.bias and not weights.is_explained:
      return weights.difference
    return pair.layer.bias

  def _may_be_made_up_for(self, pair: OpPair) -> bool:
    """Whether the ops around one may undo the difference in its constants."""
    loose = self._loose_around(pair)
    if not pair.is_similar:  # They may lie in another order, or be those of another op.
      moved = [
        each for each in self._alignment.pairs if each.option and each.target.type == "TRANSPOSE"
      ]
      around = self._alignment.target.around(pair.target)
      return bool(loose) or not pair.is_in_place or any(each.target in around for each in moved)
    return any(
      step.constants or step.weights is not None or step.type in ("CUSTOM", "NEG") for step in loose
    )

  def _loose_around(self, pair: OpPair) -> set[FileStep]:
    if not self._loose:
      return set()
    alignment = self._alignment
    return self._loose & (
      alignment.reference.around(pair.reference) | alignment.target.around(pair.target)
    )
