"""A loop's body, or a function with variables, as a file of one plain function.

A plain function keeps nothing between calls and shows all of its tensors, so each of its ops can be
examined. It is called `one_op.FUNCTION`.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert import flatbuffer, one_op
from pyiree_tf_support.backends.litert.flatbuffer import Flatbuffer, indices


class FileVariable(NamedTuple):
  """A variable that a function reads, and the tensors that hold it before and after a call."""

  name: str
  before: int
  after: int


def of_subgraph(file: Flatbuffer, graph: schema.SubGraphT) -> bytes:
  """Returns a copy of a file whose only function is this subgraph."""
  model = copy.copy(file.model)
  # Ops name their bodies by index, and the first subgraph is never one of those.
  model.subgraphs = [graph, *file.model.subgraphs[1:]]
  model.signatureDefs = [one_op.signature_of(graph)]
  return flatbuffer.packed(model)


def has_variables(file: Flatbuffer, subgraph: int) -> bool:
  operators = file.model.subgraphs[subgraph].operators or ()
  return any(file.type_of(operator) == "VAR_HANDLE" for operator in operators)


def without_variables(
  file: Flatbuffer, subgraph: int, inputs: Sequence[int], outputs: Sequence[int]
) -> tuple[bytes, list[FileVariable]]:
  """Returns a file that takes the variables after `inputs`, and returns them after `outputs`."""
  graph = copy.copy(file.model.subgraphs[subgraph])
  names: dict[int, str] = {}  # Of each variable, by its handle.
  first_read: dict[str, int] = {}
  latest: dict[str, int] = {}
  same_as: dict[int, int] = {}  # For the result of a read, the tensor that has its value already.
  operators = []
  for operator in graph.operators:
    op_type = file.type_of(operator)
    operands = [same_as.get(index, index) for index in indices(operator.inputs)]
    results = indices(operator.outputs)
    if op_type == "VAR_HANDLE":
      names[results[0]] = (operator.builtinOptions.sharedName or b"").decode(errors="replace")
    elif op_type == "ASSIGN_VARIABLE":
      latest[names[operands[0]]] = operands[1]
    elif op_type == "READ_VARIABLE" and names[operands[0]] in latest:
      same_as[results[0]] = latest[names[operands[0]]]
    elif op_type == "READ_VARIABLE":
      first_read[names[operands[0]]] = latest[names[operands[0]]] = results[0]
    elif names.keys() & operands:  # A loop or a branch uses one.
      raise NotImplementedError("the file keeps state in variables")
    elif op_type != "CALL_ONCE":  # That only gives the variables their first values.
      operators.append(copy.copy(operator))
      operators[-1].inputs = operands
  variables = [FileVariable(name, index, latest[name]) for name, index in first_read.items()]
  graph.operators = operators
  graph.inputs = [*inputs, *(each.before for each in variables)]
  graph.outputs = [same_as.get(index, index) for index in outputs]
  graph.outputs += [each.after for each in variables]
  return of_subgraph(file, graph), variables
