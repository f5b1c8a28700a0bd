"""One function of a file, without what two conversions of one model are free to differ in.

That is the ops that only quantise or reshape, and those that only work out a size for a reshape.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyiree_tf_support.backends.core.opened_file import (
  Constant,
  FileReader,
  FileStep,
  FileSteps,
  Span,
)
from pyiree_tf_support.diagnosis.weights import pair_batches, uses
from pyiree_tf_support.diagnosis.weights.stored_weights import StoredWeights
from pyiree_tf_support.diagnosis.weights.uses import Use

_TRANSPARENT = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "EXPAND_DIMS", "SQUEEZE")
# These matter even if nothing uses their results.
_WITH_EFFECTS = ("ASSIGN_VARIABLE", "WHILE", "IF", "STABLEHLO_CASE")
_COMMUTATIVE = ("ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
# The activations that only clip, with the values that they let through.
_CLAMPS = {
  "RELU": (0.0, float("inf")),
  "RELU6": (0.0, 6.0),
  "RELU_0_TO_1": (0.0, 1.0),
  "RELU_N1_TO_1": (-1.0, 1.0),
}
ACTIVATIONS = (*_CLAMPS, "TANH", "LOGISTIC", "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU")
DENSE = "dense"
# The ops that have a kind in common, since converters choose among them for the same layer.
_LAYER_KINDS = {
  "FULLY_CONNECTED": DENSE,
  "BATCH_MATMUL": DENSE,
  "GATHER": "lookup",
  "EMBEDDING_LOOKUP": "lookup",
}
# In steps. A zero point is rounded, which moves the ends of a range by up to half a step.
_RANGE_SLACK = 0.51


class HeldConstant(NamedTuple):
  """A constant of an op that is not its weights or its bias."""

  use: Use
  constant: Constant


class PairFlow:
  """The ops of one of the two files, each with one result, in the file's order.

  Attributes:
    arguments: The value of each input, in the order that the two files share.
    users: The ops that take each value.
    makers: The op that makes each value. An input has none.
    batch: The first size of its last result, if that is fixed.
  """

  def __init__(self, file: FileSteps, reader: FileReader) -> None:
    self.file = file
    self._reader = reader
    self._held: dict[FileStep, list[HeldConstant]] = {}
    # Where nothing says which input is which, one of them stands for all.
    self.arguments = list(file.inputs or file.arguments[:1])
    self.steps = self._essential_steps()
    self.batch = next((step.shape[0] for step in reversed(self.steps) if step.shape), None)
    self.makers = {step.outputs[0]: step for step in self.steps}
    self.users: dict[int, list[FileStep]] = collections.defaultdict(list)
    for step in self.steps:
      for value in step.inputs:
        self.users[value].append(step)

  def _essential_steps(self) -> list[FileStep]:
    """Returns the steps that remain, which take their inputs past those that do not."""
    file = self.file
    origins = {} if file.inputs else {value: file.arguments[0] for value in file.arguments}
    variables = [step.name for step in file.steps if step.type == "VARIABLE"]
    steps = []
    for step in file.steps:
      inputs = tuple(origins.get(value, value) for value in step.inputs)
      if step.type in _TRANSPARENT and inputs and not step.constants:
        origins[step.outputs[0]] = inputs[0]
      else:
        steps.append(dataclasses.replace(self._labelled(step, variables), inputs=inputs))
    return self._needed(pair_batches.in_one_form(steps))

  def _labelled(self, step: FileStep, variables: Sequence[str]) -> FileStep:
    """Returns a step that says which output or variable it writes, as the other file would."""
    if step.outputs[0] in self.file.outputs:
      position = self.file.outputs.index(step.outputs[0])
      return dataclasses.replace(step, type="OUTPUT", name=str(position))
    if step.type == "ASSIGN_VARIABLE" and step.name in variables:
      return dataclasses.replace(step, options={"variable": variables.index(step.name)})
    return step

  def _needed(self, steps: Sequence[FileStep]) -> list[FileStep]:
    """Returns the steps on which an output or the state depends."""
    used = {value for step in self.file.steps for value in step.inputs}
    needed: set[int] = set()
    kept = []
    for step in reversed(steps):
      is_last = step.outputs[0] not in used and step.type != "PART"
      if is_last or step.type in _WITH_EFFECTS or step.outputs[0] in needed:
        needed.update(step.inputs)
        kept.append(step)
    return kept[::-1]

  def stored(self, step: FileStep) -> StoredWeights:
    """Reads the weights and the bias of an op. They are large, so they are not kept."""
    return StoredWeights.of_step(step, self._reader)

  def shape_of(self, constant: int) -> tuple[int, ...]:
    return self._reader.constant(constant).values.shape

  def held(self, step: FileStep) -> list[HeldConstant]:
    """Returns an op's other constants."""
    if step not in self._held:
      constants = [self._reader.constant(number) for number in step.constants]
      self._held[step] = [
        HeldConstant(*uses.use_of(step.type, each, step.is_reversed)) for each in constants
      ]
    return self._held[step]

  def affine_use(self, step: FileStep) -> Use | None:
    """Returns whether an op only adds a `TERM` or only multiplies by a `FACTOR`, if it does."""
    if step.type not in ("ADD", "SUB", "MUL", "DIV") or (len(step.inputs), len(step.constants)) != (
      1,
      1,
    ):
      return None
    use = self.held(step)[0].use
    return None if use == Use.OTHER else use

  def kind(self, step: FileStep) -> str:
    """Returns what an op has in common with any op that could be its counterpart."""
    if step.weights is not None:
      return _LAYER_KINDS.get(step.type, f"{step.type} with weights")
    if step.type in ACTIVATIONS:
      return "activation"
    if step.type == "OUTPUT":
      return f"output {step.name}"
    use = self.affine_use(step)
    if use:
      return use.name
    has_order = step.type not in _COMMUTATIVE  # `x < 1` is not `1 < x`.
    return f"reversed {step.type}" if has_order and step.is_reversed else step.type

  def is_idle(self, step: FileStep, in_other: FileStep | None) -> bool:
    """Whether the other file can do without one of these ops.

    It can without `x * 1` or `x + 0`. It can without a ReLU if its own op `in_other`, which makes
    the same input, has a quantised result that holds no value that the ReLU would change.
    """
    if self.affine_use(step):
      return uses.is_neutral(*self.held(step)[0])
    if step.type in _CLAMPS and in_other and in_other.range and in_other.scale:
      return _is_within(in_other.range, _CLAMPS[step.type], _RANGE_SLACK * in_other.scale)
    return False

  def affine_ops_after(self, layer: FileStep) -> Iterator[FileStep]:
    """Yields the run of terms and factors that a converter could have folded into a layer."""
    users = self.users[layer.outputs[0]]
    while len(users) == 1 and self.affine_use(users[0]):
      yield users[0]
      users = self.users[users[0].outputs[0]]

  def leads_to_dense_layers(self, step: FileStep) -> bool:
    """Whether an op is a term or a factor that a converter could fold into the layers after it."""
    users = self._users_of(step)
    if not users or not self.affine_use(step):
      return False
    return all(self.kind(each) == DENSE or self.leads_to_dense_layers(each) for each in users)

  def around(self, step: FileStep) -> set[FileStep]:
    """Returns the ops before and after one, as far as the nearest layers and including those."""
    found = set()
    for neighbours in (self._makers_of, self._users_of):
      waiting = list(neighbours(step))
      while waiting:
        other = waiting.pop()
        if other not in found and other.weights is None:
          waiting += neighbours(other)
        found.add(other)
    return found

  def _makers_of(self, step: FileStep) -> list[FileStep]:
    return [self.makers[value] for value in step.inputs if value in self.makers]

  def _users_of(self, step: FileStep) -> list[FileStep]:
    return self.users[step.outputs[0]]

  def learnt_ranges(self) -> list[FileStep]:
    """Returns the ops that round floats and hand them on as floats, as training has left them."""
    widened = {
      step.inputs[0] for step in self.file.steps if step.type == "DEQUANTIZE" and step.inputs
    }
    scaled = {step.outputs[0] for step in self.file.steps if step.scale}
    return [
      step
      for step in self.file.steps
      if step.type == "QUANTIZE" and step.outputs[0] in widened and scaled.isdisjoint(step.inputs)
    ]


def input_orders(step: FileStep) -> list[tuple[int, ...]]:
  """Returns each order of an op's inputs that gives the same result."""
  if step.type in _COMMUTATIVE:
    return list(itertools.permutations(step.inputs))
  return [step.inputs]


def _is_within(inner: Span, outer: Span, slack: float) -> bool:
  return inner[0] >= outer[0] - slack and inner[1] <= outer[1] + slack
