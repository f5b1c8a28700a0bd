"""The few figures of a validation's outcome that a reader looks at first."""

import math
from typing import NamedTuple

from pyiree_tf_support.reports.metrics_table import formatted
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.values import metrics, task_metrics

# With more than this many, none stands out.
_MOST_FIGURES = 3
# The scores leave a place for how near the answers are, which a score can hide.
_MOST_SCORES = 2
# An error above this many times the signal is only said to be above it.
_HUGE_ERROR = 10
# An error below this share of the signal is only said to be below it.
_TINY_ERROR = 1e-6

_NAMES = {
  "top1_agreement": "top-1 agreement",
  "snr_db": "relative error",
  "map": "mAP",
  "map50": "mAP50",
  "miou": "mean IoU",
  "mae": "MAE",
  "rmse": "RMSE",
  "kl": "KL divergence",
  "recall_at_1": "recall@1",
  "neighbor_overlap": "neighbour overlap",
  "same_generations": "same generations",
  "exact_match": "exact match",
}


class KeyFigure(NamedTuple):
  """One figure, as text.

  Attributes:
    value, source: The file's, and that of the source or other reference if it has one.
    output: The output that it is of, or None if the file has only one.
  """

  name: str
  value: str
  source: str | None = None
  output: str | None = None


def key_figures(outcome: Outcome, reference_kind: str | None = None) -> list[KeyFigure]:
  """Returns up to three figures: the task's metric first, then how near the answers are.

  Of several outputs, the one that does worst stands for all. A file that never ran has none.
  """
  found = _scores(outcome)[:_MOST_SCORES] + _nearness(outcome)
  return [_figure(outcome, output, metric) for output, metric in found[:_MOST_FIGURES]]


def relative_error(snr_db: float) -> str:
  """Returns the error's size as a share of the signal's, so 20 dB is `10%`."""
  if math.isnan(snr_db):
    return "unknown"
  if snr_db < -20 * math.log10(_HUGE_ERROR):
    return f"over {_HUGE_ERROR:.0%}"
  share = 10 ** (-snr_db / 20)
  if 0 < share < _TINY_ERROR:
    return f"under {_TINY_ERROR:.4%}"
  return f"{float(f'{100 * share:.2g}'):g}%"


def _scores(outcome: Outcome) -> list[tuple[str, str]]:
  """Returns the outputs and names of the tasks' metrics, and then of the user's own.

  Each task's first metric leads, and of those the one that has dropped most, or is least accurate.
  """
  leading, further, own = [], [], []
  for output, values in outcome.metrics.items():
    of_task = outcome.tasks.get(output, {}).get("metrics", ["accuracy"])
    known = {*metrics.NAMES, *(form for name in of_task for form in task_metrics.forms_of(name))}
    scored = [(output, name) for name in of_task if name in values]
    leading += scored[:1]
    further += scored[1:]
    own += [(output, name) for name in values if name not in known]

  def drop(score: tuple[str, str]) -> tuple[float, float]:
    output, name = score
    values = outcome.metrics[output]
    return values.get(task_metrics.drop_of(name), 0.0), -values.get("accuracy", 0.0)

  return sorted(leading, key=drop, reverse=True) + own + further


def _nearness(outcome: Outcome) -> list[tuple[str, str]]:
  """Returns the worst output for each measure of how near the answers are to the reference's."""
  found = []
  for metric in ("top1_agreement", "agreement", "snr_db"):
    values = {
      output: figures[metric]
      for output, figures in outcome.metrics.items()
      if not math.isnan(figures.get(metric, math.nan)) and not _may_be_in_any_order(outcome, output)
    }
    if values:
      found.append((min(values, key=values.__getitem__), metric))
  return found


def _may_be_in_any_order(outcome: Outcome, output: str) -> bool:
  """Whether an output's elements say nothing one by one, as with a detector's boxes."""
  owners = [task for task in outcome.tasks.values() if output in task["outputs"]]
  return any(task.get("replaces_elements") for task in owners)


def _figure(outcome: Outcome, output: str, metric: str) -> KeyFigure:
  values = outcome.metrics[output]
  of_source = values.get(task_metrics.reference_of(metric))
  value = values[metric]
  return KeyFigure(
    name=_NAMES.get(metric, metric),
    value=relative_error(value) if metric == "snr_db" else formatted(metric, value),
    source=None if of_source is None else formatted(metric, of_source),
    output=output if len(outcome.metrics) > 1 else None,
  )
