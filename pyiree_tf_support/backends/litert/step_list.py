"""The steps that stand for the ops of a `.tflite` file that compute.

A *step* is an op with only what it takes to say where each constant is used, so that the constants
can be compared with the source's. A *value* is a number that stands for something which changes
from call to call. Constants have numbers of their own, from `FileConstants`.
"""

import dataclasses
import functools
from collections.abc import Container, Mapping, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import Constant, FileStep
from pyiree_tf_support.backends.litert import flatbuffer, step_options
from pyiree_tf_support.backends.litert.flatbuffer import indices, is_real, is_scaled
from pyiree_tf_support.backends.litert.step_operands import (
  AppliedOperator,
  FileConstants,
  StepOperand,
  are_constant,
  values_of,
)

_ACTIVATIONS = {
  code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()
}
_READING_SHAPES = ("SHAPE", "RANK", "ZEROS_LIKE")
# The ops whose integer constants are data, and so are compared with the source's. Those of other
# ops are sizes, axes and the like, which a converter is free to rewrite.
_COMPUTING = """
  ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS
  LESS_EQUAL SELECT SELECT_V2 GATHER EMBEDDING_LOOKUP HASHTABLE_FIND GATHER_ND CONCATENATION PADV2
  LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT POW SQUARED_DIFFERENCE PACK ONE_HOT SEGMENT_SUM
  UNSORTED_SEGMENT_SUM
""".split()  # noqa: SIM905
# For some of those ops, the position of an operand that is such a size all the same.
_SIZE_OPERANDS = {"PADV2": 1, "ONE_HOT": 1, "UNSORTED_SEGMENT_SUM": 2}
# The options that hold a constant of the source. Each has the value that means that the source had
# no such constant, or None if it always has one.
_OPTIONS: Mapping[str, Mapping[str, float | None]] = {
  "BUCKETIZE": {"boundaries": None},
  "LEAKY_RELU": {"alpha": None},
  "LOCAL_RESPONSE_NORMALIZATION": {"bias": None, "alpha": None, "beta": None},
  "SOFTMAX": {"beta": 1.0},
}
# Where a fused LSTM has the constants of its four gates, which are in Keras's order.
_KERNELS = slice(1, 5)
_RECURRENT_KERNELS = slice(5, 9)
_BIASES = slice(12, 16)
# Where it has its first state: constants in a float16 file, and variables in others.
_FIRST_STATE = slice(18, 20)


