"""The words for where a file differs from its source, and how."""

from collections.abc import Iterator, Sequence

from pyiree_tf_support.diagnosis.files.differences import (
  BiasDiffers,
  CompiledOp,
  ConstantsDiffer,
  CountDiffers,
  Counted,
  FactorDiffers,
  FilePlace,
  ModelDiffers,
  OpUnlike,
  ResultDiffers,
  ScalarDiffers,
  Unlikeness,
  WeightsDiffer,
)
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.weights.pair_facts import ReferenceDiffers
from pyiree_tf_support.reports.words.table import sentence, words_for
from pyiree_tf_support.support.facts import Statement

# How many places a message names. More would bury the first, which matters most.
SHOWN_PLACES = 4

_SOURCE = "the source"
_COUNTS = {
  Counted.WEIGHTS: "it has {:,} weights in the file, and {:,} in {other}",
  Counted.CONSTANTS: "it has {:,} constants in the file, and {:,} in {other}",
  Counted.TABLE_ENTRIES: "its table has {:,} entries in the file, and {:,} in {other}",
  Counted.RESULT_VALUES: "it gives {} values where {other} gives {}",
}
_UNLIKENESSES = {
  Unlikeness.CONSTANT_OF_ANOTHER_TYPE: "its constant is of another type",
  Unlikeness.CONSTANT_IN_ANOTHER_ORDER: "its constant is used in another order",
  Unlikeness.CONSTANT_ONLY_IN_FILE: "its constant has no counterpart in the source",
  Unlikeness.CONSTANT_ONLY_IN_SOURCE: "the file does not have its constant",
  Unlikeness.WEIGHTS_ELSEWHERE: (
    "its weights are the source's, but lie between other inputs, layers or outputs"
  ),
  Unlikeness.WEIGHTS_ONLY_IN_SOURCE: "the file does not have its weights",
  Unlikeness.ANOTHER_RANGE_THAN_LEARNT: (
    "it is quantised to another range than the one that the source has learnt"
  ),
  Unlikeness.LEARNT_RANGE_ONLY_IN_SOURCE: "the file does not have the range that it has learnt",
}


def op_words(op: SourceOp | CompiledOp | None) -> str:
  """Returns such as `layer Dense 'head', MatMul 'head/MatMul' at model.py:41`."""
  if op is None:
    return "an op that has no counterpart in the source"
  if isinstance(op, CompiledOp):
    return f"the file's {op.type} '{op.name}'"
  return f"layer {op.layer}, {op.located}" if op.layer else op.located


def place_words(place: FilePlace) -> str:
  if place.signature is None:
    return op_words(place.op)
  signature = f"the signature {place.signature}"
  return f"{signature}, {op_words(place.op)}" if place.op else signature


def some_of(names: Sequence[str]) -> str:
  """Returns the first few names, and how many more there are."""
  shown = ", ".join(names[:SHOWN_PLACES])
  more = len(names) - SHOWN_PLACES
  return f"{shown} and {more} more" if more > 0 else shown


@words_for.register
def _model_differs(fact: ModelDiffers) -> Iterator[str]:
  if fact.is_prebuilt:
    heading = "A different model: this file is not what the source compiles to today"
  else:
    heading = "The converter has changed the model"
  yield from difference_lines(fact, heading, _SOURCE)
  if fact.is_prebuilt:
    yield "  Convert the source again, or give the one that the file was made from."


def difference_lines(
  fact: ModelDiffers | ReferenceDiffers, heading: str, other: str
) -> Iterator[str]:
  """Yields where and how a file differs from the `other` side, such as "the source"."""
  yield f"{heading}. It first differs in {place_words(fact.place)}"
  how = sentence(fact.how)
  yield f"  {how[0].upper()}{how[1:]}."
  if fact.all_layers:
    yield f"  All {fact.all_layers} layers with weights differ, as they do after more training."
  elif fact.other_layers:
    yield f"  It also differs in {some_of(fact.other_layers)}."
  elif fact.is_rest_confirmed:
    yield f"  The rest of the file is {other}'s."
  for place in fact.other_functions:
    yield f"  It also differs in {place_words(place)}"


def difference_words(how: Statement, other: str) -> str:
  """Returns a difference as a clause, with another name for the side that the file is held to."""
  if isinstance(how, ScalarDiffers):
    return (
      f"its constant is {_scalar(how.in_file)} in the file, and {_scalar(how.in_source)} in {other}"
    )
  if isinstance(how, CountDiffers):
    return _COUNTS[how.of].format(how.in_file, how.in_source, other=other)
  return sentence(how)


# The rest are clauses, which other facts put into their sentences.


@words_for.register
def _weights_differ(fact: WeightsDiffer) -> Iterator[str]:
  yield (
    f"{fact.wrong:,} of its {fact.size:,} weights differ by more than rounding, "
    f"by {fact.change:.2%} in all"
  )


@words_for.register
def _factor_differs(fact: FactorDiffers) -> Iterator[str]:
  yield f"the factor that it gives each channel differs, by {fact.change:.2%} in all"


@words_for.register
def _bias_differs(fact: BiasDiffers) -> Iterator[str]:
  amount = "" if fact.largest_error is None else f" by up to {fact.largest_error:.2g}"
  yield f"its bias differs{amount}"


@words_for.register
def _scalar_differs(fact: ScalarDiffers) -> Iterator[str]:
  yield difference_words(fact, _SOURCE)


def _scalar(value: complex | bytes) -> str:
  return f"{value:.6g}" if isinstance(value, float) else repr(value)


@words_for.register
def _constants_differ(fact: ConstantsDiffer) -> Iterator[str]:
  amount = "" if fact.largest_error is None else f", by up to {fact.largest_error:.2g}"
  yield f"{fact.wrong:,} of its {fact.size:,} constants differ{amount}"


@words_for.register
def _result_differs(fact: ResultDiffers) -> Iterator[str]:
  yield f"from the same input, its result is off by up to {fact.largest_error:.3g}"


@words_for.register
def _count_differs(fact: CountDiffers) -> Iterator[str]:
  yield difference_words(fact, _SOURCE)


@words_for.register
def _op_unlike(fact: OpUnlike) -> Iterator[str]:
  yield _UNLIKENESSES[fact.how]
