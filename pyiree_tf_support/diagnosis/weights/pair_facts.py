"""What the comparison of a file with another file, its reference, finds."""

import dataclasses
from collections.abc import Mapping

from pyiree_tf_support.diagnosis.files.differences import CompiledOp, FilePlace
from pyiree_tf_support.support.facts import Fact, Statement


@dataclasses.dataclass(frozen=True)
class PairedLayer:
  """An op of the target that has real constants, and the reference's op that it stands for.

  Tensors are known by their indices in each side's `FileGraph`, whose `producers` has the op that
  makes one.

  Attributes:
    target_result, reference_result: The first result of each of the two ops.
    constants: The reference's tensor for each of the target's constants. It is empty unless the
      reference's values could stand in for the target's as they are: in the same shape, with no
      rotation, and with no neighbouring op folded into only one of the two.
    is_confirmed: The constants are the reference's, but for quantisation.
    difference: How they differ, if that shows another model. A doubt has neither.
  """

  target_result: int
  reference_result: int
  constants: Mapping[int, int]
  is_confirmed: bool
  difference: Statement | None


class ReferenceDiffers(Fact):
  """The file is another model than its reference. The fields are those of `ModelDiffers`."""

  place: FilePlace
  how: Statement
  all_layers: int | None
  other_layers: tuple[str, ...]
  is_rest_confirmed: bool
  other_functions: tuple[FilePlace, ...] = ()


class AgainstReference(Fact):
  """One of the differences of `files/differences.py`, with a file in the place of the source."""

  how: Fact


class OptionDiffers(Fact):
  """An op has another stride, axis or the like. A side that does not state it has None."""

  option: str
  in_file: object
  in_reference: object


class OpTypeDiffers(Fact):
  """The reference has another op at this place, such as another activation."""

  in_reference: str


class OpRewired(Fact):
  """An op takes the results of other ops than its counterpart in the reference does."""


class OpOnlyInFile(Fact):
  """The reference has no counterpart of an op."""


class OpOnlyInReference(Fact):
  """The file has no counterpart of an op of the reference."""

  op: CompiledOp


class LearntRangeOnlyInReference(Fact):
  """The reference rounds a float tensor to a range, and no tensor of the file has that range."""

  tensor: str


class SignatureOnOneSide(Fact):
  """Only one of the two files has a function, so nothing of it was compared."""

  is_in_reference: bool


class ReferenceLostWeights(Fact):
  """The reference reads variables that nothing in it assigns."""
