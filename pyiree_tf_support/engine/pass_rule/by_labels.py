"""Lines 4 and 5 of the pass rule where labels decide: with no reference, or after retraining."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.pass_rule import losses, task_losses, task_rule
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.pass_rule.task_rule import TaskFindings


def it_is_accurate_enough(grounds: Grounds) -> Iterator[Objection]:
  """Lines 4 and 5 with labels alone: objects to a class that is never right, or no requirement."""
  for name, accuracy in grounds.labelled.items():
    lost = accuracy.never_right()
    if lost and not losses.has_a_requirement_on_parts(grounds, name):
      yield reference_facts.ClassesNeverRight(name, tuple(lost))
    if not grounds.requirements_on(name):
      yield reference_facts.AccuracyNotRequired(name, grounds.metrics[name]["accuracy"])
  for task in grounds.tasks:
    if task.is_labelled:
      yield from task_losses.no_part_of_the_task_is_lost(grounds, task)
      if not grounds.requirements_on_task(task):
        yield task_rule.not_required(task)


def it_is_no_worse(grounds: Grounds) -> Iterator[Objection]:
  """Lines 4 and 5 for a retrained model: objects to each drop that no requirement covers."""
  for drop in significant_drops(grounds):
    if not grounds.requirements_on(drop.output):
      yield drop
  for task in grounds.tasks:
    if not grounds.requirements_on_task(task):
      yield from drops_of_task(grounds, task)


def drops_of_task(grounds: Grounds, task: TaskFindings) -> list[Objection]:
  """Returns how a retrained model is worse at a task, if the labels are for that."""
  if not task.is_labelled:
    return []
  return list(task_rule.drops(task, grounds.outputs[task.lead].samples))


def has_dropped(grounds: Grounds) -> bool:
  """Whether a retrained model may be worse, by its accuracy or at a task."""
  at_a_task = any(drops_of_task(grounds, task) for task in grounds.tasks)
  return at_a_task or bool(significant_drops(grounds))


def significant_drops(grounds: Grounds) -> list[reference_facts.WorseThanBefore]:
  """Returns each output of a retrained model that is worse, overall or in a class."""
  found = []
  for name, accuracy in grounds.labelled.items():
    changes = accuracy.changes()
    drops = tuple(each for each in (changes.overall, *changes.classes) if each.has_dropped)
    if drops:
      found.append(reference_facts.WorseThanBefore(name, drops))
  return found
