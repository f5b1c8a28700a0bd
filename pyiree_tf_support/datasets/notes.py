"""The choices that are made for the user while a data set is read. A `file` is a file's name."""

from pyiree_tf_support.support.facts import Fact


class ClassesNumberedByName(Fact):
  """Each class's name was taken as its number. `what` is `subfolders` or `class names`."""

  what: str


class ClassesNumberedInOrder(Fact):
  """The classes were sorted, and numbered from 0. `what` is `subfolders` or `class names`."""

  what: str
  order: str
  first_classes: tuple[str, ...]


class ColumnsNotUsed(Fact):
  """These columns of a table went to no input."""

  names: tuple[str, ...]


class LineTakenAsHeader(Fact):
  """A line of a table, counted from 1, was guessed to be its header."""

  file: str
  line: int


class PreamblePassedOver(Fact):
  """A table begins only at this line of its file, counted from 1."""

  file: str
  line: int


class FirstLabelTakenAsHeader(Fact):
  """A file of labels had one line too many, so its first was left out."""

  file: str
  label: object


class FilesNotInTextOrder(Fact):
  """Labels with no ids go by an order of the files in which `first` is before `second`."""

  first: str
  second: str


class FilesHeldNoSample(Fact):
  """Some files in a folder of samples are not of their kind."""

  folder: str
  count: int
  example: str


class ImagesResized(Fact):
  """At least one image had another size than the input."""


class SoundsRead(Fact):
  """The samples are sound files with this sample rate, in hertz."""

  rate: int
  as_int16: bool


class LabelsMatchedInOrder(Fact):
  """A file of labels has ids, and the samples have none."""

  file: str


class ImagesHadNoBoxFile(Fact):
  """So many images have no YOLO text file, which means that they have no objects."""

  count: int
  example: str


class LabelsMatchedById(Fact):
  """Labels were matched by the samples' array `key`, or with None by their files' names."""

  file: str
  key: str | None
