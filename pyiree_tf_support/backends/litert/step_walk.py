"""Going through a function of a `.tflite` file, with its loops and branches put in line.

Nothing is run. Each op becomes *steps*, which record where the file's constants are used. A
`StepOperand` says what a tensor holds: a value that changes from call to call, a constant, the
handle of a variable or a table, or nothing.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Constant
from pyiree_tf_support.backends.litert import flatbuffer, rotations
from pyiree_tf_support.backends.litert.flatbuffer import LEFT_OUT, Flatbuffer, indices
from pyiree_tf_support.backends.litert.step_list import StepList, is_keras_lstm
from pyiree_tf_support.backends.litert.step_operands import (
  AppliedOperator,
  FileConstants,
  StepOperand,
  are_constant,
  values_of,
)
from pyiree_tf_support.backends.litert.step_state import StateInFunction, StoredState


class StepWalk:
  """One pass through a function, which fills in its `steps` and its `state`."""

  def __init__(self, file: Flatbuffer, constants: FileConstants, stored: StoredState) -> None:
    self._file = file
    self._constants = constants
    self.steps = StepList(constants)
    self.state = StateInFunction(stored, constants, self.steps)

  def through(
    self, subgraph: int, arguments: Sequence[StepOperand], is_nested: bool = False
  ) -> list[StepOperand]:
    """Adds the steps of a subgraph, and returns its results."""
    graph = self._file.model.subgraphs[subgraph]
    known = dict(zip(indices(graph.inputs), arguments, strict=True))
    known[LEFT_OUT] = StepOperand()
    rotated = rotations.find(self._file, subgraph)

    def operand(index: int) -> StepOperand:
      if index not in known:
        known[index] = self._constants.of_tensor(subgraph, index)
      return known[index]

    for operator in graph.operators or ():
      operands = [operand(index) for index in indices(operator.inputs)]
      op = AppliedOperator(
        self._file.type_of(operator),
        operator,
        graph.tensors,
        operands,
        custom_code=self._file.model.operatorCodes[operator.opcodeIndex].customCode,
        is_nested=is_nested,
      )
      if operator in rotated.operators:
        # A quantiser's rotation has no step. It is noted on the layer whose weights were rotated.
        results = [operands[0]]
      else:
        results = self._add_steps_of(op, rotation=rotated.sizes.get(operator, 0))
      known.update(zip(indices(operator.outputs), results, strict=False))
    return [operand(index) for index in indices(graph.outputs)]

  def _add_steps_of(self, op: AppliedOperator, rotation: int) -> list[StepOperand]:
    """Adds the steps of an op, which may be several or none, and returns what its results hold.

    The special cases come first: control flow, a fused LSTM, an op that only rearranges a constant,
    and an op on a variable or a table. Any other op is added as it stands.
    """
    results = self._add_control_flow(op)
    if results:
      return results
    if is_keras_lstm(op):
      return [StepOperand(self.steps.add_lstm(op))]
    is_on_constants = op.operands and are_constant(op.operands)
    result = self._fold_constant(op) if is_on_constants else self.state.apply(op)
    if result:
      return [result]
    value = self.steps.add_op(op, rotation)
    if len(op.results) == 1:
      return [StepOperand(value)]
    return [self.steps.add_part(op, value, position) for position in range(len(op.results))]

  def _add_control_flow(self, op: AppliedOperator) -> list[StepOperand] | None:
    """Adds the steps inside a loop, a branch or a composite op, and returns that op's results.

    For any other op, it adds nothing and returns None.
    """
    if op.type == "WHILE":
      return self._add_loop(op)
    if op.type == "IF":
      return self._add_branches(op, [op.options.elseSubgraphIndex, op.options.thenSubgraphIndex])
    if op.type == "STABLEHLO_CASE":
      return self._add_branches(op, indices(op.options.branchSubgraphIndices))
    if op.type == "STABLEHLO_COMPOSITE":
      return self.through(op.options.decompositionSubgraphIndex, op.operands, is_nested=True)
    if list(self._file.bodies(op.operator)):
      raise NotImplementedError(f"the file has a {op.type} with ops inside it")
    return None

  def _fold_constant(self, op: AppliedOperator) -> StepOperand | None:
    """Returns the constant that an op makes by only converting or moving another, or else None."""
    if op.type in ("DEQUANTIZE", "DENSIFY"):
      return op.operands[0]
    if op.type == "QUANTIZE" and not flatbuffer.is_scaled(op.tensors[op.operator.inputs[0]]):
      rounded = functools.partial(flatbuffer.quantized_as_it_runs, result=op.results[0])
      return StepOperand(constant=self._constants.derive(rounded, op.operands[0]))
    if op.type == "RESHAPE":
      reshaped = functools.partial(_reshape_constant, indices(op.results[0].shape))
      return StepOperand(constant=self._constants.derive(reshaped, op.operands[0]))
    if op.type == "TRANSPOSE":
      return StepOperand(constant=self._constants.derive(_transpose_constant, *op.operands))
    if op.type == "FILL":
      return StepOperand(constant=self._constants.derive(_fill_constant, *op.operands))
    return None

  def _add_loop(self, op: AppliedOperator) -> list[StepOperand]:
    """Adds the steps of one turn of a loop, and returns the loop's results.

    An operand that the body passes on unchanged, such as a weight, stays what it was. Each of the
    others becomes a new value, and they all come out as parts of one joined value.
    """
    body = self._file.model.subgraphs[op.options.bodySubgraphIndex]
    taken, returned = indices(body.inputs), indices(body.outputs)
    changing = [
      position
      for position, operand in enumerate(op.operands)
      if taken[position] != returned[position] and not operand.handle
    ]
    arguments = list(op.operands)
    for position in changing:
      arguments[position] = StepOperand(self.steps.hand_on("LOOP", op.name, arguments[position]))
    state_before = dict(self.state.assigned)
    inside = self.through(op.options.condSubgraphIndex, arguments, is_nested=True)
    inside += self.through(op.options.bodySubgraphIndex, arguments, is_nested=True)
    made_inside = [each for each in inside if each not in arguments]
    joined = self._join(op, made_inside, arguments, state_before)
    results = list(arguments)
    for position in changing:
      results[position] = self.steps.add_part(op, joined, position)
    return results

  def _add_branches(self, op: AppliedOperator, subgraphs: Sequence[int]) -> list[StepOperand]:
    """Adds the ops of every branch, each of which starts from the same state."""
    _, *arguments = op.operands  # The first chooses the branch.
    state_before = dict(self.state.assigned)
    state_after = dict(state_before)
    results = []
    for subgraph in subgraphs:
      self.state.assigned = dict(state_before)
      results += self.through(subgraph, arguments, is_nested=True)
      state_after |= self.state.changed_since(state_before)
    self.state.assigned = state_after
    joined = self._join(op, results, op.operands, state_before)
    return [self.steps.add_part(op, joined, each) for each in range(max(1, len(op.results)))]

  def _join(
    self,
    op: AppliedOperator,
    results: Sequence[StepOperand],
    arguments: Sequence[StepOperand],
    state_before: Mapping[str, StepOperand],
  ) -> int:
    """Adds a step that depends on all that goes into and comes out of a loop or a branch.

    Its one value is returned, and is also assigned to each variable that was changed inside.
    """
    changed = self.state.changed_since(state_before)
    values = [self.steps.hand_on("RESULT", op.name, each) for each in results]
    values += values_of([*arguments, *changed.values()])
    joined = self.steps.add(op.type, op.name, values)
    self.state.assigned.update(dict.fromkeys(changed, StepOperand(joined)))
    return joined


def _reshape_constant(shape: Sequence[int], constant: Constant) -> Constant:
  return constant.rearranged(lambda array: array.reshape(shape))


def _transpose_constant(constant: Constant, order: Constant) -> Constant:
  return constant.rearranged(lambda array: array.transpose(order.values))


def _fill_constant(shape: Constant, constant: Constant) -> Constant:
  return constant.rearranged(lambda array: np.broadcast_to(array, shape.values.tolist()))
