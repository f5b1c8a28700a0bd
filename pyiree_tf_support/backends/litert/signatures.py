"""A `.tflite` file's functions, with what each takes and returns, and whether the file is whole.

This needs neither LiteRT nor a worker. So it is quick, and also reads a file that only another
runtime can load. `flatbuffer.py` reads the ops and the weights.
"""

import dataclasses
import enum
import mmap
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyiree_tf_support.backends.litert.flat_tables import DamagedFlatbuffer, FlatTable
from pyiree_tf_support.backends.runtimes.file_reader import DeclaredFunction, Tensor

# The fields of the schema's tables, in order. A later schema can only add to the end of each.
ModelField = enum.IntEnum(
  "ModelField",
  "version codes subgraphs description buffers old_metadata metadata signatures",
  start=0,
)
SubgraphField = enum.IntEnum("SubgraphField", "tensors inputs outputs operators name", start=0)
TensorField = enum.IntEnum(
  "TensorField",
  "shape type buffer name quantization is_variable sparsity open_shape has_rank",
  start=0,
)
QuantizationField = enum.IntEnum(
  "QuantizationField", "min max scale zero_point details_type", start=0
)
OperatorField = enum.IntEnum(
  "OperatorField", "code inputs outputs options_type options custom_options", start=0
)
CodeField = enum.IntEnum("CodeField", "old_builtin custom version builtin", start=0)
BufferField = enum.IntEnum("BufferField", "data offset size", start=0)
SignatureField = enum.IntEnum("SignatureField", "inputs outputs key old_tag subgraph", start=0)
NamedIndexField = enum.IntEnum("NamedIndexField", "name index", start=0)
# By the schema's number of a type. A runtime takes integers of under 8 bits as whole bytes.
_DTYPES = """
  float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
  resource variant uint32 uint16 int8 bfloat16 int8 uint8
""".split()  # noqa: SIM905
_HANDLES = ("resource", "variant")
_MAIN = "main"  # What stands for the one graph of a file that has no signatures.


class FunctionPlaces(NamedTuple):
  """The index of a function's subgraph, and those of its inputs and outputs there, by name."""

  subgraph: int
  inputs: dict[str, int]
  outputs: dict[str, int]


@dataclasses.dataclass(frozen=True)
class FileSignatures:
  """A file's functions by name. Their values have the names and the order that LiteRT gives."""

  functions: Mapping[str, DeclaredFunction]
  places: Mapping[str, FunctionPlaces]

  def places_of(
    self, function: str, input_count: int, options: Mapping[str, Any]
  ) -> tuple[int, list[int], list[int]]:
    """Returns the index of a function's subgraph, and those of its inputs and outputs there.

    `options` are those of the file's program, which say how it names and orders the values.
    """
    layout = (options.get("layouts") or {}).get(function)
    places = self.places[layout["function"] if layout else function]
    if layout:
      inputs, outputs = layout["inputs"], layout["outputs"]
    else:  # The file is this library's export.
      inputs = [f"input_{i}" for i in range(input_count)]
      outputs = [f"output_{i}" for i in range(len(options["output_dtypes"].get(function, ())))]
    takes = [places.inputs[name] for name in inputs]
    return places.subgraph, takes, [places.outputs[name] for name in outputs]


def is_start(head: bytes) -> bool:
  """Whether a file that starts with these bytes says that it is a `.tflite`."""
  return head[4:8] == b"TFL3"


def read(path: str | os.PathLike[str]) -> FileSignatures:
  """Returns a file's functions, or raises `DamagedFlatbuffer`. It reads no weights."""
  with open(path, "rb") as file:
    if not is_start(file.read(8)):
      raise DamagedFlatbuffer("it does not start as a .tflite does")
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
      return in_content(content)


def in_content(content: bytes | mmap.mmap) -> FileSignatures:
  """Does what `read` does, for a `.tflite` that is in memory."""
  try:
    return _functions_of(FlatTable.root(content))
  except IndexError:
    raise DamagedFlatbuffer("it refers to a tensor or a graph that it lacks") from None


def _functions_of(model: FlatTable) -> FileSignatures:
  subgraphs = model.tables(ModelField.subgraphs)
  tensors = [subgraph.tables(SubgraphField.tensors) for subgraph in subgraphs]
  _check_whole(model, subgraphs, tensors)
  is_quantized = any(_is_quantized(tensor) for of_graph in tensors for tensor in of_graph)
  places = _signatures(model) or {_MAIN: _main(subgraphs[0], tensors[0])}
  functions = {}
  for name, (subgraph, inputs, outputs) in places.items():
    if list(outputs) == ["nothing"]:  # A function with no results is converted with a dummy.
      outputs = {}
    functions[name] = DeclaredFunction(
      inputs=[_described(key, tensors[subgraph][index]) for key, index in inputs.items()],
      outputs=[_described(key, tensors[subgraph][index]) for key, index in outputs.items()],
      is_quantized=is_quantized,
    )
  return FileSignatures(functions, places)


