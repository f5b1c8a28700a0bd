"""A compiled file that can show its ops, its constants and the tensors between its ops.

The diagnoses of quantisation and of weights read a file through these types, whatever its format.
The *source* is the TensorFlow model. A *product* is an op that multiplies by weights, such as a
convolution. *Real* values are floats, or integers that stand for floats.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pyiree_tf_support.values.origin import Origin

Arrays = Sequence[np.ndarray]
Tensors = dict[int, np.ndarray]  # By their indices.
OpFunction = Callable[[Arrays], list[np.ndarray]]
Span = tuple[float, float]  # The least and the greatest of some values.
Limits = tuple[np.ndarray | float, np.ndarray | float]  # The same, perhaps for each element.
# A `hybrid` op takes floats, and rounds them to 8 bits for its integer weights.
Arithmetic = Literal["integer", "hybrid", "float"]
# An op only `moves` values, `converts` them to or from integers, `squashes` them into
# probabilities, has a `fixed_range` that no calibration changes, or reads a `shape`.
OpRole = Literal["moves", "converts", "squashes", "fixed_range", "shape"]

KERAS_EXPORTS = ("serve", "serving_default")  # Keras exports one function under both names.
FLOAT32_BYTES = 4  # Constants and tensors are examined as float32, however they are stored.


class TensorScale(NamedTuple):
  """What the integers of a quantised tensor mean: each stands for `step * (integer - zero)`."""

  step: float
  zero: int

  def range_of(self, dtype: str) -> Span:
    """Returns what the least and the greatest integer of a type stand for."""
    integers = np.iinfo(dtype)
    return self.step * (integers.min - self.zero), self.step * (integers.max - self.zero)


@dataclasses.dataclass(frozen=True)
class FileTensor:
  """A value between two ops. It has a `scale` if it is quantised."""

  name: str
  dtype: str
  size: int
  scale: TensorScale | None = None

  @property
  def is_real(self) -> bool:
    """Whether it holds floats, or integers that stand for floats."""
    return bool(self.scale) or "float" in self.dtype

  @functools.cached_property
  def range(self) -> Span | None:
    """The values that it can hold, if it is quantised."""
    return self.scale.range_of(self.dtype) if self.scale else None


@dataclasses.dataclass(frozen=True)
class Constant:
  """A constant's real values, and the distance to the next value that the file could hold.

  Attributes:
    step: It broadcasts to the values, and is zero for what is stored exactly.
    limits: Beyond these, a value was stored as the limit, whatever the quantiser.
    bits: For values that are stored as integers with scales, the width of those.
    zero: The integer that stands for 0. It broadcasts to the values.
    scales: How many scales the integers have: one, or one for each channel or block.
  """

  values: np.ndarray
  step: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((), np.float32))
  limits: Limits = (-np.inf, np.inf)
  bits: int | None = None
  zero: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((), np.float32))
  scales: int = 0

  def ends(self) -> Limits:
    """Returns the real values of the least and the greatest integer that `bits` can hold.

    The integers are taken as signed, as they are for `zero`. With no `bits`, it returns `limits`.
    """
    if self.bits is None:
      return self.limits
    greatest = 2.0 ** (self.bits - 1) - 1
    least = -greatest - 1
    return (least - self.zero) * self.step, (greatest - self.zero) * self.step

  def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Constant":
    """Returns the constant with its elements moved, as by a reshape or a transpose."""

    def moved(part: np.ndarray | float) -> np.ndarray:
      # One value serves every element, wherever that moves.
      if np.size(part) == 1:
        return np.reshape(part, ())
      return move(np.broadcast_to(part, self.values.shape))

    low, high = self.limits
    limits = moved(low), moved(high)
    return dataclasses.replace(
      self, values=move(self.values), step=moved(self.step), limits=limits, zero=moved(self.zero)
    )


# Takes a constant's index and the constant, and returns the values to use in its place. The index
# is None for a constant inside a loop or a branch.
ConstantChange = Callable[[int | None, Constant], np.ndarray]


def table_constant(keys: np.ndarray, values: np.ndarray) -> Constant:
  """Returns a lookup table's contents as a constant: rows of `[key, value]`, sorted by key."""
  pairs = sorted(zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True))
  return Constant(np.array(pairs, object).reshape(-1, 2))


def hadamard_matrix(size: int) -> np.ndarray:
  """Returns the rotation that a quantiser uses to spread large weights. `size` is a power of 2."""
  signs = np.ones((1, 1), np.float32)
  while len(signs) < size:
    signs = np.block([[signs, signs], [signs, -signs]])
  return signs / np.float32(np.sqrt(size))


