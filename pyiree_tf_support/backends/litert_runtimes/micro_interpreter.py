"""TensorFlow Lite Micro's interpreter, as a worker uses it. It needs only `tflite-micro`.

Micro runs a file's first subgraph, at the shapes that are stored in the file. All its tensors lie
in one block of memory, the *arena*. What it cannot do raises `NotImplementedError`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from tflite_micro import runtime as micro
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from pyiree_tf_support.backends.workers.printed import Printed
from pyiree_tf_support.values import dtypes

# In bytes. That is far more than a microcontroller has, and the part that is not used is free.
ARENA_LIMIT = 256 << 20
# In bytes. The same for an examination, in which no two tensors share memory.
_ARENA_TO_KEEP_TENSORS = 1 << 30
_KERAS_EXPORTS = {"serve", "serving_default"}  # Keras exports one function under both names.


class _Ends(NamedTuple):
  """The index of a function's subgraph, and those of its inputs and outputs there, in order."""

  subgraph: int
  inputs: list[int]
  outputs: list[int]


class MicroInterpreter:
  """A file on Micro's kernels, with its own state. It is called as `LiteRtRuntime` is.

  Args:
    output_dtypes, layouts, keeps_tensors: As `LiteRtRuntime` takes them.
    any_signature: Each signature runs as if it had been converted alone. This is for the library's
      own conversions, which put all of a model's methods into one file.
  """

  def __init__(
    self,
    path: str,
    output_dtypes: Mapping[str, Sequence[str]],
    layouts: Mapping[str, Mapping[str, Any]] | None = None,
    keeps_tensors: bool = False,
    any_signature: bool = False,
  ) -> None:
    self._content = Path(path).read_bytes()
    self._model = micro.convert_bytearray_to_object(self._content)
    self._signatures = {
      each.signatureKey.decode(errors="replace"): each for each in self._model.signatureDefs or ()
    }
    self._output_dtypes = output_dtypes
    self._layouts = layouts or {}
    self._keeps_tensors = keeps_tensors
    self._any_signature = any_signature and len(self._signatures) > 1
    self._ends: dict[str, _Ends] = {}
    self._interpreters: dict[int, micro.Interpreter] = {}  # By the subgraph that each runs.
    if not self._any_signature:
      self._interpreters[0] = self._load(self._content)

  def places(self, function: str, input_count: int) -> _Ends:
    """Returns the index of a function's subgraph, and those of its inputs and outputs there."""
    if function not in self._ends:
      layout = self._layouts.get(function)
      if layout:
        name, inputs, outputs = layout["function"], layout["inputs"], layout["outputs"]
      else:  # The file is this library's export.
        name, inputs = function, [f"input_{i}" for i in range(input_count)]
        outputs = [f"output_{i}" for i in range(len(self._output_dtypes.get(function, ())))]
      subgraph, takes, returns = self._named_ends(name)
      self._ends[function] = _Ends(
        subgraph, [takes[each] for each in inputs], [returns[each] for each in outputs]
      )
    return self._ends[function]

  def tensors(
    self, function: str, inputs: Sequence[np.ndarray], indices: Sequence[int]
  ) -> list[np.ndarray]:
    """Makes a call, and returns these tensors of the function's subgraph."""
    self.call(function, inputs)
    interpreter = self._interpreters[self._ends[function].subgraph]
    return [np.asarray(interpreter.GetTensor(index, 0)["tensor_data"]) for index in indices]

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Runs a function. Where the file takes a scale, it quantises floats."""
    ends = self.places(function, len(inputs))
    interpreter = self._interpreter_for(ends.subgraph)
    graph = self._model.subgraphs[ends.subgraph]
    for index, array in zip(ends.inputs, inputs, strict=True):
      fitted = _fitted(array, graph.tensors[index])
      if fitted.size:  # The Python wrapper rejects a tensor that has no elements.
        interpreter.set_input(fitted, list(graph.inputs).index(index))
    if status := interpreter.invoke():
      raise RuntimeError(f"TensorFlow Lite Micro ended the call with the status {status}")
    outputs = []
    for index in ends.outputs:
      tensor = graph.tensors[index]
      if 0 in _shape_of(tensor):
        outputs.append(np.empty(_shape_of(tensor), _dtype_of(tensor)))
      else:
        outputs.append(np.asarray(interpreter.get_output(list(graph.outputs).index(index))))
    return outputs

  def _named_ends(self, name: str) -> tuple[int, dict[str, int], dict[str, int]]:
    """Returns the subgraph that runs a signature, and its inputs and outputs by name."""
    if not self._signatures:
      graph = self._model.subgraphs[0]
      return 0, _by_own_names(graph, graph.inputs), _by_own_names(graph, graph.outputs)
    signature = self._signatures[name]
    if signature.subgraphIndex and not self._any_signature:
      signature = self._first_signature_as(name)
    return signature.subgraphIndex, _by_names(signature.inputs), _by_names(signature.outputs)

  def _first_signature_as(self, name: str) -> schema.SignatureDefT:
    """Returns the signature of the first subgraph, if that is the same function as `name`."""
    first = "another"
    for key, signature in self._signatures.items():
      if signature.subgraphIndex == 0:
        if {key, name} == _KERAS_EXPORTS:
          return signature
        first = key
    raise NotImplementedError(
      f"TensorFlow Lite Micro runs only a file's first signature, which is {first} and not {name}. "
      f"Convert it into a file of its own, with signature_keys=[{name!r}]"
    )

  def _interpreter_for(self, subgraph: int) -> micro.Interpreter:
    if subgraph not in self._interpreters:
      if self._interpreters and micro.count_resource_variables(self._model):
        raise NotImplementedError(
          "TensorFlow Lite Micro runs only one signature of a file, so two methods cannot share "
          "variables. Make them one method, or pass the state in and out"
        )
      self._interpreters[subgraph] = self._load(self._with_only(subgraph))
    return self._interpreters[subgraph]

  def _with_only(self, subgraph: int) -> bytes:
    """Returns the file with this subgraph first, and with the other signatures left empty."""
    model = micro.convert_bytearray_to_object(self._content)
    wanted = model.subgraphs[subgraph]
    for signature in model.signatureDefs:
      model.subgraphs[signature.subgraphIndex] = schema.SubGraphT([], [], [], [])
    model.subgraphs[0] = wanted
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())

  def _load(self, content: bytes) -> micro.Interpreter:
    arena, config = ARENA_LIMIT, micro.InterpreterConfig.kAllocationRecording
    if self._keeps_tensors:
      arena, config = _ARENA_TO_KEEP_TENSORS, micro.InterpreterConfig.kPreserveAllTensors
    try:
      with Printed() as printed:
        return micro.Interpreter.from_bytes(content, arena_size=arena, intrepreter_config=config)
    except RuntimeError as error:
      cause = "; ".join(lines_of(printed)) or str(error)
      if "Requested:" in cause:
        cause = f"it needs an arena of over {arena >> 20} MiB, which is the limit here"
      raise NotImplementedError(f"TensorFlow Lite Micro cannot load the file: {cause}") from None


def lines_of(printed: Printed) -> list[str]:
  """Returns the lines that Micro has printed, less the empty ones."""
  return [line.strip() for line in printed.text.splitlines() if line.strip()]


def _fitted(array: np.ndarray, tensor: schema.TensorT) -> np.ndarray:
  """Returns an input as its tensor takes it, or raises if the file has stored another shape."""
  if array.shape != _shape_of(tensor):
    raise NotImplementedError(
      "TensorFlow Lite Micro cannot resize an input, and a size that was left open is stored as 1. "
      f"So the file takes {list(_shape_of(tensor))}, and not {list(array.shape)}. Convert it with "
      "every size fixed"
    )
  scales = tensor.quantization.scale if tensor.quantization else None
  if array.dtype.kind != "f" or scales is None or "int" not in _dtype_of(tensor):
    return array
  zero_point = int(tensor.quantization.zeroPoint[0])
  return dtypes.quantize(array, _dtype_of(tensor), float(scales[0]), zero_point)[0]


def _shape_of(tensor: schema.TensorT) -> tuple[int, ...]:
  return () if tensor.shape is None else tuple(int(size) for size in tensor.shape)


def _dtype_of(tensor: schema.TensorT) -> str:
  return name_in(schema.TensorType, tensor.type).lower()


def name_in(enumeration: type, number: int) -> str:
  """Returns the name that one of the schema's enumerations has for a number."""
  return next(name for name, value in vars(enumeration).items() if value == number)


def _by_names(entries: Sequence[schema.TensorMapT] | None) -> dict[str, int]:
  return {each.name.decode(errors="replace"): each.tensorIndex for each in entries or ()}


def _by_own_names(graph: schema.SubGraphT, indices: Sequence[int]) -> dict[str, int]:
  """Returns tensors by their names. A name that two of them share gets the position added."""
  names = [(graph.tensors[index].name or b"").decode(errors="replace") for index in indices]
  found = {}
  for position, name in enumerate(names):
    found[name if names.count(name) == 1 else f"{name}#{position}"] = int(indices[position])
  return found
