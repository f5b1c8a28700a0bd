"""Choosing the output of a task that judges just one."""

from pyiree_tf_support.engine.tasks.task import TaskSetup
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes, text


def only_float_output(setup: TaskSetup, task: str) -> str:
  """Returns the name of the one output that holds floats, or raises if there are more or none."""
  names = [name for name, rows in setup.first.items() if dtypes.is_float(rows.dtype)]
  if not names:
    found = ", ".join(f"{name} is {text.describe(rows)}" for name, rows in setup.first.items())
    raise UsageError(f"--task {task} needs an output of floats, and {found}.")
  if len(names) > 1:
    raise UsageError(
      f"--task {task} could be for {' or '.join(names)}. Name the output, as in --task "
      f"{names[0]}={task}."
    )
  return names[0]
