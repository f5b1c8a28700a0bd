"""What a search can find: a program that fails, and perhaps the op to blame."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis.graph.dataflow import Contents, Node
from pyiree_tf_support.diagnosis.graph.graph_facts import Nesting
from pyiree_tf_support.diagnosis.search.target import Attempt
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue


@dataclasses.dataclass(frozen=True)
class Evidence:
  """A failure that has been seen again, in the smallest program found.

  Attributes:
    nodes: The ops of that program. None stands for the whole module, and with no ops it returns its
      argument.
    wrong: The wrong output, unless the attempt gave none.
    culprit: The op that was confirmed to be at fault, with the `inputs` that it was given.
    place: The loops and branches around it.
    expected: TensorFlow's outputs, where the attempt gave none.
    probed: The inputs are whole numbers, chosen because the trace's own could not settle it.
  """

  attempt: Attempt
  nodes: Sequence[Node] | None
  wrong: WrongValue | None = None
  culprit: Node | None = None
  inputs: Sequence[Contents] = ()
  place: Nesting = ()
  expected: Sequence[np.ndarray] = ()
  probed: bool = False
