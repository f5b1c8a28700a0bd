"""The words for what is found by running each sample with float16's range."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import overflow_facts as facts
from pyiree_tf_support.reports.words.table import words_for

REMEDIES = (
  "Normalise the inputs, or divide before a square or a sum. Or run the file in float32, as "
  "GpuOptions(enforce_f32=True) does."
)


@words_for.register
def _sample_overflows(fact: facts.SampleOverflows) -> Iterator[str]:
  yield from _overflow(f"for sample {fact.sample}", fact.output)


@words_for.register
def _call_overflows(fact: facts.CallOverflows) -> Iterator[str]:
  yield from _overflow(f"in call {fact.number}", f"what {fact.method} returns")


def _overflow(when: str, what: str) -> Iterator[str]:
  yield f"An overflow in half precision: {when}, a value beyond 65504 spoils {what}."
  yield "  That is from simulating float16 in every op. This runtime may keep some in float32."
  yield f"  {REMEDIES}"


@words_for.register
def _not_ruled_out(fact: facts.OverflowsNotRuledOut) -> Iterator[str]:
  yield (
    f"with every op held to float16's range it fails on sample {fact.sample}, as it may after an "
    f"overflow: {fact.failure.details}"
  )


@words_for.register
def _not_looked_for(fact: facts.OverflowsNotLookedFor) -> Iterator[str]:
  yield (
    f"{fact.target} may overflow in an op that this runtime keeps in float32, since float16 could "
    f"not be simulated: {fact.failure.details}"
  )
