"""A small program as a Python script that needs nothing of this library, for a bug tracker."""

import inspect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.core.programs import MadeCall
from pyiree_tf_support.diagnosis.graph import history, kernels
from pyiree_tf_support.diagnosis.graph.dataflow import LOOPS, Contents, Dataflow, Node, Value
from pyiree_tf_support.diagnosis.reproducers.file_script import ArrayWriter, Unwritable
from pyiree_tf_support.diagnosis.rounding.measures import distance, magnitude
from pyiree_tf_support.diagnosis.search.target import Attempt, Target
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue
from pyiree_tf_support.values import text

# A script with more ops than this is too long to paste.
_MAX_OPS = 60
# A script's rtol and atol when there is no wrong element to go by, as with a crash.
_DEFAULT_TOLERANCE = 1e-4
# Otherwise they are this share of the error, so that the script fails clearly.
_SHARE_OF_THE_ERROR = 1 / 4
# They are never more than this, which is well beyond rounding already.
_LOOSEST_TOLERANCE = 1e-2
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


def script_of(attempt: Attempt, target: Target, wrong: WrongValue | None) -> str | None:
  """Returns a script that repeats an attempt with the bare tools, if one can."""
  if not isinstance(target.backend, abilities.WritesScripts):
    return None
  call = attempt.steps[-1]
  code = target.backend.script(attempt.executable.job.settings, call.record.route)
  if not code or len(attempt.steps) > 1:  # A script makes only one call.
    return None
  if attempt.executable.rewritten(call.graph) is not call.graph:
    return None  # This library changed the graph before compiling it, which a script would not.
  return of_call(call, code, _tolerance_that_shows(wrong))


def _tolerance_that_shows(wrong: WrongValue | None) -> float:
  """Returns an rtol and atol at which a script fails clearly on the wrong value.

  It is a share of the largest error, rounded to one digit. Anything but real numbers gets 0.
  """
  if not wrong or wrong.actual.shape != wrong.expected.shape:
    return _DEFAULT_TOLERANCE
  if wrong.expected.dtype.kind not in "biuf":
    return 0.0
  errors = distance(wrong.actual, wrong.expected) / (1 + magnitude(wrong.expected.astype(complex)))
  tolerance = min(np.max(errors, initial=0) * _SHARE_OF_THE_ERROR, _LOOSEST_TOLERANCE)
  return float(f"{tolerance:.0e}")


def of_call(call: MadeCall, backend_code: str, tolerance: float) -> str | None:
  """Returns a script that builds a call's graph and compares a backend with TensorFlow on it.

  Returns None for a program that is too large to read, or that has what a script cannot say.

  Args:
    backend_code: Sets `got` to what the backend makes of `module.f(*inputs)`.
  """
  graph = call.graph
  program = history.program_of(graph, set(graph.written))
  operands = history.operands(graph, call.inputs, {})
  count = len(call.inputs)
  captures = dict(zip(program.inputs[count:], operands[count:], strict=True))
  writer = _SourceWriter()
  try:
    inputs = [writer.array(array) for array in call.inputs]
    variables = [writer.capture(value, array) for value, array in captures.items()]
    function = list(writer.function("f", program, program.inputs[:count], len(graph.output_specs)))
  except Unwritable:
    return None
  resets = []
  if graph.written:  # The backend's run may have changed the variables.
    for value, array in captures.items():
      if value.is_resource:
        resets.append(f"{writer.attributes[value]}.assign({text.as_code(array)})\n")
  specs = [f"tf.TensorSpec({_as_list(spec.shape)}, tf.{spec.dtype.name})" for spec in graph.specs]
  return _SCRIPT.format(
    inputs=",\n          ".join(inputs),
    variables="".join(variables),
    specs=", ".join(specs),
    function="\n".join(function),
    backend=backend_code.strip(),
    reset="".join(resets),
    tolerance=tolerance,
  )