class InputRounding(NamedTuple):
  """How a hybrid op rounds its input. It has a scale for each row, or else for each sample."""

  by_rows: bool = False
  is_symmetric: bool = False


@dataclasses.dataclass(frozen=True)
class FileOp:
  """An op of a file that can be run on its own. Tensors and constants are known by their indices.

  Attributes:
    index: Its position among the graph's ops.
    inputs, outputs: The tensors that change from call to call.
    is_approximate: Its integer form comes from a table, or has fewer bits than its result.
    rounds_constants: Some of its constants are stored with less precision than float32.
    constants: Its real constants: floats, or integers that stand for floats.
    weights, bias: Which constants those are, for a product (such as a convolution) or a lookup.
    channel_axis: The axis of the weights along which the output channels lie.
    rotation: The size of the Hadamard matrix by which a quantiser has turned its weights, or 0.
    hides_steps: It does not show the quantised steps inside it, as a loop does not.
  """

  index: int
  type: str
  inputs: tuple[int, ...]
  outputs: tuple[int, ...]
  arithmetic: Arithmetic
  role: OpRole | None = None
  is_approximate: bool = False
  rounds_constants: bool = False
  constants: tuple[int, ...] = ()
  weights: int | None = None
  bias: int | None = None
  channel_axis: int = 0
  rotation: int = 0
  input_rounding: InputRounding = InputRounding()
  hides_steps: bool = False

  @property
  def computes(self) -> bool:
    """Whether it makes new values."""
    return self.role not in ("moves", "converts", "shape")

  @property
  def is_quantized(self) -> bool:
    """Whether its arithmetic or its constants have less precision than float32."""
    return self.arithmetic != "float" or self.rounds_constants


@dataclasses.dataclass(frozen=True)
class FileGraph:
  """One function of a file, as ops that can each be run.

  Attributes:
    inputs, outputs: Tensors, in the source's order.
    weight_bytes: What its constants take as float32.
    has_open_batch: The first size of each input and output is left to the call.
    variables: The names of those that it reads. They are its last inputs and its last outputs.
  """

  tensors: Mapping[int, FileTensor]
  ops: Sequence[FileOp]
  inputs: Sequence[int]
  outputs: Sequence[int]
  weight_bytes: int
  has_open_batch: bool
  variables: Sequence[str] = ()

  @functools.cached_property
  def producers(self) -> dict[int, FileOp]:
    """The op that makes each tensor. An input or a constant has none."""
    return {tensor: op for op in self.ops for tensor in op.outputs}

  @functools.cached_property
  def consumers(self) -> dict[int, list[FileOp]]:
    """The ops that take each tensor."""
    found: dict[int, list[FileOp]] = {tensor: [] for tensor in self.tensors}
    for op in self.ops:
      for tensor in op.inputs:
        found[tensor].append(op)
    return found

  def users_of(self, op: FileOp) -> list[FileOp]:
    """Returns the ops that take each of an op's results."""
    return [user for tensor in op.outputs for user in self.consumers[tensor]]

  def has_dtype(self, dtype: str) -> bool:
    return any(tensor.dtype == dtype for tensor in self.tensors.values())

  @functools.cached_property
  def has_ranges(self) -> bool:
    """Whether any tensor is quantised, so that the file has been calibrated."""
    return any(tensor.scale for tensor in self.tensors.values())

  @property
  def is_quantized(self) -> bool:
    return any(op.is_quantized for op in self.ops)


@dataclasses.dataclass(frozen=True)
class FileCalls:
  """A call of the source, as calls of one function of a compiled file.

  Attributes:
    program: The `WorkerProgram` that runs the file.
    calls: The inputs of each, in the source's order. Floats have not been quantised yet.
    inputs, outputs: For each of the source's values, its position in the function.
  """

  program: Any
  function: str
  calls: Sequence[Arrays]
  inputs: Sequence[int]
  outputs: Sequence[int]


