"""A random program: lines of TensorFlow, with the value that each has when it is run eagerly."""

import dataclasses
import functools
import re
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.values import text


@dataclasses.dataclass(frozen=True)
class Line:
  """`name = expression`, which the generator's `op` has made of the tensors at `uses`."""

  name: str
  op: str
  expression: str
  uses: tuple[str, ...]
  variables: tuple[str, ...] = ()

  @property
  def function(self) -> str:
    """One `op` may choose between several functions."""
    return "".join([self.op, *re.findall(r"^tf\.[\w.]+|\.assign\w*", self.expression)])


@functools.lru_cache(maxsize=4096)
def _compiled(expression: str) -> Any:
  return compile(expression, "<random program>", "eval")


def evaluate(line: Line, tensors: Mapping[str, Any], variables: Mapping[str, Any]) -> Any:
  """The expression is the generator's own text, and never a user's."""
  names = {name: tensors[name] for name in line.uses}
  names |= {"tf": tf, "self": types.SimpleNamespace(**variables)}
  return eval(_compiled(line.expression), names)


@dataclasses.dataclass(frozen=True, eq=False)
class RandomProgram:
  """A tensor that no line makes is an input.

  Attributes:
    values: Those of the inputs and the lines, and the first ones of the variables.
    open_batch: The inputs whose first dimension the signature leaves open.
  """

  seed: int
  lines: Sequence[Line]
  outputs: Sequence[str]
  values: Mapping[str, np.ndarray]
  open_batch: Collection[str] = ()

  @functools.cached_property
  def inputs(self) -> list[str]:
    made = {line.name for line in self.lines}
    return list(dict.fromkeys(n for line in self.lines for n in line.uses if n not in made))

  @property
  def tensors(self) -> list[np.ndarray]:
    """The value of each input and of each line."""
    return [self.values[name] for name in (*self.inputs, *(line.name for line in self.lines))]

  @property
  def variables(self) -> list[str]:
    return [name for line in self.lines for name in line.variables]

  @property
  def has_state(self) -> bool:
    return any(line.op == "assign" for line in self.lines)

  def new_variables(self) -> dict[str, Any]:
    return {name: tf.Variable(self.values[name]) for name in self.variables}

  def shape_of(self, name: str) -> list[int | None]:
    shape: list[int | None] = list(self.values[name].shape)
    return [None, *shape[1:]] if shape and name in self.open_batch else shape

  def run(self, inputs: Sequence[Any], variables: Mapping[str, Any]) -> list[Any]:
    tensors = dict(zip(self.inputs, inputs, strict=True))
    for line in self.lines:
      with tf.name_scope(line.name):
        tensors[line.name] = evaluate(line, tensors, variables)
    return [tensors[name] for name in self.outputs]

  def only(self, names: Collection[str], outputs: Collection[str] = ()) -> "RandomProgram":
    """Returns some of the lines. It returns those of `outputs`, and whatever no line uses."""
    lines = [line for line in self.lines if line.name in names]
    used = {name for line in lines for name in line.uses}
    results = [line.name for line in lines if line.name not in used or line.name in outputs]
    # A dimension that was open upstream is most likely open in what is cut off too.
    has_open = {name for name in self.values if self._follows_open_input(name)}
    return RandomProgram(self.seed, lines, results, self.values, has_open)

  def _follows_open_input(self, name: str) -> bool:
    if name in self.open_batch or not self.open_batch:
      return bool(self.open_batch)
    line = next((line for line in self.lines if line.name == name), None)
    size = self.values[name].shape[:1]
    same = (n for n in (line.uses if line else ()) if self.values[n].shape[:1] == size)
    return any(map(self._follows_open_input, same))

  def parts(self, size: int) -> Iterator["RandomProgram"]:
    """Yields each line with so many of the lines that lead to it, in every way."""
    by_name = {line.name: line for line in self.lines}
    groups = {frozenset([name]) for name in by_name}
    for _ in range(size - 1):
      groups = {
        group | {used}
        for group in groups
        for name in group
        for used in by_name[name].uses
        if used in by_name and used not in group
      }
    yield from map(self.only, sorted(groups, key=sorted))

  def class_text(self) -> str:
    """Returns the program as the class `Program`, with the method `f`, and its `INPUTS`."""
    specs = (f"tf.TensorSpec({self.shape_of(n)}, tf.{self.values[n].dtype})" for n in self.inputs)
    made = [f"    self.{n} = tf.Variable({text.as_code(self.values[n])})" for n in self.variables]
    lines = ["class Program(tf.Module):", *["  def __init__(self):", *made, ""] * bool(made)]
    lines += [f"  @tf.function(input_signature=[{', '.join(specs)}], autograph=False)"]
    lines += [f"  def f({', '.join(['self', *self.inputs])}):"]
    lines += [f"    {line.name} = {line.expression}" for line in self.lines]
    lines += [f"    return [{', '.join(self.outputs)}]", "", "", "INPUTS = ["]
    return "\n".join([*lines, *(f"  {text.as_code(self.values[n])}," for n in self.inputs), "]"])


def joined(programs: Sequence[RandomProgram]) -> RandomProgram:
  """Returns the programs side by side as one."""
  lines, outputs, values, open_batch = [], list[str](), dict[str, np.ndarray](), set[str]()
  for number, program in enumerate(programs, 1):
    renamed = functools.partial(re.compile(r"\b([xtv])(\d+)\b").sub, rf"\g<1>{number}00\2")
    for line in program.lines:
      operands = (tuple(map(renamed, names)) for names in (line.uses, line.variables))
      lines.append(Line(renamed(line.name), line.op, renamed(line.expression), *operands))
    outputs += map(renamed, program.outputs)
    values |= {renamed(name): value for name, value in program.values.items()}
    open_batch |= set(map(renamed, program.open_batch))
  return RandomProgram(programs[0].seed, lines, outputs, values, open_batch)
