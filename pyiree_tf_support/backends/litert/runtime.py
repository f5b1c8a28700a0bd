"""LiteRT's interpreter, as a worker uses it. It needs only numpy and a package that has that."""

import functools
import importlib
import importlib.util
import re
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pyiree_tf_support.values import dtypes

# Where each package has the interpreter.
_MODULES = {
  "ai-edge-litert": "ai_edge_litert.interpreter",
  "tflite-runtime": "tflite_runtime.interpreter",
  "tensorflow": "tensorflow.lite.python.interpreter",
  "tensorflow-cpu": "tensorflow.lite.python.interpreter",
}
_FLEX_ADVICE = "Run it with --runtime tensorflow-cpu==2.18.1, or convert with built-in ops only"
# What the interpreter says of an op that it lacks: in this version, or in any.
_LACKS_AN_OP = re.compile("Didn't find op for builtin opcode|Op builtin_code out of range")

# A `.tflite` whose one table has no fields. Every release reads it, and then refuses it.
_EMPTY_FILE = b"\x0c\0\0\0TFL3\x04\0\x04\0\x04\0\0\0"


@functools.cache
def _interpreter_module(release: str | None) -> ModuleType:
  """Imports a release's interpreter. Raises `ImportError` if this Python has another release.

  With no release, it is LiteRT's, or that of `tflite-runtime` on a machine that has only that.
  """
  if not release:
    has_only_older = not _has("ai_edge_litert") and _has("tflite_runtime")
    return importlib.import_module(
      _MODULES["tflite-runtime" if has_only_older else "ai-edge-litert"]
    )
  from importlib import metadata

  package, _, wanted = release.partition("==")
  found = metadata.version(package)
  if found != wanted:
    raise ImportError(f"this Python has {package} {found}, and not {wanted}")
  return importlib.import_module(_MODULES[package])


def _has(module: str) -> bool:
  return importlib.util.find_spec(module) is not None


# A worker imports it as it starts, and not with its first file. TensorFlow's waits to be named.
if _has("ai_edge_litert") or not _has("tensorflow"):
  _interpreter_module(None)


class _Signature(NamedTuple):
  """A signature's runner, and the details of its inputs and outputs by name."""

  runner: Any
  inputs: dict[str, Any]
  outputs: dict[str, Any]


