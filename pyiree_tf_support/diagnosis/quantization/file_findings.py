"""What the verdict on a file has found so far."""

import dataclasses
from typing import Literal

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.examination_facts import PlacedOp
from pyiree_tf_support.diagnosis.quantization.examiner import Measured
from pyiree_tf_support.diagnosis.quantization.original import OpPlace
from pyiree_tf_support.diagnosis.result import Verdict
from pyiree_tf_support.support.facts import Fact

# What is said of an op: the `finding` of the table of layers.
OpMark = Literal["fault", "differs", "range", "loss"]


@dataclasses.dataclass
class Cause:
  """One reason for a file's error, with its explanation and its place."""

  verdict: Verdict
  facts: list[Fact]
  place: OpPlace | None = None


class FileFindings:
  """The findings on one function of a file. Each step of a verdict adds to them.

  Attributes:
    causes: The reasons for the file's error.
    measured: Each tensor's errors and range over the samples, by its index.
    shares: Each op's share of the loss, by its index.
    marks: What is said of an op, by its index.
    in_float: The converter's names for the ops that are best not quantised.
  """

  def __init__(self, examination: Examination) -> None:
    self.examination = examination
    self.causes: list[Cause] = []
    self.measured: dict[int, Measured] = {}
    self.shares: dict[int, float] = {}
    self.marks: dict[int, OpMark] = {}
    self.in_float: tuple[str, ...] = ()

  def place(self, op: FileOp) -> SourceOp | CompiledOp | None:
    """Returns what a user calls an op of the file, as a fact holds it."""
    place = self.examination.original.place_of(op.index)
    return place.op if place else None

  def placed(self, op: FileOp) -> PlacedOp:
    """Returns the type of a file's op together with its `place`."""
    return PlacedOp(op.type, self.place(op))

  def input_names(self) -> dict[int, str]:
    """Returns the original's name for each of the file's input tensors."""
    examination = self.examination
    names = examination.original.input_names
    return dict(zip(examination.graph.inputs, names, strict=True))
