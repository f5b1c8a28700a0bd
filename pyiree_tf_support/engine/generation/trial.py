"""Running a method op by op on made-up inputs, to see how far they get. No variable changes."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget, Undecided
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node
from pyiree_tf_support.diagnosis.graph.replay import Replay
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.values import dtypes

_SECONDS, _MEMORY = 20.0, 2048 * MEGABYTE


@dataclasses.dataclass
class TrialResult:
  """With no `failed` op, the inputs will do, or nothing can be said of them.

  Attributes:
    failed: The first op that rejects its operands, or that has no result for lack of room.
    sizes: Those of that op's operands.
    digests: A hash of each float or final result that depends on the inputs, if all of them ran.
  """

  failed: Node | None = None
  is_rejected: bool = False
  reached: int = 0
  sizes: Sequence[int] = ()
  digests: dict[Node, int] = dataclasses.field(default_factory=dict)


def attempt(graph: Graph, program: Dataflow, inputs: Sequence[np.ndarray]) -> TrialResult:
  replay, found = Replay(Budget(_SECONDS, _MEMORY)), TrialResult()
  values = dict(zip(program.inputs, history.operands(graph, inputs, {}), strict=False))
  for found.reached, node in enumerate(program.nodes):
    operands = [values[value] for value in node.inputs]
    sizes = [size for array in operands for size in getattr(array, "shape", ())]
    try:
      replay.step(node, values)
    except Undecided as error:
      if error.__cause__ is None:  # It is the replay that cannot go on, as at a random op.
        return TrialResult()
      return TrialResult(node, True, found.reached, sizes)
    result = values[node.outputs[0]]
    if isinstance(result, np.ndarray) and not node.outputs[0].constant:
      if not result.size and node.type.startswith(("Conv", "Depthwise", "MaxPool", "AvgPool")):
        return TrialResult(node, False, found.reached, sizes)
      is_result = node.outputs[0] in program.outputs and not dtypes.is_string(result.dtype)
      if is_result or dtypes.is_inexact(result.dtype):
        found.digests[node] = zlib.crc32(dtypes.raw_bytes(result).data)
    for value in program.last_uses[node]:
      del values[value]
  return found
