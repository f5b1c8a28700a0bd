"""The tasks by name, and reading what `--task` says. A task's code is loaded when it is used."""

import dataclasses
import importlib
import re
from collections.abc import Iterable, Mapping, Sequence

from pyiree_tf_support.engine.tasks.task import Task, TaskSetup
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import task_metrics

NAMES = tuple(task_metrics.BY_TASK)
CLASSIFICATION = "classification"
# Their labels are each sample's class, which a classifier's output can use as well.
LABELLED_BY_CLASS = (CLASSIFICATION, "embedding")
# No element of their outputs is a class that is chosen, by being the largest or by a threshold.
WITHOUT_DECISIONS = ("regression", "detection", "embedding")
# Outputs that look like several of these are taken for the first.
_SUGGESTED = ("detection", "tokens", "segmentation", "embedding", "regression")

# An output's own name may have a colon in it, so it is the task's name that shows where it ends.
_CHOICE = re.compile(
  rf"(?:(?P<outputs>[^=]+)=)??\s*(?P<task>{'|'.join(NAMES)})\s*(?::(?P<options>.*))?", re.IGNORECASE
)
# A comma before another key. Any other belongs to a value, as in `size=640,480`.
_NEXT_OPTION = re.compile(r",(?=\s*\w+\s*=)")

# As `task=` takes them: one, a list, or a dict by output.
GivenTasks = str | Sequence[str] | Mapping[str, str] | None


@dataclasses.dataclass(frozen=True)
class TaskChoice:
  """One `--task`.

  Attributes:
    outputs: Those that it names. With none, it may take any that no other choice names.
    wants_labels: False after `labels=no`, which says that the labels are for another output.
    typed: The whole choice as text.
  """

  name: str
  outputs: tuple[str, ...]
  options: Mapping[str, str]
  wants_labels: bool
  typed: str


def class_of(name: str) -> type[Task]:
  module = importlib.import_module(f"{__package__}.{name}")
  found: type[Task] = getattr(module, f"{name.capitalize()}Task")
  return found


def parse(given: GivenTasks) -> list[TaskChoice]:
  """Reads `[OUTPUT=]TASK[:key=value,...]`, a list of those, or a dict of tasks by output."""
  if given is None:
    return []
  if isinstance(given, Mapping):
    texts = [f"{output}={task}" for output, task in given.items()]
  elif isinstance(given, (list, tuple)):
    texts = [str(each) for each in given]
  else:
    texts = [str(given)]
  choices = [_choice(text) for text in dict.fromkeys(texts)]
  claimed = [output for choice in choices for output in choice.outputs or ("the whole file",)]
  for output in claimed:
    if claimed.count(output) > 1:
      raise UsageError(
        f"Two tasks are given for {output}. Give each output one, as in --task OUTPUT=TASK."
      )
  return choices


def _choice(typed: str) -> TaskChoice:
  parts = _CHOICE.fullmatch(typed.strip())
  if not parts:
    word = typed.partition(":")[0].rpartition("=")[2].strip()
    raise UsageError(
      f"{typed!r:.80} names no task. Write TASK or OUTPUT=TASK, with one of: {', '.join(NAMES)}."
    ).fixed_by(corrections.respelt(word, corrections.nearest(word, NAMES), "task"))
  options = _options(parts["options"]) if parts["options"] else {}
  labels = options.pop("labels", "yes").lower()
  if labels not in ("yes", "no"):
    raise UsageError(f"A task's option labels is yes or no, not {labels!r:.40}.")
  outputs = [name.strip() for name in (parts["outputs"] or "").split(",")]
  return TaskChoice(
    name=parts["task"].lower(),
    outputs=tuple(name for name in outputs if name),
    options=options,
    wants_labels=labels == "yes",
    typed=typed,
  )


def _options(typed: str) -> dict[str, str]:
  options: dict[str, str] = {}
  for pair in _NEXT_OPTION.split(typed):
    key, _, value = (part.strip() for part in pair.partition("="))
    if not key or not value or key in options:
      raise UsageError(
        f"Cannot read the task's options {typed!r:.80}. Give each once, as key=value, with commas "
        "between them."
      )
    options[key] = value
  return options


def directions(choices: Iterable[TaskChoice]) -> dict[str, bool]:
  """Returns, for each figure that these tasks may give, whether less of it is better."""
  found = {}
  for choice in choices:
    if choice.name == CLASSIFICATION:  # Its metrics need no task.
      continue
    task = class_of(choice.name)
    for metric in task.metrics:
      is_an_error = metric in task.less_is_better
      found[metric] = is_an_error
      found[task_metrics.reference_of(metric)] = is_an_error
      found[task_metrics.drop_of(metric)] = True
  return found


def suggestion(setup: TaskSetup) -> str | None:
  """Returns the name of the task whose outputs these look like, if there is one."""
  for name in _SUGGESTED:
    if class_of(name).looks_like(setup):
      return name
  return None
