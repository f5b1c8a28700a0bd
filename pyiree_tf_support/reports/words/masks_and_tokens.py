"""The words for what the tasks `segmentation` and `tokens` find."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import mask_and_token_facts as facts
from pyiree_tf_support.reports.words.objections import first_few
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text


@words_for.register
def _masks_far_off(fact: facts.MasksFarOff) -> Iterator[str]:
  yield (
    f"it is below the floor: the masks of {fact.output} overlap the reference's with a mean IoU of "
    f"{fact.miou:.3f}, and must reach {fact.floor:g}"
  )


@words_for.register
def _worse(fact: facts.MasksOrTextWorse) -> Iterator[str]:
  yield (
    f"it is below the floor: the {fact.metric} of {fact.output} goes from {fact.reference:.4g} to "
    f"{fact.value:.4g}, which is a large and significant loss"
  )


@words_for.register
def _channels_assumed(fact: facts.ChannelsAssumed) -> Iterator[str]:
  side, other = ("first", "last") if fact.are_first else ("last", "first")
  yield (
    f"{fact.output} was read as scores for {fact.classes} classes, with the channels {side}. If "
    f"that is wrong, give --task segmentation:channels={other}."
  )


@words_for.register
def _masks_resized(fact: facts.MasksResized) -> Iterator[str]:
  yield f"The masks were resized to the output's {fact.height}x{fact.width}, by the nearest pixel."


@words_for.register
def _part_early(fact: facts.GenerationsPartEarly) -> Iterator[str]:
  yield (
    f"it is below the floor: {fact.same:.1%} of the generations of {fact.output} equal the "
    f"reference's, since they part at {fact.rate:.1%} of the tokens, and may at {fact.limit:.0%}"
  )


@words_for.register
def _too_few(fact: facts.TooFewGenerations) -> Iterator[str]:
  yield (
    f"{fact.parted} of {text.count(fact.samples, 'generation')} of {fact.output} part from the "
    "reference's, and it takes more samples to tell whether that is too many"
  )


@words_for.register
def _first_partings(fact: facts.FirstPartings) -> Iterator[str]:
  yield (
    f"{fact.parted:,} of {text.count(fact.samples, 'generation')} of {fact.output} part from the "
    f"reference's, half of them by position {fact.median}. The earliest is sample {fact.sample}, "
    f"at position {fact.earliest}."
  )


@words_for.register
def _positions_lost(fact: facts.PositionsLost) -> Iterator[str]:
  named = first_few([f"position {position}" for position in fact.positions])
  yield f"{fact.output} has lost {named}, where it predicts far worse than elsewhere"


@words_for.register
def _shifted(fact: facts.LabelsWereShifted) -> Iterator[str]:
  yield (
    "The labels are the input's own tokens, so each position was scored on the next one. If the "
    "model should repeat its input, give --task tokens:shift=no."
  )


@words_for.register
def _padding(fact: facts.PaddingLeftOut) -> Iterator[str]:
  yield (
    "An input of ones and then zeros was taken for an attention mask, and the positions with a "
    "zero were left out. To score them, give --task tokens:pad=none."
  )
