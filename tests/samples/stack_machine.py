"""A third party's backend, in one file: it compiles to JSON, which a numpy interpreter runs.

It has two bugs. `Abs` leaves its argument as it is, and `Sqrt` crashes the process.
"""

import json
import os

import numpy as np

OPS = {"AddV2": np.add, "Mul": np.multiply, "Neg": np.negative, "Identity": np.array}
OPS |= {"Abs": np.array, "Sqrt": lambda x: os.abort()}


class Interpreter:
  def __init__(self, path, dtype):
    with open(path) as file:
      self._functions = json.load(file)
    self._dtype = dtype

  def call(self, function, inputs):
    code = self._functions[function]
    values = dict(zip(code["inputs"], inputs, strict=True))
    for op, arguments, result in code["ops"]:
      values[result] = OPS[op](*(values[name] for name in arguments))
    return [values[name].astype(self._dtype) for name in code["outputs"]]


def _flattened(graph, inputs, ops):
  """Adds a graph's ops to `ops`, with its calls inlined, and returns the names of its results."""
  names = {tensor.name: name for tensor, name in zip(graph.inputs, inputs, strict=True)}
  for op in graph.get_operations():
    arguments = [names[tensor.name] for tensor in op.inputs]
    if op.type == "PartitionedCall":
      results = _flattened(graph._get_function(op.get_attr("f").name).graph, arguments, ops)
    elif op.type in OPS:
      results = [f"value_{len(ops)}"]
      ops.append([op.type, arguments, *results])
    elif op.type == "Placeholder":
      continue
    else:
      raise NotImplementedError(f"there is no {op.type}")
    names.update(zip((tensor.name for tensor in op.outputs), results, strict=True))
  return [names[tensor.name] for tensor in graph.outputs]


def register(name="stack_machine"):
  """The import is here, so that a worker or a device that only runs files needs no TensorFlow."""
  from pyiree_tf_support import module_utils

  class StackMachine(module_utils.Backend):
    def compile(self, unit, job):
      functions = {}
      for name, function in unit.functions.items():
        graph, ops = function.get_concrete_function().graph, []
        inputs = [f"input_{index}" for index in range(len(graph.inputs))]
        functions[name] = {"inputs": inputs, "outputs": _flattened(graph, inputs, ops), "ops": ops}
      path = job.output_dir(unit) / "program.stack"
      path.write_text(json.dumps(functions))
      return module_utils.WorkerProgram(f"{__name__}:Interpreter", path, {"dtype": "float32"})

  module_utils.register_backend(name, backend := StackMachine(), by_default=False)
  return backend
