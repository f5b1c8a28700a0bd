"""Made-up outputs for each task: a reference, a target that is a little worse, and labels."""

import dataclasses
from collections.abc import Callable

import numpy as np

from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.values.accuracy import Accuracy
from pyiree_tf_support.values.origin import UNKNOWN

CLASSES = 5
_CENTRES = np.random.default_rng(0).standard_normal((CLASSES, 16))


@dataclasses.dataclass(frozen=True)
class Drawn:
  """Some samples. `labels` are as a user gives them."""

  expected: dict[str, np.ndarray]
  actual: dict[str, np.ndarray]
  labels: np.ndarray
  inputs: tuple[np.ndarray, ...] = ()


def _with_noise(random, expected, labels, noise):
  actual = expected + noise * random.standard_normal(expected.shape)
  return Drawn({"y": np.float32(expected)}, {"y": np.float32(actual)}, labels)


def _scores(random, shape, noise):
  labels = random.integers(0, CLASSES, shape)
  # Some samples are harder than others, so the positions of one sample are not independent.
  ease = random.uniform(1, 3, (shape[0],) + (1,) * len(shape))
  expected = ease * np.eye(CLASSES)[labels] + random.standard_normal((*shape, CLASSES))
  return _with_noise(random, expected, labels, noise)


def classification(random, count):
  return _scores(random, (count,), noise=0.3)


def regression(random, count):
  expected = random.standard_normal((count, 3)) * [1, 5, 2]
  labels = expected + 0.5 * random.standard_t(8, expected.shape)
  return _with_noise(random, expected, labels, noise=0.2)


def embedding(random, count):
  labels = random.integers(0, CLASSES, count)
  expected = _CENTRES[labels] + 1.3 * random.standard_normal((count, 16))
  return _with_noise(random, expected, labels, noise=0.4)


def segmentation(random, count):
  return _scores(random, (count, 8, 8), noise=0.4)


def tokens(random, count):
  return _scores(random, (count, 12), noise=0.4)


Draw = Callable[[np.random.Generator, int], Drawn]
DRAWS: dict[str, Draw] = {
  each.__name__: each for each in (classification, regression, embedding, segmentation, tokens)
}


class _Classifying:
  """The counts that the engine keeps for a classifier, in the form of a task."""

  def __init__(self):
    self._accuracy = Accuracy()
    self.results = self._accuracy.results

  def add(self, batch):
    sides = (batch.expected, batch.actual)
    self._accuracy.add(*(side["y"].argmax(axis=1) for side in sides), batch.labels)

  def intervals(self):
    return {"accuracy_drop": self._accuracy.drop_interval()}


def scored(name: str, random: np.random.Generator, count: int, batch_size: int = 100) -> Task:
  """Returns a task that has been given `count` new samples, of which none is kept here."""
  kind, task = kinds.class_of(name), None
  for start in range(0, count, batch_size):
    size = min(batch_size, count - start)
    drawn = DRAWS[name](random, size)
    if task is None:
      setup = TaskSetup(drawn.expected, dict.fromkeys(drawn.expected, UNKNOWN), options={})
      task = _Classifying() if name == kinds.CLASSIFICATION else kind(setup)
    labels = kind.labels_of(drawn.labels, size)
    task.add(TaskBatch(drawn.expected, drawn.actual, labels, drawn.inputs, name_of=str))
  return task
