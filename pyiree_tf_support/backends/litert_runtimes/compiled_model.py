"""LiteRT's `CompiledModel`, as a worker uses it. It alone takes a precision or an accelerator."""

import contextlib
import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuOptions, HardwareAccelerator, Options
from ai_edge_litert.tensor_buffer import TensorBuffer

from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime
from pyiree_tf_support.support.errors import BackendError, Stage, Status, summarize_exception


class CompiledModelRuntime(LiteRtRuntime):
  """A file on `CompiledModel`. A subclass says how it is compiled, in `compile_options`.

  It takes the arguments of `LiteRtRuntime`. That class's interpreter tells the names and scales of
  the file's values, and with `delegates=False` it runs the file, on the built-in float32 kernels.

  Attributes:
    model: The file as it was compiled, or None with `delegates=False`.
  """

  def __init__(self, path: str, delegates: bool = True, **options: Any) -> None:
    super().__init__(path, delegates=False, **options)
    self._load_plain = functools.partial(LiteRtRuntime, path, delegates=False, **options)
    self.threads: int = options.get("threads") or 1
    self._file = flatbuffer.shared(path)
    self.model = self.compile(path) if delegates else None
    self._functions: dict[int, _CompiledFunction] = {}  # By subgraph.
    self._showing: dict[tuple[int, ...], _CompiledFunction] = {}  # By subgraph and tensors.

  def compile_options(self) -> Options:
    """Returns the accelerators and their options."""
    return Options(HardwareAccelerator.CPU, CpuOptions(num_threads=self.threads))

  def compile(self, file: str | bytes) -> CompiledModel:
    """Compiles a file, given its path or its content. A refusal raises `NotImplementedError`."""
    make = CompiledModel.from_buffer if isinstance(file, bytes) else CompiledModel.from_file
    try:
      return make(file, options=self.compile_options())
    except RuntimeError as error:
      raise NotImplementedError(self._why_refused(error)) from None

  def _why_refused(self, error: RuntimeError) -> str:
    for graph in self._file.model.subgraphs:
      if any(tensor.isVariable for tensor in graph.tensors or ()):
        return (
          "LiteRT's CompiledModel takes no op that keeps state of its own, such as a fused LSTM. "
          "Convert the layer with unroll=True"
        )
    return f"LiteRT's CompiledModel refuses the file: {summarize_exception(error)}"

  def _invoke(self, runner: Any, inputs: Mapping[str, np.ndarray]) -> Mapping[str, Any]:
    if not self.model:
      return super()._invoke(runner, inputs)
    subgraph = runner._subgraph_index
    if subgraph not in self._functions:
      self._functions[subgraph] = _CompiledFunction(self.model, self._file.model, subgraph)
    results = self._run(self._functions[subgraph], runner, inputs)
    return {name: results[each["index"]] for name, each in runner.get_output_details().items()}

  def _run(
    self, function: "_CompiledFunction", runner: Any, inputs: Mapping[str, np.ndarray]
  ) -> dict[int, np.ndarray]:
    """Makes a call, and returns its inputs and its results by the indices of their tensors."""
    takes = runner.get_input_details()
    try:
      return function({takes[name]["index"]: array for name, array in inputs.items()})
    except RuntimeError as error:
      # `CompiledModel` gives no cause. The interpreter raises one if the file itself is at fault.
      super()._invoke(runner, inputs)
      raise NotImplementedError(
        "LiteRT's CompiledModel cannot run a call that its interpreter can, as when the shape of a "
        f"result is known only as it runs: {summarize_exception(error)}"
      ) from None

  def tensors(
    self, function: str, inputs: Sequence[np.ndarray], indices: Sequence[int]
  ) -> list[np.ndarray]:
    """Makes a call on a copy of the file that has these tensors as results, and returns them.

    What follows from shapes and constants alone cannot be a result, so the interpreter gives that.
    """
    subgraph, takes, _ = self.places(function, len(inputs))
    wanted = [*takes, *indices]
    found = dict(zip(wanted, self._plain.tensors(function, inputs, wanted), strict=True))
    if not self.model:
      return [found[index] for index in indices]
    key = (subgraph, *indices)
    if key not in self._showing:
      shown = with_results(self._file, subgraph, indices)
      self._showing[key] = _CompiledFunction(
        self.compile(flatbuffer.packed(shown)), shown, subgraph
      )
    try:
      found |= self._showing[key]({index: found[index] for index in takes})
    except RuntimeError:
      raise NotImplementedError("the runtime cannot show the tensors inside this file") from None
    return [found[index] for index in indices]

  @functools.cached_property
  def _plain(self) -> LiteRtRuntime:
    return self._load_plain()


@contextlib.contextmanager
def refusing(stage: Stage) -> Iterator[None]:
  """Reports what the runtime cannot do as `unsupported`."""
  try:
    yield
  except NotImplementedError as error:
    raise BackendError(Status.UNSUPPORTED, stage, str(error)) from None


