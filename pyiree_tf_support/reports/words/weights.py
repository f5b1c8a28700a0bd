"""The words for the comparison of a file's weights with its source's."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis.weights.weight_facts import (
  FirstValueDiffers,
  FirstWeightDoubt,
  InnocentCause,
  MayBeInnocent,
  MethodNotTraced,
  NoSuchMethod,
  OpOnlyInControl,
  VariablesUnassigned,
  WeightDoubt,
  WeightsLost,
  WeightsNotConfirmed,
  WeightsOnlyInFile,
)
from pyiree_tf_support.reports.words.file_differences import SHOWN_PLACES, place_words, some_of
from pyiree_tf_support.reports.words.table import sentence, words_for
from pyiree_tf_support.values import text

HOW_TO_EXPORT = (
  "The converter loses the weights of Keras 3 layers in a tf.Module that was saved with "
  "tf.saved_model.save. Export the model with keras.export.ExportArchive, or with model.export, "
  "and convert that."
)
_UNASSIGNED = "its variables are read and never assigned"
_INNOCENT_CAUSES = {
  InnocentCause.UNKNOWN_QUANTISER: "which a quantiser that is not known here may have done",
  InnocentCause.OPS_NEXT_TO_IT: "but the ops next to it differ too and may make up for that",
}


@words_for.register
def _not_confirmed(fact: WeightsNotConfirmed) -> Iterator[str]:
  other = "reference" if fact.is_against_file else "source"
  yield f"Undetermined: the file's weights could not be confirmed as the {other}'s."
  for doubt in fact.doubts[:SHOWN_PLACES]:
    yield f"  In {_where_and_what(doubt)}."
  if len(fact.doubts) > SHOWN_PLACES:
    yield f"  There are {len(fact.doubts) - SHOWN_PLACES} more."


def _where_and_what(doubt: WeightDoubt) -> str:
  return f"{place_words(doubt.place)}, {sentence(doubt.what)}"


@words_for.register
def _lost(fact: WeightsLost) -> Iterator[str]:
  yield f"The file has lost its weights: {_UNASSIGNED}."
  count = text.count(len(fact.variables), "variable")
  yield f"  It reads {count} with no value: {some_of(fact.variables)}."
  yield f"  {HOW_TO_EXPORT}"


# The rest are clauses, which other facts and `Diagnosis.reason` put into their sentences.


@words_for.register
def _first_doubt(fact: FirstWeightDoubt) -> Iterator[str]:
  yield f"its weights are not confirmed: in {_where_and_what(fact.doubt)}"


@words_for.register
def _unassigned(_: VariablesUnassigned) -> Iterator[str]:
  yield _UNASSIGNED


@words_for.register
def _no_such_method(_: NoSuchMethod) -> Iterator[str]:
  yield "nothing was compared, since the source has no method of that name"


@words_for.register
def _not_traced(_: MethodNotTraced) -> Iterator[str]:
  yield "the method cannot be traced for the file's inputs. Give it an input_signature"


@words_for.register
def _first_value_differs(fact: FirstValueDiffers) -> Iterator[str]:
  yield f"the first value of its variable differs: {sentence(fact.how)}"


@words_for.register
def _only_in_file(fact: WeightsOnlyInFile) -> Iterator[str]:
  yield f"its {fact.size:,} weights have no counterpart in the source"


@words_for.register
def _only_in_control(fact: OpOnlyInControl) -> Iterator[str]:
  yield f"the file lacks the {fact.op_type} of a fresh conversion"


@words_for.register
def _may_be_innocent(fact: MayBeInnocent) -> Iterator[str]:
  yield f"{sentence(fact.difference)}, {_INNOCENT_CAUSES[fact.cause]}"
