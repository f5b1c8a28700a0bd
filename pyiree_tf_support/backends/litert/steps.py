"""Reading every constant of a `.tflite` file's function, with the op that uses it.

The check of a file's weights compares those with the source's. See `step_list.py` for *steps*.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pyiree_tf_support.backends.core.opened_file import Constant, FileSteps
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import indices, is_scaled, scale_of
from pyiree_tf_support.backends.litert.step_operands import FileConstants, StepOperand
from pyiree_tf_support.backends.litert.step_state import StoredState
from pyiree_tf_support.backends.litert.step_walk import StepWalk


class TfliteReader:
  """The `FileReader` for LiteRT."""

  def __init__(self, path: str, options: Mapping[str, Any]) -> None:
    self._options = options
    self._file = flatbuffer.shared(path)
    self._constants = FileConstants(self._file)
    self._state = StoredState()
    self._fill_in_state()

  def steps(self, function: str, inputs: Sequence[int], outputs: Sequence[int]) -> FileSteps:
    """Goes through a function without running it, and returns its ops as steps.

    `inputs` and `outputs` have the position in the function of each of the source's values.
    """
    subgraph, takes, returns = self._file.functions.places_of(function, len(inputs), self._options)
    graph = self._file.model.subgraphs[subgraph]
    walk = self._new_walk()
    arguments = {index: walk.steps.new_value() for index in indices(graph.inputs)}
    operands = walk.through(subgraph, [StepOperand(value) for value in arguments.values()])
    results = {}
    for index, operand in zip(indices(graph.outputs), operands, strict=True):
      results[index] = walk.steps.hand_on("RESULT", "", operand)
    tensors = [graph.tensors[index] for index in arguments]
    return FileSteps(
      walk.steps.all,
      inputs=[arguments[takes[position]] for position in inputs],
      outputs=[results[returns[position]] for position in outputs],
      arguments=list(arguments.values()),
      unassigned=walk.state.unassigned,
      largest=self._constants.largest,
      input_scales=[scale_of(each).step for each in tensors if is_scaled(each)],
    )

  def constant(self, number: int) -> Constant:
    return self._constants.decode(number)

  def _new_walk(self) -> StepWalk:
    return StepWalk(self._file, self._constants, self._state)

  def _fill_in_state(self) -> None:
    """Finds what the file's variables and tables start with, and which of them change."""
    file = self._file
    operators = [each for graph in file.model.subgraphs for each in graph.operators or ()]
    if not any(file.type_of(each) in ("VAR_HANDLE", "HASHTABLE") for each in operators):
      return
    initializers = [each for each in operators if file.type_of(each) == "CALL_ONCE"]
    for subgraph in {each.builtinOptions.initSubgraphIndex for each in initializers}:
      self._state.initial.update(self._walk_for_assignments(subgraph))
    functions = [signature.subgraphIndex for signature in file.model.signatureDefs or ()]
    for subgraph in functions or [0]:  # A file with no signatures runs its first subgraph.
      self._state.written.update(self._walk_for_assignments(subgraph))

  def _walk_for_assignments(self, subgraph: int) -> dict[str, StepOperand]:
    """Goes through a subgraph, and returns what it last assigns to each variable and table."""
    walk = self._new_walk()
    inputs = indices(self._file.model.subgraphs[subgraph].inputs)
    walk.through(subgraph, [StepOperand(walk.steps.new_value()) for _ in inputs])
    return walk.state.assigned