class LiteRtRuntime:
  """A converted model with its own state. It takes and returns floats where the file has scales.

  Args:
    delegates: Whether to apply the default delegate, XNNPACK.
    output_dtypes: The dtypes that each signature returns, which say how many results are real.
    layouts: For a signature with names of its own: that `function`, its `inputs` and its `outputs`.
    delegate: A delegate's shared library, which is given `delegate_options`.
    keeps_tensors: No memory is reused, so that `tensors` can show what lies between the ops.
    threads: By default, one.
    reference_kernels: Runs LiteRT's plain kernels in place of its optimised ones.
    release: The `PACKAGE==VERSION` to run on, which must be the one that this Python has.
  """

  def __init__(
    self,
    path: str,
    delegates: bool,
    output_dtypes: Mapping[str, Sequence[str]],
    layouts: Mapping[str, Mapping[str, Any]] | None = None,
    delegate: str | None = None,
    delegate_options: Mapping[str, str] | None = None,
    keeps_tensors: bool = False,
    threads: int | None = None,
    reference_kernels: bool = False,
    release: str | None = None,
  ) -> None:
    litert = _interpreter_module(release)
    self._layouts = layouts or {}
    loaded = None
    if delegate:
      loaded = [litert.load_delegate(delegate, dict(delegate_options or {}))]
    with warnings.catch_warnings():
      # They are about our choices, such as keeping every tensor, which a user cannot act on.
      warnings.simplefilter("ignore", UserWarning)
      self._interpreter = litert.Interpreter(
        model_path=path,
        num_threads=threads,
        experimental_delegates=loaded,
        experimental_op_resolver_type=_resolver(litert, delegates, reference_kernels),
        experimental_preserve_all_tensors=keeps_tensors,
      )
    self._output_dtypes = output_dtypes
    self._signatures: dict[str, _Signature] = {}

  @classmethod
  def op_names(cls, path: str) -> list[str]:
    interpreter = cls(path, delegates=False, output_dtypes={})._interpreter
    return [op["op_name"] for op in interpreter._get_ops_details()]

  @staticmethod
  def try_out(release: str | None = None) -> None:
    """Raises `ImportError` if this Python's interpreter could load no file at all.

    One that was built for numpy 1 can be imported beside numpy 2, and fails with its first file.
    """
    try:
      _interpreter_module(release).Interpreter(model_content=_EMPTY_FILE)
    except ValueError as error:
      if isinstance(error.__context__, ImportError):
        raise ImportError(f"it was not built for numpy {np.__version__}") from error

  @staticmethod
  def finds_ops_of(contents: Sequence[bytes], release: str | None = None) -> list[bool]:
    """Returns for each file whether the interpreter has its ops, whatever else is wrong with it."""
    found = []
    for content in contents:
      try:
        _interpreter_module(release).Interpreter(model_content=content)
        found.append(True)
      except ValueError as error:
        found.append(not _LACKS_AN_OP.search(str(error)))
    return found

  def _signature(self, name: str) -> _Signature:
    if name not in self._signatures:
      interpreter = self._interpreter
      has_signatures = interpreter.get_signature_list()
      runner = interpreter.get_signature_runner(name) if has_signatures else _Main(interpreter)
      inputs, outputs = runner.get_input_details(), runner.get_output_details()
      self._signatures[name] = _Signature(runner, inputs, outputs)
    return self._signatures[name]

  def _layout(self, function: str, input_count: int) -> Mapping[str, Any]:
    """Returns the file's names for a function, and for its inputs and outputs in order.

    Unless a layout was given, they are those of this library's export: `input_0` and so on.
    """
    # The interpreter's own order is of no use, since it puts output_10 before output_2.
    return self._layouts.get(function) or {
      "function": function,
      "inputs": [f"input_{i}" for i in range(input_count)],
      "outputs": [f"output_{i}" for i in range(len(self._output_dtypes.get(function, ())))],
    }

  def places(self, function: str, input_count: int) -> tuple[int, list[int], list[int]]:
    """Returns the index of a function's subgraph, and those of its inputs and outputs there."""
    layout = self._layout(function, input_count)
    runner, takes, returns = self._signature(layout["function"])
    inputs = [takes[name]["index"] for name in layout["inputs"]]
    return runner._subgraph_index, inputs, [returns[name]["index"] for name in layout["outputs"]]

  def tensors(
    self, function: str, inputs: Sequence[np.ndarray], indices: Sequence[int]
  ) -> list[np.ndarray]:
    """Makes a call, and returns these tensors of the function's subgraph."""
    self.call(function, inputs)
    subgraph = self.places(function, len(inputs))[0]
    return [read_tensor(self._interpreter, index, subgraph) for index in indices]

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Runs a function. Where the file has scales, it quantises inputs and dequantises results."""
    wanted = dict(enumerate(self._output_dtypes.get(function, ())))
    layout = self._layout(function, len(inputs))
    runner, takes, returns = self._signature(layout["function"])
    given = dict(zip(layout["inputs"], inputs, strict=True))
    for name, array in given.items():
      if array.dtype.kind == "f" and (scale := _scale(takes[name])):
        given[name] = dtypes.quantize(array, takes[name]["dtype"], *scale)[0]
    results = self._invoke(runner, given)
    outputs = []
    for position, name in enumerate(layout["outputs"]):
      output, scale = np.asarray(results[name]), _scale(returns[name])
      if scale and wanted.get(position) == "float32":
        output = dtypes.dequantize(output, *scale)
      outputs.append(dtypes.as_bytes(output) if dtypes.is_string(output.dtype) else output)
    return outputs

  def _invoke(self, runner: Any, inputs: Mapping[str, np.ndarray]) -> Mapping[str, Any]:
    """Runs a signature, and returns its results by name.

    An op that this runtime lacks raises `NotImplementedError`, with what to do about it.
    """
    try:
      return runner(**inputs)
    except RuntimeError as error:
      if op := re.search(r"\(Flex(\w+)\) failed to prepare", str(error)):
        cause = f"the Flex op {op[1]}, which this runtime lacks. {_FLEX_ADVICE}"
      elif op := re.search(r"unresolved custom op: ([\w-]+)", str(error)):
        cause = f"the custom op {op[1]}. Name a delegate that has it, or convert without it"
      else:
        raise
      raise NotImplementedError(f"the file needs {cause}") from None
    except ValueError as error:
      if "Invalid tensor size" not in str(error):
        raise
    # The call has run, but the runner could not fetch an output that has no elements.
    return {
      name: read_tensor(self._interpreter, output["index"], runner._subgraph_index)
      for name, output in runner.get_output_details().items()
    }


def _resolver(litert: ModuleType, delegates: bool, reference_kernels: bool) -> Any:
  if reference_kernels:
    return litert.OpResolverType.BUILTIN_REF
  if delegates:
    return litert.OpResolverType.AUTO
  return litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def read_tensor(interpreter: Any, index: int, subgraph: int) -> np.ndarray:
  """Returns a tensor's current value, even if it has no elements."""
  try:
    return np.asarray(interpreter.get_tensor(index, subgraph))
  except ValueError:  # The Python wrapper cannot fetch a tensor that has no elements.
    tensor = interpreter._get_tensor_details(index, subgraph)
    if 0 not in tensor["shape"]:
      raise
    return np.empty(tensor["shape"], tensor["dtype"])


