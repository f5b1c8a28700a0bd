"""A validation's labels: which output they are for, and whether they go with the samples."""

from collections.abc import Mapping, Sequence

from pyiree_tf_support.datasets.dataset import Dataset
from pyiree_tf_support.diagnosis.validation_facts import ReferenceNearChance
from pyiree_tf_support.engine.pass_rule.requirements import Requirement
from pyiree_tf_support.engine.tasks.classification import OTHER_TASKS
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import changes, metrics, text
from pyiree_tf_support.values.metrics import OutputMetrics

# With less than this share of the best output's accuracy, an output is for something else.
_LEAST_SHARE_OF_BEST = 0.5


def choose_outputs(outputs: Mapping[str, OutputMetrics]) -> None:
  """Makes each output ignore the labels if they seem to be meant for another output."""
  for name in _unlikely_outputs(outputs):
    outputs[name].ignore_labels()


def choose_own_outputs(outputs: Mapping[str, OutputMetrics], stated: Sequence[Requirement]) -> None:
  """As `choose_outputs`, with labels alone. A poor score may then mean that an output is ruined.

  So one that a requirement names keeps the labels. If one has as many classes as an output that
  does well, only the user can say which it is, and this raises unless the requirements do.
  """
  named = [each.output for each in stated if each.metric in metrics.ACCURACIES and not each.is_own]
  unlikely = _unlikely_outputs(outputs)
  likely = [name for name, output in outputs.items() if output.accuracy and name not in unlikely]
  for name in unlikely:
    if name in named:
      continue
    alike = [other for other in likely if outputs[other].classes == outputs[name].classes]
    if alike and None in named:
      raise UsageError(
        f"The labels could be for {alike[0]} or for {name}, which is far less accurate. So {name} "
        f"is ruined, or is for something else. Name the output in each requirement, as in "
        f"{alike[0]}.accuracy or {name}.accuracy."
      )
    outputs[name].ignore_labels()


def _unlikely_outputs(outputs: Mapping[str, OutputMetrics]) -> list[str]:
  """Returns those on which the reference only guesses, or is far less accurate than on the best."""
  scored = {name: output.accuracy for name, output in outputs.items() if output.accuracy}
  learnt = [name for name, accuracy in scored.items() if not accuracy.reference_is_near_chance]
  shares = {name: scored[name].results()["reference_accuracy"] for name in learnt or scored}
  least = _LEAST_SHARE_OF_BEST * max(shares.values(), default=0)
  return [name for name in scored if name not in shares or shares[name] < least]


def require_used(
  outputs: Mapping[str, OutputMetrics], dataset: Dataset, were_asked_for: bool
) -> None:
  """Raises if the user gave labels that fit no output, or the subfolders do not fit the classes.

  Labels that merely came with the samples may fit nothing, since the model may be no classifier.
  """
  # An output that is no vector has one score, which decides between two classes.
  widths = [output.classes or 2 for output in outputs.values() if output.accuracy]
  if dataset.classes and widths and len(dataset.classes) not in widths:
    raise UsageError(
      f"{dataset.name} has {len(dataset.classes)} subfolders, and the model {widths[0]} "
      "classes, so their order cannot number them. Name each after its class's number."
    )
  if were_asked_for and not widths:
    ranges = ", ".join(f"{name} has {_class_range(output)}" for name, output in outputs.items())
    raise UsageError(
      f"The labels fit no output: {ranges}. Give each sample the number of its class, from 0. If "
      f"yours count from 1, subtract 1. {OTHER_TASKS}"
    )


def _class_range(output: OutputMetrics) -> str:
  return f"classes 0 to {output.classes - 1}" if output.classes else "no classes"


def require_learnt(outputs: Mapping[str, OutputMetrics], stated: Sequence[Requirement]) -> None:
  """Raises for a requirement on accuracy if the reference itself does no better than chance.

  Even a ruined file would then lose no accuracy.
  """
  for requirement in stated:
    if requirement.metric not in metrics.ACCURACIES or requirement.is_own:
      continue
    for name, output in outputs.items():
      guessing = near_chance(name, output) if requirement.may_be_for(name) else None
      if guessing:
        why = sentences.sentence(guessing)
        raise UsageError(f"A requirement on {requirement.metric} would say nothing. {why}")


def require_in_step(name: str, output: OutputMetrics) -> None:
  """Raises if an output is said to classify, and its reference only guesses at the labels."""
  guessing = near_chance(name, output)
  if guessing:
    raise UsageError(f"The labels do not go with the samples. {sentences.sentence(guessing)}")


def require_one_has_learnt(outputs: Mapping[str, OutputMetrics]) -> None:
  """Raises if a retrained model and the old one both do no better than chance.

  The labels are then likely to be wrong, and even a ruined model would be as good as the old one.
  """
  for name, output in outputs.items():
    guessing = near_chance(name, output)
    if guessing and output.accuracy and output.accuracy.target_is_near_chance:
      raise UsageError(f"--retrained would say nothing. {sentences.sentence(guessing)}")


def require_enough_samples(
  outputs: Mapping[str, OutputMetrics], stated: Sequence[Requirement]
) -> None:
  """Raises if a retrained model could get every sample wrong, with no significant drop.

  A requirement judges it all the same, and so does a significant gain.
  """
  for name, output in outputs.items():
    is_limited = any(each.may_be_for(name) and each.limits_the_error_of(output) for each in stated)
    if not output.accuracy or is_limited:
      continue
    overall = output.accuracy.changes().overall
    was_right = round(overall.reference_accuracy * overall.samples)
    has_gained = changes.is_significant(overall.now_right, overall.now_wrong)
    if not has_gained and not changes.is_significant(lost=was_right, gained=0):
      raise UsageError(
        f"--retrained would say nothing. The old model's {name} is right on only "
        f"{text.count(was_right, 'sample')}, and losing them all could be chance. Give more "
        "samples, or require accuracy_drop."
      )


def near_chance(name: str, output: OutputMetrics) -> ReferenceNearChance | None:
  """Returns a finding if the reference is no better than it would be with shuffled labels."""
  accuracy = output.accuracy
  if not accuracy or not accuracy.reference_is_near_chance:
    return None
  return ReferenceNearChance(
    output=name,
    accuracy=accuracy.results()["reference_accuracy"],
    has_one_label=accuracy.has_one_label,
    labels_seem_to_count_from_1=accuracy.labels_seem_to_count_from_1,
  )
