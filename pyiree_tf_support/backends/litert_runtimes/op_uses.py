"""The kinds of op that a `.tflite` declares, with their versions and their weights' types.

Like `signatures.py`, this needs neither LiteRT nor a worker.
"""

import contextlib
import dataclasses
import mmap
import os
from collections.abc import Iterator
from typing import NamedTuple

from pyiree_tf_support.backends.litert import signatures
from pyiree_tf_support.backends.litert.flat_tables import DamagedFlatbuffer, FlatTable
from pyiree_tf_support.backends.litert.signatures import (
  CodeField,
  ModelField,
  OperatorField,
  QuantizationField,
  SubgraphField,
  TensorField,
)
from pyiree_tf_support.backends.litert_runtimes import op_releases

_CUSTOM = "CUSTOM"
_FLEX_PREFIX = "Flex"
# The schema's numbers for the types that tell one version of an op from another.
_TYPES = {0: "float32", 7: "int16", 9: "int8", 17: "int4", 19: "int2"}
# The ops whose second operand is their weights.
_WEIGHTED = (
  "FULLY_CONNECTED",
  "CONV_2D",
  "DEPTHWISE_CONV_2D",
  "TRANSPOSE_CONV",
  "EMBEDDING_LOOKUP",
)


class OpWeights(NamedTuple):
  """How one op's weights are stored. A type is None if it is one that no version depends on."""

  dtype: str | None
  result_dtype: str | None
  is_per_channel: bool


@dataclasses.dataclass(frozen=True)
class OpUse:
  """One kind of op in a file. A runtime loads the file only if it has this version of it.

  Attributes:
    code: The schema's number for it.
    custom_name: That of a custom or Flex op, and otherwise empty.
    weights: Each way in which the ops of this kind store theirs.
  """

  code: int
  version: int
  custom_name: str = ""
  weights: frozenset[OpWeights] = frozenset()

  @property
  def name(self) -> str:
    return op_releases.name_of(self.code)

  @property
  def is_built_in(self) -> bool:
    return self.name != _CUSTOM

  @property
  def flex_name(self) -> str | None:
    """TensorFlow's name for it, if it is a Flex op: one that runs on TensorFlow's own kernel."""
    if self.is_built_in or not self.custom_name.startswith(_FLEX_PREFIX):
      return None
    return self.custom_name.removeprefix(_FLEX_PREFIX)

  @property
  def first_release(self) -> str | None:
    return op_releases.first_release(self.code, self.version)

  @property
  def is_per_channel_on_floats(self) -> bool:
    """Whether one of them computes floats from weights that have a scale for each channel."""
    return any(each.is_per_channel and each.result_dtype == "float32" for each in self.weights)


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[FlatTable]:
  """Yields a file's root table. Raises `DamagedFlatbuffer` or `OSError`."""
  with open(path, "rb") as file:
    if not signatures.is_start(file.read(8)):
      raise DamagedFlatbuffer("it does not start as a .tflite does")
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
      try:
        yield FlatTable.root(content)
      except IndexError:
        raise DamagedFlatbuffer("it refers to a part that it lacks") from None


def read(path: str | os.PathLike[str]) -> list[OpUse]:
  """Returns the ops of a file. Raises `DamagedFlatbuffer` or `OSError`."""
  with opened(path) as model:
    return of_model(model)


def of_model(model: FlatTable) -> list[OpUse]:
  uses = [_declared(code) for code in model.tables(ModelField.codes)]
  weights: list[set[OpWeights]] = [set() for _ in uses]
  for subgraph in model.tables(ModelField.subgraphs):
    tensors = subgraph.tables(SubgraphField.tensors)
    for operator in subgraph.tables(SubgraphField.operators):
      index = operator.number(OperatorField.code, "I")
      if uses[index].name in _WEIGHTED:
        weights[index].add(_weights_of(operator, tensors))
  return [
    dataclasses.replace(use, weights=frozenset(found))
    for use, found in zip(uses, weights, strict=True)
  ]


def _declared(code: FlatTable) -> OpUse:
  # An old file has only the first field, which holds at most 127.
  number = max(code.number(CodeField.old_builtin, "b"), code.number(CodeField.builtin, "i"))
  version = code.number(CodeField.version, "i") or 1  # The schema's default is left out.
  return OpUse(number, version, code.text(CodeField.custom))


def _weights_of(operator: FlatTable, tensors: list[FlatTable]) -> OpWeights:
  weights = tensors[operator.numbers(OperatorField.inputs, "i")[1]]
  result = tensors[operator.numbers(OperatorField.outputs, "i")[0]]
  quantization = weights.table(TensorField.quantization)
  scales = quantization.count(QuantizationField.scale, "f") if quantization else 0
  return OpWeights(
    dtype=_TYPES.get(weights.number(TensorField.type, "B")),
    result_dtype=_TYPES.get(result.number(TensorField.type, "B")),
    is_per_channel=scales > 1,
  )
