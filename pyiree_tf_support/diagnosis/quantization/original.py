"""What a file is held to: its TensorFlow source, another file, or only the answers to give.

The "twin" is the file's ops in float32. It "strays" on a call if its outputs are not the
original's. `source_original.py`, `file_original.py` and `answers_original.py` have the three kinds.
"""

import abc
import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.quantization import layer_names
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.worst_calls import BatchesByCall
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.values import dtypes

# The most calls on which the twin strays that are held to the original, op by op.
_MAX_STRAY_CALLS = 8
# Of an output's size. Float32 rounding through a whole model stays below this.
_MAX_STRAY = 1e-4


@dataclasses.dataclass(frozen=True)
class OpPlace:
  """What a user calls an op of the file: the source's op, or else its own, and its layer."""

  op: SourceOp | CompiledOp
  layer: str


@dataclasses.dataclass(frozen=True)
class OpDifference:
  """An op of the file that is not what the original has.

  `is_in_weights` says that its constants or its learnt range differ, and not just its result.
  """

  op: FileOp
  place: OpPlace | None
  how: Statement
  is_in_weights: bool = False


class Original(abc.ABC):
  """What one function of a file is held to, and what that has found. Ops go by their indices.

  Attributes:
    input_names: In the order of the graph's inputs.
    differences: By the op's index.
    trained: The tensors that the original quantises too, as after quantisation-aware training.
    uncompared: The ops whose weights could not be held to the original's, and should have been.
    confirms_the_rest: An op with no difference was seen to be the original's.
    doubts: Why a part of the file could not be examined.
  """

  kind: HeldTo

  def __init__(self, file: FileUnderExamination, input_names: Sequence[str]) -> None:
    self._file = file
    self.input_names = input_names
    self.differences: dict[int, OpDifference] = {}
    self.trained: Collection[int] = ()
    self.uncompared: Sequence[FileOp] = ()
    self.confirms_the_rest = True
    self.doubts: list[Statement] = []

  @abc.abstractmethod
  def check_worst_calls(self, calls: BatchesByCall) -> None:
    """Holds the file to the original on the calls that differ. It comes before any sample."""

  def check_samples(self, samples: Sequence[Arrays], twin_answers: Sequence[Arrays]) -> None:  # noqa: B027
    """Does the same on a draw of calls of the file, if the original has answers for those."""

  @property
  def stale_ops(self) -> list[int]:
    """The ops whose constants are not the original's."""
    return [index for index, each in self.differences.items() if each.is_in_weights]

  def doubt(self, why: Statement) -> None:
    """Adds a doubt, unless it is there already."""
    if why not in self.doubts:
      self.doubts.append(why)

  def place_of(self, op: int) -> OpPlace | None:
    """Returns what a user calls an op, or None if nothing is known.

    An op with no place of its own gets that of the nearest op after it, or else of the last before
    it.
    """
    graph = self._file.graph
    pending = [graph.ops[op]] if op < len(graph.ops) else []
    for each in pending:  # The list grows as it is read.
      if place := self._own_place(each):
        return place
      users = graph.users_of(each)
      pending += [user for user in users if user not in pending and user.role != "shape"]
    for earlier in reversed(graph.ops[:op]):
      if place := self._own_place(earlier):
        return place
    return None

  def _own_place(self, op: FileOp) -> OpPlace | None:
    """Returns the place that the name of an op's result gives. One that only converts has none."""
    if op.role == "converts":
      return None
    name = layer_names.main_part(op, self._file.graph.tensors[op.outputs[0]].name)
    return OpPlace(CompiledOp(op.type, name), layer_names.layer_of(name))


class RunnableOriginal(Original):
  """An original that can be run on any call, and to which each op of the twin can be held."""

  def __init__(self, file: FileUnderExamination, input_names: Sequence[str]) -> None:
    super().__init__(file, input_names)
    self._held: list[Arrays] = []

  @abc.abstractmethod
  def _answers(self, calls: Sequence[Arrays]) -> Sequence[Arrays]:
    """Returns its outputs for each call of the file."""

  @abc.abstractmethod
  def _compare_ops(self, inputs: Arrays) -> None:
    """Compares each op of the twin with it on one call of the file, and notes what differs."""

  def check_samples(self, samples: Sequence[Arrays], twin_answers: Sequence[Arrays]) -> None:
    """Holds the file to the original on the call where each output of the twin is furthest off.

    A difference may show on few samples.
    """
    if self.differences or not samples:  # With a difference, the file is known to differ already.
      return
    strays = []  # A row for each call, and a column for each output.
    for ours, theirs in zip(twin_answers, self._answers(samples), strict=True):
      strays.append([_stray_error(*pair) for pair in zip(ours, theirs, strict=False)])
    worst = [int(column.argmax()) for column in np.array(strays).T if column.max() > _MAX_STRAY]
    distinct = list(dict.fromkeys(worst))
    for number in distinct[:_MAX_STRAY_CALLS]:
      if not any(samples[number] is other for other in self._held):
        self._hold(samples[number])

  def _hold(self, inputs: Arrays) -> None:
    """Compares the ops on one call, and tells the examiner what that has found."""
    self._compare_ops(inputs)
    self._held.append(inputs)
    self._file.examiner.set_source(self.stale_ops, self.trained)


def _stray_error(actual: np.ndarray, expected: np.ndarray) -> float:
  """Returns the largest error as a share of the RMS value, or for integers how many differ."""
  if actual.shape != expected.shape:
    return np.inf
  error = margins.difference(actual, expected)
  if not dtypes.is_inexact(expected.dtype):
    return float(np.count_nonzero(error))
  rms = np.sqrt(margins.energy(expected) / (expected.size or 1))
  return float(error.max(initial=0) / (rms or 1))
