"""What is found of an output that is judged as an embedding."""

from pyiree_tf_support.diagnosis.validation_facts import BelowAFloor, Doubt, Objection
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.classes import LostClass


class NoNeighborsToRank(Doubt):
  """Fewer than `least` samples differ, so none has a nearer and a further neighbour."""

  output: str
  least: int


class ClassesScattered(Objection):
  """The samples of these classes are no longer nearest to their own kind."""

  output: str
  lost: tuple[LostClass, ...]


class NeighborsAtChance(Objection):
  """With labels alone: a sample's nearest neighbour has its label only as often as any other."""

  output: str
  recall: float


class RecallDropped(BelowAFloor):
  """`recall_at_1` has dropped by much, and significantly."""

  output: str
  reference_recall: float
  recall: float


class SomeSamplesQueried(Fact):
  """The neighbours were found for only `queries` of the samples, each among all of them."""

  output: str
  queries: int
  samples: int


class FewerNeighborsCompared(Fact):
  """The samples are so few that `neighbor_overlap` is over only so many neighbours."""

  output: str
  neighbors: int


class RepeatedEmbeddings(Fact):
  """So many queries have the very embedding that another sample has."""

  output: str
  queries: int
