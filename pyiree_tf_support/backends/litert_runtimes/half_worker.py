"""The worker's side of the runtime `fp16`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuOptions, HardwareAccelerator, Options

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.backends.litert import flatbuffer, one_op, op_graph
from pyiree_tf_support.backends.litert.flatbuffer import Flatbuffer
from pyiree_tf_support.backends.litert_runtimes.compiled_model import CompiledModelRuntime, refusing
from pyiree_tf_support.support.errors import Stage

# XNNPACK's flags: 1 and 2 are its defaults, for int8 and uint8 ops, and 4 forces float16.
_XNNPACK_IN_HALF_PRECISION = 1 | 2 | 4
# These only pick or store values, so their precision adds nothing.
_NO_ARITHMETIC = """
  ARG_MAX ARG_MIN ASSIGN_VARIABLE CAST DENSIFY DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP FILL GATHER
  GATHER_ND MIRROR_PAD ONE_HOT PAD PADV2 READ_VARIABLE SELECT SELECT_V2 TOPK_V2 ZEROS_LIKE
""".split()  # noqa: SIM905


class HalfPrecisionRuntime(CompiledModelRuntime):
  """XNNPACK, made to compute float32 ops in float16."""

  def __init__(self, path: str, **options: Any) -> None:
    with refusing(Stage.COMPILE):
      super().__init__(path, **options)

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    with refusing(Stage.RUN):
      return super().call(function, inputs)

  def compile_options(self) -> Options:
    return _options(self.threads)

  @staticmethod
  def float_ops(content: bytes) -> tuple[list[str], list[str]]:
    """Returns the types of a file's float ops that XNNPACK takes, and of those that it does not.

    Only a whole file is said to be taken, so each kind of op is compiled in a file of its own.
    """
    file = Flatbuffer(content)
    tried = set()
    taken, left = set(), set()
    for subgraph, operator in _float_ops(file):
      op_type = file.type_of(operator)
      tensors = file.model.subgraphs[subgraph].tensors
      operands = [tensors[index] for index in flatbuffer.indices(operator.inputs)]
      kind = (op_type, *((each.type, file.has_data(each)) for each in operands))
      if kind in tried:
        continue
      tried.add(kind)
      if _is_taken(_alone(file, subgraph, operator)):
        taken.add(op_type)
      else:
        left.add(op_type)
    return sorted(taken), sorted(left)


def _options(threads: int) -> Options:
  cpu = CpuOptions(num_threads=threads, xnnpack_flags=_XNNPACK_IN_HALF_PRECISION)
  return Options(HardwareAccelerator.CPU, cpu)


def _float_ops(file: Flatbuffer) -> Iterator[tuple[int, schema.OperatorT]]:
  """Yields each op that computes float32 results, after the index of its subgraph."""
  for subgraph, graph in enumerate(file.model.subgraphs):
    for operator in graph.operators or ():
      op_type = file.type_of(operator)
      if op_type in _NO_ARITHMETIC or op_graph.role_of(op_type) in ("moves", "converts"):
        continue
      results = [graph.tensors[index] for index in flatbuffer.indices(operator.outputs)]
      is_float = any(flatbuffer.dtype_of(tensor) == "float32" for tensor in results)
      if is_float and not list(file.bodies(operator)):
        yield subgraph, operator


def _alone(file: Flatbuffer, subgraph: int, operator: schema.OperatorT) -> bytes:
  """Returns a file of one op. Constants that the file unpacks as it runs are zeros there."""
  graph = file.model.subgraphs[subgraph]
  unpacked = set()
  for each in graph.operators:
    is_unpacking = file.type_of(each) in ("DEQUANTIZE", "DENSIFY")
    if is_unpacking and (
      each.inputs[0] in unpacked or file.has_data(graph.tensors[each.inputs[0]])
    ):
      unpacked.add(each.outputs[0])

  def values(_: int, index: int) -> np.ndarray | None:
    return np.zeros(graph.tensors[index].shape, np.float32) if index in unpacked else None

  operands = set(flatbuffer.indices(operator.inputs)) - unpacked - {flatbuffer.LEFT_OUT}
  op = FileOp(
    index=0,
    type=file.type_of(operator),
    inputs=tuple(index for index in operands if not file.has_data(graph.tensors[index])),
    outputs=tuple(flatbuffer.indices(operator.outputs)),
    arithmetic="float",
  )
  return one_op.OneOpWriter(file, values, in_float=False).write(subgraph, operator, op, dense={})


def _is_taken(content: bytes) -> bool:
  try:
    return bool(CompiledModel.from_buffer(content, options=_options(1)).is_fully_accelerated())
  except RuntimeError:
    return False
