"""What a validation finds of any task, as data. `reports/words/tasks.py` words them."""

from pyiree_tf_support.diagnosis.validation_facts import Doubt, Objection
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.class_table import ClassRow
from pyiree_tf_support.values.intervals import Interval


class TaskMetricNotRequired(Doubt):
  """There are labels alone, and no requirement says which value of a metric is good enough."""

  output: str
  metric: str
  value: float


class ClassifiesAtChance(Doubt):
  """With labels alone, an output that is said to classify is no better than a guess."""

  output: str
  accuracy: float


class TaskMetricFell(Objection):
  """A retrained target is significantly worse at its task."""

  output: str
  metric: str
  before: float
  after: float
  drop: Interval


class TaskClassesFell(Objection):
  """A retrained target has all but lost classes that the old model did well on."""

  output: str
  metric: str
  rows: tuple[ClassRow, ...]


class TaskDropUnknown(Doubt):
  """The samples cannot show whether a retrained target is worse at its task."""

  output: str
  metric: str
  samples: int


class WorstAtTheTask(Fact):
  """The sample on which a target does worst, by its task's own measure."""

  task: str
  sample: str


class LooksLikeATask(Fact):
  """No task was given, and the outputs look like this one's."""

  task: str


class LabelsNotForTheTask(Fact):
  """The labels were not used for a task, since they are of another kind."""

  task: str
