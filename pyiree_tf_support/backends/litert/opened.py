"""One function of a `.tflite` file, opened in a worker so that each op can be run on its own."""

import dataclasses
import functools
import pkgutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import (
  Arrays,
  Constant,
  ConstantChange,
  FileLoop,
  FileOp,
  FileReader,
  FusedLstm,
  OpFunction,
  Tensors,
)
from pyiree_tf_support.backends.litert import (
  flatbuffer,
  fused_lstm,
  learnt_rounding,
  one_op,
  outline,
  plain_functions,
  steps,
)
from pyiree_tf_support.backends.litert.op_graph import OpGraphReader
from pyiree_tf_support.values.origin import Origin

_INTERPRETER = "pyiree_tf_support.backends.litert.runtime:LiteRtRuntime"


class OpenedTflite:
  """The `OpenedFile` for LiteRT.

  That protocol, in `core/opened_file.py`, says what each public method does.

  Args:
    runtime, options: The `module:Class` that runs the file in a test, and its arguments.
    inputs, outputs: For each of the source's values, its position in the function.
  """

  def __init__(
    self,
    path: str,
    runtime: str,
    options: Mapping[str, Any],
    function: str,
    inputs: Sequence[int],
    outputs: Sequence[int],
  ) -> None:
    self._runtime_name = runtime
    self._runtime_class = pkgutil.resolve_name(runtime)
    self.has_own_delegate = bool(options.get("delegate"))
    self._folder: tempfile.TemporaryDirectory[str] | None = None  # It goes when this object does.
    self._open(path, options, function, inputs, outputs)

  def _open(
    self,
    path: str,
    options: Mapping[str, Any],
    function: str,
    inputs: Sequence[int],
    outputs: Sequence[int],
  ) -> None:
    self._path = path
    self._options = dict(options)
    self._load = functools.partial(self._runtime_class, path, **options, keeps_tensors=True)
    self._runtime = self._load()
    self._function = function
    self._input_order = np.argsort(inputs)

    self._subgraph, takes, returns = self._runtime.places(function, len(inputs))
    self._file = flatbuffer.shared(path)
    if plain_functions.has_variables(self._file, self._subgraph):
      self._open_without_variables([takes[i] for i in inputs], [returns[i] for i in outputs])
      return
    if learnt_rounding.is_in(self._file):  # Folding changes it, so that needs one of its own.
      self._file = flatbuffer.Flatbuffer(path)
    self._tensors = self._file.model.subgraphs[self._subgraph].tensors
    self._has_state = any(tensor.isVariable for tensor in self._tensors)
    reader = OpGraphReader(self._file, self._subgraph, learnt_rounding.fold(self._file))
    self.graph = reader.read(
      inputs=[takes[position] for position in inputs],
      outputs=[returns[position] for position in outputs],
      ends=[*takes, *returns],
    )
    self._operators = reader.operators
    self._unpacked_from = reader.unpacked_from
    if options.get("far_class") == _INTERPRETER:  # It may be of any release.
      self._load_with_every_result(path)

  def _open_without_variables(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
    """Goes over to a copy of the file, whose variables come after these inputs and outputs."""
    content, variables = plain_functions.without_variables(
      self._file, self._subgraph, inputs, outputs
    )
    runtime, function, order = self._runtime, self._function, self._input_order
    before = [each.before for each in variables]
    self._first_state = lambda call: runtime.tensors(function, [call[i] for i in order], before)
    self._open(*self._plain_function(content))
    names = [each.name for each in variables]
    self.graph = dataclasses.replace(self.graph, has_open_batch=False, variables=names)

  def _plain_function(self, content: bytes) -> tuple[str, dict[str, Any], str, range, range]:
    """Writes a file of `plain_functions`, and returns the arguments that `_open` takes for it."""
    self._folder = self._folder or tempfile.TemporaryDirectory()
    with tempfile.NamedTemporaryFile(suffix=".tflite", dir=self._folder.name, delete=False) as file:
      file.write(content)
    graph = flatbuffer.Flatbuffer(content).model.subgraphs[0]
    dtypes = [flatbuffer.dtype_of(graph.tensors[i]) for i in flatbuffer.indices(graph.outputs)]
    options = self._options | {"output_dtypes": {one_op.FUNCTION: dtypes}, "layouts": {}}
    inputs = range(len(flatbuffer.indices(graph.inputs)))
    return file.name, options, one_op.FUNCTION, inputs, range(len(dtypes))

  def initial_state(self, inputs: Arrays) -> list[np.ndarray]:
    return list(self._first_state(inputs))

  def origins(self) -> list[Origin]:
    return outline.origins_of(self._file, self._subgraph, self.graph.outputs)

  def steps_of(self, op: FileOp) -> FileLoop | FusedLstm | None:
    operator = self._operators[op.index]
    if op.type == "UNIDIRECTIONAL_SEQUENCE_LSTM" and len(op.inputs) == 1:
      return fused_lstm.read(operator, self._tensors, self._unpacked)
    if op.type != "WHILE" or learnt_rounding.is_in(flatbuffer.shared(self._path)):
      return None
    options, results = operator.builtinOptions, flatbuffer.indices(operator.outputs)
    subgraphs = self._file.model.subgraphs
    return FileLoop(
      condition=self._opened_alone(subgraphs[options.condSubgraphIndex]),
      body=self._opened_alone(subgraphs[options.bodySubgraphIndex]),
      operands=[
        index if index in op.inputs else self._unpacked(index).values
        for index in flatbuffer.indices(operator.inputs)
      ],
      results=[results.index(index) for index in op.outputs],
    )

  def _opened_alone(self, graph: schema.SubGraphT) -> "OpenedTflite":
    content = plain_functions.of_subgraph(self._file, graph)
    path, options, function, inputs, outputs = self._plain_function(content)
    return OpenedTflite(path, self._runtime_name, options, function, inputs, outputs)

  def _unpacked(self, index: int) -> Constant:
    return self._file.constant(self._subgraph, self._unpacked_from.get(index, index))

  def _load_with_every_result(self, path: str) -> None:
    """Goes over to a copy of the file, in which each op's result is an output of the graph.

    Release 2.14 lets an op overwrite its input even when it is told to keep every tensor. The op
    before it would then seem wrong. An output is never overwritten.
    """
    model = flatbuffer.Flatbuffer(path).model
    graph = model.subgraphs[self._subgraph]
    outputs = list(flatbuffer.indices(graph.outputs))
    inner = [index for op in self.graph.ops if op.type != "INPUT" for index in op.outputs]
    for index in inner:
      if index not in outputs:
        outputs.append(index)
        graph.tensors[index].name = f"inner tensor {index}"  # So that it has no output's name.
    graph.outputs = outputs
    self._load = functools.partial(self._load_content, flatbuffer.packed(model))
    self._runtime = self._load()

  def _load_content(self, content: bytes) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
      Path(file.name).write_bytes(content)
      return self._runtime_class(file.name, **self._options, keeps_tensors=True)

  @staticmethod
  def reader(path: str, runtime: str, options: Mapping[str, Any]) -> FileReader:
    return steps.TfliteReader(path, options)

  def run(self, inputs: Arrays) -> Tensors:
    """Makes a call, and returns every tensor of the graph by its index."""
    # Load afresh to reset state such as a fused LSTM's. LiteRT resets only the first function's.
    if self._has_state:
      self._runtime = self._load()
    wanted = [index for index in self.graph.tensors if index >= 0]
    ordered = [inputs[position] for position in self._input_order]
    arrays = self._runtime.tensors(self._function, ordered, wanted)
    tensors = dict(zip(wanted, arrays, strict=True))
    for index, array in zip(self.graph.inputs, inputs, strict=True):
      if index < 0:  # The float form of a quantised input, which the file does not have.
        tensors[index] = array
    return tensors

  def constant(self, index: int) -> Constant:
    """Returns a constant, with any limits that the first op to use it puts on its values."""
    holder = self._unpacked_from.get(index, index)
    constant = self._file.constant(self._subgraph, holder)
    for op in self.graph.ops:
      if index in op.constants:
        result = self._tensors[op.outputs[0]]
        return flatbuffer.with_range_as_limits(constant, self._tensors[holder], result)
    return constant

  def in_float(self, op: FileOp, change: ConstantChange | None = None) -> OpFunction:
    """Returns a function that runs an op in float32, with its constants changed if asked."""
    if op.role == "converts":
      return list  # In float such an op does nothing, and `list(inputs)` gives its inputs back.
    # This function gives the values that an op is expected to have. XNNPACK is faster for an op
    # with weights, but must not be used if its own float kernel is the one being checked.
    checks_no_float_kernel = op.arithmetic == "integer" or change is not None
    delegates = checks_no_float_kernel and op.weights is not None
    return one_op.OneOpFunction(self._build_one_op_file(op, change, in_float=True), delegates)

  def alone(self, op: FileOp, delegates: bool = True) -> OpFunction:
    """Returns a function that runs an op as the file has it, on the same runtime as the file."""
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
      function, options = self.write_alone(op, file.name)
      if not delegates:
        options |= {"delegates": False, "delegate": None}
      runtime = self._runtime_class(file.name, **options)
    return functools.partial(runtime.call, function)

  def write_alone(self, op: FileOp, path: str) -> tuple[str, dict[str, Any]]:
    Path(path).write_bytes(self._build_one_op_file(op, change=None, in_float=False))
    dtypes = [self.graph.tensors[index].dtype for index in op.outputs]
    options = self._options | {"output_dtypes": {one_op.FUNCTION: dtypes}, "layouts": {}}
    return one_op.FUNCTION, options

  def _build_one_op_file(self, op: FileOp, change: ConstantChange | None, in_float: bool) -> bytes:
    """Returns the content of a file of one op."""
    dense = {}
    for index in op.constants:
      # An op that takes sparse integers by way of a DENSIFY gets them with their zeros.
      if index in self._unpacked_from and flatbuffer.is_scaled(self._tensors[index]):
        dense[index] = self._file.stored(self._tensors[self._unpacked_from[index]])
    writer = one_op.OneOpWriter(
      self._file, functools.partial(self._constant_values, change), in_float
    )
    return writer.write(self._subgraph, self._operators[op.index], op, dense)

  def _constant_values(
    self, change: ConstantChange | None, subgraph: int, index: int
  ) -> np.ndarray | None:
    """Returns what a tensor is to hold in a file of one op, or None if it is no constant."""
    is_in_body = subgraph != self._subgraph
    holder = index if is_in_body else self._unpacked_from.get(index, index)
    if not self._file.has_data(self._file.model.subgraphs[subgraph].tensors[holder]):
      return None
    constant = self._file.constant(subgraph, holder)
    if not change:
      return constant.values
    return change(None if is_in_body else index, constant)
