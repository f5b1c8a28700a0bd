"""A random program: lines of TensorFlow, with the value that each has when it is run eagerly."""

import dataclasses
import functools
import re
import types
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.values import text


@dataclasses.dataclass(frozen=True)
class Line:
  """One line of a program: `name = expression`.

  Inputs are named `x<n>`, the results of lines `t<n>`, and variables `v<n>`.

  Attributes:
    op: The generator's op that has written it, by its name in `ops.py`.
    uses, variables: The names of the tensors and of the variables in the expression.
  """

  name: str
  op: str
  expression: str
  uses: tuple[str, ...]
  variables: tuple[str, ...] = ()

  @property
  def function(self) -> str:
    """The op's name with the functions that the line calls, such as `shifttf.bitwise.left_shift`.

    This tells lines apart where one op of `ops.py` chooses between several functions.
    """
    called = re.findall(r"^tf\.[\w.]+|\.assign\w*", self.expression)
    return self.op + "".join(called)


@functools.lru_cache(maxsize=4096)
def _compiled(expression: str) -> types.CodeType:
  return compile(expression, "<random program>", "eval")


def evaluate(
  line: Line, tensors: Mapping[str, tf.Tensor], variables: Mapping[str, tf.Variable]
) -> tf.Tensor:
  """Runs one line. Its expression is the generator's own text, and never a user's."""
  names = {name: tensors[name] for name in line.uses}
  names |= {"tf": tf, "self": types.SimpleNamespace(**variables)}
  return eval(_compiled(line.expression), names)