class _CompiledFunction:
  """One function of a `CompiledModel`, with buffers for the shapes of its last call."""

  def __init__(self, model: CompiledModel, file: schema.ModelT, subgraph: int) -> None:
    self._model = model
    graph = file.subgraphs[subgraph]
    self._inputs = flatbuffer.indices(graph.inputs)
    self._outputs = flatbuffer.indices(graph.outputs)
    self._index = 0
    for signature in file.signatureDefs or ():
      if signature.subgraphIndex == subgraph:
        self._index = model.get_signature_index(signature.signatureKey.decode())
        names = model.get_signature_by_index(self._index)
        self._inputs = _tensors_named(names["inputs"], signature.inputs)
        self._outputs = _tensors_named(names["outputs"], signature.outputs)
    self._shapes = [tuple(flatbuffer.indices(graph.tensors[i].shape)) for i in self._inputs]
    self._buffers: dict[int, TensorBuffer] = {}

  def __call__(self, inputs: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
    self._fit_to([inputs[index].shape for index in self._inputs])
    for index, array in inputs.items():
      _write(self._buffers[index], array)
    self._model.run_by_index(
      self._index,
      [self._buffers[index] for index in self._inputs],
      [self._buffers[index] for index in self._outputs],
    )
    results = {index: _read(self._buffers[index]) for index in self._outputs}
    self._check_shapes(results)
    return {**results, **inputs}

  def _fit_to(self, shapes: Sequence[tuple[int, ...]]) -> None:
    for position, shape in enumerate(shapes):
      if shape != self._shapes[position]:
        self._buffers = {}
        self._model.resize_input_tensor(position, shape, self._index, strict=False)
        self._shapes[position] = shape
    if not self._buffers:
      # One buffer to a tensor: a second, for an input that is also a result, would replace it.
      takes = zip(self._inputs, self._model.create_input_buffers(self._index), strict=True)
      returns = zip(self._outputs, self._model.create_output_buffers(self._index), strict=True)
      self._buffers = dict(returns) | dict(takes)

  def _check_shapes(self, results: Mapping[int, np.ndarray]) -> None:
    """Raises if a result has turned out smaller than its buffer, whose end then means nothing."""
    signature = self._model.get_signature_by_index(self._index)
    details = self._model.get_output_tensor_details(signature["key"])
    for name, index in zip(signature["outputs"], self._outputs, strict=True):
      is_unique = signature["outputs"].count(name) == 1
      if is_unique and math.prod(details[name]["shape"]) != results[index].size:
        raise RuntimeError(f"the shape of {name} changed in the call")


def _tensors_named(names: Sequence[str], entries: Sequence[schema.TensorMapT] | None) -> list[int]:
  by_name = {entry.name.decode(): int(entry.tensorIndex) for entry in entries or ()}
  return [by_name[name] for name in names]


def _write(buffer: TensorBuffer, array: np.ndarray) -> None:
  """Fills a buffer by its bytes, since `write` knows only some dtypes."""
  dtype = buffer.get_tensor_details()["dtype"]
  if array.dtype.kind in "OSU":
    raise NotImplementedError("LiteRT's CompiledModel takes no strings from Python")
  if array.dtype.name != dtype:
    raise ValueError(f"the file takes {dtype}, and was given {array.dtype.name}")
  if array.size:
    buffer.write(np.ascontiguousarray(array).reshape(-1).view(np.int8))


def _read(buffer: TensorBuffer) -> np.ndarray:
  details = buffer.get_tensor_details()
  try:
    dtype = np.dtype(details["dtype"])
  except TypeError:
    raise NotImplementedError(f"LiteRT's CompiledModel gives no {details['dtype']}") from None
  content = buffer.read(math.prod(details["shape"]) * dtype.itemsize, np.int8)
  return content.view(dtype).reshape(details["shape"])


def with_results(
  file: flatbuffer.Flatbuffer, subgraph: int, wanted: Sequence[int]
) -> schema.ModelT:
  """Returns a copy of a file in which these tensors are results, if the inputs' values count."""
  model = copy.copy(file.model)
  model.subgraphs = list(model.subgraphs)
  graph = model.subgraphs[subgraph] = copy.copy(model.subgraphs[subgraph])
  varying = set(flatbuffer.indices(graph.inputs))
  for operator in graph.operators or ():
    reads_values = file.type_of(operator) not in ("SHAPE", "RANK")
    if reads_values and varying.intersection(flatbuffer.indices(operator.inputs)):
      varying.update(flatbuffer.indices(operator.outputs))
  ends = flatbuffer.indices(graph.inputs) + flatbuffer.indices(graph.outputs)
  added = [index for index in dict.fromkeys(wanted) if index in varying and index not in ends]
  graph.outputs = flatbuffer.indices(graph.outputs) + added
  model.signatureDefs = [copy.copy(signature) for signature in model.signatureDefs or ()]
  for signature in model.signatureDefs:
    if signature.subgraphIndex == subgraph:
      entries = [schema.TensorMapT(f"inner tensor {index}".encode(), index) for index in added]
      signature.outputs = [*(signature.outputs or ()), *entries]
  return model