class _SourceWriter(ArrayWriter):
  """Writes a program as Python that calls `tf.raw_ops`. It raises `Unwritable` if it cannot.

  Attributes:
    attributes: The attribute of the script's module that holds each captured value.
  """

  def __init__(self) -> None:
    super().__init__()
    self.attributes: dict[Value, str] = {}
    self._expressions: dict[Value, str] = {}
    self._numbers = itertools.count()  # These keep the script's names apart.
    self._ops = 0

  def capture(self, value: Value, array: Contents) -> str:
    """Returns the line that gives the module a variable, or a constant."""
    name = f"module.v{len(self.attributes)}"
    self.attributes[value] = name
    self._expressions[value] = f"{name}.handle" if value.is_resource else name
    maker = "tf.Variable" if value.is_resource else "tf.constant"
    return f"{name} = {maker}({self.array(array)})\n"

  def function(
    self, name: str, program: Dataflow, parameters: Sequence[Value], result_count: int
  ) -> Iterator[str]:
    """Yields the lines of a function, which returns the program's first outputs."""
    for value in parameters:
      self._expressions[value] = f"x{next(self._numbers)}"
    yield f"def {name}({self._listed(parameters)}):"
    for node in program.nodes:
      for line in self._lines(node):
        yield f"  {line}"
    yield f"  return [{self._listed(program.outputs[:result_count])}]"

  def _listed(self, values: Sequence[Value]) -> str:
    return ", ".join(self._expressions[value] for value in values)

  def _lines(self, node: Node) -> Iterator[str]:
    """Yields the lines that compute one node, and notes the expression for each of its outputs."""
    if node.type == "Const":  # It is written where it is used.
      (array,) = kernels.run(node, [])
      self._expressions[node.outputs[0]] = f"tf.constant({self.array(array)})"
      return
    self._ops += 1
    if self._ops > _MAX_OPS or not _can_be_written(node):
      raise Unwritable
    given = [self._expressions[value] for value in node.inputs]
    number = next(self._numbers)
    result = f"t{number}"
    self._name_outputs(node, result, given)
    if node.bodies:
      first, second = f"first{number}", f"second{number}"
      for name, body in zip((first, second), node.bodies, strict=True):
        yield from self.function(name, body, body.inputs, len(body.outputs))
      yield f"{result} = {_control_flow(node, first, second, given)}"
      return
    call = f"tf.raw_ops.{node.type}({', '.join(_arguments(node, given))})"
    yield f"{result} = {call}" if _result_values(node) else call

  def _name_outputs(self, node: Node, result: str, given: Sequence[str]) -> None:
    """Notes the expression for each of a node's outputs, such as `t3` or `t3[1]`.

    `result` is the name that the op's call is assigned to, and `given` has its operands.
    """
    results = _result_values(node)
    is_sequence = len(results) > 1 or node.bodies or _returns_list(node)
    for index, value in enumerate(results):
      self._expressions[value] = f"{result}[{index}]" if is_sequence else result
    # After an assignment, a variable still goes by the same handle.
    for value, position in zip(node.outputs[len(results) :], node.written, strict=True):
      self._expressions[value] = given[position]


def _can_be_written(node: Node) -> bool:
  """Whether a script can say this op. It has no `Case`, and no loop or branch that assigns."""
  if node.bodies and (node.written or node.type.endswith("Case")):
    return False
  return hasattr(tf.raw_ops, node.type)


def _result_values(node: Node) -> Sequence[Value]:
  """Returns a node's outputs without the variables that it assigns to."""
  return node.outputs[: len(node.outputs) - len(node.written)]


def _returns_list(node: Node) -> bool:
  return any(each.number_attr or each.type_list_attr for each in node.op.op_def.output_arg)


def _as_list(shape: tf.TensorShape) -> list[int | None] | None:
  return None if shape.rank is None else shape.as_list()


def _control_flow(node: Node, first: str, second: str, given: Sequence[str]) -> str:
  """Returns a loop or a conditional, whose bodies are the functions `first` and `second`."""
  if node.type in LOOPS:
    _, body = node.bodies
    shapes = [_as_list(value.tensor.shape) for value in body.inputs]
    loop = f"lambda *a: {first}(*a)[0], {second}, [{', '.join(given)}]"
    return f"tf.while_loop({loop}, list(map(tf.TensorShape, {shapes})))"
  # The first body of a conditional is its false branch.
  predicate, *operands = given
  arguments = ", ".join(operands)
  return f"tf.cond({predicate}, lambda: {second}({arguments}), lambda: {first}({arguments}))"


def _arguments(node: Node, given: Sequence[str]) -> list[str]:
  """Returns the keyword arguments of the op's function in `tf.raw_ops`."""
  return [*_operand_arguments(node.op, given), *_attribute_arguments(node.op)]


def _operand_arguments(op: tf.Operation, given: Sequence[str]) -> Iterator[str]:
  """Yields an argument for each operand, such as `x=t1`, or `values=[t1, t2]` for a list."""
  names = inspect.signature(getattr(tf.raw_ops, op.type)).parameters  # Python renames a few.
  remaining = iter(given)
  for definition, name in zip(op.op_def.input_arg, names, strict=False):
    if definition.number_attr:
      length = op.get_attr(definition.number_attr)
    elif definition.type_list_attr:
      length = len(op.get_attr(definition.type_list_attr))
    else:
      yield f"{name}={next(remaining)}"
      continue
    yield f"{name}=[{', '.join(itertools.islice(remaining, length))}]"


def _attribute_arguments(op: tf.Operation) -> Iterator[str]:
  """Yields an argument, such as `transpose_a=True`, for each attribute that needs one."""
  implied = set()  # An attribute that follows from the operands is no argument.
  for operand in op.op_def.input_arg:
    implied |= {operand.type_attr, operand.number_attr, operand.type_list_attr}
  for definition in op.op_def.attr:
    name = definition.name
    has_default = definition.HasField("default_value")
    if name in implied or (has_default and op.node_def.attr[name] == definition.default_value):
      continue
    value = op.get_attr(name)
    if definition.type == "shape":
      value = tf.TensorShape(value)
    yield f"{name}={value!r}".replace("TensorShape", "tf.TensorShape")