class StepList:
  """The steps of one function.

  Each method that adds steps returns one new value, which stands for all the results of the last.

  Attributes:
    all: Those so far, in order.
  """

  def __init__(self, constants: FileConstants) -> None:
    self._constants = constants
    self._value_count = 0
    self.all: list[FileStep] = []

  def new_value(self) -> int:
    self._value_count += 1
    return self._value_count - 1

  def add(
    self,
    op_type: str,
    name: str,
    inputs: Sequence[int],
    constants: Sequence[int] = (),
    weights: int | None = None,
    options: Mapping[str, object] | None = None,
  ) -> int:
    value = self.new_value()
    step = FileStep(
      op_type,
      name,
      tuple(inputs),
      (value,),
      tuple(constants),
      weights=weights,
      options=options or {},
    )
    self.all.append(step)
    return value

  def hand_on(self, op_type: str, name: str, operand: StepOperand) -> int:
    """Adds a step that takes one operand and computes nothing, and returns its value.

    If the operand is a constant, this step is what records where it is used.
    """
    constants = () if operand.constant is None else (operand.constant,)
    return self.add(op_type, name, values_of([operand]), constants)

  def add_part(self, op: AppliedOperator, whole: int, position: int) -> StepOperand:
    """Adds a step for one of an op's results, given the value that stands for them all."""
    return StepOperand(self.add("PART", op.name, [whole], options={"result": position}))

  def add_op(self, op: AppliedOperator, rotation: int = 0) -> int:
    """Adds an op as it stands, and then the activation that is fused into it."""
    step = self._make_step(op, rotation)
    self.all.append(step)
    value = step.outputs[0]
    activation = getattr(op.options, "fusedActivationFunction", None)
    if activation:
      value = self.add(_ACTIVATIONS[activation], op.name, [value])
    # TensorFlow builds the approximate GELU of several ops, with a Tanh that this step stands for.
    if op.type == "GELU" and getattr(op.options, "approximate", False):
      value = self.add("TANH", op.name, [value])
    return value

  def add_lstm(self, op: AppliedOperator) -> int:
    """Adds an LSTM as Keras computes it: `x @ kernel + h @ recurrent_kernel + bias`."""
    kernel = self._constants.derive(_stack_gates, *op.operands[_KERNELS])
    recurrent_kernel = self._constants.derive(_stack_gates, *op.operands[_RECURRENT_KERNELS])
    bias = self._constants.derive(_stack_gates, *op.operands[_BIASES])
    options = step_options.of_lstm(op)
    of_input = self.add(
      op.type, op.name, values_of([op.operands[0]]), weights=kernel, options=options
    )
    state = _first_state(op)
    of_state = self.add(op.type, op.name, inputs=(), constants=state, weights=recurrent_kernel)
    total = self.add("ADD", op.name, [of_input, of_state], constants=[bias])
    gates = self.add("LOGISTIC", op.name, [total])
    return self.add("TANH", op.name, [gates])

  def _make_step(self, op: AppliedOperator, rotation: int) -> FileStep:
    """Returns the step for an op, with a new value as its result, but does not add it.

    An op that reads only a shape gets no inputs and no constant operands.
    """
    reads_values = op.type not in _READING_SHAPES
    constants = self._operand_constants(op) if reads_values else {}
    step = FileStep(
      op.type,
      op.name,
      inputs=tuple(values_of(op.operands)) if reads_values else (),
      outputs=(self.new_value(),),
      is_reversed=not op.operands or op.operands[0].is_constant,
      tensors={number: index for index, number in constants.items() if is_real(op.tensors[index])},
    )
    if op.results:
      step = _with_result(step, op)
    product = flatbuffer.product_operands(
      op.type, op.operator, lambda index: index in constants and is_real(op.tensors[index])
    )
    options = step_options.of_op(op, product, without=_OPTIONS.get(op.type, {}))
    if reads_values:
      options |= self._size_operands(op, computed_with=constants)
    step = dataclasses.replace(step, options=options)
    if product:  # Its weights and its bias are not among its other constants.
      weights = constants.pop(product.weights)
      bias = None if product.bias is None else constants.pop(product.bias)
      step = dataclasses.replace(
        step, weights=weights, bias=bias, channel_axis=product.channel_axis, rotation=rotation
      )
    return dataclasses.replace(step, constants=(*constants.values(), *self._option_constants(op)))

  def _operand_constants(self, op: AppliedOperator) -> dict[int, int]:
    """Returns the number of each constant that an op computes with, by its tensor's index."""
    found = {}
    for position, index in enumerate(indices(op.operator.inputs)):
      operand = op.operands[position]
      if operand.constant is None or position == _SIZE_OPERANDS.get(op.type):
        continue
      tensor = op.tensors[index]
      is_inexact = is_real(tensor) or flatbuffer.dtype_of(tensor).startswith(("float", "complex"))
      # Floats always count, quantised or not. Other constants count only for some types of op.
      if is_scaled(tensor) and op.results:
        limited = functools.partial(
          flatbuffer.with_range_as_limits, tensor=tensor, result=op.results[0]
        )
        found[index] = self._constants.derive(limited, operand)
      elif is_inexact or op.type in _COMPUTING:
        found[index] = operand.constant
    return found

  def _size_operands(self, op: AppliedOperator, computed_with: Container[int]) -> dict[str, object]:
    """Returns the values of an op's other constants, which are sizes, axes and the like."""
    found: dict[str, object] = {}
    for position, index in enumerate(indices(op.operator.inputs)):
      number = op.operands[position].constant
      if number is not None and index not in computed_with:
        found[f"operand {position}"] = self._constants.decode(number).values.ravel().tolist()
    return found

  def _option_constants(self, op: AppliedOperator) -> list[int]:
    """Returns the numbers of the constants that an op has among its options."""
    found = []
    for name, neutral in _OPTIONS.get(op.type, {}).items():
      value = getattr(op.options, name)
      if neutral is None or value != neutral:
        decode = functools.partial(Constant, np.asarray(value, np.float32))
        found.append(self._constants.add(decode))
    return found


def _with_result(step: FileStep, op: AppliedOperator) -> FileStep:
  """Returns a step with the fields that describe its op's first result."""
  tensor = op.results[0]
  return dataclasses.replace(
    step,
    scale=float(tensor.quantization.scale[0]) if is_scaled(tensor) else None,
    range=step_options.range_of(tensor) if is_scaled(tensor) else None,
    shape=step_options.shape_of(tensor),
    result=None if op.is_nested else int(op.operator.outputs[0]),
  )


def is_keras_lstm(op: AppliedOperator) -> bool:
  """Whether an op is a fused LSTM that has every gate, and no peepholes or projection."""
  if op.type not in ("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM"):
    return False
  of_gates = [*op.operands[_KERNELS], *op.operands[_RECURRENT_KERNELS], *op.operands[_BIASES]]
  constants = [each for each in op.operands if each.is_constant]
  # Peepholes or a projection would be constants beyond the gates' and the first state's.
  return are_constant(of_gates) and len(constants) == len(of_gates) + len(_first_state(op))


def _first_state(lstm: AppliedOperator) -> list[int]:
  """Returns the numbers of the constants that a fused LSTM's state starts with, if it has any."""
  return [each.constant for each in lstm.operands[_FIRST_STATE] if each.constant is not None]


def _stack_gates(*gates: Constant) -> Constant:
  """Returns the constants of an LSTM's gates as one, as Keras has them."""
  steps = [np.broadcast_to(gate.step, gate.values.shape) for gate in gates]
  zeros = [np.broadcast_to(gate.zero, gate.values.shape) for gate in gates]
  return Constant(
    values=np.concatenate([gate.values for gate in gates]),
    step=np.concatenate(steps),
    bits=gates[0].bits,
    zero=np.concatenate(zeros),
    scales=sum(gate.scales for gate in gates),
  )
