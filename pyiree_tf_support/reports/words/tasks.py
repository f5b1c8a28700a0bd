"""The words for what any task may find."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import task_facts as facts
from pyiree_tf_support.reports.metrics_table import formatted
from pyiree_tf_support.reports.words.objections import advice_on, first_few
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import task_metrics, text

# What each task that may be suggested would do.
_WOULD = {
  "detection": "match their boxes by overlap, in any order, and get the mAP",
  "segmentation": "get the overlap of each class's pixels",
  "tokens": "get the KL divergence and the perplexity",
  "embedding": "compare each sample's nearest neighbours",
  "regression": "get the mean errors and R²",
}


@words_for.register
def _metric_not_required(fact: facts.TaskMetricNotRequired) -> Iterator[str]:
  value = formatted(fact.metric, fact.value)
  yield f"{fact.metric} of {fact.output} is {value}, and no requirement says what is good enough"


@advice_on.register
def _advice_on_requiring(fact: facts.TaskMetricNotRequired) -> str:
  return f"State one, as in --require {fact.metric}=LIMIT."


@words_for.register
def _classifies_at_chance(fact: facts.ClassifiesAtChance) -> Iterator[str]:
  yield f"accuracy of {fact.output} is {fact.accuracy:.1%}, which shuffled labels might give too"


@advice_on.register
def _advice_on_a_guess(fact: facts.ClassifiesAtChance) -> str:
  return (
    "The file is ruined, the labels are in another order than the samples, or the samples are too "
    "few. Give the source model too, to tell which."
  )


@words_for.register
def _metric_fell(fact: facts.TaskMetricFell) -> Iterator[str]:
  before, after, low, high = (
    formatted(fact.metric, value)
    for value in (fact.before, fact.after, fact.drop.low, fact.drop.high)
  )
  yield (
    f"it is worse than the old model: {fact.metric} of {fact.output} goes from {before} to "
    f"{after}, a significant drop (95% interval {low} to {high})"
  )


@words_for.register
def _classes_fell(fact: facts.TaskClassesFell) -> Iterator[str]:
  named = [
    f"{row.name} ({fact.metric} from {row.reference:.3g} to {row.score:.3g})" for row in fact.rows
  ]
  yield f"it is worse than the old model: {fact.output} has lost {first_few(named)}"


@advice_on.register
def _advice_on_a_fall(fact: facts.TaskMetricFell) -> str:
  return f"To accept such a drop, require {task_metrics.drop_of(fact.metric)}."


@words_for.register
def _drop_unknown(fact: facts.TaskDropUnknown) -> Iterator[str]:
  samples = text.count(fact.samples, "sample")
  yield f"{samples} cannot show whether {fact.metric} of {fact.output} has dropped"


@advice_on.register
def _advice_on_an_unknown_drop(fact: facts.TaskDropUnknown) -> str:
  return f"Give more samples, or require {task_metrics.drop_of(fact.metric)}."


@words_for.register
def _worst_at_the_task(fact: facts.WorstAtTheTask) -> Iterator[str]:
  yield f"The worst sample for {fact.task} is {fact.sample}."


@words_for.register
def _looks_like_a_task(fact: facts.LooksLikeATask) -> Iterator[str]:
  yield (
    f"The outputs were compared element by element. If the model's task is {fact.task}, add "
    f"--task {fact.task} to {_WOULD[fact.task]}."
  )


@words_for.register
def _labels_not_for_the_task(fact: facts.LabelsNotForTheTask) -> Iterator[str]:
  yield f"The labels are not of the kind that {fact.task} takes, so it was judged without them."
