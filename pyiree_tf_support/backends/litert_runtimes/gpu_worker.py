"""LiteRT's GPU accelerator, as a worker uses it."""

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.options import CpuOptions, HardwareAccelerator, Options

from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert_runtimes import gpu_placement
from pyiree_tf_support.backends.litert_runtimes.compiled_model import CompiledModelRuntime, refusing
from pyiree_tf_support.backends.litert_runtimes.gpu_facts import GpuAdapter, OpPlacement
from pyiree_tf_support.backends.workers.printed import Printed
from pyiree_tf_support.support.errors import BackendError, Stage, Status, setup_error, shorten

_GPU_AND_CPU = HardwareAccelerator.GPU | HardwareAccelerator.CPU
_NOT_DELEGATED = "Failed to modify graph with delegate"
# An error in either of the forms that the accelerator prints, less its time and its source line.
_ERROR = re.compile(r"^(?:ERROR: (?:\[\S+\] )?|E\d{4} .*?\] )(?!Following op)(.+)", re.MULTILINE)
# The device has rejected a shader or a command. LiteRT only prints that, and returns old buffers.
_REJECTED = re.compile(r"\] (?:Validation|Out of memory|Internal) error: (.+)")
_CONSEQUENCE = "due to a previous error"
# The characters of such an error that a message keeps. The log has the rest.
_LONGEST_ERROR = 200


class GpuAcceleratorRuntime(CompiledModelRuntime):
  """A file on the GPU, with the CPU for the ops that the accelerator lacks, as apps have it."""

  def __init__(self, path: str, **options: Any) -> None:
    self._load_again = functools.partial(type(self), path, **options)
    with refusing(Stage.COMPILE), Printed() as printed:
      super().__init__(path, **options)
    self._printed_on_load = printed.text
    self._placement: OpPlacement | None = None

  @staticmethod
  def lack_of_device() -> str | None:
    """Returns why the accelerator can use no device here, or None if it has one."""
    return _device().lack

  def compile_options(self) -> Options:
    return Options(_GPU_AND_CPU, CpuOptions(num_threads=self.threads))

  def compile(self, file: str | bytes) -> CompiledModel:
    device = _device()
    if device.lack:
      raise setup_error(Stage.RUN, device.lack)
    make = CompiledModel.from_buffer if isinstance(file, bytes) else CompiledModel.from_file
    try:
      with Printed() as printed:
        return make(file, options=self.compile_options(), environment=device.environment)
    except RuntimeError as error:
      cause = _cause_in(printed.text)
      # It warns of such a shape only once in a process, and prints an error for any other cause.
      if _NOT_DELEGATED in str(error) and not cause:
        raise NotImplementedError(self._why_dynamic()) from None
      raise NotImplementedError(self._why_refused(error) + cause) from None

  def _why_dynamic(self) -> str:
    refusal = "the GPU accelerator refuses a file that works out a tensor's shape as it runs"
    for graph in self._file.model.subgraphs:
      for index in flatbuffer.indices(graph.inputs):
        if -1 in flatbuffer.indices(graph.tensors[index].shapeSignature):
          return f"{refusal}. Convert it with a fixed batch size, and no other open size"
    return f"{refusal}, as a boolean mask does. Keep that step out of the model"

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    with Printed() as printed:
      results = super().call(function, inputs)
    if rejections := _REJECTED.findall(printed.text):
      rejections += _REJECTED.findall(self._printed_on_load)
      cause = next((each for each in rejections if _CONSEQUENCE not in each), rejections[0])
      raise BackendError(
        Status.ERROR,
        Stage.RUN,
        "the GPU rejected the accelerator's work, so an app would get wrong answers and no error "
        f"(LiteRT says: {shorten(cause.strip(), _LONGEST_ERROR)})",
      )
    return results

  def tensors(
    self, function: str, inputs: Sequence[np.ndarray], indices: Sequence[int]
  ) -> list[np.ndarray]:
    with Printed() as printed:
      found = super().tensors(function, inputs, indices)
    if _REJECTED.search(printed.text):  # No op has run, so none may be blamed.
      raise NotImplementedError("the GPU rejects the copy of the file that shows its tensors")
    return found

  def prepare(self, function: str, inputs: Sequence[np.ndarray]) -> None:
    """Resizes the file to these inputs, and makes a call, since that compiles the shaders."""
    types = {
      self._file.type_of(operator)
      for graph in self._file.model.subgraphs
      for operator in graph.operators or ()
    }
    runtime = self._load_again() if "VAR_HANDLE" in types else self  # Its state must not move.
    try:
      # Any other error is not the compiler's, and the real call raises it again.
      with Printed() as printed, contextlib.suppress(ValueError):
        runtime.call(function, inputs)
    except NotImplementedError as error:
      why = f"{error}{_cause_in(printed.text)}"
      raise BackendError(Status.UNSUPPORTED, Stage.COMPILE, why) from None
    subgraph = self.places(function, len(inputs))[0]
    self._placement = gpu_placement.placement_in(
      self._printed_on_load + printed.text, self._file, subgraph
    )

  def last_prepared(self) -> tuple[GpuAdapter | None, OpPlacement | None]:
    """Returns the device, and where the ops ran in the last `prepare`."""
    return _device().adapter, self._placement


class _Device:
  """The GPU of this process, found by compiling a small file. Files share its compiled shaders.

  Attributes:
    lack: Why there is none. There is then no `adapter`.
  """

  def __init__(self) -> None:
    self.environment = Environment.create()
    with Printed() as printed, contextlib.suppress(RuntimeError):
      options = Options(HardwareAccelerator.GPU)
      CompiledModel.from_buffer(_small_file(), options=options, environment=self.environment)
    self.adapter = gpu_placement.adapter_in(printed.text)
    self.lack = None
    if not self.adapter:
      self.lack = f"LiteRT's GPU accelerator finds no device{_cause_in(printed.text)}"


@functools.cache
def _device() -> _Device:
  return _Device()


def _cause_in(printed: str) -> str:
  """Returns the first error that LiteRT has printed, in brackets. Its exceptions have no cause."""
  error = _ERROR.search(printed)
  return f" (LiteRT says: {shorten(error[1].strip(), _LONGEST_ERROR)})" if error else ""


def _small_file() -> bytes:
  """Returns a file that adds its input to itself. Code 0 is that of ADD, and type 0 is float32."""
  graph = schema.SubGraphT(
    tensors=[schema.TensorT(shape=[1, 4], name=name) for name in (b"x", b"sum")],
    inputs=[0],
    outputs=[1],
    operators=[schema.OperatorT(inputs=[0, 0], outputs=[1])],
  )
  codes, buffers = [schema.OperatorCodeT()], [schema.BufferT()]
  return flatbuffer.packed(
    schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
  )
