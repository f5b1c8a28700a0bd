"""The words for an output that is judged as an embedding."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import embedding_facts as facts
from pyiree_tf_support.reports.words.objections import advice_on, first_few
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text


@words_for.register
def _no_neighbors_to_rank(fact: facts.NoNeighborsToRank) -> Iterator[str]:
  yield f"{fact.output} has fewer than {fact.least} different embeddings, so no neighbours to rank"


@advice_on.register
def _advice_on_no_neighbors(fact: facts.NoNeighborsToRank) -> str:
  return "Give more samples that differ."


@words_for.register
def _classes_scattered(fact: facts.ClassesScattered) -> Iterator[str]:
  lost = [
    f"{each.name} ({each.kept:,} of {each.samples:,} are nearest to their own class)"
    for each in fact.lost
  ]
  yield f"{fact.output} has lost {first_few(lost)}"


@advice_on.register
def _advice_on_scattered(fact: facts.ClassesScattered) -> str:
  return "Calibrate on samples of every class."


@words_for.register
def _neighbors_at_chance(fact: facts.NeighborsAtChance) -> Iterator[str]:
  yield f"recall_at_1 of {fact.output} is {fact.recall:.1%}, which shuffled labels might give too"


@advice_on.register
def _advice_on_chance(fact: facts.NeighborsAtChance) -> str:
  return (
    "Either the file is ruined, or the labels are in another order than the samples. Give the "
    "source model too, to tell which."
  )


@words_for.register
def _recall_dropped(fact: facts.RecallDropped) -> Iterator[str]:
  yield (
    f"it is below the floor: recall_at_1 of {fact.output} falls from {fact.reference_recall:.1%} "
    f"to {fact.recall:.1%}, which is a large and significant drop"
  )


@words_for.register
def _some_samples_queried(fact: facts.SomeSamplesQueried) -> Iterator[str]:
  yield (
    f"The figures of {fact.output} are for {fact.queries:,} of the {fact.samples:,} samples, with "
    f"neighbours from among them all. For narrower intervals, give --task "
    f"embedding:queries={fact.samples}, which takes longer."
  )


@words_for.register
def _fewer_neighbors(fact: facts.FewerNeighborsCompared) -> Iterator[str]:
  yield (
    f"With so few samples, neighbor_overlap of {fact.output} compares only "
    f"{text.count(fact.neighbors, 'neighbour')} of each."
  )


@words_for.register
def _repeated_embeddings(fact: facts.RepeatedEmbeddings) -> Iterator[str]:
  yield (
    f"In {fact.output}, {text.count(fact.queries, 'sample')} had the very embedding of another. "
    "Such copies count as neighbours for recall_at_1, and not for neighbor_overlap."
  )
