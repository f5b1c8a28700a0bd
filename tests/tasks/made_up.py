"""Giving a task arrays, with no model."""

from pyiree_tf_support.engine.tasks.task import TaskBatch, TaskSetup


def fed(kind, expected, actual, labels=None, size=64, **options):
  task = kind(TaskSetup({"y": actual[:size]}, origins={}, options=options))
  for start in range(0, len(actual), size):
    rows = slice(start, start + size)
    task.add(
      TaskBatch(
        expected=None if expected is None else {"y": expected[rows]},
        actual={"y": actual[rows]},
        labels=None if labels is None else kind.labels_of(labels[rows], len(labels[rows])),
        inputs=(),
        name_of=str,
      )
    )
  return task


def kinds_of(facts):
  return [type(fact).__name__ for fact in facts]