class _Main:
  """What a signature's runner does, for a file that has none."""

  _subgraph_index = 0

  def __init__(self, interpreter: Any) -> None:
    self._interpreter = interpreter
    # Asking for the details takes as long as a small model's call does.
    self._inputs = {name: each["index"] for name, each in self.get_input_details().items()}
    self._outputs = {name: each["index"] for name, each in self.get_output_details().items()}
    self._shapes: dict[str, tuple[int, ...]] | None = None  # Those that the inputs now have.

  def get_input_details(self) -> dict[str, Any]:
    return _details_by_name(self._interpreter.get_input_details())

  def get_output_details(self) -> dict[str, Any]:
    return _details_by_name(self._interpreter.get_output_details())

  def __call__(self, /, **inputs: np.ndarray) -> dict[str, np.ndarray]:
    interpreter = self._interpreter
    shapes = {name: array.shape for name, array in inputs.items()}
    if shapes != self._shapes:
      self._shapes = None
      details = self.get_input_details()
      for name, shape in shapes.items():
        if shape != tuple(details[name]["shape"]):
          interpreter.resize_tensor_input(self._inputs[name], shape)
    interpreter.allocate_tensors()
    self._shapes = shapes
    for name, array in inputs.items():
      interpreter.set_tensor(self._inputs[name], array)
    interpreter.invoke()
    return {name: interpreter.get_tensor(index) for name, index in self._outputs.items()}


def _details_by_name(tensors: Sequence[Any]) -> dict[str, Any]:
  """Returns tensors' details by name. A name that two share gets the position added."""
  names = [tensor["name"] for tensor in tensors]
  unique = (name if names.count(name) == 1 else f"{name}#{i}" for i, name in enumerate(names))
  return dict(zip(unique, tensors, strict=True))


def _scale(tensor: Mapping[str, Any]) -> tuple[float, int] | None:
  """Returns the scale and zero point of a quantised tensor, and None for any other."""
  scale, zero_point = tensor["quantization"]
  return (scale, zero_point) if scale and np.dtype(tensor["dtype"]).kind in "iu" else None
