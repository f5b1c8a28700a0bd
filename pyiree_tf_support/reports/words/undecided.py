"""The words for a requirement that the samples are too few to decide."""

from collections.abc import Iterator

from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text
from pyiree_tf_support.values.undecided import TooFewToDecide


@words_for.register
def _too_few_to_decide(fact: TooFewToDecide) -> Iterator[str]:
  interval = fact.interval
  yield (
    f"{fact.target} has too few samples to decide the limit of {fact.limit:g} on {fact.metric} of "
    f"{fact.output}."
  )
  samples = text.count(interval.samples, "sample")
  seen = f"The limit was applied to the figure for {samples}, which is {fact.value:.3g}"
  if not interval.is_bounded:
    yield f"{seen} and has no 95% interval. Give more samples."
    return
  yield f"{seen}, with a 95% interval of {interval.low:.3g} to {interval.high:.3g}."
  if fact.enough is None:
    yield "That figure is so near the limit that more samples may never decide it."
  else:
    yield f"About {fact.enough:,} samples would decide it."
