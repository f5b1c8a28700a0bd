"""LiteRT with one kernel that is wrong on purpose. The file that it is given stays sound.

It changes its own copy of each file that it loads, a file of one op too, as a faulty kernel would
be wrong wherever it ran. It imports little, since a worker runs it.
"""

import copy
import dataclasses
import tempfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime


def with_fault(backend, **fault):
  """Gives a `PrebuiltBackend` the runtime below. See `seed` for the fault."""
  options = {**backend.runtime.options, "fault": fault}
  worker_class = f"{__name__}:FaultyRuntime"
  backend.runtime = dataclasses.replace(backend.runtime, worker_class=worker_class, options=options)
  return backend


def seed(model, tensor, steps, channel=None):
  """Adds some steps of its own scale to the result that is named `tensor`, or to one channel."""
  for graph in model.subgraphs:
    for position, op in enumerate(list(graph.operators or ())):
      if op.outputs is None or not len(op.outputs):  # It only assigns a variable.
        continue
      result = graph.tensors[op.outputs[0]]
      if result.name.decode() != tensor:
        continue
      is_float = result.type == schema.TensorType.FLOAT32
      dtype = np.float32 if is_float else np.int16 if result.type == 7 else np.int8
      offsets = np.zeros(result.shape[-1], dtype)
      offsets[slice(None) if channel is None else channel] = steps
      right, added = copy.copy(result), copy.deepcopy(result)
      added.shape, added.shapeSignature, added.buffer = [len(offsets)], None, len(model.buffers)
      if not is_float:
        added.quantization.zeroPoint = [0]
      model.buffers.append(schema.BufferT())
      model.buffers[-1].data = offsets.view(np.uint8)
      addition, code = schema.OperatorT(), schema.OperatorCodeT()
      code.version, addition.opcodeIndex = 2, len(model.operatorCodes)  # Code 0 is ADD.
      addition.builtinOptionsType = schema.BuiltinOptions.AddOptions
      addition.builtinOptions = schema.AddOptionsT()
      addition.builtinOptions.potScaleInt16 = False
      model.operatorCodes.append(code)
      addition.inputs, addition.outputs = [len(graph.tensors), len(graph.tensors) + 1], op.outputs
      op.outputs = addition.inputs[:1]
      graph.tensors += [right, added]
      graph.operators.insert(position + 1, addition)


class FaultyRuntime(LiteRtRuntime):
  """With `in_delegate` among the fault's fields, only the delegate has it."""

  def __init__(self, path, delegates, *arguments, fault=None, **options):
    fault = dict(fault or {})
    with open(path, "rb") as file:
      model = schema.ModelT.InitFromPackedBuf(file.read(), 0)
    if fault and (not fault.pop("in_delegate", False) or delegates):
      seed(model, **fault)
    builder = flatbuffers.Builder(1 << 20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
      file.write(builder.Output())
      file.flush()
      super().__init__(file.name, delegates, *arguments, **options)
