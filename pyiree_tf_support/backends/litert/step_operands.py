"""What the tensors of a `.tflite` file hold, as far as that is known without running it."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import Constant
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import Flatbuffer, indices


@dataclasses.dataclass(frozen=True)
class StepOperand:
  """What a tensor holds. One that is left out or empty, or is a fused op's state, holds nothing.

  Attributes:
    value: The number of a value that changes from call to call.
    constant: The number of a constant.
    handle: The name of a variable or a table.
  """

  value: int | None = None
  constant: int | None = None
  handle: str | None = None

  @property
  def is_constant(self) -> bool:
    return self.constant is not None


def values_of(operands: Iterable[StepOperand]) -> list[int]:
  """Returns the values that some operands hold."""
  return [each.value for each in operands if each.value is not None]


def are_constant(operands: Iterable[StepOperand]) -> bool:
  return all(each.is_constant for each in operands)


@dataclasses.dataclass(frozen=True)
class AppliedOperator:
  """An operator of the file, with what it is given.

  Attributes:
    tensors: Those of its subgraph.
    custom_code: The name of a custom op.
    is_nested: It is inside a loop, a branch or a composite op.
  """

  type: str
  operator: schema.OperatorT
  tensors: Sequence[schema.TensorT]
  operands: Sequence[StepOperand]
  custom_code: bytes | None = None
  is_nested: bool = False

  @property
  def options(self) -> Any:
    """The schema has a class of options for each type of op."""
    return self.operator.builtinOptions or self.operator.builtinOptions2

  @property
  def results(self) -> list[schema.TensorT]:
    return [self.tensors[index] for index in indices(self.operator.outputs)]

  @property
  def name(self) -> str:
    return flatbuffer.name_of(self.results[0]) if self.results else ""


class FileConstants:
  """A file's constants, by number. Each is decoded when it is asked for, so one is held at a time.

  Attributes:
    largest: The most elements that one of those in the file's tensors has.
  """

  def __init__(self, file: Flatbuffer) -> None:
    self._file = file
    self._decoders: list[Callable[[], Constant]] = []
    self.largest = 0

  def decode(self, number: int) -> Constant:
    return self._decoders[number]()

  def add(self, decode: Callable[[], Constant]) -> int:
    """Returns the number of a new constant."""
    self._decoders.append(decode)
    return len(self._decoders) - 1

  def of_tensor(self, subgraph: int, index: int) -> StepOperand:
    """Registers the constant in a tensor that no op makes, and returns it as an operand.

    The operand is empty if the tensor has no data.
    """
    tensor = self._file.model.subgraphs[subgraph].tensors[index]
    if not self._file.has_data(tensor):
      return StepOperand()
    self.largest = max(self.largest, flatbuffer.size_of(tensor))
    return StepOperand(constant=self.add(functools.partial(self._file.constant, subgraph, index)))

  def derive(self, make: Callable[..., Constant], *operands: StepOperand) -> int:
    """Registers a constant that is computed from others, and returns its number.

    When it is decoded, `make` is called with the constants that these operands hold.
    """
    parts = [each.constant for each in operands if each.constant is not None]

    def decode() -> Constant:
      return make(*[self.decode(part) for part in parts])

    return self.add(decode)
