"""A small program as a Python script that needs nothing of this library, for a bug tracker."""

import base64
import inspect
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.base import MadeCall
from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.diagnosis.graph import kernels
from pyiree_tf_support.diagnosis.graph.dataflow import LOOPS, Dataflow, Node, Value
from pyiree_tf_support.diagnosis.search.evidence import WrongValue
from pyiree_tf_support.values import text

_MAX_ELEMENTS, _MAX_OPS = 2000, 60
_SCRIPT = """\
import numpy as np
import tensorflow as tf

inputs = [{inputs}]
module = tf.Module()
{variables}

@tf.function(input_signature=[{specs}], autograph=False)
{function}


module.f = f
{backend}
{reset}expected = [np.asarray(result) for result in f(*inputs)]
print("expected", expected, "got", got, sep="\\n")
for theirs, ours in zip(got, expected, strict=True):
  assert theirs.shape == ours.shape, (theirs.shape, ours.shape)
  np.testing.assert_allclose(theirs, ours, rtol={tolerance:g}, atol={tolerance:g})
"""
_OF_A_FILE = """\
import base64, zlib
import numpy as np

content = zlib.decompress(base64.b64decode("{content}"))
inputs = [{inputs}]
{backend}
expected = {expected}
print("expected", expected, "got", got[{position}], sep="\\n")
assert got[{position}].shape == expected.shape
np.testing.assert_allclose(got[{position}], expected, rtol=0, atol={tolerance:g})
"""


class _TooLarge(Exception):
  pass


def of(call: MadeCall, backend_code: str, tolerance: float) -> str | None:
  """Returns None for a program that is too large to read, or that has what a script cannot say.

  Args:
    backend_code: Sets `got` to what the backend makes of `module.f(*inputs)`.
  """
  graph, writer = call.graph, _SourceWriter()
  program = history.program_of(graph, set(graph.written))
  operands = history.operands(graph, call.inputs, {})
  try:
    inputs = list(map(writer.array, call.inputs))
    variables, reset = list[str](), ""
    for value, array in list(zip(program.inputs, operands, strict=True))[len(inputs) :]:
      name = f"module.v{len(variables)}"
      maker = "tf.Variable" if value.is_resource else "tf.constant"
      variables.append(f"{name} = {maker}({writer.array(array)})\n")
      writer.names[value] = name + ".handle" * value.is_resource
      reset += f"{name}.assign({text.as_code(array)})\n" * bool(graph.written and value.is_resource)
    function = list(
      writer.function("f", program, program.inputs[: len(inputs)], len(graph.output_specs))
    )
  except _TooLarge:
    return None
  shapes = (None if spec.shape.rank is None else spec.shape.as_list() for spec in graph.specs)
  specs = (
    f"tf.TensorSpec({s}, tf.{spec.dtype.name})" for s, spec in zip(shapes, graph.specs, strict=True)
  )
  return _SCRIPT.format(
    inputs=",\n          ".join(inputs),
    variables="".join(variables),
    specs=", ".join(specs),
    function="\n".join(function),
    backend=backend_code.strip(),
    reset=reset,
    tolerance=tolerance,
  )


def of_file(content: bytes, inputs: Sequence[Any], wrong: WrongValue, code: str) -> str | None:
  """The same for a compiled file, which `code` runs."""
  packed, writer = base64.b64encode(zlib.compress(content)).decode(), _SourceWriter()
  if len(packed) > 4 * _MAX_ELEMENTS or wrong.actual.shape != wrong.expected.shape:
    return None
  try:
    given, expected = ", ".join(map(writer.array, inputs)), writer.array(wrong.expected)
  except _TooLarge:
    return None
  limit = float(np.broadcast_to(wrong.limit, wrong.expected.shape)[wrong.worst()])
  return _OF_A_FILE.format(
    content=packed,
    inputs=given,
    backend=code.strip(),
    expected=expected,
    position=wrong.position,
    tolerance=limit,
  )


