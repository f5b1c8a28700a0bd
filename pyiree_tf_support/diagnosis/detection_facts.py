"""What the detection task finds, as data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyiree_tf_support.diagnosis.validation_facts import Doubt, Objection
from pyiree_tf_support.support.facts import Fact


class ClassBoxes(NamedTuple):
  """So many boxes of one class, of which some are missing on the other side."""

  name: str
  missing: int
  boxes: int


class DetectorLostClasses(Objection):
  """The target misses most boxes of these classes: the reference's, or else the labels'."""

  output: str
  classes: Sequence[ClassBoxes]
  is_by_labels: bool


class DetectorInventsClasses(Objection):
  """Most of the target's confident boxes of these classes are not the reference's."""

  output: str
  classes: Sequence[ClassBoxes]


class TooManyBoxesDiffer(Objection):
  """The target lacks many of the reference's confident boxes, or with `are_added` the reverse."""

  output: str
  differing: int
  boxes: int
  are_added: bool


class BoxesOutOfPlace(Objection):
  """The target's average precision, with the reference's boxes as the truth, is below the floor."""

  output: str
  precision: float
  floor: float


class MapDropped(Objection):
  """The target's mAP on the labels is below the reference's by more than chance."""

  output: str
  map: float
  reference: float


class NothingDetected(Doubt):
  """The reference has no box with a score of `confidence`, so no box was compared."""

  output: str
  confidence: float


class BoxesMissTheLabels(Objection):
  """With labels alone, the target's boxes or their classes are no better than chance."""

  output: str


class DetectionsRead(Fact):
  """How the outputs were read.

  Attributes:
    outputs: The name of each, by what it holds.
    layout: That of the boxes. None stands for corners in either order, which score the same.
    background: Which class score was left out: `first`, `last` or `none`.
  """

  outputs: Mapping[str, str]
  head: str | None
  layout: str | None
  background: str
  nms: float | None


class CategoriesNumbered(Fact):
  """How the ids in the labels became the model's classes."""

  numbering: str


class ConfidentBoxesAreTruth(Fact):
  """With no labels, the truth is the reference's boxes of this score, and the target kept some."""

  confidence: float
  boxes: int
  kept: int
