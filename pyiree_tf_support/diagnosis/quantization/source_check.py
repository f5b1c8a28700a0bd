"""Whether a file is its source: each op of the twin, given TensorFlow's values, must give the next.

Names cannot say which tensor is which, since a model that is built again gets others. So a tensor's
counterpart is the value that it equals, and from there the twin goes on with TensorFlow's own. A
tensor may have none, so a difference counts only once later tensors have found none either.

`twin_weights.py` gives the twin the source's weights. Then `source_walk.py` goes through the ops,
and `counterparts.py` holds what that knows of each tensor.
"""

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.quantization.counterparts import Counterparts
from pyiree_tf_support.diagnosis.quantization.departures import Departure, SourceFindings
from pyiree_tf_support.diagnosis.quantization.examiner import FileExaminer
from pyiree_tf_support.diagnosis.quantization.source_graph import SourceGraph
from pyiree_tf_support.diagnosis.quantization.source_walk import SourceWalk
from pyiree_tf_support.diagnosis.quantization.twin_weights import TwinWeights


class SourceCheck:
  """The check of one function. What it finds adds up over the calls that `run` is given.

  Attributes:
    differences, places, trained: Those of its `SourceFindings`.
  """

  def __init__(self, source: SourceGraph, examiner: FileExaminer) -> None:
    self._source = source
    self._examiner = examiner
    self._graph = examiner.graph()
    self._findings = SourceFindings()
    self._weights = TwinWeights(source, self._graph, examiner, self._findings)
    self._is_paired = False
    self.differences: dict[int, Departure] = self._findings.differences
    self.places: dict[int, Node] = self._findings.places
    self.trained: set[int] = self._findings.trained

  def run(self, inputs: Arrays) -> None:
    """Holds each op to the source on one call."""
    values = self._source.run(inputs)
    if not self._is_paired:
      self._weights.pair(values)
      self._is_paired = True
    tensors = Counterparts(self._source, self._graph, inputs, values)
    SourceWalk(tensors, self._weights, self._examiner, self._findings).run()
    self._weights.blame_stale_layers()

  @property
  def uncompared(self) -> list[FileOp]:
    """The ops whose weights could not be held to the source's, though they should have been."""
    return self._weights.uncompared()
