"""The stored form of the worst samples. A *panel* shows one input, or one side's answer.

`reports/page/samples.js` draws each by its `kind`. A value is held as text, since it may be a NaN.
"""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

FORMAT_VERSION = 1


class PanelRole(enum.StrEnum):
  """Whose values a panel has."""

  INPUT = "input"
  REFERENCE = "reference"
  FILE = "file"
  LABEL = "label"
  DIFFERENCE = "difference"


@dataclasses.dataclass(frozen=True)
class Panel:
  """What every kind of panel has."""

  role: PanelRole


@dataclasses.dataclass(frozen=True)
class Thumbnail:
  """A PNG file in base64, and the size of what it stands for."""

  png: str
  width: int
  height: int


@dataclasses.dataclass(frozen=True)
class PicturePanel(Panel):
  """A picture. `guessed` has the values that were taken for black and white, if none were given."""

  image: Thumbnail
  guessed: tuple[str, str] | None
  kind: str = "picture"


@dataclasses.dataclass(frozen=True)
class HeatPanel(Panel):
  """An array of this `shape` as colours, from dark at `low` to bright at `high`."""

  image: Thumbnail
  shape: Sequence[int]
  low: str
  high: str
  kind: str = "heat"


class MaskKey(NamedTuple):
  """What one colour of a mask stands for, and its share of the pixels."""

  name: str
  colour: str
  share: float


@dataclasses.dataclass(frozen=True)
class MaskPanel(Panel):
  """A colour for each class, or for the pixels that differ. It is drawn over the picture."""

  image: Thumbnail
  keys: Sequence[MaskKey]
  kind: str = "mask"


class DrawnBox(NamedTuple):
  """A box, with its left, top, width and height as shares of the picture."""

  place: Sequence[float]
  name: str
  score: str | None
  is_unmatched: bool


@dataclasses.dataclass(frozen=True)
class BoxesPanel(Panel):
  """Some of `count` boxes. `guessed_layout` is how they were read, if nothing showed that."""

  boxes: Sequence[DrawnBox]
  count: int
  guessed_layout: str | None
  kind: str = "boxes"


@dataclasses.dataclass(frozen=True)
class WavePanel(Panel):
  """A line for each channel, with heights from 0 at `low` to 100 at `high`. None is a gap."""

  lines: Sequence[Sequence[int | None]]
  length: int
  low: str
  high: str
  kind: str = "wave"


class TextRun(NamedTuple):
  """A stretch of a text. It is marked if the two sides differ there."""

  text: str
  is_marked: bool


@dataclasses.dataclass(frozen=True)
class TextPanel(Panel):
  """Characters, ids or values, of which so many `before` and `after` these are left out."""

  runs: Sequence[TextRun]
  before: int
  after: int
  kind: str = "text"


class NamedValue(NamedTuple):
  """A class with its score, or an index with its value. It is marked if it went wrong."""

  name: str
  value: str
  is_marked: bool


@dataclasses.dataclass(frozen=True)
class ListPanel(Panel):
  """Some of `count` values. Its kind is `classes`, with the best first, or `numbers`."""

  rows: Sequence[NamedValue]
  count: int
  kind: str


@dataclasses.dataclass(frozen=True)
class PanelGroup:
  """The panels of one input or output."""

  name: str
  panels: Sequence[Panel]


@dataclasses.dataclass(frozen=True)
class ShownSample:
  """One sample, by its file's name or its index. `left_out` counts further inputs and outputs."""

  name: str
  inputs: Sequence[PanelGroup]
  outputs: Sequence[PanelGroup]
  left_out: int
