"""Cutting a `.tflite` into files of one op, to see which of them TensorFlow Lite Micro takes."""

from collections.abc import Sequence

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.backends.litert import flatbuffer, one_op
from pyiree_tf_support.backends.litert.flatbuffer import LEFT_OUT, Flatbuffer, dtype_of, indices
from pyiree_tf_support.backends.litert_runtimes.micro_refusals import CandidateOp


def in_file(path: str) -> list[CandidateOp]:
  """Returns each distinct op of a file, in all its subgraphs, since Micro prepares them all."""
  file = flatbuffer.shared(path)
  found: dict[str, CandidateOp] = {}
  for subgraph, graph in enumerate(file.model.subgraphs):
    for operator in graph.operators or ():
      key = _likeness(file, graph, operator)
      if key not in found:
        found[key] = _candidate(file, subgraph, operator)
      found[key].layers.append(_layer_of(graph, operator))
  return list(found.values())


def _given(vector: Sequence[int] | None) -> list[int]:
  return [index for index in indices(vector) if index != LEFT_OUT]


def _likeness(file: Flatbuffer, graph: schema.SubGraphT, operator: schema.OperatorT) -> str:
  """Returns what is equal for two ops with the same options, and operands of the same form."""
  tensors = [graph.tensors[index] for index in _given(operator.inputs) + _given(operator.outputs)]
  forms = [(each.type, indices(each.shape), file.has_data(each)) for each in tensors]
  options = vars(operator.builtinOptions) if operator.builtinOptions else None
  return repr((operator.opcodeIndex, forms, options))


def _candidate(file: Flatbuffer, subgraph: int, operator: schema.OperatorT) -> CandidateOp:
  tensors = file.model.subgraphs[subgraph].tensors
  operands = _given(operator.inputs)
  constants = [tensors[index] for index in operands if file.has_data(tensors[index])]
  inputs = []
  for index in dict.fromkeys(operands):
    if not file.has_data(tensors[index]) and not tensors[index].isVariable:
      inputs.append(index)
  outputs = _given(operator.outputs)
  op_type = file.type_of(operator)
  op = FileOp(
    index=0, type=op_type, inputs=tuple(inputs), outputs=tuple(outputs), arithmetic="float"
  )
  writer = one_op.OneOpWriter(file, values=lambda subgraph, index: None, in_float=False)
  dtypes = tuple(dict.fromkeys(dtype_of(tensors[index]) for index in inputs + outputs))
  bodies = list(file.bodies(operator))
  custom_name = file.model.operatorCodes[operator.opcodeIndex].customCode or b""
  return CandidateOp(
    name=custom_name.decode(errors="replace") if op_type == "CUSTOM" else op_type,
    is_custom=op_type == "CUSTOM",
    content=writer.write(subgraph, operator, op, dense={}),
    dtypes=dtypes,
    weights=_kind_of_weights(op_type, constants, dtypes),
    stands_alone=not bodies and "resource" not in dtypes and op_type != "CALL_ONCE",
    has_open_size=any(-1 in indices(tensors[index].shapeSignature) for index in outputs),
  )


def _kind_of_weights(
  op_type: str, constants: Sequence[schema.TensorT], dtypes: Sequence[str]
) -> str | None:
  """Returns how the weights of an op that computes in float are stored, unless as float32."""
  if "float32" not in dtypes:
    return None
  if op_type == "DENSIFY" or any(tensor.sparsity for tensor in constants):
    return "sparse"
  if any(dtype_of(tensor) == "float16" for tensor in constants):
    return "float16"
  if any(flatbuffer.is_scaled(each) or flatbuffer.is_in_blocks(each) for each in constants):
    return "dynamic-range"
  return None


def _layer_of(graph: schema.SubGraphT, operator: schema.OperatorT) -> str:
  """Says where an op is, as `in model/dense`.

  A result of the whole function is not named after its layer. Such an op is placed by its operands.
  """
  results = _given(operator.outputs)
  for word, tensors in (("in", results), ("after", _given(operator.inputs))):
    for index in tensors:
      first_name = flatbuffer.name_of(graph.tensors[index]).partition(";")[0]
      if scope := first_name.rpartition("/")[0]:
        return f"{word} {scope}"
  return f"at {flatbuffer.name_of(graph.tensors[results[0]])}" if results else "in the file"
