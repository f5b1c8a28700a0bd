"""The facts that say where a file differs from its source, and how.

The "file" is a compiled model, such as a `.tflite`, and the "source" is the TensorFlow model that
it should have been made from. `reports/words/file_differences.py` turns these into messages.
"""

import dataclasses
import enum

from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.support.facts import Fact, Statement


@dataclasses.dataclass(frozen=True)
class CompiledOp:
  """An op of the file. `name` is that of its result."""

  type: str
  name: str


@dataclasses.dataclass(frozen=True)
class FilePlace:
  """Where something was found.

  Attributes:
    op: That of the source, or failing that the file's, or None if no op can be named.
    signature: The function of the file, where it is needed to find the place.
  """

  op: SourceOp | CompiledOp | None = None
  signature: str | None = None


class ModelDiffers(Fact):
  """The file is not the source.

  Attributes:
    is_prebuilt: The user has given the file. Otherwise it is our own conversion.
    place, how: The first difference.
    all_layers: If there are several layers with weights and every one differs, how many there are.
      Otherwise None. That pattern suggests that the source was trained further after the file was
      made, so the message says this in place of listing `other_layers`.
    other_layers: The names of those with a later difference.
    is_rest_confirmed: All else was compared, and is the source's.
    other_functions: The first difference in each other function that has one.
  """

  is_prebuilt: bool
  place: FilePlace
  how: Statement
  all_layers: int | None
  other_layers: tuple[str, ...]
  is_rest_confirmed: bool
  other_functions: tuple[FilePlace, ...] = ()


class WeightsDiffer(Fact):
  """`wrong` of a layer's `size` weights are off. `change` is the error, as a share of them all."""

  wrong: int
  size: int
  change: float


class FactorDiffers(Fact):
  """A layer's weights are the source's but for a factor in each channel, as a batch norm gives."""

  change: float


class BiasDiffers(Fact):
  """A layer has the source's weights with another bias."""

  largest_error: float | None = None


class ScalarDiffers(Fact):
  """A constant of one element has another value."""

  in_file: complex | bytes
  in_source: complex | bytes


class ConstantsDiffer(Fact):
  """`wrong` of a constant's `size` elements are off. Only floats have a `largest_error`."""

  wrong: int
  size: int
  largest_error: float | None


class ResultDiffers(Fact):
  """An op gives another result than the source does for the same input."""

  largest_error: float


class Counted(enum.Enum):
  """What an op may have another number of."""

  WEIGHTS = enum.auto()
  CONSTANTS = enum.auto()
  TABLE_ENTRIES = enum.auto()
  RESULT_VALUES = enum.auto()


class CountDiffers(Fact):
  """An op has more or fewer of something than in the source."""

  of: Counted
  in_file: int
  in_source: int


class Unlikeness(enum.Enum):
  """The differences that have no figures."""

  CONSTANT_OF_ANOTHER_TYPE = enum.auto()
  CONSTANT_IN_ANOTHER_ORDER = enum.auto()
  CONSTANT_ONLY_IN_FILE = enum.auto()
  CONSTANT_ONLY_IN_SOURCE = enum.auto()
  # A layer has the right weights, but is wired to other inputs, layers or outputs than in the
  # source, as when two layers have changed places.
  WEIGHTS_ELSEWHERE = enum.auto()
  WEIGHTS_ONLY_IN_SOURCE = enum.auto()
  # In quantisation-aware training, a model learns the range to which each tensor will be quantised,
  # and a converter should keep it. Here the file quantises the tensor to another range.
  ANOTHER_RANGE_THAN_LEARNT = enum.auto()
  # The source has such a learnt range, and no op of the file was seen to use it.
  LEARNT_RANGE_ONLY_IN_SOURCE = enum.auto()


class OpUnlike(Fact):
  """An op differs in a way that has no figures."""

  how: Unlikeness
