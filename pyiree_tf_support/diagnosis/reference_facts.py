"""What a validation finds where its reference is no TensorFlow model, or has other weights.

`reports/words/references.py` words these.
"""

import enum

from pyiree_tf_support.diagnosis.validation_facts import Doubt, Objection
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.changes import AccuracyChange, OutputChanges
from pyiree_tf_support.values.classes import LostClass


class ReferenceKind(enum.StrEnum):
  """What gives a validation its right answers."""

  MODEL = "model"
  FILE = "file"
  OUTPUTS = "outputs"
  FUNCTION = "function"
  LABELS = "labels"


# With another file.


class FloatFilesDiffer(Doubt):
  """Two float32 files have the same weights, and an output is further off than rounding goes."""

  output: str
  snr_db: float
  least_db: float


class OtherFloatFunction(Objection):
  """Both sides are float32, and the file's own ops give an output that is another model's."""

  output: str
  snr_db: float
  floor_db: float


class ClassesInOtherOrder(Doubt):
  """A file's metadata has the reference's class names, and gives this one to another output."""

  name: str
  number: int
  reference_number: int


class PixelsScaledOtherwise(Doubt):
  """Two files take floats, and their metadata tell an app to make other floats of a pixel."""


# With labels alone.


class AccuracyNotRequired(Doubt):
  """There is no reference, and no requirement says which accuracy is good enough."""

  output: str
  accuracy: float


class ClassesNeverRight(Objection):
  """The target gets these classes wrong in every sample, which is too often for chance."""

  output: str
  lost: tuple[LostClass, ...]


# For a retrained model.


class WorseThanBefore(Objection):
  """An output's accuracy has dropped significantly: on all the samples, or in some classes."""

  output: str
  drops: tuple[AccuracyChange, ...]


class WhatChanged(Fact):
  """How an output's accuracy has changed, and on which samples."""

  output: str
  changes: OutputChanges


# Warnings.


class PassedThoughWorse(Fact):
  """A retrained target meets its requirements, and has a significant drop."""

  target: str
  drop: Objection


class OutputsWithoutLabels(Fact):
  """A target was judged by the labels, which these outputs do not have."""

  target: str
  outputs: tuple[str, ...]


class OutputsNotCompared(Fact):
  """A target gives these outputs, and the reference does not."""

  target: str
  outputs: tuple[str, ...]


class ComparedWithItself(Fact):
  """A target is the reference's own file, on the same runtime."""

  target: str


class DecodedByAnotherPillow(Fact):
  """The images' pixels are a little unlike those that were recorded with another release."""

  recorded: str
  installed: str


# Notes.


class StateOfTheFileAlone(Fact):
  """A target has state, and the reference cannot show whether the model has."""


class FunctionsNotValidated(Fact):
  """A file has more functions than were validated, and nothing of them was compared."""

  target: str
  names: tuple[str, ...]


class TakenAsOwnIntegers(Fact):
  """An input's samples have the type that every file takes, with one scale, and went in as is."""

  input: str
  dtype: str


class ExpectedAreIntegers(Fact):
  """An expected output has the file's own integer type, and was read with the file's scale."""

  output: str
  dtype: str


class OutputsRecorded(Fact):
  """The reference's outputs were saved. `has_images` means that Pillow has decoded the samples."""

  path: str
  samples: int
  has_images: bool