@dataclasses.dataclass(frozen=True)
class FileFunction:
  """The function of a compiled file that stands for a method of the source.

  Attributes:
    program: The `WorkerProgram` that runs the file.
    name: What the program calls the function.
    inputs, outputs: For each of the source's values, its position in the function. They are empty
      where nothing says which is which.
    shapes: What the file takes for each of the source's inputs, with None for an open size.
  """

  program: Any
  name: str
  inputs: Sequence[int] = ()
  outputs: Sequence[int] = ()
  shapes: Sequence[Any] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class FileStep:
  """An op of a file, with only what it takes to say where each constant is used.

  Values and constants are known by numbers, which the file's reader gives them.

  Attributes:
    type: The op's, or `VARIABLE` for the first value of one, or `LOOP` for one that a loop takes,
      or `PART` for one of the several results of an op.
    name: That of its result.
    inputs, outputs: The values that change from call to call, less those whose shape alone is read.
    constants: Its floats, quantised or not, and the integers and strings that it computes with.
    is_reversed: The constant is its first operand, as in `1 - x`.
    weights, bias, channel_axis, rotation: As a `FileOp` has them.
    scale: The step between the integers of its result, if that is quantised.
    range: The values that its result can hold, if that is quantised.
    shape: That of its result, with None for an open size.
    options: What else decides its result, by name: such as strides, axes and paddings.
    result: The index of its result in the `FileGraph`, unless it is only a part of an op there.
    tensors: The index there of each of its real constants, by the constant's number.
  """

  type: str
  name: str
  inputs: tuple[int, ...]
  outputs: tuple[int, ...]
  constants: tuple[int, ...] = ()
  is_reversed: bool = False
  weights: int | None = None
  bias: int | None = None
  channel_axis: int = 0
  rotation: int = 0
  scale: float | None = None
  range: Span | None = None
  shape: tuple[int | None, ...] = ()
  options: Mapping[str, object] = dataclasses.field(default_factory=dict)
  result: int | None = None
  tensors: Mapping[int, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class FileSteps:
  """One function of a file, with the ops of its loops and branches in line.

  Attributes:
    inputs, outputs: Those that were asked for, in the source's order.
    arguments: All of its inputs.
    unassigned: The variables that it reads, and that nothing in the file assigns.
    largest: The most elements that one of its constants has.
    input_scales: The step of each of its inputs that is quantised.
  """

  steps: Sequence[FileStep]
  inputs: Sequence[int]
  outputs: Sequence[int]
  arguments: Sequence[int]
  unassigned: Sequence[str]
  largest: int
  input_scales: Sequence[float] = ()


class FileReader(Protocol):
  """A file's constants and where they are used. Nothing is run, so any op will do."""

  def steps(self, function: str, inputs: Sequence[int], outputs: Sequence[int]) -> FileSteps:
    """Returns the steps of a function. The arguments are those of its `FileFunction`."""

  def constant(self, number: int) -> Constant:
    """Returns one of the constants that those steps name."""


@dataclasses.dataclass(frozen=True)
class FileLoop:
  """A loop, as functions that take all of the values that it carries.

  Attributes:
    operands: The first of each of those values: a constant, or the index of a tensor.
    results: The position among them of each of the op's outputs.
  """

  condition: "OpenedFile"
  body: "OpenedFile"
  operands: Sequence[np.ndarray | int]
  results: Sequence[int]


@dataclasses.dataclass(frozen=True)
class FusedLstm:
  """An LSTM that is one op. Its weights are real values, laid out as Keras has them.

  Attributes:
    cell_step: The step of its cell if it computes in integers, and 0 if it is hybrid.
    cell_limit: The size at which its cell is clipped.
    is_symmetric: How a hybrid one rounds its inputs.
  """

  kernel: np.ndarray
  recurrent_kernel: np.ndarray
  bias: np.ndarray
  cell_step: float
  cell_limit: float
  is_time_major: bool
  is_symmetric: bool


class OpenedFile(Protocol):
  """What `RuntimeProgram.opener` makes in a worker. It raises `NotImplementedError` with a reason.

  Attributes:
    has_own_delegate: It runs on a delegate that the user has given.
  """

  graph: FileGraph
  has_own_delegate: bool

  @staticmethod
  def reader(path: str, runtime: str, options: Mapping[str, Any]) -> FileReader:
    """Returns a reader of the file, which `runtime` runs with these `options`."""

  def run(self, inputs: Arrays) -> Tensors:
    """Makes a call on the real runtime, and returns every tensor as it is stored."""

  def initial_state(self, inputs: Arrays) -> list[np.ndarray]:
    """Returns the first values of the graph's `variables`, as stored. Ask once, with any call."""

  def origins(self) -> list[Origin]:
    """Returns what the last ops say of each of the graph's outputs."""

  def steps_of(self, op: FileOp) -> FileLoop | FusedLstm | None:
    """Returns what is inside an op that hides its steps, or None if that cannot be had."""

  def constant(self, index: int) -> Constant:
    """Returns one of the `constants` of an op."""

  def in_float(self, op: FileOp, change: ConstantChange | None = None) -> OpFunction:
    """Returns the op in float32. Without a `change`, its constants have the file's values."""

  def alone(self, op: FileOp, delegates: bool = True) -> OpFunction:
    """Returns the op as it is, on the real runtime. It takes and returns stored values."""

  def write_alone(self, op: FileOp, path: str) -> tuple[str, dict[str, Any]]:
    """Writes a file of the one op. Returns its function's name, and the runtime's options."""
