"""What the user asks of the metrics."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping, Sequence

from pyiree_tf_support.diagnosis.validation_facts import MissedLimit
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import metrics, task_metrics
from pyiree_tf_support.values.metrics import OutputMetrics

# The value of each metric, by output and then by metric.
Figures = Mapping[str, Mapping[str, float]]

# The metrics of which less is better.
_UPPER_LIMITS = (
  "max_error",
  "accuracy_drop",
  "worst_class_accuracy_drop",
  "samples_out_of_tolerance",
  "size_bytes",
)
_NOT_ABOUT_THE_ERROR = ("samples", "reference_accuracy", "size_bytes")
# A metric of the user's own may have one of these names, and then replaces the built-in one.
_REPLACEABLE = (*metrics.OF_PARTS, "size_bytes")
# In percent, the limits that a user may well have meant for a drop, and for any other share.
_LIKELY_DROP = (1, 10)
_LIKELY_SHARE = (50, 100)
# It matches any text, and leaves it to `float` to tell whether the middle is a number.
_LIMIT = re.compile(r"\s*(?P<side>[<>]=)?(?P<number>.*?)(?P<percent>%?)\s*", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Requirement:
  """A limit on a metric.

  Attributes:
    output: With none, it is for each output that has the metric.
    is_own: The metric is the user's own function.
    task_wants_less: For a task's figure, whether less of it is better. It is None for any other.
  """

  metric: str
  limit: float
  is_upper: bool
  output: str | None = None
  is_own: bool = dataclasses.field(default=False, repr=False)
  task_wants_less: bool | None = dataclasses.field(default=None, repr=False)

  @property
  def is_of_a_task(self) -> bool:
    return self.task_wants_less is not None

  @property
  def is_on_parts(self) -> bool:
    """Whether it is on the worst class or channel."""
    return self.metric.startswith(("worst_class_", "worst_channel_")) and not self.is_own

  def may_be_for(self, output: str) -> bool:
    """Whether it names this output or none. The output may still lack the metric."""
    return self.output in (None, output)

  def outputs(self, figures: Figures) -> list[str]:
    """Returns the outputs that it applies to."""
    return [name for name in figures if self.may_be_for(name) and self.metric in figures[name]]

  def holds(self, value: float) -> bool:
    if self.is_of_a_task and math.isclose(value, self.limit):
      return True  # In floats, a drop from 0.98 to 0.97 is a little over 0.01.
    return value <= self.limit if self.is_upper else value >= self.limit

  def limits_the_error_of(self, output: OutputMetrics) -> bool:
    """Whether meeting this requirement bounds the error of an output.

    Only such a requirement replaces the pass rule's default limits, its floors. One that a ruined
    file could meet, such as a limit on its size, must not.
    """
    if self.is_own:
      return True
    if self.is_of_a_task:
      return self.is_upper == self.task_wants_less and not self.metric.startswith("reference_")
    less_is_better = self.metric in _UPPER_LIMITS
    # A limit that faces the wrong way, such as `snr_db<=30`, is met however large the error is.
    if self.metric in _NOT_ABOUT_THE_ERROR or self.is_upper != less_is_better:
      return False
    if self.metric == "samples_out_of_tolerance":  # Those that may be out could be anything.
      return self.limit < 1
    # Separate probabilities, such as a sigmoid for each label, each decide by being above 0.5, and
    # `worst_class_agreement` counts those decisions. `top1_agreement` sees only which score is the
    # largest, which is the answer only where the scores compete for one class.
    if self.metric == "worst_class_agreement":
      return output.is_for_classes or output.are_probabilities
    if self.metric == "top1_agreement":
      return output.is_for_classes
    return True


WITHIN_TOLERANCE = Requirement("samples_out_of_tolerance", 0, is_upper=True)


def parse(
  given: Mapping[str, object] | None,
  own_metrics: Collection[str],
  of_tasks: Mapping[str, bool] | None = None,
) -> list[Requirement]:
  """Reads `{metric: limit}`, `{"output.metric": limit}` and `{output: {metric: limit}}`.

  Args:
    of_tasks: For each figure of the tasks that were given, whether less of it is better.
  """
  limits = given or {}
  if not isinstance(limits, Mapping):
    raise UsageError(f"require must be a dict, such as {{'snr_db': 30}}, not {given!r:.80}.")
  for name in own_metrics:
    if name in metrics.NAMES and name not in _REPLACEABLE:
      raise UsageError(f"There is a metric named {name} already. Give yours another name.")
  found = []
  for key, value in limits.items():
    if isinstance(value, Mapping) and value:
      for metric, limit in value.items():
        found.append(_requirement(f"{key}.{metric}", limit, own_metrics, of_tasks or {}))
    else:
      found.append(_requirement(key, value, own_metrics, of_tasks or {}))
  return found


def _requirement(
  key: str, value: object, own_metrics: Collection[str], of_tasks: Mapping[str, bool]
) -> Requirement:
  """Reads one limit, such as the key `logits.snr_db` with the value `">=30"`."""
  output, metric = _output_and_metric(key, own_metrics, of_tasks)
  side, limit = _side_and_limit(key, value)
  is_own = metric in own_metrics
  if is_own and not side:
    raise UsageError(
      f"{metric} is your own metric, so say which way its limit goes: '<={limit:g}' or "
      f"'>={limit:g}'."
    )
  of_a_task = [form for name in task_metrics.WITHIN_UNIT for form in task_metrics.forms_of(name)]
  if not is_own and metric in (*metrics.SHARES, "cosine", *of_a_task) and abs(limit) > 1:
    raise UsageError(
      f"{metric} is at most 1, so {value} is no limit. Write 0.99, or 99%."
    ).fixed_by(_as_percentage(metric, value, limit))
  task_wants_less = None if is_own else of_tasks.get(metric)
  is_upper = side == "<=" if side else task_wants_less or metric in _UPPER_LIMITS
  return Requirement(
    metric, limit, is_upper=is_upper, output=output, is_own=is_own, task_wants_less=task_wants_less
  )


def _as_percentage(metric: str, value: object, limit: float) -> corrections.Respelling | None:
  """Returns the correction of `accuracy=90`. It gives none that nearly any file would meet."""
  least, most = _LIKELY_DROP if metric.endswith("_drop") else _LIKELY_SHARE
  if not least <= limit <= most:
    return None
  typed = str(value).lstrip("<>= ")
  return corrections.Respelling(typed, f"{typed}%", "require")


def _output_and_metric(
  key: str, own_metrics: Collection[str], of_tasks: Collection[str]
) -> tuple[str | None, str]:
  """Splits a key such as `logits.snr_db`. The output is None if the key names only a metric."""
  if key in own_metrics:  # Its name may have a dot in it.
    return None, key
  output, _, typed = key.strip().rpartition(".")
  metric = typed if typed in own_metrics else typed.lower().replace("-", "_")
  known = list(dict.fromkeys([*metrics.NAMES, *of_tasks, *own_metrics]))
  if metric not in known:
    if task := task_metrics.task_of(metric):
      raise UsageError(
        f"{metric} is a metric of {task}. Add --task {task}, or task={task!r}."
      ).fixed_by(corrections.Addition("task", task))
    raise _no_such_metric(typed, known, own_metrics)
  return output or None, metric


def _no_such_metric(typed: str, known: Sequence[str], own_metrics: Collection[str]) -> UsageError:
  of_any_task = [name for names in task_metrics.BY_TASK.values() for name in names]
  near = corrections.candidates(typed, [*known, *of_any_task])
  usual = ", ".join([*own_metrics, "snr_db", "top1_agreement", "accuracy_drop"])
  advice = corrections.hint(" or ".join(near)) or f" Choose one such as {usual}."
  error = UsageError(f"There is no metric {typed!r}.{advice} pyiree-tf validate --help lists them.")
  if len(near) == 1:
    error.fixed_by(corrections.Respelling(typed, near[0], "require"))
  return error


def _side_and_limit(key: str, value: object) -> tuple[str | None, float]:
  """Reads a limit such as `30`, `99%` or `<=0.5`."""
  parts = _LIMIT.fullmatch(str(value))
  assert parts
  number = parts["number"]
  if parts["percent"]:
    number += "e-2"  # Dividing by 100 might miss the nearest float.
  try:
    limit = float(number)
  except ValueError:
    limit = math.nan
  if not math.isfinite(limit):
    raise UsageError(f"The limit of {key} must be a number, not {value!r:.40}.")
  return parts["side"], limit


def require_computable(
  stated: Sequence[Requirement], figures: Figures, labels: corrections.Addition | None = None
) -> None:
  """Refuses a requirement that applies to no output, since it would hold whatever the file did.

  Args:
    labels: The option that names what seem to be labels, if the data set has such, unused.
  """
  for each in stated:
    if each.output is not None and each.output not in figures:
      meant = corrections.misspelt(each.output, figures)
      raise UsageError(
        f"There is no output {each.output!r}. There are: {', '.join(figures)}."
      ).fixed_by(corrections.respelt(each.output, meant, "require"))
    if not each.outputs(figures):
      have = "; ".join(f"{name} has {', '.join(values)}" for name, values in figures.items())
      has_labels = any("accuracy" in values for values in figures.values())
      needs_labels = each.metric in metrics.ACCURACIES and not (has_labels and not each.output)
      if needs_labels:
        raise UsageError(
          f"{each.metric} cannot be computed. Give labels that fit an output, with --labels."
        ).fixed_by(labels)
      fix = "Require one of those"
      if each.is_of_a_task:
        fix += ". Some of a task's figures need labels, and a drop needs a reference too"
      raise UsageError(f"{each.metric} cannot be computed: {have}. {fix}.")


def unmet(stated: Sequence[Requirement], figures: Figures) -> tuple[MissedLimit, ...]:
  """Returns each limit that an output misses."""
  missed = []
  for each in stated:
    for name in each.outputs(figures):
      value = figures[name][each.metric]
      # A built-in metric is NaN where nothing could be compared, which `rule.it_was_compared`
      # reports.
      is_uncompared = math.isnan(value) and not each.is_own and not each.is_of_a_task
      if not each.holds(value) and not is_uncompared:
        missed.append(
          MissedLimit(name, each.metric, value=value, limit=each.limit, is_upper=each.is_upper)
        )
  return tuple(missed)