class _SourceWriter:
  def __init__(self) -> None:
    self.names: dict[Value, str] = {}
    self._numbers, self._elements, self._ops = itertools.count(), 0, 0

  def array(self, array: Any) -> str:
    self._elements += np.size(array) if isinstance(array, np.ndarray) else _MAX_ELEMENTS + 1
    if self._elements > _MAX_ELEMENTS or array.dtype.kind not in "biuf":
      raise _TooLarge
    return text.as_code(array)

  def function(
    self, name: str, program: Dataflow, parameters: Sequence[Value], count: int
  ) -> Iterator[str]:
    self.names |= {value: f"x{next(self._numbers)}" for value in parameters}
    yield f"def {name}({', '.join(self.names[value] for value in parameters)}):"
    for node in program.nodes:
      yield from (f"  {line}" for line in self._lines(node))
    yield f"  return [{', '.join(self.names[value] for value in program.outputs[:count])}]"

  def _lines(self, node: Node) -> Iterator[str]:
    if node.type == "Const":
      self.names[node.outputs[0]] = f"tf.constant({self.array(kernels.run(node, [])[0])})"
      return
    self._ops += 1
    is_unsayable = node.written or node.type.endswith("Case") if node.bodies else False
    if self._ops > _MAX_OPS or is_unsayable or not hasattr(tf.raw_ops, node.type):
      raise _TooLarge
    given, number = [self.names[value] for value in node.inputs], next(self._numbers)
    own = node.outputs[: len(node.outputs) - len(node.written)]
    self.names |= {
      v: f"t{number}" + f"[{i}]" * bool(own[1:] or node.bodies or _returns_list(node))
      for i, v in enumerate(own)
    }
    self.names |= {v: given[i] for v, i in zip(node.outputs[len(own) :], node.written, strict=True)}
    first, second = f"first{number}", f"second{number}"
    for name, body in zip((first, second), node.bodies, strict=False):
      yield from self.function(name, body, body.inputs, len(body.outputs))
    if node.type in LOOPS:
      open_shapes = [
        value.tensor.shape.as_list() if value.tensor.shape.rank is not None else None
        for value in node.bodies[1].inputs
      ]
      loop = f"lambda *a: {first}(*a)[0], {second}, [{', '.join(given)}]"
      yield f"t{number} = tf.while_loop({loop}, list(map(tf.TensorShape, {open_shapes})))"
    elif node.bodies:
      rest = ", ".join(given[1:])
      yield f"t{number} = tf.cond({given[0]}, lambda: {second}({rest}), lambda: {first}({rest}))"
    else:
      yield (
        f"t{number} = " * bool(own)
        + f"tf.raw_ops.{node.type}({', '.join(_arguments(node, given))})"
      )


def _returns_list(node: Node) -> bool:
  return any(each.number_attr or each.type_list_attr for each in node.op.op_def.output_arg)


def _arguments(node: Node, given: Sequence[str]) -> Iterator[str]:
  """An attribute that follows from the operands is no argument of `tf.raw_ops`."""
  op, remaining, implied = node.op, iter(given), set()
  names = inspect.signature(getattr(tf.raw_ops, op.type)).parameters  # Python renames a few.
  for each, name in zip(op.op_def.input_arg, names, strict=False):
    implied |= {each.type_attr, each.number_attr, each.type_list_attr}
    if counted := each.number_attr or each.type_list_attr:
      count = op.get_attr(counted) if each.number_attr else len(op.get_attr(counted))
      yield f"{name}=[{', '.join(itertools.islice(remaining, count))}]"
    else:
      yield f"{name}={next(remaining)}"
  for each in op.op_def.attr:
    is_default = (
      each.HasField("default_value") and op.node_def.attr[each.name] == each.default_value
    )
    if each.name not in implied and not is_default:
      value = op.get_attr(each.name)
      yield f"{each.name}={tf.TensorShape(value) if each.type == 'shape' else value!r}".replace(
        "TensorShape", "tf.TensorShape"
      )
