"""What an op is given to choose its operands with. Each line is run at once, so it is valid."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.hunting.program import Line, evaluate
from pyiree_tf_support.values import generators

FLOATS = ("float32", "float16", "float64")
SIGNED = ("int32", "int8", "int16", "int64")
INTEGERS = (*SIGNED, "uint8")
NUMBERS = (*FLOATS, *INTEGERS)
BOOLEANS = ("bool",)
ANY = (*NUMBERS, "bool")
RANKS = range(6)
_RANK_WEIGHTS = (1, 3, 6, 5, 5, 1)
_MAX_ELEMENTS, _MAX_SIZE = 400, 200.0
_INVITING = (0, 1, -1, 2, 0.5)  # What a compiler has rewrites for.


class Unfit(Exception):
  """The op cannot be added as it was drawn."""


@dataclasses.dataclass(frozen=True)
class Operand:
  """It is written as its `code`."""

  code: str
  value: np.ndarray

  def __str__(self) -> str:
    return self.code

  @property
  def shape(self) -> list[int]:
    return list(self.value.shape)

  @property
  def rank(self) -> int:
    return self.value.ndim

  @property
  def dtype(self) -> str:
    return self.value.dtype.name


class Builder:
  """`own` are the dtypes that this program's new inputs have, where an op allows them."""

  def __init__(self, seed: int, edge_values: bool) -> None:
    self.random = random.Random(seed)
    self._numbers = np.random.default_rng(seed)
    self._edge_values = edge_values
    self.lines: list[Line] = []
    self.values: dict[str, np.ndarray] = {}
    self._tensors: dict[str, Any] = {}
    self._pool: list[Operand] = []
    self._variables: list[str] = []
    self.must_continue = False
    usual = ["float32"] * 14 + ["int32"] * 2
    self._own = [
      self.random.choice([*usual, "float16", "float64", *INTEGERS[1:]]),
      "float32",
      "int32",
    ]

  def pick(self, *choices: Any) -> Any:
    return self.random.choice(choices)

  def chance(self, share: float) -> bool:
    return self.random.random() < share

  def size(self, least: int = 1, most: int = 4) -> int:
    return self.random.randint(least, most)

  def axis(self, x: Operand) -> int:
    return self.random.randrange(-x.rank, x.rank)

  def axes(self, x: Operand) -> list[int]:
    chosen = self.random.sample(range(x.rank), self.size(1, x.rank))
    return [axis - x.rank * self.chance(0.3) for axis in chosen]

  def take(self, dtypes: Sequence[str] = NUMBERS, ranks: Sequence[int] = RANKS) -> Operand:
    """Returns the latest result as a rule, so that ops get neighbours, or else an earlier one."""
    fitting = [x for x in self._pool if x.dtype in dtypes and x.rank in ranks]
    if fitting and fitting[-1] is self._pool[-1] and (self.must_continue or self.chance(0.7)):
      return fitting[-1]
    if self.must_continue:
      return self._made_to_fit(self._pool[-1], dtypes, ranks)
    if fitting and self.chance(0.8):
      return self.pick(*fitting)
    (rank,) = self.random.choices(ranks, [_RANK_WEIGHTS[each] for each in ranks])
    shape = [self.size(1, 3 if rank > 3 else 5) for _ in range(rank)]
    return self.input(shape, next((name for name in self._own if name in dtypes), dtypes[0]))

  def _made_to_fit(self, x: Operand, dtypes: Sequence[str], ranks: Sequence[int]) -> Operand:
    if x.rank not in ranks:
      rank = min(ranks, key=lambda rank: abs(rank - x.rank))
      shape = (
        [*x.shape[: max(rank - 1, 0)], -1][:rank]
        if rank < x.rank
        else [1] * (rank - x.rank) + x.shape
      )
      x = self.add("reshape", f"tf.reshape({x}, {shape})")
    if x.dtype not in dtypes:
      x = self.add("cast", f"tf.cast({x}, tf.{dtypes[0]})")
    return x

  def _drawn(self, shape: Sequence[int], dtype: str) -> np.ndarray:
    if dtype == "bool":
      return np.asarray(self._numbers.random(shape) < 0.5)
    if dtype in INTEGERS:
      most = 100 if dtype in ("int8", "uint8") and self.chance(0.5) else 9
      return np.asarray(self._numbers.integers(-most * (dtype != "uint8"), most + 1, shape), dtype)
    return np.asarray(self._numbers.uniform(-2, 2, shape).round(2), dtype)

  def input(self, shape: Sequence[int], dtype: str) -> Operand:
    value = self._drawn(shape, dtype)
    if self._edge_values:
      np.random.seed(self.random.getrandbits(32))
      value = np.where(
        self._numbers.random(shape) < 0.3, generators.edge_values(shape, dtype), value
      )
    return self._keep(f"x{len(self.values)}", tf.constant(value), first=True)

  def constant(self, shape: Sequence[int], dtype: str, may_be_variable: bool = True) -> Operand:
    value = self._drawn(shape, dtype)
    if self.chance(0.3 if len(shape) < 2 else 0.05):
      value = np.full(shape, self.pick(*_INVITING)).astype(dtype)
    if may_be_variable and self.chance(0.15):
      return self.variable(value)
    return Operand(f"tf.constant({literal(value)}, tf.{dtype})", value)

  def variable(self, value: np.ndarray) -> Operand:
    self._variables.append(name := f"v{len(self.values)}")
    self.values[name] = value
    return Operand(f"self.{name}", value)

  def partner(self, x: Operand, dtype: str | None = None) -> Operand:
    """Returns an operand that broadcasts with `x`: a constant, a result, or a new input."""
    dtype, kept = dtype or x.dtype, self.size(0, x.rank)
    shapes: tuple[list[int], ...] = (
      [],
      x.shape[-1:],
      x.shape,
      [1 if self.chance(0.4) else n for n in x.shape[x.rank - kept :]],
    )
    if self.chance(0.5):
      return self.constant(self.pick(*shapes), dtype)
    fitting = [y for y in self._pool if y.dtype == dtype and _broadcasts(x, y)]
    return (
      self.pick(*fitting) if fitting and self.chance(0.6) else self.input(self.pick(*shapes), dtype)
    )

  def like(self, x: Operand, shape: Sequence[int] | None = None) -> Operand:
    """Returns an operand of the dtype of `x` and of this very shape, by default its own."""
    shape = x.shape if shape is None else list(shape)
    fitting = [y for y in self._pool if (y.dtype, y.shape) == (x.dtype, shape) and y is not x]
    if fitting and self.chance(0.5):
      return self.pick(*fitting)
    return self.pick(self.constant, self.constant, self.input)(shape, x.dtype)

  def indices(self, shape: Sequence[int], count: int) -> Operand:
    value = np.asarray(
      self._numbers.integers(0, count, shape), self.pick("int32", "int32", "int64")
    )
    if self.chance(0.5):
      return self._keep(f"x{len(self.values)}", tf.constant(value), first=True)
    return Operand(f"tf.constant({literal(value)}, tf.{value.dtype})", value)

  def within(self, x: Operand, domain: str | None) -> Operand:
    """Returns `x`, or something made of it that is `positive`, `nonzero` or within the `unit`."""
    holds: dict[str | None, Callable[[Any], Any]] = {
      "positive": lambda v: v > 0.1,
      "nonzero": lambda v: np.abs(v) > 0.1,
      "unit": lambda v: np.abs(v) < 0.95,
      None: lambda v: True,
    }
    if np.all(holds[domain](x.value)) or self._edge_values and x.dtype in FLOATS:
      return x
    if domain == "unit":
      return self.add("clip_by_value", f"tf.clip_by_value({x}, -0.9, 0.9)")
    return self.add("maximum", f"tf.maximum({x}, {0.5 if x.dtype in FLOATS else 1})")

  def add(self, op: str, expression: str) -> Operand:
    """Runs an expression, and makes it the next line if its result is an ordinary one."""
    words = set("".join(c if c.isalnum() else " " for c in expression).split())
    variables = tuple(name for name in self._variables if name in words)
    uses = tuple(name for name in self._tensors if name in words)
    line = Line(f"t{len(self.values)}", op, expression, uses, variables)
    try:
      result = evaluate(line, self._tensors, {n: tf.Variable(self.values[n]) for n in variables})
    except (tf.errors.OpError, TypeError, ValueError) as error:
      raise Unfit(str(error)) from error
    value = np.asarray(result)
    is_ordinary = value.dtype.name not in FLOATS or np.all(np.abs(value) <= _MAX_SIZE)
    is_ordinary = is_ordinary and (value.dtype.itemsize < 4 or np.all(np.abs(value) < 1e6))
    fits = value.size <= _MAX_ELEMENTS and value.ndim in RANKS and value.dtype.name in ANY
    if not uses or not fits or not self._edge_values and not (is_ordinary and value.size):
      raise Unfit(expression)
    self.lines.append(line)
    return self._keep(line.name, tf.convert_to_tensor(result))

  def _keep(self, name: str, tensor: Any, first: bool = False) -> Operand:
    self._tensors[name], self.values[name] = tensor, np.asarray(tensor)
    operand = Operand(name, self.values[name])
    self._pool.insert(0 if first else len(self._pool), operand)
    return operand


def literal(value: np.ndarray) -> str:
  return f"[{', '.join(map(literal, value))}]" if np.ndim(value) else str(value[()])


def _broadcasts(x: Operand, y: Operand) -> bool:
  return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
