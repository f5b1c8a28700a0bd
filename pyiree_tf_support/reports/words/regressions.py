"""The words for an output that is judged as a regression."""

from collections.abc import Iterator, Sequence

from pyiree_tf_support.diagnosis import regression_facts as facts
from pyiree_tf_support.reports.words.objections import advice_on, first_few
from pyiree_tf_support.reports.words.table import words_for


def _place(output: str, column: int | None) -> str:
  return output if column is None else f"{output}[..., {column}]"


def _fits(output: str, fits: Sequence[facts.ColumnFit]) -> str:
  return first_few([f"{_place(output, fit.column)} (r2 {fit.r2:.3g})" for fit in fits])


@words_for.register
def _lost_columns(fact: facts.LostColumns) -> Iterator[str]:
  yield (
    f"it has lost {_fits(fact.output, fact.lost)}: against the reference, each predicted quantity "
    f"must have an r2 of at least {fact.least:g}"
  )


@advice_on.register
def _advice_on_lost_columns(fact: facts.LostColumns) -> str:
  return (
    "Quantities of unlike sizes share one scale in a quantised output, so standardise them, or "
    "give each an output of its own. To accept such a loss, require worst_channel_snr_db."
  )


@words_for.register
def _no_better_than_mean(fact: facts.ColumnsNoBetterThanMean) -> Iterator[str]:
  yield f"it predicts the labels no better than their mean does in {_fits(fact.output, fact.lost)}"


@advice_on.register
def _advice_on_the_mean(fact: facts.ColumnsNoBetterThanMean) -> str:
  return (
    "Either the file is ruined, or the labels are in another order than the samples, in other "
    "units or for another task. Give the source model too, to tell which."
  )


@words_for.register
def _columns_below_floor(fact: facts.ColumnsBelowFloor) -> Iterator[str]:
  yield (
    f"it is below the floor in {_fits(fact.output, fact.missed)}: against the reference, r2 must "
    f"be at least {fact.floor:g}"
  )


@words_for.register
def _column_error_grew(fact: facts.ColumnErrorGrew) -> Iterator[str]:
  yield (
    f"it is below the floor: the rmse of {_place(fact.output, fact.column)} rises from "
    f"{fact.reference_rmse:.3g} to {fact.rmse:.3g} and its r2 falls from {fact.reference_r2:.3f} "
    f"to {fact.r2:.3f}, which is a large and significant drop"
  )
