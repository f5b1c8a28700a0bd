"""The words for the search for a faulty op, for rounding and for refusals."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis.inquiries.model_facts import StepFailed
from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import NoReproducer, ReproducerOffer
from pyiree_tf_support.diagnosis.result import Because, Undetermined
from pyiree_tf_support.reports.words import (  # noqa: F401  Importing each fills the table.
  faulty_ops,
  refusals,
  rounding,
  whole_files,
)
from pyiree_tf_support.reports.words.clauses import clause_for
from pyiree_tf_support.reports.words.table import sentence, words_for

_OBSTACLES = {
  Obstacle.NOTHING_FAILED: "no call of the target failed or gave another result",
  Obstacle.DIFFERENT_STRUCTURES: "the two sides return different structures",
  Obstacle.BACKEND_COMPILES_NO_PARTS: (
    "this backend cannot compile a part of a model, so no op can be checked"
  ),
  Obstacle.FILE_HAS_NO_PARTS: "the file cannot be compiled in parts, so no op can be checked",
  Obstacle.TOO_MANY_REFUSALS: "the run has had many refusals; run this test alone for more",
  Obstacle.TIPPED_COMPARISON: (
    "each op that was checked is right, and rounding has tipped a comparison. No tolerance "
    "covers what follows from that, so compare the values before it, or avoid such ties"
  ),
  Obstacle.ASKED_TO_QUANTISE: (
    "the converter was asked to quantise, and no limit is known for that error"
  ),
  Obstacle.MAY_ONLY_BE_SLOW: "it timed out again, but it may only be slow",
  Obstacle.FILE_FAR_FROM_FLOAT64: "the file is further from float64 than rounding goes",
  Obstacle.FAULT_NOT_REPEATED: "the fault did not show again",
  Obstacle.SPOILED_IN_TRANSIT: "a program that only returns its argument is wrong too",
  Obstacle.NO_OP_TO_BLAME: "no op could be blamed",
  Obstacle.NO_PART_REFUSED: "no part of the model is refused on its own",
  Obstacle.NO_SOURCE_LINES: "the graph has no source lines, as after loading a SavedModel",
}


@words_for.register
def _hindered(fact: Hindered) -> Iterator[str]:
  yield _OBSTACLES[fact.by]


@words_for.register
def _undetermined(fact: Undetermined) -> Iterator[str]:
  yield f"Undetermined: {sentence(fact.why)}"


@words_for.register
def _because(fact: Because) -> list[str]:
  return []  # It is said in `Diagnosis.reason`.


@words_for.register
def _step_failed(fact: StepFailed) -> Iterator[str]:
  if fact.in_backend:
    yield f"the backend failed when it was run again: {fact.error}"
  else:
    yield f"the diagnosis itself failed: {fact.error}"


@words_for.register
def _reproducer_offer(fact: ReproducerOffer) -> Iterator[str]:
  heading = "Reproduce" if fact.needs_tensorflow else "Reproduce without TensorFlow"
  if fact.is_for_far_side:
    heading += ", on the other machine (it has not been tried)"
  yield f"{heading}: {fact.script}"


@words_for.register
def _no_reproducer(fact: NoReproducer) -> Iterator[str]:
  yield f"No reproducer: {sentence(fact.why)}"


@clause_for.register
def _no_reproducer_clause(fact: NoReproducer) -> str:
  return f"no reproducer: {sentence(fact.why)}"
