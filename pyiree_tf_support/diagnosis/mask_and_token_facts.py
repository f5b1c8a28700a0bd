"""What the tasks `segmentation` and `tokens` find, as data."""

from pyiree_tf_support.diagnosis.validation_facts import BelowAFloor, Doubt, Objection
from pyiree_tf_support.support.facts import Fact


class MasksFarOff(BelowAFloor):
  """The masks overlap the reference's too little, in the classes that are more than specks."""

  output: str
  miou: float
  floor: float


class MasksOrTextWorse(BelowAFloor):
  """Against the labels, `metric` is worse than the reference's by much, and significantly."""

  output: str
  metric: str
  reference: float
  value: float


class ChannelsAssumed(Fact):
  """Only its sizes say on which side an output's classes lie."""

  output: str
  classes: int
  are_first: bool


class MasksResized(Fact):
  """The labels have another size than the output."""

  height: int
  width: int


class GenerationsPartEarly(BelowAFloor):
  """Generations part from the reference's at more than `limit` of the tokens that they reach."""

  output: str
  same: float
  rate: float
  limit: float


class TooFewGenerations(Doubt):
  """As `GenerationsPartEarly`, but with so few tokens that chance could explain it."""

  output: str
  parted: int
  samples: int


class FirstPartings(Fact):
  """Where the generations that differ begin to, counted from 0. `sample` is the earliest."""

  output: str
  parted: int
  samples: int
  median: int
  earliest: int
  sample: str


class PositionsLost(Objection):
  """The predictions at these positions are far worse than at the rest."""

  output: str
  positions: tuple[int, ...]


class LabelsWereShifted(Fact):
  """The labels were the input's own tokens, so each position is scored on the next."""


class PaddingLeftOut(Fact):
  """An input was taken for an attention mask, and the positions that it hides are not scored."""