def _signatures(model: FlatTable) -> dict[str, FunctionPlaces]:
  found = {}
  for signature in model.tables(ModelField.signatures):
    found[signature.text(SignatureField.key)] = FunctionPlaces(
      subgraph=signature.number(SignatureField.subgraph, "I"),
      inputs=_sorted_by_name(signature.tables(SignatureField.inputs)),
      outputs=_sorted_by_name(signature.tables(SignatureField.outputs)),
    )
  return found


def _sorted_by_name(entries: Sequence[FlatTable]) -> dict[str, int]:
  indices = {
    each.text(NamedIndexField.name): each.number(NamedIndexField.index, "I") for each in entries
  }
  return dict(sorted(indices.items()))


def _main(subgraph: FlatTable, tensors: Sequence[FlatTable]) -> FunctionPlaces:
  """Returns the first graph as a function. A name that two tensors share gets a position added."""
  sides = []
  for field in (SubgraphField.inputs, SubgraphField.outputs):
    indices = subgraph.numbers(field, "I")
    names = [tensors[index].text(TensorField.name) for index in indices]
    unique = [name if names.count(name) == 1 else f"{name}#{i}" for i, name in enumerate(names)]
    sides.append(dict(zip(unique, indices, strict=True)))
  return FunctionPlaces(0, *sides)


def _dtype(tensor: FlatTable) -> str | None:
  number = tensor.number(TensorField.type, "B")
  if number >= len(_DTYPES) or _DTYPES[number] in _HANDLES:
    return None
  return _DTYPES[number]


def _is_quantized(tensor: FlatTable) -> bool:
  """Whether a tensor has scales, of its own or by blocks, or is float16."""
  quantization = tensor.table(TensorField.quantization)
  if quantization and quantization.count(QuantizationField.scale, "f"):
    return True
  is_in_blocks = bool(quantization and quantization.number(QuantizationField.details_type, "B"))
  return is_in_blocks or _dtype(tensor) == "float16"


def _described(name: str, tensor: FlatTable) -> Tensor:
  sizes = tensor.numbers(TensorField.open_shape, "i") or tensor.numbers(TensorField.shape, "i")
  shape = None
  if sizes or tensor.number(TensorField.has_rank, "B"):
    shape = [None if size < 0 else size for size in sizes]
  return Tensor(name, _dtype(tensor), shape, _scale(tensor))


def _scale(tensor: FlatTable) -> tuple[float, int] | None:
  """Returns the scale and zero point of a tensor of integers that has one of each."""
  quantization = tensor.table(TensorField.quantization)
  if not quantization or "int" not in str(_dtype(tensor)):
    return None
  scales = quantization.numbers(QuantizationField.scale, "f")
  zero_points = quantization.numbers(QuantizationField.zero_point, "q") or (0,)
  return (scales[0], zero_points[0]) if len(scales) == 1 and scales[0] else None


def _check_whole(
  model: FlatTable, subgraphs: Sequence[FlatTable], tensors: Sequence[Sequence[FlatTable]]
) -> None:
  """Visits the parts that no signature needs, since any of them may be the damaged one."""
  model.text(ModelField.description)
  _sorted_by_name(model.tables(ModelField.metadata))
  codes = [code.text(CodeField.custom) for code in model.tables(ModelField.codes)]
  buffers = model.tables(ModelField.buffers)
  for buffer in buffers:
    buffer.count(BufferField.data, "B")
    # A large file keeps its constants after the flatbuffer.
    buffer.require_within(
      buffer.number(BufferField.offset, "Q"), buffer.number(BufferField.size, "Q")
    )
  for subgraph, of_graph in zip(subgraphs, tensors, strict=True):
    subgraph.text(SubgraphField.name)
    for tensor in of_graph:
      _check_tensor(tensor, len(buffers))
    for operator in subgraph.tables(SubgraphField.operators):
      _check_operator(operator, len(codes), len(of_graph))


def _check_tensor(tensor: FlatTable, buffer_count: int) -> None:
  tensor.text(TensorField.name)
  tensor.count(TensorField.shape, "i")
  if quantization := tensor.table(TensorField.quantization):
    quantization.count(QuantizationField.scale, "f")
    quantization.count(QuantizationField.zero_point, "q")
  buffer = tensor.number(TensorField.buffer, "I")
  if buffer and buffer >= buffer_count:
    raise DamagedFlatbuffer("it refers to a constant that it lacks")


def _check_operator(operator: FlatTable, code_count: int, tensor_count: int) -> None:
  operator.table(OperatorField.options)
  operator.count(OperatorField.custom_options, "B")
  operands = operator.numbers(OperatorField.inputs, "i") + operator.numbers(
    OperatorField.outputs, "i"
  )
  is_unknown = operator.number(OperatorField.code, "I") >= code_count
  if is_unknown or any(index >= tensor_count for index in operands):
    raise DamagedFlatbuffer("it refers to an op or a tensor that it lacks")
