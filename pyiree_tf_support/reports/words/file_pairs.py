"""The words for the comparison of a file with another file, its reference."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis.weights.pair_facts import (
  AgainstReference,
  LearntRangeOnlyInReference,
  OpOnlyInFile,
  OpOnlyInReference,
  OpRewired,
  OptionDiffers,
  OpTypeDiffers,
  ReferenceDiffers,
  ReferenceLostWeights,
  SignatureOnOneSide,
)
from pyiree_tf_support.reports.words.file_differences import difference_lines, difference_words
from pyiree_tf_support.reports.words.table import words_for

_REFERENCE = "the reference"


@words_for.register
def _reference_differs(fact: ReferenceDiffers) -> Iterator[str]:
  heading = "A different model: this file and the reference were not made from the same one"
  yield from difference_lines(fact, heading, _REFERENCE)
  yield "  Make both files from the same model. If it was retrained on purpose, use --retrained."


# The rest are clauses, which other facts put into their sentences.


@words_for.register
def _against_reference(fact: AgainstReference) -> Iterator[str]:
  yield difference_words(fact.how, _REFERENCE)


@words_for.register
def _option_differs(fact: OptionDiffers) -> Iterator[str]:
  in_file, in_reference = (
    "not set" if each is None else each for each in (fact.in_file, fact.in_reference)
  )
  option = fact.option.replace("_", " ")
  yield f"its {option} is {in_file} in the file, and {in_reference} in the reference"


@words_for.register
def _type_differs(fact: OpTypeDiffers) -> Iterator[str]:
  yield f"the reference has {fact.in_reference} in its place"


@words_for.register
def _rewired(_: OpRewired) -> Iterator[str]:
  yield "its inputs come from other ops than in the reference"


@words_for.register
def _only_in_file(_: OpOnlyInFile) -> Iterator[str]:
  yield "the op has no counterpart in the reference"


@words_for.register
def _only_in_reference(fact: OpOnlyInReference) -> Iterator[str]:
  yield f"the file lacks the reference's {fact.op.type} '{fact.op.name}'"


@words_for.register
def _range_only_in_reference(fact: LearntRangeOnlyInReference) -> Iterator[str]:
  yield f"the file does not have the range that the reference has learnt for '{fact.tensor}'"


@words_for.register
def _on_one_side(fact: SignatureOnOneSide) -> Iterator[str]:
  lacking = "the file" if fact.is_in_reference else _REFERENCE
  yield f"nothing was compared, since {lacking} has no signature of that name"


@words_for.register
def _reference_lost_weights(_: ReferenceLostWeights) -> Iterator[str]:
  yield "the reference has lost its weights: its variables are read and never assigned"
