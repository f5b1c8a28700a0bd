"""What there is to tell of a compiled file's own metadata. A `file` is that file's name."""

from pyiree_tf_support.datasets.pixel_scaling import PixelScaling
from pyiree_tf_support.support.facts import Fact


class ClassesNamedByFile(Fact):
  """The classes have the names that a file gives them."""

  file: str
  first_classes: tuple[str, ...]


class ClassesNumberedByFile(Fact):
  """Names got their numbers from a file's list. `what` is `subfolders` or `class names`."""

  file: str
  what: str
  first_numbers: tuple[tuple[str, int], ...]


class PixelsScaledByFile(Fact):
  """The user stated no scaling, so a file's own was used."""

  file: str
  scaling: PixelScaling


class MetadataWarning(Fact):
  """A fact that a report lists among its warnings, and not among its notes."""

  file: str


class MetadataLeftOut(MetadataWarning):
  """Some or all of a file's metadata could not be used."""

  cause: str


class BytesLeftUnscaled(MetadataWarning):
  """An array of uint8 went in unchanged, and a file has this scaling."""

  scaling: PixelScaling


class OtherScalingStated(MetadataWarning):
  """The user's scaling was used, and a file has this other one."""

  scaling: PixelScaling


class OtherClassOrderStated(MetadataWarning):
  """`--class_order` was followed, and gives a class another number than a file does."""

  name: str
  stated_number: int
  own_number: int


class NamesNotInFile(MetadataWarning):
  """A file's list lacks these names, so it numbered none. `what` is as above."""

  what: str
  names: tuple[str, ...]


class OtherSampleRate(MetadataWarning):
  """The clips have another sample rate than a file states."""

  own_rate: int | None
  clips_rate: int


class ClassNamesDiffer(MetadataWarning):
  """Two files name the class with this number differently. None is for a list that has ended."""

  first_file: str
  number: int
  name: str | None
  first_name: str | None


class ScalingsDiffer(MetadataWarning):
  """Two files state different normalisations."""

  first_file: str
  scaling: PixelScaling
  first_scaling: PixelScaling
