"""Lines 4 and 5 of the pass rule for a task's own parts and floors."""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.pass_rule.task_rule import TaskFindings


def no_part_of_the_task_is_lost(grounds: Grounds, task: TaskFindings) -> Sequence[Objection]:
  """Line 4 for a task's own parts. A requirement on the worst class takes its place."""
  stated = [each for name in task.outputs for each in grounds.requirements_on(name)]
  if not task.replaces_elements and any(each.is_on_parts for each in stated):
    return ()
  for each in grounds.requirements:
    is_the_tasks = each.metric in task.figures and each.may_be_for(task.lead)
    # A limit that faces the wrong way is met however much is lost.
    less_is_better = each.metric.endswith("_drop")
    if each.is_on_parts and is_the_tasks and each.is_upper == less_is_better:
      return ()
  return task.lost_parts


def the_task_clears_its_floors(grounds: Grounds, task: TaskFindings) -> Sequence[Objection]:
  """Line 5 for a task. A requirement on its metric takes its place, as it does for an output."""
  if not grounds.weights_are_in_doubt and grounds.requirements_on_task(task):
    return ()
  if not task.missed_floors and grounds.weights is None and grounds.is_all_float32:
    return task.missed_float32_floors
  return [
    dataclasses.replace(each, may_be_replaced=not grounds.weights_are_in_doubt)
    if isinstance(each, facts.BelowAFloor)
    else each
    for each in task.missed_floors
  ]