@dataclasses.dataclass(frozen=True, eq=False)
class RandomProgram:
  """Lines that are run in order. A tensor that no line makes is an input.

  Attributes:
    values: By name, the value of each input and each line, and each variable's initial value.
    open_batch: The inputs whose first dimension is open, which is `None` in the signature.
  """

  seed: int
  lines: Sequence[Line]
  outputs: Sequence[str]
  values: Mapping[str, np.ndarray]
  open_batch: Collection[str] = ()

  @functools.cached_property
  def inputs(self) -> list[str]:
    made = {line.name for line in self.lines}
    used = [name for line in self.lines for name in line.uses]
    return [name for name in dict.fromkeys(used) if name not in made]

  @property
  def tensors(self) -> list[np.ndarray]:
    """The value of each input and of each line."""
    names = self.inputs + [line.name for line in self.lines]
    return [self.values[name] for name in names]

  @property
  def variables(self) -> list[str]:
    return [name for line in self.lines for name in line.variables]

  @property
  def has_state(self) -> bool:
    return any(line.op == "assign" for line in self.lines)

  def new_variables(self) -> dict[str, tf.Variable]:
    return {name: tf.Variable(self.values[name]) for name in self.variables}

  def shape_of(self, name: str) -> list[int | None]:
    """Returns an input's shape in the signature."""
    shape: list[int | None] = list(self.values[name].shape)
    return [None, *shape[1:]] if shape and name in self.open_batch else shape

  def run(
    self, inputs: Sequence[tf.Tensor], variables: Mapping[str, tf.Variable]
  ) -> list[tf.Tensor]:
    tensors = dict(zip(self.inputs, inputs, strict=True))
    for line in self.lines:
      with tf.name_scope(line.name):
        tensors[line.name] = evaluate(line, tensors, variables)
    return [tensors[name] for name in self.outputs]

  def only(self, names: Collection[str], outputs: Collection[str] = ()) -> "RandomProgram":
    """Returns a program of only the lines in `names`. What they use of other lines becomes inputs.

    Its outputs are the results that none of its lines uses, and any of its lines in `outputs`.
    """
    lines = [line for line in self.lines if line.name in names]
    used = {name for line in lines for name in line.uses}
    results = [line.name for line in lines if line.name not in used or line.name in outputs]
    # A dimension that was open upstream is most likely open in what is cut off too.
    has_open = {name for name in self.values if self._follows_open_input(name)}
    return RandomProgram(self.seed, lines, results, self.values, has_open)

  def _follows_open_input(self, name: str) -> bool:
    """Whether a tensor's first dimension comes down unchanged from an input's open one."""
    if not self.open_batch:
      return False
    if name in self.open_batch:
      return True
    if name not in self._lines_by_name:
      return False
    first_size = self.values[name].shape[:1]
    for operand in self._lines_by_name[name].uses:
      if self.values[operand].shape[:1] == first_size and self._follows_open_input(operand):
        return True
    return False

  @functools.cached_property
  def _lines_by_name(self) -> dict[str, Line]:
    return {line.name: line for line in self.lines}

  def parts(self, size: int) -> Iterator["RandomProgram"]:
    """Yields each sub-program of `size` lines in which all the other lines feed into the last one.

    For the chain `a -> b -> c` and the size 2, those are `a, b` and `b, c`.
    """
    groups = {frozenset([name]) for name in self._lines_by_name}
    for _ in range(size - 1):
      groups = {group | {name} for group in groups for name in self._lines_feeding(group)}
    for group in sorted(groups, key=sorted):
      yield self.only(group)

  def _lines_feeding(self, group: frozenset[str]) -> set[str]:
    """Returns the other lines whose results a group of lines uses."""
    used: set[str] = set()
    for name in group:
      used.update(self._lines_by_name[name].uses)
    return {name for name in used - group if name in self._lines_by_name}

  def class_text(self) -> str:
    """Returns the program as the class `Program`, with the method `f`, and its `INPUTS`."""
    code = ["class Program(tf.Module):"]
    if self.variables:
      code.append("  def __init__(self):")
      for name in self.variables:
        code.append(f"    self.{name} = tf.Variable({text.as_code(self.values[name])})")
      code.append("")
    specs = [
      f"tf.TensorSpec({self.shape_of(name)}, tf.{self.values[name].dtype})" for name in self.inputs
    ]
    code.append(f"  @tf.function(input_signature=[{', '.join(specs)}], autograph=False)")
    code.append(f"  def f({', '.join(['self', *self.inputs])}):")
    code += [f"    {line.name} = {line.expression}" for line in self.lines]
    code.append(f"    return [{', '.join(self.outputs)}]")
    code += ["", "", "INPUTS = ["]
    code += [f"  {text.as_code(self.values[name])}," for name in self.inputs]
    code.append("]")
    return "\n".join(code)


def joined(programs: Sequence[RandomProgram]) -> RandomProgram:
  """Returns the programs side by side as one."""
  lines: list[Line] = []
  outputs: list[str] = []
  values: dict[str, np.ndarray] = {}
  open_batch: set[str] = set()
  for number, original in enumerate(programs, 1):
    program = _with_unique_names(original, number)
    lines += program.lines
    outputs += program.outputs
    values.update(program.values)
    open_batch.update(program.open_batch)
  return RandomProgram(programs[0].seed, lines, outputs, values, open_batch)


def _with_unique_names(program: RandomProgram, number: int) -> RandomProgram:
  """Returns a program with names of its own: in program 3, `t12` becomes `t30012`."""

  def renamed(code: str) -> str:
    # The `v1` of `tf.compat.v1` is no variable.
    return re.sub(r"(?<!compat\.)\b([xtv])(\d+)\b", rf"\g<1>{number}00\2", code)

  def renamed_line(line: Line) -> Line:
    return Line(
      name=renamed(line.name),
      op=line.op,
      expression=renamed(line.expression),
      uses=tuple(renamed(name) for name in line.uses),
      variables=tuple(renamed(name) for name in line.variables),
    )

  return RandomProgram(
    seed=program.seed,
    lines=[renamed_line(line) for line in program.lines],
    outputs=[renamed(name) for name in program.outputs],
    values={renamed(name): value for name, value in program.values.items()},
    open_batch={renamed(name) for name in program.open_batch},
  )
